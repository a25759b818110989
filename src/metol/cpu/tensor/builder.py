"""Collects a program's buffers and steps, and gives each kernel its inputs in the form that it needs."""

import math
from dataclasses import dataclass, replace

import numpy as np

from metol.cpu.target import LINE_FLOATS, Target
from metol.cpu.tensor.formula import Operand, TensorFormula
from metol.cpu.tensor.kernels.copies import Copy, Transposition
from metol.cpu.tensor.kernels.rows import ElementwiseKernel
from metol.cpu.tensor.layout import BUFFER_SHIFT, Layout, Runs, common_length, grid
from metol.cpu.tensor.step import StepTable, TensorStep, Work
from metol.program.operations import Indices
from metol.program.tensor.operations import Dimensions, Floats

# Rows a multiple of this apart would all fall in a few sets of the cache.
_ALIASING_FLOATS = 512
_TRANSPOSED_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Buffer:
    floats: int
    values: Floats | None = None  # of a constant
    is_private: bool = False  # whether it starts as zeros, and no other buffer may use its memory


# A constant stays an array until a kernel reads it.
Tensor = Layout | Floats


class StepBuilder:
    def __init__(self, target: Target, precision: str) -> None:
        self.target, self.precision = target, precision
        self.name = ""  # for the steps that are added next
        self.buffers = [Buffer(0, is_private=True)]
        self.steps: list[TensorStep] = []
        self.spreads_non_finite = False  # whether a NaN or an infinity may reach results that do not depend on it
        self._copies: dict[tuple[int, int], tuple[Tensor, Runs]] = {}

    def allocate(self, buffer: Buffer) -> int:
        """Returns its address."""
        self.buffers.append(buffer)
        return len(self.buffers) - 1 << BUFFER_SHIFT

    def pitch(self, channels: int) -> int:
        """The floats from one row of results to the next. Kernels write whole vectors."""
        padded = self.target.padded(channels)
        return padded + LINE_FLOATS if padded % _ALIASING_FLOATS == 0 else padded

    def new_rows(self, count: int, channels: int) -> Indices:
        pitch = self.pitch(channels)
        return grid([count], [pitch], self.allocate(Buffer(count * pitch)))

    def new_runs(self, shape: Dimensions, axis: int, length: int | None = None) -> Runs:
        """Room for results. `rows` lists their addresses in rising order."""
        length = length or shape[axis]
        counts = (*shape[:axis], *shape[axis + 1 :], shape[axis] // length)
        return Runs(np.moveaxis(self.new_rows(math.prod(counts), length).reshape(counts), -1, axis), axis, length)

    def strides(self, shape: Dimensions, axis: int) -> Dimensions:
        """Of whole `new_runs`."""
        others = [stride * self.pitch(shape[axis]) for stride in dense_strides((*shape[:axis], *shape[axis + 1 :]))]
        return (*others[:axis], 1, *others[axis:])

    def add_elementwise(self, outputs: Indices, channels: int, formula: TensorFormula) -> None:
        work = Work(len(outputs), len(outputs) * (4 + 3 * self.target.vectors(channels)))
        self.steps.append(
            TensorStep(self.name, ElementwiseKernel(target=self.target), work, outputs, channels, formula)
        )

    def axis_of(self, tensor: Tensor) -> int:
        """The axis along which it is cheapest to read."""
        if isinstance(tensor, Layout) and tensor.length > 1:
            return tensor.direction[0]
        return max(reversed(range(len(tensor.shape))), key=lambda axis: tensor.shape[axis] > 1)

    def runs(self, tensor: Tensor, axis: int, least: int = 1) -> Runs:
        """The tensor in runs along this axis. It is copied unless they are whole, or at least this long."""
        if isinstance(tensor, Layout) and (tensor.axis == axis or tensor.length == 1 or tensor.shape[axis] == 1):
            runs = tensor.runs(axis)
            if runs.is_whole or runs.length >= least:
                return runs
        return self.copied(tensor, axis)

    def whole_rows(self, tensor: Tensor, axis: int) -> Indices:
        """Without that axis, the address of each row along it."""
        return self.runs(tensor, axis, tensor.shape[axis]).rows[..., 0]

    def copied(self, tensor: Tensor, axis: int) -> Runs:
        """In whole runs along this axis. Several readers share one copy."""
        if (key := (id(tensor), axis)) not in self._copies:
            if isinstance(tensor, Layout):
                runs = self.new_runs(tensor.shape, axis)
                self.copy(tensor, int(runs.starts.flat[0]), self.strides(tensor.shape, axis))
            else:
                runs = self._placed(tensor, axis)
            self._copies[key] = tensor, runs  # The tensor is kept, so that its id is not used again.
        return self._copies[key][1]

    def copy(self, source: Layout, start: int, strides: Dimensions) -> None:
        """Into a strided array. Nothing is written between its values."""
        axis, step, length = source.direction
        sources = source.shortened(length).starts.ravel()
        flat = grid([len(sources) // source.inner, source.inner], [length * source.inner, 1]).ravel()
        targets = np.full(len(sources), start)
        for size, stride in zip(source.shape[::-1], strides[::-1], strict=True):
            flat, position = np.divmod(flat, size)
            targets += position * stride
        order = np.argsort(targets, kind="stable")
        sources, targets, stride = sources[order], targets[order], step * strides[axis]
        if stride != 1 and length > 1:
            self._transpose(sources, targets, length, stride)
        elif length % self.target.lanes == 0:
            self.add_elementwise(targets, length, TensorFormula.of("source", lambda _: Operand(sources)))
        else:
            kernel = Copy(target=self.target, width=min(self.target.lanes, 1 << length.bit_length() - 1))
            work = Work(len(sources), len(sources) * (4 + length / kernel.width))
            self.steps.append(
                TensorStep(self.name, kernel, work, targets, length, tables=(StepTable(sources, length),))
            )

    def _transpose(self, sources: Indices, targets: Indices, length: int, stride: int) -> None:
        """Runs whose targets are adjacent go together. A last block that would overhang is moved back."""
        lanes, adjacent = self.target.lanes, common_length(np.diff(targets) != 1)
        height, span = min(adjacent, lanes), min(length, _TRANSPOSED_AT_ONCE)
        tops = np.minimum(np.arange(0, adjacent, height), adjacent - height)
        lefts = np.minimum(np.arange(0, length, span), length - span)[:, None]
        firsts = np.arange(0, len(sources), adjacent)[:, None, None] + tops
        blocks = sources[firsts[..., None] + np.arange(height)] + lefts[..., None]
        outputs = (targets[firsts] + lefts * stride).ravel()
        kernel = Transposition(target=self.target, height=height, width=min(length, lanes))
        work = Work(len(outputs), len(outputs) * span * (2 + height / 4))
        reach = (span - 1) * stride + height
        self.steps.append(
            TensorStep(self.name, kernel, work, outputs, reach, tables=(StepTable(blocks, span),), sizes=(span, stride))
        )

    def _placed(self, constant: Floats, axis: int) -> Runs:
        """What it repeats along other axes is stored once."""
        kept = tuple(slice(None if stride or each == axis else 1) for each, stride in enumerate(constant.strides))
        rows, length = np.moveaxis(constant[kept], axis, -1), constant.shape[axis]
        values = np.zeros((*rows.shape[:-1], self.target.pixel_stride(length)), np.float32)
        values[..., :length] = rows
        start = self.allocate(Buffer(values.size, values.ravel()))
        starts = grid([math.prod(rows.shape[:-1])], [values.shape[-1]], start).reshape(*rows.shape[:-1], 1)
        return Runs(np.moveaxis(starts, -1, axis), axis, length).broadcast(constant.shape)


def dense_strides(shape: Dimensions) -> Dimensions:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def reshaped(tensor: Tensor, shape: Dimensions) -> Tensor:
    if tensor.shape == shape:
        return tensor
    return replace(tensor, shape=shape) if isinstance(tensor, Layout) else tensor.reshape(shape)
