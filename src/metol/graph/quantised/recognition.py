"""Finds the nodes that 8-bit kernels can run, and reads a graph of only such nodes as a program."""

import math
from collections.abc import Iterator
from contextlib import suppress

import onnx_ir as ir

from metol.errors import NotSupported
from metol.graph.patterns.reading import NoMatch, require
from metol.graph.quantised import elementwise, layout, products, reductions, resizing  # noqa: F401 - they register
from metol.graph.quantised.reading import READERS, QuantisedReading, RealFormula, external, shape_of
from metol.graph.values import all_inputs, describe
from metol.program.quantised import terms
from metol.program.quantised.fusion import MOST_TERMS
from metol.program.quantised.layers import QuantisedDepthwise, QuantisedLayer, QuantisedProduct, QuantisedProgram
from metol.program.quantised.views import QuantisedView

# Float products run here only as the small ends of a quantised network. Other kernels are better at them.
_LARGEST_FLOAT_SHARE = 0.25


def read_program(graph: ir.Graph) -> QuantisedProgram:
    reading, where = QuantisedReading(), "an input"
    try:
        inputs = [reading.input(value) for value in graph.inputs]
        for node in graph:
            where = describe(node)
            _read(reading, node)
        outputs, where = [], "an output"
        for value in graph.outputs:
            reading.name = str(value.name)
            outputs.append(external(value))
            reading.write(reading.formula(value), QuantisedView.whole(outputs[-1]))
    except NoMatch:
        raise NotSupported(f"no 8-bit kernel computes {where}") from None
    return QuantisedProgram(inputs, reading.layers, outputs)


def supported_nodes(graph: ir.Graph) -> list[ir.Node]:
    """They meet the others only at 8-bit tensors, so that another runtime still finds its own patterns whole."""
    reading, layers = QuantisedReading(), dict[ir.Node, list[QuantisedLayer]]()
    for value in graph.inputs:
        with suppress(NoMatch):
            reading.input(value)
    for node in graph:
        reading.layers = []
        try:
            _read(reading, node)
            layers[node] = reading.layers
        except NoMatch:
            for value in node.outputs:
                with suppress(NoMatch):
                    reading.input(value)
    groups = [group for group in _joined_by_floats(graph) if all(node in layers for node in group)]
    integer_products = sum(_products(layer, "codes") for group in groups for node in group for layer in layers[node])
    allowed = _LARGEST_FLOAT_SHARE * integer_products
    return [
        node
        for group in groups
        if integer_products and sum(_products(layer, "float32") for node in group for layer in layers[node]) <= allowed
        for node in group
    ]


def _products(layer: QuantisedLayer, kind: str) -> int:
    operation = layer.operation
    if not isinstance(operation, QuantisedProduct | QuantisedDepthwise) or operation.source.tensor.kind != kind:
        return 0
    return (
        math.prod(layer.shape + operation.window) if kind == "codes" or isinstance(operation, QuantisedProduct) else 0
    )


def _joined_by_floats(graph: ir.Graph) -> Iterator[list[ir.Node]]:
    neighbours: dict[ir.Node, list[ir.Node]] = {node: [] for node in graph}
    constant_nodes = set()
    for node in graph:
        inputs = all_inputs(node)
        if all(value.const_value is not None or value.producer() in constant_nodes for value in inputs):
            constant_nodes.add(node)
        for value in inputs:
            is_codes = value.dtype in (ir.DataType.UINT8, ir.DataType.INT8)
            if (producer := value.producer()) and (producer in constant_nodes or not is_codes):
                neighbours[node].append(producer)
                neighbours[producer].append(node)
    while neighbours:
        group, (seed, waiting) = [], neighbours.popitem()
        group.append(seed)
        while waiting:
            if (node := waiting.pop()) in neighbours:
                group.append(node)
                waiting += neighbours.pop(node)
        yield group


def _read(reading: QuantisedReading, node: ir.Node) -> None:
    require(node.domain == "" and node.op_type in READERS)
    # Only a node that inference could size has had its operands checked.
    shapes = [shape_of(value) for value in node.outputs]
    reading.name = str(node.name)
    (reader,) = READERS[node.op_type]
    result = reader(reading, node)
    if not isinstance(result, RealFormula | list):
        reading.constants[node.outputs[0]] = result
        return
    formulas = result if isinstance(result, list) else [result]
    # Kernels trust our shapes, so a disagreement with ONNX's inference leaves the node to another delegate.
    require([formula.shape for formula in formulas] == shapes)
    for value, formula in zip(node.outputs, formulas, strict=True):
        reading.formulas[value] = formula
        if len(terms.parts(formula.term)) > MOST_TERMS // 2:
            reading.settle(value)
