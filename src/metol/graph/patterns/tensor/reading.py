"""What a reader builds its layers with."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from metol.graph.patterns.reading import NoMatch, ReaderTable, dimensions, require
from metol.program.operations import Expression, Pointwise, names_in
from metol.program.tensor import operations as ops
from metol.program.tensor.operations import Dimensions, Floats, TensorLayer, TensorOperation


class Reading:
    """The layers for one node, or a few. Methods take and return the names of tensors, and work out their shapes."""

    def __init__(self, node: ir.Node) -> None:
        self.node, self.nodes = node, [node]
        self.opset = node.graph.opset_imports.get("", 0) if node.graph is not None else 0
        self.layers: list[TensorLayer] = []
        self.constants: dict[str, Floats] = {}
        self.shapes: dict[str, Dimensions] = {}

    def has_input(self, index: int) -> bool:
        return index < len(self.node.inputs) and self.node.inputs[index] is not None

    def input(self, index: int = 0) -> str:
        require(self.has_input(index))
        return self.tensor(self.node.inputs[index])

    def tensor(self, value: ir.Value | None, dtype: ir.DataType = ir.DataType.FLOAT) -> str:
        if value is None or value.shape is None or not value.shape.is_static() or value.dtype != dtype:
            raise NoMatch
        name, shape = str(value.name), value.shape.numpy()
        require(0 not in shape and isinstance(value.type, ir.TensorType))
        self.shapes[name] = shape
        if value.const_value is not None:
            self.constants[name] = value.const_value.numpy().astype(np.float32, copy=False)
        return name

    def operand(self, index: int) -> Expression:
        """An input, as a number if it is one."""
        value = self.node.inputs[index]
        if value is not None and value.const_value is not None and value.const_value.size == 1:
            return float(value.const_value.numpy().item())
        return self.input(index)

    def constant(self, values: ArrayLike) -> str:
        name, array = self._new_name(), np.asarray(values, np.float32)
        self.constants[name], self.shapes[name] = array, array.shape
        return name

    def add(self, operation: TensorOperation, inputs: Sequence[str], shape: Sequence[int]) -> str:
        require(min(shape, default=1) > 0)
        name = self._new_name()
        self.shapes[name] = tuple(map(int, shape))
        self.layers.append(TensorLayer(operation, tuple(inputs), name, self.shapes[name]))
        return name

    def compute(self, expression: Expression) -> str:
        names = names_in(expression)
        require(names)
        return self.add(Pointwise(expression), names, broadcast_shape(*(self.shapes[name] for name in names)))

    def reshape(self, source: str, shape: Sequence[int]) -> str:
        require(math.prod(shape) == math.prod(self.shapes[source]))
        return source if tuple(shape) == self.shapes[source] else self.add(ops.Reshape(), [source], shape)

    def transpose(self, source: str, order: Sequence[int]) -> str:
        shape = self.shapes[source]
        require(sorted(order) == list(range(len(shape))))
        if list(order) == sorted(order):
            return source
        return self.add(ops.Transpose(tuple(order)), [source], [shape[axis] for axis in order])

    def swap(self, source: str, first: int, second: int) -> str:
        order = list(range(len(self.shapes[source])))
        order[first], order[second] = order[second], order[first]
        return self.transpose(source, order)

    def broadcast(self, source: str, shape: Sequence[int]) -> str:
        own = self.shapes[source]
        require(broadcast_shape(own, tuple(shape)) == tuple(shape))
        ranked = self.reshape(source, (1,) * (len(shape) - len(own)) + own)
        return ranked if self.shapes[ranked] == tuple(shape) else self.add(ops.Broadcast(), [ranked], shape)

    def take(self, source: str, axis: int, indices: ArrayLike) -> str:
        shape, chosen = list(self.shapes[source]), np.asarray(indices, np.int64).ravel()
        require(chosen.size and chosen.min() >= -1 and chosen.max() < shape[axis])
        if np.array_equal(chosen, np.arange(shape[axis])):
            return source
        shape[axis] = len(chosen)
        return self.add(ops.Take(axis, chosen), [source], shape)

    def axis(self, source: str, axis: int) -> int:
        """Counted from the front."""
        rank = len(self.shapes[source])
        require(-rank <= axis < rank)
        return axis % rank

    def finish(self, *results: str) -> None:
        """Name these as the last node's outputs. It may have further ones only if nothing uses them."""
        outputs = self.nodes[-1].outputs
        require(not any(value.uses() or value.is_graph_output() for value in outputs[len(results) :]))
        for result, value in zip(results, outputs, strict=False):
            # Kernels trust our sizes, so a disagreement with ONNX's inference leaves the node to another delegate.
            require(self.shapes[result] == dimensions(value))
            name, last = str(value.name), self.layers[-1] if self.layers else None
            if last is not None and last.output == result and len(results) == 1:
                self.layers[-1] = TensorLayer(last.operation, last.inputs, name, last.shape)
            else:
                self.layers.append(TensorLayer(ops.Reshape(), (result,), name, self.shapes[result]))

    def _new_name(self) -> str:
        return f"{self.node.outputs[0].name}#{len(self.shapes)}"


def broadcast_shape(*shapes: Dimensions) -> Dimensions:
    try:
        return shapes[0] if len(set(shapes)) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        raise NoMatch from None


# Each operator has one reader, which returns the node's results or raises `NoMatch`.
READERS = ReaderTable[Callable[[Reading], str | Sequence[str]]]()
reads = READERS.reads
