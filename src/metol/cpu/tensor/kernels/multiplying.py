"""The inner loop of every matrix product: a few rows times a panel of weights, summed in registers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from metol.cpu.target import LINE_FLOATS, Target

if TYPE_CHECKING:
    from metol.cpu.codegen.builder import Function
    from metol.cpu.codegen.values import Floats, Int, Vector
    from metol.cpu.tensor.kernels.call import TensorCall

# Each row's address takes one of x86's 15 general registers.
_MOST_ROWS = 10


def block_shape(target: Target, rows: int, channels: int, is_exact: bool = False) -> tuple[int, int]:
    """The rows and vectors of a block. The vectors depend on the channels alone, so all shapes share their weights."""
    needed = target.vectors(channels)

    def cost(vectors: int) -> tuple[float, int]:
        most, panels = _most_rows(target, vectors), -(-needed // vectors)
        # An even number of panels can be shared between threads.
        return round(panels * _cycles(most, vectors) / most, 2), panels % 2

    widths = (4, 3, 5, 2, 1) if target.registers == 32 else (2, 3, 1)
    vectors = min((width for width in widths if not (is_exact and needed % width)), key=cost)
    return block_rows(target, rows, vectors), vectors


def block_rows(target: Target, rows: int, vectors: int) -> int:
    counts = range(_most_rows(target, vectors), 0, -1)
    return min(counts, key=lambda count: -(-rows // count) * (_cycles(count, vectors) + 0.3 * vectors))


def _most_rows(target: Target, vectors: int) -> int:
    return min(_MOST_ROWS, (25 if target.registers == 32 else 12) // vectors)


def _cycles(rows: int, vectors: int) -> float:
    """For one level. Two products and nearly two loads start in a cycle, and a sum takes four."""
    return max(rows * vectors / 2, (rows + vectors) / 1.3, 4)


def in_panels(matrices: NDArray[np.float32], width: int) -> NDArray[np.float32]:
    """Rearrange [..., depth, channel] as [..., panel, depth, channel in panel], the order of use."""
    if padding := -matrices.shape[-1] % width:
        matrices = np.pad(matrices, [*[(0, 0)] * (matrices.ndim - 1), (0, padding)])
    return matrices.reshape(*matrices.shape[:-1], -1, width).swapaxes(-2, -3)


class Prefetcher:
    """Fetches the next panel of weights, evenly, while some blocks work through this one."""

    def __init__(self, code: Function, panel: Floats, blocks: Int, vectors: int, lines: int = 1) -> None:
        """It asks for at most this many cache `lines` at each level."""
        floats = vectors * code.lanes
        self._next, self._most = code.variable(panel), min(floats, lines * LINE_FLOATS)
        self._step = ((blocks + (floats - 1)) // blocks).at_most(self._most)

    def advance(self, levels: int) -> None:
        self._next.value.prefetch(levels * self._most)
        self._next.value += self._step * levels


class Sums:
    """The running sums of one block."""

    def __init__(self, code: TensorCall, rows: int, vectors: int, initial: Sequence[Sequence[Vector]] = ()) -> None:
        self._code, self._vectors = code, vectors
        starts = initial or [[code.vector(0)] * vectors] * rows
        self._sums = [[code.variable(value) for value in row] for row in starts]

    def add_level(self, inputs: Sequence[Floats], weights: Floats) -> None:
        """One value of each row, times one row of weights."""
        lanes = self._code.lanes
        row = [(weights + vector * lanes).load(lanes) for vector in range(self._vectors)]
        for address, sums in zip(inputs, self._sums, strict=True):
            value = address.broadcast(lanes)
            for total, weight in zip(sums, row, strict=True):
                total.value = self._code.in_order(value * weight + total.value)

    def add_run(
        self,
        inputs: Sequence[Floats],
        length: Int | int,
        unrolled: int,
        weights: Floats,
        pitch: Int | int,
        prefetcher: Prefetcher | None = None,
    ) -> None:
        """Add inputs[row, :length] × weights[:length]. The length is a multiple of `unrolled`."""
        with self._code.loop(0, length, unrolled) as level:
            if prefetcher:
                prefetcher.advance(unrolled)
            for step in range(unrolled):
                self.add_level([row + level + step for row in inputs], weights + level * pitch + pitch * step)

    def add_stored(self, start: Floats) -> None:
        for index, total in enumerate(total for row in self._sums for total in row):
            total.value += (start + index * self._code.lanes).load(self._code.lanes)

    def store(self, start: Floats) -> None:
        for index, total in enumerate(total for row in self._sums for total in row):
            (start + index * self._code.lanes).store(total.value)

    @property
    def values(self) -> list[list[Vector]]:
        return [[total.value for total in row] for row in self._sums]
