import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx_ir as ir
import psutil
import pytest

import metol
from benchmarks.networks import Network
from metol.runtime.delegates.onnxruntime import OnnxRuntimeDelegate
from metol.runtime.planning.planner import MAX_PLANS
from tests.runtime.helpers import (
    CHAIN,
    Scripted,
    assert_same,
    bare,
    build,
    chain_answer,
    layout,
    mixed_network,
    noise,
    parse,
    session_with,
)

PROVIDERS = pytest.mark.parametrize("provider", ["cpu", "native", "auto"])
PAIR = build("g (float[n, 4] x, int64[n] k) => (float[n, 4] y, int64[n] j) { y = Relu(x) \n j = Neg(k) }")
X, K = noise(2, 4), np.arange(2)


@pytest.fixture
def opened(monkeypatch):
    """A weak reference to each ONNX Runtime session that gets made."""
    references = []
    original = OnnxRuntimeDelegate.open

    def recording(*arguments, **options):
        session = original(*arguments, **options)
        references.append(weakref.ref(session))
        return session

    monkeypatch.setattr(OnnxRuntimeDelegate, "open", recording)
    return references


@PROVIDERS
def test_any_shape_agrees_with_onnxruntime(provider, tmp_path):
    model = mixed_network()
    (tmp_path / "m.onnx").write_bytes(model)
    with metol.Session(tmp_path / "m.onnx", provider, threads=2) as session:
        for height, width in [(1, 1), (9, 14), (32, 5), (9, 14)]:
            feeds = {"input": noise(1, 3, height, width)}
            assert_same(session.run(feeds), bare(model, feeds))


def test_inputs_and_outputs_can_be_inspected():
    session = metol.Session(PAIR, "cpu")
    assert [(info.name, info.dtype, info.shape) for info in session.inputs] == [
        ("x", np.float32, ("n", 4)),
        ("k", np.int64, ("n",)),
    ]
    assert str(session.outputs[0]) == "y: float32 [n, 4]"
    assert list(session.run({"k": K, "x": X})) == ["y", "j"]


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": X}, "input 'k' is missing"),
        ({"x": X, "k": K, "z": K}, "no input 'z'; the model has 'x', 'k'"),
        ({"X": X, "k": K}, "no input 'X'"),
        ({"x": X.astype(np.float64), "k": K}, "'x' must be float32, not float64"),
        ({"x": X.astype(">f4"), "k": K}, "'x' must be float32, not >f4"),
        ({"x": X, "k": K.astype(np.int32)}, "'k' must be int64, not int32"),
        ({"x": X[0], "k": K}, "'x' must have rank 2"),
        ({"x": X[:, :3], "k": K}, r"'x' must have shape \[n, 4\], not \[2, 3\]"),
        ({"x": X.tolist(), "k": K}, "'x' must be a NumPy array, not a list"),
        ({"x": None, "k": K}, "'x' must be a NumPy array"),
        ([X, K], "feeds must map input names"),
    ],
)
@PROVIDERS
def test_a_wrong_feed_is_named_before_any_kernel_runs(feeds, message, provider):
    steps = []
    with pytest.raises(metol.RunError, match=f"^model: .*{message}"):
        metol.Session(PAIR, provider).run(feeds, before=steps.append)
    assert not steps


@PROVIDERS
def test_strided_misaligned_and_read_only_feeds(provider):
    model = mixed_network()
    session = metol.Session(model, provider)
    plain = noise(1, 3, 6, 8)
    misaligned = np.frombuffer(b"\0" + plain.tobytes(), np.float32, offset=1).reshape(plain.shape)
    for feed in (np.asfortranarray(plain), plain[..., ::-1], misaligned, np.broadcast_to(plain[:, :1], plain.shape)):
        assert_same(session.run({"input": feed}), bare(model, {"input": feed.copy()}))


@PROVIDERS
def test_a_failed_shape_leaves_the_session_usable(provider):
    model = build(
        """g (float[1, 2, h, w] x) => (float[a, 7] y) <int64[2] to = {-1, 7}> {
             c = Conv(x, weight) \n [fold] y = Reshape(c, to) }""",
        weight=noise(2, 2, 1, 1),
    )
    session = metol.Session(model, provider)
    for _ in range(2):
        with pytest.raises(metol.RunError, match="'fold'"):
            session.run({"x": noise(1, 2, 3, 3)})
        feeds = {"x": noise(1, 2, 7, 3)}
        assert_same(session.run(feeds), bare(model, feeds))


