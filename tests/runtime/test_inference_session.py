"""One body of tests for `onnxruntime` and for `metol` in its place, and then what only ours does."""

import json
import pickle
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import metol
from benchmarks.session import tokens
from metol.runtime.dropin.run_options import applying
from tests.runtime.helpers import CHAIN, ENDLESS, bare, build, endless_feeds, mixed_network, noise, parse

CPU = "CPUExecutionProvider"
OFFSET = build("g (float[n, 2] x) => (float[n, 2] y) { y = Add(x, w) }", w=np.float32([1, 2]))


@pytest.fixture(params=[onnxruntime, metol], ids=["onnxruntime", "metol"])
def ort(request):
    """The module that a program imports."""
    return request.param


@pytest.fixture(params=["same", "onnxruntime"])
def options_from(request, ort):
    """The module from which it takes its options."""
    return ort if request.param == "same" else onnxruntime


def described(arguments):
    return [(argument.name, argument.type, argument.shape) for argument in arguments]


@pytest.fixture(scope="module")
def minilm():
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        pytest.skip(f"needs a download: {error}")


@pytest.mark.slow
def test_minilm(ort, minilm):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(minilm, options)
    sizes = ["batch_size", "sequence_length"]
    assert described(session.get_inputs()) == [(name, "tensor(int64)", sizes) for name in tokens(1)]
    assert described(session.get_outputs()) == [("last_hidden_state", "tensor(float)", [*sizes, 384])]
    assert session.get_providers()[-1] == CPU

    def embed(*ids):
        feeds = {"input_ids": [[101, *ids, 102]], "attention_mask": [[1] * (len(ids) + 2)]}
        (hidden,) = session.run(None, feeds | {"token_type_ids": [[0] * (len(ids) + 2)]})
        return hidden[0].mean(0) / np.linalg.norm(hidden[0].mean(0))

    dog, puppy, tax = embed(3899), embed(17022), embed(3318, 4171)
    assert dog @ puppy > 0.7 > 0.4 > dog @ tax
    np.testing.assert_allclose(session.run(None, tokens(9))[0], bare(minilm, tokens(9))["last_hidden_state"], atol=1e-4)


@pytest.fixture(scope="module")
def classifier():
    """A pipeline from dictionaries of features to names and dictionaries of chances, and its export."""
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
    from sklearn.feature_extraction import DictVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    rows = [{"size": float(size), "mass": float(mass)} for size, mass in noise(60, 2)]
    labels = ["large" if row["size"] > 0.5 else "heavy" if row["mass"] > 0 else "plain" for row in rows]
    pipeline = make_pipeline(DictVectorizer(), LogisticRegression()).fit(rows, labels)
    types = [("features", DictionaryType(StringTensorType([1]), FloatTensorType([1])))]
    return pipeline, convert_sklearn(pipeline, initial_types=types).SerializeToString()


@pytest.mark.slow
def test_a_scikit_learn_export(ort, classifier, caplog):
    pipeline, model = classifier
    session, row = ort.InferenceSession(model, providers=[CPU]), {"size": 0.2, "mass": 1.5}
    assert [argument.type for argument in session.get_inputs()] == ["map(string,tensor(float))"]
    assert [argument.type for argument in session.get_outputs()] == ["tensor(string)", "seq(map(string,tensor(float)))"]
    labels, (chances,) = session.run(None, {"features": row})
    assert list(labels) == list(pipeline.predict([row]))
    assert chances == pytest.approx(
        dict(zip(pipeline.classes_, pipeline.predict_proba([row])[0], strict=True)), abs=1e-5
    )
    assert caplog.text == ""


MANY = build("""g (float[n] x, seq(float) items, string[1] word, optional(float[2]) maybe)
    => (float[n] minus, seq(float) more, string[1] same, bool has) {
    minus = Neg(x) \n more = SequenceInsert(items, x) \n same = Identity(word) \n has = OptionalHasElement(maybe) }""")


