"""Classifiers, transformers and a detector as PyTorch exports them, against PyTorch itself."""

from functools import partial

import pytest

import metol
from metol.runtime.agreement import signal_to_error
from tests.cpu.tensor.checks import compiled, kernels_of

torch = pytest.importorskip("torch")

from benchmarks import torch_classifiers as networks  # noqa: E402

pytestmark = pytest.mark.slow

SMALL_VIT = partial(networks.VisionTransformer, 32, 2, 2, 64)


@pytest.fixture(autouse=True)
def one_thread():
    """PyTorch's threads would spin beside other tests."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def native_result(module, model, batch, provider="native"):
    with metol.Session(model, provider, threads=2) as session, torch.no_grad():
        result = session.run({"input": batch.numpy()})["output"]
        assert [part.delegate for part in session.partitions({"input": batch.shape})] == ["native"]
        assert signal_to_error(result, module(batch).numpy()) >= 90
    return result


@pytest.mark.parametrize(
    "build",
    [partial(networks.mobilenet_v2, networks.MOBILENET_STAGES[:3]), partial(networks.Detector, 4)],
    ids=["MobileNet", "detector"],
)
def test_convolutional_networks_run_whole_on_a_batch(build):
    module, batch = networks.seeded(build, 64, batch=3)
    native_result(module, networks.exported(module, batch[:1], 13, any_batch=True), batch)


@pytest.mark.parametrize(("opset", "dynamo"), [(14, False), (20, False), (18, True), (23, True)])
def test_a_transformer_is_fused_alike_however_it_is_exported(opset, dynamo):
    if dynamo:
        pytest.importorskip("onnxscript")
    module, batch = networks.seeded(SMALL_VIT, 64, batch=3)
    model = networks.exported(module, batch[:2], opset, dynamo, any_batch=True)
    native_result(module, model, batch)
    kernels = kernels_of(compiled(model, {"input": batch}))
    layer = ["NormaliseKernel", "Product", "AttentionKernel", "Product", "NormaliseKernel", "Product", "Product"]
    assert kernels == [
        "Transposition",
        "Product",
        "ElementwiseKernel",
        *layer * 2,
        "NormaliseKernel",
        "Product",
        "Copy",
    ]


def published(load):
    try:
        return load()
    except OSError as error:
        pytest.skip(f"no download: {error}")


def test_the_published_resnet_knows_a_cat_and_an_espresso():
    module, photos = published(networks.published_resnet18), networks.photos()
    scores = native_result(module, networks.exported(module, photos[:1], any_batch=True), photos, "auto")
    cats, espresso = range(281, 286), 967
    assert scores[0].argmax() in cats and scores[1].argmax() == espresso


def test_the_published_dinov2_agrees_on_photos():
    pytest.importorskip("transformers")
    module, photos = published(networks.published_dinov2), networks.photos()[:2]
    native_result(module, networks.exported(module, photos[:1], any_batch=True), photos, "auto")
