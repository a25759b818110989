"""Comparing 8-bit kernels with ONNX Runtime, which computes the same graph in float32, node by node."""

from unittest.mock import patch

import llvmlite.binding as llvm
import numpy as np

from metol.cpu.quantised import engine
from metol.cpu.quantised.executable import ArenaPlace, Boundary
from metol.cpu.quantised.lowering import lower
from metol.cpu.target import AVX2_VNNI, AVX512, AVX512_VNNI, NEON, NEON_DOT, host_targets
from metol.graph.passes.specialise import specialise
from metol.graph.quantised.recognition import read_program
from metol.importers.loading import load_model
from tests.cpu.checks import POOL, reference
from tests.cpu.test_bounds import guarded_zeros


def runnable_targets():
    """The processor's own, and those that lack some of its instructions."""
    targets = list(host_targets())
    targets += [lesser for better, lesser in ((AVX512_VNNI, AVX512), (NEON_DOT, NEON)) if better in targets]
    has_vex_vnni = not targets[0].is_arm and llvm.get_host_cpu_features().get("avxvnni")
    return list(dict.fromkeys([*targets, *[AVX2_VNNI] * bool(has_vex_vnni)]))


def name_of(target):
    return target.name + ("-dot" if "vnni" in target.features or "dotprod" in target.features else "")


def compiled(model, feeds, target, fuses=True):
    graph = specialise(load_model(model), {name: array.shape for name, array in feeds.items()}).graph
    return lower(read_program(graph), target, fuses)


def guarded(size, at_end):
    """Bytes of rubbish, which touch a page that faults."""
    block = guarded_zeros(-(-size // 4), at_end).view(np.uint8)
    block[:] = np.random.default_rng(size).integers(0, 256, len(block))
    return block[len(block) - size :] if at_end else block[:size]


def guarded_buffers(executable, at_end):
    """Each tensor, table and set of weights has pages of its own."""
    arrays = []
    for buffer in executable.buffers:
        if isinstance(buffer, Boundary):
            size = np.dtype(buffer.type).itemsize * int(np.prod(buffer.shape))
            arrays.append(guarded(size, at_end).view(buffer.type).reshape(buffer.shape))
        elif isinstance(buffer, np.ndarray):
            arrays.append(guarded(buffer.nbytes, at_end))
            arrays[-1][:] = buffer.view(np.uint8)
        else:
            arrays.append(guarded(buffer.bytes, at_end) if isinstance(buffer, ArenaPlace) else None)
    return arrays


def results_of(executable, feeds):
    """Behind guard pages at each end, then in the arena on one thread, and on several with the caller's own arrays."""
    inputs = list(feeds.values())
    for at_end in (False, True):
        with patch.object(engine, "_allocate", return_value=guarded_buffers(executable, at_end)):
            yield engine.QuantisedEngine(executable, POOL).run(inputs)
    plain = engine.QuantisedEngine(executable, POOL)
    plain.run([np.flip(array) for array in inputs])
    yield plain.run(inputs)
    with patch.multiple(engine, _CYCLES_FOR_THREADS=0, _CYCLES_PER_TASK=5, _MOST_COPIED_BYTES=0):
        yield engine.QuantisedEngine(executable, POOL).run(inputs)


def assert_agrees(model, feeds, tolerances, target, fuses=True, expected=None):
    executable, expected = compiled(model, feeds, target, fuses), expected or reference(model, feeds)
    first, *others = results_of(executable, feeds)
    for result, wanted, tolerance in zip(first, expected, tolerances, strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(result.astype(float), wanted, rtol=0, atol=tolerance)
    for results in others:
        assert all(map(np.array_equal, results, first))
    return executable
