"""Raw sensor data, black-subtracted and scaled so that the sensor clips at 1."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from metol.imaging.noise.sensor import SensorNoise
from training import optics
from training.pairs import Pair
from training.scenes import Scenes, log_uniform, night, stars

SIDE = 120
BAYER = np.array([[0, 1], [1, 2]])
SHARP_SHARE, BASE_ISO_SHARE, STARRY_SHARE = 0.42, 0.25, 0.08
# On a white surface, at least.
BASE_ISO_ELECTRONS = 2000


def expose(scenes: Scenes, sharp: bool, at_night: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a scene in linear camera RGB, and what white reads in it. Both may exceed 1."""
    random = scenes.random
    if sharp:
        photo = scenes.crop(SIDE, 1 if random.random() < 0.7 else random.uniform(0.7, 1.3))
        if random.random() < 0.04:
            photo = optics.gravel(photo, random).clamp(0, 1)
        if random.random() < 0.4:
            photo = optics.compress(photo, random)
    else:
        photo = scenes.crop(SIDE, random.uniform(1.3, 2.8))
    linear = (night(photo, random) if at_night else photo) ** random.uniform(2, 2.5)
    matrix = optics.colour_matrix(random, max(0, random.uniform(-0.8, 1.2)))
    exposure = log_uniform(random, 0.04, 1) if random.random() < 0.94 else random.uniform(1, 4)
    white = exposure / optics.white_balance(random)
    return optics.mix_colours(matrix.inverse(), linear).clamp(min=0) * white, white


@dataclass(frozen=True)
class Sensor:
    """One camera at one ISO setting. Levels are shares of the white level."""

    gain: float
    read: float
    row: float = 0
    column: float = 0
    freedom: float = 1000
    """The degrees of freedom of the read noise's t distribution. Few give it long tails."""
    step: float = 0
    """Between the converter's values."""
    hot_share: float = 0
    hot_range: float = 30
    """The brightest hot pixel over the faintest. One that is stuck at white can be a thousand deviations high."""
    clips_black: bool = False

    @classmethod
    def draw(cls, random: np.random.Generator, exposure: float, electrons: float) -> "Sensor":
        """Draw a sensor that counts so many electrons on a white surface.

        The ranges cover darktable's noise profiles, and the cameras that ELD and PMN calibrated.
        """
        gain = min(exposure, 1) / electrons
        read = gain * log_uniform(random, 0.7, 7 if electrons < 1000 else 25)
        return cls(
            gain,
            read,
            row=read * random.uniform(0.03, 0.3) * (random.random() < 0.35),
            column=read * random.uniform(0, 0.2) * (random.random() < 0.1),
            freedom=log_uniform(random, 4, 30) if random.random() < 0.25 else 1000,
            step=read * random.uniform(0.5, 2.5) * (random.random() < 0.1),
            hot_share=log_uniform(random, 1e-4, 1e-3) * (random.random() < (0.18 if electrons < 2000 else 0.04)),
            hot_range=200 if random.random() < 0.4 else 30,
            clips_black=random.random() < 0.05,
        )

    @property
    def noise(self) -> SensorNoise:
        """What a faultless measurement would find."""
        read = float(np.linalg.norm([self.read, self.row, self.column, self.step / 12**0.5]))
        return SensorNoise(self.gain, read)

    def capture(self, light: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return one noisy frame of a mosaic."""
        height, width = light.shape
        frame = random.poisson(light / self.gain) * self.gain
        frame += random.standard_t(self.freedom, light.shape) * self.read * (1 - 2 / self.freedom) ** 0.5
        frame += random.normal(0, self.row, (height, 1)) + random.normal(0, self.column, width)
        hot = random.integers(light.size, size=random.poisson(self.hot_share * light.size))
        deviations = 7 * self.hot_range ** random.random(hot.size)
        frame.flat[hot] += np.sqrt(light.flat[hot] * self.gain + self.read**2) * deviations
        if self.step:
            frame = np.rint(frame / self.step) * self.step
        return frame.clip(0 if self.clips_black else None, 1).astype(np.float32)


def set_up(scenes: Scenes) -> tuple[torch.Tensor, torch.Tensor, Sensor]:
    """Return a scene, its white and a sensor. Some are sharp and nearly clean, and some have stars or glints."""
    random = scenes.random
    sharp, starry = random.random() < SHARP_SHARE, random.random() < STARRY_SHARE
    scene, white = expose(scenes, sharp, at_night=starry and random.random() < 0.8)
    if random.random() < (BASE_ISO_SHARE if sharp else BASE_ISO_SHARE / 3):
        electrons = log_uniform(random, BASE_ISO_ELECTRONS, 50000)
    else:
        electrons = log_uniform(random, 80 if sharp else 30, 2500)
    sensor = Sensor.draw(random, float(white[1]), electrons)
    if starry:
        deviation = (float(scene[1].mean()) * sensor.gain + sensor.read**2) ** 0.5
        scene = scene + stars(random, SIDE) * white / white[1] * deviation * log_uniform(random, 3, 10)
    return scene, white, sensor


def misjudged(noise: SensorNoise, white: torch.Tensor, random: np.random.Generator) -> SensorNoise:
    """Add errors like those of the measurement. It takes some detail for noise where there is little noise."""
    both = random.normal(0, 0.03 if random.random() < 0.8 else 0.1)
    logarithms = np.array([2 * both + random.normal(0, 0.04), both + random.normal(0, 0.06)])
    if float(white[1]) / noise.shot > BASE_ISO_ELECTRONS and random.random() < 0.4:
        logarithms += random.uniform(0, 1.1, 2)
    shot, read = np.exp(logarithms).tolist()
    return SensorNoise(noise.shot * shot, noise.read * read)


def in_noise_units(pair: Pair, noise: SensorNoise) -> Pair:
    """Scale an example as the raw networks take it, and add its plane of shot noise."""
    source, target, white = (planes / noise.unit for planes in pair[:3])
    return Pair(source, target, white, torch.full_like(source[:1], noise.shot / noise.unit))


def site_mask(cell: np.ndarray) -> torch.Tensor:
    """Return RGB planes that are 1 at the sites of their colour."""
    colours = torch.from_numpy(np.tile(cell, (SIDE // len(cell),) * 2))
    return (colours == torch.arange(3)[:, None, None]).float()


def photograph(scenes: Scenes, mask: torch.Tensor) -> tuple[Pair, Sensor]:
    """Return a noisy and a clean mosaic, of one plane each, and their sensor."""
    scene, white, sensor = set_up(scenes)
    light = (scene * mask).sum(0)
    frame = sensor.capture(light.numpy(), scenes.random)
    return Pair(torch.from_numpy(frame)[None], light.clamp(max=1)[None], white), sensor


def simulate(scenes: Scenes, cell: np.ndarray) -> Iterator[Pair]:
    """Yield noisy and clean mosaics whose colours repeat as `cell`, with each cell packed into channels."""
    mask = site_mask(cell)
    while True:
        pair, sensor = photograph(scenes, mask)
        noisy, clean = (functional.pixel_unshuffle(mosaic, len(cell)) for mosaic in pair[:2])
        noise = misjudged(sensor.noise, pair.white, scenes.random)
        yield in_noise_units(Pair(noisy, clean, pair.white[cell.ravel()]), noise)
