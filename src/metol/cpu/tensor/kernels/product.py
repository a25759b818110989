"""Rows times a matrix. A row may lie in several runs, such as the pixels under a window or the heads of a token."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from metol.cpu.kernels.rounding import GROUP, Rounding
from metol.cpu.tensor.kernels.kernel import TensorKernel
from metol.cpu.tensor.kernels.multiplying import Prefetcher, Sums, in_panels

if TYPE_CHECKING:
    from metol.cpu.codegen.values import Floats, Int, Vector
    from metol.cpu.tensor.kernels.call import TensorCall

# Longer formulas, and these functions, would push the block's sums out of their registers.
_MOST_INLINE_TERMS = 16
_LONG_FUNCTIONS = frozenset({"erf", "expm1", "mish", "sigmoid", "tanh"})
_ROUNDED_BYTES = 192 << 10


@dataclass(frozen=True, kw_only=True)
class Product(TensorKernel):
    """A unit is a block of rows, and a column is a panel of weights.

    Its table is [block, run, row]. Its sizes are the runs in a row, and their length. If it `is_grouped`, there follows
    each panel's offset into the runs. Unless it `is_packed`, there follows the pitch of the weights, and a
    second table has each block's weights.
    """

    rows: int
    vectors: int
    unrolled: int
    is_ragged: bool  # whether the last panel has spare vectors
    is_grouped: bool = False
    is_packed: bool = True
    runs_at_once: int | None = None  # for weights so deep that a whole panel would not stay in cache

    FEWEST_ROWS = 48  # that repay fetching the weights

    @property
    def panel_width(self) -> int:
        return self.vectors * self.target.lanes

    @property
    def most_blocks(self) -> int | None:
        """For one task, if the scratch limits them."""
        return 2 * self.FEWEST_ROWS // self.rows if self.runs_at_once else None

    @property
    def scratch_floats(self) -> int:
        """One block's results, and then the sums so far of each block."""
        return self.rows * self.panel_width * (1 + (self.most_blocks or 0))

    def levels(self, depth: int) -> int:
        """The rows of a panel."""
        return depth

    def pack(self, matrix: NDArray[np.float32]) -> NDArray[np.float32]:
        """From [depth, channel]."""
        return in_panels(matrix, self.panel_width)

    def emit(self, call: TensorCall) -> None:
        taps, length, (first, last) = call.sizes.integer(0), call.sizes.integer(1), call.units
        pitch: Int | int = self.panel_width if self.is_packed else call.sizes.integer(2)
        parts = taps.ceil_divide(self.runs_at_once) if self.runs_at_once else 1
        with call.loop(*call.columns) as panel, call.loop(0, parts) as part:
            start, stop = taps * part // parts, taps * (part + 1) // parts
            offset = call.sizes.integer(panel + 2) if self.is_grouped else 0
            weights, prefetcher = call.weights + panel * taps * length * pitch, None
            if self.is_packed:
                goes_on = (panel + 1 < call.columns[1]) | (stop < taps)
                upcoming = goes_on.choose(weights + stop * length * pitch, call.next_weights)
                prefetcher = Prefetcher(call, upcoming, last - first, self.vectors)
            with call.loop(first, last) as block:
                if not self.is_packed:
                    weights = call.tables[1].floats(block) + panel * self.panel_width
                sums = Sums(call, self.rows, self.vectors)
                with call.loop(start, stop) as tap:
                    entry = call.tables[0] + (block * taps + tap) * self.rows
                    inputs = [entry.floats(row) + offset for row in range(self.rows)]
                    sums.add_run(inputs, length, self.unrolled, weights + tap * length * pitch, pitch, prefetcher)
                if not self.runs_at_once:
                    self._finish(call, sums.values, block * self.rows, panel * self.panel_width)
                else:
                    kept = call.scratch + (block - first + 1) * (self.rows * self.panel_width)
                    with call.when(call.integer(0) < start):
                        sums.add_stored(kept)
                    with call.when(stop < taps):
                        sums.store(kept)
                    with call.when(stop.equals(taps)):
                        self._finish(call, sums.values, block * self.rows, panel * self.panel_width)

    def _finish(self, call: TensorCall, sums: Sequence[Sequence[Vector]], first: Int, channel: Int) -> None:
        names = [term[0] for term in self.formula]
        if len(names) <= _MOST_INLINE_TERMS and _LONG_FUNCTIONS.isdisjoint(names) and not self.is_ragged:
            places = [call.place(first + row) for row in range(self.rows)]
            for vector in range(self.vectors):
                results = [(place, row[vector]) for place, row in zip(places, sums, strict=True)]
                call.finish_results(results, channel + vector * call.lanes)
            return
        for row, values in enumerate(sums):
            for vector, value in enumerate(values):
                (call.scratch + (row * self.panel_width + vector * call.lanes)).store(value)
        with call.loop(0, (call.channels - channel).at_most(self.panel_width), call.lanes) as offset:
            stored = [(call.scratch + offset + row * self.panel_width).load(call.lanes) for row in range(self.rows)]
            call.finish_results(
                [(call.place(first + row), value) for row, value in enumerate(stored)], channel + offset
            )


