"""Readers of elementwise nodes."""

import onnx_ir as ir

from metol.graph.patterns.pointwise import ELEMENTWISE, batch_norm_terms, expression_of
from metol.graph.patterns.reading import dimensions, require
from metol.graph.patterns.tensor.reading import Reading, reads
from metol.graph.values import is_standard
from metol.program.operations import Expression


def _result(reading: Reading, expression: Expression) -> str:
    """A number's own axes still count in the result's shape."""
    source = expression if isinstance(expression, str) else reading.compute(expression)
    return reading.broadcast(source, dimensions(reading.node.outputs[0]))


def _takes_in(reading: Reading, operator: str) -> ir.Node | None:
    """The node that gives the first input, if it is of this kind and nothing else needs it."""
    value = reading.node.inputs[0]
    if value is None or (node := value.producer()) is None or not is_standard(node, operator):
        return None
    if len(value.uses()) > 1 or value.is_graph_output():
        return None
    reading.nodes.insert(0, node)
    return node


@reads(*ELEMENTWISE)
def _elementwise(reading: Reading) -> str:
    if reading.node.op_type == "Tanh" and (softplus := _takes_in(reading, "Softplus")):
        return _result(reading, ("mish", reading.tensor(softplus.inputs[0]), 1.0))
    return _result(reading, expression_of(reading.node, reading.operand))


@reads("BatchNormalization")
def _batch_norm(reading: Reading) -> str:
    source = reading.input()
    shape = reading.shapes[source]
    require(len(shape) > 1)
    gain, bias = (
        reading.constant(term.reshape(-1, *[1] * (len(shape) - 2))) for term in batch_norm_terms(reading.node, shape[1])
    )
    return reading.compute(("add", ("mul", source, gain), bias))


@reads("Where")
def _where(reading: Reading) -> str:
    """Truth values come in as 0 and 1. PyTorch's attention tests its weights for NaN."""
    condition, choices = reading.node.inputs[0], (reading.operand(1), reading.operand(2))
    if test := _takes_in(reading, "IsNaN"):
        return _result(reading, ("if_nan", reading.tensor(test.inputs[0]), *choices))
    return _result(reading, ("if_negative", ("neg", reading.tensor(condition, ir.DataType.BOOL)), *choices))
