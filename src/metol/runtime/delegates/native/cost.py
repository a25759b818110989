"""A fixed rule for whether our kernels beat ONNX Runtime on a partition, so that runs repeat.

Costs are in the time of one direct floating-point operation. `python -m benchmarks.session` checks the rule.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from metol.cpu.selection import fourier_tile, winograd_tile
from metol.graph.patterns.recognition import recognise
from metol.program import operations as ops
from metol.program.operations import Layer
from metol.program.program import Program

_TRANSFORM_SAVING = 0.6
# Transformed weights are several times larger, and on a small image fetching them is most of the work.
_COST_OF_A_WEIGHT = 150
# What fusion and staying in cache save on each value of an image too large for the cache.
_SAVING_ON_A_VALUE = 20
_CACHED_VALUES = 1 << 19
# Threads share out rows. With few rows they mostly wait, where ONNX Runtime's share out channels.
_FEW_PIXELS = 32 * 32
_LOSS_ON_FEW_PIXELS = 0.6
_COST_OF_A_BOUNDARY_VALUE = 100
_COST_OF_A_PARTITION = 3e7
_PHOTO_PIXELS = 12_000_000


def boundary_values(nodes: Sequence[ir.Node]) -> set[ir.Value]:
    """The values that enter or leave a partition, and so have to be copied."""
    inside = set(nodes)
    entering = {
        value
        for node in nodes
        for value in node.inputs
        if value is not None and value.const_value is None and value.producer() not in inside
    }
    leaving = {
        value for node in nodes for value in node.outputs if value.is_graph_output() or set(value.consumers()) - inside
    }
    return entering | leaving


def is_worthwhile(nodes: Sequence[ir.Node]) -> bool:
    # Both sides count one item of the batch, since items run one after another.
    copied = sum(math.prod(value.shape.numpy()[1:]) for value in boundary_values(nodes) if value.shape is not None)
    saved = sum(_saving(layer) for match in recognise(nodes) for layer in match.layers)
    return saved > copied * _COST_OF_A_BOUNDARY_VALUE + _COST_OF_A_PARTITION


def is_worth_streaming(program: Program) -> bool:
    """The same rule for a network that streams: at a photo's size, whatever size it was exported at.

    Boundary copies do not count against it, because ONNX Runtime's tiles would need them too.
    """
    _, height, width = next(iter(program.inputs.values())).shape
    factor = math.ceil(math.sqrt(_PHOTO_PIXELS / (height * width)))
    saved = 0.0
    for layer in program.layers:
        channels, height, width = layer.shape
        saved += _saving(replace(layer, shape=(channels, height * factor, width * factor)))
    convolves = any(isinstance(layer.operation, ops.Convolution | ops.UpConvolution) for layer in program.layers)
    return convolves and saved > _COST_OF_A_PARTITION


def _saving(layer: Layer) -> float:
    values = math.prod(layer.shape)
    saving = float(_SAVING_ON_A_VALUE * values if values > _CACHED_VALUES else 0)
    pixels = math.prod(layer.shape[1:])
    if isinstance(layer.operation, ops.Convolution) and pixels < _FEW_PIXELS:
        saving -= layer.operation.weights.size * 2 * pixels * _LOSS_ON_FEW_PIXELS
    if isinstance(layer.operation, ops.Convolution) and (winograd_tile(layer) or fourier_tile(layer)):
        saving += layer.operation.weights.size * (2 * pixels * _TRANSFORM_SAVING - _COST_OF_A_WEIGHT)
    return saving
