"""Kernels that copy, for a reader that needs another layout. They touch exactly the values that they move."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from metol.cpu.tensor.kernels.kernel import TensorKernel

if TYPE_CHECKING:
    from metol.cpu.codegen.values import Vector
    from metol.cpu.tensor.kernels.call import TensorCall


@dataclass(frozen=True, kw_only=True)
class Copy(TensorKernel):
    """A unit is a run of at least `width` floats."""

    width: int

    takes_formula = uses_vectors = False

    def emit(self, call: TensorCall) -> None:
        with call.loop(*call.units) as unit:
            source, target = call.tables[0].floats(unit), call.place(unit)[0]
            with call.loop(0, call.channels, self.width) as position:
                offset = position.at_most(call.channels - self.width)
                (target + offset).store((source + offset).load(self.width))


@dataclass(frozen=True, kw_only=True)
class Transposition(TensorKernel):
    """A unit is `height` runs that become columns. Its sizes are their length, and the distance between the rows."""

    height: int
    width: int

    takes_formula = uses_vectors = False

    def emit(self, call: TensorCall) -> None:
        length, stride = call.sizes.integer(0), call.sizes.integer(1)
        with call.loop(*call.units) as unit:
            runs, target = call.tables[0] + unit * self.height, call.place(unit)[0]
            with call.loop(0, length, self.width) as position:
                offset = position.at_most(length - self.width)
                lanes = [lane % self.width for lane in range(call.lanes)]
                rows = [(runs.floats(row) + offset).load(self.width).pick(lanes) for row in range(self.height)]
                for index, column in enumerate(transposed(rows)[: self.width]):
                    (target + (offset + index) * stride).store(column, self.height)


def transposed(rows: Sequence[Vector]) -> list[Vector]:
    """The columns of a square block. If rows are missing, so are the columns' last lanes."""
    lanes, count = rows[0].lanes, 1 << (len(rows) - 1).bit_length()
    vectors, half = [*rows, *[rows[-1]] * (count - len(rows))], lanes // 2
    zipped = [lane // 2 + lane % 2 * lanes for lane in range(lanes)]
    for _ in range(count.bit_length() - 1):
        vectors = [
            first.pick([lane + start for lane in zipped], second)
            for first, second in zip(vectors[: count // 2], vectors[count // 2 :], strict=True)
            for start in (0, half)
        ]
    starts = range(0, lanes, count)
    return [vector.pick([start + lane % count for lane in range(lanes)]) for vector in vectors for start in starts]
