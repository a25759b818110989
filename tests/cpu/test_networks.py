import zipfile

import numpy as np
import pytest

from benchmarks import networks
from tests.cpu.checks import assert_agrees, assert_session_agrees

REAL_MODELS = [
    ("denoise-ffdnet.dtmodel", "model.onnx", {"input": (1, 3, 62, 90), "sigma": (1, 1, 62, 90)}),
    ("upscale-rlfn.dtmodel", "model_x2.onnx", {"input": (1, 3, 45, 58)}),
    ("upscale-rlfn.dtmodel", "model_x4.onnx", {"input": (1, 3, 15, 33)}),
    ("upscale-span.dtmodel", "model_x4.onnx", {"input": (1, 3, 256, 256)}),
    ("pmrid.onnx", None, {"input": (1, 4, 64, 96)}),
]


def noise(shapes):
    random = np.random.default_rng(0)
    return {name: random.random(shape, np.float32) for name, shape in shapes.items()}


@pytest.mark.parametrize(("file", "member", "shapes"), REAL_MODELS)
def test_real_model_runs_natively_from_end_to_end(data, file, member, shapes):
    path = data / "models" / file
    model = zipfile.Path(path, f"{path.stem}/{member}").read_bytes() if member else path.read_bytes()
    assert assert_session_agrees(model, noise(shapes)) == ["native"]


def test_deep_plain_network():
    assert_agrees(networks.plain_network(40), noise({"input": (1, 3, 40, 40)}))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["NIND U-Net", "UtNet2", "RealPLKSR", "RRDB", "Compact", "SPAN", "RLFN", "NAFNet", "PMRID"]
)
def test_pytorch_export_streams_from_end_to_end(name):
    pytest.importorskip("torch", reason="needs PyTorch")
    from benchmarks import torch_networks

    _, tile, model = torch_networks.build(name, side=32)
    assert_agrees(model, {"input": tile.numpy()}, decibels=90)
