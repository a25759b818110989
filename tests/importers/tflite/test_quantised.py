"""Single quantised operators stay within one step of LiteRT's reference kernels."""

import numpy as np
import pytest

from metol.importers.loading import load_model
from tests.importers.tflite.files import (
    REFERENCE,
    XNNPACK,
    Graph,
    Operator,
    Tensor,
    assert_agrees,
    assert_same,
    constant,
    fed,
    options,
    run_litert,
    run_onnxruntime,
    single,
    write,
)

WINDOW = {"strideH": 2, "strideW": 1}


class Maker:
    """Tensors of one activation type, with the weights and biases that a converter would give it."""

    def __init__(self, dtype):
        self.dtype, self.bounds, self.random = dtype, np.iinfo(dtype), np.random.default_rng(7)

    def result(self, span=8.0, zero=0.45):
        """Covers `span`, with zero at that share of the range. int16 is always symmetric."""
        levels = self.bounds.max - self.bounds.min + 1
        zero_point = 0 if self.dtype == np.int16 else min(self.bounds.min + int(zero * levels), self.bounds.max)
        return Tensor(self.dtype, scale=span / levels, zero_point=zero_point)

    def data(self, *shape, span=8.0, zero=0.45):
        like = self.result(span, zero)
        values = self.random.integers(self.bounds.min, self.bounds.max + 1, shape or (2, 7, 6, 4)).astype(self.dtype)
        return fed(values, scale=like.scale, zero_point=like.zero_point)

    def layer(self, data, shape, axis=0, per_channel=True):
        if self.dtype == np.uint8:
            weights = constant(self.random.integers(0, 256, shape).astype(np.uint8), scale=0.002, zero_point=120)
        else:
            scale = self.random.uniform(0.001, 0.003, shape[axis] if per_channel else 1)
            weights = constant(self.random.integers(-127, 128, shape).astype(np.int8), scale=scale, axis=axis)
        bias = self.random.integers(-9999, 9999, shape[axis]).astype(np.int64 if self.dtype == np.int16 else np.int32)
        return [weights, constant(bias, scale=data.scale * weights.scale)]


def weighted(make):
    data, rows = make.data(), make.data(2, 3, 8)
    for activation in (0, 1, 3):
        table = options("Conv2D", fusedActivationFunction=activation, **WINDOW)
        yield single("CONV_2D", [data, *make.layer(data, (5, 3, 3, 4))], table, [make.result(16)])
    table = options("DepthwiseConv2D", depthMultiplier=2, fusedActivationFunction=1, **WINDOW)
    yield single("DEPTHWISE_CONV_2D", [data, *make.layer(data, (1, 3, 3, 8), 3)], table, [make.result(zero=0)])
    weights, bias = make.layer(data, (3, 3, 3, 4))
    yield single(
        "TRANSPOSE_CONV", [[2, 14, 6, 3], weights, data, bias], options("TransposeConv", **WINDOW), [make.result()]
    )
    for keeps in (False, True):
        table = options("FullyConnected", keepNumDims=keeps)
        yield single("FULLY_CONNECTED", [rows, *make.layer(rows, (5, 8), per_channel=keeps)], table, [make.result()])
    if make.dtype != np.uint8:
        yield single("BATCH_MATMUL", [rows, make.data(2, 5, 8)], options("BatchMatMul", adjY=True), [make.result(64)])


def rescaling(make):
    for name in ("ADD", "SUB", "MUL"):
        table = options(name.title(), fusedActivationFunction=1)
        yield single(name, [make.data(), make.data(4, span=5, zero=0.3)], table, [make.result(13)])
    for name in ("RELU", "RELU6", "QUANTIZE"):
        yield single(name, [make.data()], None, [make.result(7, 0.2)])
    yield single("LEAKY_RELU", [make.data()], options("LeakyRelu", alpha=0.3), [make.result(7, 0.2)])
    unit = make.result(2 if make.dtype == np.int16 else 1, 0)
    yield single("LOGISTIC", [make.data()], None, [unit])
    yield single("MEAN", [make.data(), [1, 2]], options("Reducer", keepDims=True), [make.result(4)])
    yield single("QUANTIZE", [fed(make.random.normal(size=99).astype(np.float32))], None, [make.result(4)])
    yield single("DEQUANTIZE", [make.data()], None, [np.float32])
    # LiteRT's int16 kernels for these are tables that are themselves several steps off, or do not exist.
    if make.dtype != np.int16:
        yield single("TANH", [make.data()], None, [make.result(2, 0.5)])
        yield single("HARD_SWISH", [make.data()], None, [make.result(5, 0.1)])
        yield single("PRELU", [make.data(), make.data(4, span=1)], None, [make.result()])
        yield single("L2_NORMALIZATION", [make.data()], options("L2Norm"), [make.result(2, 0.5)])
        yield single("LOG_SOFTMAX", [make.data()], None, [make.result(16, 1)])
        yield single("GREATER", [make.data(), make.data(4, span=5)], None, [bool])
        for shape, span in (((9, 2), 40), ((9, 12), 8), ((3, 1000), 50), ((2, 7, 6, 4), 20)):
            yield single("SOFTMAX", [make.data(*shape, span=span)], options("Softmax", beta=1.0), [unit])
        table = options("ResizeBilinear", halfPixelCenters=True)
        yield single("RESIZE_BILINEAR", [make.data(), [14, 12]], table, [make.result()])


