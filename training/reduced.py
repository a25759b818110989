"""Photos made smaller, and often soft, noisy or compressed, for the upscalers."""

from collections.abc import Iterator

import numpy as np
import torch
from PIL.Image import Resampling

import metol
from training import optics
from training.pairs import Pair
from training.scenes import Scenes, log_uniform, to_picture, to_tensor

SIDE = 64
FILTER_SHARES = {Resampling.BICUBIC: 0.93, Resampling.LANCZOS: 0.04, Resampling.BOX: 0.03}
KIND_SHARES = {"clean": 0.55, "jpeg": 0.21, "jpeg twice": 0.05, "noisy": 0.03, "denoised": 0.16}
SOFT_SHARE = 0.06
# A network cannot tell missed focus from a blurred background, so the target keeps most of the blur.
BLUR_KEPT = 0.85


def compressed(photo: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """Save as a JPEG of the qualities found on the web."""
    return optics.jpeg(photo, int(random.triangular(28, 85, 99)), 2 if random.random() < 0.75 else 0)


def compressed_twice(photo: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """Save as a JPEG twice, usually on two grids of blocks, as when a picture is cropped in between."""
    shift = random.integers(8, size=2) * (random.random() < 0.7)
    once = compressed(photo.roll(shift.tolist(), (1, 2)), random).roll((-shift).tolist(), (1, 2))
    return compressed(once, random)


def noisy(photo: torch.Tensor, random: np.random.Generator, low: float, high: float) -> torch.Tensor:
    """Add noise of a level between two numbers of 8-bit steps, and often save as a JPEG."""
    grain = torch.lerp(torch.randn_like(photo), torch.randn(SIDE, SIDE), max(0, random.uniform(-0.7, 0.7)))
    photo = optics.quantise(photo + grain * log_uniform(random, low, high) / 255)
    return compressed(photo, random) if random.random() < 0.65 else photo


def denoised(photo: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """Add noise and take it out again, which leaves what `upscale --denoise` meets."""
    rows = noisy(photo, random, 3, 14).permute(1, 2, 0).numpy()
    return torch.from_numpy(metol.denoise(rows, threads=1)).permute(2, 0, 1)


DEGRADATIONS = {
    "clean": lambda photo, _: photo,
    "jpeg": compressed,
    "jpeg twice": compressed_twice,
    "noisy": lambda photo, random: noisy(photo, random, 1.5, 7),
    "denoised": denoised,
}


def simulate(scenes: Scenes, scale: int) -> Iterator[Pair]:
    """Yield small photos with their originals, `scale` times as large."""
    random = scenes.random
    while True:
        seen = large = scenes.crop(SIDE * scale, 1 if random.random() < 0.85 else random.uniform(1, 1.5))
        if random.random() < SOFT_SHARE:
            blur = random.uniform(0.4, 1.2) * scale
            seen, large = optics.blur(large, blur), optics.blur(large, blur * BLUR_KEPT)
        resampling = Resampling(random.choice(list(FILTER_SHARES), p=list(FILTER_SHARES.values())))
        small = to_tensor(to_picture(seen).resize((SIDE, SIDE), resampling))
        degrade = DEGRADATIONS[random.choice(list(KIND_SHARES), p=list(KIND_SHARES.values()))]
        yield Pair(degrade(small, random), large)
