"""Kernels whose unit is one row: arithmetic, layer norm, softmax and reductions."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from metol.cpu.codegen.functions import exp_of_negative
from metol.cpu.tensor.kernels.kernel import TensorKernel

if TYPE_CHECKING:
    from metol.cpu.codegen.values import Floats, Int, Vector
    from metol.cpu.tensor.kernels.call import TensorCall

_CHAINS = 4


@dataclass(frozen=True, kw_only=True)
class ElementwiseKernel(TensorKernel):
    """Only the formula."""

    def emit(self, call: TensorCall) -> None:
        with call.loop(*call.units) as unit:
            place = call.place(unit)
            with call.loop(0, call.channels, call.lanes) as channel:
                call.finish_results([(place, call.vector(0))], channel)


@dataclass(frozen=True)
class NormaliseKernel(TensorKernel):
    """The variance is summed after the mean is taken away, so a large mean does no harm."""

    epsilon: float

    def emit(self, call: TensorCall) -> None:
        share = call.vector(1) / call.channels.as_vector(call.lanes)
        with call.loop(*call.units) as unit:
            row, place = call.tables[0].floats(unit), call.place(unit)
            mean = _reduced(call, row, call.channels, lambda value: value) * share
            variance = _reduced(call, row, call.channels, lambda value: (value - mean) * (value - mean)) * share
            factor = call.vector(1) / (variance + self.epsilon).intrinsic("sqrt")
            with call.loop(0, call.channels, call.lanes) as channel:
                call.finish_results([(place, ((row + channel).load(call.lanes) - mean) * factor)], channel)


@dataclass(frozen=True, kw_only=True)
class SoftmaxKernel(TensorKernel):
    def emit(self, call: TensorCall) -> None:
        with call.loop(*call.units) as unit:
            row, place = call.tables[0].floats(unit), call.place(unit)
            greatest = _reduced(call, row, call.channels, lambda value: value, takes_maximum=True)
            with call.loop(0, call.channels, call.lanes) as channel:
                (place[0] + channel).store(exp_of_negative((row + channel).load(call.lanes) - greatest))
            factor = call.vector(1) / _reduced(call, place[0], call.channels, lambda value: value)
            with call.loop(0, call.channels, call.lanes) as channel:
                call.finish_results([(place, (place[0] + channel).load(call.lanes) * factor)], channel)


@dataclass(frozen=True, kw_only=True)
class RowReduction(TensorKernel):
    """The sum or the maximum of a row, whose length is its size."""

    takes_maximum: bool

    def emit(self, call: TensorCall) -> None:
        with call.loop(*call.units) as unit:
            row = call.tables[0].floats(unit)
            result = _reduced(call, row, call.sizes.integer(0), lambda value: value, self.takes_maximum)
            call.finish_results([(call.place(unit), result)], call.integer(0))


def _reduced(
    call: TensorCall, row: Floats, length: Int, term: Callable[[Vector], Vector], takes_maximum: bool = False
) -> Vector:
    """The sum or the maximum of a row's terms, in every lane."""
    lanes, neutral = call.lanes, call.vector(-math.inf if takes_maximum else 0)

    def combined(first: Vector, second: Vector) -> Vector:
        return first.at_least(second) if takes_maximum else first + second

    totals, bulk = [call.variable(neutral) for _ in range(_CHAINS)], length - length % (_CHAINS * lanes)
    with call.loop(0, bulk, _CHAINS * lanes) as start:
        for index, total in enumerate(totals):
            total.value = combined(term((row + start + index * lanes).load(lanes)), total.value)
    with call.loop(bulk, length, lanes) as start:
        is_inside = call.lane_numbers() < (length - start).as_vector(lanes)
        totals[0].value = combined(is_inside.choose(term((row + start).load(lanes)), neutral), totals[0].value)
    result = combined(combined(totals[0].value, totals[1].value), combined(totals[2].value, totals[3].value))
    for level in range(lanes.bit_length() - 1):
        result = combined(result, result.pick([lane ^ (1 << level) for lane in range(lanes)]))
    return result
