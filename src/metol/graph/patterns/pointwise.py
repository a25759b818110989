"""Readers of elementwise nodes, which become expressions of a few basic functions."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from metol.graph.patterns.reading import (
    Match,
    NoMatch,
    attribute,
    constant,
    dimensions,
    image,
    image_shape,
    only_reader,
    reads,
    require,
    single,
)
from metol.program.operations import Expression, OtherPointwise, names_in, pointwise_layer

_FLOAT_MAX = float(np.finfo(np.float32).max)
# Generated code grows with a formula's length.
_MOST_INPUTS = 16

# Gives the expression for a node's input of this number.
Operands = Callable[[int], Expression]


def operand(node: ir.Node, index: int) -> Expression:
    """An input that is an image, a number, or one value for each channel or for each pixel."""
    value, output = node.inputs[index], node.outputs[0]
    channels, *size = image_shape(output)
    if value is None or value.const_value is None:
        own_channels, *own_size = image_shape(value)
        require(own_channels in (1, channels) and own_size in ([1, 1], size))
        require(dimensions(value)[0] == dimensions(output)[0])
        return image(value)
    array = constant(node, index)
    if array.size == 1:
        return float(array.item())
    require(array.shape in ((channels, 1, 1), (1, channels, 1, 1)))
    return array.astype(np.float32).ravel()


def _clamped(value: Expression, low: float, high: float) -> Expression:
    return ("min", ("max", value, low), high)


def _clip(node: ir.Node, value: Expression) -> Expression:
    low = constant(node, 1, attribute(node, "min", -_FLOAT_MAX))
    high = constant(node, 2, attribute(node, "max", _FLOAT_MAX))
    require(low.size == high.size == 1)
    return _clamped(value, float(low.item()), float(high.item()))


def _leaky(value: Expression, slope: Expression) -> Expression:
    if isinstance(slope, float) and 0 < slope <= 1:
        return ("max", value, ("mul", value, slope))
    return ("if_negative", value, ("mul", value, slope), value)


def _hard_sigmoid(value: Expression, slope: float, offset: float) -> Expression:
    return _clamped(("add", ("mul", value, slope), offset), 0.0, 1.0)


def _gelu(node: ir.Node, value: Expression) -> Expression:
    step: Expression = ("erf", ("mul", value, math.sqrt(0.5)))
    if attribute(node, "approximate", "none") == "tanh":
        cubic = ("add", value, ("mul", ("mul", value, value), ("mul", value, 0.044715)))
        step = ("tanh", ("mul", cubic, math.sqrt(2 / math.pi)))
    return ("mul", ("mul", value, 0.5), ("add", step, 1.0))


def _power(node: ir.Node, operands: Operands) -> Expression:
    value, exponent = operands(0), operands(1)
    square = ("mul", value, value)
    powers = {0.5: ("sqrt", value), 1.0: value, 2.0: square, 3.0: ("mul", square, value), -1.0: ("div", 1.0, value)}
    if not isinstance(exponent, float) or exponent not in powers:
        raise NoMatch
    return powers[exponent]


def batch_norm_terms(node: ir.Node, channels: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Each channel's gain and bias."""
    gain, bias, mean, variance = (constant(node, index).astype(np.float64) for index in (1, 2, 3, 4))
    require(len(node.outputs) == 1 and not attribute(node, "training_mode", 0))
    require(gain.shape == bias.shape == mean.shape == variance.shape == (channels,))
    gain /= np.sqrt(variance + attribute(node, "epsilon", 1e-5))
    return gain.astype(np.float32), (bias - mean * gain).astype(np.float32)


def _applied(function: str) -> Callable[[ir.Node, Operands], Expression]:
    def build(node: ir.Node, operands: Operands) -> Expression:
        require(len(node.inputs) <= _MOST_INPUTS)
        value = operands(0)
        for index in range(1, len(node.inputs)):
            other = operands(index)
            value = (function, value, other)
            if function in ("max", "min") and isinstance(other, str):
                value = ("or_nan", value, other)
        return value

    return build


_OF_ONE = ("Neg", "Abs", "Sqrt", "Sigmoid", "Tanh", "Mish", "Erf")
EXPRESSIONS: dict[str, Callable[[ir.Node, Expression], Expression]] = {
    **dict.fromkeys(_OF_ONE, lambda node, value: (node.op_type.lower(), value)),
    "Clip": _clip,
    "Elu": lambda node, value: ("if_negative", value, ("mul", ("expm1", value), attribute(node, "alpha", 1.0)), value),
    "Gelu": _gelu,
    "HardSigmoid": lambda node, value: _hard_sigmoid(
        value, attribute(node, "alpha", 0.2), attribute(node, "beta", 0.5)
    ),
    "HardSwish": lambda _, value: ("mul", value, _hard_sigmoid(value, 1 / 6, 0.5)),
    "Identity": lambda _, value: value,
    "LeakyRelu": lambda node, value: _leaky(value, attribute(node, "alpha", 0.01)),
    "Reciprocal": lambda _, value: ("div", 1.0, value),
    "Relu": lambda _, value: ("max", value, 0.0),
    "Swish": lambda node, value: ("mul", value, ("sigmoid", ("mul", value, attribute(node, "alpha", 1.0)))),
}
_OF_ALL_INPUTS: dict[str, Callable[[ir.Node, Operands], Expression]] = {
    **{operator: _applied(operator.lower()) for operator in ("Add", "Sub", "Mul", "Div", "Max", "Min")},
    "Pow": _power,
    "PRelu": lambda _, operands: _leaky(operands(0), operands(1)),
    "Sum": _applied("add"),
}
ELEMENTWISE = (*EXPRESSIONS, *_OF_ALL_INPUTS)
_OTHERS = ("Atan", "Ceil", "Celu", "Cos", "Exp", "Floor", "Log", "Pow", "Round", "Selu", "Sign", "Sin", "Softplus")


def expression_of(node: ir.Node, operands: Operands) -> Expression:
    """Of an `ELEMENTWISE` node."""
    require("axis" not in node.attributes)  # Before opset 7, broadcasting had an axis.
    if node.op_type in EXPRESSIONS:
        return EXPRESSIONS[node.op_type](node, operands(0))
    return _OF_ALL_INPUTS[node.op_type](node, operands)


def _match(expression: Expression, *nodes: ir.Node) -> Match:
    output = nodes[-1].outputs[0]
    require(names_in(expression))
    return Match(nodes, (pointwise_layer(expression, image(output), image_shape(output)),))


@reads(*ELEMENTWISE)
def _pointwise(node: ir.Node) -> Match:
    return _match(expression_of(node, partial(operand, node)), node)


@reads("BatchNormalization")
def _batch_norm(node: ir.Node) -> Match:
    gain, bias = batch_norm_terms(node, image_shape(node.outputs[0])[0])
    return _match(("add", ("mul", operand(node, 0), gain), bias), node)


@reads(*_OTHERS)
def _other_pointwise(node: ir.Node) -> Match:
    require(not any(isinstance(operand(node, index), str) for index in range(1, len(node.inputs))))
    return single(OtherPointwise(), node)


@reads("Softplus")
def _mish(softplus: ir.Node) -> Match:
    tanh = only_reader(softplus.outputs[0], "Tanh")
    product = only_reader(tanh.outputs[0], "Mul")
    require(softplus.inputs[0] in product.inputs)
    return _match(("mish", image(softplus.inputs[0])), softplus, tanh, product)
