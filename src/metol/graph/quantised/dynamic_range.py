"""Finds float data that a graph rounds to 255 steps of its own range, and gives it as codes."""

from dataclasses import dataclass

import onnx_ir as ir

from metol.graph.patterns.reading import NoMatch, constant, require
from metol.graph.quantised.reading import QuantisedReading, RealFormula
from metol.graph.values import is_standard
from metol.program.quantised import terms
from metol.program.quantised.terms import Coding

_STEPS = 255


@dataclass(frozen=True, eq=False)
class RoundedData:
    """The data are (codes - zero) × step. The last two have size 1 along the axes that share a range."""

    codes: RealFormula
    zero: RealFormula
    step: RealFormula


def rounded_data(reading: QuantisedReading, value: ir.Value | None, order: tuple[int, ...]) -> RoundedData:
    """Round(data / step) × step, with step = max((max(highest, 0) - min(lowest, 0)) / 255, tiny). Axes in `order`."""
    rounded, step_value = _node(value, "Mul").inputs
    data, divisor = _node(_node(rounded, "Round").inputs[0], "Div").inputs
    at_least_tiny = _node(step_value, "Max")
    ends = _node(_node(at_least_tiny.inputs[0], "Div", _STEPS).inputs[0], "Sub").inputs
    highest, lowest = (
        _node(_node(end, name, 0).inputs[0], f"Reduce{name}") for end, name in zip(ends, ("Max", "Min"), strict=True)
    )
    require(divisor is step_value and highest.inputs[0] is lowest.inputs[0] is data)
    require(constant(at_least_tiny, 1).size == 1 and constant(at_least_tiny, 1).item() > 0)
    step, low, source = (reading.formula(each) for each in (step_value, ends[1], data))
    require(len(step.shape) == len(source.shape) == len(order) and low.shape == step.shape)
    step, low, source = (formula.picked(order) for formula in (step, low, source))

    def stored(term: terms.Term) -> RealFormula:
        return RealFormula(reading.store(RealFormula(term, step.shape)).term, step.shape)

    inverse = stored(terms.apply("div", 1.0, step.term))
    zero = stored(terms.coded(terms.apply("neg", terms.apply("div", low.term, step.term)), Coding(0, 0, _STEPS)))
    centred = terms.apply("mul", source.term, inverse.broadcast(source.shape).term)
    codes = terms.apply("add", terms.coded(centred, Coding(0, -_STEPS, _STEPS)), zero.broadcast(source.shape).term)
    return RoundedData(as_codes(reading, RealFormula(codes, source.shape)), zero, step)


def as_codes(reading: QuantisedReading, formula: RealFormula) -> RealFormula:
    coded = RealFormula(terms.coded(formula.term, Coding(0, 0, _STEPS)), formula.shape)
    return RealFormula(terms.read(reading.keep(coded, "codes", range(len(formula.shape)))), formula.shape)


def _node(value: ir.Value | None, operator: str, second: float | None = None) -> ir.Node:
    node = value.producer() if value else None
    if node is None or not is_standard(node, operator) or (operator in ("Max", "Min") and len(node.inputs) != 2):
        raise NoMatch
    require(second is None or constant(node, 1).ravel().tolist() == [second])
    return node
