"""Generated code checks no bounds, so here every buffer lies against a page that faults when touched."""

import ctypes
import mmap
import subprocess
import sys

import numpy as np
import pytest

from metol.cpu import workspace
from metol.cpu.target import host_targets
from metol.runtime.agreement import signal_to_error
from metol.runtime.delegates.native.runner import NativeRunner
from tests.cpu.checks import POOL, compile_program, reference
from tests.cpu.random_graphs import random_graph

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


def guarded_zeros(count, at_end):
    size = -(-4 * count // mmap.PAGESIZE) * mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for guard in (0, mmap.PAGESIZE + size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(block.ctypes.data + guard), mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (size - 4 * count if at_end else 0)
    return block[start : start + 4 * count].view(np.float32)


def guarded_copy(values, at_end):
    copy = guarded_zeros(values.size, at_end).reshape(values.shape)
    copy[...] = values
    return copy


@pytest.mark.parametrize("target", host_targets(), ids=lambda target: target.name)
@pytest.mark.parametrize("at_end", [False, True], ids=["start", "end"])
def test_kernels_stay_inside_their_buffers(at_end, target, monkeypatch):
    monkeypatch.setattr(workspace, "aligned_zeros", lambda count: guarded_zeros(count, at_end))
    monkeypatch.setattr(workspace, "_SCRATCH_GAP_FLOATS", 0)
    monkeypatch.setattr(workspace, "aligned", lambda values: guarded_copy(values, at_end))
    for seed in range(24):
        model, feeds = random_graph(seed * 10 + target.lanes)
        expected = reference(model, feeds)
        source, channels_last = feeds["input"], seed % 2 == 1
        if channels_last:
            source, *expected = (array.transpose(0, 2, 3, 1) for array in (source, *expected))
        runner = NativeRunner(compile_program(model, feeds, target), [source.shape], POOL, channels_last=channels_last)
        outputs = [guarded_zeros(array.size, at_end).reshape(array.shape) for array in expected]
        monkeypatch.setattr(runner, "_new_outputs", outputs.copy)
        runner([guarded_copy(source, at_end)])
        assert min(map(signal_to_error, outputs, expected)) >= 90


def test_the_guard_pages_do_fault():
    script = f"import ctypes, {__name__} as t; ctypes.string_at(t.guarded_zeros(5, True).ctypes.data, 21)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode < 0
