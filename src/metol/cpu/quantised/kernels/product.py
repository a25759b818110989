"""Convolutions and matrix products: a block of pixels times panels of weights."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from metol.cpu.quantised.kernels.kernel import TileKernel

if TYPE_CHECKING:
    from metol.cpu.codegen.values import Int, Vector
    from metol.cpu.quantised.lanes import Bytes
    from metol.cpu.quantised.tile import Tile

# About this many products are written out before a loop turns.
_UNROLLED_PRODUCTS = 96


@dataclass(frozen=True, kw_only=True)
class Product8(TileKernel):
    """The window is `taps` runs of `depth` adjacent values, which are multiplied one 32-bit word at a time.

    Weights that do not fit a signed byte are held less an offset for each channel. The sum of the window, times
    that offset, makes up for it.
    """

    taps: int
    depth: int
    panel_vectors: int
    has_offsets: bool = False

    @property
    def _words(self) -> int:
        return -(-self.depth * self.sources[0].size // 4)

    def pack(self, weights: NDArray[Any], bias: NDArray[Any], offsets: NDArray[Any]) -> NDArray[np.uint8]:
        """From [tile, channel, tap, depth] weights and [tile, channel] others, a row of bytes for each tile."""
        source, lanes, count = self.sources[0], self.target.lanes, len(weights)
        sum_type = np.float32 if source.type == "float32" else np.int32
        heads = np.stack([bias.astype(sum_type).view(np.int32), *[offsets.astype(np.int32)] * self.has_offsets], axis=2)
        columns = np.concatenate([heads, self._as_words(weights)], axis=2)
        columns = np.pad(columns, ((0, 0), (0, -self.channels % lanes), (0, 0)))
        panels = [self._as_words(np.ones((count, lanes, self.taps, self.depth), np.int8))] * self.has_offsets
        width = self.panel_vectors * lanes
        panels += [columns[:, first : first + width] for first in range(0, self.channels, width)]
        rows = [np.ascontiguousarray(panel.swapaxes(1, 2)) for panel in panels]
        if self.target.is_arm and source.type == "int16":
            for row in rows:
                halves = row[:, 1:].view(np.int16)
                halves[...] = halves.reshape(count, -1, lanes, 2).swapaxes(2, 3).reshape(halves.shape)
        return np.concatenate([row.reshape(count, -1) for row in rows], axis=1).view(np.uint8)

    def _as_words(self, weights: NDArray[Any]) -> NDArray[np.int32]:
        source = self.sources[0]
        padded = np.zeros((*weights.shape[:3], self._words * 4 // source.size), source.type.removeprefix("u"))
        padded[..., : self.depth] = weights
        return padded.view(np.int32).reshape(*weights.shape[:2], -1)

    def emit(self, tile: Tile) -> None:
        weights, lanes, totals = tile.sources[1], tile.lanes, []
        if self.has_offsets:
            totals = [sums[0] for sums in self._accumulate(tile, weights, [[tile.vector(0)]] * self.pixels)]
            weights += self.taps * self._words * lanes * 4
        width, channel_bytes = self.panel_vectors * lanes, 4 * (self.taps * self._words + 1 + self.has_offsets)
        if whole := self.channels // width * width:
            with tile.loop(0, whole, width) as channel:
                self._panel(tile, weights + channel * channel_bytes, channel, width, totals)
        if whole < self.channels:
            self._panel(tile, weights + whole * channel_bytes, whole, self.channels - whole, totals)

    def _panel(self, tile: Tile, weights: Bytes, channel: Int | int, width: int, totals: list[Vector]) -> None:
        from metol.cpu.codegen.pairs import sums_as_floats
        from metol.cpu.quantised.lanes import add_integers, multiply_integers
        from metol.cpu.quantised.tile import TileResult

        vectors, lanes = self.vectors(width), tile.lanes
        heads = [(weights.floats + index * lanes).load(lanes) for index in range(len(vectors) * (1 + self.has_offsets))]
        biases, offsets = heads[: len(vectors)], heads[len(vectors) :]
        starts = [
            [add_integers(bias, multiply_integers(total, offset)) for bias, offset in zip(biases, offsets, strict=True)]
            for total in totals
        ]
        sums = self._accumulate(tile, weights + len(heads) * lanes * 4, starts or [biases] * self.pixels)
        is_float = self.sources[0].type == "float32"
        results = [
            TileResult(pixel, *vector, total if is_float else sums_as_floats(total))
            for pixel, row in enumerate(sums)
            for vector, total in zip(vectors, row, strict=True)
        ]
        tile.finish_results(results, channel)

    def _accumulate(self, tile: Tile, weights: Bytes, starts: list[list[Vector]]) -> list[list[Vector]]:
        from metol.cpu.quantised.lanes import add_dot_products

        source, lanes, vectors = self.sources[0], tile.lanes, len(starts[0])
        sums = [[tile.variable(start) for start in row] for row in starts]
        pixel_bytes, word_bytes = (source.pixel_stride or 0) * source.size, vectors * lanes * 4

        def add_words(values: Bytes, panel: Bytes, count: int) -> None:
            for word in range(count):
                row = [(panel.floats + (word * vectors + vector) * lanes).load(lanes) for vector in range(vectors)]
                for pixel, totals in enumerate(sums):
                    value = (values + (pixel * pixel_bytes + 4 * word)).broadcast_word(lanes)
                    for total, weight in zip(totals, row, strict=True):
                        total.value = add_dot_products(self.target, source.type, total.value, value, weight)

        unrolled = max(1, min(4, _UNROLLED_PRODUCTS // (self.pixels * vectors)))
        looped = 0 if self._words <= unrolled else self._words // unrolled * unrolled
        with tile.loop(0, self.taps) as tap:
            values = tile.sources[0] + tile.taps.integer(tap) if self.taps > 1 else tile.sources[0]
            panel = weights + tap * (self._words * word_bytes)
            if looped:
                with tile.loop(0, looped, unrolled) as word:
                    add_words(values + word * 4, panel + word * word_bytes, unrolled)
            add_words(values + looped * 4, panel + looped * word_bytes, self._words - looped)
        return [[total.value for total in row] for row in sums]
