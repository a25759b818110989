"""Lowers convolutions and pooling. A table of the pixels under each window makes padding, strides and batches free."""

import math
from dataclasses import replace

import numpy as np

from metol.cpu.tensor.builder import Buffer, StepBuilder, Tensor
from metol.cpu.tensor.formula import Operand, TensorFormula
from metol.cpu.tensor.kernels.multiplying import block_shape
from metol.cpu.tensor.kernels.window import Windows
from metol.cpu.tensor.kernels.winograd import TensorWinograd, TensorWinograd16
from metol.cpu.tensor.layout import ZEROS, Layout, Runs, check_table, grid
from metol.cpu.tensor.products import LEAST_RUN, add_grouped_product, add_product, packed, takes_sixteen_bits
from metol.cpu.tensor.step import StepTable, TensorStep, Work
from metol.program.operations import Convolution, Indices, Pool, Window
from metol.program.tensor.operations import Dimensions

# Wider windows than this, as pooling may have, are read one result at a time.
_MOST_UNROLLED_COLUMNS, _MOST_UNROLLED_TAPS = 32, 49
_CACHED_BYTES = 1 << 20
# In cycles for a vector, of one thread among two: weights come from main memory, and a plane is transformed.
_FETCH_CYCLES, _TRANSFORM_CYCLES = 8, 4
_LEAST_WINOGRAD_DEPTH = 16


def convolution(builder: StepBuilder, source: Tensor, operation: Convolution, shape: Dimensions) -> Runs:
    operation = _cropped(operation, source.shape[2:], shape[2:])
    weights, window, groups = operation.weights, operation.window, operation.groups
    formula = TensorFormula.of("result" if operation.bias is None else ("add", "result", operation.bias))
    is_depthwise = groups > 1 and weights.shape[:2] == (groups, 1) and window.size[1] <= _MOST_UNROLLED_COLUMNS
    if groups > 1 and not is_depthwise and builder.precision == "exact":
        return _group_by_group(builder, source, operation, shape)
    results = builder.new_runs(shape, 1)
    if is_depthwise:
        taps = np.pad(weights[:, 0], ((0, -groups % builder.target.lanes), (0, 0), (0, 0)))
        step = _windows(builder, builder.whole_rows(source, 1), window, "weighted", results, formula)
        step.weights = taps.reshape(-1, builder.target.lanes, math.prod(window.size)).swapaxes(1, 2).ravel()
    elif groups > 1:
        pixels = _under_windows(builder.whole_rows(source, 1), window, shape[2:])
        inputs = StepTable(pixels.reshape(-1, math.prod(window.size)), source.shape[1])
        add_grouped_product(builder, inputs, weights, results, formula)
    elif tile := _winograd_tile(builder, operation, shape):
        _winograd(builder, builder.whole_rows(source, 1), operation, tile, results, formula)
    else:
        inputs = _runs_under_windows(builder, source, window, shape[2:])
        add_product(builder, inputs, weights, results, formula, may_round=not operation.needs_direct_sums)
    return results


def pool(builder: StepBuilder, source: Tensor, operation: Pool, shape: Dimensions) -> Runs:
    window, formula = operation.window, TensorFormula.of("result")
    pixels, results = builder.whole_rows(source, 1), builder.new_runs(shape, 1)
    if not operation.takes_maximum:
        counts = []
        for axis, size in enumerate(source.shape[2:]):
            first, last = operation.reads(axis, size)
            before, after = window.padding[axis::2] if operation.counts_padding else (0, 0)
            counts.append(last.clip(max=size + after - 1) + 1 - first.clip(-before))
        areas = np.broadcast_to(np.outer(*counts).astype(np.float32)[..., None], (shape[0], *shape[2:], 1))
        formula = TensorFormula.of(("div", "result", Operand(builder.whole_rows(areas, 3).ravel(), is_scalar=True)))
    _windows(builder, pixels, window, "max" if operation.takes_maximum else "sum", results, formula)
    return results


