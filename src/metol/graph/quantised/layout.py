"""Readers of nodes that move values. Most only change views."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
import onnx_ir as ir

from metol.graph.patterns.reading import attribute, constant, require
from metol.graph.quantised.reading import (
    QuantisedReading,
    QuantisedWeights,
    RealFormula,
    StoredCodes,
    encoded,
    new_view,
    reads,
    shape_of,
)
from metol.graph.shuffles import split_and_order
from metol.program.quantised import terms
from metol.program.quantised.views import Kind, QuantisedTensor, QuantisedView, Shape


@reads("Transpose")
def _transpose(reading: QuantisedReading, node: ir.Node) -> RealFormula | QuantisedWeights:
    rank = len(shape_of(node.inputs[0]))
    order = attribute(node, "perm", range(rank)[::-1])
    require(sorted(order) == list(range(rank)))
    if isinstance(weights := reading.constant(node.inputs[0]), QuantisedWeights):
        return weights.transposed(order)
    return reading.formula(node.inputs[0]).picked(order)


@reads("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
def _reshape(reading: QuantisedReading, node: ir.Node) -> RealFormula:
    return reshaped(reading, reading.formula(node.inputs[0]), shape_of(node.outputs[0]))


def reshaped(reading: QuantisedReading, formula: RealFormula, shape: Shape) -> RealFormula:
    """Axes can always be split. If some cannot be merged where they lie, the values go to a new tensor."""
    require(math.prod(shape) == math.prod(formula.shape))
    groups = _matching_axes(formula.shape, shape)
    if not all(_can_merge(view, formula.shape, old) for view in terms.views_in(formula.term) for old, _ in groups):
        order = formula.memory_order()
        placed = sorted(groups, key=lambda group: max(map(order.index, group[0])))
        term, kind, zero, scale = encoded(formula.term)
        tensor = QuantisedTensor(tuple(math.prod(formula.shape[axis] for axis in old) for old, _ in placed), kind)
        view = QuantisedView.whole(tensor).mapped(_splitting(formula.shape, [old for old, _ in placed]))
        reading.write(RealFormula(term, formula.shape), view)
        formula = RealFormula(StoredCodes(view, zero, scale).term, formula.shape)
    merged = formula.picked([old[-1] for old, _ in groups])
    steps = _splitting(shape, [new for _, new in groups])
    return merged.moved(shape, lambda view: view.mapped(steps))


def _matching_axes(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of old and new axes that hold the same values. Axes of size 1 are in none."""
    ends = [list(accumulate(shape, lambda total, size: total * size)) for shape in (old, new)]
    bounds = sorted({1, *(set(ends[0]) & set(ends[1]))})

    def between(side: int, low: int, high: int) -> list[int]:
        return [axis for axis, end in enumerate(ends[side]) if low < end <= high and (old, new)[side][axis] > 1]

    return [(between(0, low, high), between(1, low, high)) for low, high in pairwise(bounds)]


def _can_merge(view: QuantisedView, shape: Shape, axes: list[int]) -> bool:
    return all(
        view.steps[outer] == tuple(step * shape[inner] for step in view.steps[inner]) for outer, inner in pairwise(axes)
    )


def _splitting(shape: Shape, groups: list[list[int]]) -> np.ndarray[tuple[int, int], np.dtype[np.int64]]:
    """The steps of a view with this shape, in something with one axis for each group of its axes."""
    steps = np.zeros((len(shape), len(groups)), np.int64)
    for column, axes in enumerate(groups):
        for place, axis in enumerate(axes):
            steps[axis, column] = math.prod(shape[inner] for inner in axes[place + 1 :])
    return steps


def sliced(formula: RealFormula, kept: Sequence[range]) -> RealFormula:
    require(all(kept))
    steps, start = np.diag([each.step if len(each) > 1 else 1 for each in kept]), [each.start for each in kept]
    return formula.moved([len(each) for each in kept], lambda view: view.mapped(steps, start))


@reads("Slice")
def _slice(reading: QuantisedReading, node: ir.Node) -> RealFormula:
    formula, starts, ends = reading.formula(node.inputs[0]), constant(node, 1).tolist(), constant(node, 2).tolist()
    axes, steps = constant(node, 3, range(len(starts))).tolist(), constant(node, 4, [1] * len(starts)).tolist()
    require(min(steps, default=1) > 0 and len(starts) == len(ends) == len(axes) == len(steps))
    kept = [range(size) for size in formula.shape]
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        kept[axis] = kept[axis][start:end:step]
    return sliced(formula, kept)


