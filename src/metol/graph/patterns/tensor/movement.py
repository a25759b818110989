"""Readers of nodes that only move or resample values."""

import numpy as np

from metol.graph.patterns.layout import resize_of
from metol.graph.patterns.reading import NoMatch, attribute, constant, dimensions, require
from metol.graph.patterns.tensor.reading import Reading, reads
from metol.graph.shuffles import split_and_order
from metol.program.sampling import Pad
from metol.program.tensor import operations as ops


@reads("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def _reshape(reading: Reading) -> str:
    _require_constant_arguments(reading)
    return reading.reshape(reading.input(), dimensions(reading.node.outputs[0]))


@reads("Expand")
def _expand(reading: Reading) -> str:
    _require_constant_arguments(reading)
    return reading.broadcast(reading.input(), dimensions(reading.node.outputs[0]))


@reads("Transpose")
def _transpose(reading: Reading) -> str:
    source = reading.input()
    return reading.transpose(source, attribute(reading.node, "perm", range(len(reading.shapes[source]))[::-1]))


@reads("Concat")
def _concat(reading: Reading) -> str:
    parts = [reading.input(index) for index in range(len(reading.node.inputs))]
    axis, shapes = reading.axis(parts[0], attribute(reading.node, "axis", 1)), [reading.shapes[part] for part in parts]
    require(len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) == 1)
    shape = (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])
    return reading.add(ops.TensorConcat(axis), parts, shape)


@reads("Split")
def _split(reading: Reading) -> list[str]:
    _require_constant_arguments(reading)
    source = reading.input()
    axis = reading.axis(source, attribute(reading.node, "axis", 0))
    sizes = [dimensions(value)[axis] for value in reading.node.outputs]
    require(sum(sizes) == reading.shapes[source][axis])
    return [reading.take(source, axis, part) for part in np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])]


@reads("Slice")
def _slice(reading: Reading) -> str:
    node, result = reading.node, reading.input()
    starts, ends = _integers(reading, 1, "starts"), _integers(reading, 2, "ends")
    axes = constant(node, 3, attribute(node, "axes", range(len(starts)))).tolist()
    steps = constant(node, 4, [1] * len(starts)).tolist()
    require(len(starts) == len(ends) == len(axes) == len(steps) and all(steps))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = reading.shapes[result][axis := reading.axis(result, axis)]
        result = reading.take(result, axis, np.arange(size)[max(start, -size) : end : step])
    return result


@reads("Gather")
def _gather(reading: Reading) -> str:
    source, indices = reading.input(), constant(reading.node, 1)
    axis, shape = reading.axis(source, attribute(reading.node, "axis", 0)), reading.shapes[source]
    require(indices.size and -shape[axis] <= indices.min() and indices.max() < shape[axis])
    taken = reading.take(source, axis, indices % shape[axis])
    return reading.reshape(taken, (*shape[:axis], *indices.shape, *shape[axis + 1 :]))


@reads("Tile")
def _tile(reading: Reading) -> str:
    result, repeats = reading.input(), constant(reading.node, 1).tolist()
    require(reading.opset >= 6 and len(repeats) == len(reading.shapes[result]) and min(repeats, default=1) > 0)
    for axis, count in enumerate(repeats):
        result = reading.take(result, axis, np.tile(np.arange(reading.shapes[result][axis]), count))
    return result


@reads("Pad")
def _pad(reading: Reading) -> str:
    node, result, mode = reading.node, reading.input(), attribute(reading.node, "mode", "constant")
    axes = constant(node, 3, range(len(reading.shapes[result]))).tolist()
    amounts = _integers(reading, 1, "pads")
    require(mode in ("constant", "edge", "reflect") and len(amounts) == 2 * len(axes))
    require(not constant(node, 2, attribute(node, "value", 0)).any())
    for axis, before, after in zip(axes, amounts, amounts[len(axes) :], strict=False):
        pad, size = Pad((before, 0, after, 0), mode), reading.shapes[result][axis := reading.axis(result, axis)]
        require(pad.fits(0, size))
        result = reading.take(result, axis, pad.taps(0, size)[0])
    return result


@reads("DepthToSpace", "SpaceToDepth")
def _shuffle(reading: Reading) -> str:
    source, side = reading.input(), attribute(reading.node, "blocksize")
    require(len(reading.shapes[source]) == 4 and side >= 1)
    by_channel = attribute(reading.node, "mode", "DCR") == "CRD"
    split, order = split_and_order(reading.node.op_type, reading.shapes[source], side, by_channel)
    moved = reading.transpose(reading.reshape(source, split), order)
    return reading.reshape(moved, dimensions(reading.node.outputs[0]))


@reads("Resize")
def _resize(reading: Reading) -> str:
    result = reading.input()
    source, target = reading.shapes[result], dimensions(reading.node.outputs[0])
    require(len(source) == 4 and source[0] == target[0])
    resize = resize_of(reading.node)
    for axis in (2, 3):
        indices, weights = resize.taps(axis - 2, source[axis])
        shape = (*reading.shapes[result][:axis], len(indices), *source[axis + 1 :])
        if resize.tap_count == 1:
            result = reading.take(result, axis, indices)
        else:
            result = reading.add(ops.Mix(axis, indices, weights), [result], shape)
    return result


def _integers(reading: Reading, index: int, name: str) -> list[int]:
    """An input, or the attribute that held it in old operator sets."""
    return list(constant(reading.node, index, attribute(reading.node, name, NoMatch)).ravel().tolist())


def _require_constant_arguments(reading: Reading) -> None:
    """A partition takes only floats."""
    require(all(value is None or value.const_value is not None for value in reading.node.inputs[1:]))
