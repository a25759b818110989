"""Forms of operators that the random graphs lack, and look-alikes that must be left alone."""

import sys

import numpy as np
import pytest

from metol.cpu.target import host_target
from metol.errors import NotSupported
from tests.cpu.quantised import random_graphs
from tests.cpu.quantised.checks import assert_agrees, compiled
from tests.cpu.quantised.random_graphs import Maker

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
STEP = np.float32(1 / 16)


def dequantised(make, *shape, scale=STEP, **attributes):
    return make.node("DequantizeLinear", make.codes(np.int8, shape), scale, **attributes)


def trained_weights(make, *shape):
    """As quantisation-aware training exports them."""
    codes = make.node("QuantizeLinear", make.random.normal(0, 4, shape).astype(np.float32), STEP, np.int8(0))
    return make.node("DequantizeLinear", codes, STEP, np.int8(0))


def rows(make, x):
    return make.node("Reshape", x, np.array([-1, 6]))


def pool(operator, **attributes):
    return lambda make, x: make.node(operator, x, kernel_shape=[3, 2], strides=[2, 3], ceil_mode=1, **attributes)


def on_codes(build):
    def body(make, x):
        codes = build(make, make.node("QuantizeLinear", x, STEP, np.int8(-7)))
        return make.node("DequantizeLinear", codes, STEP, np.int8(-7))

    return body


COVERED = {
    "trained weights": lambda make, x: make.node("Conv", x, trained_weights(make, 4, 5, 3, 3), auto_pad="SAME_LOWER"),
    "padding past the window": lambda make, x: make.node("Conv", x, dequantised(make, 4, 5, 1, 1), pads=[2, 0, 0, 30]),
    "transposed weights": lambda make, x: make.node("MatMul", x, make.node("Transpose", dequantised(make, 9, 6))),
    "transposed data": lambda make, x: make.node("Gemm", rows(make, x), dequantised(make, 80, 3), transA=1),
    "vector": lambda make, x: make.node("MatMul", make.node("Reshape", x, np.array([-1])), dequantised(make, 480, 3)),
    "huge bias": lambda make, x: make.node(
        "Gemm",
        make.node("DequantizeLinear", make.node("QuantizeLinear", rows(make, x), STEP), STEP),
        dequantised(make, 6, 2),
        make.node("DequantizeLinear", np.int32([2**31 - 1, -(2**31)]), STEP * STEP),
    ),
    "maximum, rounded up": pool("MaxPool", pads=[1, 0, 0, 0], dilations=[1, 2]),
    "average, rounded up": pool("AveragePool", pads=[1, 0, 0, 1]),
    "average with padding, rounded up": pool("AveragePool", pads=[1, 1, 0, 0], count_include_pad=1),
    "maximum of floats": lambda make, x: pool("MaxPool", pads=[1] * 4)(make, make.node("Neg", x)),
    "maximum of codes": on_codes(pool("MaxPool", pads=[1] * 4)),
    "padding of codes": on_codes(lambda make, x: make.node("Pad", x, np.array([0, 1, 0, 2, 0, 0, 1, 0]))),
    "scalar": lambda make, x: make.node("ReduceMean", x, keepdims=0),
    "batch norm": lambda make, x: make.node("BatchNormalization", x, *make.random.uniform(1, 2, (4, 5)).astype("f4")),
    "scales for each channel": lambda make, x: make.node(
        "DequantizeLinear", make.node("QuantizeLinear", x, STEP), np.float32([1, 2, 3, 4, 5]), make.codes(np.uint8, 5)
    ),
    "crossed bounds": lambda make, x: make.node(
        "QuantizeLinear", make.node("Clip", x, np.float32(2), np.float32(1)), STEP
    ),
    "a long formula": lambda make, x: [x := make.node("Tanh", make.node("Add", x, x)) for _ in range(40)][-1],
}
REFUSED = {
    "scales along the depth": lambda make, x: make.node(
        "Conv", x, dequantised(make, 4, 5, 1, 1, scale=np.float32([1, 2, 3, 4, 5]), axis=1)
    ),
    "float weights": lambda make, x: make.node("Conv", x, np.ones((4, 5, 1, 1), np.float32)),
    "alpha": lambda make, x: make.node("Gemm", rows(make, x), dequantised(make, 6, 3), alpha=2.0),
    "two activations": lambda make, x: make.node("MatMul", x, make.node("Transpose", x, perm=[0, 1, 3, 2])),
    "negative scale": lambda make, x: make.node("QuantizeLinear", x, -STEP),
    "wrapping sum": on_codes(lambda make, x: make.node("Add", x, x)),
    "indices": lambda make, x: make.node("MaxPool", x, kernel_shape=[2, 2], outputs=2)[1],
    "reflection": lambda make, x: make.node("Pad", x, np.array([0, 0, 1, 1] * 2), mode="reflect"),
    "backward slice": lambda make, x: make.node("Slice", x, *np.array([[5], [0], [3], [-1]])),
}


def model_of(body):
    make = Maker(5)
    make.outputs[body(make, make.input((2, 5, 8, 6)))] = 0
    return make.model(), make.feeds


@pytest.mark.parametrize("name", COVERED)
def test_covered(name):
    assert_agrees(*model_of(COVERED[name]), [1e-4], host_target())


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    with pytest.raises(NotSupported):
        compiled(*model_of(REFUSED[name]), host_target())


@pytest.mark.parametrize("layer", ["convolution", "depthwise", "maximum_pool", "average_pool"])
def test_windows_along_one_axis(layer):
    make = Maker(7)
    make.output(getattr(random_graphs, layer)(make, make.input((2, 12, 37))), steps=int(layer == "average_pool"))
    assert_agrees(make.model(), make.feeds, make.outputs.values(), host_target())
