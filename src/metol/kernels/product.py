"""The matrix product at the heart of every convolution: a block of pixels times a panel of weights."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from metol.kernels.target import LINE_FLOATS

if TYPE_CHECKING:
    from metol.kernels.builder import Function
    from metol.kernels.values import Floats, Vector


def as_panels(matrices: NDArray[np.float32], panel_width: int) -> NDArray[np.float32]:
    """Rearrange [matrix, depth, channel] as [matrix, panel, depth, channel in panel], the order of use."""
    count, depth, channels = matrices.shape
    padding = -channels % panel_width
    padded = np.pad(matrices, ((0, 0), (0, 0), (0, padding))) if padding else matrices
    return padded.reshape(count, depth, -1, panel_width).transpose(0, 2, 1, 3)


class Block:
    """Sums for `pixels` × `vectors`, held in registers."""

    def __init__(self, code: Function, pixels: int, vectors: int) -> None:
        self._code = code
        self._vectors = vectors
        self._sums = [[code.variable(code.vector(0)) for _ in range(vectors)] for _ in range(pixels)]

    def accumulate(
        self, inputs: Floats, pixel_stride: int, depth: int, weights: Floats, upcoming: Floats | None = None
    ) -> None:
        """Add inputs[pixel, :depth] × weights[:depth], prefetching one vector of `upcoming` at each step."""
        code, lanes = self._code, self._code.lanes
        unrolled = 1 if depth % 2 else 2
        with code.loop(0, depth, unrolled) as level:
            values, panel = inputs + level, weights + level * (self._vectors * lanes)
            for step in range(unrolled):
                if upcoming is not None and step * lanes % LINE_FLOATS == 0:
                    (upcoming + level * lanes + step * lanes).prefetch()
                row = [(panel + (step * self._vectors + vector) * lanes).load(lanes) for vector in range(self._vectors)]
                for pixel, sums in enumerate(self._sums):
                    value = (values + (pixel * pixel_stride + step)).broadcast(lanes)
                    for total, weight in zip(sums, row, strict=True):
                        total.value = value * weight + total.value

    def column(self, vector: int) -> list[Vector]:
        """One vector of sums from each pixel."""
        return [sums[vector].value for sums in self._sums]
