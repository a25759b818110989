"""Photos made smaller, and often compressed, for the upscalers."""

from collections.abc import Iterator

import torch
from PIL.Image import Resampling

from training import optics
from training.pairs import Pair
from training.scenes import Scenes, log_uniform, to_picture, to_tensor

SIDE = 64
FILTER_SHARES = {Resampling.BICUBIC: 0.88, Resampling.LANCZOS: 0.07, Resampling.BOX: 0.05}


def simulate(scenes: Scenes, scale: int) -> Iterator[Pair]:
    """Yield small photos with their originals, `scale` times as large."""
    random = scenes.random
    while True:
        large = scenes.crop(SIDE * scale, 1 if random.random() < 0.75 else random.uniform(1, 1.6))
        resampling = Resampling(random.choice(list(FILTER_SHARES), p=list(FILTER_SHARES.values())))
        small = to_tensor(to_picture(large).resize((SIDE, SIDE), resampling))
        if random.random() < 0.03:
            grain = torch.lerp(torch.randn_like(small), torch.randn(SIDE, SIDE), random.random())
            small = optics.quantise(small + grain * log_uniform(random, 1, 6) / 255)
        if random.random() < 0.4:
            small = optics.jpeg(small, int(random.triangular(55, 88, 99)), 2 if random.random() < 0.7 else 0)
        yield Pair(small, large)
