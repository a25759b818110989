"""Helpers for readers: functions that match a pattern of nodes, and return its layers or raise `NoMatch`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from metol.program.operations import Layer, Operation, Shape

_Reader = TypeVar("_Reader")


class NoMatch(Exception):
    """The node does not match this reader's pattern."""


@dataclass(frozen=True)
class Match:
    """Some nodes, and layers that compute the same outputs."""

    nodes: tuple[ir.Node, ...]
    layers: tuple[Layer, ...]


class ReaderTable(dict[str, list[_Reader]]):
    """For each operator, its readers in the order of their registration."""

    def reads(self, *operators: str) -> Callable[[_Reader], _Reader]:
        """Register a reader of patterns that start with one of these operators."""

        def register(reader: _Reader) -> _Reader:
            for operator in operators:
                self.setdefault(operator, []).append(reader)
            return reader

        return register


READERS = ReaderTable[Callable[[ir.Node], Match]]()
reads = READERS.reads


def require(condition: object) -> None:
    if not condition:
        raise NoMatch


def dimensions(value: ir.Value | None) -> tuple[int, ...]:
    if value is None or value.shape is None or not value.shape.is_static() or value.dtype != ir.DataType.FLOAT:
        raise NoMatch
    return value.shape.numpy()


def image_shape(value: ir.Value | None) -> Shape:
    sizes = dimensions(value)
    require(len(sizes) == 4 and 0 not in sizes)
    return sizes[1], sizes[2], sizes[3]


def image(value: ir.Value | None) -> str:
    """The name of a float32 NCHW tensor that is computed at run time."""
    image_shape(value)
    if value is None or value.const_value is not None:
        raise NoMatch
    return str(value.name)


def constant(node: ir.Node, index: int, default: Any = NoMatch) -> NDArray[Any]:
    value = node.inputs[index] if index < len(node.inputs) else None
    if value is None and default is not NoMatch:
        return np.asarray(default)
    if value is None or value.const_value is None:
        raise NoMatch
    return value.const_value.numpy()


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def only_reader(value: ir.Value, *operators: str) -> ir.Node:
    """The one node that uses a value which nothing else sees."""
    readers = value.consumers()
    require(len(readers) == 1 and not value.is_graph_output())
    require(readers[0].domain == "" and readers[0].op_type in operators)
    return readers[0]


def single(operation: Operation, *nodes: ir.Node) -> Match:
    """One layer, from the first node's first input to the last node's output."""
    source, output = nodes[0].inputs[0], nodes[-1].outputs[0]
    shape = image_shape(output)
    # Kernels trust our sizes, so a disagreement with ONNX's inference leaves the node to another delegate.
    require(tuple(operation.size(axis, image_shape(source)[1 + axis]) for axis in (0, 1)) == shape[1:])
    require(dimensions(source)[0] == dimensions(output)[0])
    return Match(nodes, (Layer(operation, (image(source),), image(output), shape),))
