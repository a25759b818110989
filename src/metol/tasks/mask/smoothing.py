"""Gaussian blurs, as matrix products."""

from functools import lru_cache

import numpy as np

from metol.imaging.photo import Floats

_DEVIATIONS = 4


def blurred(planes: Floats, deviation: float, band: int) -> Floats:
    """Blurs the last two axes, `band` rows or columns at a time."""
    result = np.empty(planes.shape, np.float32)
    for top in range(0, planes.shape[-2], band):
        rows, around, matrix = blur_step(top, band, planes.shape[-2], deviation)
        np.matmul(matrix, planes[..., around, :], out=result[..., rows, :])
    source = result.copy()
    for left in range(0, planes.shape[-1], band):
        columns, around, matrix = blur_step(left, band, planes.shape[-1], deviation)
        np.matmul(source[..., around], matrix.T, out=result[..., columns])
    return result


def blur_step(start: int, count: int, length: int, deviation: float) -> tuple[slice, slice, Floats]:
    """Up to `count` places along an axis, the places around them, and the matrix from these to those."""
    stop, margin = min(start + count, length), int(_DEVIATIONS * deviation)
    first, last = max(start - margin, 0), min(stop + margin, length)
    return slice(start, stop), slice(first, last), _matrix(start - first, stop - first, last - first, deviation)


@lru_cache(maxsize=16)
def _matrix(start: int, stop: int, sources: int, deviation: float) -> Floats:
    offsets = np.abs(np.subtract.outer(np.arange(start, stop), np.arange(sources))) / deviation
    # Far weights are cut to zero, since subnormal numbers make products many times slower.
    shares = np.exp(-0.5 * np.minimum(offsets, _DEVIATIONS) ** 2) * (offsets <= _DEVIATIONS)
    return np.asarray(shares / shares.sum(axis=1, keepdims=True), np.float32)
