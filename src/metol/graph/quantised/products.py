"""Readers of convolutions and matrix products."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from metol.graph.patterns.reading import NoMatch, attribute, require
from metol.graph.patterns.windows import window_of
from metol.graph.quantised.dynamic_range import RoundedData, as_codes, rounded_data
from metol.graph.quantised.layout import padded, reshaped, sliced
from metol.graph.quantised.marks import marked_scale
from metol.graph.quantised.reading import (
    QuantisedReading,
    QuantisedWeights,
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
from metol.program.quantised.layers import QuantisedDepthwise, QuantisedProduct
from metol.program.quantised.views import Shape

# The depthwise kernel unrolls a row of its window.
_WIDEST_DEPTHWISE = 32


@dataclass(frozen=True, eq=False)
class _Filters:
    """Weights with the results' axis first. If they are integers, each result has a scale."""

    values: NDArray[Any]
    scale: NDArray[np.float32] | None

    def largest_sum(self) -> int:
        return 255 * int(np.abs(self.values).reshape(len(self.values), -1).sum(axis=1, dtype=np.int64).max())

    def unscaled(self) -> "_Filters":
        return _Filters(self.values, np.ones(len(self.values), np.float32))

    def real(self) -> NDArray[np.float32]:
        if self.scale is None:
            return self.values
        return np.asarray(self.values * self.scale.reshape(-1, *[1] * (self.values.ndim - 1)), np.float32)


def _filters(reading: QuantisedReading, value: ir.Value | None, order: tuple[int, ...]) -> _Filters:
    require(value is not None and value.dtype == ir.DataType.FLOAT and len(shape_of(value)) == len(order))
    weights = reading.constant(value)
    if isinstance(weights, QuantisedWeights) and weights.codes.itemsize == 1:
        weights = weights.transposed(order)
        if weights.scale.size == len(weights.scale):
            centred = weights.codes.astype(np.int16, order="C") - weights.zero.astype(np.int16)
            return _Filters(centred, np.broadcast_to(weights.scale.ravel(), len(centred)))
    real, scale = reading.real_constant(value), marked_scale(value)
    if scale is not None and (scale > 0).all() and scale.transpose(order).size == len(scale.transpose(order)):
        codes = np.rint(real / scale)
        if codes.min() >= -128 and codes.max() <= 127 and np.array_equal(codes * scale, real):
            integers = codes.transpose(order).astype(np.int16, order="C")
            return _Filters(integers, np.broadcast_to(scale.ravel(), len(integers)))
    return _Filters(real.transpose(order), None)


def _bias(reading: QuantisedReading, node: ir.Node, channels: int) -> QuantisedWeights | NDArray[Any]:
    if len(node.inputs) < 3 or node.inputs[2] is None:
        return np.zeros(channels, np.float32)
    require(shape_of(node.inputs[2]) in ((channels,), (1, channels)))
    if (bias := reading.constant(node.inputs[2])) is None:
        raise NoMatch
    return bias


def _real(bias: QuantisedWeights | NDArray[Any]) -> NDArray[np.float32]:
    return (bias.real() if isinstance(bias, QuantisedWeights) else bias).ravel()


def _weighted_sums(
    reading: QuantisedReading,
    source: StoredCodes,
    shape: Shape,
    filters: _Filters,
    bias: QuantisedWeights | NDArray[Any],
    groups: int | None,
) -> RealFormula:
    """`source` has the windows in its view. Without `groups`, each channel has its own filter."""
    real_bias = _real(bias)
    window = filters.values.shape[1:]

    def sums_with(weights: NDArray[Any], start: NDArray[Any]) -> terms.Term:
        if groups is None:
            return terms.read(reading.compute(QuantisedDepthwise(source.view, window, weights, start), shape))
        return terms.read(reading.compute(QuantisedProduct(source.view, window, weights, start, groups), shape))

    if not source.is_codes:
        return RealFormula(sums_with(filters.real(), real_bias), shape)
    assert filters.scale is not None
    scale = np.float32(source.scale) * filters.scale
    totals = filters.values.reshape(len(scale), -1).sum(axis=1, dtype=np.int64)
    start = -source.zero * totals
    if isinstance(bias, QuantisedWeights) and np.allclose(bias.scale.ravel(), scale, rtol=1e-6, atol=0):
        codes = (bias.codes.astype(np.int64) - bias.zero).ravel()
        # One that could overflow the sums is added to them afterwards.
        if np.abs(codes).max() + filters.largest_sum() < 2**31:
            start, real_bias = start + codes, np.zeros_like(real_bias)
    scales, biases = (constant_formula(array).broadcast(shape).term for array in (scale, real_bias))
    return RealFormula(terms.apply("add", terms.apply("mul", sums_with(filters.values, start), scales), biases), shape)


