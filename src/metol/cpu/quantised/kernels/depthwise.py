"""Convolution in which each channel has its own filter."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from metol.cpu.quantised.kernels.kernel import TileKernel

if TYPE_CHECKING:
    from metol.cpu.codegen.values import Int
    from metol.cpu.quantised.tile import Tile


@dataclass(frozen=True, kw_only=True)
class Depthwise8(TileKernel):
    """A tap is a row of the window. Codes are summed as floats, which is exact up to 2²⁴ and quicker than integers."""

    size: tuple[int, int]
    column_stride: int

    def pack(self, weights: NDArray[Any], bias: NDArray[Any]) -> NDArray[np.uint8]:
        """From [channel, row, column] weights."""
        columns = np.column_stack([bias, weights.reshape(self.channels, -1)]).astype(np.float32)
        columns = np.pad(columns, ((0, -self.channels % self.target.lanes), (0, 0)))
        return columns.reshape(-1, self.target.lanes, columns.shape[1]).swapaxes(1, 2).ravel().view(np.uint8)

    def emit(self, tile: Tile) -> None:
        if whole := self.channels // tile.lanes * tile.lanes:
            with tile.loop(0, whole, tile.lanes) as channel:
                self._vector(tile, channel, tile.lanes)
        if whole < self.channels:
            self._vector(tile, tile.integer(whole), self.channels - whole)

    def _vector(self, tile: Tile, channel: Int, count: int) -> None:
        from metol.cpu.quantised.tile import TileResult

        (rows, columns), source, lanes = self.size, self.sources[0], tile.lanes
        weights = tile.sources[1].floats + channel * (rows * columns + 1)
        sums = [tile.variable(weights.load(lanes)) for _ in range(self.pixels)]
        uses: dict[int, list[tuple[int, int]]] = {}
        for pixel in range(self.pixels):
            for column in range(columns):
                uses.setdefault(pixel * (source.pixel_stride or 0) + column * self.column_stride, []).append(
                    (pixel, column)
                )
        with tile.loop(0, rows) as row:
            start = tile.sources[0] + (tile.taps.integer(row) + channel * source.size)
            filters = [(weights + (row * columns + column + 1) * lanes).load(lanes) for column in range(columns)]
            for offset in sorted(uses):
                value = (start + offset * source.size).load(source.type, count).floats(lanes)
                for pixel, column in uses[offset]:
                    sums[pixel].value = value * filters[column] + sums[pixel].value
        tile.finish_results([TileResult(pixel, 0, count, total.value) for pixel, total in enumerate(sums)], channel)