def _cropped(operation: Convolution, source: Dimensions, result: Dimensions) -> Convolution:
    """Without the taps that meet only padding. On an image of one pixel, that is most of the weights."""
    window, kept = operation.window, []
    for axis in (0, 1):
        positions = _positions(window, axis, result[axis])
        kept.append(np.flatnonzero((positions[-1] >= 0) & (positions[0] < source[axis])).tolist())
    down, across = kept
    if not (down and across) or (len(down), len(across)) == window.size:
        return operation
    top, left = (window.padding[axis] - taps[0] * window.dilations[axis] for axis, taps in enumerate(kept))
    window = replace(window, size=(len(down), len(across)), padding=(top, left, *window.padding[2:]))
    weights = operation.weights[:, :, down[0] : down[-1] + 1, across[0] : across[-1] + 1]
    return replace(operation, window=window, weights=weights)


def _group_by_group(builder: StepBuilder, source: Tensor, operation: Convolution, shape: Dimensions) -> Runs:
    runs, parts = builder.runs(source, 1), []
    members, depth = shape[1] // operation.groups, operation.weights.shape[1]
    for group in range(operation.groups):
        own = slice(group * members, (group + 1) * members)
        bias = None if operation.bias is None else operation.bias[own]
        single = replace(operation, weights=operation.weights[own], bias=bias, groups=1)
        channels = runs.taken(1, np.arange(depth) + group * depth).layout
        parts.append(convolution(builder, channels, single, (shape[0], members, *shape[2:])).starts)
    return Runs(np.concatenate(parts, axis=1), 1, members)


def _gathered(pixels: Indices, rows: Indices, columns: Indices, repeats_edge: bool = False) -> Indices:
    """[item, y, x, ...] addresses at [block, tap] positions, as [item, y block, x block, y tap, x tap, ...]."""
    check_table(len(pixels) * rows.size * columns.size * math.prod(pixels.shape[3:]))
    if repeats_edge:
        rows, columns = rows.clip(0, pixels.shape[1] - 1), columns.clip(0, pixels.shape[2] - 1)
    else:
        rows, columns = rows.clip(-1, pixels.shape[1]), columns.clip(-1, pixels.shape[2])
        pixels = np.pad(pixels, [(0, 0), (0, 1), (0, 1)] + [(0, 0)] * (pixels.ndim - 3), constant_values=ZEROS)
    return pixels[:, rows[:, None, :, None], columns[None, :, None, :]]


def _positions(window: Window, axis: int, count: int) -> Indices:
    return grid([count, window.size[axis]], [window.strides[axis], window.dilations[axis]], -window.padding[axis])


def _under_windows(pixels: Indices, window: Window, size: Dimensions) -> Indices:
    return _gathered(pixels, _positions(window, 0, size[0]), _positions(window, 1, size[1]))


def _runs_under_windows(builder: StepBuilder, source: Tensor, window: Window, size: Dimensions) -> StepTable:
    """With few channels, the image is packed and padded so that each row of a window is one run."""
    batch, depth, height, width = source.shape
    count = batch * math.prod(size)
    if depth >= LEAST_RUN or window.size[1] == 1 or window.dilations[1] > 1 or not isinstance(source, Layout):
        runs = builder.runs(source, 1, LEAST_RUN)
        return StepTable(_under_windows(runs.rows, window, size).reshape(count, -1), runs.length)
    row = (window.padding[1] + width + window.padding[3]) * depth
    start = builder.allocate(Buffer(batch * height * row, is_private=True))
    builder.copy(source, start + window.padding[1] * depth, (height * row, 1, row, depth))
    corners = grid([batch, height, size[1]], [height * row, row, window.strides[1] * depth], start)
    table = _gathered(corners, _positions(window, 0, size[0]), np.arange(size[1])[:, None])
    return StepTable(table.reshape(count, -1), window.size[1] * depth)


