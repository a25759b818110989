"""Gives a model to one of our two engines: the one that streams rows of images, or the one for whole tensors."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from metol.cpu.pool import ThreadPool
from metol.cpu.target import LINE_FLOATS
from metol.graph.values import static_shape
from metol.runtime.context import Delegate, Runner
from metol.runtime.delegates.native import cost, tensor_cost
from metol.runtime.delegates.native.delegate import StreamingDelegate
from metol.runtime.delegates.native.tensor_delegate import TensorDelegate

# On smaller images, the weights' traffic decides.
_LEAST_STREAMED_PIXELS = 128 * 128
# An image of more values than this should not be held whole.
_MOST_WHOLE_VALUES = 24 << 20


class NativeDelegate(Delegate):
    """For one graph with fixed shapes. `claim` chooses the engine, for all its partitions."""

    name = "native"

    def __init__(self, pool: ThreadPool, fuse: bool, precision: str, is_demanded: bool) -> None:
        """Unless it `is_demanded`, it keeps only partitions on which it beats ONNX Runtime."""
        self._streaming = StreamingDelegate(pool, fuse, precision)
        self._tensors = TensorDelegate(pool, fuse, precision, must_gain=not is_demanded)
        self._engine: Delegate = self._streaming
        self._is_demanded = is_demanded

    def claim(self, model: ir.Model) -> list[ir.Node]:
        whole = self._tensors.claim(model)
        streamed = self._streaming.claim(model) if any(map(_image_pixels, _results(model.graph))) else []
        self._engine = self._streaming if _streams_better(model.graph, streamed, whole) else self._tensors
        return streamed if self._engine is self._streaming else whole

    def is_worthwhile(self, nodes: Sequence[ir.Node], is_whole: bool) -> bool:
        if self._is_demanded and (is_whole or any(node.op_type in ("Conv", "ConvTranspose") for node in nodes)):
            return True
        return cost.is_worthwhile(nodes) if self._engine is self._streaming else tensor_cost.is_worthwhile(nodes)

    def compile(self, partition: ir.Model) -> Runner:
        return self._engine.compile(partition)


def _streams_better(graph: ir.Graph, streamed: Sequence[ir.Node], whole: Sequence[ir.Node]) -> bool:
    if len(streamed) > len(whole):
        return True
    images = [shape for value in _results(streamed) if len(shape := static_shape(value) or ()) == 4]
    if any(max(shape[1], LINE_FLOATS) * shape[2] * shape[3] > _MOST_WHOLE_VALUES for shape in images):
        return 2 * tensor_cost.products_in(streamed) >= tensor_cost.products_in(whole)
    if len(streamed) < len(whole):
        return False
    is_photo = min(map(_image_pixels, graph.outputs)) >= _LEAST_STREAMED_PIXELS
    return (is_photo and cost.is_worthwhile(streamed)) or not tensor_cost.is_worthwhile(whole)


def _results(nodes: Sequence[ir.Node]) -> list[ir.Value]:
    return [node.outputs[0] for node in nodes if node.outputs]


def _image_pixels(value: ir.Value) -> int:
    shape = static_shape(value) or ()
    return math.prod(shape[2:]) if len(shape) == 4 else 0