@PROVIDERS
def test_data_dependent_outputs_have_their_true_shape(provider):
    model = build(
        "g (float[1, 1, 2, 2] x) => (int64[4, m] y) { c = Conv(x, weight) \n r = Relu(c) \n y = NonZero(r) }",
        weight=np.ones((1, 1, 1, 1), np.float32),
    )
    session = metol.Session(model, provider)
    for values, count in [([1, -1, 2, 3], 3), ([-1] * 4, 0)]:
        assert session.run({"x": np.float32(values).reshape(1, 1, 2, 2)})["y"].shape == (4, count)


@pytest.mark.parametrize("per_node", [False, True])
@PROVIDERS
def test_outputs_alias_neither_feeds_nor_weights_nor_later_results(provider, per_node):
    model = build("g (float[2, 4] x) => (float[2, 4] x, float[2, 4] y, float[2, 4] w) { y = Add(x, w) }", w=X * 3)
    session = metol.Session(model, provider)
    feed = X.copy()
    for _ in range(2):
        results = session.run({"x": feed}, per_node=per_node)
        assert_same(results, {"x": X, "y": X * 4, "w": X * 3})
        for array in results.values():
            array.fill(9)


def test_dimension_overrides():
    session = metol.Session(PAIR, "cpu", dimensions={"n": 2})
    assert [info.shape for info in (*session.inputs, *session.outputs)] == [(2, 4), (2,), (2, 4), (2,)]
    assert_same(session.run({"x": X, "k": K}), {"y": np.maximum(X, 0), "j": -K})
    with pytest.raises(metol.RunError, match=r"'x' must have shape \[2, 4\]"):
        session.run({"x": noise(3, 4), "k": np.arange(3)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dimensions": {"batch": 1}}, "no input has a dimension named 'batch'; they have 'n'"),
        ({"dimensions": {"n": -1}}, "dimension 'n' must be"),
        ({"optimization": "most"}, "all, basic, disabled"),
        ({"provider": "cuba"}, "unknown provider 'cuba'; the known ones are auto, native, cpu, cuda"),
        ({"threads": 0}, "threads must be"),
        ({"threads": 1.5}, "threads must be"),
        ({"threads": 1, "context": metol.Context()}, "not both"),
    ],
)
def test_wrong_arguments(options, message):
    with pytest.raises(metol.UsageError, match=message):
        metol.Session(PAIR, **options)


@pytest.mark.parametrize(("level", "is_fused"), [("all", True), ("basic", False), ("disabled", False)])
def test_the_optimization_level_reaches_onnxruntime(level, is_fused):
    session = metol.Session(mixed_network(), "cpu", optimization=level)
    operators = [timing.operator for timing in session.profile({"input": noise(1, 3, 8, 8)}).timings]
    assert ("Relu" not in operators) == is_fused


@PROVIDERS
def test_a_float16_model_answers_in_the_callers_type(provider):
    weight, x = noise(4, 3, 3, 3).astype(np.float16), noise(1, 3, 8, 8).astype(np.float16)
    text = "g ({0}[1, 3, h, w] x) => ({0}[1, 4, a, b] y) {{ c = Conv(x, weight) \n y = Relu(c) }}"
    expected = bare(build(text.format("float"), weight=np.float32(weight)), {"x": np.float32(x)})["y"]
    session = metol.Session(build(text.format("float16"), weight=weight), provider)
    assert session.inputs[0].dtype == session.outputs[0].dtype == np.float16
    for dtype in (np.float32, np.float16):
        assert_same(session.run({"x": x.astype(dtype)}), {"y": expected.astype(dtype)}, 2e-3)
    assert provider != "native" or session.provider == "native"


@pytest.mark.parametrize(("name", "code"), [("bfloat16", 16), ("float8e4m3fn", 17), ("int4", 22)])
def test_types_that_numpy_lacks_go_in_and_come_out(name, code):
    narrow = np.float32([-3, 0, 7]).astype(onnx.helper.tensor_dtype_to_np_dtype(code))
    model = parse(
        f"g ({name}[3] x) => ({name}[3] y, float[3] a) {{ a = Cast <to = 1> (x) \n y = Cast <to = {code}> (a) }}"
    )
    model.opset_import[0].version = 21
    again, wide = metol.Session(model.SerializeToString(), "cpu").run({"x": narrow}).values()
    assert again.dtype == narrow.dtype
    assert again.astype(np.float32).tolist() == wide.tolist() == [-3, 0, 7]


