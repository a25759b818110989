"""Native kernels against other CPU runtimes, side by side with the same threads.

python -m benchmarks.speed [basics] [tiles] [scaling] [photo] [start] [--chart FILE]

`tiles` needs torch, ncnn and pnnx besides the development tools, and the chart needs matplotlib. Its first run
converts the networks for ncnn, which takes some minutes and, for RRDB, 15 GB of memory.
"""

import argparse
import compileall
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

import metol
from benchmarks import networks, peers
from benchmarks.measure import interleaved, metol_command, run_measured
from benchmarks.photos import noisy_scene, write_jpeg
from metol.runtime.agreement import signal_to_error

PHOTO_HEIGHT, PHOTO_WIDTH = 4000, 6000
DARKTABLE_TILE, DARKTABLE_OVERLAP = 768, 64
LEAST_TILE_SECONDS = 20


def native(model, feeds, threads, precision="standard"):
    session = metol.Session(model, "native", threads, precision=precision)
    if [part.delegate for part in session.partitions()] != ["native"]:
        raise RuntimeError("part of the network is not native")
    return lambda: session.run(feeds)["output"]


def noise(**shapes):
    return {name: np.random.default_rng(0).random(shape, np.float32) for name, shape in shapes.items()}


def basics(options):
    tile = (1, 3, 768, 768)
    cases = {
        "NIND U-Net, 768²": (networks.nind_unet(768), noise(input=tile)),
        "FFDNet, 768²": (networks.ffdnet(768), noise(input=tile, sigma=(1, 1, 768, 768))),
        "34 layers of 64 channels, 256²": (networks.plain_network(256), noise(input=(1, 3, 256, 256))),
    }
    for name, (model, feeds) in cases.items():
        ours, theirs = native(model, feeds, options.threads), peers.onnxruntime(model, feeds, options.threads)
        agreement = signal_to_error(ours(), theirs())
        ours, theirs = interleaved({"native": ours, "cpu": theirs}, options.rounds, warm_up=False).values()
        print(
            f"{name}: {theirs / ours:.2f}× ONNX Runtime ({ours:.3f} s, {theirs:.3f} s), agreeing to {agreement:.0f} dB"
        )


def tiles(options):
    from benchmarks import torch_networks

    threads, table = options.threads, {}
    for name in options.networks or torch_networks.NETWORKS:
        module, tile, model = torch_networks.build(name)
        feeds = {"input": tile.numpy()}
        contenders = {
            "Metol": native(model, feeds, threads),
            "ONNX Runtime": peers.onnxruntime(model, feeds, threads),
            "OpenVINO float32": peers.openvino(model, feeds, threads, "f32"),
            "OpenVINO bfloat16": peers.openvino(model, feeds, threads, "bf16"),
            "ncnn": peers.ncnn(module, tile, model, threads),
            "PyTorch": peers.pytorch(module, tile, threads),
        }
        started = time.perf_counter()
        results = {peer: np.array(run()) for peer, run in contenders.items()}
        # Short runs are the noisiest, so quick networks get more rounds.
        rounds = max(options.rounds, round(LEAST_TILE_SECONDS / (time.perf_counter() - started)))
        seconds = table[name] = interleaved(contenders, rounds, warm_up=False)
        expected = results.pop("ONNX Runtime")
        print(f"{name}, {tile.shape[2]}²: Metol {seconds['Metol']:.3f} s")
        for peer, taken in seconds.items():
            agreement = f"{signal_to_error(results[peer], expected):.0f} dB" if peer in results else "the reference"
            print(f"  {peer}: {taken / seconds['Metol']:.2f}× as long, {agreement}", flush=True)
    ratios = {name: {peer: taken / row["Metol"] for peer, taken in row.items()} for name, row in table.items()}
    others = [peer for peer in contenders if peer not in ("Metol", "ONNX Runtime")]
    rivals = {
        "ONNX Runtime": ["ONNX Runtime"],
        "the fastest other peer": others,
        "the fastest float32 peer": ["ONNX Runtime", *(peer for peer in others if "bfloat16" not in peer)],
    }
    for against, names in rivals.items():
        values = [min(row[name] for name in names) for row in ratios.values()]
        print(
            f"Against {against}: {statistics.geometric_mean(values):.2f}× geometric mean, at least {min(values):.2f}×"
        )
    if options.chart:
        from benchmarks.chart import draw

        draw(ratios, options.chart)


