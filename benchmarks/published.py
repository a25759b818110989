"""The scores of published models when Metol runs them: `python -m benchmarks.published`."""

import zipfile

import numpy as np
from PIL import Image

import metol
from benchmarks.measure import DATA

_STUDIO_LUMA = np.array([65.481, 128.553, 24.966]) / 255


def _pixels(path):
    with Image.open(path) as picture:
        return np.asarray(picture.convert("RGB"))


def _psnr(result, truth):
    return 10 * np.log10(255**2 / np.mean(np.square(result.astype(np.float64) - truth)))


def ffdnet_on_cbsd68(data, sigma=25):
    """The paper's method: noise not clipped, edges repeated up to an even size, the result rounded to 8 bits."""
    with zipfile.ZipFile(data / "models/denoise-ffdnet.dtmodel") as archive:
        graph = archive.read("denoise-ffdnet/model.onnx")
    random, scores = np.random.default_rng(0), []
    with metol.Session(graph, provider="native") as session:
        for path in sorted((data / "images/cbsd68").glob("*.png")):
            clean = _pixels(path)
            height, width = clean.shape[:2]
            noisy = (clean + random.normal(0, sigma, clean.shape)) / 255
            planes = np.pad(noisy, [(0, height % 2), (0, width % 2), (0, 0)], mode="edge").transpose(2, 0, 1)[None]
            level = np.full_like(planes[:, :1], sigma / 255)
            (result,) = session.run({"input": planes.astype(np.float32), "sigma": level.astype(np.float32)}).values()
            scores.append(_psnr(np.rint(result[0, :, :height, :width].clip(0, 1) * 255).transpose(1, 2, 0), clean))
    return np.mean(scores)


def rlfn_on_set5(data, scale):
    """PSNR of studio-range luma, less a border as wide as the scale."""
    scores = []
    for path in sorted((data / f"images/set5/lr-x{scale}").glob("*.png")):
        result = metol.upscale(_pixels(path), scale, data / "models/upscale-rlfn.dtmodel")
        truth = _pixels(data / "images/set5/hr" / path.name)[: len(result), : result.shape[1]]
        inside = np.s_[scale:-scale, scale:-scale]
        scores.append(_psnr(result[inside] @ _STUDIO_LUMA, truth[inside] @ _STUDIO_LUMA))
    return np.mean(scores)


def cc15_gain(data, model, sigma=None):
    """The mean gain in decibels on 15 photos with real camera noise."""
    gains = []
    for path in sorted((data / "images/cc15").glob("*_real.png")):
        noisy, clean = _pixels(path), _pixels(path.with_name(path.name.replace("_real", "_mean")))
        gains.append(_psnr(metol.denoise(noisy, model, sigma=sigma), clean) - _psnr(noisy, clean))
    return np.mean(gains)


def main():
    print(f"FFDNet, CBSD68, sigma 25, native: {ffdnet_on_cbsd68(DATA):.2f} dB (published: 31.21)")
    for scale, published in ((2, 38.07), (4, 32.24)):
        print(f"RLFN, Set5, {scale}x: {rlfn_on_set5(DATA, scale):.2f} dB (published: {published})")
    for sigma, label in ((None, "estimated"), (25, "25, as in darktable")):
        gain = cc15_gain(DATA, DATA / "models/denoise-ffdnet.dtmodel", sigma)
        print(f"FFDNet, CC15, sigma {label}: {gain:+.2f} dB")


if __name__ == "__main__":
    main()
