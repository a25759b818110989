"""Comparing native kernels with ONNX Runtime, the oracle."""

import numpy as np
import onnxruntime

import metol
from benchmarks.networks import Network
from metol.cpu.pool import ThreadPool
from metol.cpu.target import host_target
from metol.graph.passes.specialise import specialise
from metol.importers.loading import load_model
from metol.runtime.agreement import signal_to_error
from metol.runtime.delegates.native.delegate import compile_graph
from metol.runtime.delegates.native.runner import NativeRunner

POOL = ThreadPool(4)


def reference(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options).run(None, feeds)


def build(body, shape, opset=20, seed=0, rank=4):
    """The model that `body(net, input)` describes, and a feed for it."""
    net = Network(seed)
    outputs = body(net, net.input("input", shape))
    model = net.finish(*([outputs] if isinstance(outputs, str) else outputs), opset=opset, rank=rank)
    return model, {"input": net.random.standard_normal(shape, np.float32)}


def compile_program(model, feeds, target=None, fuse=True, precision="standard"):
    """Raises NotSupported unless our kernels cover every node."""
    graph = specialise(load_model(model), {name: array.shape for name, array in feeds.items()}).graph
    return compile_graph(graph, target or host_target(), fuse, precision)


def assert_agrees(model, feeds, target=None, fuse=True, decibels=100):
    program = compile_program(model, feeds, target, fuse)
    runner = NativeRunner(program, [array.shape for array in feeds.values()], POOL)
    expected = reference(model, feeds)
    for _ in range(2):  # The second run meets whatever the first left in the arena.
        for result, wanted in zip(runner(list(feeds.values())), expected, strict=True):
            assert signal_to_error(result, wanted) >= decibels
    return program


def assert_session_agrees(model, feeds, decibels=90):
    """Returns the delegates that ran it."""
    with metol.Session(model, "native", threads=2) as session:
        for result, wanted in zip(session.run(feeds).values(), reference(model, feeds), strict=True):
            assert signal_to_error(result, wanted) >= decibels
        return [part.delegate for part in session.partitions({name: array.shape for name, array in feeds.items()})]
