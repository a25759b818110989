"""Resizing along one axis."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import TYPE_CHECKING

from metol.cpu.quantised.kernels.kernel import TileKernel

if TYPE_CHECKING:
    from metol.cpu.quantised.tile import Tile


@dataclass(frozen=True, kw_only=True)
class Resample8(TileKernel):
    """Each tap is a stream of its own, and the last stream has their weights."""

    def emit(self, tile: Tile) -> None:
        from metol.cpu.quantised.tile import TileResult

        (*taps, weights), source, results = tile.sources, self.sources[0], []
        factors = [(weights.floats + index).broadcast(tile.lanes) for index in range(len(taps))]
        for first, count in self.vectors(self.channels):
            values = [(tap + first * source.size).load(source.type, count).floats(tile.lanes) for tap in taps]
            products = [value * factor for value, factor in zip(values, factors, strict=True)]
            results.append(TileResult(0, first, count, reduce(add, products)))
        tile.finish_results(results)
