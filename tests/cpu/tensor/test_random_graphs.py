"""Random graphs against ONNX Runtime, with every buffer against a page that faults when touched."""

import sys
from collections import Counter

import numpy as np
import pytest

from metol.cpu.pool import ThreadPool
from metol.cpu.tensor import engine
from metol.runtime.agreement import signal_to_error
from tests.cpu.checks import reference
from tests.cpu.tensor.checks import TARGETS, compiled, kernels_of, results
from tests.cpu.tensor.random_graphs import LAYERS, random_graph
from tests.cpu.test_bounds import guarded_copy, guarded_zeros

KERNELS = {
    *("AttentionKernel", "Combination", "Copy", "ElementwiseKernel", "NormaliseKernel", "Product"),
    *("RowReduction", "SoftmaxKernel", "Transposition", "Windows", "TensorWinograd"),
}


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    """Have small tensors shared between threads as large ones are."""
    monkeypatch.setattr(engine, "_LEAST_TASK_CYCLES", 10)
    monkeypatch.setattr(engine, "_LONG_TASK_CYCLES", 100)


def guarded_results(executable, feeds, at_end):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "aligned_zeros", lambda count: guarded_zeros(count, at_end))
        patch.setattr(engine, "aligned", lambda values: guarded_copy(values, at_end))
        patch.setattr(engine, "_SCRATCH_GAP_FLOATS", 0)
        return results(executable, {name: guarded_copy(array, at_end) for name, array in feeds.items()})


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_every_kernel_agrees_and_stays_inside_its_buffers(target):
    seen = Counter()
    for seed in range(100 * target.lanes, 100 * target.lanes + 3 * len(LAYERS)):
        model, feeds = random_graph(seed)
        executable, expected = compiled(model, feeds, target, fuse=seed % 5 > 0), reference(model, feeds)
        seen.update(kernels_of(executable))
        for at_end in (False, True):
            assert min(map(signal_to_error, guarded_results(executable, feeds, at_end), expected)) >= 100, seed
    assert set(seen) == KERNELS


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("target", [each for each in TARGETS if each.pair_product], ids=lambda target: target.name)
def test_so_do_the_sixteen_bit_products(target):
    seen = Counter()
    for turn in range(8):
        for layer in ("wide", "winograd"):
            model, feeds = random_graph(seed := (turn + target.lanes) * len(LAYERS) + LAYERS.index(layer))
            executable = compiled(model, feeds, target, precision="fast")
            if rounding := [name for name in kernels_of(executable) if name.endswith("16")]:
                seen.update(rounding)
                for at_end in (False, True):
                    found = guarded_results(executable, feeds, at_end)
                    assert min(map(signal_to_error, found, reference(model, feeds))) >= 60, seed
    assert set(seen) == {"Product16", "TensorWinograd16"}


def test_the_thread_count_changes_no_result():
    target, pools = TARGETS[0], [ThreadPool(count) for count in (1, 3, 8)]
    for seed in range(100 * target.lanes, 100 * target.lanes + 3 * len(LAYERS)):
        model, feeds = random_graph(seed)
        executable = compiled(model, feeds, target, fuse=seed % 5 > 0)
        first, *others = (results(executable, feeds, pool) for pool in pools)
        assert all(all(map(np.array_equal, first, other)) for other in others), seed
