"""One TFLite operator as its lowering sees it: real-valued inputs in the layout asked for, and outputs to set."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from metol.graph.quantised.marks import mark_scale
from metol.graph.values import TO_CHANNELS_FIRST, Array, constant_of, dimensions
from metol.importers.tflite.builder import Builder, rank_of
from metol.importers.tflite.constants import Quantisation, held_type
from metol.importers.tflite.reader import Operator, Tensor
from metol.importers.tflite.scope import Scope
from metol.importers.tflite.slots import TensorSlot, dequantise, slot_of_real, slot_of_stored

Lowering = Callable[[Builder, "TfliteOp"], None]
LOWERINGS: dict[str, Lowering] = {}

# The bounds of the fused activations that only clamp, by their codes.
_CLAMPS = {1: (0.0, None), 2: (-1.0, 1.0), 3: (0.0, 6.0)}
_TANH = 4


def builtin(*names: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return register


def activate(emit: Builder, value: ir.Value, activation: int) -> ir.Value:
    if activation in _CLAMPS:
        low, high = _CLAMPS[activation]
        is_relu = high is None and value.dtype == ir.DataType.FLOAT
        return emit("Relu", value) if is_relu else emit("Clip", value, low, high)
    if activation not in (0, _TANH):
        raise ValueError(f"the activation with code {activation} is not supported")
    return emit("Tanh", value) if activation else value


class TfliteOp:
    def __init__(self, operator: Operator, scope: Scope) -> None:
        self.operator = operator
        self.scope = scope
        self.name = operator.name
        self.options = operator.options
        self.channels_first = False
        self.slots = [scope.slot(tensor) if tensor else None for tensor in operator.inputs]
        self.results: dict[int, TensorSlot] = {}
        self._emit = scope.emit

    def has(self, index: int) -> bool:
        return index < len(self.slots) and self.slots[index] is not None

    def slot(self, index: int) -> TensorSlot:
        slot = self.slots[index] if index < len(self.slots) else None
        if slot is None:
            raise ValueError(f"it lacks input {index}")
        return slot

    def tensor(self, index: int) -> Tensor:
        self.slot(index)
        tensor = self.operator.inputs[index]
        assert tensor is not None
        return tensor

    def image(self, index: int) -> ir.Value:
        """That input as NCHW. From here on, inputs and outputs are channels-first."""
        if not self.slot(index).is_image:
            raise ValueError(f"input {index} must have 4 dimensions")
        self.channels_first = True
        return self.input(index)

    def follow_layout(self, *indices: int) -> None:
        """Work channels-first if one of these inputs (by default, any) is so already. Smaller ranks broadcast."""
        slots = [self.slot(index) for index in indices or range(len(self.slots))]
        shapes = [dimensions(slot.value) for slot in slots]
        can_follow = all(shape is not None and len(shape) <= 4 for shape in shapes)
        self.channels_first = can_follow and any(slot.channels_first or slot.wants_channels_first for slot in slots)

    def input(self, index: int) -> ir.Value:
        return self.slot(index).real(self._emit, self.channels_first)

    def inputs(self) -> list[ir.Value]:
        return [self.input(index) for index in range(len(self.slots))]

    def plain(self, index: int) -> ir.Value:
        """An input that describes the operation, and so does not follow the layout."""
        return self.slot(index).real(self._emit, False)

    def integers(self, index: int) -> ir.Value:
        return self._emit.cast(self.slot(index).stored(self._emit), ir.DataType.INT64)

    def constant(self, index: int) -> Array:
        array = constant_of(self.slot(index).value)
        if array is None:
            raise ValueError(f"input {index} must be a constant")
        return array

    def axis(self, axis: int, rank: int) -> int:
        """Where that axis of TFLite's lies in the layout at hand."""
        if not -rank <= axis < rank:
            raise ValueError(f"axis {axis} does not exist in {rank} dimensions")
        return TO_CHANNELS_FIRST.index(axis % rank) if self.channels_first else int(axis % rank)

    def by_axis(self, value: ir.Value) -> ir.Value:
        """Reorder something that has one entry for each of TFLite's axes."""
        return self._emit("Gather", value, TO_CHANNELS_FIRST) if self.channels_first else value

    def weights(self, index: int, order: tuple[int, ...] | None = None, *, data: int = 0) -> ir.Value:
        """Weights, transposed. They stay integers if they multiply quantised data, so that integer kernels apply."""
        slot = self.slot(index)
        array, quantisation = constant_of(slot.value), slot.quantisation
        if quantisation is None and self.tensor(index).dtype.is_integer():
            raise ValueError(f"its integer weights {self.tensor(index).name!r} have no scale")
        order = order or tuple(range(rank_of(slot.value)))
        if array is None or quantisation is None or quantisation.block_size:
            return self._emit.transpose(self.plain(index), order)
        quantisation = quantisation.transposed(order)
        if self.slot(data).quantisation is not None:
            return dequantise(self._emit, self._emit.transpose(slot.value, order), quantisation)
        weights = self._emit.transpose(self.plain(index), order)
        if self.scope.shared.rounds_data and not self.tensor(data).dtype.is_integer():
            mark_scale(
                weights,
                quantisation.scale.reshape([-1 if axis == quantisation.axis else 1 for axis in range(array.ndim)]),
            )
        return weights

    def bias(self, index: int, *, data: int = 0, weights: int = 1) -> ir.Value | None:
        """An integer bias counts in steps of the products that it is added to, whatever scale it declares."""
        if not self.has(index):
            return None
        first, second = self.slot(data).quantisation, self.slot(weights).quantisation
        if not self.tensor(index).dtype.is_integer():
            return self.plain(index)
        if first is None or second is None:
            raise ValueError("it has an integer bias, but its input has no scale")
        stored, scale = self.slot(index).stored(self._emit), np.asarray(first.scale * second.scale)
        if stored.dtype != ir.DataType.INT32:
            # ONNX has no 64-bit quantisation, so each channel gets the coarser steps that it needs.
            wide = self.constant(index)
            coarsening = np.maximum(np.ceil(np.abs(wide) / 2**30), 1)
            stored = self._emit.constant(np.round(wide / coarsening).astype(np.int32))
            scale = (scale * coarsening).astype(np.float32)
        return dequantise(self._emit, stored, Quantisation(scale, np.zeros(scale.shape, np.int32)))

    def rounded_like(self, value: ir.Value, quantisation: Quantisation | None) -> ir.Value:
        """Real values, rounded to the steps of a quantised tensor if there is one."""
        if quantisation is None:
            return value
        return slot_of_real(self._emit, value, quantisation, False).real(self._emit, False)

    def round_data(self, data: ir.Value, axes: Sequence[int], index: int = 0) -> ir.Value:
        """Dynamic-range quantisation: where float input `index` meets integer weights, LiteRT rounds it to 8 bits.

        A model's published results include that rounding. Each slice along `axes` gets a range of its own.
        """
        emit, is_mixed = self._emit, self.slot(1).quantisation is not None and not self.tensor(index).dtype.is_integer()
        if not (is_mixed and self.scope.shared.rounds_data):
            return data
        highest, lowest = emit("Max", emit("ReduceMax", data, axes), 0), emit("Min", emit("ReduceMin", data, axes), 0)
        step = emit("Max", emit("Div", emit("Sub", highest, lowest), 255), np.finfo(np.float32).tiny)
        return emit("Mul", emit("Round", emit("Div", data, step)), step)

    def output_quantisation(self, index: int = 0) -> Quantisation | None:
        tensor = self.operator.outputs[index]
        declared = self.scope.quantisation(tensor)
        if declared is not None or not self.has(0) or self.tensor(0).dtype != tensor.dtype:
            return declared
        # An operator that only moves numbers need not repeat their scale.
        return self.scope.quantisation(self.tensor(0))

    def output(self, value: ir.Value, index: int = 0, *, activation: int = 0) -> None:
        """Set an output from its real values, which are rounded to its type."""
        if activation == _TANH:
            raise ValueError("a fused TANH is ambiguous: the schema asks for it, but LiteRT skips or refuses it here")
        emit, quantisation = self._emit, self.output_quantisation(index)
        channels_first = self.channels_first and len(dimensions(value) or ()) == 4
        if quantisation is None:
            dtype = held_type(self.operator.outputs[index])
            self.results[index] = TensorSlot(emit.cast(activate(emit, value, activation), dtype), None, channels_first)
            return
        if activation in _CLAMPS:
            # Clamping commutes with rounding, and only a node that is rounded at once gets an integer kernel.
            slot = self.results[index] = slot_of_real(emit, value, quantisation, channels_first)
            if _range_is_within(quantisation, *_CLAMPS[activation]):
                return
            value = slot.real(emit, channels_first)
        self.results[index] = slot_of_real(emit, activate(emit, value, activation), quantisation, channels_first)

    def outputs(self, values: Sequence[ir.Value]) -> None:
        for index, value in enumerate(values):
            self.output(value, index)

    def stored_outputs(self, values: Sequence[ir.Value]) -> None:
        """Set the outputs from the numbers that TFLite would hold."""
        for index, (tensor, value) in enumerate(zip(self.operator.outputs, values, strict=True)):
            self.results[index] = slot_of_stored(self._emit, value, self.scope.quantisation(tensor))

    def with_first_input(self, slot: TensorSlot) -> TfliteOp:
        other = TfliteOp(self.operator, self.scope)
        other.slots[0] = replace(slot, imaginary=None)
        return other


def _range_is_within(quantisation: Quantisation, low: float, high: float | None) -> bool:
    bounds = np.iinfo(quantisation.zero_point.dtype)
    zero_point = quantisation.zero_point.astype(float)
    lowest, highest = (bounds.min + 0.5 - zero_point, bounds.max - 0.5 - zero_point)
    return bool(
        np.all(lowest * quantisation.scale > low) and (high is None or np.all(highest * quantisation.scale < high))
    )
