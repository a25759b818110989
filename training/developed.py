"""Noisy photos as a camera or a raw converter develops them, for the RGB denoiser."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from training import optics
from training.pairs import Pair
from training.scenes import Scenes, log_uniform

SIDE = 128
# Four equally likely values with the mean and variance of a standard normal.
NORMAL_POINTS = torch.tensor([-1.37, -0.35, 0.35, 1.37])[:, None, None, None]


@dataclass(frozen=True)
class ToneCurve:
    """A power curve from linear light to display values, with a straight toe."""

    toe: float
    power: float

    def apply(self, linear: torch.Tensor) -> torch.Tensor:
        """Map linear light to 0..1, clipping at both ends."""
        low, high = self.toe**self.power, (1 + self.toe) ** self.power
        return (((linear.clamp(0, 1) + self.toe).log() * self.power).exp() - low) / (high - low)

    def undo(self, shown: torch.Tensor) -> torch.Tensor:
        """Map display values back to linear light."""
        low, high = self.toe**self.power, (1 + self.toe) ** self.power
        return ((shown * (high - low) + low).log() / self.power).exp() - self.toe


def regrade(photo: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """Vary focus, saturation and brightness: noisy photos are softer and darker than published ones."""
    if random.random() < 0.5:
        photo = optics.blur(photo, random.uniform(0.5, 1.4))
    luma = (photo * optics.LUMA).sum(0)
    photo = (luma + (photo - luma) * random.uniform(0.7, 1.4)).clamp(0, 1)
    if random.random() < 0.6:
        lift = random.uniform(0, 0.08)
        photo = lift + photo * random.uniform(0.3, 1 - lift)
    return photo


def process_in_camera(noise: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """Shape noise as a camera's chroma smoothing, luma smoothing and sharpening do."""
    luma = (noise * optics.LUMA).sum(0, keepdim=True)
    chroma = noise - luma
    if random.random() < 0.8:
        smooth = optics.blur(chroma, log_uniform(random, 0.8, 3.2))
        chroma = torch.lerp(smooth, chroma, random.uniform(0, 0.6) ** 2)
    if random.random() < 0.75:
        luma = optics.blur(luma, random.uniform(0.4, 1.0))
    if random.random() < 0.3:
        # Edge-preserving filters flatten weak grain and leave its peaks standing.
        detail = luma - optics.blur(luma, 1.5)
        limit = float(detail.std()) * random.uniform(0.3, 1.5)
        luma = luma - detail.clamp(-limit, limit) * random.uniform(0.4, 0.9)
    if random.random() < 0.6:
        luma = luma + (luma - optics.blur(luma, random.uniform(0.7, 1.8))) * random.uniform(0, 1.5)
    return luma + chroma * random.uniform(0.6, 1.1)


def spare_edges(noise: torch.Tensor, photo: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """Weaken noise in flat areas only, as a camera's own noise reduction does."""
    luma = (photo * optics.LUMA).sum(0, keepdim=True)
    detail = optics.blur((luma - optics.blur(luma, 2)).abs(), random.uniform(1, 2.5))
    edges = detail / (detail + log_uniform(random, 0.005, 0.03))
    flat = optics.blur(noise, random.uniform(0.5, 1.2)) * random.uniform(0.25, 0.9)
    return torch.lerp(flat, noise * 1.5, edges)


def through_camera(photo: torch.Tensor, random: np.random.Generator) -> Pair:
    """Add sensor noise to a photo and develop it. The target is the mean of many such shots."""
    curve = ToneCurve(log_uniform(random, 0.004, 0.08), random.uniform(0.1, 0.45))
    matrix = optics.colour_matrix(random, random.uniform(0.4, 1.3))
    balance = optics.white_balance(random)
    linear = curve.undo(photo)
    sensed = optics.mix_colours(matrix.inverse(), linear).clamp(min=0) / balance
    gain = log_uniform(random, 2.5e-4, 1.2e-2)
    variance = (sensed * gain + (gain * log_uniform(random, 0.5, 5)) ** 2) * balance**2

    sites = torch.randn(SIDE, SIDE) * variance.sqrt() * optics.bayer_mask(SIDE)
    noise = optics.mix_colours(matrix, optics.demosaic(sites, random.uniform(0.5, 1)))
    noise = process_in_camera(noise, random)
    if random.random() < 0.45:
        noise = spare_edges(noise, photo, random)
    if random.random() < 0.2:
        noise = optics.stretch(noise, random.uniform(1, 1.7))

    # Clipping at black lifts the mean. Keeping that lift means that denoising shifts no colour.
    spread = optics.mix_colours(matrix**2, variance)
    spread *= (noise**2).mean((1, 2), keepdim=True) / spread.mean((1, 2), keepdim=True)
    target = curve.apply(linear + NORMAL_POINTS * spread.sqrt()).mean(0)
    return Pair(curve.apply(linear + noise), target)


def with_grain(photo: torch.Tensor, random: np.random.Generator) -> Pair:
    """Add noise that ignores the signal, as in scans and downsized photos."""
    noise = torch.randn_like(photo)
    if random.random() < 0.5:
        noise = torch.lerp(noise, torch.randn(SIDE, SIDE), random.uniform(0.2, 0.7))
    if random.random() < 0.4:
        noise = optics.blur(noise, random.uniform(0.4, 1))
    return Pair(photo + noise / noise.std() * log_uniform(random, 3, 35) / 255, photo)


def simulate(scenes: Scenes) -> Iterator[Pair]:
    """Yield noisy photos with their clean versions, and some clean ones to leave alone."""
    random = scenes.random
    while True:
        kind = random.random()
        if kind < 0.03:
            photo = scenes.crop(SIDE, 1 if random.random() < 0.9 else random.uniform(1, 2))
            yield Pair(photo, photo)
            continue
        zoom = log_uniform(random, 1.4, 3.6)
        degrade = with_grain if kind < 0.09 else through_camera
        noisy, clean, _ = degrade(regrade(scenes.crop(SIDE, zoom), random), random)
        if random.random() < 0.04:
            noisy, clean = (planes[1].expand(3, -1, -1) for planes in (noisy, clean))
        if random.random() < 0.6:
            quality = 100 - int(log_uniform(random, 2, 25))
            noisy = optics.jpeg(noisy, quality, int(random.integers(3)))
        yield Pair(optics.quantise(noisy), clean)
