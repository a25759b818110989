"""Linear camera RGB as the linear raw model meets it: mostly X-Trans, demosaiced by LibRaw."""

import io
from collections.abc import Iterator

import numpy as np
import rawpy
import tifffile
import torch

from training import sensor
from training.pairs import Pair
from training.scenes import Scenes

XTRANS_ROWS = ["GGRGGB", "GGBGGR", "BRGRBG", "GGBGGR", "GGRGGB", "RBGBRG"]
XTRANS = np.array([["RGB".index(colour) for colour in row] for row in XTRANS_ROWS])
BAYER = np.array([[0, 1], [1, 2]])
# LibRaw refuses small X-Trans files, so scenes are demosaiced together, as a square sheet.
SCENES_PER_SIDE = 5
# Near its edge, a scene's demosaic is coloured by the next one on the sheet.
RIM = 4
WHITE = 65535
# A usual black level, and two as high as those with which Metol hands X-Trans to LibRaw.
BLACKS = (8192, 19456, 22528)
# A measured value counts for more than one that the demosaic guessed. A pixel's three weights average 1.
MEASURED_WEIGHT, GUESSED_WEIGHT = 2.2, 0.4
XYZ_TO_CAMERA = [11434, -4948, -1210, -3746, 12042, 1903, -666, 1479, 5235]


def as_dng(counts: np.ndarray, cell: np.ndarray) -> io.BytesIO:
    """Wrap a mosaic, whose colours repeat as `cell`, in the least DNG that LibRaw opens."""
    tags = [
        (271, "s", 0, "Simulated"),
        (272, "s", 0, "Sensor"),
        (33421, "H", 2, cell.shape),
        (33422, "B", cell.size, cell.ravel().tolist()),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50717, "H", 1, WHITE),
        (50721, "2i", 9, [part for value in XYZ_TO_CAMERA for part in (value, 10000)]),
    ]
    stream = io.BytesIO()
    tifffile.imwrite(stream, counts, photometric="cfa", extratags=tags, metadata=None, subfiletype=0)
    stream.seek(0)
    return stream


def libraw_demosaic(mosaic: torch.Tensor, cell: np.ndarray, black: int, algorithm: int) -> torch.Tensor:
    """Demosaic with the black level left in, so that noise below it survives."""
    counts = (mosaic * (WHITE - black) + black).round().clamp(0, WHITE).numpy().astype(np.uint16)
    with rawpy.imread(as_dng(counts, cell)) as raw:
        rgb = raw.postprocess(
            demosaic_algorithm=rawpy.DemosaicAlgorithm(algorithm),
            output_color=rawpy.ColorSpace.raw,
            output_bps=16,
            gamma=(1, 1),
            user_wb=[1, 1, 1, 1],
            user_black=0,
            no_auto_scale=True,
            no_auto_bright=True,
        )
    return (torch.from_numpy(rgb.astype(np.float32)).permute(2, 0, 1) - black) / (WHITE - black)


def demosaiced_sheet(scenes: Scenes, cell: np.ndarray, algorithm: int) -> Iterator[Pair]:
    """Photograph a sheet of scenes through one colour filter, and yield each demosaiced."""
    side, count = sensor.SIDE, SCENES_PER_SIDE
    colours = torch.from_numpy(np.tile(cell, (side // len(cell),) * 2))
    mask = (colours == torch.arange(3)[:, None, None]).float()
    shots = [sensor.photograph(scenes, mask) for _ in range(count**2)]
    black = int(scenes.random.choice(BLACKS))
    inner = np.s_[..., RIM:-RIM, RIM:-RIM]

    def together(mosaics: list[torch.Tensor]) -> torch.Tensor:
        sheet = torch.cat(mosaics).view(count, count, side, side).transpose(1, 2)
        rgb = libraw_demosaic(sheet.reshape(count * side, -1), cell, black, algorithm)
        return rgb.reshape(3, count, side, count, side).permute(1, 3, 0, 2, 4).flatten(0, 1)[inner]

    sources, targets = together([shot.source for shot in shots]), together([shot.target for shot in shots])
    weight = torch.where(mask[inner] > 0, MEASURED_WEIGHT, GUESSED_WEIGHT)
    for shot, source, target in zip(shots, sources, targets, strict=True):
        yield Pair(source, target, shot.white, weight)


def full_colour(scenes: Scenes) -> Pair:
    """Photograph a scene with all three colours at every site, as in small raws and pixel shift."""
    scene, white, camera = sensor.set_up(scenes)
    frames = np.stack([camera.capture(plane, scenes.random) for plane in scene.numpy()])
    return Pair(torch.from_numpy(frames), scene.clamp(max=1), white, torch.ones_like(scene))


def simulate(scenes: Scenes) -> Iterator[Pair]:
    """Yield noisy linear RGB, with the same demosaic of the clean mosaic.

    A network that was given the scene itself would mend the demosaic too, and soften clean raws to do so.
    """
    random = scenes.random
    while True:
        # For X-Trans, algorithm 2 is Markesteijn's with one pass, and 3 has three passes.
        for algorithm in (2, 2, 2, int(random.choice([2, 2, 3]))):
            yield from demosaiced_sheet(scenes, XTRANS, algorithm)
        yield from demosaiced_sheet(scenes, BAYER, int(random.choice([2, 3, 4])))
        yield from (full_colour(scenes) for _ in range(6))
