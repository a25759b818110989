"""Compiles a program of whole tensors for the CPU."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from metol.cpu.target import Target
from metol.cpu.tensor import attention, convolutions, products, reductions
from metol.cpu.tensor.builder import Buffer, StepBuilder, Tensor, dense_strides, reshaped
from metol.cpu.tensor.executable import TensorExecutable, link
from metol.cpu.tensor.formula import Operand, TensorFormula
from metol.cpu.tensor.fusing import fused
from metol.cpu.tensor.layout import BUFFER_SHIFT, Layout, Runs
from metol.program.operations import Convolution, Expression, Pointwise, Pool
from metol.program.tensor import operations as ops
from metol.program.tensor.operations import Dimensions, Floats, TensorLayer, TensorProgram

# Shorter runs than this cost more in addresses than in values.
_SHORT_RUN = 4


def lower_tensors(
    program: TensorProgram, target: Target, fuse: bool = True, precision: str = "standard"
) -> TensorExecutable:
    builder = StepBuilder(target, precision)
    tensors: dict[str, Tensor] = {name: np.atleast_1d(array) for name, array in program.constants.items()}
    inputs, outputs = [], []
    for name, shape in program.inputs.items():
        inputs.append((builder.allocate(Buffer(math.prod(shape))), shape))
        tensors[name] = Layout.dense(shape or (1,), inputs[-1][0])
    for layer in program.layers:
        builder.name = layer.output
        result = _lowered(builder, replace(layer, shape=layer.shape or (1,)), [tensors[name] for name in layer.inputs])
        tensors[layer.output] = result.layout if isinstance(result, Runs) else result
    shapes = program.shapes
    for name in program.outputs:
        builder.name, tensor = name, tensors[name]
        outputs.append((builder.allocate(Buffer(math.prod(tensor.shape))), shapes[name]))
        source = tensor if isinstance(tensor, Layout) else builder.copied(tensor, builder.axis_of(tensor)).layout
        builder.copy(source, outputs[-1][0], dense_strides(tensor.shape))
    steps = fused(builder.steps, [start >> BUFFER_SHIFT for start, _ in outputs]) if fuse else builder.steps
    return link(target, builder.buffers, steps, inputs, outputs, builder.spreads_non_finite)


def _lowered(builder: StepBuilder, layer: TensorLayer, inputs: Sequence[Tensor]) -> Tensor | Runs:
    source, shape = inputs[0], layer.shape
    match layer.operation:
        case ops.Reshape():
            return reshaped(source, shape)
        case ops.Transpose(order):
            if isinstance(source, Layout):
                return builder.runs(source, builder.axis_of(source)).transposed(order)
            return source.transpose(order)
        case ops.Broadcast():
            if isinstance(source, Layout):
                return builder.runs(source, builder.axis_of(source)).broadcast(shape)
            return np.broadcast_to(source, shape)
        case ops.Take(axis, indices):
            runs = builder.runs(source, builder.axis_of(source))
            # An image that comes in as planes is better cut up as pixels.
            if axis == runs.axis > 1 and runs.length_after_taking(indices) < min(_SHORT_RUN, len(indices)):
                runs = builder.copied(source, 1) if source.shape[1] > 1 else runs
            return runs.taken(axis, indices)
        case ops.TensorConcat(axis):
            return _concatenated(builder, inputs, axis)
        case Pointwise(expression):
            return _computed(builder, expression, dict(zip(layer.inputs, inputs, strict=True)), shape)
        case ops.MatMul():
            return products.matrix_product(builder, source, inputs[1], shape)
        case Convolution() as operation:
            return convolutions.convolution(builder, source, operation, shape)
        case Pool() as operation:
            return convolutions.pool(builder, source, operation, shape)
        case ops.Attention() as operation:
            return attention.attention(builder, inputs, operation, shape)
        case ops.Mix() as operation:
            return reductions.mixed(builder, source, operation, shape)
        case ops.Reduce(axes, kind):
            return reductions.reduced(builder, source, axes, kind)
        case ops.Softmax() | ops.Normalise() as operation:
            return reductions.normalised(builder, source, operation)


def _best_axis(builder: StepBuilder, tensors: Sequence[Tensor]) -> int:
    """That of the largest tensor that is computed, and of equal ones the last with runs of a vector or more."""

    def merit(tensor: Tensor) -> tuple[int, int, int]:
        if not isinstance(tensor, Layout):
            return 0, tensor.size, 0
        length = min(tensor.direction[2], builder.target.lanes)
        return math.prod(tensor.shape), length, int(tensor.starts.flat[0])

    return builder.axis_of(max(tensors, key=merit))


def _concatenated(builder: StepBuilder, tensors: Sequence[Tensor], axis: int) -> Runs:
    along = _best_axis(builder, tensors)
    parts = [builder.runs(tensor, along, _SHORT_RUN) for tensor in tensors]
    length = math.gcd(*(part.length for part in parts))
    if along == axis and length < builder.target.lanes < max(part.length for part in parts):
        return _copied_together(builder, parts, axis)
    return Runs(np.concatenate([part.shortened(length).starts for part in parts], axis), along, length)


def _copied_together(builder: StepBuilder, parts: Sequence[Runs], axis: int) -> Runs:
    layouts = [part.layout for part in parts]
    shape = list(layouts[0].shape)
    shape[axis] = sum(layout.shape[axis] for layout in layouts)
    joined = builder.new_runs(tuple(shape), axis)
    start = int(joined.starts.flat[0])
    for layout in layouts:
        builder.copy(layout, start, builder.strides(tuple(shape), axis))
        start += layout.shape[axis]
    return joined


def _computed(builder: StepBuilder, expression: Expression, given: dict[str, Tensor], shape: Dimensions) -> Runs:
    tensors = {name: reshaped(each, (1,) * (len(shape) - len(each.shape)) + each.shape) for name, each in given.items()}
    spanning = [each for each in tensors.values() if math.prod(each.shape) > 1] or list(tensors.values())
    axis = _best_axis(builder, spanning)
    runs = {
        name: builder.runs(tensor, axis, builder.target.lanes)
        for name, tensor in tensors.items()
        if isinstance(tensor, Layout)
    }
    length = math.gcd(shape[axis], *(each.length for name, each in runs.items() if tensors[name].shape[axis] > 1))
    results = builder.new_runs(shape, axis, length)

    def meaning(name: str) -> Operand | Floats:
        tensor = tensors[name]
        if not isinstance(tensor, Layout) and tensor.size == tensor.shape[axis] == length == shape[axis]:
            return tensor.ravel()
        own, is_scalar = runs.get(name) or builder.runs(tensor, axis), tensor.shape[axis] < shape[axis]
        rows = own.rows if is_scalar else own.shortened(length).rows
        return Operand(np.broadcast_to(rows, results.rows.shape).ravel(), is_scalar)

    builder.add_elementwise(results.rows.ravel(), length, TensorFormula.of(expression, meaning))
    return results
