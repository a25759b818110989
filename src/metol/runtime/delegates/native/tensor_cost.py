"""Fixed rules for whether the engine for whole tensors beats ONNX Runtime on a partition.

Costs are in cycles of one core. `python -m benchmarks.session` checks the rules.
"""

import math
from collections.abc import Sequence

import onnx_ir as ir

from metol.cpu.tensor.executable import TensorExecutable
from metol.graph.values import static_shape
from metol.runtime.delegates.native.cost import boundary_values

_PRODUCTS_PER_CYCLE = 32
# Of their time. On plain matrix products, both sides are near the processor's peak.
_PRODUCT_SAVING, _CONVOLUTION_SAVING = 0.03, 0.15
# With fewer, both sides only wait for the weights.
_FEWEST_PIXELS = 16
# What ONNX Runtime spends on each value that a node gives, and on the node itself.
_COST_OF_A_VALUE, _COST_OF_A_NODE = 0.2, 2000
_THEIR_OVERHEAD = 1.1
_COST_OF_A_BOUNDARY_VALUE = 1.5
_COST_OF_A_PARTITION = 200_000
_FREE = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"})


def is_worthwhile(nodes: Sequence[ir.Node]) -> bool:
    """From the graph alone, which shows what can be gained."""
    products = sum(_products(node) * _saving(node) for node in nodes)
    saved = products / _PRODUCTS_PER_CYCLE + _other_cycles(nodes) / 2
    copied = _COST_OF_A_BOUNDARY_VALUE * sum(map(_size, boundary_values(nodes)))
    return products > 0 and saved > copied + _COST_OF_A_PARTITION


def is_slower(executable: TensorExecutable, nodes: Sequence[ir.Node]) -> bool:
    """From its steps, which show what is lost on rows that are too short for the vectors, and on copies."""
    theirs = products_in(nodes) / (2 * executable.target.lanes) * _THEIR_OVERHEAD
    theirs += 4 * _other_cycles(nodes) * 16 / executable.target.lanes
    return sum(step.work.cycles for step in executable.steps) > theirs


def products_in(nodes: Sequence[ir.Node]) -> float:
    return sum(map(_products, nodes))


def _products(node: ir.Node) -> float:
    if node.op_type not in ("Conv", "ConvTranspose", "MatMul", "Gemm", "Attention", "Einsum"):
        return 0
    first, second, result = (static_shape(value) or (1,) for value in (*node.inputs[:2], node.outputs[0]))
    if node.op_type == "Einsum":
        terms = str(node.attributes.get_string("equation")).replace(" ", "").partition("->")[0].replace(",", "")
        return math.prod(dict(zip(terms, first + second, strict=False)).values())
    if node.op_type == "Attention":
        return 2 * math.prod(first) * second[-2]
    if node.op_type in ("MatMul", "Gemm"):
        return math.prod(result) * first[0 if node.attributes.get_int("transA", 0) else -1]
    return math.prod(result if node.op_type == "Conv" else first) * math.prod(second[1:])


def _saving(node: ir.Node) -> float:
    if node.op_type in ("MatMul", "Gemm", "Einsum"):
        return _PRODUCT_SAVING
    shape = static_shape(node.outputs[0]) or ()
    return _CONVOLUTION_SAVING if math.prod(shape[:1] + shape[2:]) >= _FEWEST_PIXELS else 0


def _other_cycles(nodes: Sequence[ir.Node]) -> float:
    return sum(
        _COST_OF_A_NODE + _COST_OF_A_VALUE * _size(node.outputs[0]) for node in nodes if node.op_type not in _FREE
    )


def _size(value: ir.Value) -> int:
    return math.prod(static_shape(value) or ())
