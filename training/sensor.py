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


def expose(scenes: Scenes) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a scene in linear camera RGB, and what white reads in it. Both may exceed 1."""
    random = scenes.random
    zoom = random.uniform(0.85, 1.4) if random.random() < 0.4 else random.uniform(1.4, 3)
    linear = scenes.crop(SIDE, zoom) ** random.uniform(2, 2.5)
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
    def draw(cls, random: np.random.Generator, exposure: float) -> "Sensor":
        """Draw a sensor that counts from 25 to 60,000 electrons on a white surface."""
        electrons = log_uniform(random, 25, 2000) if random.random() < 0.7 else log_uniform(random, 2000, 60000)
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


def photograph(scenes: Scenes, mask: torch.Tensor) -> Pair:
    """Return a noisy one-plane mosaic, with the clean scene as its target."""
    scene, white = expose(scenes)
    sensor = Sensor.draw(scenes.random, float(white[1]))
    frame = sensor.capture((scene * mask).sum(0).numpy(), scenes.random)
    return Pair(torch.from_numpy(frame)[None], scene.clamp(max=1), white)


def simulate_bayer(scenes: Scenes) -> Iterator[Pair]:
    """Yield noisy and clean mosaics, packed as R, G1, G2, B."""
    mask = optics.bayer_mask(SIDE)
    while True:
        noisy, scene, white = photograph(scenes, mask)
        clean = (scene * mask).sum(0, keepdim=True)
        yield Pair(functional.pixel_unshuffle(noisy, 2), functional.pixel_unshuffle(clean, 2), white[[0, 1, 1, 2]])