def _check_suits(formula: RealFormula, filters: _Filters) -> None:
    """Codes are multiplied only by integers, and only if no sum can overflow."""
    if (stored := as_stored(formula.term)) and stored.is_codes:
        require(filters.scale is not None and filters.largest_sum() < 2**31)


def _rounded(reading: QuantisedReading, node: ir.Node, filters: _Filters, order: tuple[int, ...]) -> RoundedData | None:
    """The codes of a dynamic-range product's data, if a window has only one range."""
    with suppress(NoMatch):
        data = rounded_data(reading, node.inputs[0], order) if filters.scale is not None else None
        return data if data and data.step.shape[-1] == 1 else None
    return None


def _with_range(sums: RealFormula, data: RoundedData, filters: _Filters, bias: NDArray[np.float32]) -> RealFormula:
    """From sums of the bare codes."""
    assert filters.scale is not None
    totals = filters.values.reshape(len(bias), -1).sum(axis=1, dtype=np.int64)
    each = [data.zero, data.step, *map(constant_formula, (-totals, filters.scale, bias))]
    zero, step, per_zero, scales, biases = (formula.broadcast(sums.shape).term for formula in each)
    centred = terms.apply("add", terms.apply("mul", zero, per_zero), sums.term)
    return RealFormula(
        terms.apply("add", terms.apply("mul", terms.apply("mul", centred, step), scales), biases), sums.shape
    )


