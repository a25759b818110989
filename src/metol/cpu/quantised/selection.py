"""Chooses each layer's kernel and tiles, and packs its weights."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metol.cpu.quantised.blocking import depthwise_pixels, product_blocking
from metol.cpu.quantised.formulas import compile_formula
from metol.cpu.quantised.kernels.depthwise import Depthwise8
from metol.cpu.quantised.kernels.elementwise import Elementwise8
from metol.cpu.quantised.kernels.kernel import TileKernel
from metol.cpu.quantised.kernels.product import Product8
from metol.cpu.quantised.kernels.reduce import Pooling8, RowReduction8
from metol.cpu.quantised.kernels.resample import Resample8
from metol.cpu.quantised.memory import QuantisedLayout
from metol.cpu.quantised.signature import SIZES, Access
from metol.cpu.quantised.tiling import Axis, Tiling, merged, offset_table, tiling_of, unit_axis
from metol.cpu.target import Target
from metol.errors import NotSupported
from metol.program.quantised.layers import (
    QuantisedDepthwise,
    QuantisedLayer,
    QuantisedOperation,
    QuantisedProduct,
    Reduction,
    Resampling,
)
from metol.program.quantised.views import QuantisedTensor, QuantisedView

_MOST_VECTORS = 8  # of a tile without weights
_SPAN = 2048
_BYTES_PER_CYCLE = 24  # of weights, which one core gets from beyond its own caches


@dataclass(frozen=True, eq=False)
class KernelChoice:
    """The kernel's streams are the views, and then the weights."""

    kernel: TileKernel
    tiling: Tiling
    views: list[QuantisedView]
    pixel: Axis
    channel: Axis
    numbers: NDArray[np.uint32]
    cycles: float
    taps: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    weights: NDArray[np.uint8] | None = None


