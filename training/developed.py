"""Noisy photos as a camera or a raw converter develops them, for the RGB denoiser."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from training import optics
from training.levels import as_rows, misjudged, true_noise
from training.pairs import Pair
from training.scenes import Scenes, log_uniform, night, stars

SIDE = 128
PARTS = 3
KIND_SHARES = {"camera": 0.54, "white": 0.34, "grain": 0.1, "clean": 0.02}
SHARP_SHARES = {"camera": 0.1, "white": 0.92, "grain": 0.65, "clean": 0.8, "web": 0.9}
JPEG_SHARES = {"camera": 0.6, "white": 0.05, "grain": 0.25}
STARRY_SHARE = 0.04
# How roughly each kind of noise is measured, and how low. Real cameras leave more noise than their flat places show.
ROUGHNESS = {"camera": 1, "white": 0.35, "grain": 1, "clean": 1}
CAMERA_READING = 0.76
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
    return luma + chroma * random.uniform(0.2, 1.2)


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
    gain = log_uniform(random, 1.5e-4, 1e-2)
    variance = (sensed * gain + (gain * log_uniform(random, 0.5, 5)) ** 2) * balance**2

    sites = torch.randn(SIDE, SIDE) * variance.sqrt() * optics.bayer_mask(SIDE)
    noise = optics.mix_colours(matrix, optics.demosaic(sites, random.uniform(0.5, 1)))
    noise = process_in_camera(noise, random)
    if random.random() < 0.65:
        noise = spare_edges(noise, photo, random)
        if random.random() < 0.5:
            noise += ragged_edges(linear, random)

    # Clipping at black lifts the mean. Keeping that lift means that denoising shifts no colour.
    spread = optics.mix_colours(matrix**2, variance)
    spread *= optics.blur(noise**2, 5) / optics.blur(spread, 5)
    target = curve.apply(linear + NORMAL_POINTS * spread.sqrt()).mean(0)
    return Pair(curve.apply(linear + noise), target)


def with_white_noise(photo: torch.Tensor, random: np.random.Generator) -> Pair:
    """Add noise that ignores the signal and its neighbours, as in reduced photos and stacks."""
    noise = torch.randn_like(photo)
    if random.random() < 0.2:
        noise = torch.lerp(noise, torch.randn(SIDE, SIDE), random.uniform(0.2, 0.7))
    return Pair(photo + noise / noise.std() * log_uniform(random, 2.5, 45) / 255, photo)


def with_grain(photo: torch.Tensor, random: np.random.Generator) -> Pair:
    """Add film's grain: coarser than a pixel, with little or no colour, and often weaker near black and white."""
    is_grey = random.random() < 0.5
    photo = optics.luma(photo).expand(3, -1, -1) if is_grey else photo
    grain = torch.lerp(torch.randn_like(photo), torch.randn(SIDE, SIDE), 1 if is_grey else random.uniform(0.2, 0.9))
    grain = optics.blur(grain, random.uniform(0.3, 1.2))
    if random.random() < 0.3:
        # Scanning and resizing average neighbours.
        grain += grain.roll(1, 1)
        grain += grain.roll(1, 2)
    midtones = optics.luma(photo * (1 - photo)).clamp(min=0) * 3.6 + 0.1
    grain *= midtones ** max(0, random.uniform(-0.7, 0.7)) / grain.std()
    return Pair(photo + grain * log_uniform(random, 3, 26) / 255, photo)


def for_the_web(photo: torch.Tensor, random: np.random.Generator) -> Pair:
    """Compress hard, usually after adding white noise. Compression alone does not count as noise."""
    is_noisy, quality = random.random() < 0.65, int(random.integers(55, 92))
    saved = optics.jpeg(photo + torch.randn_like(photo) * is_noisy * log_uniform(random, 4, 18) / 255, quality, 2)
    return Pair(saved, photo if is_noisy else saved)


def with_faint_texture(photo: torch.Tensor, scenes: Scenes) -> torch.Tensor:
    """Lend a photo a little of another's detail. Skin, paper and cloth have some, which published photos have lost."""
    random = scenes.random
    other = scenes.crop(SIDE, random.uniform(1.3, 3), tries=3)
    detail = other - optics.blur(other, random.uniform(3, 8))
    return (photo * (1 + detail * random.uniform(0.15, 0.7))).clamp(0, 1)


