"""What `precision="fast"` gains and costs.

python -m benchmarks.precision [networks] [builtin] [shadows] [scores]

`networks` needs torch. With `--threads 1 --cpu-time`, ratios hold on a busy machine too.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from unittest import mock

import numpy as np

import metol
from benchmarks import model_quality, peers
from benchmarks.measure import DATA, interleaved, metol_command
from benchmarks.scores import psnr
from benchmarks.sensor_quality import GREY, ISO_25600, denoised, patterns, shoot, site_colours
from benchmarks.speed import native
from metol.imaging.raw.reading import read_raw
from metol.runtime.agreement import signal_to_error
from metol.runtime.image_network import ImageNetwork
from metol.store.package import BUILT_IN_FOLDER
from metol.tasks.api import open_stage
from metol.tasks.denoise.spec import RAW_DENOISE

PRECISIONS = ("standard", "fast")
# The height and width of a band of a 24 MP photo, as each graph takes it.
BANDS = {
    "rawdenoise-metol/model_bayer.onnx": (192, 3008),
    "rawdenoise-metol/model_xtrans.onnx": (64, 1008),
    "denoise-metol/model.onnx": (256, 6016),
}
ISO_100 = (2e-5, 2e-4, 0)
SIDE, LAMP, NEAR = 288, 48, 12


def networks(options):
    """The nine photo networks, beside ONNX Runtime and OpenVINO at its default precision."""
    from benchmarks import torch_networks

    ratios = []
    for name in options.networks or torch_networks.NETWORKS:
        _, tile, model = torch_networks.build(name, torch_networks.NETWORKS[name][2] // options.shrink // 16 * 16)
        feeds, threads = {"input": tile.numpy()}, options.threads
        contenders = {
            "fast": native(model, feeds, threads, "fast"),
            "standard": native(model, feeds, threads),
            "ONNX Runtime": peers.onnxruntime(model, feeds, threads),
            "OpenVINO": peers.openvino(model, feeds, threads),
        }
        results = {peer: np.array(run()) for peer, run in contenders.items()}
        seconds, expected = interleaved(contenders, options.rounds, False, options.clock), results.pop("ONNX Runtime")
        fast = seconds.pop("fast")
        ratios.append({peer: taken / fast for peer, taken in seconds.items()})
        agreements = ", ".join(f"{peer} {signal_to_error(result, expected):.0f}" for peer, result in results.items())
        print(f"{name}, {tile.shape[2]}²: {fast:.3f} s, {against(ratios[-1])}; dB: {agreements}", flush=True)
    means = {peer: statistics.geometric_mean(row[peer] for row in ratios) for peer in ratios[0]}
    print(f"Geometric mean: {against(means)}")


def against(ratios):
    return ", ".join(f"{ratio:.2f}× {peer}" for peer, ratio in ratios.items())


def builtin(options):
    """The built-in denoisers' networks alone."""
    for name, size in BANDS.items():
        contenders = {}
        for precision in PRECISIONS:
            network = ImageNetwork(BUILT_IN_FOLDER / name, name=name, threads=options.threads, precision=precision)
            images = [np.random.default_rng(0).random((*size, n), np.float32) for n in network.geometry.input_channels]
            contenders[precision] = lambda network=network, images=images: network.run(images)
        standard, fast = interleaved(contenders, options.rounds, clock=options.clock).values()
        print(f"{name}: {standard / fast:.2f}× standard", flush=True)


def shadows(options):
    """A flat shadow round a lamp: what `fast` changes, against the noise that denoising leaves."""
    distance = np.abs(np.indices((SIDE, SIDE)) - SIDE // 2 + 1).max(0) - LAMP // 2
    scene = np.where(distance <= 0, 0.95, 0.002)

    def report(name, clean, standard, fast):
        change, left, is_far = fast - standard, standard - clean, distance > 4 * NEAR
        margins = [
            20 * np.log10(left[part].std() / change[part].std())
            for part in ((distance > 0) & (distance <= NEAR), is_far)
        ]
        print(
            f"{name}: {margins[0]:.0f} dB below the noise left beside the lamp, and {margins[1]:.0f} dB far from it; "
            f"the shadow's mean moves by {change[is_far].mean() / standard[is_far].mean():+.4%}, "
            f"and PSNR by {psnr(fast, clean, 1) - psnr(standard, clean, 1):+.4f} dB",
            flush=True,
        )

    camera = read_raw(DATA / "raw/colorchart.dng")
    with (
        open_stage(RAW_DENOISE, threads=options.threads, precision="standard") as standard,
        open_stage(RAW_DENOISE, threads=options.threads, precision="fast") as fast,
    ):
        for name, pattern in patterns():
            clean = scene * GREY[site_colours(pattern, scene.shape)]
            for iso, noise in ((100, ISO_100), (25600, ISO_25600)):
                results = (denoised(stage, camera, shoot(clean, noise), pattern) for stage in (standard, fast))
                report(f"{name}, ISO {iso}", clean, *results)
    clean = np.dstack([scene ** (1 / 2.2)] * 3)
    for sigma in (1, 10):
        noisy = np.float32(clean + np.random.default_rng(0).normal(0, sigma / 255, clean.shape))
        results = (metol.denoise(noisy, threads=options.threads, precision=precision) for precision in PRECISIONS)
        report(f"RGB, sigma {sigma}", clean, *results)


def scores(options):
    """Every score of the model cards and of the test data's scorers, under each precision."""
    by_precision = []
    for precision in PRECISIONS:
        with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, METOL_HOME=home):
            subprocess.run(metol_command("config", "set", "precision", precision), check=True, capture_output=True)
            model_quality.scored.cache_clear()
            by_precision.append([score for part in model_quality.PARTS.values() for score in part()])
    losses = []
    for standard, fast in zip(*by_precision, strict=True):
        change = 0 if fast.value == standard.value else fast.value - standard.value
        print(f"{fast.name:<74} {standard.value:8.3f} {change:+.3f} {fast.unit}")
        if fast.unit == "dB":
            losses.append((-change if fast.at_most is None else change, fast.name))
    print("The greatest loss: {:.3f} dB, in {}".format(*max(losses)))


def main():
    parts = {part.__name__: part for part in (networks, builtin, shadows, scores)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--networks", nargs="+", help="by default all")
    parser.add_argument("--shrink", type=int, default=1, help="divide each network's tile side by this")
    parser.add_argument(
        "--cpu-time", dest="clock", action="store_const", const=time.process_time, default=time.perf_counter
    )
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