def test_output_buffers_are_filled_and_returned():
    session = metol.Session(PAIR, "cpu")
    buffer = np.zeros((4, 2), np.float32).T
    results = session.run({"x": X, "k": K}, out={"y": buffer})
    assert results["y"] is buffer
    assert_same(results, {"y": np.maximum(X, 0), "j": -K})


@pytest.mark.parametrize(
    ("name", "buffer", "message"),
    [
        ("z", np.zeros((2, 4), np.float32), "no output 'z'"),
        ("y", np.zeros((2, 4)), "'y' must be float32, not float64"),
        ("y", np.zeros((3, 4), np.float32), r"'y' must have shape \[2, 4\], not \[3, 4\]"),
        ("y", np.broadcast_to(np.float32(0), (2, 4)), "'y' must be a writable"),
    ],
)
def test_a_wrong_buffer_is_named_and_none_is_touched(name, buffer, message):
    other = np.full(2, 7)
    with pytest.raises(metol.RunError, match=message):
        metol.Session(PAIR, "cpu").run({"x": X, "k": K}, out={"j": other, name: buffer})
    assert other.tolist() == [7, 7]


def test_one_onnxruntime_session_serves_every_shape(opened):
    session = metol.Session(CHAIN, "auto")
    for rows in range(3 * MAX_PLANS):
        assert_same(session.run({"x": noise(rows, 4)}), {"y": chain_answer(noise(rows, 4))})
    assert len(opened) == 1


def test_plans_are_kept_up_to_a_limit_and_share_their_weights(opened):
    model = build("g (float[n, 64] x) => (float[n, 64] y) { a = MatMul(x, w) \n y = Relu(a) }", w=noise(64, 64))
    delegate = Scripted("Relu")
    session = session_with(model, delegate)

    def plans_made_by(*row_counts):
        before = delegate.calls["compile"]
        for rows in row_counts:
            session.partitions({"x": (rows, 64)})
        return delegate.calls["compile"] - before

    assert plans_made_by(*range(1, MAX_PLANS + 1)) == MAX_PLANS
    assert plans_made_by(1, 1) == 0
    assert plans_made_by(99, 1, 3) == 1
    assert plans_made_by(2) == 1
    assert len(opened) == 1


@pytest.mark.parametrize("provider", ["cpu", "native"])
def test_four_threads_make_600_calls(provider):
    model = mixed_network()
    feeds = [{"input": noise(1, 3, 8 + seed % 3, 12, seed=seed)} for seed in range(7)]
    expected = [bare(model, feed) for feed in feeds]
    with metol.Session(model, provider, threads=2) as session, ThreadPoolExecutor(4) as threads:
        for call, results in enumerate(threads.map(lambda call: session.run(feeds[call % 7]), range(600))):
            assert_same(results, expected[call % 7])


@pytest.mark.parametrize("provider", ["cpu", "native"])
def test_1000_runs_do_not_grow_memory(provider):
    feeds = {"input": noise(1, 3, 32, 32)}  # Leaking just the outputs would cost 12 MB.
    with metol.Session(mixed_network(), provider, threads=1) as session:
        sizes = []
        for runs in (50, 1000, 1000):
            for _ in range(runs):
                session.run(feeds)
            sizes.append(psutil.Process().memory_info().rss)
    # A leak shows in both spans, and the system may grow a large process by a huge page or two in either.
    assert min(np.diff(sizes)) < 2 << 20


@PROVIDERS
def test_closing_frees_everything_without_the_collector(provider, opened):
    threads = set(threading.enumerate())
    gc.disable()
    try:
        with metol.Session(mixed_network(), provider, threads=2) as session:
            session.run({"input": noise(1, 3, 64, 64)})
        assert opened and not any(reference() for reference in opened)
    finally:
        gc.enable()
    assert set(threading.enumerate()) <= threads
    session.close()
    with pytest.raises(metol.RunError, match="closed"):
        session.run({"input": noise(1, 3, 4, 4)})


def test_a_run_under_way_outlives_close():
    model, feeds = mixed_network(), {"input": noise(1, 3, 40, 40)}
    session = metol.Session(model, "native", threads=2)
    assert_same(session.run(feeds, before=lambda step: session.close()), bare(model, feeds))


def test_sessions_share_a_context_and_its_threads():
    model, feeds = mixed_network(), {"input": noise(1, 3, 64, 64)}
    threads = set(threading.enumerate())
    with metol.Context(threads=2) as context:
        sessions = [metol.Session(model, "native", context=context) for _ in range(3)]
        for session in sessions:
            session.run(feeds)
        assert len(set(threading.enumerate()) - threads) <= 1
        sessions[0].close()
        assert_same(sessions[1].run(feeds), bare(model, feeds))
    with pytest.raises(metol.RunError, match="context is closed"):
        sessions[1].run(feeds)


