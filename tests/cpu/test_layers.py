import numpy as np
import pytest

import metol
from metol.cpu import selection
from metol.cpu.pool import ThreadPool
from metol.cpu.target import host_targets
from metol.errors import NotSupported
from metol.runtime.delegates.native.runner import NativeRunner
from tests.cpu.checks import (
    assert_agrees,
    assert_session_agrees,
    build,
    compile_program,
    reference,
)
from tests.cpu.random_graphs import random_graph

every_target = pytest.mark.parametrize("target", host_targets(), ids=lambda target: target.name)


def integers(net, *values):
    return net.constant(values, np.int64)


def per_channel(net, *shape):
    return net.constant(net.random.uniform(0.5, 2, shape))


def wide(net, x):
    return net.node("Mul", x, net.constant(40))


def resize(scale, **attributes):
    return lambda net, x: net.node("Resize", x, "", net.constant([1, 1, scale, scale]), **attributes)


def group_norm(net, x):
    grouped = net.node("Reshape", net.node("Add", x, net.constant(30)), integers(net, 0, 4, -1))
    normal = net.node("InstanceNormalization", grouped, per_channel(net, 4), per_channel(net, 4))
    return net.node("Reshape", normal, net.node("Shape", x))


def layer_norm(net, x):
    last = net.node("Transpose", x, perm=[0, 2, 3, 1])
    normal = net.node("LayerNormalization", last, per_channel(net, 20), per_channel(net, 20))
    return net.node("Transpose", normal, perm=[0, 3, 1, 2])


def rearranged(shape, order, result):
    def body(net, x):
        moved = net.node("Transpose", net.node("Reshape", x, integers(net, *shape)), perm=order)
        return net.node("Reshape", moved, integers(net, *result))

    return body


def overwritten(net, x):
    indices = net.constant([[[0, channel] for channel in range(3, 8)]], np.int64)
    return net.node("ScatterND", x, indices, net.conv(x, 20, 5))


def overwritten_in_front(net, x):
    whole, part = (net.node("Transpose", value, perm=[1, 0, 2, 3]) for value in (x, net.conv(x, 20, 5)))
    scattered = net.node("ScatterND", whole, net.constant(np.arange(5)[:, None], np.int64), part)
    return net.node("Transpose", scattered, perm=[1, 0, 2, 3])


def repeated(net, x):
    copies = net.node("Tile", net.node("Unsqueeze", x, integers(net, 2)), integers(net, 1, 1, 3, 1, 1))
    return net.node("Reshape", copies, integers(net, 1, 60, 10, 14))


