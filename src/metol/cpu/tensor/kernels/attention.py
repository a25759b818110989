"""Attention with a running softmax, which never stores the matrix of scores.

A block of queries lies across the lanes of a few vectors. So keys and values are read where they lie, one float at a
time, and the softmax needs no sums across lanes. Only the queries and their results are transposed.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from metol.cpu.codegen.functions import exp_of_negative
from metol.cpu.tensor.kernels.copies import transposed
from metol.cpu.tensor.kernels.kernel import TensorKernel
from metol.cpu.tensor.kernels.multiplying import Sums

if TYPE_CHECKING:
    from metol.cpu.codegen.values import Floats, Int, Vector
    from metol.cpu.tensor.kernels.call import TensorCall

# Their scores stay in the first-level cache.
_KEYS_AT_ONCE = 72
_LEAST_FLOAT = float(np.finfo(np.float32).min)


@dataclass(frozen=True, kw_only=True)
class AttentionKernel(TensorKernel):
    """A unit is a block of queries of one head.

    The tables are the [unit, query] queries, and the [head, key] keys, values and columns of the mask. The last key
    is repeated `SPARE_KEYS` times. The sizes count the keys, and then give each unit's head, first query and vectors.
    """

    depth: int
    width: int  # of the values
    query_vectors: tuple[int, ...]  # the sizes of blocks that occur, in rising order
    key_rows: int
    value_rows: int
    mask: str  # none, per_key or full
    scale: float
    zeroes_masked: bool
    zeroes_nan: bool

    SPARE_KEYS = 20

    @property
    def scratch_floats(self) -> int:
        return sum(self._scratch_rows) * self.query_vectors[-1] * self.target.lanes

    @property
    def _scratch_rows(self) -> tuple[int, int, int]:
        """For the transposed queries, the scores, and the transposed results."""
        return self.target.padded(self.depth), _KEYS_AT_ONCE, self.target.padded(self.width + self.value_rows)

    def emit(self, call: TensorCall) -> None:
        with call.loop(*call.units) as unit:
            head, first, count = (call.sizes.integer(unit * 3 + word) for word in (1, 2, 3))
            for vectors in self.query_vectors:
                with call.when(count.equals(call.integer(vectors))):
                    _Block(self, call, vectors, head, first).emit(unit * (self.query_vectors[-1] * call.lanes))


class _Block:
    def __init__(self, kernel: AttentionKernel, call: TensorCall, vectors: int, head: Int, first_query: Int) -> None:
        self._kernel, self._call, self._vectors, self._first_query = kernel, call, vectors, first_query
        self._pitch, self._count = vectors * call.lanes, call.sizes.integer(0)
        self._keys, self._values, self._mask = (
            table + head * (self._count + kernel.SPARE_KEYS) for table in call.tables[1:]
        )
        self._queries = call.scratch
        self._scores = self._queries + kernel._scratch_rows[0] * self._pitch
        self._results = self._scores + kernel._scratch_rows[1] * self._pitch
        # Not minus infinity, which would make NaN of a first few keys that are all masked.
        self._greatest = [call.variable(call.vector(_LEAST_FLOAT)) for _ in range(vectors)]
        self._totals = [call.variable(call.vector(0)) for _ in range(vectors)]

    def emit(self, slot: Int) -> None:
        call, kernel = self._call, self._kernel
        self._transpose_queries(slot)
        with call.loop(0, (kernel.width + kernel.value_rows) * self._pitch, call.lanes) as offset:
            (self._results + offset).store(call.vector(0))
        together = _KEYS_AT_ONCE // kernel.key_rows * kernel.key_rows
        with call.loop(0, self._count, together) as first:
            count, before = (self._count - first).at_most(together), [each.value for each in self._greatest]
            self._score(first, count)
            self._add_values(first, count, self._exponentiate(count, before))
        self._store_results(slot)

    def _transpose_queries(self, slot: Int) -> None:
        call, lanes = self._call, self._call.lanes
        with call.loop(0, self._pitch, lanes) as query, call.loop(0, self._kernel.depth, lanes) as level:
            rows = [(call.tables[0].floats(slot + query + lane) + level).load(lanes) for lane in range(lanes)]
            for index, column in enumerate(transposed(rows)):
                (self._queries + (level * self._pitch + query) + index * self._pitch).store(column * self._kernel.scale)

    def _score(self, first: Int, count: Int) -> None:
        call, kernel, lanes, rows = self._call, self._kernel, self._call.lanes, self._kernel.key_rows
        with call.loop(0, count, rows) as key:
            keys, sums = self._keys + (first + key), Sums(call, rows, self._vectors)
            for row in range(rows):
                keys.floats(rows + row).prefetch(kernel.depth, first_level=True)
                self._values.floats(first + key + row).prefetch(kernel.width)
            inputs = [keys.floats(row) for row in range(rows)]
            sums.add_run(inputs, kernel.depth, math.gcd(kernel.depth, 4), self._queries, self._pitch)
            for row, scores in enumerate(sums.values):
                mask = None if kernel.mask == "none" else self._mask.floats(first + key + row)
                for vector, (score, greatest) in enumerate(zip(scores, self._greatest, strict=True)):
                    if mask is not None and kernel.mask == "full":
                        score += (mask + self._first_query + vector * lanes).load(lanes)
                    elif mask is not None:
                        score += mask.broadcast(lanes)
                    self._at(self._scores, key + row, vector).store(score)
                    greatest.value = greatest.value.at_least(score)

    def _exponentiate(self, count: Int, before: list[Vector]) -> list[Vector]:
        """Returns what the sums so far must be multiplied by, now that the greatest score has risen."""
        call, greatest = self._call, [each.value for each in self._greatest]
        sums = [call.variable(call.vector(0)) for _ in greatest]
        with call.loop(0, count) as key:
            for vector, total in enumerate(sums):
                score = self._at(self._scores, key, vector)
                score.store(weight := exp_of_negative(score.load(call.lanes) - greatest[vector]))
                total.value += weight
        factors = [exp_of_negative(old - new) for old, new in zip(before, greatest, strict=True)]
        for total, factor, added in zip(self._totals, factors, sums, strict=True):
            total.value = total.value * factor + added.value
        return factors

    def _add_values(self, first: Int, count: Int, factors: list[Vector]) -> None:
        call, rows = self._call, self._kernel.value_rows
        with call.loop(0, self._kernel.width, rows) as channel:
            places = [
                [self._at(self._results, channel + row, each) for each in range(self._vectors)] for row in range(rows)
            ]
            earlier = [
                [at.load(call.lanes) * factor for at, factor in zip(row, factors, strict=True)] for row in places
            ]
            sums = Sums(call, rows, self._vectors, earlier)
            with call.loop(0, count) as key:
                value = self._values.floats(first + key) + channel
                sums.add_level([value + row for row in range(rows)], self._at(self._scores, key, 0))
            for row, values in zip(places, sums.values, strict=True):
                for place, total in zip(row, values, strict=True):
                    place.store(total)

    def _store_results(self, slot: Int) -> None:
        call, kernel, lanes = self._call, self._kernel, self._call.lanes
        for vector, total in enumerate(self._totals):
            self._at(self._scores, call.integer(0), vector).store(total.value)
        with call.loop(0, self._pitch, lanes) as query:
            sums = (self._scores + query).load(lanes)
            is_void, factor = sums < 0.5, call.vector(1) / sums  # The greatest score alone adds 1.
            is_void = is_void | sums.is_nan() if kernel.zeroes_nan else is_void
            with call.loop(0, kernel.width, lanes) as channel:
                start = self._results + (channel * self._pitch + query)
                rows = [(start + row * self._pitch).load(lanes) * factor for row in range(lanes)]
                columns = transposed([is_void.choose(0.0, row) for row in rows] if kernel.zeroes_masked else rows)
                call.finish_results(
                    [(call.place(slot + query + lane), columns[lane]) for lane in range(lanes)], channel
                )

    def _at(self, matrix: Floats, row: Int, vector: int) -> Floats:
        return matrix + row * self._pitch + vector * self._call.lanes
