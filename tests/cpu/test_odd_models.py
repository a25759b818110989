"""Valid models that no exporter would write, and runs that go wrong halfway."""

import numpy as np
import pytest

import metol
from metol.cpu import workspace
from metol.cpu.pool import ThreadPool
from metol.errors import NotSupported
from metol.graph.passes.specialise import specialise
from metol.importers.loading import load_model
from metol.runtime.agreement import signal_to_error
from metol.runtime.delegates.native.cost import is_worthwhile
from metol.runtime.delegates.native.runner import NativeRunner
from tests.cpu.checks import (
    assert_agrees,
    assert_session_agrees,
    build,
    compile_program,
    reference,
)
from tests.runtime.helpers import assert_same, bare, noise
from tests.runtime.helpers import build as parsed

# Each follows `c = Conv(x, w)`, where x and c are [2, 4, 6, 6].
ODD = {
    "an output that is the input": ("c, x", ""),
    "one value as two outputs": ("y, z", "y = Identity(c) \n z = Identity(c)"),
    "a pattern's inner value as an output": ("t, y", "s = Softplus(c) \n t = Tanh(s) \n y = Mul(c, t)"),
    "a fused value read twice": ("y", "r = Relu(c) \n d = Conv<pads = [1, 1, 1, 1]>(r, w) \n y = Add(r, d)"),
    "a broadcast batch": ("y", "m = ReduceMean(c, zero) \n y = Add(c, m)"),
    "one channel times one pixel": ("y", "m = ReduceMean(c, one) \n g = GlobalAveragePool(c) \n y = Mul(m, g)"),
    "an empty slice": ("y", "e = Slice(c, one, one, one) \n y = Concat<axis = -3>(e, c)"),
    "an unused part": ("y", "y, unused = Split<axis = -3, num_outputs = 2>(c)"),
    "rows that no one reads": ("y", "y = MaxPool<kernel_shape = [1, 1], strides = [4, 7]>(c)"),
    "padding far wider than the image": ("y", "y = Conv<pads = [40, 64, 0, 3]>(c, w)"),
    "a sum of 2,000": ("y", f"y = Sum({', '.join(['c'] * 2000)})"),
}


@pytest.mark.parametrize("name", ODD)
def test_odd_graph(name):
    outputs, body = ODD[name]
    declared = ", ".join(f"float[?, ?, ?, ?] {output}" for output in outputs.split(", "))
    text = f"g (float[2, 4, 6, 6] x) => ({declared}) {{ c = Conv<pads = [1, 1, 1, 1]>(x, w) \n {body} }}"
    model, feeds = (
        parsed(text, w=noise(4, 4, 3, 3) / 6, zero=np.array([0]), one=np.array([1])),
        {"x": noise(2, 4, 6, 6)},
    )
    with metol.Session(model, "native", threads=2) as session:
        assert_same(session.run(feeds), bare(model, feeds), tolerance=1e-3)
        assert session.provider == "native"


def scales(net, *values):
    return net.constant(values or [1, 1, 1.3, 2.3])


# ONNX's inference, or its letter, and ONNX Runtime disagree on each.
DISPUTED = {
    "Upsample 7": (7, lambda net, x: net.node("Upsample", x, scales=[1.0, 1.0, 1.3, 2.3])),
    "Upsample 9": (9, lambda net, x: net.node("Upsample", x, scales(net))),
    "Resize 10": (10, lambda net, x: net.node("Resize", x, scales(net))),
    "Resize with blank sizes": (13, lambda net, x: net.node("Resize", x, "", scales(net), "")),
    "Resize with axes": (18, lambda net, x: net.node("Resize", x, "", scales(net, 0.7), axes=[-1])),
    "SAME with output padding": (
        13,
        lambda net, x: net.node(
            "ConvTranspose",
            x,
            net.weights((2, 2, 3, 3), 4),
            strides=[2, 2],
            output_padding=[1, 1],
            auto_pad="SAME_UPPER",
        ),
    ),
    "SAME with dilation": (
        13,
        lambda net, x: net.node("MaxPool", x, kernel_shape=[3, 3], dilations=[2, 2], auto_pad="SAME_LOWER"),
    ),
    "SAME with long strides": (13, lambda net, x: net.conv(x, 2, 2, 1, strides=[5, 4], auto_pad="SAME_UPPER")),
}


