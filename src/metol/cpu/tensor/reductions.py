"""Lowers reductions, resampling, softmax and layer norm."""

import math

import numpy as np

from metol.cpu.tensor.builder import StepBuilder, Tensor
from metol.cpu.tensor.formula import TensorFormula
from metol.cpu.tensor.kernels.rows import NormaliseKernel, RowReduction, SoftmaxKernel
from metol.cpu.tensor.kernels.window import Combination
from metol.cpu.tensor.layout import Runs
from metol.cpu.tensor.step import StepTable, TensorStep, Work
from metol.program.operations import Indices
from metol.program.tensor import operations as ops
from metol.program.tensor.operations import Dimensions, Floats

# More rows than this are summed one axis at a time, which shares the work and rounds less.
_MOST_AT_ONCE = 256


def normalised(builder: StepBuilder, source: Tensor, operation: ops.Softmax | ops.Normalise) -> Runs:
    axis, target = len(source.shape) - 1, builder.target
    rows, results = builder.whole_rows(source, axis).ravel(), builder.new_runs(source.shape, axis)
    is_softmax = isinstance(operation, ops.Softmax)
    kernel = (
        SoftmaxKernel(target=target)
        if isinstance(operation, ops.Softmax)
        else NormaliseKernel(operation.epsilon, target=target)
    )
    work = Work(len(rows), len(rows) * (60 + target.vectors(results.length) * (16 if is_softmax else 5)))
    tables = (StepTable(rows, results.length),)
    builder.steps.append(TensorStep(builder.name, kernel, work, results.rows.ravel(), results.length, tables=tables))
    return results


def reduced(builder: StepBuilder, source: Tensor, axes: Dimensions, kind: ops.Reduction) -> Runs:
    """Across runs first, which keeps the vectors full, and last along them."""
    along = builder.axis_of(source)
    runs = builder.runs(source, along, builder.target.lanes)
    across = [axis for axis in axes if source.shape[axis] > 1 and (axis != along or not runs.is_whole)]
    while across:
        count = len(across) if math.prod(runs.starts.shape[axis] for axis in across) <= _MOST_AT_ONCE else 1
        across, chosen = across[:-count], across[-count:]
        counts = [1 if axis in chosen else size for axis, size in enumerate(runs.starts.shape)]
        counts[along] *= runs.length
        results = builder.new_runs(tuple(counts), along, runs.length)
        order = [*(axis for axis in range(len(counts)) if axis != along), along]
        rows = runs.starts.transpose([*(axis for axis in order if axis not in chosen), *chosen])
        _combine(builder, rows.reshape(results.starts.size, -1), kind, results)
        runs = results
    if along not in axes or runs.length == 1:
        return runs
    results, rows = builder.new_runs(runs.starts.shape, along), runs.rows.ravel()
    kernel = RowReduction(target=builder.target, takes_maximum=kind == "max")
    work = Work(len(rows), len(rows) * (20 + 2 * builder.target.vectors(runs.length)))
    step = TensorStep(builder.name, kernel, work, results.rows.ravel(), 1, _divided(kind, runs.length))
    step.tables, step.sizes = (StepTable(rows, runs.length),), (runs.length,)
    builder.steps.append(step)
    return results


def mixed(builder: StepBuilder, source: Tensor, operation: ops.Mix, shape: Dimensions) -> Runs:
    """Of an image, whose channels stay together."""
    runs = builder.runs(source, 1, builder.target.lanes)
    results = builder.new_runs(shape, 1, runs.length)
    rows = np.moveaxis(runs.rows.take(operation.indices, operation.axis - 1), operation.axis, -1)
    weights = operation.weights.reshape(-1, *[1] * (len(shape) - operation.axis), rows.shape[-1])
    _combine(builder, rows.reshape(-1, rows.shape[-1]), "weighted", results, np.broadcast_to(weights, rows.shape))
    return results


def _combine(builder: StepBuilder, rows: Indices, kind: str, results: Runs, weights: Floats | None = None) -> None:
    (count, taps), vectors = rows.shape, builder.target.vectors(results.length)
    together = next(width for width in (4, 3, 2, 1) if vectors % width == 0)
    kernel = Combination(target=builder.target, kind="sum" if kind == "mean" else kind, vectors=together)
    work = Work(count, count * (taps + 3) * (vectors + 1), vectors // together)
    step = TensorStep(builder.name, kernel, work, results.rows.ravel(), results.length, _divided(kind, taps))
    step.tables, step.sizes = (StepTable(rows, results.length),), (taps,)
    step.weights = None if weights is None else weights.ravel()
    builder.steps.append(step)


def _divided(kind: str, count: int) -> TensorFormula:
    return TensorFormula.of(("mul", "result", 1 / count) if kind == "mean" else "result")