def convolved(
    reading: QuantisedReading,
    image: RealFormula,
    window: Window,
    filters: _Filters,
    bias: QuantisedWeights | NDArray[Any],
    groups: int,
) -> RealFormula:
    """All with channels last."""
    channels, (batch, height, width, depth) = len(filters.values), image.shape
    require(groups > 0 and filters.values.shape[-1] * groups == depth and channels % groups == 0)
    shape = (batch, Sliding(window).size(0, height), Sliding(window).size(1, width), channels)
    require(min(shape) > 0)
    _check_suits(image, filters)
    is_depthwise = groups == depth > 1
    if is_depthwise:
        require(window.size[1] <= _WIDEST_DEPTHWISE)
        repeated = image.picked((0, 1, 2, 3, None)).broadcast((*image.shape, channels // depth))
        image = image if channels == depth else reshaped(reading, repeated, (batch, height, width, channels))
        filters = replace(filters, values=filters.values[..., 0])
    source = reading.image(image, (lambda stored: stored.zero) if overhangs(window, image.shape, shape) else None)
    source = replace(source, view=sliding(source.view, window, not is_depthwise))
    return _weighted_sums(reading, source, shape, filters, bias, None if is_depthwise else groups)


@reads("Conv")
def _convolution(reading: QuantisedReading, node: ir.Node) -> RealFormula:
    rank = len(shape_of(node.inputs[0]))
    require(rank in (3, 4))
    order = (0, *range(2, rank), 1)
    filters = _filters(reading, node.inputs[1], order)
    window = replace(window_of(node, filters.values.shape[1:-1], rank - 2), rounds_up=False)
    filters = replace(filters, values=filters.values.reshape(len(filters.values), *window.size, -1))
    bias, groups = _bias(reading, node, len(filters.values)), attribute(node, "group", 1)
    data = _rounded(reading, node, filters, order) if rank == 4 and groups == 1 else None
    if data and (data.step.shape[1:3] == (1, 1) or window == Window()):
        # The zero point is known only at run time, so a layer writes the padding.
        before, after, codes = (0, *window.padding[:2], 0), (0, *window.padding[2:], 0), data.codes
        codes = padded(reading, codes, before, after, as_codes(reading, data.zero)) if any(window.padding) else codes
        no_bias = np.zeros(len(filters.values), np.float32)
        sums = convolved(reading, codes, replace(window, padding=(0, 0, 0, 0)), filters.unscaled(), no_bias, 1)
        return channels_first(_with_range(sums, data, filters, _real(bias)), rank)
    image = channels_last(reading.settle(node.inputs[0], order))
    return channels_first(convolved(reading, image, window, filters, bias, groups), rank)


@reads("ConvTranspose")
def _transposed_convolution(reading: QuantisedReading, node: ir.Node) -> RealFormula:
    """One convolution gives all the pixels between two of the source's, as channels that are then spread out."""
    filters = _filters(reading, node.inputs[1], (1, 2, 3, 0))
    channels, *size, depth = filters.values.shape
    window, result = window_of(node, size), shape_of(node.outputs[0])
    require(window.dilations == (1, 1) and attribute(node, "group", 1) == 1 and "output_shape" not in node.attributes)
    image = channels_last(reading.settle(node.inputs[0], (0, 2, 3, 1)))
    (down, across), (top, left) = window.strides, window.padding[:2]
    rows, columns = -(-size[0] // down), -(-size[1] // across)
    values = np.pad(filters.values, ((0, 0), (0, rows * down - size[0]), (0, columns * across - size[1]), (0, 0)))
    values = values.reshape(channels, rows, down, columns, across, depth)[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5)
    scale = None if filters.scale is None else np.tile(filters.scale, down * across)
    bottom = max(-(-(top + result[2]) // down) - image.shape[1], 0)
    right = max(-(-(left + result[3]) // across) - image.shape[2], 0)
    bias = np.tile(_real(_bias(reading, node, channels)), down * across)
    phases = convolved(
        reading,
        image,
        Window((rows, columns), padding=(rows - 1, columns - 1, bottom, right)),
        _Filters(values.reshape(-1, rows, columns, depth), scale),
        bias,
        1,
    )
    batch, height, width, _ = phases.shape
    phases = RealFormula(reading.store(phases).term, phases.shape)
    spread = reshaped(reading, phases, (batch, height, width, down, across, channels)).picked((0, 1, 3, 2, 4, 5))
    full = reshaped(reading, spread, (batch, height * down, width * across, channels))
    kept = [range(batch), range(top, top + result[2]), range(left, left + result[3]), range(channels)]
    return channels_first(sliced(full, kept), 4)


@reads("Gemm", "MatMul")
def _matrix_product(reading: QuantisedReading, node: ir.Node) -> RealFormula:
    require(attribute(node, "alpha", 1) == attribute(node, "beta", 1) == 1)
    filters = _filters(reading, node.inputs[1], (0, 1) if attribute(node, "transB", 0) else (1, 0))
    bias, axes = _bias(reading, node, len(filters.values)), tuple(range(len(shape_of(node.inputs[0]))))
    order = axes[::-1] if attribute(node, "transA", 0) else axes
    if data := _rounded(reading, node, filters, order):
        sums = _multiplied(reading, data.codes, filters.unscaled(), np.zeros(len(filters.values), np.float32))
        return _with_range(sums, data, filters, _real(bias))
    return _multiplied(reading, reading.settle(node.inputs[0], order).picked(order), filters, bias)


def _multiplied(
    reading: QuantisedReading, rows: RealFormula, filters: _Filters, bias: QuantisedWeights | NDArray[Any]
) -> RealFormula:
    require(rows.shape and rows.shape[-1] == filters.values.shape[1])
    _check_suits(rows, filters)
    source, rank = reading.rows(rows), len(rows.shape)
    view = source.view.picked([*range(rank - 1), None, rank - 1])
    shape = (*rows.shape[:-1], len(filters.values))
    return _weighted_sums(reading, replace(source, view=view), shape, filters, bias, 1)
