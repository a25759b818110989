"""Elementwise formulas. Their constructors fold scales and zero points, so that requantising is one product."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from metol.program.quantised.views import RANGES, QuantisedTensor, QuantisedView

# Kernels add zero points in 16 bits.
_LARGEST_ZERO = 4096


class Coding(NamedTuple):
    """Round to the nearest even integer, add `zero`, and clamp."""

    zero: int
    low: int
    high: int

    def shifted(self, amount: int) -> Coding:
        return Coding(self.zero + amount, self.low + amount, self.high + amount)

    def clamp(self, code: float) -> int:
        return int(min(max(code, self.low), self.high))


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """A function of other terms; or the layer's "result", a "number", a "read" of a view, or the "code" of a term."""

    name: str
    arguments: tuple[Term, ...] = ()
    detail: Any = None  # the number, the View or the Coding


RESULT = Term("result")


def number(value: float) -> Term:
    with np.errstate(over="ignore"):
        return Term("number", detail=float(np.float32(value)))


def read(view: QuantisedView) -> Term:
    return Term("read", detail=view)


def apply(name: str, *arguments: Term | float) -> Term:
    terms = tuple(each if isinstance(each, Term) else number(each) for each in arguments)
    if name == "sub" and terms[1].name == "number":
        return shifted(terms[0], -terms[1].detail)
    if name in ("add", "mul") and _is_constant(terms[0]):
        terms = terms[::-1]
    if name == "add" and terms[1].name == "number":
        return shifted(terms[0], terms[1].detail)
    if name == "mul" and terms[1].name == "number" and terms[1].detail == 1:
        return terms[0]
    return Term(name, terms)


def shifted(term: Term, amount: float) -> Term:
    if float(amount).is_integer():
        if term.name == "code" and abs(term.detail.zero + amount) <= _LARGEST_ZERO:
            return replace(term, detail=term.detail.shifted(int(amount)))
        if (whole := as_shifted_codes(term)) and abs(whole[1] + amount) <= _LARGEST_ZERO:
            term, amount = read(whole[0]), whole[1] + amount
    return Term("add", (term, number(amount))) if amount else term


def as_shifted_codes(term: Term) -> tuple[QuantisedView, int] | None:
    """The view and the amount, if the term is an integer tensor plus a whole number."""
    amount = 0.0
    if term.name == "add" and term.arguments[1].name == "number":
        term, amount = term.arguments[0], term.arguments[1].detail
    is_integer = term.name == "read" and term.detail.tensor.kind in RANGES and amount.is_integer()
    return (term.detail, int(amount)) if is_integer else None


def factored(term: Term) -> tuple[Term, float]:
    """As a term times a number."""
    if term.name == "mul" and term.arguments[1].name == "number":
        return term.arguments[0], term.arguments[1].detail
    return term, 1.0


def quantised(term: Term, scale: float, coding: Coding) -> Term:
    """The codes of real values. Clamps commute with rounding, so they become its bounds."""
    while term.name in ("max", "min") and term.arguments[1].name == "number" and not np.isnan(term.arguments[1].detail):
        with np.errstate(over="ignore"):
            bound = coding.clamp(float(np.rint(np.float32(term.arguments[1].detail) / np.float32(scale))) + coding.zero)
        coding = coding._replace(low=bound) if term.name == "max" else coding._replace(high=bound)
        term = term.arguments[0]
    return coded(term if scale == 1 else _folded(term, scale) or apply("div", term, scale), coding)


def coded(term: Term, coding: Coding) -> Term:
    if term.name == "code" and abs(term.detail.zero + coding.zero) <= _LARGEST_ZERO:
        inner = term.detail.shifted(coding.zero)
        return replace(term, detail=Coding(inner.zero, coding.clamp(inner.low), coding.clamp(inner.high)))
    if whole := as_shifted_codes(term):
        low, high = (bound + whole[1] + coding.zero for bound in RANGES[whole[0].tensor.kind])
        if coding.low <= low and high <= coding.high:
            return shifted(term, coding.zero)
    return Term("code", (term,), coding)


def _folded(term: Term, divisor: float) -> Term | None:
    """The quotient, if it can be had by changing constants."""
    with np.errstate(over="ignore"):
        if term.name == "number":
            return number(float(np.float32(term.detail) / np.float32(divisor)))
        if _is_constant(term):
            tensor = term.detail.tensor
            return read(replace(term.detail, tensor=replace(tensor, values=tensor.values / np.float32(divisor))))
    if term.name == "mul":
        first, second = term.arguments
        if quotient := _folded(second, divisor):
            return apply("mul", first, quotient)
        if quotient := _folded(first, divisor):
            return apply("mul", quotient, second)
    if term.name in ("add", "sub") and (left := _folded(term.arguments[0], divisor)):
        right = _folded(term.arguments[1], divisor)
        return right and apply(term.name, left, right)
    return None


def _is_constant(term: Term) -> bool:
    return term.name == "number" or (term.name == "read" and term.detail.tensor.values is not None)


def parts(term: Term) -> list[Term]:
    """All its terms, each once and after its arguments."""
    found: dict[Term, None] = {}

    def visit(part: Term) -> None:
        if part not in found:
            for argument in part.arguments:
                visit(argument)
            found[part] = None

    visit(term)
    return list(found)


def views_in(term: Term) -> list[QuantisedView]:
    return list(dict.fromkeys(part.detail for part in parts(term) if part.name == "read"))


def tensors_in(term: Term) -> list[QuantisedTensor]:
    return list(dict.fromkeys(view.tensor for view in views_in(term)))


def rewritten(term: Term, change: Callable[[QuantisedView], Term], result: Term = RESULT) -> Term:
    """With other terms for its reads and its result."""
    reads = {view: change(view) for view in views_in(term)}
    new = {RESULT: result}
    for part in parts(term):
        arguments = [new[argument] for argument in part.arguments]
        if part.name == "read":
            new[part] = reads[part.detail]
        elif part.name == "code":
            new[part] = coded(arguments[0], part.detail)
        elif part is not RESULT:
            new[part] = apply(part.name, *arguments) if arguments else part
    return new[term]


def moved(term: Term, change: Callable[[QuantisedView], QuantisedView]) -> Term:
    return rewritten(term, lambda view: read(change(view)))
