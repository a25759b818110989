"""Turns a layer's formula into a kernel's, and the operands and numbers that it is given."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metol.cpu.quantised.memory import QuantisedLayout
from metol.cpu.quantised.signature import ROUNDER
from metol.program.quantised import terms
from metol.program.quantised.layers import QuantisedLayer
from metol.program.quantised.terms import Coding, Term
from metol.program.quantised.views import RANGES, QuantisedTensor, QuantisedView


class Compiled(NamedTuple):
    terms: tuple[tuple[Any, ...], ...]
    operands: list[QuantisedView]
    numbers: NDArray[np.uint32]


def compile_formula(
    layer: QuantisedLayer, layouts: dict[QuantisedTensor, QuantisedLayout], result_offset: int = 0
) -> Compiled:
    """`result_offset` is what the kernel's results lack because of how its source is stored."""
    originals: dict[QuantisedView, QuantisedView] = {}

    def as_held(view: QuantisedView) -> Term:
        """Codes that are held as signed bytes have another range, which decides the clamps that they need."""
        offset = layouts[view.tensor].offset
        held = replace(view, tensor=replace(view.tensor, kind="int8")) if offset else view
        originals[held] = view
        return terms.shifted(terms.read(held), offset)

    formula = terms.rewritten(layer.formula, as_held, terms.shifted(terms.RESULT, result_offset))
    output, coding = layer.output.tensor, None
    if output.kind in RANGES:
        whole = Coding(0, *RANGES[output.kind])
        formula = terms.coded(formula, whole)
        is_rounded = formula.name == "code"
        coding = (formula.detail if is_rounded else whole).shifted(-layouts[output].offset)
        formula = formula.arguments[0] if is_rounded else formula
    operands, numbers, compiled = terms.views_in(formula), list[int](), list[tuple[Any, ...]]()

    def number(value: float) -> int:
        numbers.append(int(np.float32(value).view(np.uint32)))
        return len(numbers) - 1

    def add(*term: Any) -> int:
        compiled.append(term)
        return len(compiled) - 1

    places: dict[Term, int] = {}
    for part in terms.parts(formula):
        arguments = [places[argument] for argument in part.arguments]
        if part.name == "code":
            zero, low, high = part.detail
            arguments += [add("number", number(value)) for value in (low - zero, high - zero, ROUNDER - zero)]
        if part.name == "read":
            places[part] = add("operand", operands.index(part.detail))
        else:
            places[part] = add(part.name, *([number(part.detail)] if part.name == "number" else arguments))
    if coding is not None:
        # Narrowing saturates at the ends of a byte, but only what fits 32 bits.
        lowest, highest = RANGES.get(layouts[output].type, (None, None))
        low = None if coding.low == lowest else number(coding.low - coding.zero)
        fits = _largest(formula, bool(layer.operation and layer.operation.source.tensor.kind in RANGES)) < 2**30
        high = None if coding.high == highest and fits else number(coding.high - coding.zero)
        numbers.append((coding.zero & 0xFFFF) * 0x10001)
        add("narrow", places[formula], len(numbers) - 1, low, high)
    return Compiled(tuple(compiled), [originals[view] for view in operands], np.array(numbers, np.uint32))


def _largest(formula: Term, has_integer_result: bool) -> float:
    """A bound on its magnitude, with infinity or NaN for none."""
    bounds: dict[Term, float] = {}
    for part in terms.parts(formula):
        arguments, bound = [bounds[argument] for argument in part.arguments], float("inf")
        if part.name == "number":
            bound = abs(part.detail)
        elif part.name == "code":
            bound = max(abs(part.detail.low), abs(part.detail.high))
        elif part.name == "read" and part.detail.tensor.values is not None:
            bound = float(np.abs(part.detail.tensor.values).max())
        elif part.name == "read" and part.detail.tensor.kind in RANGES:
            bound = 255
        elif part.name == "result" and has_integer_result:
            bound = 2**31
        elif part.name in ("add", "sub", "max", "min", "mul"):
            bound = arguments[0] * arguments[1] if part.name == "mul" else sum(arguments)
        bounds[part] = bound
    return bounds[formula]
