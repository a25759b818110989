"""Readers of pooling, reductions and softmax."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import onnx_ir as ir

from metol.graph.patterns.reading import attribute, constant, require
from metol.graph.patterns.windows import window_of
from metol.graph.quantised.reading import (
    QuantisedReading,
    RealFormula,
    StoredCodes,
    as_stored,
    constant_formula,
    reads,
    shape_of,
)
from metol.graph.quantised.windows import channels_first, channels_last, overhangs, sliding
from metol.program.operations import Sliding, Window
from metol.program.quantised import terms
from metol.program.quantised.layers import Reduction
from metol.program.quantised.terms import Term
from metol.program.quantised.views import Shape

Function = Literal["add", "max", "min"]
_FUNCTIONS: dict[str, Function] = {
    **dict.fromkeys(("ReduceMean", "ReduceSum", "GlobalAveragePool"), "add"),
    **dict.fromkeys(("ReduceMax", "GlobalMaxPool"), "max"),
    "ReduceMin": "min",
}
# Past these counts, a sum of codes could overflow, and the rounding errors of a sum of floats could show.
_MOST_CODES, _MOST_FLOATS = 1 << 23, 1 << 15


def _combined(
    reading: QuantisedReading, source: StoredCodes, operation: Reduction, shape: Shape, divisor: int = 1
) -> Term:
    count, result = math.prod(operation.window), terms.read(reading.compute(operation, shape))
    if operation.function != "add":
        return source.decoded(result)
    require(count <= (_MOST_CODES if source.is_codes else _MOST_FLOATS))
    return terms.apply("mul", terms.shifted(result, -source.zero * count), source.scale / divisor)


def reduced(
    reading: QuantisedReading, formula: RealFormula, axes: Sequence[int], function: Function, divisor: int = 1
) -> RealFormula:
    """The axes stay, with size 1."""
    source = as_stored(formula.term) or reading.store(formula)
    order = RealFormula(source.term, formula.shape).memory_order()
    kept, gone = [axis for axis in order if axis not in axes], [axis for axis in order if axis in axes]
    shape, window = (tuple(formula.shape[axis] for axis in part) for part in (kept, gone))
    term = _combined(reading, source, Reduction(source.view.picked(kept + gone), window, function), shape, divisor)
    return RealFormula(term, shape).picked([kept.index(axis) if axis in kept else None for axis in range(len(order))])


@reads(*_FUNCTIONS)
def _reduce(reading: QuantisedReading, node: ir.Node) -> RealFormula:
    require(node.outputs[0].dtype == ir.DataType.FLOAT)
    formula = reading.settle(node.inputs[0])
    rank = len(formula.shape)
    listed = range(2, rank) if "Global" in node.op_type else constant(node, 1, attribute(node, "axes", ())).tolist()
    require(rank and (listed or not attribute(node, "noop_with_empty_axes", 0)))
    axes = {int(axis) % rank for axis in listed or range(rank)}
    is_mean = node.op_type in ("ReduceMean", "GlobalAveragePool")
    divisor = math.prod(formula.shape[axis] for axis in axes) if is_mean else 1
    result = reduced(reading, formula, sorted(axes), _FUNCTIONS[node.op_type], divisor)
    return (
        result if attribute(node, "keepdims", 1) else result.picked([each for each in range(rank) if each not in axes])
    )


def _stored(reading: QuantisedReading, term: Term, like: RealFormula) -> RealFormula:
    return RealFormula(reading.store(RealFormula(term, like.shape)).term, like.shape)


@reads("Softmax")
def _softmax(reading: QuantisedReading, node: ir.Node) -> RealFormula:
    logits, is_old = reading.settle(node.inputs[0]), node.graph is None or node.graph.opset_imports.get("", 0) < 13
    require(logits.shape)
    axis = attribute(node, "axis", 1 if is_old else -1) % len(logits.shape)
    axes = range(axis, len(logits.shape)) if is_old else [axis]
    highest = reduced(reading, logits, axes, "max").broadcast(logits.shape)
    powers = _stored(reading, terms.apply("exp_of_negative", terms.apply("sub", logits.term, highest.term)), logits)
    total = reduced(reading, powers, axes, "add")
    share = _stored(reading, terms.apply("div", 1.0, total.term), total).broadcast(logits.shape)
    return RealFormula(terms.apply("mul", powers.term, share.term), logits.shape)


@reads("LayerNormalization")
def _layer_norm(reading: QuantisedReading, node: ir.Node) -> RealFormula:
    data = reading.settle(node.inputs[0])
    require(len(node.outputs) == 1 and data.shape)
    axes = range(attribute(node, "axis", -1) % len(data.shape), len(data.shape))
    count = math.prod(data.shape[axes.start :])
    mean = reduced(reading, data, axes, "add", count)
    centred = terms.apply("sub", data.term, _stored(reading, mean.term, mean).broadcast(data.shape).term)
    variance = reduced(reading, RealFormula(terms.apply("mul", centred, centred), data.shape), axes, "add", count)
    spread = terms.apply("sqrt", terms.apply("add", variance.term, attribute(node, "epsilon", 1e-5)))
    term = terms.apply(
        "mul", centred, _stored(reading, terms.apply("div", 1.0, spread), mean).broadcast(data.shape).term
    )
    for function, value in zip(("mul", "add"), node.inputs[1:], strict=False):
        term = terms.apply(function, term, reading.formula(value).broadcast(data.shape).term) if value else term
    return RealFormula(term, data.shape)


@reads("MaxPool", "AveragePool")
def _pool(reading: QuantisedReading, node: ir.Node) -> RealFormula:
    rank, is_maximum = len(shape_of(node.inputs[0])), node.op_type == "MaxPool"
    require(rank in (3, 4) and len(node.outputs) == 1)
    window = window_of(node, attribute(node, "kernel_shape", ()), rank - 2)
    require(all(amount < window.size[side % 2] for side, amount in enumerate(window.padding)))
    image = channels_last(reading.settle(node.inputs[0], (0, *range(2, rank), 1)))
    batch, height, width, channels = image.shape
    shape = (batch, Sliding(window).size(0, height), Sliding(window).size(1, width), channels)
    require(min(shape) > 0)
    counts_padding = bool(attribute(node, "count_include_pad", 0))
    counts = np.outer(*(_counts(window, axis, image.shape[1 + axis], counts_padding) for axis in (0, 1)))
    require(counts.min() > 0)

    def fill(stored: StoredCodes) -> float:
        return stored.zero if not is_maximum else 0 if stored.is_codes else -math.inf

    source = reading.image(image, fill if overhangs(window, image.shape, shape) else None)
    operation = Reduction(sliding(source.view, window, False), window.size, "max" if is_maximum else "add")
    if is_maximum or counts.min() == counts.max():
        return channels_first(RealFormula(_combined(reading, source, operation, shape, counts.item(0)), shape), rank)
    shares = constant_formula(1 / counts[:, :, None]).broadcast(shape).term
    return channels_first(
        RealFormula(terms.apply("mul", _combined(reading, source, operation, shape), shares), shape), rank
    )


def _counts(window: Window, axis: int, size: int, counts_padding: bool) -> np.ndarray[tuple[int], np.dtype[np.int64]]:
    """How many of the window's taps count, at each of its positions along an axis."""
    starts = Sliding(window).reads(axis, size)[0]
    low, high = (-window.padding[axis], size + window.padding[axis + 2]) if counts_padding else (0, size)
    first, stop = (np.clip(-((starts - edge) // window.dilations[axis]), 0, window.size[axis]) for edge in (low, high))
    return np.asarray(stop - first)