def scaling(options):
    from benchmarks.kernel_rates import multiply_add_peak, on_target
    from metol.cpu.target import AVX2, host_target, host_targets

    model, feeds, widest = networks.nind_unet(768), noise(input=(1, 3, 768, 768)), host_target()
    one, operations = on_target(model, feeds, widest, 1)
    peak, peak_operations = multiply_add_peak(widest)
    other = on_target(model, feeds, widest, 1)[0]

    def apart():
        with ThreadPoolExecutor(1) as beside:
            running = beside.submit(other)
            one()
            running.result()

    contenders = {"one": one, "two": on_target(model, feeds, widest, 2)[0], "apart": apart, "peak": peak}
    if AVX2 in host_targets()[1:]:
        contenders["avx2"] = on_target(model, feeds, AVX2, 2)[0]
    seconds = interleaved(contenders, options.rounds)
    print(f"U-Net, two threads against one: {seconds['one'] / seconds['two']:.2f}×")
    print(f"U-Net, two separate runs at once, the machine's limit: {2 * seconds['one'] / seconds['apart']:.2f}×")
    if "avx2" in seconds:
        print(f"U-Net, AVX2 against {widest.name}: {seconds['two'] / seconds['avx2']:.2f}×")
    rate, peak_rate = operations / seconds["one"] / 1e9, peak_operations / seconds["peak"] / 1e9
    print(f"U-Net, one thread: {rate:.0f} GFLOP/s in its matrix products, {rate / peak_rate:.0%} of {peak_rate:.0f}")


def photo(options):
    """darktable's tiles run in four parts, with our commands in between, so that both meet the same noise."""
    from benchmarks.batch import write_raw

    step = DARKTABLE_TILE - 2 * DARKTABLE_OVERLAP
    tile_count = -(-PHOTO_HEIGHT // step) * -(-PHOTO_WIDTH // step)
    model = networks.nind_unet(DARKTABLE_TILE)
    run_tile = peers.onnxruntime(model, noise(input=(1, 3, DARKTABLE_TILE, DARKTABLE_TILE)), options.threads)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "unet.onnx").write_bytes(model)
        jpeg, small = write_jpeg(folder / "photo.jpg", 24), write_jpeg(folder / "small.jpg", 0.01)
        raw = write_raw(folder / "photo.dng", PHOTO_HEIGHT, PHOTO_WIDTH)
        threads, unet = ("--threads", options.threads), ("--model", folder / "unet.onnx")
        commands = {"U-Net, JPEG": (jpeg, *unet), "built-in model, JPEG": (jpeg,), "built-in model, raw": (raw,)}
        for warm_up in ((small, *unet), (small,), (raw,)):
            denoise_afresh(*warm_up)
        run_tile()
        darktable, measures = 0.0, {name: [] for name in commands}
        for part, tiles_in_part in enumerate(np.array_split(range(tile_count), 4)):
            start = time.perf_counter()
            for _ in tiles_in_part:
                run_tile()
            darktable += time.perf_counter() - start
            for name, command in commands.items() if part < 3 else ():
                measures[name].append(denoise_afresh(*command, *threads))
    print(f"darktable's method, {tile_count} tiles, inference alone: {darktable:.1f} s")
    for name, runs in measures.items():
        seconds, peak = statistics.median(run[0] for run in runs), max(run[1] for run in runs)
        print(f"The whole command, {name}: {darktable / seconds:.1f}× ({seconds:.2f} s, {peak / 1e9:.2f} GB)")


def start(options):
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "photo.jpg")
        Image.fromarray(noisy_scene(64, 64)).save(source)
        run = functools.partial(subprocess.run, check=True, capture_output=True)
        contenders = {
            "metol": lambda: run(metol_command("denoise", source, "-o", tempfile.mkdtemp(dir=scratch))),
            "imports": lambda: run([sys.executable, "-c", "import numpy, onnxruntime"]),
        }
        ours, imports = interleaved(contenders, 5 * options.rounds).values()
    print(f"A warm run on 64×64: {ours / imports:.2f}× the time to import numpy and onnxruntime ({ours:.3f} s)")


def denoise_afresh(source, *options):
    """Seconds and peak bytes of the whole command. In a new folder, because it skips what is already done."""
    with tempfile.TemporaryDirectory() as results:
        return run_measured(metol_command("denoise", source, "-o", results, *options))


def main():
    parts = {part.__name__: part for part in (basics, tiles, scaling, photo, start)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--networks", nargs="+", help="for `tiles`; by default all")
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    # An installed package has its bytecode; a checkout may not.
    compileall.compile_dir(Path(metol.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as home:
        os.environ["METOL_HOME"] = home
        for name in options.parts or parts:
            parts[name](options)


if __name__ == "__main__":
    main()
