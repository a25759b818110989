"""Runs an executable of whole tensors."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metol.base.cancellation import CancelToken
from metol.cpu.codegen.jit import function_address
from metol.cpu.codegen.signature import SHARES_PER_THREAD
from metol.cpu.executable import aligned, aligned_zeros
from metol.cpu.pool import ThreadPool
from metol.cpu.tensor.executable import LinkedStep, TensorExecutable
from metol.cpu.tensor.kernels.kernel import TensorKernel
from metol.cpu.tensor.kernels.signature import Word
from metol.cpu.tensor.step import Work
from metol.program.operations import Indices
from metol.program.tensor.operations import Dimensions, Floats

# Handing a task to another thread takes about this long.
_LEAST_TASK_CYCLES = 3000
# Longer tasks than this are cut again, so that a thread which is held up can be helped.
_LONG_TASK_CYCLES = 150_000
_MOST_TASKS_PER_THREAD = 4
# Processors prefetch many strides past a thread's scratch. Reaching the next thread's halves the speed of both.
_SCRATCH_GAP_FLOATS = 1 << 16
# Larger weights have left the cache when a thread's next task starts on them again.
_CACHED_FLOATS = 1 << 17
# Between two returns to Python, which is where Ctrl-C is noticed.
_CYCLES_PER_CALL = 4e8


class TensorEngine:
    """Safe to use from many threads: each run has a workspace to itself."""

    def __init__(self, executable: TensorExecutable, pool: ThreadPool) -> None:
        self._executable, self._pool = executable, pool
        self._idle = [_Workspace(executable, pool.threads)]
        self.arena_bytes = 4 * executable.arena_floats
        calls = np.cumsum([step.work.cycles for step in executable.steps]) // _CYCLES_PER_CALL
        self._pauses = [0, *(np.flatnonzero(np.diff(calls)) + 1).tolist(), len(calls)]

    def run(self, inputs: Sequence[NDArray[Any]], token: CancelToken | None = None) -> list[Floats]:
        with self._workspace(inputs) as workspace:
            for start, stop in zip(self._pauses, self._pauses[1:], strict=False):
                self._execute(workspace, start, stop, token)
            return [output.copy() for output in workspace.outputs]

    def profile(self, inputs: Sequence[NDArray[Any]]) -> list[float]:
        """Run, and return each step's seconds."""
        with self._workspace(inputs) as workspace:
            times = [time.perf_counter()]
            for index in range(len(workspace.commands)):
                self._execute(workspace, index, index + 1)
                times.append(time.perf_counter())
        return list(np.diff(times).tolist())

    def _execute(self, workspace: "_Workspace", start: int, stop: int, token: CancelToken | None = None) -> None:
        with self._pool.running(self._executable.target, workspace.commands[start:stop], workspace.scratch, token):
            pass

    @contextmanager
    def _workspace(self, inputs: Sequence[NDArray[Any]]) -> Iterator["_Workspace"]:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = _Workspace(self._executable, self._pool.threads)
        try:
            workspace.fill(inputs)
            yield workspace
        finally:
            workspace.borrowed.clear()
            self._idle.append(workspace)


