"""Real OpenVINO, and real WebGPU on whatever Vulkan driver there is. `.ci/software-vulkan` sets one up."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import metol
from metol.runtime.agreement import least_signal_to_error
from metol.runtime.providers import table
from metol.runtime.providers.choice import choose_accelerator
from metol.runtime.providers.probe import probe
from tests.runtime.helpers import assert_same, bare, build, ffdnet, layout, mixed_network, noise

pytestmark = pytest.mark.slow


@pytest.fixture(params=["openvino", "webgpu"])
def accelerator(request):
    result = probe(table.find_accelerator(request.param), 0)
    if not result.works:
        pytest.skip(f"{request.param} does not work here: {result.detail}")
    return request.param


def test_ffdnet_agrees_with_the_cpu(accelerator, data):
    model = ffdnet(data)
    with metol.Session(model, accelerator) as session:
        for seed, (height, width) in enumerate([(32, 48), (32, 48), (16, 20)]):
            picture = np.random.default_rng(seed).random((1, 3, height, width), np.float32)
            feeds = {"input": picture, "sigma": np.full((1, 1, height, width), 0.1, np.float32)}
            assert least_signal_to_error(session.run(feeds), bare(model, feeds)) > 90
        assert session.provider == accelerator


@pytest.mark.parametrize("accelerator", ["webgpu"], indirect=True)
def test_what_onnxruntime_keeps_on_its_cpu_is_reported(accelerator, caplog):
    def reason(model, **shapes):
        return metol.Session(model, accelerator).partitions(shapes)[0].reason

    assert reason(mixed_network(between="Softmax"), input=(1, 3, 8, 8)) == "it is the first choice"
    assert "keeps 1 Det on the CPU" in reason(build("g (float[4, 4] x) => (float y) { a = Relu(x) \n y = Det(a) }"))
    assert metol.Session(build("g (float[4, 4] x) => (float y) { y = Det(x) }"), accelerator).provider == "cpu"
    assert "webgpu takes no part of this model: it has none of Det" in caplog.text


def test_four_threads_share_a_session(accelerator):
    model = mixed_network(4)
    feeds = [{"input": noise(1, 3, 8, 8, seed=seed)} for seed in range(7)]
    expected = [bare(model, feed) for feed in feeds]
    with metol.Session(model, accelerator) as session, ThreadPoolExecutor(4) as threads:
        for call, results in enumerate(threads.map(lambda call: session.run(feeds[call % 7]), range(600))):
            assert_same(results, expected[call % 7])
        assert session.provider == accelerator
        assert any("Conv" in timing.operator for timing in session.profile(feeds[0]).timings)


def test_auto_never_takes_a_cpu_in_disguise(accelerator, monkeypatch):
    monkeypatch.setattr(table.Provider, "may_have_hardware", True)
    is_hardware = probe(table.find_accelerator(accelerator), 0).hardware
    assert is_hardware or choose_accelerator("auto") != accelerator


@pytest.mark.parametrize("accelerator", ["openvino"], indirect=True)
def test_openvino_compiles_a_model_once(accelerator, home):
    model, feeds, kept = mixed_network(), {"input": noise(1, 3, 8, 8)}, []
    for _ in range(2):
        with metol.Session(model, accelerator) as session:
            assert_same(session.run(feeds), bare(model, feeds))
            assert session.provider == accelerator
        kept.append({path: path.stat().st_mtime_ns for path in home.glob("cache/compiled/*/files/*.blob")})
    assert kept[0] and kept[0] == kept[1]


def test_a_device_that_is_not_there(accelerator):
    with pytest.raises(metol.ProviderError, match="no device number 9"):
        metol.Session(mixed_network(), accelerator, context=metol.Context(device_ids={accelerator: 9}))


@pytest.mark.parametrize("accelerator", ["openvino"], indirect=True)
def test_openvino_leaves_what_it_lacks_and_what_is_not_worth_having(accelerator):
    model = build(
        """g (float[2, 4, 4] x, float[2] unused) => (float[2] y) {
             a = MatMul(x, w) \n b = Det(a) \n y = Neg(b) }""",
        w=noise(4, 4),
    )
    session = metol.Session(model, accelerator)
    feeds = {"x": noise(2, 4, 4, seed=1), "unused": noise(2)}
    assert_same(session.run(feeds), bare(model, feeds))
    assert layout(session) == [("openvino", ["MatMul"]), ("cpu", ["Det", "Neg"])]
