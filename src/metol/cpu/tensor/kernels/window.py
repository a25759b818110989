"""Kernels that combine several rows, channel by channel: depthwise convolution, pooling, reductions and resizing."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from metol.cpu.tensor.kernels.kernel import TensorKernel

if TYPE_CHECKING:
    from metol.cpu.codegen.values import Vector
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
    """A unit is a few neighbouring results, whose windows overlap. Its table is [unit, level, column].

    `reads` has each result's columns. The weights are [vector, level, tap, lane].
    """

    levels: int
    reads: tuple[tuple[int, ...], ...]

    def emit(self, call: TensorCall) -> None:
        lanes, taps, columns = call.lanes, len(self.reads[0]), 1 + self.reads[-1][-1]
        with call.loop(*call.units) as unit, call.loop(0, call.channels, lanes) as channel:
            totals = [call.variable(call.vector(self.neutral)) for _ in self.reads]
            for level in call.short_loop(self.levels, 1):
                pixels = call.tables[0] + (unit * self.levels + level) * columns
                start = call.weights + (channel * self.levels + level * lanes) * taps
                weights = [
                    (start + tap * lanes).load(lanes) if self.kind == "weighted" else None for tap in range(taps)
                ]
                for column in range(columns):
                    value = (pixels.floats(column) + channel).load(lanes)
                    for total, reads in zip(totals, self.reads, strict=True):
                        if column in reads:
                            total.value = self.combined(total.value, value, weights[reads.index(column)])
            results = [(call.place(unit * len(totals) + index), total.value) for index, total in enumerate(totals)]
            call.finish_results(results, channel)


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
