"""Scores of the built-in models, through the product, each beside its bound.

python -m benchmarks.model_quality [PART ...]
"""

import argparse
import io
import json
import os
import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import Image

import metol
from benchmarks import sensor_quality
from benchmarks.measure import DATA
from benchmarks.scores import Score, psnr

IMAGES = DATA / "images"
SCORERS = DATA.parent / "tools"
SMALL_SET = ("--photos", IMAGES / "cid22-check", "--count", "3")
STUDIO_LUMA = np.array([65.481, 128.553, 24.966]) / 255


def read(path):
    return np.asarray(Image.open(path).convert("RGB"))


def denoise():
    paths = sorted((IMAGES / "cc15").glob("*_real.png"))
    pairs = [(read(path), read(path.with_name(path.name.replace("_real", "_mean")))) for path in paths]
    yield Score("CC15, noisy", np.mean([psnr(noisy, clean, 255) for noisy, clean in pairs]))
    yield Score("CC15, denoised", np.mean([psnr(metol.denoise(noisy), clean, 255) for noisy, clean in pairs]), 38)
    foliage = read(IMAGES / "camera/DSCN0010.jpg")
    yield Score("Clean, sharpened foliage against itself", psnr(metol.denoise(foliage), foliage, 255), 38)


def as_jpeg(pixels, quality=85):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", quality=quality)
    return read(stream)


def resized(pixels, scale, resampling):
    return np.asarray(Image.fromarray(pixels).resize((pixels.shape[1] * scale, pixels.shape[0] * scale), resampling))


def set5(scale, enlarge, quality=None):
    """Mean PSNR on luma, less a border as wide as the scale, as the literature has it."""
    scores = []
    for path in sorted((IMAGES / f"set5/lr-x{scale}").glob("*.png")):
        result = enlarge(as_jpeg(read(path), quality) if quality else read(path), scale)
        truth = read(IMAGES / "set5/hr" / path.name)[: result.shape[0], : result.shape[1]]
        scores.append(psnr(*(image[scale:-scale, scale:-scale] @ STUDIO_LUMA for image in (result, truth)), 255))
    return np.mean(scores)


def upscale():
    for scale, target in {2: 37.1, 4: 31.1}.items():
        bicubic = set5(scale, lambda small, scale: resized(small, scale, Image.Resampling.BICUBIC))
        ours = set5(scale, lambda small, scale: metol.upscale(small, scale=scale))
        yield Score(f"Set5 {scale}x, bicubic", bicubic)
        yield Score(f"Set5 {scale}x, upscaled", ours, target)
        for quality, least_gain in {85: 1, 30: 0.5}.items():
            lanczos = set5(scale, partial(resized, resampling=Image.Resampling.LANCZOS), quality)
            ours = set5(scale, lambda small, scale: metol.upscale(small, scale=scale), quality)
            yield Score(f"Set5 {scale}x from JPEG {quality}, Lanczos", lanczos)
            yield Score(f"Set5 {scale}x from JPEG {quality}, upscaled", ours, lanczos + least_gain)


def middle_crops(folder, side):
    """The middle of each photo that is large enough."""
    for pixels in map(read, sorted((IMAGES / folder).iterdir())):
        top, left = ((length - side) // 2 for length in pixels.shape[:2])
        if min(top, left) >= 0:
            yield pixels[top : top + side, left : left + side]


def delivery():
    """Crops are reduced to a third, given white noise of σ 6 and saved as JPEG 70, and then brought back."""
    random = np.random.default_rng(0)
    # CBSD68's photos are only 321 pixels on their short side.
    for folder, side in ("cid22-check", 480), ("cbsd68", 321):
        scores = []
        for truth in middle_crops(folder, side):
            small = np.asarray(Image.fromarray(truth).resize((side // 3, side // 3), Image.Resampling.LANCZOS))
            small = as_jpeg(np.clip(np.rint(random.normal(small, 6)), 0, 255).astype(np.uint8), 70)
            results = resized(small, 3, Image.Resampling.LANCZOS), metol.upscale(small, size=side, denoise=True)
            scores.append([psnr(result, truth, 255) for result in results])
        lanczos, ours = np.transpose(scores)
        name = f"{len(scores)} small noisy JPEGs of {folder} at 3x"
        yield Score(f"{name}, Lanczos", lanczos.mean())
        yield Score(f"{name}, gain of upscale --denoise", (ours - lanczos).mean(), 1.3)
        yield Score(f"{name}, least gain", (ours - lanczos).min())


@cache
def scored(scorer, *options):
    """What a scorer of the test data reports. It calls `metol`, which lies beside this Python."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, "-B", SCORERS / f"{scorer}.py", *options]
    return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def simulated_raws(*options):
    return scored("raw_quality", IMAGES / "cid22-check", *options)


def even(*photos):
    for kind, row in scored("picture_quality", "even", *photos)["even"].items():
        yield Score(f"{kind}: behind FFDNet at its best level", row["ffdnet"] - row["metol"], at_most=0.4)
        yield Score(f"{kind}: blocks over 2 dB behind it", row["patchy"], at_most=5, unit="%")


def harm(*photos):
    row = scored("picture_quality", "harm", *photos)["harm"]
    yield Score("Clean photos against themselves, worst photo", row["worst photo"], 40)
    yield Score("Clean photos against themselves, worst block", row["worst block"], 34)


def sharp(*photos):
    for pattern in ("bayer", "xtrans"):
        for iso, row in scored("picture_quality", pattern, *photos)[pattern].items():
            yield Score(f"Sharp {pattern}, ISO {iso}: mean gain", row["gain"], 4.5 if iso == "6400" else 0)
            yield Score(f"Sharp {pattern}, ISO {iso}: worst gain", row["worst gain"], -0.1)
            yield Score(f"Sharp {pattern}, ISO {iso}: gain on lettering", row["lettering"], -0.1)


def real():
    for name, row in scored("picture_quality", "real")["real"].items():
        yield Score(f"Real noise of {name}, noisy", row["noisy"])
        yield Score(f"Real noise of {name}, denoised", row["metol"], {"phone-burst": 34.84, "static-10-bit": 69}[name])


def bayer():
    for iso, row in simulated_raws().items():
        yield Score(f"Bayer ISO {iso}, noisy", row["noisy"])
        yield Score(f"Bayer ISO {iso}, PMRID told the noise", row["pmrid"])
        yield Score(f"Bayer ISO {iso}, denoised", row["metol"], row["pmrid"] + 0.5)


def xtrans():
    for iso, row in simulated_raws("--xtrans").items():
        yield Score(f"X-Trans ISO {iso}, noisy", row["noisy"])
        yield Score(f"X-Trans ISO {iso}, denoised", row["metol"], simulated_raws()[iso]["metol"] - 1.5)


SENSOR_PARTS = sensor_quality.developed, sensor_quality.mosaics, sensor_quality.faults
PARTS = {
    part.__name__: part for part in (denoise, even, harm, upscale, delivery, bayer, xtrans, sharp, real, *SENSOR_PARTS)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    names = parser.parse_args().parts or list(PARTS)
    if unknown := set(names) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    for name in names:
        for score in PARTS[name]():
            print(score, flush=True)


if __name__ == "__main__":
    main()