def starry(photo: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """Add stars or glints to a photo, and usually make a night sky of it."""
    photo = night(photo, random) if random.random() < 0.7 else photo
    return (photo**2.2 + stars(random, SIDE) * log_uniform(random, 0.01, 0.2)).clamp(0, 1) ** (1 / 2.2)


def sharp_scene(scenes: Scenes, random: np.random.Generator, is_dense: bool) -> torch.Tensor:
    """Return a scene with detail in every pixel, as in a reduced photo. Some have been JPEGs."""
    if is_dense:
        photo = scenes.crop(SIDE, random.uniform(0.5, 1.3), tries=6)
    else:
        photo = scenes.crop(SIDE, 1 if random.random() < 0.7 else random.uniform(0.6, 1.5))
    if random.random() < (0.3 if is_dense else 0.06):
        photo = optics.gravel(photo, random).clamp(0, 1)
    if random.random() < 0.25:
        photo = photo + optics.luma(photo - optics.blur(photo, random.uniform(0.6, 1.2))) * random.uniform(0, 1)
    if is_dense:
        photo = torch.lerp(optics.luma(photo), photo, random.uniform(0.8, 1.8)) * random.uniform(0.6, 1)
    return optics.compress(photo, random) if random.random() < 0.4 else photo.clamp(0, 1)


def soft_scene(scenes: Scenes, zoom: float) -> torch.Tensor:
    """Return a scene as soft as a lens's image."""
    photo = scenes.crop(SIDE, zoom)
    if scenes.random.random() < 0.35:
        photo = with_faint_texture(photo, scenes)
    return regrade(photo, scenes.random)


def one_part(
    scenes: Scenes, camera: np.random.Generator, shares: dict[str, float], sharp_shares: dict[str, float]
) -> tuple[Pair, str]:
    """Return a part of a noisy photo as it is saved, and its kind of noise.

    `camera` draws all that the parts of one photo share.
    """
    kind = camera.choice(list(shares), p=list(shares.values()))
    # Enlarging after the shot makes noise coarse.
    digital_zoom = camera.uniform(1.1, 2) if kind == "camera" and camera.random() < 0.1 else 1
    is_sharp = camera.random() < sharp_shares[kind]
    zoom = max(log_uniform(camera, 1.25, 3.4) / digital_zoom, 1)
    # Clean texture with no flat place is what most looks like noise.
    is_dense = kind == "clean" and camera.random() < 0.6
    photo = sharp_scene(scenes, camera, is_dense) if is_sharp else soft_scene(scenes, zoom)
    if scenes.random.random() < STARRY_SHARE:
        photo = starry(photo, scenes.random)
    if kind == "web":
        return for_the_web(photo, camera), kind
    if kind == "clean":
        photo = optics.quantise(optics.luma(photo).expand(3, -1, -1) if camera.random() < 0.08 else photo)
        return Pair(photo, photo), kind
    add_noise = {"camera": through_camera, "white": with_white_noise, "grain": with_grain}[kind]
    noisy, clean = (optics.stretch(planes, digital_zoom) for planes in add_noise(photo, camera)[:2])
    if camera.random() < 0.03:
        noisy, clean = (planes[1].expand(3, -1, -1) for planes in (noisy, clean))
    if camera.random() < JPEG_SHARES[kind]:
        return Pair(optics.compress(noisy, camera), clean), kind
    return Pair(optics.quantise(noisy), clean), kind


def simulate(scenes: Scenes) -> Iterator[Pair]:
    """Yield parts of noisy photos with their clean versions. All parts of a photo are told the same noise."""
    while True:
        seed = scenes.random.integers(2**63)
        cameras = (np.random.default_rng(seed) for _ in range(PARTS))
        parts, (kind, *_) = zip(
            *(one_part(scenes, camera, KIND_SHARES, SHARP_SHARES) for camera in cameras), strict=True
        )
        truth = true_noise(parts).scaled(CAMERA_READING if kind == "camera" else 1)
        noise = misjudged(truth, ROUGHNESS[kind], scenes.random)
        for part in parts:
            yield part._replace(noise=torch.from_numpy(noise.planes(as_rows(part.source))).permute(2, 0, 1))
