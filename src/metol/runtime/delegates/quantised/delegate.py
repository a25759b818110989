"""Our 8-bit kernels behind the delegate interface."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from metol.cpu.pool import ThreadPool
from metol.cpu.quantised.lowering import lower
from metol.errors import NotSupported
from metol.graph.quantised.recognition import read_program, supported_nodes
from metol.graph.values import static_shape
from metol.runtime.context import Delegate
from metol.runtime.delegates.quantised.runner import QuantisedRunner
from metol.runtime.providers.native import native_fault, native_target

# In the time that ONNX Runtime takes for one product.
_COST_OF_A_PARTITION = 2e7
_COST_OF_A_BOUNDARY_VALUE = 200
_SAVING_ON_A_CONVOLUTION = 2e6


class QuantisedDelegate(Delegate):
    name = "native"

    def __init__(self, pool: ThreadPool, fuse: bool) -> None:
        self._pool, self._fuse = pool, fuse

    def claim(self, model: ir.Model) -> list[ir.Node]:
        return supported_nodes(model.graph)

    def compile(self, partition: ir.Model) -> QuantisedRunner:
        if (target := native_target()) is None:
            raise NotSupported(f"it does not start: {native_fault()}")
        try:
            return QuantisedRunner(lower(read_program(partition.graph), target, self._fuse), self._pool)
        except MemoryError as error:
            raise NotSupported("there is not enough memory for its arena") from error


def products_in(nodes: Sequence[ir.Node]) -> int:
    total = 0
    for node in nodes:
        if node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
            result, weights = static_shape(node.outputs[0]) or (1,), static_shape(node.inputs[1]) or (1,)
            total += math.prod(result) * math.prod(weights) // result[1 if "Conv" in node.op_type else -1]
    return total


def is_worthwhile(nodes: Sequence[ir.Node], is_whole: bool) -> bool:
    """A part of a graph must repay the transposes that both sides make at its boundary."""
    inside = set(nodes)
    entering = {
        value
        for node in nodes
        for value in node.inputs
        if value is not None and value.producer() is not None and value.producer() not in inside
    }
    leaving = {value for node in nodes for value in node.outputs if set(value.consumers()) - inside}
    copied = sum(math.prod(static_shape(value) or ()) for value in entering | leaving)
    saved = products_in(nodes) + _SAVING_ON_A_CONVOLUTION * sum(node.op_type == "Conv" for node in nodes)
    return is_whole or saved > copied * _COST_OF_A_BOUNDARY_VALUE + _COST_OF_A_PARTITION
