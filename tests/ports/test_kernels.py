"""One tiny case of each kind of kernel that the built-in models lack, since an emulator compiles slowly."""

import numpy as np
import pytest

from metol.cpu import selection
from metol.cpu.quantised.engine import QuantisedEngine
from metol.cpu.target import host_target
from tests.cpu.checks import POOL, assert_agrees, build, reference
from tests.cpu.quantised import checks as quantised
from tests.cpu.quantised.random_graphs import random_graph as random_quantised_graph
from tests.cpu.tensor import checks as tensors
from tests.cpu.tensor.random_graphs import random_graph as random_tensor_graph
from tests.cpu.tensor.test_random_graphs import KERNELS as TENSOR_KERNELS

CASES = {
    "Fourier": (lambda net, x: net.conv(x, 16, 16, 17), (1, 16, 32, 32)),
    "Winograd": (lambda net, x: net.conv(x, 9, 9), (1, 9, 13, 12)),
    "Depthwise": (lambda net, x: net.conv(x, 9, 9, 3, group=9), (1, 9, 7, 9)),
    "Pooling": (lambda net, x: net.max_pool(x), (1, 9, 8, 10)),
}


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_agrees_with_onnxruntime(name, monkeypatch):
    if name == "Winograd":
        monkeypatch.setattr(selection, "winograd_tile", lambda layer: 6)
    steps = assert_agrees(*build(*CASES[name])).steps
    assert name in [type(step.kernel).__name__ for step in steps]


def test_every_kernel_for_whole_tensors_agrees_with_onnxruntime():
    missing = set(TENSOR_KERNELS)
    for seed in range(200):
        model, feeds = random_tensor_graph(seed)
        if missing.intersection(tensors.kernels_of(tensors.compiled(model, feeds))):
            missing.difference_update(tensors.kernels_of(tensors.assert_agrees(model, feeds)))
        if not missing:
            return
    pytest.fail(f"no graph has {missing}")


@pytest.mark.parametrize("seed", range(2))
def test_an_8_bit_graph_agrees_with_onnxruntime(seed):
    """Without the guard pages of tests/cpu/quantised, so that it runs on Windows too."""
    model, feeds, tolerances = random_quantised_graph(seed)
    results = QuantisedEngine(quantised.compiled(model, feeds, host_target()), POOL).run(list(feeds.values()))
    for result, wanted, tolerance in zip(results, reference(model, feeds), tolerances, strict=True):
        np.testing.assert_allclose(result.astype(float), wanted, rtol=0, atol=tolerance)
