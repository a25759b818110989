"""The state of reading one graph: a formula for each value, and the layers so far.

Elementwise and layout nodes only change formulas. A layer is made where codes are rounded, and where an operation
needs its source in memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from metol.graph.patterns.reading import NoMatch, ReaderTable, require
from metol.graph.values import constant_of, static_shape
from metol.program.quantised import terms
from metol.program.quantised.layers import QuantisedLayer, QuantisedOperation
from metol.program.quantised.terms import RESULT, Term
from metol.program.quantised.views import RANGES, Kind, QuantisedTensor, QuantisedView, Shape

KINDS: dict[ir.DataType | None, Kind] = {
    ir.DataType.UINT8: "uint8",
    ir.DataType.INT8: "int8",
    ir.DataType.FLOAT: "float32",
}


@dataclass(frozen=True, eq=False)
class RealFormula:
    term: Term
    shape: Shape

    def moved(self, shape: Sequence[int], change: Callable[[QuantisedView], QuantisedView]) -> RealFormula:
        return RealFormula(terms.moved(self.term, change), tuple(shape))

    def picked(self, axes: Sequence[int | None]) -> RealFormula:
        """Transposed, with a new axis of size 1 for each None."""
        return self.moved([1 if axis is None else self.shape[axis] for axis in axes], lambda view: view.picked(axes))

    def broadcast(self, shape: Shape) -> RealFormula:
        missing = len(shape) - len(self.shape)
        require(missing >= 0 and all(own in (1, size) for own, size in zip(self.shape, shape[missing:], strict=True)))
        axes = [axis if own == shape[missing + axis] else None for axis, own in enumerate(self.shape)]
        return self.moved(shape, lambda view: view.picked([*[None] * missing, *axes]))

    def memory_order(self) -> list[int]:
        """Its axes, in the order of the largest tensor that it reads."""
        axes, views = list(range(len(self.shape))), terms.views_in(self.term)
        if not views:
            return axes
        # Of equals, one of our own has its channels last, where an input may not.
        view = max(views, key=lambda view: (math.prod(view.tensor.shape), not view.tensor.is_external))
        return sorted(axes, key=lambda axis: (any(view.steps[axis]), [-abs(step) for step in view.steps[axis]]))


@dataclass(frozen=True, eq=False)
class QuantisedWeights:
    """A dequantised constant. `scale` and `zero` have its rank, and broadcast."""

    codes: NDArray[Any]
    zero: NDArray[Any]
    scale: NDArray[np.float32]

    def real(self) -> NDArray[np.float32]:
        return np.asarray((self.codes.astype(np.int64) - self.zero).astype(np.float32) * self.scale)

    def transposed(self, order: Sequence[int]) -> QuantisedWeights:
        return QuantisedWeights(*(array.transpose(order) for array in (self.codes, self.zero, self.scale)))


@dataclass(frozen=True)
class StoredCodes:
    """Values in memory, which stand for (value - zero) × scale."""

    view: QuantisedView
    zero: int = 0
    scale: float = 1.0

    @property
    def is_codes(self) -> bool:
        return self.view.tensor.kind in RANGES

    @property
    def term(self) -> Term:
        return self.decoded(terms.read(self.view))

    def decoded(self, term: Term) -> Term:
        return terms.apply("mul", terms.shifted(term, -self.zero), self.scale)


class QuantisedReading:
    def __init__(self) -> None:
        self.layers: list[QuantisedLayer] = []
        self.formulas: dict[ir.Value, RealFormula] = {}
        self.constants: dict[ir.Value, QuantisedWeights | NDArray[Any]] = {}
        self.name = ""  # for new layers

    def input(self, value: ir.Value) -> QuantisedTensor:
        tensor = external(value)
        self.formulas[value] = RealFormula(terms.read(QuantisedView.whole(tensor)), tensor.shape)
        return tensor

    def constant(self, value: ir.Value | None) -> QuantisedWeights | NDArray[Any] | None:
        return self.constants[value] if value in self.constants else constant_of(value)

    def real_constant(self, value: ir.Value | None) -> NDArray[Any]:
        if (known := self.constant(value)) is None:
            raise NoMatch
        return known.real() if isinstance(known, QuantisedWeights) else known

    def formula(self, value: ir.Value | None) -> RealFormula:
        if value in self.formulas:
            return self.formulas[value]
        require(value is not None and value.dtype in KINDS)
        return constant_formula(self.real_constant(value))

    def write(self, formula: RealFormula, output: QuantisedView) -> None:
        self.layers.append(QuantisedLayer(self.name, formula.shape, output, formula.term))

    def compute(self, operation: QuantisedOperation, shape: Shape) -> QuantisedView:
        """A layer that gives the operation's bare results."""
        output = QuantisedView.whole(QuantisedTensor(shape, "float32"))
        self.layers.append(QuantisedLayer(self.name, shape, output, RESULT, operation))
        return output

    def keep(self, formula: RealFormula, kind: Kind, order: Sequence[int] | None = None) -> QuantisedView:
        """Write it to a new tensor, with its axes in that order."""
        self.write(formula, view := new_view(formula.shape, kind, formula.memory_order() if order is None else order))
        return view

    def store(self, formula: RealFormula, order: Sequence[int] | None = None) -> StoredCodes:
        """The same, but dequantised codes stay codes."""
        term, kind, zero, scale = encoded(formula.term)
        return StoredCodes(self.keep(RealFormula(term, formula.shape), kind, order), zero, scale)

    def settle(self, value: ir.Value | None, order: Sequence[int] | None = None) -> RealFormula:
        """The value's formula, after storing it if it takes any computing. Later readers then share the tensor."""
        formula = self.formula(value)
        if value is not None and as_stored(formula.term) is None:
            formula = self.formulas[value] = RealFormula(self.store(formula, order).term, formula.shape)
        return formula

    def rows(self, formula: RealFormula) -> StoredCodes:
        """In a tensor of our own, with the last axis contiguous."""
        stored = as_stored(formula.term)
        if stored and _is_our_own(stored) and (formula.shape[-1] == 1 or stored.view.step(-1) == 1):
            return stored
        return self.store(formula, range(len(formula.shape)))

    def image(self, formula: RealFormula, fill: Callable[[StoredCodes], float] | None) -> StoredCodes:
        """As a whole NHWC tensor of our own. `fill` gives the stored value that must lie round it."""
        stored = as_stored(formula.term)
        tensor = stored.view.tensor if stored and _is_our_own(stored) else None
        in_order = {axis: axis for axis, size in enumerate(formula.shape) if size > 1}
        if not (
            stored
            and tensor
            and tensor.shape == formula.shape
            and stored.view.permutation(formula.shape) == in_order
            and (fill is None or tensor.fill in (None, fill(stored)))
        ):
            stored = self.store(formula, range(4))
        if fill is not None:
            stored.view.tensor.fill = fill(stored)
        return replace(stored, view=QuantisedView.whole(stored.view.tensor))