@dataclass(frozen=True, kw_only=True)
class Product16(Product):
    """With 16-bit products. A task rounds its rows, each to a step of its own, and they then meet every panel."""

    depth: int
    is_gathered: bool  # whether a row has several runs

    @property
    def most_blocks(self) -> int:
        return max(self.FEWEST_ROWS, _ROUNDED_BYTES // (4 * self._row_floats)) // self.rows

    @property
    def scratch_floats(self) -> int:
        return self._rounded_start + self.most_blocks * self._block_floats

    def levels(self, depth: int) -> int:
        return self._rounding.levels

    def pack(self, matrix: NDArray[np.float32]) -> NDArray[np.float32]:
        return in_panels(self._rounding.rounded(matrix[None])[0], self.panel_width)

    @property
    def _rounding(self) -> Rounding:
        return Rounding((self.depth,))

    @property
    def _row_floats(self) -> int:
        return self.target.padded(self._rounding.pairs)

    @property
    def _block_floats(self) -> int:
        """Its rounded rows, their steps, and the inverses."""
        return self.rows * self._row_floats + self.target.padded(2 * GROUP)

    @property
    def _gathered_floats(self) -> int:
        return self.target.padded(self.depth) + 2 * self.target.lanes

    @property
    def _rounded_start(self) -> int:
        return self.rows * max(self.panel_width, self._gathered_floats * self.is_gathered)

    def emit(self, call: TensorCall) -> None:
        from metol.cpu.tensor.kernels.rounded import rounded_product

        (first, last), floats, rounding = call.units, self._row_floats, self._rounding
        start = call.scratch + self._rounded_start
        with call.loop(first, last) as block:
            rounded, rows = start + (block - first) * self._block_floats, [[row] for row in self._rows(call, block)]
            steps = rounded + self.rows * floats
            rounding.measure(call, rows, steps, steps + GROUP)
            rounding.round(call, rows, steps + GROUP, [rounded + row * floats for row in range(self.rows)])
        with call.loop(*call.columns) as panel:
            weights = call.weights + panel * (rounding.levels * self.panel_width)
            following = weights + rounding.levels * self.panel_width
            upcoming = (panel + 1 < call.columns[1]).choose(following, call.next_weights)
            prefetcher = Prefetcher(call, upcoming, last - first, self.vectors)
            with call.loop(first, last) as block:
                rounded = start + (block - first) * self._block_floats
                inputs = [(rounded + row * floats, rounded + (self.rows * floats + row)) for row in range(self.rows)]
                sums = rounded_product(call, self.target, inputs, rounding.pairs, weights, self.vectors, prefetcher)
                self._finish(call, sums, block * self.rows, panel * self.panel_width)

    def _rows(self, call: TensorCall, block: Int) -> list[Floats]:
        if not self.is_gathered:
            return [call.tables[0].floats(block * self.rows + row) for row in range(self.rows)]
        taps, length = call.sizes.integer(0), call.sizes.integer(1)
        rows = [call.scratch + row * self._gathered_floats for row in range(self.rows)]
        with call.loop(0, taps) as tap:
            runs = [call.tables[0].floats((block * taps + tap) * self.rows + row) for row in range(self.rows)]
            with call.loop(0, length, call.lanes) as offset:
                for row, run in zip(rows, runs, strict=True):
                    (row + (tap * length + offset)).store((run + offset).load(call.lanes))
        return rows
