"""Expands TFLite's sparse tensors, in which each level is dense or compressed, and axes may be cut into blocks."""

import math

import numpy as np

from metol.graph.values import Array
from metol.importers.tflite.flatbuffer import Table

_INDEX_CODES = {1: "i", 2: "H", 3: "B"}


def densify(values: Array, shape: tuple[int, ...], sparsity: Table) -> Array:
    order, blocked_axes, levels = sparsity.numbers(0), sparsity.numbers(1), sparsity.tables(2)
    rank = len(shape)
    if sorted(order) != list(range(rank + len(blocked_axes))) or len(levels) != len(order):
        raise ValueError("its sparse levels do not match its axes")
    # Axis `rank + n` runs inside the blocks of axis `blocked_axes[n]`, which then counts whole blocks.
    sizes = list(shape)
    steps = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for position, axis in enumerate(blocked_axes):
        block = levels[order.index(rank + position)].scalar(1, "i")
        if not 0 <= axis < rank or block < 1 or sizes[axis] % block:
            raise ValueError("its sparse blocks do not divide its shape")
        sizes.append(block)
        steps.append(steps[axis])
        sizes[axis] //= block
        steps[axis] *= block

    offsets = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.scalar(0, "b") == 0:
            if level.scalar(1, "i") != sizes[axis]:
                raise ValueError("a dense level differs from its axis")
            offsets = (offsets[:, None] + np.arange(sizes[axis]) * steps[axis]).ravel()
        else:
            segments, indices = _index_vector(level, 2), _index_vector(level, 4)
            counts = np.diff(segments)
            is_whole = len(counts) == len(offsets) and (counts >= 0).all() and counts.sum() == len(indices)
            if not is_whole or ((indices < 0) | (indices >= sizes[axis])).any():
                raise ValueError("its sparse indices do not fit its shape")
            offsets = np.repeat(offsets, counts) + indices * steps[axis]
        if len(offsets) > math.prod(shape):
            raise ValueError("its sparse indices repeat")
    if len(offsets) > len(values):
        raise ValueError(f"it has {len(values)} values for {len(offsets)} sparse positions")
    dense = np.zeros(math.prod(shape), values.dtype)
    dense[offsets] = values[: len(offsets)]
    return dense.reshape(shape)


def _index_vector(level: Table, type_slot: int) -> Array:
    code, vector = _INDEX_CODES.get(level.scalar(type_slot, "B")), level.table(type_slot + 1)
    if code is None or vector is None:
        raise ValueError("a sparse level has no indices")
    return vector.array(0, code).astype(np.int64)
