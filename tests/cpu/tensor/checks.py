"""Running the kernels for whole tensors, to compare them with ONNX Runtime."""

from dataclasses import replace
from functools import partial

from metol.cpu.target import host_target, host_targets
from metol.graph.passes.specialise import specialise
from metol.importers.loading import load_model
from metol.runtime.agreement import signal_to_error
from metol.runtime.delegates.native.tensor_delegate import compile_tensors
from metol.runtime.delegates.native.tensor_runner import TensorRunner
from tests.cpu import checks
from tests.cpu.checks import POOL, reference

# Any processor runs NEON's width and register blocks with its narrowest instructions, spilling what does not fit.
TARGETS = (*(each for each in host_targets() if each.lanes > 4), replace(host_targets()[-1], name="neon", registers=32))

build = partial(checks.build, rank=None)


def compiled(model, feeds, target=None, fuse=True, precision="standard"):
    """Raises NotSupported unless our kernels cover every node."""
    graph = specialise(load_model(model), {name: array.shape for name, array in feeds.items()}).graph
    return compile_tensors(graph, target or host_target(), fuse, precision)


def results(executable, feeds, pool=POOL):
    return TensorRunner(executable, pool)(list(feeds.values()))


def kernels_of(executable):
    return [type(step.kernel).__name__ for step in executable.steps]


def assert_agrees(model, feeds, decibels=100, **options):
    executable = compiled(model, feeds, **options)
    runner, expected = TensorRunner(executable, POOL), reference(model, feeds)
    for _ in range(2):  # The second run meets whatever the first left in the arena.
        for result, wanted in zip(runner(list(feeds.values())), expected, strict=True):
            assert signal_to_error(result, wanted) >= decibels
    return executable