def test_affinity_pins_the_workers():
    process = psutil.Process()
    core = process.cpu_affinity()[-1]
    before = {thread.id for thread in process.threads()}
    with metol.Context(2, affinity=[core]) as context:
        session = metol.Session(mixed_network(), "native", context=context)
        session.run({"input": noise(1, 3, 64, 64)})
        workers = {thread.id for thread in process.threads()} - before
        assert {tuple(psutil.Process(worker).cpu_affinity()) for worker in workers} == {(core,)}
    with pytest.raises(metol.UsageError, match="affinity"):
        metol.Context(affinity=[100_000])


def test_native_does_not_shatter_a_graph_and_auto_leaves_small_work_alone():
    net = Network()
    tensor = net.conv(net.input("input", [1, 3, 8, 8]), 3, 4)
    for _ in range(3):
        tensor = net.node("Relu", net.node("LogSoftmax", tensor))
    model = net.finish(tensor)
    assert layout(metol.Session(model, "native")) == [("native", ["Conv"]), ("cpu", ["LogSoftmax", "Relu"] * 3)]
    (partition,) = metol.Session(model, "auto").partitions()
    assert partition.delegate == "cpu"
    assert "native would gain less than its boundary copies cost" in partition.reason
    assert "native does not take LogSoftmax" in partition.reason


def test_a_graph_whose_part_onnxruntime_refuses_runs_whole(monkeypatch):
    original = OnnxRuntimeDelegate.compile

    def whole_only(self, partition):
        if len(partition.graph) == 1:
            raise metol.ModelError("stricter with known shapes")
        return original(self, partition)

    monkeypatch.setattr(OnnxRuntimeDelegate, "compile", whole_only)
    model, feeds = mixed_network(), {"input": noise(1, 3, 8, 8)}
    session = metol.Session(model, "native")
    assert_same(session.run(feeds), bare(model, feeds))
    assert "stricter with known shapes" in session.partitions({"input": (1, 3, 8, 8)})[0].reason


def test_auto_takes_native_for_a_photo_network():
    net = Network()
    tensor = net.input("input", [1, 64, 256, 256])
    for _ in range(4):
        tensor = net.node("Relu", net.conv(tensor, 64, 64))
    session = metol.Session(net.finish(tensor), "auto")
    assert session.provider == "native"
    assert session.partitions()[0].arena_bytes > 0


def test_without_a_jit_the_cpu_does_the_work_and_says_so_once(monkeypatch, caplog):
    def refuse(target):
        raise metol.NotSupported("no executable memory in this test")

    monkeypatch.setattr("metol.runtime.providers.native.dispatcher_address", refuse)
    model, feeds = mixed_network(), {"input": noise(1, 3, 8, 8)}
    for _ in range(2):
        session = metol.Session(model, "native")
        assert_same(session.run(feeds), bare(model, feeds))
        assert session.provider == "cpu"
    assert caplog.text.count("no executable memory") == 1


def _external(folder, location):
    model = parse("g (float[4] x) => (float[4] y) { y = Add(x, weight) }", weight=noise(4))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    (folder.parent / "outside.bin").write_bytes(noise(4).tobytes())
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda folder: b"", "empty"),
        (lambda folder: CHAIN[: len(CHAIN) // 2], "truncated"),
        (
            lambda folder: build("g (float[4] x) => (float[4] y) { a = Add(x, y) \n y = Neg(a) }"),
            "cycle.*'[AY]'|'[AY]'.*cycle",
        ),
        (lambda folder: build("g (float[4] x) => (float[4] y) { y = Add(x, ghost) }"), "'ghost'"),
        (lambda folder: _external(folder, "absent.bin"), "'weight'.*absent.bin"),
        (lambda folder: _external(folder, "../outside.bin"), "'weight'.*outside the model's folder"),
        (lambda folder: build("g (float[4] x) => (float[4] y) { a = test.One(x) \n y = test.Two(a) }"), "One.*Two"),
        (
            lambda folder: build("g (double[4] x) => (double[4] y) { y = com.microsoft.Gelu(x) }"),
            "Could not find an implementation",
        ),
    ],
)
def test_a_broken_model_is_refused_at_once(content, message, tmp_path):
    path = tmp_path / "models/broken.onnx"
    path.parent.mkdir()
    path.write_bytes(content(path.parent))
    with pytest.raises(metol.ModelError, match=rf"broken\.onnx: .*({message})"):
        metol.Session(path)


