"""3×3 convolution by Winograd's method, a cache-sized block of tiles at a time.

A task transforms its tiles into planes, multiplies each plane by its own weight matrix, and transforms back.
Products overwrite the planes that are already used up, which halves the scratch memory.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from metol.kernels.kernel import Kernel
from metol.kernels.product import Block, as_panels
from metol.kernels.target import LINE_FLOATS
from metol.kernels.winograd_matrices import transform_input, transform_output, weight_matrix

if TYPE_CHECKING:
    from metol.kernels.call import Call
    from metol.kernels.values import Floats, Int


_BLOCK_BYTES = 128 << 10
_CACHED_WEIGHT_BYTES = 600 << 10
# Weights that do not stay in cache are fetched again for each block, so their blocks must be this long.
_TILES_PER_FETCH = 48


@dataclass(frozen=True, kw_only=True)
class Winograd(Kernel):
    tile: int
    padding: tuple[int, int, int, int]  # top, left, bottom, right

    def pack(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        """Transform [out, in, 3, 3] weights, in float64."""
        matrix = weight_matrix(self.tile)
        taps = weights.transpose(2, 3, 1, 0).reshape(9, -1).astype(np.float64)
        planes = np.empty((self._planes, taps.shape[1]), np.float32)
        for plane, mix in zip(planes, np.kron(matrix, matrix), strict=True):
            plane[:] = np.einsum("t,tw->w", mix, taps)  # BLAS would start threads that spin beside ours.
        return as_panels(planes.reshape(self._planes, self.depth, self.channels), self.target)

    @property
    def row_step(self) -> int:
        return self.tile

    @property
    def block_width(self) -> int:
        return self.tile

    @property
    def may_start_above(self) -> bool:
        return True

    @property
    def border(self) -> int:
        return max(self.padding) + self.tile

    @property
    def scratch_floats(self) -> int:
        return self._block_tiles * self._tile_floats

    @property
    def fewest_pixels(self) -> int:
        return self._block_tiles * self.tile**2

    def cycles_per_pixel(self, source_width: int) -> float:
        return self.target.vectors(self.channels) * (self.depth + 8)

    def task_count(self, rows: int, width: int, source_width: int, threads: int) -> int:
        tiles = -(-rows // self.tile) * -(-width // self.tile)
        groups = -(-tiles // self._group)
        blocks = -(-tiles // self._block_tiles)
        return min(groups, -(-blocks // threads) * threads)

    @property
    def _planes(self) -> int:
        return (self.tile + 2) ** 2

    @property
    def _group(self) -> int:
        return self.target.register_block(self.channels)[0]

    @property
    def _input_floats(self) -> int:
        """One plane of one tile, with room for the last source's last vector."""
        last = self.sources[-1].channels
        return (
            self.target.vectors(self.depth - last + self.target.vectors(last) * self.target.lanes) * self.target.lanes
        )

    @property
    def _output_floats(self) -> int:
        return self.target.vectors(self.channels) * self.target.lanes

    @property
    def _input_start(self) -> int:
        """Far enough into a tile's scratch that no product overwrites a plane before its use."""
        return self._output_floats + (self._planes - 1) * max(0, self._output_floats - self._input_floats)

    @property
    def _tile_floats(self) -> int:
        # An odd number of cache lines keeps neighbouring tiles out of each other's cache sets.
        lines = -(-(self._input_start + self._planes * self._input_floats) // LINE_FLOATS)
        return (lines | 1) * LINE_FLOATS

    @property
    def _block_tiles(self) -> int:
        tiles = _BLOCK_BYTES // (4 * self._tile_floats)
        if 4 * self._planes * self.depth * self._output_floats > _CACHED_WEIGHT_BYTES:
            tiles = max(tiles, _TILES_PER_FETCH)
        return max(2, -(-tiles // self._group)) * self._group

    def emit(self, call: Call) -> None:
        left, across = call.strip()
        total = across * (call.bottom - call.top).ceil_divide(self.tile)
        first_group, last_group = call.share(total.ceil_divide(self._group))
        first = first_group * self._group
        count = (last_group * self._group).at_most(total) - first

        def corner(index: Int) -> tuple[Int, Int]:
            return call.top + (first + index) // across * self.tile, (left + (first + index) % across) * self.tile

        with call.loop(0, count) as index:
            self._transform_tile(call, *corner(index), call.scratch + index * self._tile_floats + self._input_start)
        self._multiply(call, last_group - first_group)
        with call.loop(0, count) as index:
            self._restore_tile(call, *corner(index), call.scratch + index * self._tile_floats)

    def _transform_tile(self, call: Call, y: Int, x: Int, planes: Floats) -> None:
        side = range(self.tile + 2)
        for index, source in enumerate(self.sources):
            left = (x - self.padding[1]) * source.stride
            rows = [call.source_row(index, y + (row - self.padding[0])) + left for row in side]
            with call.channel_loop(source.channels) as channel:
                columns = [
                    transform_input([(row + channel + column * source.stride).load(call.lanes) for row in rows])
                    for column in side
                ]
                for row in side:
                    for column, value in enumerate(transform_input([line[row] for line in columns])):
                        (planes + channel + (row * len(side) + column) * self._input_floats).store(value)
            planes += source.channels

    def _multiply(self, call: Call, groups: Int) -> None:
        pixels, vectors = self.target.register_block(self.channels)
        panel_width = vectors * call.lanes
        with call.loop(0, self._planes) as plane, call.loop(0, self._output_floats, panel_width) as channel:
            weights = call.weights + (plane * self._output_floats + channel) * self.depth
            with call.loop(0, groups) as group:
                tiles = call.scratch + group * (pixels * self._tile_floats)
                # The first few groups each prefetch their part of the next panel.
                upcoming = weights + (group.at_most(vectors - 1) + vectors) * (self.depth * call.lanes)
                block = Block(call, pixels, vectors)
                inputs = tiles + (plane * self._input_floats + self._input_start)
                block.accumulate(inputs, self._tile_floats, self.depth, weights, upcoming)
                products = tiles + (plane * self._output_floats + channel)
                for vector in range(vectors):
                    for pixel, value in enumerate(block.column(vector)):
                        (products + (pixel * self._tile_floats + vector * call.lanes)).store(value)

    def _restore_tile(self, call: Call, y: Int, x: Int, planes: Floats) -> None:
        side, tile = range(self.tile + 2), range(self.tile)
        rows = [call.row(y + row, may_overhang=True) for row in tile]
        pixels = [[call.pixel(row, x + column, may_overhang=column > 0) for column in tile] for row in rows]
        with call.channel_loop() as channel:
            columns = [
                transform_output(
                    [
                        (planes + channel + (row * len(side) + column) * self._output_floats).load(call.lanes)
                        for row in side
                    ]
                )
                for column in side
            ]
            for row in tile:
                results = transform_output([line[row] for line in columns])
                call.finish_results(list(zip(pixels[row], results, strict=True)), channel)