ASYMMETRIC = {"coordinate_transformation_mode": "asymmetric"}
UNARY = ("Abs", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Neg", "Relu", "Sigmoid", "Tanh")
COVERED = {
    **{operator: lambda net, x, operator=operator: net.node(operator, x) for operator in UNARY},
    **{f"wide {name}": lambda net, x, name=name: net.node(name, wide(net, x)) for name in ("Sigmoid", "Tanh", "Mish")},
    "small Tanh": lambda net, x: net.node("Tanh", net.node("Mul", x, net.constant(1e-5))),
    "Gelu by tanh": lambda net, x: net.node("Gelu", x, approximate="tanh"),
    "spelled Mish": lambda net, x: net.node("Mul", x, net.node("Tanh", net.node("Softplus", x))),
    "steep LeakyRelu": lambda net, x: net.node("LeakyRelu", x, alpha=1.5),
    "PRelu": lambda net, x: net.node("PRelu", x, per_channel(net, 20, 1, 1)),
    "Clip": lambda net, x: net.node("Clip", x, "", net.constant(0.3)),
    "Sqrt, Pow, Div": lambda net, x: net.node(
        "Div", net.node("Pow", x, net.constant(3)), net.node("Sqrt", net.node("Abs", x))
    ),
    "Sum, Min": lambda net, x: net.node("Sum", x, net.node("Min", x, net.constant(0.1)), per_channel(net, 1, 20, 1, 1)),
    "BatchNormalization": lambda net, x: net.node("BatchNormalization", x, *(per_channel(net, 20) for _ in range(4))),
    "17×17": lambda net, x: net.conv(x, 20, 16, 17),
    "transposed, stride 1": lambda net, x: net.node(
        "ConvTranspose", x, net.weights((20, 7, 3, 2), 120), net.bias(7), pads=[0, 1, 2, 0], dilations=[1, 2]
    ),
    "SAME_UPPER": lambda net, x: net.conv(x, 20, 7, 3, strides=[2, 2], auto_pad="SAME_UPPER"),
    "SAME_LOWER": lambda net, x: net.conv(x, 20, 7, 4, auto_pad="SAME_LOWER"),
    "pool rounding up": lambda net, x: net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
    "average rounding up": lambda net, x: net.node(
        "AveragePool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1, count_include_pad=1
    ),
    "global gate": lambda net, x: net.node("Mul", x, net.conv(net.node("GlobalAveragePool", x), 20, 20, 1)),
    "mean square": lambda net, x: net.node("ReduceMean", net.node("Pow", x, net.constant(2)), integers(net, 1)),
    "split gate": lambda net, x: net.node("Mul", *net.node("Split", x, axis=1, num_outputs=2, outputs=2)),
    "nearest": resize(2, nearest_mode="floor", **ASYMMETRIC),
    "nearest, halved": resize(0.5),
    "nearest, on a tie": lambda net, x: net.node(
        "Resize", x, "", "", integers(net, 1, 20, 4, 4), nearest_mode="round_prefer_ceil", **ASYMMETRIC
    ),
    "linear": resize(1.5, mode="linear"),
    "cubic": resize(4, mode="cubic"),
    "instance norm": lambda net, x: net.node("InstanceNormalization", x, per_channel(net, 20), per_channel(net, 20)),
    "group norm": group_norm,
    "layer norm": layer_norm,
    "pixel shuffle": rearranged((1, 5, 2, 2, 10, 14), [0, 1, 4, 2, 5, 3], (1, 5, 20, 28)),
    "unshuffle by position": rearranged((1, 20, 5, 2, 7, 2), [0, 3, 5, 1, 2, 4], (1, 80, 5, 7)),
    "overwritten channels": overwritten,
    "overwritten channels, transposed": overwritten_in_front,
    "repeated channels": repeated,
}
LOOK_ALIKES = {
    "shuffle with its axes swapped": rearranged((1, 5, 2, 2, 10, 14), [0, 1, 4, 3, 5, 2], (1, 5, 20, 28)),
    "groups": lambda net, x: net.conv(x, 20, 20, group=2),
    "a constant for each column": lambda net, x: net.node("Add", x, per_channel(net, 14)),
    "padding with ones": lambda net, x: net.node("Pad", x, integers(net, *[0, 0, 1, 1] * 2), net.constant(1)),
    "a resize too slight to change the size": resize(1.05, mode="linear"),
    "a mean of rows": lambda net, x: net.node("ReduceMean", x, integers(net, 2)),
    "every other column": lambda net, x: net.node("Slice", x, *(integers(net, value) for value in (0, 14, 3, 2))),
}
SHAPE = (1, 20, 10, 14)


@pytest.mark.parametrize("name", COVERED)
def test_layer_agrees_with_onnxruntime(name):
    assert_agrees(*build(COVERED[name], SHAPE), decibels=90 if name == "group norm" else 105)


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_look_alike_is_not_streamed(name):
    model, feeds = build(lambda net, x: LOOK_ALIKES[name](net, net.conv(x, 20, 20)), SHAPE)
    with pytest.raises(NotSupported):
        compile_program(model, feeds)
    is_foreign = name in ("padding with ones", "a resize too slight to change the size")
    assert assert_session_agrees(model, feeds) == ["native", "cpu"][: 1 + is_foreign]


@every_target
@pytest.mark.parametrize("seed", range(24))
def test_random_graph(seed, target):
    assert_agrees(*random_graph(seed * 10 + target.lanes), target, fuse=seed % 8 > 0, decibels=90)


@every_target
@pytest.mark.parametrize("tile", [4, 6])
def test_winograd_at_every_small_size(tile, target, monkeypatch):
    monkeypatch.setattr(selection, "winograd_tile", lambda layer: tile)
    for height, width in [(1, 1), (1, 9), (2, 3), (5, 4), (7, 6), (13, 12), (30, 101)]:
        model, feeds = build(lambda net, x: net.node("Add", x, net.conv(x, 19, 19)), (1, 19, height, width))
        assert assert_agrees(model, feeds, target).steps[1].kernel.tile == tile


@every_target
@pytest.mark.parametrize(
    ("side", "channels", "height", "width"), [(17, 16, 32, 32), (17, 16, 50, 300), (7, 21, 90, 53)]
)
def test_large_window_is_a_product_of_spectra(side, channels, height, width, target):
    def body(net, x):
        return net.node("Mul", net.conv(x, 16, channels, side), net.conv(x, 16, channels, 1))

    steps = assert_agrees(*build(body, (1, 16, height, width)), target, decibels=115).steps
    assert "Fourier" in [type(step.kernel).__name__ for step in steps]


@every_target
def test_steps_that_read_one_pixel_run_as_one_chain(target):
    def body(net, x):
        spread = net.conv(layer_norm(net, net.conv(x, 20, 20, 5, group=20)), 20, 40, 1)
        gated = net.node("Mul", *net.node("Split", spread, axis=1, num_outputs=2, outputs=2))
        return net.node("Add", x, net.conv(gated, 20, 20, 1))

    for height, width in [(1, 1), (40, 7), (9, 131)]:
        steps = assert_agrees(*build(body, (1, 20, height, width)), target).steps
        assert [type(step.kernel).__name__ for step in steps] == ["Transfer", "Chain", "Transfer"]


def test_results_do_not_depend_on_the_threads():
    model, feeds = build(
        lambda net, x: net.conv(net.max_pool(net.conv(net.conv(x, 3, 32), 32, 32)), 32, 3), (1, 3, 201, 1100)
    )
    program, shapes = assert_agrees(model, feeds), [feeds["input"].shape]
    one, *others = (NativeRunner(program, shapes, ThreadPool(count))([feeds["input"]])[0] for count in (1, 2, 7))
    assert all(np.array_equal(one, other) for other in others)


def test_bias_activation_and_residual_fuse_and_concat_is_free():
    def body(net, x):
        joined = net.node("Concat", x, net.node("Relu", net.conv(x, 20, 9)), axis=1)
        return net.node("Add", x, net.node("Sigmoid", net.conv(joined, 29, 20)))

    steps = assert_agrees(*build(body, SHAPE)).steps
    assert [type(step.kernel).__name__ for step in steps] == ["Transfer", "Winograd", "Winograd", "Transfer"]


def test_nan_survives_relu_and_does_not_outlive_its_run():
    model, feeds = build(lambda net, x: net.node("Relu", net.conv(net.conv(x, 20, 20), 20, 3)), SHAPE)
    with metol.Session(model, "native") as session:
        assert np.isnan(session.run({"input": np.full(SHAPE, np.nan, np.float32)})["output"]).all()
        np.testing.assert_allclose(session.run(feeds)["output"], reference(model, feeds)[0], atol=1e-4)


@every_target
@pytest.mark.parametrize("channels", [1, 3, 8, 20])
def test_blocks_that_pass_a_rows_end_leave_its_border_and_the_next_row_alone(target, channels):
    def body(net, x):
        grey, mean = net.conv(x, channels, 1, size=1), net.node("GlobalAveragePool", x)
        gated = net.node("Mul", net.node("Add", net.conv(x, channels, channels), x), net.node("Sigmoid", grey))
        wide = net.node("Sub", net.up_conv(net.conv(gated, channels, channels, size=5), channels, channels), mean)
        spread = net.node("Add", net.conv(wide, channels, channels, group=channels), wide)
        return net.conv(net.node("Mul", spread, per_channel(net, channels, 1, 1)), channels, 2), gated

    for width in (5, 11, 13, 26):
        assert_agrees(*build(body, (1, channels, 7, width)), target)
