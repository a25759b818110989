"""Our kernels for whole tensors behind the delegate interface."""

from functools import cache, partial

import onnx_ir as ir

from metol.cpu.pool import ThreadPool
from metol.cpu.target import Target
from metol.cpu.tensor.executable import TensorExecutable
from metol.cpu.tensor.lowering import lower_tensors
from metol.errors import NotSupported
from metol.graph.patterns.tensor.recognition import program_of, read_nodes
from metol.runtime.context import Delegate
from metol.runtime.delegates.native.tensor_cost import is_slower
from metol.runtime.delegates.native.tensor_runner import TensorRunner
from metol.runtime.providers.native import native_fault, native_target


class TensorDelegate(Delegate):
    name = "native"

    def __init__(self, pool: ThreadPool, fuse: bool, precision: str, must_gain: bool) -> None:
        self._pool, self._fuse, self._precision, self._must_gain = pool, fuse, precision, must_gain

    def claim(self, model: ir.Model) -> list[ir.Node]:
        return [node for reading in read_nodes(model.graph) for node in reading.nodes]

    def compile(self, partition: ir.Model) -> TensorRunner:
        return self._compile(partition, self._precision, self._must_gain)

    def _compile(self, partition: ir.Model, precision: str, must_gain: bool = False) -> TensorRunner:
        if (target := native_target()) is None:
            raise NotSupported(f"it does not start: {native_fault()}")
        names = {str(value.name): str(node.name) for node in partition.graph for value in node.outputs}
        try:
            executable = compile_tensors(partition.graph, target, self._fuse, precision)
            if must_gain and is_slower(executable, list(partition.graph)):
                raise NotSupported("its shapes would waste most of each vector")
            direct = cache(partial(self._compile, partition, "exact")) if executable.spreads_non_finite else None
            return TensorRunner(executable, self._pool, names, direct)
        except MemoryError as error:
            raise NotSupported("there is not enough memory for its arena") from error


def compile_tensors(
    graph: ir.Graph, target: Target, fuse: bool = True, precision: str = "standard"
) -> TensorExecutable:
    readings = read_nodes(graph)
    covered = {node for reading in readings for node in reading.nodes}
    for node in graph:
        if node not in covered:
            raise NotSupported(f"no kernel computes {node.op_type} node {node.name!r}")
    return lower_tensors(program_of(readings, graph.inputs, graph.outputs), target, fuse, precision)
