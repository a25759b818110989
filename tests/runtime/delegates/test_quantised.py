"""Quantised models in a session: which nodes the 8-bit kernels get, and that the results stay right."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

import metol
from metol.cpu.target import AVX2, AVX2_VNNI, AVX512
from metol.runtime.planning.caching_planner import CachingPlanner
from tests.cpu.checks import reference
from tests.cpu.quantised import random_graphs
from tests.cpu.quantised.random_graphs import Maker


def delegates_of(session, feeds):
    return [part.delegate for part in session.partitions({name: feed.shape for name, feed in feeds.items()})]


def convolved(make, source, channels=32, size=3):
    operands, about = make.weights_and_bias(
        source, (channels, source.shape[1], size, size), 0, source.shape[1] * size**2
    )
    name = make.node("Conv", source, *operands, pads=[size // 2] * 4)
    return make.quantised(name, (source.shape[0], channels, *source.shape[2:]), about)


def small_network(size=12, seed=0):
    make = Maker(seed)
    make.output(random_graphs.residual(make, convolved(make, make.input((1, 8, size, size)))))
    return make.model(), make.feeds


def assert_exact(session, model, feeds):
    assert all(map(np.array_equal, session.run(feeds).values(), reference(model, feeds)))


def float_classifier(make):
    def convolve(source, shape, **attributes):
        weights = make.random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        return make.node(
            "Conv", source, *(each.astype(np.float32) for each in (weights, weights[:, 0, 0, 0])), **attributes
        )

    make.feeds["image"] = make.random.normal(size=(2, 3, 24, 24)).astype(np.float32)
    stem = make.node("Relu", convolve("image", (16, 3, 3, 3), pads=[1] * 4))
    stem = make.node("MaxPool", stem, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    wide = make.node("Clip", convolve(stem, (48, 16, 1, 1)), np.float32(0), np.float32(6))
    wide = convolve(wide, (48, 1, 3, 3), pads=[1] * 4, group=48)
    wide = make.node("Mul", wide, make.node("Sigmoid", convolve(make.node("GlobalAveragePool", wide), (48, 48, 1, 1))))
    pooled = make.node("GlobalAveragePool", make.node("Add", stem, convolve(wide, (16, 48, 1, 1))))
    weights = make.random.normal(size=(10, 16)).astype(np.float32)
    make.outputs[make.node("Gemm", make.node("Flatten", pooled), weights, weights[:, 0], transB=1)] = 0
    return make.model()


@pytest.mark.parametrize(
    ("activations", "weights", "per_channel"),
    [("QInt8", "QInt8", True), ("QUInt8", "QInt8", False), ("QUInt8", "QUInt8", False), ("QUInt8", "QUInt8", True)],
)
def test_what_onnxruntimes_quantiser_writes_runs_whole(tmp_path, caplog, activations, weights, per_channel):
    caplog.set_level(logging.ERROR)
    make, source, target = Maker(0), tmp_path / "float.onnx", tmp_path / "quantised.onnx"
    source.write_bytes(float_classifier(make))

    class Samples(CalibrationDataReader):
        left = iter([make.feeds])

        def get_next(self):
            return next(self.left, None)

    types = {"activation_type": QuantType[activations], "weight_type": QuantType[weights]}
    quantize_static(source, target, Samples(), per_channel=per_channel, **types)
    with metol.Session(target) as session:
        assert delegates_of(session, make.feeds) == ["native"]
        (result,), (expected,) = session.run(make.feeds).values(), reference(target.read_bytes(), make.feeds)
    assert np.abs(result - expected).max() <= 2.01 * np.ptp(expected) / 255


@pytest.mark.parametrize(("size", "delegates"), [(4, ["cpu"]), (40, ["native", "cpu", "native"])])
def test_a_graph_is_cut_at_codes_and_only_where_that_pays(size, delegates):
    make = Maker(2)
    image = convolved(make, make.input((1, 96, size, size)), 96)
    image = make.quantised(make.node("Floor", image), image.shape, like=image)
    make.output(convolved(make, image, 96))
    with metol.Session(model := make.model()) as session:
        assert delegates_of(session, make.feeds) == delegates
        if len(delegates) > 1:
            assert list(session.partitions()[1].nodes.values()) == ["DequantizeLinear", "Floor", "QuantizeLinear"]
        assert_exact(session, model, make.feeds)


@pytest.mark.parametrize(("rows", "threads", "delegate"), [(1, 2, "native"), (200, 2, "cpu"), (200, 1, "native")])
def test_short_matrix_products_stay_with_the_threads_that_start_sooner(tmp_path, rows, threads, delegate):
    make = Maker(0)
    data = make.input((rows, 400))
    operands, about = make.weights_and_bias(data, (400, 400), 1, 400)
    make.output(make.quantised(make.node("Gemm", data, *operands), data.shape, about))
    (path := tmp_path / "model.onnx").write_bytes(make.model())
    metol.Session(path, threads=3 - threads).close()  # Its stored plan must not serve.
    with metol.Session(path, threads=threads) as session:
        assert delegates_of(session, make.feeds) == [delegate]


@pytest.mark.parametrize(("target", "is_careful"), [(AVX2, True), (AVX512, True), (AVX2_VNNI, False)])
def test_onnxruntime_takes_its_slow_products_only_where_the_quick_ones_saturate(monkeypatch, target, is_careful):
    monkeypatch.setattr("metol.cpu.target.host_target", lambda: target)
    with metol.Session(small_network()[0], "cpu") as session:
        options = session._planner.latest.partitions[0].runner._session.get_session_options()
    with nullcontext() if is_careful else pytest.raises(RuntimeError):
        assert options.get_session_config_entry("session.x64quantprecision") == "1"


def test_onnxruntime_does_not_saturate_on_this_processor():
    make = Maker(0)
    make.feeds["x"], zero = np.full((8, 64), 255, np.uint8), np.uint8(0)
    weights = make.node("DequantizeLinear", np.full((64, 32), 127, np.int8), np.float32(1), np.int8(0))
    product = make.node("MatMul", make.node("DequantizeLinear", "x", np.float32(1), zero), weights)
    make.outputs[make.node("QuantizeLinear", product, np.float32(64 * 255), zero)] = 0
    assert (next(iter(metol.Session(make.model(), "cpu").run(make.feeds).values())) == 127).all()


def test_float_data_with_8_bit_weights_stays_float():
    make = Maker(0)
    make.feeds["x"] = make.random.normal(size=(1, 8, 6, 6)).astype(np.float32)
    weights = make.node("DequantizeLinear", make.codes(np.int8, (8, 8, 3, 3)), np.float32(0.01))
    make.output(make.quantised(make.node("Conv", "x", weights), (1, 8, 4, 4), 0.1))
    with metol.Session(make.model()) as session:
        assert not any(timing.operator.endswith("8") for timing in session.profile(make.feeds).timings)


def test_a_stored_plan_runs_without_its_graph(tmp_path, monkeypatch):
    model, feeds = small_network()
    (path := tmp_path / "model.onnx").write_bytes(model)
    metol.Session(path, threads=1).run(feeds)
    monkeypatch.setattr(CachingPlanner, "_open_graph", None)
    with metol.Session(path, threads=3) as session:
        assert_exact(session, model, feeds)
        assert "Product8" in {timing.operator for timing in session.profile(feeds).timings}


@pytest.mark.parametrize("size", [12, 150])
def test_runs_from_many_threads_keep_their_own_results(size):
    model, feeds = small_network(size)
    batches = [{name: np.roll(feed, shift) for name, feed in feeds.items()} for shift in range(4)]
    expected = [reference(model, batch)[0] for batch in batches]
    with metol.Session(model, threads=2) as session, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(session.run, batches * 8))
        assert session.provider == "native"
    assert all(np.array_equal(*result.values(), wanted) for result, wanted in zip(results, expected * 8, strict=True))


@pytest.mark.parametrize("options", [{"per_node": True}, {"cancel": metol.CancelToken()}])
def test_other_ways_to_run_give_the_same(options):
    model, feeds = small_network()
    with metol.Session(model) as session:
        assert np.array_equal(*session.run(feeds, **options).values(), *reference(model, feeds))


def test_a_cancel_stops_the_kernels():
    (model, feeds), token = small_network(), metol.CancelToken()
    with metol.Session(model) as session, pytest.raises(metol.Cancelled):
        session.run(feeds, cancel=token, before=lambda step: token.cancel(), after=pytest.fail)


def test_a_skip_connection_crosses_another_partition_as_codes():
    make = Maker(4)
    skipped = convolved(make, make.input((1, 16, 8, 8)))
    image = convolved(make, skipped)
    image = convolved(make, make.quantised(make.node("Floor", image), image.shape, like=image))
    make.output(convolved(make, make.quantised(make.node("Add", image, skipped), image.shape, image.scale)))
    crossing = []
    with metol.Session(model := make.model(), "native") as session:
        assert delegates_of(session, make.feeds) == ["native", "cpu", "native"]
        assert_exact(session, model, make.feeds)
        session.run(make.feeds, before=lambda step: crossing.append([each.dtype for each in step.inputs.values()]))
    assert crossing[1:] == [[make.dtype], [make.dtype] * 2]