def exact(make):
    for name in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        yield single(name, [make.data()], options("Pool2D", filterHeight=2, filterWidth=2, **WINDOW), [make.result()])
    for name, more, table in [
        ("RESHAPE", [[-1, 8]], None),
        ("TRANSPOSE", [[3, 0, 1, 2]], None),
        ("PAD", [[[0, 0], [1, 2], [2, 0], [0, 1]]], None),
        ("GATHER", [[1, 0, 1]], options("Gather", axis=1)),
        ("CONCATENATION", [make.data()], options("Concatenation", axis=3)),
        ("MAXIMUM", [make.data()], None),
        ("REDUCE_MAX", [[1]], options("Reducer")),
        ("RESIZE_NEAREST_NEIGHBOR", [[14, 12]], options("ResizeNearestNeighbor")),
    ]:
        yield single(name, [make.data(), *more], table, [make.result()])
    yield single("CAST", [make.data()], None, [np.float32])
    yield single("RESHAPE", [make.data(), [-1]], None, [make.dtype])


CASES = [
    pytest.param(graph, steps, id=f"{graph.operators[0].name}-{dtype.__name__}")
    for dtype in (np.int8, np.uint8, np.int16)
    for family, steps in ((weighted, 1), (rescaling, 1), (exact, 0))
    for graph in family(Maker(dtype))
]


@pytest.mark.parametrize(("graph", "steps"), CASES)
def test_agrees_with_the_reference_kernels(graph, steps):
    assert_agrees(graph, kernels=REFERENCE, steps=steps)


@pytest.mark.parametrize(
    ("name", "shape", "axis", "table"),
    [
        ("CONV_2D", (8, 3, 3, 8), 0, options("Conv2D", **WINDOW)),
        ("CONV_2D", (8, 1, 1, 8), 0, options("Conv2D", **WINDOW)),
        ("CONV_2D", (8, 1, 1, 8), 0, options("Conv2D", strideH=1, strideW=1)),
        ("DEPTHWISE_CONV_2D", (1, 3, 3, 8), 3, options("DepthwiseConv2D", depthMultiplier=1, **WINDOW)),
        ("TRANSPOSE_CONV", (8, 3, 3, 8), 0, options("TransposeConv", **WINDOW)),
        ("FULLY_CONNECTED", (8, 8), 0, options("FullyConnected", asymmetricQuantizeInputs=True)),
        ("BATCH_MATMUL", (8, 8), 1, options("BatchMatMul", asymmetricQuantizeInputs=True)),
    ],
)
def test_dynamic_range(name, shape, axis, table):
    random = np.random.default_rng(1)
    data, bias = fed(random.normal(size=(2, 6, 5, 8)).astype(np.float32)), random.normal(size=8).astype(np.float32)
    stored = random.integers(-127, 128, shape).astype(np.int8)
    scale = random.uniform(0.001, 0.003, 1 if name == "BATCH_MATMUL" else 8).astype(np.float32)

    def layer(weights):
        inputs = {"TRANSPOSE_CONV": [[2, 12, 5, 8], weights, data, bias], "BATCH_MATMUL": [data, weights]}
        return single(name, inputs.get(name, [data, weights, bias]), table)

    mixed = layer(constant(stored, scale=scale, axis=axis))
    # XNNPACK chooses its kernel by the shapes that the file declares.
    mixed.outputs[0].shape = run_litert(write(mixed), [data.feed])[0].shape
    assert_agrees(mixed, kernels=XNNPACK)
    real = layer(np.moveaxis(np.moveaxis(stored, axis, -1) * scale, -1, axis))
    unrounded = run_onnxruntime(load_model(write(mixed), rounds_data=False), [data.feed])
    assert_same(unrounded, run_litert(write(real), [data.feed]))


def test_a_float_layer_between_quantised_ones_keeps_its_weights():
    make, real, product = Maker(np.int8), Tensor(), Tensor()
    weights = np.float32([[0, 0, 0, 1000], [0.3, -0.2, 0.1, 0]])
    steps = [
        Operator("DEQUANTIZE", [make.data(5, 4)], [real]),
        Operator("FULLY_CONNECTED", [real, constant(weights), None], [product], options("FullyConnected")),
        Operator("QUANTIZE", [product], [make.result(4)]),
    ]
    assert_agrees(Graph(steps, steps[-1].outputs), steps=1)


def test_an_int8_lstm_follows_litert():
    make = Maker(np.int8)
    data, result = make.data(1, 4, 4, span=2), make.result(2, 0.5)
    inward, biases = zip(*(make.layer(data, (5, 4), per_channel=False) for _ in range(4)), strict=True)
    recurrent = [make.layer(result, (5, 5), per_channel=False)[0] for _ in range(4)]
    variable = {"shape": (1, 5), "fields": {"isVariable": True}}
    state = [Tensor(np.int8, scale=result.scale, **variable), Tensor(np.int16, scale=2**-12, **variable)]
    table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=4, cellClip=10.0)
    inputs = [data, *inward, *recurrent, *[None] * 3, *biases, None, None, *state, *[None] * 4]
    graph = single("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, table, [result])
    graph.operators[0].intermediates = [Tensor(np.int8, (0,), scale=result.scale) for _ in range(5)]
    assert_agrees(graph, steps=1)