class Selector:
    def __init__(self, layer: QuantisedLayer, layouts: dict[QuantisedTensor, QuantisedLayout], target: Target) -> None:
        self._layer, self._target, operation = layer, target, layer.operation
        self._offset = layouts[operation.source.tensor].offset if operation else 0
        self._formula = compile_formula(layer, layouts, self._offset * _total_weight(operation))
        source_count = operation.indices.shape[1] if isinstance(operation, Resampling) else 1
        sources = [operation.source] * source_count if operation else []
        self._views = [layer.output, *self._formula.operands, *sources]
        self._types = [layouts[view.tensor].type for view in self._views]
        steps = [layouts[view.tensor].steps(view) for view in self._views]
        self._window = [
            Axis(size, (step,))
            for size, step in zip(operation.window if operation else (), steps[-1][len(layer.shape) :], strict=True)
        ]
        if isinstance(operation, QuantisedProduct | QuantisedDepthwise | Resampling):
            steps.append([0] * len(layer.shape))
            self._types.append("float32")
        self._axes = [Axis(size, tuple(each[axis] for each in steps)) for axis, size in enumerate(layer.shape)]
        self._unit = unit_axis(len(steps))

    def choose(self) -> KernelChoice:
        operation = self._layer.operation
        if isinstance(operation, QuantisedProduct):
            return self._product(operation)
        if isinstance(operation, QuantisedDepthwise):
            return self._depthwise(operation)
        if isinstance(operation, Resampling):
            return self._resampling(operation)
        return self._reduction(operation) if isinstance(operation, Reduction) else self._elementwise()

    def _product(self, operation: QuantisedProduct) -> KernelChoice:
        *outer, pixel = merged(self._axes[:-1]) or [self._unit]
        type_name, channel = self._types[-2], self._axes[-1]
        size, (taps, depth) = SIZES[type_name], self._runs_of_window()
        weights = operation.weights.reshape(channel.size, len(taps), depth)
        bias = (
            operation.bias + self._offset * weights.sum(axis=(1, 2), dtype=np.int64) if self._offset else operation.bias
        )
        offsets = np.zeros(channel.size, np.int16)
        if size == 1:
            offsets = np.maximum(weights.max(axis=(1, 2)) - 127, 0) + np.minimum(weights.min(axis=(1, 2)) + 128, 0)
            weights = weights - offsets[:, None, None]
        has_offsets, per_group = bool(offsets.any()), channel.size // operation.groups
        words, is_paired = len(taps) * -(-depth * size // 4), size == 2
        blocking = product_blocking(self._target, pixel.size, per_group, words, is_paired, has_offsets)
        pixel, channel = pixel._replace(block=blocking.pixels), channel._replace(block=blocking.channels)
        kernel = Product8(
            **self._signature(pixel, channel),
            taps=len(taps),
            depth=depth,
            panel_vectors=blocking.panel_vectors,
            has_offsets=has_offsets,
        )
        firsts = np.add.outer(
            np.arange(operation.groups) * per_group, channel._replace(size=per_group).starts()
        ).ravel()
        chosen = np.add.outer(firsts, np.arange(blocking.channels))
        packed = kernel.pack(weights[chosen], bias[chosen], offsets[chosen])
        table = np.outer(firsts, channel.strides)
        table[:, -2] = firsts // per_group * operation.window[-1] * size
        table[:, -1] = np.arange(len(firsts)) * packed.shape[1]
        cycles = blocking.cycles * operation.groups * math.prod(self._layer.shape[:-1])
        cycles = max(cycles, packed.size / _BYTES_PER_CYCLE)
        tiling = tiling_of([*outer, pixel], table)
        return KernelChoice(
            kernel, tiling, self._views, pixel, channel, self._formula.numbers, cycles, taps, packed.ravel()
        )

    def _depthwise(self, operation: QuantisedDepthwise) -> KernelChoice:
        *outer, pixel = merged(self._axes[:-1]) or [self._unit]
        rows, columns = self._window
        pixel = pixel._replace(block=depthwise_pixels(self._target, pixel.size, columns.size))
        channel = self._axes[-1]._replace(block=self._axes[-1].size)
        column_stride = columns.strides[0] // SIZES[self._types[-2]]
        kernel = Depthwise8(
            **self._signature(pixel, channel), size=(rows.size, columns.size), column_stride=column_stride
        )
        bias = operation.bias + self._offset * operation.weights.sum(axis=(1, 2)) if self._offset else operation.bias
        tiling, weights = tiling_of([*outer, pixel]), kernel.pack(operation.weights, bias)
        cycles, taps = self._cycles(channel, math.prod(operation.window) * 0.6), rows.offsets().ravel()
        return KernelChoice(kernel, tiling, self._views, pixel, channel, self._formula.numbers, cycles, taps, weights)

    def _reduction(self, operation: Reduction) -> KernelChoice:
        outer, channel = self._along_output(self._axes)
        kernel: TileKernel
        if channel.strides[-1] == SIZES[self._types[-1]]:
            channel, taps = self._blocked(channel), _taps(self._window)
            kernel = Pooling8(**self._signature(self._unit, channel), function=operation.function)
            cycles = self._cycles(channel, len(taps) / 2)
        else:
            channel, (taps, depth) = (
                channel._replace(block=min(channel.size, self._target.lanes)),
                self._runs_of_window(),
            )
            kernel = RowReduction8(**self._signature(self._unit, channel), function=operation.function, depth=depth)
            cycles = math.prod(self._layer.shape) * len(taps) * self._target.vectors(depth)
        tiling = tiling_of([*outer, channel])
        return KernelChoice(kernel, tiling, self._views, self._unit, channel, self._formula.numbers, cycles, taps)

    def _resampling(self, operation: Resampling) -> KernelChoice:
        before, own = self._axes[: operation.axis], self._axes[operation.axis]
        (inner, channel), (source,) = self._along_output(self._axes[operation.axis + 1 :]), self._window
        indices, channel = operation.indices, self._blocked(channel)
        if len(indices) != own.size or indices.min() < 0 or indices.max() >= source.size:
            raise NotSupported(f"{self._layer.name!r} would reach outside a tensor")
        weights, offsets = np.ascontiguousarray(operation.weights, np.float32), own.offsets()
        offsets[:, -1 - indices.shape[1] : -1] = indices * source.strides[0]
        offsets[:, -1] = np.arange(own.size) * weights[0].nbytes
        table = offset_table(before, np.zeros_like(offsets[:1]))[:, None] + offsets
        kernel = Resample8(**self._signature(self._unit, channel))
        tiling, cycles = tiling_of([*inner, channel], table.reshape(-1, table.shape[2])), self._cycles(channel, 3)
        packed = weights.view(np.uint8)
        return KernelChoice(
            kernel, tiling, self._views, self._unit, channel, self._formula.numbers, cycles, weights=packed
        )

    def _elementwise(self) -> KernelChoice:
        (outer, channel), lanes, pixel = self._along_output(self._axes), self._target.lanes, self._unit
        # An operand that is contiguous along another axis is transposed, a square at a time.
        across = [
            axis
            for index, type_name in enumerate(self._types)
            if channel.strides[index] not in (0, SIZES[type_name])
            for axis in outer
            if axis.strides[index] == SIZES[type_name]
        ]
        if across or (outer and channel.size <= lanes // 2):
            pixel = outer.pop(outer.index(across[0]) if across else -1)
            pixel, channel = (axis._replace(block=min(axis.size, lanes)) for axis in (pixel, channel))
        else:
            channel = self._blocked(channel)
        kernel = Elementwise8(**self._signature(pixel, channel, fixes_strides=False))
        # A transpose goes span by span, so that a thread reads what it has just written, and from its cache.
        spans = channel._replace(block=-(-channel.size // -(-channel.size // _SPAN)) if across else channel.size)
        tiling = tiling_of([*outer, spans, pixel, channel._replace(size=spans.block)])
        return KernelChoice(
            kernel, tiling, self._views, pixel, channel, self._formula.numbers, self._cycles(channel, 2)
        )

    def _along_output(self, axes: list[Axis]) -> tuple[list[Axis], Axis]:
        """The other axes, and the one along which the output is contiguous."""
        axes = merged(sorted(axes, key=lambda axis: -axis.strides[0]))
        return (axes[:-1], axes[-1]) if axes and axes[-1].strides[0] == SIZES[self._types[0]] else (axes, self._unit)

    def _blocked(self, channel: Axis) -> Axis:
        lanes = self._target.lanes
        return channel._replace(block=channel.size if channel.size <= _MOST_VECTORS * lanes else 4 * lanes)

    def _runs_of_window(self) -> tuple[NDArray[np.int64], int]:
        """The offsets of the window's runs of adjacent values, and their length."""
        axes, size = merged(self._window), SIZES[self._types[len(self._views) - 1]]
        return (_taps(axes[:-1]), axes[-1].size) if axes and axes[-1].strides == (size,) else (_taps(axes), 1)

    def _cycles(self, channel: Axis, per_vector: float) -> float:
        vectors = math.prod(self._layer.shape) / min(channel.block, self._target.lanes)
        return vectors * (per_vector + len(self._formula.terms) / 4)

    def _signature(self, pixel: Axis, channel: Axis, fixes_strides: bool = True) -> dict[str, Any]:
        """Strides that follow the image's size are left for run time, unless a kernel's speed depends on them."""
        accesses = []
        for index, type_name in enumerate(self._types):
            across, along = (axis.strides[index] // SIZES[type_name] * (axis.block > 1) for axis in (pixel, channel))
            is_known = fixes_strides or across in (0, 1, channel.block)
            along = 1 if channel.block == 1 and index == 0 else along
            accesses.append(
                Access(type_name, across if is_known else None, along if fixes_strides or along < 2 else None)
            )
        if accesses[0].channel_stride != 1:
            raise NotSupported(f"the results of {self._layer.name!r} would not be adjacent")
        count = 1 + len(self._formula.operands)
        return {
            "target": self._target,
            "pixels": pixel.block,
            "channels": channel.block,
            "output": accesses[0],
            "operands": tuple(accesses[1:count]),
            "sources": tuple(accesses[count:]),
            "formula": self._formula.terms,
        }


def _taps(axes: list[Axis]) -> NDArray[np.int64]:
    return offset_table(axes, np.zeros((1, 1), np.int64)).ravel()


def _total_weight(operation: QuantisedOperation | None) -> int:
    """How much the result grows if every value of the source grows by one, unless a bias takes care of that."""
    if isinstance(operation, Reduction) and operation.function == "add":
        return math.prod(operation.window)
    return int(isinstance(operation, Reduction | Resampling))
