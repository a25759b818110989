"""Lets a model of 8-bit images take and give float ones, with black at 0 and white at 1."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from metol.graph.values import add_constant, constant_of, is_standard

_BLACK: dict[ir.DataType | None, int] = {ir.DataType.UINT8: 0, ir.DataType.INT8: -128}
_WHITE_ABOVE_BLACK = 255
_MOVES = ("Transpose", "Reshape", "Identity")
# Calibration leaves an output's range near its input's. Further apart, they are in different units.
_WIDEST_RANGE_RATIO = 4


def use_float_images(graph: ir.Graph) -> None:
    """An input's codes span black to white. A quantised output is read on the first input's real scale."""
    if not graph.inputs or any(value.dtype not in _BLACK for value in (*graph.inputs, graph.outputs[0])):
        return
    gain, black = _output_coding(graph.inputs[0], graph.outputs[0])
    for index, codes in enumerate(graph.inputs):
        image = graph.inputs[index] = ir.Value(
            name=f"{codes.name}/float", type=ir.TensorType(ir.DataType.FLOAT), shape=codes.shape
        )
        steps = [("Mul", _WHITE_ABOVE_BLACK), ("Add", 0.5), ("Floor", None), ("Max", 0), ("Min", _WHITE_ABOVE_BLACK)]
        nodes = _chain(graph, image, [*steps, ("Add", _BLACK[codes.dtype])])
        nodes.append(_cast(nodes[-1].outputs[0], codes.dtype))
        codes.replace_all_uses_with(nodes[-1].outputs[0], replace_graph_outputs=True)
        graph.extend(nodes)
    cast = _cast(graph.outputs[0], ir.DataType.FLOAT)
    nodes = [cast, *_chain(graph, cast.outputs[0], [("Sub", black), ("Mul", gain / _WHITE_ABOVE_BLACK)])]
    graph.extend(nodes)
    graph.outputs[0] = nodes[-1].outputs[0]
    graph.sort()


def _output_coding(source: ir.Value, result: ir.Value) -> tuple[float, float]:
    """How many of the input's steps one of the output's is, and the output's code for black."""
    reader, writer = next(iter(source.consumers()), None), result.producer()
    while reader is not None and is_standard(reader, *_MOVES):
        reader = next(iter(reader.outputs[0].consumers()), None)
    while writer is not None and is_standard(writer, *_MOVES) and writer.inputs[0] is not None:
        writer = writer.inputs[0].producer()
    given, taken = _quantisation(reader, "DequantizeLinear"), _quantisation(writer, "QuantizeLinear")
    if given and taken and 1 / _WIDEST_RANGE_RATIO <= (gain := taken[0] / given[0]) <= _WIDEST_RANGE_RATIO:
        return gain, taken[1] + (_BLACK[source.dtype] - given[1]) / gain
    return 1.0, _BLACK[result.dtype]


def _quantisation(node: ir.Node | None, operator: str) -> tuple[float, float] | None:
    """The scale and zero point, if the node has one of each."""
    if node is None or not is_standard(node, operator):
        return None
    arrays = [constant_of(value) for value in node.inputs[1:] if value is not None]
    scale, zero, *_ = [array.item() if array is not None and array.size == 1 else None for array in arrays] + [0]
    return (scale, zero) if scale and zero is not None else None


def _chain(graph: ir.Graph, value: ir.Value, steps: Sequence[tuple[str, float | None]]) -> list[ir.Node]:
    nodes = []
    for operator, number in steps:
        name = f"{value.name}/{operator}"
        operands = [] if number is None else [add_constant(graph, f"{name}/by", np.array(number, np.float32))]
        result = ir.Value(name=name, type=value.type, shape=value.shape)
        nodes.append(ir.node(operator, [value, *operands], outputs=[result], name=name))
        value = result
    return nodes


def _cast(value: ir.Value, dtype: ir.DataType | None) -> ir.Node:
    assert dtype is not None
    result = ir.Value(name=f"{value.name}/Cast", type=ir.TensorType(dtype), shape=value.shape)
    return ir.node("Cast", [value], {"to": int(dtype)}, outputs=[result], name=result.name)
