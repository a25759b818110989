"""This checkout against an earlier commit, side by side, each with its own built-in models.

python -m benchmarks.commits COMMIT [start] [photo] [session] [shoot]
"""

import argparse
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks import networks, peers
from benchmarks.measure import metol_command
from benchmarks.photos import write_jpeg
from benchmarks.raw import simulate
from metol.base.files import flush_file
from metol.runtime.agreement import signal_to_error
from tests.imaging.raw import files

ROOT = Path(__file__).parents[1]
SESSION = """
import sys, time
import numpy as np
import metol

session = metol.Session(sys.argv[1], "native")
feeds = {each.name: np.random.default_rng(0).random(each.shape, np.float32) for each in session.inputs}
for _ in sys.stdin:
    start = time.perf_counter()
    output = session.run(feeds)["output"]
    print(time.perf_counter() - start, flush=True)
np.save(sys.argv[2], output)
"""
TURNS = 8


class Version:
    """A source tree, with caches of its own."""

    def __init__(self, source, home):
        compileall.compile_dir(source, quiet=1)
        self._environment = os.environ | {"PYTHONPATH": str(source), "METOL_HOME": str(home)}

    def denoise(self, source, results):
        """Seconds and peak resident bytes of the whole command, its helper included."""
        shutil.rmtree(results, ignore_errors=True)
        command, peak = metol_command("denoise", source, "-o", f"{results}/"), 0
        start = time.perf_counter()
        process = psutil.Popen(command, env=self._environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):
                if time.perf_counter() - start > 1:
                    peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children())))
            time.sleep(0.05 if peak else 0.002)
        if process.returncode:
            raise SystemExit(f"{command} failed with status {process.returncode}")
        return time.perf_counter() - start, peak

    @contextmanager
    def session(self, model, result):
        """A function that runs the model once and gives the seconds. The last output is saved as `result`."""
        command = [sys.executable, "-c", SESSION, model, result]
        with subprocess.Popen(command, env=self._environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

            def run():
                process.stdin.write(b"\n")
                process.stdin.flush()
                return float(process.stdout.readline())

            run()
            yield run


def command(label, versions, source, warm_up, rounds):
    """Print the medians of denoising `source`, in turns, and return this checkout's seconds."""
    results = source.parent / "results"
    for version in versions:
        version.denoise(warm_up, results)
    runs = [[version.denoise(source, results) for version in versions] for _ in range(rounds)]
    (before, old_peak), (now, peak) = (
        map(statistics.median, zip(*each, strict=True)) for each in zip(*runs, strict=True)
    )
    memory = f"; {old_peak / 1e6:.0f} MB, now {peak / 1e6:.0f}" if peak and old_peak else ""
    print(f"{label}: {before / now:.2f}× as fast ({before:.3f} s, now {now:.3f}){memory}", flush=True)
    return now


def start(versions, folder, options):
    source = write_jpeg(folder / "small.jpg", 0.004)
    command("A warm run on a tiny JPEG", versions, source, source, 5 * options.rounds)


def photo(versions, folder, options):
    source = write_jpeg(folder / "photo.jpg", 24)
    command("A 24 MP JPEG", versions, source, write_jpeg(folder / "small.jpg", 0.3), options.rounds)


def session(versions, folder, options):
    """In float32. Single runs take turns, since the machine's speed changes within seconds."""
    path, results = folder / "model.onnx", (folder / "old.npy", folder / "new.npy")
    for name, model, side in ("NIND U-Net", networks.nind_unet, 512), ("34 layers", networks.plain_network, 256):
        path.write_bytes(model(side))
        ratios = []
        # Where its memory happens to lie makes a process some per cent faster or slower, so each round has new ones.
        for _ in range(options.rounds):
            with versions[0].session(path, results[0]) as old, versions[1].session(path, results[1]) as new:
                ratios += [old() / new() for _ in range(TURNS)]
        feeds = {"input": np.random.default_rng(0).random((1, 3, side, side), np.float32)}
        expected = peers.onnxruntime(path.read_bytes(), feeds, 2)()
        before, now = (signal_to_error(np.load(result), expected) for result in results)
        print(f"{name}: {statistics.median(ratios):.2f}× as fast; agreement {before:.0f} dB, now {now:.0f}", flush=True)


def shoot(versions, folder, options):
    for name, pattern in ("Bayer", files.RGGB), ("X-Trans", files.XTRANS):
        (card := folder / name).mkdir()
        simulate(raw := folder / f"{name}.dng", pattern)
        for index in range(options.raws):
            os.link(raw, card / f"{index}.dng")
        seconds = command(f"{options.raws} {name} raws of 24 MP", versions, card, raw, options.rounds)
        print(f"  flushing its results takes {flushing(folder / 'results') / seconds:.1%} of that time")


def flushing(results):
    """Seconds to flush new copies of these files. In a batch, that overlaps the next photo's work."""
    seconds = 0
    for result in sorted(results.glob("*.dng")):
        copy = shutil.copy(result, result.with_suffix(".copy"))
        start = time.perf_counter()
        flush_file(copy)
        seconds += time.perf_counter() - start
    return seconds


def main():
    parts = {part.__name__: part for part in (start, photo, session, shoot)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commit")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--raws", type=int, default=6)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subprocess.run(["git", "archive", "-o", folder / "old.tar", options.commit, "src"], cwd=ROOT, check=True)
        with tarfile.open(folder / "old.tar") as archive:
            archive.extractall(folder, filter="data")
        versions = Version(folder / "src", folder / "old"), Version(ROOT / "src", folder / "new")
        for name in options.parts or parts:
            parts[name](versions, folder, options)


if __name__ == "__main__":
    main()
