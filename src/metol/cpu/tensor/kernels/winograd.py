"""3×3 convolution by Winograd's method, on small images.

A task transforms its tiles into planes, multiplies each plane by its own panels of weights, and transforms back.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from metol.cpu.kernels.rounding import GROUP, Rounding
from metol.cpu.kernels.winograd_matrices import transform_input, transform_output, transformed_weights
from metol.cpu.target import LINE_FLOATS
from metol.cpu.tensor.kernels.kernel import TensorKernel
from metol.cpu.tensor.kernels.multiplying import Prefetcher, Sums, in_panels

if TYPE_CHECKING:
    from metol.cpu.codegen.values import Floats, Int, Vector
    from metol.cpu.tensor.kernels.call import TensorCall

_TASK_BYTES = 256 << 10
_CACHED_WEIGHT_BYTES = 600 << 10
# Larger weights are fetched again for each task, which then needs this many tiles.
_TILES_PER_FETCH = 56


@dataclass(frozen=True, kw_only=True)
class TensorWinograd(TensorKernel):
    """A unit is a block of tiles, and a column is a panel. Its table is [tile, pixel], and its size counts the tiles.

    The scratch holds [plane, tile, depth] inputs, and then [plane, tile, channel] products.
    """

    tile: int
    depth: int
    channels: int
    rows: int
    vectors: int
    blocks: int = 1  # the most for one task

    @property
    def panel_width(self) -> int:
        return self.vectors * self.target.lanes

    @property
    def panels(self) -> int:
        return -(-self.channels // self.panel_width)

    @property
    def planes(self) -> int:
        return (self.tile + 2) ** 2

    @property
    def best_blocks(self) -> int:
        tiles = _TASK_BYTES // (4 * self.planes * (self.depth + self.channels))
        return -(-max(1, tiles if self._has_cached_weights else _TILES_PER_FETCH) // self.rows)

    @property
    def fewest_blocks(self) -> int:
        return 1 if self._has_cached_weights else _TILES_PER_FETCH * 3 // 4 // self.rows

    @property
    def scratch_floats(self) -> int:
        return self.planes * (self._input_plane + self._output_plane)

    def pack(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        return in_panels(transformed_weights(weights, self.tile), self.panel_width)

    @property
    def _has_cached_weights(self) -> bool:
        return 4 * self.planes * self.levels * self.channels <= _CACHED_WEIGHT_BYTES

    @property
    def levels(self) -> int:
        """The rows of a panel."""
        return self.depth

    @property
    def _input_floats(self) -> int:
        return self.target.padded(self.depth)

    @property
    def _input_plane(self) -> int:
        return _in_odd_lines(self.blocks * self.rows * self._input_floats)

    @property
    def _output_plane(self) -> int:
        return _in_odd_lines(self.blocks * self.rows * self.panels * self.panel_width)

    def emit(self, call: TensorCall) -> None:
        first, blocks = call.units[0] * self.rows, call.units[1] - call.units[0]
        count, width = (blocks * self.rows).at_most(call.sizes.integer(0) - first), self.panels * self.panel_width
        products = call.scratch + self.planes * self._input_plane
        with call.loop(0, count) as tile:
            self._transform(call, first + tile, tile)
        (left, right), panel_floats = call.columns, self.levels * self.panel_width
        with call.loop(0, self.planes) as plane, call.loop(left, right) as panel:
            weights = call.weights + (plane * self.panels + panel) * panel_floats
            ahead = (panel + 1 < right).choose(call.integer(1), left + self.panels - panel)
            prefetcher = Prefetcher(call, weights + ahead * panel_floats, blocks, self.vectors, self._lines)
            with call.loop(0, blocks * self.rows, self.rows) as tile:
                results = products + (plane * self._output_plane + tile * width + panel * self.panel_width)
                for row, values in enumerate(self._multiply(call, plane, tile, weights, prefetcher)):
                    for vector, value in enumerate(values):
                        (results + (row * width + vector * call.lanes)).store(value)
        with call.loop(0, count) as tile:
            channels = left * self.panel_width, (right * self.panel_width).at_most(self.channels)
            with call.loop(*channels, call.lanes) as channel:
                self._restore(call, first + tile, products + (tile * width + channel), channel)

    @property
    def _lines(self) -> int:
        """That each level prefetches: with few blocks, more than one."""
        return -(-self.panel_width // (LINE_FLOATS * self.blocks))

    def _transform(self, call: TensorCall, tile: Int, slot: Int) -> None:
        self._transform_into(call, tile, call.scratch + slot * self._input_floats, self._input_plane)

    def _transform_into(self, call: TensorCall, tile: Int, planes: Floats, plane_floats: int) -> None:
        side, pixels = self.tile + 2, call.tables[0] + tile * self.planes
        with call.loop(0, self.depth, call.lanes) as channel:
            columns = [
                transform_input([(pixels.floats(y * side + x) + channel).load(call.lanes) for y in range(side)])
                for x in range(side)
            ]
            for y in range(side):
                for x, value in enumerate(transform_input([column[y] for column in columns])):
                    (planes + channel + (y * side + x) * plane_floats).store(value)

    def _multiply(
        self, call: TensorCall, plane: Int, tile: Int, weights: Floats, prefetcher: Prefetcher
    ) -> list[list[Vector]]:
        start = call.scratch + (plane * self._input_plane + tile * self._input_floats)
        sums, inputs = (
            Sums(call, self.rows, self.vectors),
            [start + row * self._input_floats for row in range(self.rows)],
        )
        sums.add_run(inputs, self.depth, math.gcd(self.depth, 4), weights, self.panel_width, prefetcher)
        return sums.values

    def _restore(self, call: TensorCall, tile: Int, planes: Floats, channel: Int) -> None:
        side = self.tile + 2
        columns = [
            transform_output([(planes + (y * side + x) * self._output_plane).load(call.lanes) for y in range(side)])
            for x in range(side)
        ]
        for y in range(self.tile):
            places = [call.place(tile * self.tile**2 + (y * self.tile + x)) for x in range(self.tile)]
            results = transform_output([column[y] for column in columns])
            call.finish_results(list(zip(places, results, strict=True)), channel)


@dataclass(frozen=True, kw_only=True)
class TensorWinograd16(TensorWinograd):
    """With 16-bit products. Each plane of each tile has its own step.

    After the products come the tiles' steps, one tile's planes before rounding, and their scales.
    """

    @property
    def scratch_floats(self) -> int:
        return self._unrounded_start + self.planes * self.target.padded(self.depth) + self._step_floats

    def pack(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        return in_panels(self._rounding.rounded(transformed_weights(weights, self.tile)), self.panel_width)

    @property
    def _rounding(self) -> Rounding:
        return Rounding((self.depth,))

    @property
    def levels(self) -> int:
        return self._rounding.levels

    @property
    def _input_floats(self) -> int:
        return self.target.padded(self._rounding.pairs)

    @property
    def _step_floats(self) -> int:
        return self.target.padded(self.planes + GROUP)

    @property
    def _unrounded_start(self) -> int:
        return super().scratch_floats + self.blocks * self.rows * self._step_floats

    def _transform(self, call: TensorCall, tile: Int, slot: Int) -> None:
        side, floats = self.tile + 2, self.target.padded(self.depth)
        unrounded, steps = call.scratch + self._unrounded_start, self._steps(call, slot)
        scales = unrounded + self.planes * floats
        self._transform_into(call, tile, unrounded, floats)

        def row_of(first: Int) -> list[list[Floats]]:
            return [[unrounded + first * floats + column * floats] for column in range(side)]

        with call.loop(0, self.planes, side) as first:
            self._rounding.measure(call, row_of(first), steps + first, scales + first)
        with call.loop(0, self.planes, side) as first:
            start = call.scratch + (first * self._input_plane + slot * self._input_floats)
            rounded = [start + column * self._input_plane for column in range(side)]
            self._rounding.round(call, row_of(first), scales + first, rounded)

    def _multiply(
        self, call: TensorCall, plane: Int, tile: Int, weights: Floats, prefetcher: Prefetcher
    ) -> list[list[Vector]]:
        from metol.cpu.tensor.kernels.rounded import rounded_product

        start, steps = call.scratch + (plane * self._input_plane + tile * self._input_floats), self._steps(call, tile)
        inputs = [
            (start + row * self._input_floats, steps + plane + row * self._step_floats) for row in range(self.rows)
        ]
        pairs = self._rounding.pairs
        return rounded_product(call, self.target, inputs, pairs, weights, self.vectors, prefetcher)

    def _steps(self, call: TensorCall, slot: Int) -> Floats:
        return call.scratch + super().scratch_floats + slot * self._step_floats


def _in_odd_lines(floats: int) -> int:
    """An odd number of cache lines keeps the planes out of each other's cache sets."""
    return (-(-floats // LINE_FLOATS) | 1) * LINE_FLOATS
