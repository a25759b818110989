"""Where a tensor's values lie. Moving values about gives a new layout of the same memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from metol.errors import NotSupported
from metol.program.operations import Indices
from metol.program.tensor.operations import Dimensions

# Until memory is planned, an address is a buffer's number above an offset in floats. Buffer 0 holds zeros.
BUFFER_SHIFT = 40
OFFSET_MASK = (1 << BUFFER_SHIFT) - 1
ZEROS = 0
_MOST_ADDRESSES = 1 << 25


@dataclass(frozen=True, eq=False)
class Runs:
    """A tensor cut along one axis into runs of adjacent floats. `starts` has its shape, but one entry for each run."""

    starts: Indices
    axis: int
    length: int

    @property
    def layout(self) -> Layout:
        shape = list(self.starts.shape)
        shape[self.axis] *= self.length
        return Layout(tuple(shape), self.starts.reshape(-1, math.prod(shape[self.axis + 1 :])), self.length)

    @property
    def is_whole(self) -> bool:
        return bool(self.starts.shape[self.axis] == 1)

    @property
    def rows(self) -> Indices:
        """The starts, with the axis last."""
        return np.moveaxis(self.starts, self.axis, -1)

    def shortened(self, length: int) -> Runs:
        """To a divisor of the length."""
        return Runs(_subdivided(self.starts, self.axis, self.length, length), self.axis, length)

    def lengthened(self) -> Runs:
        """With neighbours joined, as far as that can be done everywhere alike."""
        count = self.starts.shape[self.axis]
        if count == 1:
            return self
        rows = self.rows
        # A first look at one row usually settles it.
        for sample in (rows[(0,) * (rows.ndim - 1)], rows):
            is_break = (np.diff(sample) != self.length).reshape(-1, count - 1).any(axis=0)
            if (joined := common_length(is_break)) == 1:
                return self
        return Runs(self.starts.take(range(0, count, joined), self.axis), self.axis, self.length * joined)

    def transposed(self, order: Sequence[int]) -> Runs:
        return Runs(self.starts.transpose(order), list(order).index(self.axis), self.length)

    def broadcast(self, shape: Dimensions) -> Runs:
        """Its own axis must keep its size, unless the runs are single values."""
        counts = [size // self.length if axis == self.axis else size for axis, size in enumerate(shape)]
        check_table(math.prod(counts))
        return replace(self, starts=np.broadcast_to(self.starts, counts))

    def taken(self, axis: int, indices: Indices) -> Runs:
        """These positions along an axis, where -1 means zeros."""
        length, offsets = self.length, np.zeros_like(indices)
        if axis == self.axis:
            length = self.length_after_taking(indices)
            indices, offsets = indices[::length] // self.length, indices[::length] % self.length
        across = (-1, *[1] * (self.starts.ndim - axis - 1))
        starts = self.starts.take(indices, axis) + offsets.reshape(across)
        return Runs(np.where(indices.reshape(across) < 0, ZEROS, starts), self.axis, length)

    def length_after_taking(self, indices: Indices) -> int:
        before, after = indices[:-1], indices[1:]
        goes_on = ((after == before + 1) & (after % self.length != 0)) | ((before < 0) & (after < 0))
        return common_length(~goes_on)


@dataclass(frozen=True, eq=False)
class Layout:
    """Seen as [outer, length, inner], the value at (o, j, i) lies at `starts[o, i] + j`. So reshaping is free."""

    shape: Dimensions
    starts: Indices
    length: int

    @staticmethod
    def dense(shape: Dimensions, start: int) -> Layout:
        return Layout(shape, np.full((1, 1), start, np.int64), math.prod(shape))

    @property
    def inner(self) -> int:
        return int(self.starts.shape[1])

    @property
    def axis(self) -> int | None:
        """The axis whose neighbours are adjacent in memory, if there is one."""
        axis, step, length = self.direction
        return axis if step == 1 and length > 1 else None

    @property
    def direction(self) -> tuple[int, int, int]:
        """The axis that a run moves along, by how many positions at each float, and for how many floats."""
        behind = 1
        for axis, size in reversed(list(enumerate(self.shape))):
            if self.inner < behind * size:
                if self.inner % behind or behind * size % self.inner:
                    break
                return axis, self.inner // behind, math.gcd(self.length, behind * size // self.inner)
            behind *= size
        return len(self.shape) - 1, 1, 1

    def shortened(self, length: int) -> Layout:
        return Layout(self.shape, _subdivided(self.starts, 0, self.length, length), length)

    def runs(self, axis: int) -> Runs:
        """Along any but its own axis, they are single values."""
        length = self.direction[2] if axis == self.axis else 1
        counts = [size // length if each == axis else size for each, size in enumerate(self.shape)]
        return Runs(self.shortened(length).starts.reshape(counts), axis, length).lengthened()


def common_length(is_break: np.typing.NDArray[np.bool_]) -> int:
    """The longest equal pieces that a sequence can be cut into, if it must be cut after each of these positions."""
    return int(np.gcd.reduce(np.flatnonzero(is_break) + 1, initial=len(is_break) + 1))


def check_table(addresses: int) -> None:
    if addresses > _MOST_ADDRESSES:
        raise NotSupported(f"a table of {addresses:,} addresses would take too much memory")


def grid(shape: Sequence[int], strides: Sequence[int], start: int = 0) -> Indices:
    """The addresses of a strided array."""
    check_table(math.prod(shape))
    addresses = np.array(start, np.int64)
    for size, stride in zip(shape, strides, strict=True):
        addresses = addresses[..., None] + np.arange(size) * stride
    return addresses


def _subdivided(starts: Indices, axis: int, old: int, new: int) -> Indices:
    if old == new:
        return starts
    check_table(starts.size * old // new)
    offsets = np.arange(0, old, new).reshape(-1, *[1] * (starts.ndim - axis - 1))
    return (np.expand_dims(starts, axis + 1) + offsets).reshape(*starts.shape[:axis], -1, *starts.shape[axis + 1 :])
