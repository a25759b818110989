"""Covers a layer with tiles, and lists where each lies in every stream."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # in bytes, in each stream
    block: int = 1

    @property
    def tiles(self) -> int:
        return -(-self.size // self.block)

    def starts(self) -> NDArray[np.int64]:
        """The last tile moves back to end with the axis, so every tile is whole. Some values are written twice."""
        return np.minimum(np.arange(self.tiles, dtype=np.int64) * self.block, self.size - self.block)

    def offsets(self) -> NDArray[np.int64]:
        return np.outer(self.starts(), np.array(self.strides, np.int64))


@dataclass(frozen=True, eq=False)
class Tiling:
    table: NDArray[np.int64]  # run, stream
    run: Axis

    @property
    def tiles(self) -> int:
        return len(self.table) * self.run.tiles


def unit_axis(streams: int) -> Axis:
    return Axis(1, (0,) * streams)


def merged(axes: Sequence[Axis]) -> list[Axis]:
    """Without those of size 1, and with neighbours joined where every stream runs on evenly."""
    result: list[Axis] = []
    for axis in (axis for axis in axes if axis.size > 1):
        if result and result[-1].strides == tuple(stride * axis.size for stride in axis.strides):
            axis = Axis(result.pop().size * axis.size, axis.strides)
        result.append(axis)
    return result


def offset_table(axes: Sequence[Axis], first: NDArray[np.int64]) -> NDArray[np.int64]:
    """All combinations of a row of `first` and a tile of each axis."""
    for axis in axes:
        first = (first[:, None] + axis.offsets()).reshape(-1, first.shape[1])
    return first


def tiling_of(axes: Sequence[Axis], outermost: NDArray[np.int64] | None = None) -> Tiling:
    """Runs go along the last axis that has several tiles."""
    streams = len(axes[0].strides)
    *outer, run = [axis for axis in axes if axis.tiles > 1] or [unit_axis(streams)]
    return Tiling(offset_table(outer, np.zeros((1, streams), np.int64) if outermost is None else outermost), run)
