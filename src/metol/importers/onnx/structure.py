"""Checks a parsed ONNX file for what the graph library would accept silently, or report without a name."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

import onnx

from metol.errors import ModelError
from metol.graph import limits

_FunctionKey = tuple[str, str, str]


def check_structure(model: onnx.ModelProto) -> None:
    if not model.HasField("graph"):
        raise ModelError("it is not an ONNX or TFLite model")
    if not model.graph.output:
        raise ModelError("its graph is empty: it has no outputs")
    if not model.opset_import:
        raise ModelError("it names no operator set, so it may be truncated")
    _check_text([entry.domain for entry in model.opset_import])
    for value in model.graph.input:
        if value.type.WhichOneof("value") is None:
            raise ModelError(f"input {value.name!r} has no type")
        if len(value.type.tensor_type.shape.dim) > limits.MAX_RANK:
            raise ModelError(f"input {value.name!r} has more than {limits.MAX_RANK} dimensions")
    _Expansion(model).count(model.graph.node, 0)
    _check_graph(model.graph, ChainMap())
    for function in model.functions:
        _check_nodes(function.node, dict.fromkeys(function.input), function.output, ChainMap())


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def _describe(node: onnx.NodeProto) -> str:
    return f"node {node.name or next(iter(node.output), '')!r} ({node.op_type})"


def _check_text(names: Sequence[object]) -> None:
    # Protobuf gives bytes for a string that is not UTF-8.
    for name in names:
        if not isinstance(name, str):
            raise ModelError(f"it is damaged: the name {name!r} is not text")


def _check_graph(graph: onnx.GraphProto, outer: ChainMap[str, int | None]) -> set[str]:
    names = [value.name for value in graph.input]
    if len(set(names)) < len(names) or "" in names:
        raise ModelError(f"the inputs of graph {graph.name!r} need names that differ, not {names}")
    names += [tensor.name for tensor in graph.initializer]
    names += [tensor.values.name for tensor in graph.sparse_initializer]
    _check_text([graph.name, *names])
    return _check_nodes(graph.node, dict.fromkeys(names), [value.name for value in graph.output], outer)


def _check_nodes(
    nodes: Sequence[onnx.NodeProto],
    producers: dict[str, int | None],
    outputs: Sequence[str],
    outer: ChainMap[str, int | None],
) -> set[str]:
    """Check one scope, and return the names that it takes from those around it."""
    for index, node in enumerate(nodes):
        _check_text([node.name, node.op_type, node.domain, *node.output, *(entry.name for entry in node.attribute)])
        if not node.output:
            raise ModelError(f"{_describe(node)} has no outputs")
        for name in filter(None, node.output):
            if name in producers:
                raise ModelError(f"{_describe(node)} writes {name!r}, which already has a value")
            producers[name] = index
    scope = outer.new_child(producers)
    captured: set[str] = set()
    sorter: TopologicalSorter[int] = TopologicalSorter()
    for index, node in enumerate(nodes):
        read = set(filter(None, node.input)).union(*(_check_graph(graph, scope) for graph in subgraphs(node)))
        for name in read:
            if name not in scope:
                raise ModelError(f"{_describe(node)} reads {name!r}, which nothing produces")
        captured.update(name for name in read if name not in producers)
        sorter.add(index, *(producer for name in read if (producer := producers.get(name)) is not None))
    for name in outputs:
        if not name or name not in producers:
            raise ModelError(f"nothing produces the output {name!r}")
    try:
        sorter.prepare()
    except CycleError as error:
        raise ModelError(f"the graph has a cycle through {_describe(nodes[error.args[1][0]])}") from None
    return captured


class _Expansion:
    """Counts nodes as if functions were inlined, which can multiply a small file beyond any memory."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._functions = {
            (function.domain, function.name, function.overload): function for function in model.functions
        }
        self._counted: dict[tuple[_FunctionKey, int], int] = {}

    def count(self, nodes: Sequence[onnx.NodeProto], depth: int) -> int:
        total = len(nodes)
        if depth > limits.MAX_NESTING:
            raise ModelError(f"its subgraphs or functions nest more than {limits.MAX_NESTING} deep")
        for node in nodes:
            if total > limits.MAX_NODES:
                break
            total += sum(self.count(graph.node, depth + 1) for graph in subgraphs(node))
            key = (node.domain, node.op_type, node.overload)
            if key in self._functions:
                if (key, depth) not in self._counted:
                    self._counted[key, depth] = self.count(self._functions[key].node, depth + 1)
                total += self._counted[key, depth]
        if total > limits.MAX_NODES:
            raise ModelError(f"it has more than {limits.MAX_NODES:,} nodes")
        return total
