"""A tiny shoot for the built-in models. `python -m tests.ports.shoot FOLDER` keeps it, with this machine's results."""

import sys
from pathlib import Path

import numpy as np
import tifffile
from click.testing import CliRunner
from PIL import Image

from metol.cli.app import main
from tests.imaging.pictures import scene
from tests.imaging.raw.files import RGGB, XTRANS, exposed, patches, write_source

# The command, its source and its result.
JOBS = {
    "photo": ("denoise", "photo.png", "photo.tif"),
    "bayer": ("denoise", "bayer.dng", "bayer-clean.dng"),
    "x-trans": ("denoise", "x-trans.dng", "x-trans-clean.dng"),
    "upscale": ("upscale", "photo.png", "large.tif"),
}


def write_sources(folder):
    noisy = scene(48, 64) + np.random.default_rng(0).normal(0, 10, (48, 64, 3))
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(folder / "photo.png")
    for name, pattern in [("bayer.dng", RGGB), ("x-trans.dng", XTRANS)]:
        write_source(folder / name, exposed(patches(48, 72), pattern, noise=(0.002, 0.003)), pattern)


def run(job, sources, results, provider="native"):
    command, source, result = JOBS[job]
    arguments = [command, str(sources / source), "-o", str(results / result), "--overwrite"]
    done = CliRunner().invoke(main, [*arguments, "--provider", provider, "--precision", "standard"])
    assert (done.exit_code, done.stdout.splitlines()) == (0, [str(results / result)]), done.output
    assert "ONNX Runtime" not in done.stderr, "the native kernels did not run"


def samples(job, results):
    with tifffile.TiffFile(results / JOBS[job][2]) as file:
        pages = [file.pages[0], *(file.pages[0].pages or [])]
        (picture,) = [page.asarray() for page in pages if page.dtype == np.uint16]
    return picture.astype(int)


if __name__ == "__main__":
    write_sources(folder := Path(sys.argv[1]))
    for job in JOBS:
        run(job, folder, folder)