Reader = Callable[[QuantisedReading, ir.Node], RealFormula | QuantisedWeights | NDArray[Any] | list[RealFormula]]
READERS = ReaderTable[Reader]()
reads = READERS.reads


def shape_of(value: ir.Value | None) -> Shape:
    shape = static_shape(value)
    if shape is None or 0 in shape:
        raise NoMatch
    return shape


def external(value: ir.Value) -> QuantisedTensor:
    require(value.dtype in KINDS)
    return QuantisedTensor(shape_of(value), KINDS[value.dtype], is_external=True)


def new_view(shape: Shape, kind: Kind, order: Sequence[int]) -> QuantisedView:
    """Of a new tensor, which has the view's axes in that order."""
    tensor = QuantisedTensor(tuple(shape[axis] for axis in order), kind)
    return QuantisedView.whole(tensor).picked([list(order).index(axis) for axis in range(len(shape))])


def constant_formula(array: NDArray[Any]) -> RealFormula:
    require(array.size)
    if (array == array.flat[0]).all():
        return RealFormula(terms.number(array.flat[0]), array.shape)
    tensor = QuantisedTensor(array.shape, "float32", np.asarray(array, np.float32, order="C"))
    return RealFormula(terms.read(QuantisedView.whole(tensor)), array.shape)


def as_stored(term: Term) -> StoredCodes | None:
    """If the term only reads floats, or reads codes and gives them a zero point and a positive scale."""
    inner, scale = terms.factored(term)
    if (whole := terms.as_shifted_codes(inner)) and 0 < scale < math.inf:
        low, high = RANGES[whole[0].tensor.kind]
        return StoredCodes(whole[0], -whole[1], scale) if low <= -whole[1] <= high else None
    return StoredCodes(term.detail) if term.name == "read" else None


def encoded(term: Term) -> tuple[Term, Kind, int, float]:
    """What to write so as to keep these values, its kind, and the zero point and scale that restore them."""
    if (stored := as_stored(term)) and stored.is_codes:
        lowest = RANGES[stored.view.tensor.kind][0]
        return terms.shifted(terms.read(stored.view), -lowest), "codes", stored.zero - lowest, stored.scale
    return term, "float32", 0, 1.0


def _is_our_own(stored: StoredCodes) -> bool:
    """Operations read a little past their windows, which only the arena allows."""
    return not stored.view.tensor.is_external and stored.view.tensor.values is None
