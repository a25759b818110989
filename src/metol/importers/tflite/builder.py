"""Emits ONNX nodes. Each is inferred at once, and folded if it can be, so a lowering needs no case for constants."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx_ir as ir

from metol.errors import ModelError
from metol.graph import limits
from metol.graph.evaluation import Evaluator
from metol.graph.inference import infer_node
from metol.graph.naming import UniqueNames
from metol.graph.values import Array, add_constant, constant_of, dimensions

# The first with 16-bit and blocked quantisation.
OPSET = 21
END = np.iinfo(np.int64).max

# A list is an int64 vector, and a Python number takes the type of the node's last value before it.
Operand = ir.Value | Array | np.generic | Sequence[int] | float | None


class Builder:
    def __init__(self) -> None:
        self.main = ir.Graph([], [], nodes=[], name="main", opset_imports={"": OPSET})
        self.names = UniqueNames()
        self.label = ""  # What new nodes and values are named after.
        self._graph = self.main
        self._evaluator = Evaluator({})
        self._node_count = 0

    def __call__(self, operator: str, *inputs: Operand, **attributes: Any) -> ir.Value:
        return self.several(operator, 1, *inputs, **attributes)[0]

    def several(self, operator: str, count: int, *inputs: Operand, **attributes: Any) -> list[ir.Value]:
        node = self.node("", operator, count, self._operands(inputs), ir.convenience.convert_attributes(attributes))
        infer_node(node, self.main.opset_imports, constant_of)
        results = self._evaluator.evaluate(node)
        if results is None:
            return list(node.outputs)
        self.remove(node)
        return [self.constant(array) for array in results]

    def remove(self, node: ir.Node) -> None:
        self._graph.remove(node, safe=True)

    def node(
        self, domain: str, operator: str, count: int, inputs: Sequence[ir.Value | None], attributes: Sequence[ir.Attr]
    ) -> ir.Node:
        self._node_count += 1
        if self._node_count > limits.MAX_NODES:
            raise ModelError(f"it has more than {limits.MAX_NODES:,} nodes")
        outputs = [ir.Value(name=self.names.claim(f"{self.label}/{operator}")) for _ in range(count)]
        node = ir.Node(domain, operator, inputs, attributes, outputs=outputs, name=outputs[0].name)
        self._graph.append(node)
        return node

    def _operands(self, inputs: Sequence[Operand]) -> list[ir.Value | None]:
        values: list[ir.Value | None] = []
        for operand in inputs:
            if isinstance(operand, np.ndarray | np.generic):
                values.append(self.constant(np.asarray(operand)))
            elif isinstance(operand, int | float):
                last = next(value for value in reversed(values) if value is not None)
                values.append(self.constant(np.array(operand, dtype_of(last).numpy())))
            elif isinstance(operand, Sequence):
                values.append(self.constant(np.array(operand, np.int64)))
            else:
                values.append(operand)
        while values and values[-1] is None:
            values.pop()
        return values

    def constant(self, array: Array) -> ir.Value:
        return add_constant(self.main, self.names.claim(f"{self.label}/constant"), array)

    @contextmanager
    def subgraph(self) -> Iterator[ir.Graph]:
        """Emit into a new graph, for a branch or a loop's body. Finish it with `results`."""
        outer, self._graph = self._graph, ir.Graph([], [], nodes=[], name=self.names.claim(f"{self.label}/graph"))
        try:
            yield self._graph
        finally:
            self._graph = outer

    def parameter(self, dtype: ir.DataType, sizes: Sequence[int | str | None], name: str | None = None) -> ir.Value:
        name = name or self.names.claim(f"{self.label}/parameter")
        value = ir.Value(name=name, type=ir.TensorType(dtype), shape=ir.Shape(sizes))
        self._graph.inputs.append(value)
        return value

    def results(self, values: Sequence[ir.Value]) -> None:
        # A graph's outputs must be its own, and distinct.
        for value in values:
            output = self.node("", "Identity", 1, [value], []).outputs[0]
            output.type, output.shape = value.type, value.shape
            self._graph.outputs.append(output)

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        return value if value.dtype == dtype else self("Cast", value, to=int(dtype))

    def numeric(self, value: ir.Value) -> ir.Value:
        """Booleans as integers, for the operators that have no kernel for them."""
        return self.cast(value, ir.DataType.INT32) if value.dtype == ir.DataType.BOOL else value

    def transpose(self, value: ir.Value, order: Sequence[int]) -> ir.Value:
        if list(order) == list(range(rank_of(value))):
            return value
        if (array := constant_of(value)) is not None:
            return self.constant(array.transpose(order))
        return self("Transpose", value, perm=list(order))

    def reshape(self, value: ir.Value, *parts: Operand) -> ir.Value:
        """Reshape to these vectors, joined. As in TFLite, 0 is a size like any other."""
        shape = self.join(*parts)
        sizes = constant_of(shape)
        return self("Reshape", value, shape, allowzero=int(sizes is not None and 0 in sizes))

    def join(self, *parts: Operand) -> ir.Value:
        values = [value for value in self._operands(parts) if value is not None]
        return values[0] if len(values) == 1 else self("Concat", *values, axis=0)

    def sizes(self, value: ir.Value, start: int = 0, end: int | None = None) -> ir.Value:
        """That slice of the value's shape, as an int64 vector."""
        return self("Shape", value, start=start, end=end)

    def scalar(self, value: ir.Value) -> ir.Value:
        return value if dimensions(value) == () else self("Reshape", value, [])

    def count_to(self, size: ir.Value) -> ir.Value:
        return self("Range", np.int64(0), self.scalar(size), np.int64(1))

    def full(self, shape: Operand, fill: float, dtype: ir.DataType) -> ir.Value:
        return self("ConstantOfShape", shape, value=ir.Tensor(np.full(1, fill, dtype.numpy())))


def dtype_of(value: ir.Value) -> ir.DataType:
    if value.dtype is None:
        raise ValueError(f"the type of {value.name!r} is unknown")
    return value.dtype


def sizes_of(value: ir.Value) -> tuple[int | None, ...]:
    sizes = dimensions(value)
    if sizes is None:
        raise ValueError(f"the rank of {value.name!r} is unknown")
    return sizes


def rank_of(value: ir.Value) -> int:
    return len(sizes_of(value))


def size_of(value: ir.Value, axis: int) -> int:
    size = sizes_of(value)[axis]
    if size is None:
        raise ValueError(f"axis {axis} of {value.name!r} must have a fixed size")
    return size
