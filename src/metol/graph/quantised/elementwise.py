"""Readers of quantising, dequantising and elementwise nodes."""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from metol.graph.patterns.pointwise import EXPRESSIONS
from metol.graph.patterns.reading import attribute, constant, require
from metol.graph.quantised.reading import (
    KINDS,
    QuantisedReading,
    QuantisedWeights,
    RealFormula,
    constant_formula,
    reads,
    shape_of,
)
from metol.program.operations import Expression
from metol.program.quantised import terms
from metol.program.quantised.terms import Coding, Term
from metol.program.quantised.views import RANGES

_EIGHT_BIT = (ir.DataType.UINT8, ir.DataType.INT8)
_OF_ONE = (
    *("Abs", "Clip", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Neg", "Reciprocal"),
    *("Relu", "Sigmoid", "Sqrt", "Swish", "Tanh"),
)
_OF_MANY = {"Add": "add", "Sum": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Max": "max", "Min": "min"}
_MOST_INPUTS = 8


def _parameters(node: ir.Node) -> tuple[NDArray[np.float32], NDArray[Any]]:
    """The scale and the zero point, with the rank of the data."""
    shape, scale, zero = shape_of(node.inputs[0]), constant(node, 1), constant(node, 2, 0)
    require(scale.dtype == np.float32 and not attribute(node, "block_size", 0) and not attribute(node, "precision", 0))
    require(((scale > 0) & np.isfinite(scale)).all() and zero.size in (1, scale.size))
    sizes = [1] * len(shape)
    if scale.size != 1:
        axis = attribute(node, "axis", 1)
        require(-len(shape) <= axis < len(shape) and scale.shape == (shape[axis],))
        sizes[axis] = scale.size
    return scale.reshape(sizes), np.broadcast_to(zero.astype(np.int64).ravel(), scale.size).reshape(sizes)


@reads("DequantizeLinear")
def _dequantise(reading: QuantisedReading, node: ir.Node) -> RealFormula | QuantisedWeights:
    source = node.inputs[0]
    require(source and source.dtype in (*_EIGHT_BIT, ir.DataType.INT32) and node.outputs[0].dtype == ir.DataType.FLOAT)
    scale, zero = _parameters(node)
    if isinstance(codes := reading.constant(source), np.ndarray):
        return QuantisedWeights(codes, zero, scale)
    formula = reading.formula(source)
    zeros, scales = (constant_formula(array).broadcast(formula.shape).term for array in (zero, scale))
    return RealFormula(terms.apply("mul", terms.apply("sub", formula.term, zeros), scales), formula.shape)


@reads("QuantizeLinear")
def _quantise(reading: QuantisedReading, node: ir.Node) -> RealFormula | NDArray[Any]:
    source, dtype = node.inputs[0], node.outputs[0].dtype
    require(source and source.dtype == ir.DataType.FLOAT and dtype in _EIGHT_BIT)
    (scale, zero), (low, high) = _parameters(node), RANGES[KINDS[dtype]]
    if reading.constant(source) is not None:
        real = reading.real_constant(source)
        require(np.isfinite(real).all())
        with np.errstate(over="ignore"):
            return np.asarray(np.clip(np.rint(real / scale) + zero, low, high), KINDS[dtype])
    require(scale.size == 1)
    formula = reading.formula(source)
    term = terms.quantised(formula.term, scale.item(), Coding(zero.item(), low, high))
    if term.name != "code":
        return RealFormula(term, formula.shape)
    view = reading.keep(RealFormula(terms.shifted(term, -low), formula.shape), "codes")
    return RealFormula(terms.shifted(terms.read(view), low), formula.shape)


def _operands(reading: QuantisedReading, node: ir.Node) -> list[Term]:
    require(node.outputs[0].dtype == ir.DataType.FLOAT and len(node.inputs) <= _MOST_INPUTS)
    require("axis" not in node.attributes)  # Before opset 7, broadcasting had an axis.
    shape = shape_of(node.outputs[0])
    # What is repeated, such as a gate for each channel, is computed only once.
    formulas = [
        reading.formula(value)
        if shape_of(value) == shape or reading.constant(value) is not None
        else reading.settle(value)
        for value in node.inputs
    ]
    return [formula.broadcast(shape).term for formula in formulas]


@reads(*_OF_MANY)
def _of_many(reading: QuantisedReading, node: ir.Node) -> RealFormula:
    function, (term, *others) = _OF_MANY[node.op_type], _operands(reading, node)
    for other in others:
        term = terms.apply(function, term, other)
        if function in ("max", "min") and (other.name != "number" or np.isnan(other.detail)):
            term = terms.apply("or_nan", term, other)
    return RealFormula(term, shape_of(node.outputs[0]))


@reads("PRelu")
def _prelu(reading: QuantisedReading, node: ir.Node) -> RealFormula:
    value, slope = _operands(reading, node)
    return RealFormula(
        terms.apply("if_negative", value, terms.apply("mul", value, slope), value), shape_of(node.outputs[0])
    )


@reads("Round", "Sign")
def _whole_number(reading: QuantisedReading, node: ir.Node) -> RealFormula:
    return RealFormula(terms.apply(node.op_type.lower(), *_operands(reading, node)), shape_of(node.outputs[0]))


@reads(*_OF_ONE)
def _of_one(reading: QuantisedReading, node: ir.Node) -> RealFormula:
    require(node.outputs[0].dtype == ir.DataType.FLOAT)
    formula = reading.formula(node.inputs[0])

    def term_of(expression: Expression) -> Term:
        if isinstance(expression, tuple):
            return terms.apply(expression[0], *map(term_of, expression[1:]))
        return formula.term if isinstance(expression, str) else terms.number(float(expression))

    return RealFormula(term_of(EXPRESSIONS[node.op_type](node, "x")), formula.shape)


@reads("BatchNormalization")
def _batch_norm(reading: QuantisedReading, node: ir.Node) -> RealFormula:
    formula = reading.formula(node.inputs[0])
    gain, bias, mean, variance = (reading.real_constant(value).astype(np.float64) for value in node.inputs[1:])
    require(len(node.outputs) == 1 and not attribute(node, "training_mode", 0) and len(formula.shape) > 1)
    require(gain.shape == bias.shape == mean.shape == variance.shape == formula.shape[1:2])
    gain = gain / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
    gains, biases = (
        constant_formula(array.reshape(-1, *[1] * (len(formula.shape) - 2))).broadcast(formula.shape).term
        for array in (gain, bias - mean * gain)
    )
    return RealFormula(terms.apply("add", terms.apply("mul", formula.term, gains), biases), formula.shape)
