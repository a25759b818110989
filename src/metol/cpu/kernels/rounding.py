"""Matrix products in 16-bit integers.

Each vector of inputs, and each column of weights, is rounded to multiples of a step of its own, which gives it a known
length. No sum of products exceeds the product of the two lengths, so none overflows. And since a step depends on
nothing but its own vector, neither do results on how the work is cut.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from metol.cpu.kernels.prefetching import Fetch, prefetch_part, share_of
from metol.cpu.kernels.product import Blocking
from metol.cpu.target import Target

if TYPE_CHECKING:
    from metol.cpu.codegen.builder import Function
    from metol.cpu.codegen.values import Floats, Int, Vector

# In steps. At the greatest depth, rounding adds less than 100 to each, and their product stays below 2³¹.
INPUT_LENGTH, WEIGHT_LENGTH, GREATEST_DEPTH = 32_700, 65_300, 1 << 14
# The vectors that are measured together.
GROUP = 8
# Outside this range, squares have underflowed or overflowed, and are summed again after scaling.
_LEAST_SQUARE, _MOST_SQUARE, _RESCALING = 2.0**-80, 2.0**126, 2.0**80
_LEAST_STEP = 2.0**-126
_UNROLLED = 4


@dataclass(frozen=True)
class Rounding:
    """For vectors that lie in memory as runs of these lengths. The two halves of a run are paired, value by value."""

    runs: tuple[int, ...]

    @property
    def pairs(self) -> int:
        return sum(-(-run // 2) for run in self.runs)

    @property
    def levels(self) -> int:
        """The rows of a panel of weights: its pairs, then each column's step."""
        return self.pairs + 1

    def pack(self, matrices: NDArray[np.float32], blocking: Blocking) -> NDArray[np.float32]:
        """Round [matrix, depth, channel] weights, and arrange them in panels."""
        return blocking.pack(self.rounded(matrices))

    def rounded(self, matrices: NDArray[np.float32]) -> NDArray[np.float32]:
        """From [matrix, depth, channel] weights, [matrix, level, channel]."""
        packed = np.zeros((len(matrices), self.levels, matrices.shape[2]), np.float32)
        for matrix, levels in zip(matrices, packed, strict=True):
            values = matrix.astype(np.float64)
            lengths = np.sqrt(np.einsum("dc,dc->c", values, values))
            levels[-1] = np.maximum(lengths / WEIGHT_LENGTH, np.abs(values).max(0) / 32_767).clip(_LEAST_STEP)
            halves, start = levels[:-1].view(np.int16).reshape(self.pairs, -1, 2), 0
            for run in np.split(np.rint(values / levels[-1]), np.cumsum(self.runs)[:-1]):
                half = -(-len(run) // 2)
                halves[start : start + half, :, 0] = run[:half]
                halves[start : start + len(run) - half, :, 1] = run[half:]
                start += half
        return packed

    def measure(self, code: Function, vectors: Sequence[Sequence[Floats]], steps: Floats, scales: Floats) -> None:
        """Store the steps of up to `GROUP` vectors, given by their runs, and the inverses. Both take `GROUP` floats."""
        squares = self._squared_lengths(code, vectors)
        step = code.variable(squares.intrinsic("sqrt") * (1 / INPUT_LENGTH))
        is_extreme = (squares < _LEAST_SQUARE) | (squares > _MOST_SQUARE)
        with code.when(is_extreme.any(), is_likely=False):
            is_small = squares < 1
            scales.store(is_small.choose(squares.filled(_RESCALING), 1 / _RESCALING))
            length = self._squared_lengths(code, vectors, scales).intrinsic("sqrt")
            unit = is_small.choose(squares.filled(1 / _RESCALING / INPUT_LENGTH), _RESCALING / INPUT_LENGTH)
            # An infinite step would give infinities of either sign, so it becomes NaN.
            step.value = is_extreme.choose((length * unit).at_least(_LEAST_STEP) + length * 0, step.value)
        steps.store(step.value)
        scales.store(squares.filled(1) / step.value)

    def round(self, code: Function, vectors: Sequence[Sequence[Floats]], scales: Floats, to: Sequence[Floats]) -> None:
        """Store each vector's pairs, and up to a register of rubbish after them.

        A vector that is not finite gives rubbish too, and its step then makes every result NaN.
        """
        from metol.cpu.codegen.pairs import rounded_pairs

        factors, start = [(scales + index).broadcast(code.lanes) for index in range(len(vectors))], 0
        for index, run in enumerate(self.runs):
            half = -(-run // 2)
            for offset in code.short_loop(half, code.lanes):
                for vector, factor, pairs in zip(vectors, factors, to, strict=True):
                    low, high = ((vector[index] + offset + part).load(code.lanes) * factor for part in (0, half))
                    (pairs + offset + start).store(rounded_pairs(low, high))
            start += half

    def _squared_lengths(
        self, code: Function, vectors: Sequence[Sequence[Floats]], factors: Floats | None = None
    ) -> Vector:
        lanes, totals = code.lanes, [code.variable(code.vector(0)) for _ in vectors]

        def add(run: int, offset: Int | int, count: int) -> None:
            for index, (vector, total) in enumerate(zip(vectors, totals, strict=True)):
                value = (vector[run] + offset).load(lanes).pick([*range(count), *[lanes] * (lanes - count)])
                if factors is not None:
                    value *= (factors + index).broadcast(lanes)
                total.value = value * value + total.value

        for index, run in enumerate(self.runs):
            if whole := run - run % lanes:
                for offset in code.short_loop(whole, lanes):
                    add(index, offset, lanes)
            if run > whole:
                add(index, whole, run - whole)
        return _lane_sums([total.value for total in totals])


def _lane_sums(vectors: list[Vector]) -> Vector:
    """One lane for the sum of each vector. Spare lanes repeat others."""
    if vectors[0].lanes > GROUP:
        vectors = [each.pick(range(GROUP)) + each.pick(range(GROUP, 2 * GROUP)) for each in vectors]
    # Neighbours are interleaved by ones, twos and fours: the cheapest shuffles.
    for lanes, partner in (
        ((0, 8, 1, 9, 4, 12, 5, 13), 2),
        ((0, 1, 8, 9, 4, 5, 12, 13), 2),
        ((0, 1, 2, 3, 8, 9, 10, 11), 4),
    ):
        vectors = [
            first.pick(lanes, second) + first.pick([lane + partner for lane in lanes], second)
            for first, second in zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        ]
    return vectors[0]


class RoundedBlock:
    """The product of a block of rounded vectors and one panel of weights."""

    def __init__(self, code: Function, target: Target, blocking: Blocking, weights: Floats, pairs: int) -> None:
        self._code, self._target, self._blocking, self._weights, self._pairs = code, target, blocking, weights, pairs
        self._sums = [[code.variable(code.vector(0)) for _ in range(blocking.vectors)] for _ in range(blocking.pixels)]
        self._weight_steps: list[Vector] = []

    def multiply(self, inputs: Floats, pixel_stride: int, fetches: Sequence[Fetch]) -> None:
        from metol.cpu.codegen.pairs import add_products

        lanes, turns = self._blocking.lanes, -(-self._pairs // _UNROLLED)

        def add_levels(level: Int | int, count: int, is_first: bool) -> None:
            shares = share_of(fetches, self._code.integer(level).ceil_divide(_UNROLLED), turns)
            for step in range(count):
                prefetch_part(shares, step, count)
                row = self._row(level, step)
                for pixel, sums in enumerate(self._sums):
                    value = (inputs + level + (pixel * pixel_stride + step)).broadcast(lanes)
                    for total, weight in zip(sums, row, strict=True):
                        total.value = add_products(
                            self._target, None if is_first and not step else total.value, value, weight
                        )

        first = (self._pairs - 1) % _UNROLLED + 1
        add_levels(0, first, is_first=True)
        if first < self._pairs:
            with self._code.loop(first, self._pairs, _UNROLLED) as level:
                add_levels(level, _UNROLLED, is_first=False)
        self._weight_steps = self._row(self._pairs, 0)

    def result(self, pixel: int, vector: int, step: Vector) -> Vector:
        """`step` is the pixel's. It comes last, since the product of the two steps could underflow."""
        from metol.cpu.codegen.pairs import sums_as_floats

        return sums_as_floats(self._sums[pixel][vector].value) * self._weight_steps[vector] * step

    def _row(self, level: Int | int, step: int) -> list[Vector]:
        lanes, width = self._blocking.lanes, self._blocking.panel_width
        return [
            (self._weights + level * width + (step * width + start)).load(lanes) for start in range(0, width, lanes)
        ]
