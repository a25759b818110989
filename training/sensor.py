"""Raw sensor data, black-subtracted and scaled so that the sensor clips at 1."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from training import optics
from training.pairs import Pair
from training.scenes import Scenes, log_uniform

SIDE = 120
BASE_ISO_SHARE = 0.14


def expose(scenes: Scenes, sharp: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a scene in linear camera RGB, and what white reads in it. Both may exceed 1."""
    random = scenes.random
    if sharp:
        photo = scenes.crop(SIDE, random.uniform(0.7, 1.2), tries=4)
    else:
        photo = scenes.crop(SIDE, random.uniform(0.9, 1.4) if random.random() < 0.3 else random.uniform(1.4, 3))
    linear = photo ** random.uniform(2, 2.5)
    matrix = optics.colour_matrix(random, max(0, random.uniform(-0.6, 1.2)))
    exposure = log_uniform(random, 0.04, 1) if random.random() < 0.92 else random.uniform(1, 4)
    white = exposure / optics.white_balance(random)
    return optics.mix_colours(matrix.inverse(), linear).clamp(min=0) * white, white


@dataclass(frozen=True)
class Sensor:
    """One camera at one ISO setting. Levels are shares of the white level."""

    gain: float
    read: float
    row: float = 0
    column: float = 0
    hot_share: float = 0
    clips_black: bool = False

    @classmethod
    def draw(cls, random: np.random.Generator, exposure: float, electrons: float) -> "Sensor":
        """Draw a sensor that counts so many electrons on a white surface."""
        gain = min(exposure, 1) / electrons
        read = gain * log_uniform(random, 1, 7)
        return cls(
            gain,
            read,
            row=read * random.uniform(0, 0.35) * (random.random() < 0.35),
            column=read * random.uniform(0, 0.2) * (random.random() < 0.1),
            hot_share=log_uniform(random, 1e-4, 1e-3) * (random.random() < 0.2),
            clips_black=random.random() < 0.08,
        )

    def capture(self, light: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return one noisy frame of a mosaic."""
        height, width = light.shape
        frame = random.poisson(light / self.gain) * self.gain + random.normal(0, self.read, light.shape)
        frame += random.normal(0, self.row, (height, 1)) + random.normal(0, self.column, width)
        hot = random.integers(light.size, size=random.poisson(self.hot_share * light.size))
        frame.flat[hot] += np.sqrt(light.flat[hot] * self.gain + self.read**2) * 6 * 30 ** random.random(hot.size)
        return frame.clip(0 if self.clips_black else None, 1).astype(np.float32)


def set_up(scenes: Scenes) -> tuple[torch.Tensor, torch.Tensor, Sensor]:
    """Return a scene, its white and a sensor. Some are sharp and nearly clean, to be left alone."""
    random = scenes.random
    base_iso = random.random() < BASE_ISO_SHARE
    scene, white = expose(scenes, sharp=base_iso)
    if base_iso:
        electrons = log_uniform(random, 6000, 80000)
    else:
        electrons = log_uniform(random, 25, 2000) if random.random() < 0.8 else log_uniform(random, 2000, 30000)
    return scene, white, Sensor.draw(random, float(white[1]), electrons)


def photograph(scenes: Scenes, mask: torch.Tensor) -> Pair:
    """Return a noisy and a clean mosaic, of one plane each."""
    scene, white, sensor = set_up(scenes)
    light = (scene * mask).sum(0)
    frame = sensor.capture(light.numpy(), scenes.random)
    return Pair(torch.from_numpy(frame)[None], light.clamp(max=1)[None], white)


def simulate_bayer(scenes: Scenes) -> Iterator[Pair]:
    """Yield noisy and clean mosaics, packed as R, G1, G2, B."""
    mask = optics.bayer_mask(SIDE)
    while True:
        noisy, clean, white, _ = photograph(scenes, mask)
        yield Pair(functional.pixel_unshuffle(noisy, 2), functional.pixel_unshuffle(clean, 2), white[[0, 1, 1, 2]])
