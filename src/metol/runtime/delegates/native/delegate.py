"""Our kernels that stream rows of images, behind the delegate interface."""

from functools import cache, partial

import onnx_ir as ir

from metol.cpu.executable import Executable
from metol.cpu.kernels.tiled import Tiled
from metol.cpu.lowering import lower
from metol.cpu.pool import ThreadPool
from metol.cpu.selection import is_supported
from metol.cpu.target import Target
from metol.errors import NotSupported
from metol.graph.patterns.reading import Match, NoMatch, dimensions, image, image_shape
from metol.graph.patterns.recognition import recognise
from metol.program.operations import ImageType
from metol.program.program import Program
from metol.runtime.context import Delegate
from metol.runtime.delegates.native.runner import NativeRunner
from metol.runtime.providers.native import native_fault, native_target


class StreamingDelegate(Delegate):
    name = "native"

    def __init__(self, pool: ThreadPool, fuse: bool, precision: str) -> None:
        self._pool, self._fuse, self._precision = pool, fuse, precision

    def claim(self, model: ir.Model) -> list[ir.Node]:
        return [node for match in _supported_matches(model.graph) for node in match.nodes]

    def compile(self, partition: ir.Model) -> NativeRunner:
        return self._compile(partition, self._precision)

    def _compile(self, partition: ir.Model, precision: str) -> NativeRunner:
        if (target := native_target()) is None:
            raise NotSupported(f"it does not start: {native_fault()}")
        executable = compile_graph(partition.graph, target, self._fuse, precision)
        shapes = [dimensions(value) for value in partition.graph.inputs]
        if len({shape[0] for shape in shapes}) != 1:
            raise NotSupported("its inputs differ in batch size")
        names = {str(value.name): str(node.name) for node in partition.graph for value in node.outputs}
        has_tiles = any(isinstance(part.kernel, Tiled) for step in executable.steps for part in (step, *step.stages))
        direct = cache(partial(self._compile, partition, "exact")) if has_tiles else None
        try:
            return NativeRunner(executable, shapes, self._pool, names, direct=direct)
        except MemoryError as error:
            raise NotSupported("there is not enough memory for its arena") from error


def _supported_matches(graph: ir.Graph) -> list[Match]:
    return [match for match in recognise(graph) if all(map(is_supported, match.layers))]


def compile_graph(graph: ir.Graph, target: Target, fuse: bool = True, precision: str = "standard") -> Executable:
    matches = _supported_matches(graph)
    covered = {node for match in matches for node in match.nodes}
    for node in graph:
        if node not in covered:
            raise NotSupported(f"no kernel computes {node.op_type} node {node.name!r}")
    try:
        inputs = {image(value): ImageType(image_shape(value)) for value in graph.inputs}
        outputs = [image(value) for value in graph.outputs]
    except NoMatch:
        raise NotSupported("its inputs and outputs are not all float32 images") from None
    program = Program(inputs, [layer for match in matches for layer in match.layers], outputs)
    return lower(program, target, fuse, precision)
