"""Our 8-bit kernels behind the delegate interface."""

from collections.abc import Sequence

import onnx_ir as ir

from metol.cpu.pool import ThreadPool
from metol.cpu.quantised.lowering import lower
from metol.errors import NotSupported
from metol.graph.quantised.recognition import read_program, supported_nodes
from metol.runtime.context import Delegate
from metol.runtime.delegates.quantised import cost
from metol.runtime.delegates.quantised.runner import QuantisedRunner
from metol.runtime.providers.native import native_fault, native_target


class QuantisedDelegate(Delegate):
    name = "native"

    def __init__(self, pool: ThreadPool, fuse: bool, is_preferred: bool) -> None:
        """If it `is_preferred`, it takes all the products that it can, whatever they gain."""
        self._pool, self._fuse, self._is_preferred = pool, fuse, is_preferred

    def claim(self, model: ir.Model) -> list[ir.Node]:
        return supported_nodes(model.graph)

    def compile(self, partition: ir.Model) -> QuantisedRunner:
        if (target := native_target()) is None:
            raise NotSupported(f"it does not start: {native_fault()}")
        try:
            return QuantisedRunner(lower(read_program(partition.graph), target, self._fuse), self._pool)
        except MemoryError as error:
            raise NotSupported("there is not enough memory for its arena") from error

    def is_worthwhile(self, nodes: Sequence[ir.Node], is_whole: bool) -> bool:
        if self._is_preferred:
            return is_whole or bool(cost.weighted_nodes(nodes))
        return cost.is_worthwhile(nodes, is_whole, self._pool.threads)
