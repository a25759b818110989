"""A fixed rule for whether our 8-bit kernels beat ONNX Runtime on a partition.

Costs are in the time of one product. `python -m benchmarks.quantised` checks the rule.
"""

import math
from collections.abc import Sequence

import onnx_ir as ir

from metol.graph.values import static_shape

_COST_OF_A_PARTITION = 2e7
_COST_OF_A_BOUNDARY_VALUE = 200
_SAVING_ON_A_CONVOLUTION = 2e6
_COST_OF_A_WEIGHT = 6
# ONNX Runtime's idle threads spin and ours sleep, so it shares out bare matrix products of this size sooner.
_TOO_SHORT_TO_SHARE = (1e7, 2.5e8)
_CONVOLUTIONS = ("Conv", "ConvTranspose")


def weighted_nodes(nodes: Sequence[ir.Node]) -> list[ir.Node]:
    return [node for node in nodes if node.op_type in (*_CONVOLUTIONS, "Gemm", "MatMul")]


def is_worthwhile(nodes: Sequence[ir.Node], is_whole: bool, threads: int) -> bool:
    weighted = weighted_nodes(nodes)
    products, convolutions = sum(map(_products, weighted)), sum(node.op_type in _CONVOLUTIONS for node in weighted)
    if is_whole:
        # Dynamic-range weights are constants, and ONNX Runtime multiplies them as floats.
        weights = sum(_size(value) for node in weighted if (value := node.inputs[1]) and value.producer())
        low, high = _TOO_SHORT_TO_SHARE
        return not (
            threads > 1 and weights and not convolutions and low < max(products, weights * _COST_OF_A_WEIGHT) < high
        )
    # A part of a graph must repay the transposes that both sides make at its boundary.
    inside = {None, *nodes}
    entering = {value for node in nodes for value in node.inputs if value and value.producer() not in inside}
    leaving = {value for node in nodes for value in node.outputs if set(value.consumers()) - inside}
    copied = sum(map(_size, entering | leaving))
    return (
        products + convolutions * _SAVING_ON_A_CONVOLUTION > copied * _COST_OF_A_BOUNDARY_VALUE + _COST_OF_A_PARTITION
    )


def _products(node: ir.Node) -> int:
    result = static_shape(node.outputs[0]) or (1, 1)
    return math.prod(result) * _size(node.inputs[1]) // result[1 if node.op_type in _CONVOLUTIONS else -1]


def _size(value: ir.Value | None) -> int:
    return math.prod(static_shape(value) or ())
