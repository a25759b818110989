"""Measures a sensor's shot and read noise from one frame.

Each small block of the mosaic is split into the patterns that scenes fill first and those that they hardly reach. White
noise fills all alike, and the two sets are independent. So the first set finds the flat blocks at each brightness, and
the second measures them without the bias that choosing the quietest would bring.
"""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

BLOCK = 12
# A block's patterns run from the likeliest in a scene to the least likely. The first hold its colour and slope.
_SMOOTH = slice(0, 12)
# These choose the flat blocks, tell how much detail the chosen ones still have, and measure them.
_CHOOSING, _CHECKING, _MEASURING = np.r_[12:30, 30:112:2], np.r_[31:112:2], np.r_[112:144]
_GROUPS = 12
_LEAST_CHOSEN = 5
_ROWS_PER_PRODUCT = 12
# Read noise in electrons, which decides only where a frame has too few brightnesses to tell shot noise from it.
_READ_ELECTRONS = np.geomspace(0.2, 200, 50)
_USUAL_READ_ELECTRONS, _READ_SPREAD = 4.0, 1.0
# With more leak than this in most groups, no part of the frame counts as flat.
_MOST_LEAK, _USUAL_WEIGHT = 0.4, 2.0
# Colours are taken to be amplified alike unless so many flat blocks show so great a difference.
_BLOCKS_FOR_GAINS, _LEAST_GAIN_DIFFERENCE = 60, 0.15


@dataclass(frozen=True)
class SensorNoise:
    """Variance = shot × signal + read², with black at 0 and white at 1, before each colour's gain."""

    shot: float
    read: float
    gains: tuple[float, ...] = (1.0, 1.0, 1.0)
    """By which the camera has multiplied red, green and blue, and so their noise."""
    is_certain: bool = True
    """False if no part of the frame is flat, so that detail may have been counted as noise."""

    @property
    def unit(self) -> float:
        """The read noise, raised as in Anscombe's transform so that single photons do not tower over it."""
        return float((self.read**2 + 0.375 * self.shot**2) ** 0.5)

    def deviation(self, signal: float) -> float:
        return float((self.shot * signal + self.read**2) ** 0.5)

    def scaled(self, factor: float) -> "SensorNoise":
        """The noise whose standard deviation is `factor` times this one's."""
        return replace(self, shot=self.shot * factor**2, read=self.read * factor)

    def as_dict(self) -> dict[str, object]:
        """Plain data for a report, with a number for each colour."""
        by_colour = {"shot": self.shot, "read": self.read}
        levels = {name: [float(f"{level * gain:.4g}") for gain in self.gains] for name, level in by_colour.items()}
        return {**levels, "certain": self.is_certain and self.unit > 0}


