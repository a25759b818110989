"""Lowers attention. Heads and windows are only different tables of rows."""

import math
from collections.abc import Sequence

import numpy as np

from metol.cpu.tensor.builder import StepBuilder, Tensor, reshaped
from metol.cpu.tensor.kernels.attention import AttentionKernel
from metol.cpu.tensor.kernels.multiplying import block_rows
from metol.cpu.tensor.layout import Runs
from metol.cpu.tensor.step import StepTable, TensorStep, Work
from metol.program.tensor import operations as ops
from metol.program.tensor.operations import Dimensions

# If all heads' keys and values fit in this, a thread keeps to its own queries, as it does in the layers round about.
_CACHED_BYTES = 640 << 10


def attention(builder: StepBuilder, inputs: Sequence[Tensor], operation: ops.Attention, shape: Dimensions) -> Runs:
    target, last, (*batch, count, width) = builder.target, len(shape) - 1, shape
    (depth, length), groups, heads = inputs[1].shape[-2:], math.prod(batch), batch[-1] if batch else 1
    queries = builder.whole_rows(inputs[0], last).reshape(groups, count)
    keys = builder.whole_rows(inputs[1], last - 1).reshape(groups, length)
    values = builder.whole_rows(inputs[2], last).reshape(groups, length)
    # With the heads of a token side by side, as the next layer wants them.
    outputs = builder.new_rows(groups * count, width).reshape(-1, count, heads).swapaxes(1, 2).ravel()

    vectors = target.vectors(count)
    blocks = -(-vectors // (4 if target.registers == 32 else 2))
    edges = -(-vectors * np.arange(blocks + 1) // blocks)
    widths = np.diff(edges)
    widest = int(widths.max())
    group, block = np.divmod(np.arange(groups * blocks), blocks)
    if 4 * heads * length * (depth + width) <= _CACHED_BYTES:
        group, block = (each.reshape(-1, heads, blocks).swapaxes(1, 2).ravel() for each in (group, block))
    slots = (edges[block] * target.lanes)[:, None] + np.arange(widest * target.lanes)
    order = np.where(slots < count, group[:, None] * count + slots, -1)

    key_rows = block_rows(target, length, widest)
    filled = np.arange(length + AttentionKernel.SPARE_KEYS).clip(max=length - 1)
    tables = [
        StepTable(queries.ravel()[order], depth),
        StepTable(keys[:, filled], depth),
        StepTable(values[:, filled], width),
    ]
    mask = "none"
    if len(inputs) > 3:
        given = reshaped(inputs[3], (1,) * (len(shape) - len(inputs[3].shape)) + inputs[3].shape)
        mask = "per_key" if given.shape[-2] == 1 else "full"
        columns = np.broadcast_to(builder.whole_rows(given, last - 1), (*batch, length)).reshape(groups, length)
        tables.append(StepTable(columns[:, filled], given.shape[-2]))
    kernel = AttentionKernel(
        target=target,
        depth=depth,
        width=width,
        query_vectors=tuple(np.unique(widths).tolist()),
        key_rows=key_rows,
        value_rows=block_rows(target, width, widest),
        mask=mask,
        **vars(operation),
    )
    work = Work(len(order), groups * vectors * (length * (depth + width + 24) / 2 + 8 * (depth + width)))
    step = TensorStep(
        builder.name, kernel, work, outputs, width, order=order.ravel(), tables=tuple(tables), sizes=(length,)
    )
    step.sizes += tuple(np.column_stack([group, edges[block] * target.lanes, widths[block]]).ravel().tolist())
    builder.steps.append(step)
    return Runs(outputs.reshape(*shape[:-1], 1), last, width)