@reads("Split")
def _split(reading: QuantisedReading, node: ir.Node) -> list[RealFormula]:
    formula = reading.formula(node.inputs[0])
    axis = attribute(node, "axis", 0) % len(formula.shape)
    edges = [0, *accumulate(shape_of(value)[axis] for value in node.outputs)]
    require(edges[-1] == formula.shape[axis])
    whole = [range(size) for size in formula.shape]
    return [sliced(formula, [*whole[:axis], range(*part), *whole[axis + 1 :]]) for part in pairwise(edges)]


def assembled(
    reading: QuantisedReading, shape: Shape, order: list[int], pieces: list[tuple[RealFormula, Sequence[int]]]
) -> RealFormula:
    """A tensor into which each piece is written at its start. It holds codes if they all have the same steps."""
    codings = [encoded(formula.term) for formula, _ in pieces if formula.term.name != "number"]
    kind: Kind = "float32"
    zero, scale = 0, 1.0
    if len({coding[1:] for coding in codings}) == 1 and codings[0][1] == "codes":
        numbers = [formula.term.detail for formula, _ in pieces if formula.term.name == "number"]
        codes = [number / codings[0][3] + codings[0][2] for number in numbers]
        if all(code.is_integer() and 0 <= code <= 255 for code in codes):
            _, kind, zero, scale = codings[0]
    view = new_view(shape, kind, order)
    for formula, start in pieces:
        term = formula.term
        if kind == "codes":
            term = terms.number(term.detail / scale + zero) if term.name == "number" else encoded(term)[0]
        reading.write(RealFormula(term, formula.shape), view.mapped(np.eye(len(shape), dtype=np.int64), start))
    return RealFormula(StoredCodes(view, zero, scale).term, shape)


@reads("Concat")
def _concatenate(reading: QuantisedReading, node: ir.Node) -> RealFormula:
    shape, formulas = shape_of(node.outputs[0]), [reading.formula(value) for value in node.inputs]
    axis, order = attribute(node, "axis", 0) % len(shape), max(formulas, key=_size).memory_order()
    require(all(len(formula.shape) == len(shape) for formula in formulas))
    require(
        all(
            formula.shape[:axis] + formula.shape[axis + 1 :] == shape[:axis] + shape[axis + 1 :] for formula in formulas
        )
    )
    edges = [0, *accumulate(formula.shape[axis] for formula in formulas)]
    require(edges[-1] == shape[axis])
    starts = [[edge * (each == axis) for each in range(len(shape))] for edge in edges]
    return assembled(reading, shape, order, list(zip(formulas, starts, strict=False)))


def _size(formula: RealFormula) -> int:
    return math.prod(formula.shape)


@reads("Pad")
def _pad(reading: QuantisedReading, node: ir.Node) -> RealFormula:
    formula = reading.formula(node.inputs[0])
    amounts = np.zeros((2, len(formula.shape)), np.int64)
    amounts[:, constant(node, 3, range(len(formula.shape)))] = constant(node, 1).reshape(2, -1)
    require(attribute(node, "mode", "constant") == "constant" and amounts.min() >= 0)
    value = node.inputs[2] if len(node.inputs) > 2 else None
    fill = reading.formula(value) if value else RealFormula(terms.number(0), ())
    require(fill.term.name == "number")
    return padded(reading, formula, amounts[0].tolist(), amounts[1].tolist(), fill)


def padded(
    reading: QuantisedReading, formula: RealFormula, before: Sequence[int], after: Sequence[int], fill: RealFormula
) -> RealFormula:
    shape = tuple(map(sum, zip(before, formula.shape, after, strict=True)))
    pieces: list[tuple[RealFormula, Sequence[int]]] = [(formula, before)]
    for axis, size in enumerate(formula.shape):
        for start, length in ((0, before[axis]), (before[axis] + size, after[axis])):
            if length:
                slab = fill.broadcast((*formula.shape[:axis], length, *shape[axis + 1 :]))
                pieces.append((slab, [*before[:axis], start, *[0] * (len(shape) - axis - 1)]))
    return assembled(reading, shape, formula.memory_order(), pieces)


@reads("DepthToSpace", "SpaceToDepth")
def _shuffle(reading: QuantisedReading, node: ir.Node) -> RealFormula:
    formula, factor = reading.formula(node.inputs[0]), attribute(node, "blocksize", 0)
    require(len(formula.shape) == 4 and factor > 0)
    sizes, order = split_and_order(node.op_type, formula.shape, factor, attribute(node, "mode", "DCR") == "CRD")
    return reshaped(reading, reshaped(reading, formula, sizes).picked(order), shape_of(node.outputs[0]))
