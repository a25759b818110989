"""Photos made smaller, and often compressed, for the upscalers."""

from collections.abc import Iterator

import torch
from PIL.Image import Resampling

from training import optics
from training.pairs import Pair
from training.scenes import Scenes, log_uniform, to_picture, to_tensor

SIDE = 64
FILTER_SHARES = {Resampling.BICUBIC: 0.76, Resampling.LANCZOS: 0.1, Resampling.BOX: 0.08, Resampling.BILINEAR: 0.06}


def simulate(scenes: Scenes, scale: int) -> Iterator[Pair]:
    """Yield small photos with their originals, `scale` times as large."""
    random = scenes.random
    while True:
        large = scenes.crop(SIDE * scale, 1 if random.random() < 0.55 else random.uniform(1, 2))
        resampling = Resampling(random.choice(list(FILTER_SHARES), p=list(FILTER_SHARES.values())))
        small = to_tensor(to_picture(large).resize((SIDE, SIDE), resampling))
        if random.random() < 0.06:
            grain = torch.lerp(torch.randn_like(small), torch.randn(SIDE, SIDE), random.random())
            small = optics.quantise(small + grain * log_uniform(random, 1, 6) / 255)
        if random.random() < 0.45:
            small = optics.jpeg(small, int(random.triangular(55, 88, 99)), 2 if random.random() < 0.7 else 0)
        yield Pair(small, large)