def test_chosen_outputs_of_every_kind(ort):
    session, x = ort.InferenceSession(MANY), np.float32([1, 2])
    types = ["tensor(float)", "seq(tensor(float))", "tensor(string)", "optional(tensor(float))"]
    assert [argument.type for argument in session.get_inputs()] == types
    feeds = {"x": onnxruntime.OrtValue.ortvalue_from_numpy(x), "items": [-x], "word": np.array(["né"])}
    has, minus = session.run(["has", "minus"], feeds)
    assert (has, minus.tolist()) == (False, [-1, -2])
    _, more, same, has = session.run([], feeds | {"maybe": x})
    assert ([item.tolist() for item in more], same.tolist(), has) == ([[-1, -2], [1, 2]], ["né"], True)
    with pytest.raises(Exception, match="plus"):
        session.run(["plus"], feeds)


def test_metadata(ort):
    model = parse("net (float[1] x) => (float[1] y) { y = Neg(x) }")
    assert ort.InferenceSession(model.SerializeToString()).get_modelmeta().version == 2**63 - 1
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
    model.doc_string, model.graph.doc_string = "Negates", "One node"
    onnx.helper.set_model_props(model, {"names": "{0: 'chat'}", "größe": "640"})
    found = ort.InferenceSession(model.SerializeToString()).get_modelmeta()
    assert (found.producer_name, found.domain, found.version, found.graph_name) == ("maker", "org.example", 7, "net")
    assert (found.description, found.graph_description) == ("Negates", "One node")
    assert found.custom_metadata_map == {"names": "{0: 'chat'}", "größe": "640"}


def test_terminate(ort, options_from):
    session, options = ort.InferenceSession(ENDLESS), options_from.RunOptions()
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    for turns in (1 << 62, 3):
        with pytest.raises(Exception, match=r"terminate|cancelled"):
            session.run(None, endless_feeds(turns), options)
    options.terminate = False
    assert session.run(None, endless_feeds(3), options) == [3]


def test_usual_options(ort, options_from):
    options = options_from.SessionOptions()
    options.intra_op_num_threads, options.enable_mem_pattern = 2, False
    options.graph_optimization_level = options_from.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.execution_mode = options_from.ExecutionMode.ORT_PARALLEL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("n", 3)
    options.add_free_dimension_override_by_name("another model's", 3)
    session = ort.InferenceSession(OFFSET, sess_options=options, providers=[CPU])
    assert CPU in ort.get_available_providers()
    assert described(session.get_inputs()) == [("x", "tensor(float)", [3, 2])]
    assert session.run(None, {"x": np.zeros((3, 2), np.float32)})[0].tolist() == [[1, 2]] * 3
    assert session.get_session_options().intra_op_num_threads == 2
    assert session.get_provider_options() == {CPU: {}}


def test_a_replaced_weight(ort, options_from):
    options, weight = options_from.SessionOptions(), onnxruntime.OrtValue.ortvalue_from_numpy(np.float32([5, 6]))
    options.add_initializer("w", weight)
    assert ort.InferenceSession(OFFSET, options).run(None, {"x": [[0, 0]]})[0].tolist() == [[5, 6]]


def test_a_fed_weight(ort):
    session = ort.InferenceSession(build("g (float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", w=noise(2)))
    assert described(session.get_overridable_initializers()) == [("w", "tensor(float)", [2])]
    assert session.run(None, {"x": [1, 1], "w": np.float32([2, 3])})[0].tolist() == [3, 4]


def test_ort_files_and_profiles(ort, options_from, tmp_path):
    options, path = options_from.SessionOptions(), tmp_path / "model.ort"
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session, feeds = ort.InferenceSession(mixed_network(), options), {"input": noise(1, 3, 8, 8)}
    (expected,) = session.run(None, feeds)
    assert "model_run" in {event["name"] for event in json.loads(Path(session.end_profiling()).read_bytes())}
    for source in (path, path.read_bytes()):
        session = ort.InferenceSession(source)
        assert described(session.get_inputs()) == [("input", "tensor(float)", [1, 3, "height", "width"])]
        np.testing.assert_array_equal(session.run(["output"], feeds)[0], expected)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_missing_provider_gives_way_to_the_next(ort):
    providers = [("TensorrtExecutionProvider", {"trt_fp16_enable": True}), "DnnlExecutionProvider", CPU]
    assert ort.InferenceSession(CHAIN, providers=providers).get_providers() == [CPU]


def test_pickling_is_a_type_error(ort):
    with pytest.raises(TypeError, match="pickle"):
        pickle.dumps(ort.InferenceSession(CHAIN))