@PROVIDERS
def test_unsorted_graphs_and_sparse_initializers_work(provider):
    model = parse("g (float[4] x) => (float[4] y) { y = Neg(a) \n a = Add(x, w) }")
    values, indices = onnx.numpy_helper.from_array(np.float32([5]), "w"), onnx.numpy_helper.from_array(np.int64([2]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [4]))
    results = metol.Session(model.SerializeToString(), provider).run({"x": np.ones(4, np.float32)})
    assert results["y"].tolist() == [-1, -1, -6, -1]


def test_onnxruntimes_refusal_comes_without_its_cpp():
    model = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    model.opset_import[0].version = 99
    with pytest.raises(metol.ModelError, match=r"(?i)opset|operator set") as caught:
        metol.Session(model.SerializeToString(), "cpu")
    assert "::" not in str(caught.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metol.Session(ir.from_proto(onnx.load_from_string(PAIR))), "a path or bytes, not Model"),
        (lambda: metol.Session(PAIR, context=2), "must be a metol.Context"),
        (lambda: metol.Context(operators=[]), "must be a metol.OperatorRegistry"),
    ],
)
def test_an_object_of_the_wrong_kind_is_refused(call, message):
    with pytest.raises(metol.UsageError, match=message):
        call()


@pytest.mark.parametrize("middle", ["test.Same(sum)", "Conv(sum, w)"])
def test_sizes_that_planning_folds_do_not_multiply_the_weights(opened, middle):
    operators = metol.OperatorRegistry()
    operators.register(metol.CustomOperator("test", "Same", lambda inputs, attributes: inputs[0] + 0))
    weights = {"table": noise(50, 4, 8), "places": noise(64, 4, 8), "w": noise(4, 4, 1, 1), "zero": np.array(0)}
    text = """g (int64[n] ids) => (y) {
        one = Constant<value = int64 {1}>() axis = Constant<value = int64[1] {2}>()
        sizes = Shape(ids) length = Gather(sizes, zero) steps = Range(zero, length, one)
        words = Gather(table, ids) where = Gather(places, steps) flat = Add(words, where)
        sum = Unsqueeze(flat, axis) y = MIDDLE }"""
    plain = build(text.replace("MIDDLE", middle.replace("test.Same", "Identity")), **weights)
    context = metol.Context(1, operators=operators)
    with metol.Session(build(text.replace("MIDDLE", middle), **weights), "native", context=context) as session:
        for length in range(2, 8):
            feeds = {"ids": np.arange(length)[::-1]}
            assert_same(session.run(feeds), bare(plain, feeds))
        assert len(session.partitions({"ids": (3,)})) == 2
    assert len(opened) == 1


@pytest.fixture
def planned(monkeypatch):
    """The shapes that sessions plan for."""
    from metol.graph.passes import specialise

    shapes, original = [], specialise.specialise
    monkeypatch.setattr(specialise, "specialise", lambda *given: shapes.append(given[1]) or original(*given))
    return shapes


def test_shapes_that_end_on_onnxruntime_are_planned_once(planned):
    with metol.Session(mixed_network(), "auto", threads=1) as session:
        for width in [*range(1, 2 * MAX_PLANS + 1)] * 2:
            for _ in range(3):
                session.run({"input": noise(1, 3, 4, width)})
        assert session.provider == "cpu"
    assert [shapes["input"][3] for shapes in planned] == list(range(1, MAX_PLANS + 1))


def test_auto_plans_a_sequence_length_only_once_it_recurs(planned):
    net = Network()
    tokens = net.input("input", [1, "length", 256])
    for _ in range(24):
        tokens = net.node("Relu", net.node("MatMul", tokens, net.weights((256, 256), 256)))
    model = net.finish(tokens, rank=3)

    def provider(length):
        feeds = {"input": noise(1, length, 256)}
        assert_same(session.run(feeds), plain.run(feeds))
        return session.provider

    with metol.Session(model, "auto", threads=1) as session, metol.Session(model, "cpu", threads=1) as plain:
        assert [provider(length) for length in range(200, 208)] == ["native"] * 3 + ["cpu"] * 5
        assert [provider(length) for length in (201, 240, 240, 240)] == ["native", "cpu", "cpu", "native"]
        assert provider(1000) == "native"
    assert len(planned) == 5
