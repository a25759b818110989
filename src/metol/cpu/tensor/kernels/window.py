"""Kernels that combine several rows, channel by channel: depthwise convolution, pooling, reductions and resizing."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from metol.cpu.tensor.kernels.kernel import TensorKernel

if TYPE_CHECKING:
    from metol.cpu.codegen.builder import Variable
    from metol.cpu.codegen.values import Floats, Int, Vector, Words
    from metol.cpu.tensor.kernels.call import TensorCall


@dataclass(frozen=True, kw_only=True)
class _Combining(TensorKernel):
    kind: str  # weighted, sum or max

    @property
    def neutral(self) -> float:
        return -math.inf if self.kind == "max" else 0

    def combined(self, total: Vector, value: Vector, weight: Vector | None) -> Vector:
        if self.kind == "max":
            return value.at_least(total)
        return total + value if weight is None else value * weight + total


@dataclass(frozen=True, kw_only=True)
class Windows(_Combining):
    """A unit is a small block of results, whose windows overlap. Its table is [unit, row, column] of their pixels.

    The weights are [vector, tap down, tap across, lane].
    """

    down: tuple[tuple[int, ...], ...]  # the table's rows for each row of results
    across: tuple[tuple[int, ...], ...]  # and its columns for each column
    prefetches: bool  # for images that are not in the second-level cache

    def emit(self, call: TensorCall) -> None:
        lanes, height, width = call.lanes, len(self.down[0]), len(self.across[0])
        rows, columns = 1 + self.down[-1][-1], 1 + self.across[-1][-1]
        with call.loop(*call.units) as unit, call.loop(0, call.channels, lanes) as channel:
            totals = [[call.variable(call.vector(self.neutral)) for _ in self.across] for _ in self.down]
            pixels, weights = call.tables[0] + unit * (rows * columns), call.weights + channel * (height * width)
            if len(self.down) == 1:
                for row in call.short_loop(rows, 1):
                    self._add_row(call, pixels + row * columns, channel, [(totals[0], weights + row * (width * lanes))])
            else:
                for level in range(rows):
                    readers = [
                        (own, weights + taps.index(level) * width * lanes)
                        for own, taps in zip(totals, self.down, strict=True)
                        if level in taps
                    ]
                    self._add_row(call, pixels + level * columns, channel, readers)
            count, following = len(self.down) * len(self.across), (unit + 1).at_most(call.units[1] - 1)
            for number, line in enumerate(totals):
                places = [call.place(unit * count + (number * len(line) + index)) for index in range(len(line))]
                call.finish_results([(place, total.value) for place, total in zip(places, line, strict=True)], channel)
            if self.prefetches:
                first = max(0, rows - len(self.down) * 2)
                for index in range(first * columns, rows * columns):
                    (call.tables[0].floats(following * (rows * columns) + index) + channel).prefetch(first_level=True)

    def _add_row(
        self, call: TensorCall, pixels: Words, channel: Int, readers: list[tuple[list[Variable[Vector]], Floats]]
    ) -> None:
        """`readers` are the rows of results that it counts for, each with its weights."""
        lanes, taps = call.lanes, range(len(self.across[0]))
        weights = [
            [(start + tap * lanes).load(lanes) if self.kind == "weighted" else None for tap in taps]
            for _, start in readers
        ]
        for column in range(1 + self.across[-1][-1]):
            value = (pixels.floats(column) + channel).load(lanes)
            for (totals, _), own in zip(readers, weights, strict=True):
                for total, reads in zip(totals, self.across, strict=True):
                    if column in reads:
                        total.value = call.in_order(self.combined(total.value, value, own[reads.index(column)]))


@dataclass(frozen=True, kw_only=True)
class Combination(_Combining):
    """A unit is a row of results, and a column some vectors. The table and the weights are [unit, tap]."""

    vectors: int

    def emit(self, call: TensorCall) -> None:
        lanes, taps = call.lanes, call.sizes.integer(0)
        with call.loop(*call.units) as unit, call.loop(*call.columns) as column:
            channel = column * (self.vectors * lanes)
            totals = [call.variable(call.vector(self.neutral)) for _ in range(self.vectors)]
            with call.loop(unit * taps, (unit + 1) * taps) as tap:
                row = call.tables[0].floats(tap) + channel
                weight = (call.weights + tap).broadcast(lanes) if self.kind == "weighted" else None
                for vector, total in enumerate(totals):
                    total.value = self.combined(total.value, (row + vector * lanes).load(lanes), weight)
            place = call.place(unit)
            for vector, total in enumerate(totals):
                call.finish_results([(place, total.value)], channel + vector * lanes)