@pytest.mark.parametrize("module", [onnxruntime, metol])
def test_our_kernels_take_the_options_and_stop_on_terminate(module):
    options, run_options = module.SessionOptions(), module.RunOptions()
    options.intra_op_num_threads = 1
    options.add_free_dimension_override_by_name("height", 8)
    session, feeds = metol.InferenceSession(mixed_network(), options, ["native"]), {"input": noise(1, 3, 8, 8)}
    (output,) = session.run(None, feeds, run_options)
    np.testing.assert_allclose(output, bare(mixed_network(), feeds)["output"], atol=1e-4)
    assert (session.session.provider, session.get_providers(), session.session._context.threads) == ("native", [CPU], 1)
    assert session.get_inputs()[0].shape == [1, 3, 8, "width"]

    # The token is what our kernels watch.
    with applying(run_options) as token:
        threading.Timer(0.01, setattr, (run_options, "terminate", True)).start()
        while not token.cancelled:
            threading.Event().wait(0.005)
    with pytest.raises(metol.Cancelled):
        session.run(None, feeds, run_options)


@pytest.mark.parametrize("module", [onnxruntime, metol])
def test_entries_and_attributes_reach_onnx_runtime(module):
    options = module.SessionOptions()
    options.enable_cpu_mem_arena, options.graph_optimization_level = False, module.GraphOptimizationLevel(2)
    options.add_session_config_entry("session.x64quantprecision", "0")
    runner = metol.InferenceSession(OFFSET, options).session._planner.latest.partitions[0].runner
    used = runner._session.get_session_options()
    assert (used.enable_cpu_mem_arena, int(used.graph_optimization_level)) == (False, 2)
    assert used.get_session_config_entry("session.x64quantprecision") == "0"


def test_only_the_path_to_the_fetches_runs_on_request():
    model = build(
        "g (float[2] x, int64 at) => (float[2] minus, float picked) { minus = Neg(x) \n picked = Gather(x, at) }"
    )
    session, options, feeds = metol.InferenceSession(model), metol.RunOptions(), {"x": [1, 2], "at": np.array(7)}
    with pytest.raises(metol.RunError, match="PICKED"):
        session.run(["minus"], feeds, options)
    options.only_execute_path_to_fetches = True
    assert session.run(["minus"], feeds, options)[0].tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"providers": CPU}, "must be a list"),
        ({"providers": [CPU, "CUDAExecutionProvder"]}, "unknown provider 'CUDAExecutionProvder'"),
        ({"providers": ["CUDAExecutionProvider"]}, "provider cuda"),
        ({"providers": ["DnnlExecutionProvider"]}, "no provider for DnnlExecutionProvider"),
        ({"providers": [("CUDAExecutionProvider", {"device_id": -1}), CPU]}, "device_id of CUDAExecutionProvider"),
        ({"providers": ["native"], "provider_options": [{"speed": 11}]}, "cannot honour the option speed of native"),
        ({"providers": [CPU], "provider_options": []}, "one dictionary for each provider"),
        ({"sess_options": {}}, "must be a SessionOptions"),
        ({"sess_options": metol.SessionOptions(logid=[])}, "cannot honour the session option logid"),
        ({"sess_options": metol.SessionOptions(enable_profiling=True), "providers": ["native"]}, "enable_profiling"),
        ({"disabled_optimizers": ["NhwcTransformer"]}, "cannot honour the argument disabled_optimizers"),
    ],
)
def test_what_cannot_be_honoured_is_an_error(arguments, message):
    with pytest.raises(metol.MetolError, match=message):
        metol.InferenceSession(CHAIN, **arguments)


def test_a_model_that_nothing_loads_gets_our_error():
    with pytest.raises(metol.MissingOperatorsError, match=r"^model: unsupported operator: test::Unknown"):
        metol.InferenceSession(build("g (float[2] x) => (float[2] y) { y = test.Unknown(x) }"))


def test_a_model_that_only_onnx_runtime_loads_runs_with_a_warning(tmp_path, caplog):
    model = parse("g (float[2] x) => (float[2] y) { y = Add(x, w) }", w=np.float32([1, 2]))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    options = metol.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    session = metol.InferenceSession((tmp_path / "model.onnx").read_bytes(), options)
    assert session.run(None, {"x": [1, 1]})[0].tolist() == [2, 3]
    assert "ONNX Runtime runs the model alone" in caplog.text