def measure_blocks(values: Array, cell: NDArray[np.integer], usual_shot: float = math.inf) -> SensorNoise:
    """The noise of unclipped blocks, a row of `values` each, whose colours repeat as `cell`.

    Where detail hides the noise, a shot noise above `usual_shot` is believed less.
    """
    values = values[np.ptp(values, axis=1) > 0]
    colours = np.tile(cell, (BLOCK // len(cell),) * 2).ravel()
    noise, flat = _fit(values, colours, usual_shot)
    if not colours.any() or len(flat) < _BLOCKS_FOR_GAINS:
        return noise
    gains = _gains(values[flat], colours, noise)
    if np.ptp(np.log(gains)) < _LEAST_GAIN_DIFFERENCE:
        return noise
    return replace(_fit(values / gains[colours], colours, usual_shot)[0], gains=tuple(gains.tolist()))


@functools.cache
def _patterns(colours: tuple[int, ...]) -> Array:
    """An orthonormal basis of a block: the principal components of a scene with sharp shades and soft colours."""
    places = np.indices((BLOCK, BLOCK)).reshape(2, -1)
    distance = np.hypot(*(places[:, :, None] - places[:, None]))
    shade, tint = (np.exp(-distance / reach) * (1 + distance / reach) for reach in (2.0, 6.0))
    _, vectors = np.linalg.eigh(shade + np.equal.outer(colours, colours) * (0.5 * tint + 1000))
    return np.ascontiguousarray(vectors[:, ::-1])


def _product(rows: Array, matrix: Array) -> Array:
    """A few rows at a time. For more, BLAS starts threads that go on spinning beside the network's."""
    parts = np.split(rows, range(_ROWS_PER_PRODUCT, len(rows), _ROWS_PER_PRODUCT))
    return np.concatenate([part @ matrix for part in parts])


def _colour_means(values: Array, colours: NDArray[np.integer]) -> Array:
    """For each site, the mean of its colour in its block."""
    members = colours[:, None] == np.unique(colours)
    return _product(_product(values, members / members.sum(axis=0)), members.T.astype(float))


def _fit(values: Array, colours: NDArray[np.integer], usual_shot: float) -> tuple[SensorNoise, NDArray[np.intp]]:
    """The noise if all colours share it, and the blocks that hold nothing else."""
    patterns, means = _patterns(tuple(colours.tolist())), _colour_means(values, colours)
    light, detail = np.maximum(means, 0), values - means
    # Shading changes all colours by one factor. In proportion to their means they form one image, whose finest
    # patterns are nearly empty. The other terms keep a dark colour from outweighing the rest.
    weights = 1 / (light + 0.15 * light.mean(axis=1, keepdims=True) + 2 * detail.std(axis=1, keepdims=True) + 1e-12)
    powers = np.square(_product(detail * weights, patterns))
    shares = np.square(weights) * np.square(patterns[:, _MEASURING]).mean(axis=1)
    busy, fine, quiet = (
        powers[:, part].mean(axis=1) / shares.sum(axis=1) for part in (_CHOOSING, _CHECKING, _MEASURING)
    )
    signal = (shares * light).sum(axis=1) / shares.sum(axis=1)
    usable = np.flatnonzero(quiet > 1e-18)
    if len(usable) < _LEAST_CHOSEN:
        return SensorNoise(0, 0), usable

    groups = np.array_split(usable[np.argsort(signal[usable])], np.clip(len(usable) // (4 * _LEAST_CHOSEN), 1, _GROUPS))
    expected = signal + 0.1 * signal.mean() + 1e-9
    for _ in range(2):
        chosen = [_flattest(group, busy[group] / expected[group]) for group in groups]
        signals, fines, quiets = (
            np.array([column[each].mean() for each in chosen]) for column in (signal, fine, quiet)
        )
        counts, sizes = (np.array([len(each) for each in sets]) for sets in (chosen, groups))
        noise = _lowest_line(signals, quiets, *_leak(fines / quiets, counts, sizes), usual_shot)
        expected = noise.shot * signal + noise.read**2
    return noise, usable[busy[usable] < 1.1 * expected[usable]]


def _flattest(group: NDArray[np.intp], busyness: Array) -> NDArray[np.intp]:
    """The blocks that are as flat as the flattest few, but for chance."""
    order = np.argsort(busyness)
    few = max(_LEAST_CHOSEN, len(group) // 25)
    return group[order[: max(few, np.count_nonzero(busyness < 1.35 * busyness[order[few // 2]]))]]


def _leak(slope: Array, counts: NDArray[np.integer], sizes: NDArray[np.integer]) -> tuple[Array, Array]:
    """By how much detail has likely raised each group's variance, and how far chance may move it, as logarithms.

    Noise is white and sets a floor on which many blocks lie. So detail shows as a spectrum that slopes, and as few
    blocks being chosen. The factors were fitted to simulated frames of the training photos.
    """
    chance = np.sqrt(2 / (0.8 * len(_MEASURING) * counts) + 0.02**2)
    return np.maximum(np.log(slope) - 0.5 * chance, 0) * (0.35 + 0.2 * np.log(sizes / counts)), chance


def _lowest_line(signal: Array, variance: Array, leak: Array, chance: Array, usual_shot: float) -> SensorNoise:
    """Fit the noise to groups of blocks. Detail only adds, so a group may lie far above the line but not below."""
    shots = np.geomspace(2e-3, 2, 240) * _most_shot(signal, variance)[:, None]
    lines = shots[..., None] * signal + np.square(shots * _READ_ELECTRONS[:, None])[..., None]
    above = np.log(variance / lines) - leak
    # A group with much detail may lie any way above the noise, so it hardly pulls the line up.
    most_pull = 0.3 / (leak + 1e-9)
    misfit = np.where(
        above > 0,
        np.minimum(np.log1p(np.square(above / np.hypot(chance, 1.2 * leak)) / 1.5), most_pull),
        4 * np.log1p(np.square(above / np.hypot(chance, 0.45 * leak)) / 7),
    ).sum(axis=-1)
    misfit += 0.5 * np.square(np.log(_READ_ELECTRONS / _USUAL_READ_ELECTRONS) / _READ_SPREAD)[:, None]
    is_certain = bool(np.median(leak) < _MOST_LEAK or leak.min() < _MOST_LEAK / 4)
    if np.median(leak) > _MOST_LEAK / 2:
        misfit += _USUAL_WEIGHT * np.square(np.log(np.maximum(shots / usual_shot, 1)))
    best = np.unravel_index(misfit.argmin(), misfit.shape)
    return SensorNoise(float(shots[best]), float(shots[best] * _READ_ELECTRONS[best[0]]), is_certain=is_certain)


def _most_shot(signal: Array, variance: Array) -> Array:
    """For each read noise in electrons, the shot noise at which the line first touches a group."""
    squares = np.square(_READ_ELECTRONS)[:, None]
    return np.asarray((2 * variance / (signal + np.sqrt(np.square(signal) + 4 * squares * variance))).min(axis=1))


def _gains(flat: Array, colours: NDArray[np.integer], noise: SensorNoise) -> Array:
    """Each colour's gain, relative to green's, from blocks that hold only noise."""
    light, smooth = np.maximum(_colour_means(flat, colours), 0), _patterns(tuple(colours.tolist()))[:, _SMOOTH]
    powers = np.square(flat - _product(_product(flat, smooth), smooth.T)) / (1 - np.square(smooth).sum(axis=1))
    expected, gains = noise.shot * light + noise.read**2, []
    for colour in range(3):
        found, shot, read = (
            np.mean((part / expected)[:, colours == colour]) for part in (powers, noise.shot * light, noise.read**2)
        )
        gains.append(2 * found / (shot + np.sqrt(shot**2 + 4 * read * found)))
    return np.asarray(np.array(gains) / gains[1])
