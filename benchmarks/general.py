"""Classifiers, a detector and transformers against other CPU runtimes, side by side with the same threads.

python -m benchmarks.general [NAME ...] [--threads N] [--batch N]

It needs torch and transformers, and downloads four published models, 400 MB, once. Exports are kept in `build/general`.
"""

import argparse
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np

import metol
from benchmarks import peers
from benchmarks.measure import interleaved
from benchmarks.session import tokens
from metol.runtime.agreement import signal_to_error

EXPORTS = Path(__file__).parents[1] / "build/general"
HEADLINE = ("ResNet-34", "MobileNetV2", "ViT-Ti")
SECONDS = 6
# A turn is a few runs on end, as a server makes them.
TURN_SECONDS = 0.05


def exported(builder, side=224):
    from benchmarks import torch_classifiers

    build = getattr(torch_classifiers, builder)
    module, sample = torch_classifiers.seeded(build, side)
    return torch_classifiers.exported(module, sample, any_batch=True)


def sam_encoder():
    from safetensors.numpy import load_file

    from metol.tasks.mask.sam2.checkpoint import fetch_checkpoint
    from metol.tasks.mask.sam2.encoder import encoder_graph
    from metol.tasks.mask.sam2.sizes import SMALL

    return encoder_graph(load_file(fetch_checkpoint(lambda *_: None, SMALL)), SMALL)


def minilm():
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).read_bytes()


def noise(batch, side=224, name="input"):
    return {name: np.random.default_rng(0).standard_normal((batch, 3, side, side), np.float32)}


def sentences(batch, length):
    return {name: array.repeat(batch, axis=0) for name, array in tokens(length).items()}


# What makes each one's file, and its feeds for a batch.
NETWORKS = {
    "ResNet-34": (partial(exported, "resnet"), noise),
    "MobileNetV2": (partial(exported, "mobilenet_v2"), noise),
    "ViT-Ti": (partial(exported, "VisionTransformer"), noise),
    "Detector": (partial(exported, "Detector", 640), partial(noise, side=640)),
    "ResNet-18": (partial(exported, "published_resnet18"), noise),
    "DINOv2-S": (partial(exported, "published_dinov2"), noise),
    "MiniLM-16": (minilm, partial(sentences, length=16)),
    "MiniLM-128": (minilm, partial(sentences, length=128)),
    "SAM-2.1": (sam_encoder, lambda _: noise(1, 1024, "image")),
}


def ours(path, feeds, threads, precision):
    session = metol.Session(path, "auto", threads, precision=precision)
    session.run(feeds)
    if session.provider != "native":
        raise RuntimeError(f"auto left {path.name} to {session.provider}")
    return lambda: next(iter(session.run(feeds).values()))


def compare(name, threads, batch):
    """Prints a line, and returns how many times as fast as ONNX Runtime we are."""
    make, feeds = NETWORKS[name][0], NETWORKS[name][1](batch)
    if not (path := EXPORTS / f"{name}.onnx").exists():
        EXPORTS.mkdir(parents=True, exist_ok=True)
        path.write_bytes(make())
    contenders = {
        "ONNX Runtime": peers.onnxruntime(path, feeds, threads),
        "Metol": ours(path, feeds, threads, "standard"),
        "fast": ours(path, feeds, threads, "fast"),
        "OpenVINO float32": peers.openvino(path, feeds, threads, "f32"),
    }
    results = {peer: np.array(run()) for peer, run in contenders.items()}
    started = time.perf_counter()
    contenders["ONNX Runtime"]()
    once = time.perf_counter() - started
    runs = max(1, round(TURN_SECONDS / once))
    turns = {peer: lambda run=run: [run() for _ in range(runs)] for peer, run in contenders.items()}
    seconds = interleaved(turns, max(5, round(SECONDS / (once * runs * len(turns)))), warm_up=False)
    theirs, expected = seconds.pop("ONNX Runtime"), results["ONNX Runtime"]
    scores = (
        f"{peer} {theirs / taken:.2f}× ({signal_to_error(results[peer], expected):.0f} dB)"
        for peer, taken in seconds.items()
    )
    print(f"{name}: ONNX Runtime {theirs / runs * 1000:.1f} ms; {', '.join(scores)}", flush=True)
    return theirs / seconds["Metol"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NETWORKS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batch", type=int, default=1)
    options = parser.parse_args()
    ratios = {name: compare(name, options.threads, options.batch) for name in options.names or NETWORKS}
    if set(HEADLINE) <= set(ratios):
        print(
            f"{', '.join(HEADLINE)}: {statistics.geometric_mean(ratios[name] for name in HEADLINE):.2f}× geometric mean"
        )


if __name__ == "__main__":
    main()
