"""Noisy photos as a camera or a raw converter develops them, for the RGB denoiser."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from training import optics
from training.pairs import Pair
from training.scenes import Scenes, log_uniform

SIDE = 128
CLEAN_SHARE, CRISP_SHARE = 0.01, 0.03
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


def sharpen(luma: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """Apply an unsharp mask."""
    return luma + (luma - optics.blur(luma, random.uniform(0.7, 1.8))) * random.uniform(0, 1.5)


def regrade(photo: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """Vary focus, sharpening, saturation and brightness: noisy photos are softer and darker than published ones."""
    if random.random() < 0.5:
        photo = optics.blur(photo, random.uniform(0.5, 1.3))
    luma = optics.luma(photo)
    chroma = photo - luma
    if random.random() < 0.4:
        luma = sharpen(luma, random)
    photo = (luma + chroma * random.uniform(0.7, 1.5)).clamp(0, 1)
    if random.random() < 0.6:
        lift = random.uniform(0, 0.08)
        photo = lift + photo * random.uniform(0.3, 1 - lift)
    return photo


def process_in_camera(noise: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """Shape noise as a camera's chroma smoothing, luma smoothing and sharpening do."""
    luma = optics.luma(noise)
    chroma = noise - luma
    if random.random() < 0.8:
        smooth = optics.blur(chroma, log_uniform(random, 0.8, 4))
        chroma = torch.lerp(smooth, chroma, random.uniform(0, 0.6) ** 2)
    if random.random() < 0.65:
        luma = optics.blur(luma, random.uniform(0.4, 1.0))
    if random.random() < 0.3:
        # Edge-preserving filters flatten weak grain and leave its peaks standing.
        detail = luma - optics.blur(luma, 1.5)
        limit = float(detail.std()) * random.uniform(0.3, 1.5)
        luma = luma - detail.clamp(-limit, limit) * random.uniform(0.4, 0.9)
    if random.random() < 0.6:
        luma = sharpen(luma, random)
    return luma + chroma * random.uniform(0.45, 1.2)


