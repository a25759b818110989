"""The Toom-Cook matrices of Winograd's F(tile, 3), and their cheap application."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from metol.cpu.codegen.values import Vector

# Interpolation uses 0, infinity, and each of these with both signs. Points near 1 round least.
_POINTS = {2: (1.0,), 4: (0.625, 1.5), 6: (1.0, 2.0, 0.5)}


def _finite_points(tile: int) -> list[float]:
    return [0.0, *(sign * point for point in _POINTS[tile] for sign in (1, -1))]


def _input_matrix(tile: int) -> NDArray[np.float64]:
    """Each row is the polynomial whose roots are all the other points, lowest power first."""
    points = _finite_points(tile)
    matrix = np.zeros((tile + 2, tile + 2))
    for index in range(tile + 2):
        coefficients = np.poly(points[:index] + points[index + 1 :])[::-1]
        matrix[index, : len(coefficients)] = coefficients
    return matrix


def weight_matrix(tile: int) -> NDArray[np.float64]:
    points = _finite_points(tile)
    rows = [
        np.array([1, point, point**2]) / np.prod([point - other for other in points if other != point])
        for point in points
    ]
    return np.array([*rows, [0, 0, 1]])


def transformed_weights(weights: NDArray[np.float32], tile: int) -> NDArray[np.float32]:
    """From [channel, depth, 3, 3] weights, [plane, depth, channel], transformed in float64."""
    matrix, (channels, depth) = weight_matrix(tile), weights.shape[:2]
    taps = weights.transpose(2, 3, 1, 0).reshape(9, -1).astype(np.float64)
    planes = np.empty((len(matrix) ** 2, taps.shape[1]), np.float32)
    for plane, mix in zip(planes, np.kron(matrix, matrix), strict=True):
        plane[:] = np.einsum("t,tw->w", mix, taps)  # BLAS would start threads that spin beside ours.
    return planes.reshape(-1, depth, channels)


def _combine(coefficients: Sequence[float], values: Sequence[Vector]) -> Vector:
    terms = [(float(factor), value) for factor, value in zip(coefficients, values, strict=True) if factor]
    # Starting from a term that needs no multiplication makes every other one a single fused instruction.
    terms.sort(key=lambda term: term[0] != 1)
    total = terms[0][1] * terms[0][0]
    for factor, value in terms[1:]:
        total = value * factor + total
    return total


def transform_input(values: Sequence[Vector]) -> list[Vector]:
    """One line of a tile. The rows for a point and its negative share their even and odd halves."""
    tile = len(values) - 2
    matrix = _input_matrix(tile)
    results = [_combine(list(matrix[0]), values)]
    for row, point in zip(matrix[1:-1:2], _POINTS[tile], strict=True):
        even, odd = _combine(list(row[0::2]), values[0::2]), _combine(list(row[1::2] / point), values[1::2])
        results += [odd * point + even, odd * -point + even]
    return [*results, _combine(list(matrix[-1]), values)]


def transform_output(values: Sequence[Vector]) -> list[Vector]:
    tile = len(values) - 2
    pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
    sums, differences = [plus + minus for plus, minus in pairs], [plus - minus for plus, minus in pairs]
    return [
        _combine(
            [power == 0, *(point**power for point in _POINTS[tile]), power == tile - 1],
            [values[0], *(differences if power % 2 else sums), values[-1]],
        )
        for power in range(tile)
    ]
