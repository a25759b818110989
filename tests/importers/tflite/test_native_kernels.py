"""Quantised TFLite operators and models on our 8-bit kernels, against LiteRT."""

import numpy as np
import pytest

import metol
from benchmarks.tflite import QUANTISED_MODELS
from metol.cpu.target import host_target
from tests.cpu.quantised.checks import compiled, name_of, results_of, runnable_targets
from tests.importers.tflite.files import (
    REFERENCE,
    XNNPACK,
    assert_same,
    constant,
    fed,
    options,
    run_litert,
    single,
    write,
)
from tests.importers.tflite.test_models import feed_for, run_session
from tests.importers.tflite.test_quantised import WINDOW, Maker, exact, rescaling, weighted

LEFT_TO_ONNXRUNTIME = (
    "BATCH_MATMUL",
    "CAST",
    "GATHER",
    "GREATER",
    "L2_NORMALIZATION",
    "LOG_SOFTMAX",
)


def native_results(graph, target):
    feeds = {f"t{graph.tensors.index(tensor)}": tensor.feed for tensor in graph.fed}
    executable = compiled(write(graph), feeds, target)
    return executable, results_of(executable, feeds)


@pytest.mark.parametrize(
    ("graph", "steps"),
    [
        pytest.param(graph, steps, id=f"{graph.operators[0].name}-{dtype.__name__}")
        for dtype in (np.int8, np.uint8)
        for family, steps in ((weighted, 1), (rescaling, 1), (exact, 0))
        for graph in family(Maker(dtype))
        if graph.operators[0].name not in LEFT_TO_ONNXRUNTIME
    ],
)
def test_operators_agree_with_the_reference_kernels(graph, steps):
    for results in native_results(graph, host_target())[1]:
        assert_same(results, run_litert(write(graph), graph.feeds, REFERENCE), steps)


@pytest.mark.parametrize("target", runnable_targets()[:2], ids=name_of)
@pytest.mark.parametrize(
    ("name", "shape", "table"),
    [
        ("CONV_2D", (20, 3, 3, 8), options("Conv2D", **WINDOW)),
        ("CONV_2D", (20, 1, 1, 8), options("Conv2D", **WINDOW)),
        ("CONV_2D", (20, 1, 1, 8), options("Conv2D", strideH=1, strideW=1)),
        ("FULLY_CONNECTED", (20, 8), options("FullyConnected")),
    ],
)
def test_dynamic_range_products_are_8_bit(name, shape, table, target):
    random = np.random.default_rng(1)
    data = (random.normal(size=(2, 6, 5, 8)) * random.uniform(0.1, 3, (2, 6, 5, 1))).astype(np.float32)
    data[0, 0, 0], data[0, 0, 1], data[0, 0, 2] = 0, np.abs(data[0, 0, 1]), -np.abs(data[0, 0, 2])
    weights = constant(random.integers(-127, 128, shape).astype(np.int8), scale=random.uniform(0.001, 0.003, 20))
    graph = single(name, [fed(data), weights, random.normal(size=20).astype(np.float32)], table)
    # XNNPACK chooses its kernel by the shapes that the file declares.
    graph.outputs[0].shape = run_litert(write(graph), graph.feeds)[0].shape
    executable, runs = native_results(graph, target)
    products = [step.kernel for step in executable.steps if type(step.kernel).__name__ == "Product8"]
    assert [kernel.sources[0].type == "float32" for kernel in products] == [False]
    for results in runs:
        assert_same(results, run_litert(write(graph), graph.feeds, XNNPACK))


@pytest.mark.parametrize("name", QUANTISED_MODELS)
def test_real_models_run_whole_and_in_batches(data, name):
    path = data / f"tflite/{name}.tflite"
    session, feeds = metol.Session(path), [feed_for(path, seed) for seed in range(3)]
    singly = np.concatenate([run_session(session, feed)[0] for feed in feeds])
    assert [part.delegate for part in session.partitions({session.inputs[0].name: feeds[0].shape})] == ["native"]
    if "mobilenet" not in name:  # It reshapes to a batch of one.
        np.testing.assert_allclose(run_session(session, np.concatenate(feeds))[0], singly, rtol=1e-5, atol=1e-8)