@pytest.mark.parametrize("name", DISPUTED)
def test_sizes_and_padding_are_onnxruntimes(name):
    opset, body = DISPUTED[name]
    assert_session_agrees(
        *build(lambda net, x: net.conv(body(net, net.conv(x, 2, 2, 1)), 2, 2, 1), (1, 2, 10, 20), opset)
    )


@pytest.mark.parametrize("operator", ["Max", "Min"])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("other", [lambda net, x: net.constant(0), lambda net, x: net.node("Neg", x)])
def test_nan_survives_max_and_min_on_either_side(operator, order, other):
    def body(net, x):
        return net.node(operator, *[net.node("Sqrt", x), other(net, x)][::order])

    model, feeds = build(body, (1, 3, 2, 2))
    result = NativeRunner(compile_program(model, feeds), [(1, 3, 2, 2)], ThreadPool(1))([feeds["input"]])[0]
    assert np.array_equal(np.isnan(result), feeds["input"] < 0)
    np.testing.assert_allclose(result, reference(model, feeds)[0], rtol=1e-6)


def test_a_convolution_does_not_unroll_over_hundreds_of_parts():
    def body(net, x):
        return net.conv(net.node("Concat", *[x] * 100, axis=1), 200, 4)

    steps = assert_agrees(*build(body, (1, 2, 5, 5))).steps
    assert [len(step.sources) for step in steps if step.weights is not None] == [1]


def test_a_shuffle_too_large_to_unroll_is_not_streamed():
    def body(net, x):
        return net.node("DepthToSpace", net.conv(x, 1, 3 * 32**2, 1), blocksize=32, mode="CRD")

    with pytest.raises(NotSupported, match="DepthToSpace"):
        compile_program(*build(body, (1, 1, 1, 2)))
    assert assert_session_agrees(*build(body, (1, 1, 1, 2))) == ["native"]


@pytest.mark.parametrize("batch", [1, 512])
def test_the_batch_size_does_not_count_against_native_kernels(batch):
    model, _ = build(lambda net, x: net.conv(net.conv(x, 3, 64), 64, 64), (1, 3, 128, 128))
    assert is_worthwhile(list(specialise(load_model(model), {"input": (batch, 3, 128, 128)}).graph))


def test_running_out_of_memory_is_a_run_error(monkeypatch):
    model, feeds = build(lambda net, x: net.conv(x, 3, 3), (1, 3, 4, 4))
    with metol.Session(model, "native") as session:
        monkeypatch.setattr(NativeRunner, "_new_outputs", lambda self: [np.empty(2**60, np.uint8)])
        with pytest.raises(metol.RunError, match="memory"):
            session.run(feeds)
    monkeypatch.setattr(workspace, "aligned_zeros", lambda count: np.empty(2**60, np.uint8))
    assert assert_session_agrees(model, feeds) == ["cpu"]


def shared_work(pool):
    model, feeds = build(lambda net, x: net.conv(x, 3, 3), (1, 3, 40, 64))
    runner = NativeRunner(compile_program(model, feeds), [feeds["input"].shape], pool)
    return runner, [feeds["input"]], reference(model, feeds)[0]


def test_the_caller_works_alone_when_no_thread_can_start():
    """As after the main thread has ended, when Python's executors refuse work."""
    pool = ThreadPool(2)
    runner, inputs, expected = shared_work(pool)
    pool.close()
    assert signal_to_error(runner(inputs)[0], expected) >= 100


def test_ctrl_c_leaves_no_thread_writing_to_freed_memory(monkeypatch):
    pool, late = ThreadPool(2), []
    runner, inputs, expected = shared_work(pool)
    output = np.zeros_like(expected)

    def queue_then_interrupt(*job):
        late.append(job)
        raise KeyboardInterrupt

    monkeypatch.setattr(pool._helpers, "submit", queue_then_interrupt)
    monkeypatch.setattr(runner, "_new_outputs", lambda: [output])
    with pytest.raises(KeyboardInterrupt):
        runner(inputs)
    output[...] = 0
    [(work, *arguments)] = late
    work(*arguments)
    assert not output.any()