def spare_edges(noise: torch.Tensor, photo: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """Weaken noise in flat areas only, as a camera's own noise reduction does."""
    detail = optics.blur(optics.luma((photo - optics.blur(photo, 2)).abs()), random.uniform(0.8, 2.5))
    edges = torch.sigmoid((detail / log_uniform(random, 0.005, 0.035)).log() * random.uniform(1, 2))
    flat = optics.blur(noise, random.uniform(0.3, 1.1)) * random.uniform(0.2, 0.8)
    return torch.lerp(flat, noise * random.uniform(1, 2), edges)


def ragged_edges(linear: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """Return the error of a demosaic that noise misleads about each edge's direction."""
    down, across = torch.gradient(linear, dim=(1, 2))
    return (down * torch.randn(SIDE, SIDE) + across * torch.randn(SIDE, SIDE)) * random.uniform(0.05, 0.25)


def believable_share(shown_noise: torch.Tensor, photo: torch.Tensor, colourless: float = 5 / 255) -> float:
    """Return how much of this noise a camera could leave in midtones and highlights.

    Noise beyond `colourless` always brings colour with it. If it did not, foliage and sand would pass for noise.
    """
    lit = shown_noise * (optics.luma(photo) > 0.25)
    luma = optics.luma(lit)
    return min(1, float((colourless + 1.3 * (lit - luma).std()) / (luma.std() + 1e-6)))


def beyond_gamut(linear: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """Tint and saturate a scene until channels go below zero, where clipping hides their share of the noise."""
    tinted = linear * torch.from_numpy(random.uniform([0.6, 0.6, 0.25], 1)).float()[:, None, None]
    return torch.lerp(optics.luma(tinted), tinted, random.uniform(1.1, 1.7))


def through_camera(photo: torch.Tensor, random: np.random.Generator) -> Pair:
    """Add sensor noise to a photo and develop it. The target is the mean of many such shots."""
    curve = ToneCurve(log_uniform(random, 0.004, 0.08), random.uniform(0.1, 0.45))
    matrix = optics.colour_matrix(random, random.uniform(0.4, 1.3))
    balance = optics.white_balance(random)
    linear = curve.undo(photo)
    if random.random() < 0.35:
        linear = beyond_gamut(linear, random)
        photo = curve.apply(linear)
    sensed = optics.mix_colours(matrix.inverse(), linear).clamp(min=0) / balance
    gain = log_uniform(random, 2.5e-4, 1.4e-2)
    variance = (sensed * gain + (gain * log_uniform(random, 0.5, 5)) ** 2) * balance**2

    sites = torch.randn(SIDE, SIDE) * variance.sqrt() * optics.bayer_mask(SIDE)
    noise = optics.mix_colours(matrix, optics.demosaic(sites, random.uniform(0.5, 1)))
    noise = process_in_camera(noise, random)
    if random.random() < 0.55:
        noise = spare_edges(noise, photo, random)
        if random.random() < 0.5:
            noise += ragged_edges(linear, random)
    noise *= believable_share(curve.apply(linear + noise) - photo, photo)

    # Clipping at black lifts the mean. Keeping that lift means that denoising shifts no colour.
    spread = optics.mix_colours(matrix**2, variance)
    spread *= optics.blur(noise**2, 5) / optics.blur(spread, 5)
    target = curve.apply(linear + NORMAL_POINTS * spread.sqrt()).mean(0)
    return Pair(curve.apply(linear + noise), target)


def with_grain(photo: torch.Tensor, random: np.random.Generator) -> Pair:
    """Add noise that ignores the signal, as in scans and downsized photos."""
    noise = torch.randn_like(photo)
    if random.random() < 0.5:
        noise = torch.lerp(noise, torch.randn(SIDE, SIDE), random.uniform(0.2, 0.7))
    if random.random() < 0.4:
        noise = optics.blur(noise, random.uniform(0.4, 1))
    return Pair(photo + noise / noise.std() * log_uniform(random, 4, 55) / 255, photo)


def gravel(photo: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """Cover a photo with random light and shade, stronger than any colourless noise. Few photos are so textured."""
    layers = [optics.blur(torch.randn(1, SIDE, SIDE), size * random.uniform(0.7, 1.4)) for size in (0.3, 0.7, 2)]
    relief = sum(layer / layer.std() * random.uniform(0.1, 1) ** 2 for layer in layers)
    tint = optics.blur(torch.randn(1, SIDE, SIDE), random.uniform(0.6, 2))
    shade = relief / relief.std() * (1 + 0.15 * torch.randn(3, 1, 1))
    colour = tint / tint.std() * random.uniform(0, 0.25) * torch.randn(3, 1, 1)
    return (photo * 0.7 + 0.15) * ((shade + colour) * log_uniform(random, 0.08, 0.3)).exp()


def crisp(scenes: Scenes) -> Pair:
    """Return dense, sharpened texture, as in a reduced landscape, with little or no noise."""
    random = scenes.random
    photo = scenes.crop(SIDE, random.uniform(0.5, 1), tries=10)
    if random.random() < 0.5:
        photo = gravel(scenes.crop(SIDE, random.uniform(0.5, 2)), random)
    photo = photo + optics.luma(photo - optics.blur(photo, random.uniform(0.6, 1.2))) * random.uniform(0, 1.5)
    photo = optics.quantise(photo.clamp(0, 1) ** random.uniform(0.6, 1.2))
    if random.random() < 0.5:
        photo = compress(photo, random)
    return Pair(optics.quantise(photo + torch.randn_like(photo) * max(0, random.uniform(-6, 2.5)) / 255), photo)


def compress(photo: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """Save as a JPEG of the qualities that cameras write."""
    return optics.jpeg(photo, 100 - int(log_uniform(random, 2, 25)), int(random.integers(3)))


def with_faint_texture(photo: torch.Tensor, scenes: Scenes) -> torch.Tensor:
    """Lend a photo a little of another's detail. Skin, paper and cloth have some, which published photos have lost."""
    random = scenes.random
    other = scenes.crop(SIDE, random.uniform(1.3, 3), tries=3)
    detail = other - optics.blur(other, random.uniform(3, 8))
    return (photo * (1 + detail * random.uniform(0.15, 0.7))).clamp(0, 1)


def photograph(scenes: Scenes) -> Pair:
    """Return a scene with a camera's noise. Some are enlarged after the shot, which makes their noise coarse."""
    random = scenes.random
    digital_zoom = random.uniform(1.1, 2) if random.random() < 0.1 else 1
    zoom = max(log_uniform(random, 1.25, 3.4) / digital_zoom, 1)
    photo = scenes.crop(SIDE, zoom)
    if random.random() < 0.35:
        photo = with_faint_texture(photo, scenes)
    noisy, clean, *_ = through_camera(regrade(photo, random), random)
    return Pair(*(optics.stretch(planes, digital_zoom) for planes in (noisy, clean)))


def noisy_photo(scenes: Scenes) -> Pair:
    """Return a noisy photo as it is saved: in 8 bits, often as a JPEG, and sometimes in black and white."""
    random = scenes.random
    if random.random() < 0.07:
        noisy, clean, *_ = with_grain(scenes.crop(SIDE, log_uniform(random, 1, 2.5)), random)
    else:
        noisy, clean, *_ = photograph(scenes)
    if random.random() < 0.04:
        noisy, clean = (planes[1].expand(3, -1, -1) for planes in (noisy, clean))
        noisy = torch.lerp(clean, noisy, believable_share(noisy - clean, clean, 7 / 255))
        return Pair(optics.quantise(noisy), clean)
    saved = compress(noisy, random) if random.random() < 0.6 else optics.quantise(noisy)
    # Compression can strip heavy grain of its colour.
    return Pair(saved, clean) if believable_share(saved - clean, clean) > 0.8 else noisy_photo(scenes)


def simulate(scenes: Scenes) -> Iterator[Pair]:
    """Yield noisy photos with their clean versions, and some clean ones to leave alone."""
    while True:
        kind = scenes.random.random()
        if kind < CLEAN_SHARE:
            photo = optics.quantise(scenes.crop(SIDE, 1))
            yield Pair(photo, photo)
        elif kind < CLEAN_SHARE + CRISP_SHARE:
            yield crisp(scenes)
        else:
            yield noisy_photo(scenes)
