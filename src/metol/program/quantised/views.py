"""Tensors, and the strided views through which layers read and write them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]
# "codes" are whole numbers from 0 to 255, held in whatever type the back end multiplies best.
Kind = Literal["codes", "uint8", "int8", "float32"]
RANGES: dict[str, tuple[int, int]] = {"codes": (0, 255), "uint8": (0, 255), "int8": (-128, 127)}


@dataclass(eq=False)
class QuantisedTensor:
    """Its last axis is contiguous. A view of an NHWC one may reach past its rows and columns, and finds `fill`."""

    shape: Shape
    kind: Kind
    values: NDArray[np.float32] | None = None  # of a constant
    is_external: bool = False  # an input or an output, in the caller's memory
    fill: float | None = None


@dataclass(frozen=True)
class QuantisedView:
    """Index i of the view is index `start + i @ steps` of the tensor. Its shape is that of whatever holds it."""

    tensor: QuantisedTensor
    start: Shape
    steps: tuple[Shape, ...]

    @staticmethod
    def whole(tensor: QuantisedTensor) -> QuantisedView:
        rank = len(tensor.shape)
        return QuantisedView(tensor, (0,) * rank, _rows(np.eye(rank, dtype=np.int64)))

    @property
    def matrix(self) -> NDArray[np.int64]:
        return np.array(self.steps, np.int64).reshape(len(self.steps), len(self.start))

    def mapped(self, steps: NDArray[np.int64], start: Sequence[int] | None = None) -> QuantisedView:
        """The view whose index i is index `start + i @ steps` of this one."""
        moved = np.array(self.start, np.int64) + (0 if start is None else np.array(start, np.int64) @ self.matrix)
        return QuantisedView(self.tensor, tuple(moved.tolist()), _rows(steps @ self.matrix))

    def picked(self, axes: Sequence[int | None]) -> QuantisedView:
        """With these of its axes. Along a None, it repeats."""
        still = (0,) * len(self.start)
        return QuantisedView(
            self.tensor, self.start, tuple(still if axis is None else self.steps[axis] for axis in axes)
        )

    def reach(self, shape: Shape) -> tuple[Shape, Shape]:
        """How far it goes outside the tensor, before and after each axis."""
        spans = self.matrix * (np.array(shape, np.int64)[:, None] - 1)
        first, last = self.start + spans.clip(max=0).sum(axis=0), self.start + spans.clip(min=0).sum(axis=0)
        return tuple((-first).clip(min=0).tolist()), tuple((last + 1 - self.tensor.shape).clip(min=0).tolist())

    def permutation(self, shape: Shape) -> dict[int, int] | None:
        """The tensor's axis for each of the view's that is longer than 1, if it shows each value exactly once."""
        axes = {}
        for axis, (size, row) in enumerate(zip(shape, self.steps, strict=True)):
            if size > 1:
                if sum(map(abs, row)) != 1 or 1 not in row or self.tensor.shape[row.index(1)] != size:
                    return None
                axes[axis] = row.index(1)
        long_axes = [axis for axis, size in enumerate(self.tensor.shape) if size > 1]
        return axes if sorted(axes.values()) == long_axes and not any(self.start) else None

    def step(self, axis: int) -> int:
        """The values between neighbours along that axis, if the tensor were dense."""
        total = 0
        for size, step in zip(self.tensor.shape, self.steps[axis], strict=True):
            total = total * size + step
        return total


def _rows(matrix: NDArray[np.int64]) -> tuple[Shape, ...]:
    return tuple(map(tuple, matrix.tolist()))
