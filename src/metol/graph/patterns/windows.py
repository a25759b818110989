"""Readers of convolutions and pooling."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from metol.graph.passes.exact_zeros import needs_direct_sums
from metol.graph.patterns.reading import Match, attribute, constant, image_shape, reads, require, single
from metol.program.operations import Convolution, OtherUpConvolution, Pool, UpConvolution, Window


def window_of(node: ir.Node, size: Sequence[int], rank: int = 2) -> Window:
    """A window of rank 1 becomes one row high."""
    strides, dilations = attribute(node, "strides", (1,) * rank), attribute(node, "dilations", (1,) * rank)
    pads, automatic = attribute(node, "pads", (0, 0) * rank), attribute(node, "auto_pad", "NOTSET")
    require(len(size) == len(strides) == len(dilations) == rank and len(pads) == 2 * rank)
    require(min(*size, *strides, *dilations) >= 1 and min(pads) >= 0)
    require(tuple(attribute(node, "kernel_shape", size)) == tuple(size))
    # Specialising has spelled out the SAME padding that is beyond doubt.
    require(automatic == "NOTSET" or (automatic == "VALID" and not any(pads)))
    rounds_up = bool(attribute(node, "ceil_mode", 0))
    if rank == 1:
        return Window((1, size[0]), (1, strides[0]), (1, dilations[0]), (0, pads[0], 0, pads[1]), rounds_up)
    return Window((size[0], size[1]), tuple(strides), tuple(dilations), tuple(pads), rounds_up)


def _weights_and_bias(node: ir.Node) -> tuple[NDArray[np.float32], NDArray[np.float32] | None]:
    weights = constant(node, 1)
    require(weights.ndim == 4 and weights.dtype == np.float32)
    if len(node.inputs) < 3 or node.inputs[2] is None:
        return weights, None
    bias = constant(node, 2)
    require(bias.shape == image_shape(node.outputs[0])[:1])
    return weights, bias


@reads("Conv")
def _convolution(node: ir.Node) -> Match:
    weights, bias = _weights_and_bias(node)
    groups = attribute(node, "group", 1)
    require(weights.shape[0] == image_shape(node.outputs[0])[0])
    require(weights.shape[1] * groups == image_shape(node.inputs[0])[0])
    return single(Convolution(window_of(node, weights.shape[2:]), weights, bias, groups, needs_direct_sums(node)), node)


@reads("ConvTranspose")
def _transposed_convolution(node: ir.Node) -> Match:
    weights, bias = _weights_and_bias(node)
    window, trailing = window_of(node, weights.shape[2:]), tuple(attribute(node, "output_padding", (0, 0)))
    require("output_shape" not in node.attributes and len(trailing) == 2)
    square = (window.size[0],) * 2
    channels = image_shape(node.inputs[0])[0], image_shape(node.outputs[0])[0]
    if window == Window(square, square) and not any(trailing) and weights.shape[:2] == channels:
        return single(UpConvolution(square[0], weights.swapaxes(0, 1), bias), node)
    top, left, bottom, right = (window.extent(side % 2) - 1 - amount for side, amount in enumerate(window.padding))
    padding = top, left, bottom, right
    if window.strides == (1, 1) and not any(trailing) and weights.shape[:2] == channels and min(padding) >= 0:
        flipped = weights.swapaxes(0, 1)[:, :, ::-1, ::-1]
        return single(Convolution(replace(window, padding=padding), flipped, bias, 1, needs_direct_sums(node)), node)
    return single(OtherUpConvolution(window, trailing), node)


@reads("MaxPool", "AveragePool")
def _pool(node: ir.Node) -> Match:
    require(not any(output.uses() or output.is_graph_output() for output in node.outputs[1:]))
    window = window_of(node, attribute(node, "kernel_shape", ()))
    require(all(amount < window.size[side % 2] for side, amount in enumerate(window.padding)))
    return single(Pool(window, node.op_type == "MaxPool", bool(attribute(node, "count_include_pad", 0))), node)
