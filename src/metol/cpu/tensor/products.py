"""Lowers matrix products, which is also what most convolutions become."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import replace
from weakref import WeakValueDictionary

import numpy as np

from metol.cpu.executable import aligned
from metol.cpu.kernels.rounding import GREATEST_DEPTH
from metol.cpu.tensor.builder import StepBuilder, Tensor, reshaped
from metol.cpu.tensor.formula import TensorFormula
from metol.cpu.tensor.kernels.multiplying import block_shape
from metol.cpu.tensor.kernels.product import Product, Product16
from metol.cpu.tensor.layout import Layout, Runs
from metol.cpu.tensor.step import StepTable, TensorStep, Work
from metol.program.operations import Indices
from metol.program.tensor.operations import Dimensions, Floats

# With shorter runs, a product spends its time on their addresses.
LEAST_RUN = 8
# A task reads its rows once for each panel of weights, so they should stay in the second-level cache.
_TASK_BYTES = 256 << 10
# So must two panels, of which one is being fetched. Much deeper ones are taken in parts of this size.
_PANEL_BYTES = 128 << 10
_PRODUCTS_PER_ROUNDING = 24

# Plans for several input shapes share their packed weights.
_packed: WeakValueDictionary[tuple[object, ...], Floats] = WeakValueDictionary()


def packed(weights: Floats, form: object, pack: Callable[[], Floats]) -> Floats:
    """What `pack` makes of these weights. `form` must name all else that decides it."""
    stored = weights.T if weights.flags.f_contiguous else np.ascontiguousarray(weights)
    key = form, weights.shape, weights.flags.f_contiguous, hashlib.sha256(stored.data).digest()
    result = _packed.get(key)
    if result is None:
        result = _packed[key] = aligned(pack())
    return result


def takes_sixteen_bits(builder: StepBuilder, weights: Floats, depth: int, channels: int) -> bool:
    """Each product gains a little. Each input has to be rounded, and each result scaled back."""
    if builder.precision != "fast" or not builder.target.pair_product or depth > GREATEST_DEPTH:
        return False
    return depth * channels >= _PRODUCTS_PER_ROUNDING * (depth + channels) and bool(np.isfinite(weights).all())


def matrix_product(builder: StepBuilder, left: Tensor, right: Tensor, shape: Dimensions) -> Runs:
    if isinstance(right, Layout) or right.size > math.prod(right.shape[-2:]):
        return _product_of_tensors(builder, left, right, shape)
    matrix, last = right.reshape(right.shape[-2:]), len(left.shape) - 1
    if isinstance(left, Layout) and left.direction[0] == last and left.inner > 1 and left.direction[2] >= LEAST_RUN:
        # A flattened image: the weights are put in its order.
        length = left.direction[2]
        rows = left.shortened(length).starts.reshape(-1, len(matrix) // length)
        matrix = matrix.reshape(-1, length, left.inner, shape[-1]).swapaxes(1, 2).reshape(matrix.shape)
    else:
        runs = builder.runs(left, last, LEAST_RUN)
        rows, length = runs.rows.reshape(-1, runs.rows.shape[-1]), runs.length
    results = builder.new_runs(shape, len(shape) - 1)
    add_product(builder, StepTable(rows, length), matrix, results, TensorFormula.of("result"))
    return results


def add_product(
    builder: StepBuilder,
    inputs: StepTable,
    weights: Floats,
    results: Runs,
    formula: TensorFormula,
    may_round: bool = True,
) -> None:
    """[row, run] inputs times weights that are [depth, channel], or else [channel, depth, height, width]."""
    (count, taps), channels = inputs.addresses.shape, results.length
    depth, (rows, vectors) = taps * inputs.length, block_shape(builder.target, count, channels)
    kernel = _kernel(builder, rows, vectors, inputs.length, channels)
    if may_round and takes_sixteen_bits(builder, weights, depth, channels):
        kernel = Product16(**vars(replace(kernel, rows=min(rows, 8))), depth=depth, is_gathered=taps > 1)
    elif 4 * depth * kernel.panel_width > 3 * _PANEL_BYTES and count > rows:
        levels = _PANEL_BYTES // (4 * kernel.panel_width)
        length = next(size for size in range(min(levels, inputs.length), 0, -1) if inputs.length % size == 0)
        if length >= min(inputs.length, levels // 8):
            inputs = StepTable(Runs(inputs.addresses, 1, inputs.length).shortened(length).starts, length)
            kernel = replace(_kernel(builder, rows, vectors, length, channels), runs_at_once=levels // length)

    def pack() -> Floats:
        return kernel.pack(weights.transpose(2, 3, 1, 0).reshape(depth, -1) if weights.ndim == 4 else weights)

    step = _step(builder, kernel, inputs, results, formula)
    step.weights = packed(weights, (type(kernel), kernel.panel_width), pack)
    builder.steps.append(step)


def add_grouped_product(
    builder: StepBuilder, inputs: StepTable, weights: Floats, results: Runs, formula: TensorFormula
) -> None:
    """Each panel of results reads only its groups' channels. Where it has several groups, most weights are zeros."""
    (channels, depth), lanes = weights.shape[:2], builder.target.lanes
    members = channels * depth // inputs.length
    widest = members // lanes if members % lanes == 0 else 1
    rows, vectors = block_shape(builder.target, len(inputs.addresses), widest * lanes, is_exact=True)
    width = vectors * lanes
    firsts = np.arange(0, channels, width)
    starts, stops = firsts // members * depth, (np.minimum(firsts + width, channels) - 1) // members * depth + depth
    span = int((stops - starts).max())
    starts = np.minimum(starts, inputs.length - span)
    kernel = replace(_kernel(builder, rows, vectors, span, channels), is_grouped=True)

    def pack() -> Floats:
        spread, channel = np.zeros((channels, span, *weights.shape[2:]), np.float32), np.arange(channels)[:, None]
        spread[channel, channel // members * depth - starts[channel // width] + np.arange(depth)] = weights
        return kernel.pack(spread.transpose(2, 3, 1, 0).reshape(-1, channels))

    step = _step(builder, kernel, StepTable(inputs.addresses, span), results, formula)
    step.tables = (step.tables[0]._replace(length=inputs.length),)
    step.sizes += tuple(starts.tolist())
    step.weights = packed(weights, ("grouped", width, members), pack)
    builder.steps.append(step)
    builder.spreads_non_finite |= span > depth


def _product_of_tensors(builder: StepBuilder, left: Tensor, right: Tensor, shape: Dimensions) -> Runs:
    """The second factor is read where it lies, if its rows are evenly spaced."""
    left, right = (reshaped(each, (1,) * (len(shape) - len(each.shape)) + each.shape) for each in (left, right))
    last, (count, channels) = len(shape) - 1, shape[-2:]
    runs, levels = builder.runs(left, last, LEAST_RUN), builder.whole_rows(right, last)
    steps = np.diff(levels)
    if steps.size and not (0 <= steps.min() == steps.max() <= builder.pitch(math.prod(right.shape))):
        levels = builder.copied(right, last).rows[..., 0]
    pitch = int(np.diff(levels).max(initial=0))
    inputs = np.broadcast_to(runs.rows, (*shape[:-1], runs.rows.shape[-1])).reshape(-1, runs.rows.shape[-1])
    rows, vectors = block_shape(builder.target, count, channels)
    kernel = replace(_kernel(builder, rows, vectors, runs.length, channels), is_packed=False)
    results = builder.new_runs(shape, last)
    step = _step(builder, kernel, StepTable(inputs, runs.length), results, TensorFormula.of("result"), count)
    matrices = np.broadcast_to(levels[..., 0], shape[:-2]).ravel().repeat(-(-count // rows))
    step.tables += (StepTable(matrices, pitch * (levels.shape[-1] - 1) + channels),)
    step.sizes += (pitch,)
    builder.steps.append(step)
    return results


def _kernel(builder: StepBuilder, rows: int, vectors: int, length: int, channels: int) -> Product:
    unrolled = next(count for count in (4, 3, 2, 1) if length % count == 0)
    is_ragged = builder.target.vectors(channels) % vectors != 0
    return Product(target=builder.target, rows=rows, vectors=vectors, unrolled=unrolled, is_ragged=is_ragged)


def _step(
    builder: StepBuilder,
    kernel: Product,
    inputs: StepTable,
    results: Runs,
    formula: TensorFormula,
    matrix_rows: int | None = None,
) -> TensorStep:
    (count, taps), channels = inputs.addresses.shape, results.length
    order = in_blocks(np.arange(count).reshape(-1, matrix_rows or count), kernel.rows)
    blocks, panels, depth = len(order), -(-channels // kernel.panel_width), taps * inputs.length
    work = Work(
        blocks,
        blocks * panels * kernel.rows * kernel.vectors * (depth / 2 + 4),
        panels,
        column_floats=kernel.panel_width * kernel.levels(depth),
        most_units=kernel.most_blocks or max(kernel.FEWEST_ROWS, _TASK_BYTES // (4 * depth)) // kernel.rows,
        fewest_units=min(kernel.FEWEST_ROWS, channels // 4) // kernel.rows,
    )
    table = StepTable(inputs.addresses[order].swapaxes(1, 2), inputs.length)
    outputs, sizes = results.rows.ravel(), (taps, inputs.length)
    return TensorStep(builder.name, kernel, work, outputs, channels, formula, order.ravel(), (table,), sizes)


def in_blocks(items: Indices, size: int) -> Indices:
    """The last axis in [block, size], filled up with -1."""
    filling = np.full((*items.shape[:-1], -items.shape[-1] % size), -1)
    return np.concatenate([items, filling], axis=-1).reshape(-1, size)
