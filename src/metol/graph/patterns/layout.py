"""Readers of nodes that only move values: slices, shuffles, padding and resizing."""

import math
from fractions import Fraction

import numpy as np
import onnx_ir as ir

from metol.graph.patterns.reading import (
    Match,
    NoMatch,
    attribute,
    constant,
    dimensions,
    image,
    image_shape,
    only_reader,
    reads,
    require,
    single,
)
from metol.program.operations import ChannelSlice, Indices, Pointwise, Shuffle, Unshuffle, Window
from metol.program.sampling import COORDINATE_MODES, ROUNDINGS, Pad, Resize

_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")
# Two different arrangements of axes disagree almost everywhere, so a few hundred elements tell them apart.
_SAMPLES = 256


@reads("Reshape", "Expand")
def _unchanged(node: ir.Node) -> Match:
    require(dimensions(node.inputs[0]) == dimensions(node.outputs[0]))
    return single(Pointwise(image(node.inputs[0])), node)


@reads("Slice")
def _slice(node: ir.Node) -> Match:
    shape = (dimensions(node.inputs[0])[0], *image_shape(node.inputs[0]))
    starts, ends = constant(node, 1).tolist(), constant(node, 2).tolist()
    require((constant(node, 4, 1) == 1).all())
    kept = [range(size) for size in shape]
    for axis, start, end in zip(constant(node, 3, range(len(starts))).tolist(), starts, ends, strict=True):
        kept[axis] = kept[axis][start:end]
    if len(kept[1]) < shape[1]:
        require(len(kept[1]) == image_shape(node.outputs[0])[0])
        return single(ChannelSlice(kept[1].start, kept[1].stop), node)
    return single(Pad((-kept[2].start, -kept[3].start, kept[2].stop - shape[2], kept[3].stop - shape[3])), node)


@reads("Pad")
def _pad(node: ir.Node) -> Match:
    mode, amounts = attribute(node, "mode", "constant"), np.zeros((2, 4), int)
    size = np.array(image_shape(node.inputs[0])[1:])
    amounts[:, constant(node, 3, range(4))] = constant(node, 1, attribute(node, "pads", [0] * 8)).reshape(2, -1)
    require(mode in ("constant", "edge", "reflect") and not amounts[:, :2].any())
    require(not constant(node, 2, attribute(node, "value", 0)).any())
    require((np.minimum(amounts[:, 2:], 0).sum(axis=0) + size > 0).all())
    return single(Pad(tuple(amounts[:, 2:].ravel().tolist()), mode), node)


@reads("Resize")
def _resize(node: ir.Node) -> Match:
    return single(resize_of(node), node)


def resize_of(node: ir.Node) -> Resize:
    source, target = image_shape(node.inputs[0]), image_shape(node.outputs[0])
    mode, rounding = attribute(node, "mode", "nearest"), attribute(node, "nearest_mode", "round_prefer_floor")
    coordinates = attribute(node, "coordinate_transformation_mode", "half_pixel")
    require(len(node.inputs) > 2 and source[0] == target[0])  # Opset 10 has two inputs, and other rules.
    require(mode in ("nearest", "linear", "cubic") and coordinates in COORDINATE_MODES and rounding in ROUNDINGS)
    require(not attribute(node, "antialias", 0) and not attribute(node, "exclude_outside", 0))
    require("axes" not in node.attributes and attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch")
    factors = Fraction(target[1], source[1]), Fraction(target[2], source[2])
    if (scales := constant(node, 2, ())).size:
        require(scales.shape == (4,) and (scales[:2] == 1).all())
        factors = Fraction(float(scales[2])), Fraction(float(scales[3]))
        require(source != target or (scales == 1).all())  # ONNX Runtime then copies, whatever the scales.
    return Resize(factors, mode, coordinates, rounding, attribute(node, "cubic_coeff_a", -0.75))


def _unshuffle(factor: int, by_channel: bool) -> Unshuffle:
    return Unshuffle(Window((factor, factor), (factor, factor)), by_channel)


@reads("DepthToSpace", "SpaceToDepth")
def _block_shuffle(node: ir.Node) -> Match:
    factor, by_channel = attribute(node, "blocksize"), attribute(node, "mode", "DCR") == "CRD"
    source, target = image_shape(node.inputs[0]), image_shape(node.outputs[0])
    require(factor >= 1 and math.prod(source) == math.prod(target))
    return single((Shuffle if node.op_type == "DepthToSpace" else _unshuffle)(factor, by_channel), node)


@reads("Reshape", "Unsqueeze")
def _reshaped_shuffle(first: ir.Node) -> Match:
    """Reshapes round one Transpose, however many, that amount to a pixel shuffle or unshuffle."""
    source, nodes = image_shape(first.inputs[0]), [first]
    while nodes[-1].op_type != "Transpose":
        nodes.append(only_reader(nodes[-1].outputs[0], *_RESHAPES, "Transpose"))
    transpose = nodes[-1]
    while len(dimensions(nodes[-1].outputs[0])) != 4:
        nodes.append(only_reader(nodes[-1].outputs[0], *_RESHAPES))
    target, sizes = image_shape(nodes[-1].outputs[0]), dimensions(transpose.inputs[0])
    order = attribute(transpose, "perm", range(len(sizes))[::-1])
    before = np.random.default_rng(0).integers(math.prod(sizes), size=_SAMPLES)
    coordinates = np.unravel_index(before, sizes)
    after = np.ravel_multi_index([coordinates[axis] for axis in order], [sizes[axis] for axis in order])
    widens = target[1] > source[1]
    deep, wide, in_deep, in_wide = (source, target, before, after) if widens else (target, source, after, before)
    factor = wide[1] // deep[1]
    require(factor > 1 and wide == (deep[0] / factor**2, deep[1] * factor, deep[2] * factor))
    for by_channel in (True, False):
        if np.array_equal(_unshuffled(np.asarray(in_wide), wide, factor, by_channel), in_deep):
            return single((Shuffle if widens else _unshuffle)(factor, by_channel), *nodes)
    raise NoMatch


def _unshuffled(indices: Indices, wide: tuple[int, int, int], factor: int, by_channel: bool) -> Indices:
    """Where these elements of the wide image lie in the deep one."""
    item, within = np.divmod(indices, math.prod(wide))
    channel, y, x = np.unravel_index(within, wide)
    position = y % factor * factor + x % factor
    depth = channel * factor**2 + position if by_channel else position * wide[0] + channel
    moved = (depth * (wide[1] // factor) + y // factor) * (wide[2] // factor) + x // factor
    return np.asarray(moved + item * math.prod(wide), np.int64)