def _windows(
    builder: StepBuilder, pixels: Indices, window: Window, kind: str, results: Runs, formula: TensorFormula
) -> TensorStep:
    """Adds the step, and returns it."""
    (_, height, width, _), channels = results.rows.shape, results.length
    target, taps, is_unrolled = builder.target, math.prod(window.size), window.size[1] <= _MOST_UNROLLED_COLUMNS
    wide = min(width, min(range(8, 3, -1), key=lambda count: -(-width // count) * (count + 1))) if is_unrolled else 1
    overlaps = window.strides[0] == window.dilations[0] == 1 < window.size[0]
    high = 2 if overlaps and height > 1 and taps <= _MOST_UNROLLED_TAPS and target.registers == 32 else 1
    (ys, down), (xs, across) = _blocks(window, 0, height, high), _blocks(window, 1, width, wide)
    table = _gathered(pixels, ys, xs, repeats_edge=kind == "max")
    if not is_unrolled:
        down, across = (tuple(range(taps)),), ((0,),)
    prefetches = is_unrolled and 4 * pixels.size * channels > _CACHED_BYTES
    kernel = Windows(target=target, kind=kind, down=down, across=across, prefetches=prefetches)
    order = _in_tiles(results, high, wide)
    work = Work(len(order) // (high * wide), len(order) * target.vectors(channels) * (6 + taps / 2))
    outputs, tables = results.rows.ravel(), (StepTable(table, channels),)
    builder.steps.append(TensorStep(builder.name, kernel, work, outputs, channels, formula, order, tables))
    return builder.steps[-1]


def _blocks(window: Window, axis: int, count: int, together: int) -> tuple[Indices, tuple[tuple[int, ...], ...]]:
    """The positions that each block of results reads along an axis, and which of those each of its results reads."""
    offsets = grid([together, window.size[axis]], [window.strides[axis], window.dilations[axis]])
    distinct = np.unique(offsets)
    positions = np.arange(0, count, together)[:, None] * window.strides[axis] - window.padding[axis] + distinct
    return positions, tuple(map(tuple, np.searchsorted(distinct, offsets).tolist()))


def _in_tiles(results: Runs, high: int, wide: int) -> Indices:
    """An image's pixels, tile by tile, with -1 for those that overhang."""
    batch, height, width, _ = results.rows.shape
    numbers = np.arange(batch * height * width).reshape(batch, height, width) + 1
    ys, xs = grid([-(-height // high), high], [high, 1]), grid([-(-width // wide), wide], [wide, 1])
    return _gathered(numbers, ys, xs).ravel() - 1


def _winograd_tile(builder: StepBuilder, operation: Convolution, shape: Dimensions) -> int | None:
    """Larger tiles save multiplications, but overhang further and have more weights to fetch."""
    window, (channels, depth) = operation.window, operation.weights.shape[:2]
    if (window.size, window.strides, window.dilations) != ((3, 3), (1, 1), (1, 1)):
        return None
    if builder.precision == "exact" or operation.needs_direct_sums or depth < _LEAST_WINOGRAD_DEPTH:
        return None
    vectors = builder.target.vectors(channels)

    def cycles(tile: int | None) -> float:
        planes = 9 if tile is None else (tile + 2) ** 2
        tiles = shape[0] * math.prod(-(-side // (tile or 1)) for side in shape[2:])
        transforms = 0 if tile is None else tiles * (builder.target.vectors(depth) + vectors) * _TRANSFORM_CYCLES
        fetching = _FETCH_CYCLES * builder.target.lanes / 16
        return float(planes * (depth * vectors * math.hypot(tiles / 2, fetching) + transforms))

    return min((None, 2, 4), key=cycles)


def _winograd(
    builder: StepBuilder, pixels: Indices, operation: Convolution, tile: int, results: Runs, formula: TensorFormula
) -> None:
    weights, (channels, depth), size = operation.weights, operation.weights.shape[:2], results.rows.shape[1:3]
    corners = [np.arange(0, side, tile)[:, None] for side in size]
    ys, xs = (each + np.arange(tile + 2) - operation.window.padding[axis] for axis, each in enumerate(corners))
    table = _gathered(pixels, ys, xs).reshape(-1, (tile + 2) ** 2)
    order = _in_tiles(results, tile, tile)
    rows, vectors = block_shape(builder.target, len(table), channels)
    make = TensorWinograd16 if takes_sixteen_bits(builder, weights, depth, channels) else TensorWinograd
    kernel = make(target=builder.target, tile=tile, depth=depth, channels=channels, rows=min(rows, 8), vectors=vectors)
    blocks = -(-len(table) // kernel.rows)
    kernel = replace(kernel, blocks=min(blocks, kernel.best_blocks))
    cycles = table.size * builder.target.vectors(channels) * (depth / 2 + 2 * _TRANSFORM_CYCLES)
    work = Work(blocks, cycles, kernel.panels, kernel.levels * kernel.panel_width, kernel.blocks, kernel.fewest_blocks)
    step = TensorStep(
        builder.name, kernel, work, results.rows.ravel(), channels, formula, order, (StepTable(table, depth),)
    )
    step.sizes = (len(table),)
    step.weights = packed(weights, (make, tile, kernel.panel_width), lambda: kernel.pack(weights))
    builder.steps.append(step)
    builder.spreads_non_finite = True
