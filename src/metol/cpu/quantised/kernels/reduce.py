"""Sums, maxima and minima: pooling, means, and the parts of a softmax."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING

from metol.cpu.quantised.kernels.kernel import TileKernel

if TYPE_CHECKING:
    from metol.cpu.codegen.values import Vector
    from metol.cpu.quantised.lanes import Bytes
    from metol.cpu.quantised.tile import Tile


@dataclass(frozen=True, kw_only=True)
class _Reducing(TileKernel):
    function: str

    @property
    def _sums_codes(self) -> bool:
        """Those sums are integers, so they stay exact."""
        return self.function == "add" and self.sources[0].type != "float32"

    def _load(self, address: Bytes, count: int) -> Vector:
        values = address.load(self.sources[0].type, count)
        if self.function != "add" and count < self.target.lanes:
            values = values.pick([min(lane, count - 1) for lane in range(self.target.lanes)])
        return values.integer_bits(self.target.lanes) if self._sums_codes else values.floats(self.target.lanes)

    def _combine(self, total: Vector, value: Vector) -> Vector:
        from metol.cpu.quantised.lanes import add_integers

        if self.function == "add":
            return add_integers(total, value) if self._sums_codes else total + value
        return total.at_least(value) if self.function == "max" else total.at_most(value)

    def _start(self, tile: Tile) -> Vector:
        return tile.vector({"add": 0.0, "max": -float("inf"), "min": float("inf")}[self.function])

    def _total(self, total: Vector) -> Vector:
        from metol.cpu.codegen.pairs import sums_as_floats

        return sums_as_floats(total) if self._sums_codes else total


@dataclass(frozen=True, kw_only=True)
class Pooling8(_Reducing):
    """Combines the taps of each channel."""

    def emit(self, tile: Tile) -> None:
        from metol.cpu.quantised.tile import TileResult

        vectors = self.vectors(self.channels)
        totals = self._sums(tile) if self.function == "add" else self._extremes(tile)
        tile.finish_results([TileResult(0, *vector, total) for vector, total in zip(vectors, totals, strict=True)])

    def _sums(self, tile: Tile) -> list[Vector]:
        sums = {vector: tile.variable(self._start(tile)) for vector in self.vectors(self.channels)}
        with tile.loop(0, tile.tap_count) as tap:
            start = tile.sources[0] + tile.taps.integer(tap)
            for (first, count), total in sums.items():
                total.value = self._combine(total.value, self._load(start + first * self.sources[0].size, count))
        return [self._total(total.value) for total in sums.values()]

    def _extremes(self, tile: Tile) -> list[Vector]:
        """Compared before they are widened."""
        from metol.cpu.quantised.lanes import Elements

        type_name = self.sources[0].type
        best = tile.variable((tile.sources[0] + tile.taps.integer(0)).load(type_name, self.channels))
        with tile.loop(1, tile.tap_count) as tap:
            values = (tile.sources[0] + tile.taps.integer(tap)).load(type_name, self.channels)
            best.value = Elements(tile.builder, best.value.raw, type_name).extreme(self.function, values)
        values = Elements(tile.builder, best.value.raw, type_name)
        return [values.part(*vector).floats(tile.lanes) for vector in self.vectors(self.channels)]


@dataclass(frozen=True, kw_only=True)
class RowReduction8(_Reducing):
    """Combines taps of `depth` adjacent values. The tile's channels are rows of the source, one for each lane."""

    depth: int

    def emit(self, tile: Tile) -> None:
        from metol.cpu.quantised.lanes import exchanged
        from metol.cpu.quantised.tile import TileResult

        source, lanes = self.sources[0], tile.lanes
        row_bytes, whole = (source.channel_stride or 0) * source.size, self.depth // lanes * lanes
        # With few rows, each has several totals, so that no step waits for the one before.
        ways = max(1, min(4 // self.channels, whole // lanes))
        totals = [[tile.variable(self._start(tile)) for _ in range(ways)] for _ in range(self.channels)]

        def take(start: Bytes, count: int) -> None:
            for row, each in enumerate(totals):
                for total, (first, size) in zip(each, self.vectors(count), strict=False):
                    total.value = self._combine(
                        total.value, self._load(start + (row * row_bytes + first * source.size), size)
                    )

        looped = self.depth // (ways * lanes) * ways * lanes
        with tile.loop(0, tile.tap_count) as tap:
            start = tile.sources[0] + tile.taps.integer(tap)
            if looped:
                with tile.loop(0, looped, ways * lanes) as position:
                    take(start + position * source.size, ways * lanes)
            take(start + looped * source.size, self.depth - looped)
        rows = [reduce(self._combine, [total.value for total in each]) for each in totals]
        rows = [rows[min(lane, len(rows) - 1)] for lane in range(lanes)]
        for level in range(lanes.bit_length() - 1):
            rows = [self._combine(*exchanged(*pair, 1 << level)) for pair in zip(rows[::2], rows[1::2], strict=True)]
        tile.finish_results([TileResult(0, 0, self.channels, self._total(rows[0]))])