class _Workspace:
    """The memory of one run. Generated code holds raw addresses, so every array that it reads is kept alive here."""

    def __init__(self, executable: TensorExecutable, threads: int) -> None:
        self._kept: list[NDArray[Any]] = []
        self._arena, self._constants = aligned_zeros(executable.arena_floats), aligned(executable.constants)
        self._ports = executable.inputs
        self.borrowed: list[Floats] = []  # the inputs that this run reads in place
        self.outputs = [self._view(*port) for port in executable.outputs]
        # For each input that is read in place: tables, their entries that lie in it, and those entries' byte offsets.
        self._in_place: dict[int, list[tuple[Indices, Indices, Indices]]] = {
            start: [] for start, _ in executable.inputs if start >= executable.arena_floats
        }
        commands, upcoming = [], np.array([self._arena.ctypes.data], np.int64)
        for step in reversed(executable.steps):
            row_parts, column_parts = _parts(step.work, threads)
            words, tasks = self._words(step, column_parts), row_parts * column_parts
            columns = step.work.columns * (np.arange(tasks) % column_parts) // column_parts
            own = words[Word.WEIGHTS] + 4 * step.work.column_floats * columns
            goes_round = tasks > threads and step.work.column_floats * step.work.columns > _CACHED_FLOATS
            following = own if goes_round else upcoming[np.arange(tasks) * len(upcoming) // tasks]
            words[Word.NEXT_WEIGHTS], upcoming = self._keep(following), own if step.work.column_floats else upcoming
            address = function_address(step.kernel, step.kernel.target, partial(kernel_source, step.kernel))
            commands.append((address, self._keep(words), 0, 0, tasks, 1, threads * SHARES_PER_THREAD))
        self.commands = np.array(commands[::-1], np.int64)
        floats = max(step.kernel.scratch_floats for step in executable.steps) + _SCRATCH_GAP_FLOATS
        is_shared = sum(step.work.cycles for step in executable.steps) > 100 * _LEAST_TASK_CYCLES
        self.scratch = [self._keep(aligned_zeros(floats)) for _ in range(threads if is_shared else 1)]

    def fill(self, inputs: Sequence[NDArray[Any]]) -> None:
        for (start, shape), values in zip(self._ports, inputs, strict=True):
            if values.shape != shape:
                raise ValueError(f"an input of {values.shape} where {shape} was planned")
            if start not in self._in_place:
                np.copyto(self._view(start, shape), values)
                continue
            is_ready = values.dtype == np.float32 and values.flags.c_contiguous and values.flags.aligned
            self.borrowed.append(values if is_ready else np.array(values, np.float32, order="C"))
            for table, entries, offsets in self._in_place[start]:
                table[entries] = offsets + self.borrowed[-1].ctypes.data

    def _view(self, start: int, shape: Dimensions) -> Floats:
        return self._arena[start : start + math.prod(shape)].reshape(shape)

    def _words(self, step: LinkedStep, column_parts: int) -> NDArray[np.int64]:
        words = np.zeros(Word.SIZES + len(step.sizes), np.int64)
        words[: Word.WEIGHTS] = step.work.units, step.work.columns, column_parts, step.channels
        for word, values in ((Word.WEIGHTS, step.weights), (Word.PER_CHANNEL, step.per_channel)):
            if values is not None:
                words[word] = self._keep(values)
        beyond = self._constants.ctypes.data - self._arena.nbytes
        for index, offsets in enumerate(step.tables):
            bases = np.where(offsets < len(self._arena), self._arena.ctypes.data, beyond)
            words[Word.PLACES + index] = self._keep(bases + 4 * offsets.astype(np.int64))
            if not step.kernel.uses_vectors:
                self._note_inputs(self._kept[-1].view(np.int64), offsets.astype(np.int64))
        words[Word.SIZES :] = step.sizes
        return words

    def _note_inputs(self, table: Indices, offsets: Indices) -> None:
        for start, shape in self._ports:
            entries = np.flatnonzero((start <= offsets) & (offsets < start + math.prod(shape)))
            if start in self._in_place and len(entries):
                self._in_place[start].append((table, entries, 4 * (offsets[entries] - start)))

    def _keep(self, array: NDArray[Any]) -> int:
        """Returns its address, which starts a cache line."""
        self._kept.append(aligned(array.view(np.float32)))
        return self._kept[-1].ctypes.data


def kernel_source(kernel: TensorKernel, name: str) -> str:
    from metol.cpu.tensor.kernels.call import TensorCall

    call = TensorCall(name, kernel)
    kernel.emit(call)
    return call.finish()


def _parts(work: Work, threads: int) -> tuple[int, int]:
    """Into how many parts the units are cut, and the columns. They never change a result."""
    threads = max(1, min(threads, int(work.cycles / _LEAST_TASK_CYCLES)))
    shares = (count for count in range(threads, 0, -1) if threads % count == 0)
    down = next(count for count in shares if work.units >= count * max(1, work.fewest_units) or count == 1)
    across = min(threads // down, work.columns)
    down = threads // across
    needed = -(-work.units // (work.most_units or work.units))
    wanted = 1 if threads == 1 else min(_MOST_TASKS_PER_THREAD, int(work.cycles / threads / _LONG_TASK_CYCLES))
    row_parts = -(-needed // down) * down
    if work.columns == 1:
        row_parts = max(row_parts, down * wanted)
    return min(row_parts, work.units), across
