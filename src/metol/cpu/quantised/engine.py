"""Runs a quantised executable."""

import math
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metol.base.cancellation import CancelToken
from metol.cpu.codegen.signature import SHARES_PER_THREAD, CommandWord
from metol.cpu.executable import aligned, aligned_zeros
from metol.cpu.pool import ThreadPool
from metol.cpu.quantised.executable import ArenaPlace, Boundary, QuantisedExecutable
from metol.cpu.quantised.signature import LINE_BYTES

# A shorter run is over before another thread has woken.
_CYCLES_FOR_THREADS = 800_000
_CYCLES_PER_TASK = 60_000
_TASKS_PER_SHARE = 4
# A cancel is noticed between tasks, and Ctrl-C between calls.
_LONGEST_TASK_CYCLES = 20_000_000
_LONGEST_CALL_CYCLES = 400_000_000
# Copying a smaller input or output is quicker than finding its address.
_MOST_COPIED_BYTES = 16 << 10

Arrays = Sequence[NDArray[Any]]


class QuantisedEngine:
    """Safe to use from many threads: each run has a workspace to itself."""

    def __init__(self, executable: QuantisedExecutable, pool: ThreadPool) -> None:
        self.executable, self.pool = executable, pool
        for index, buffer in enumerate(executable.buffers):
            if isinstance(buffer, np.ndarray):
                executable.buffers[index] = aligned(buffer)
        self._threads = pool.threads if sum(step.cycles for step in executable.steps) >= _CYCLES_FOR_THREADS else 1
        self.arena_bytes = _arena_bytes(executable, self._threads)
        self._idle = [_QuantisedWorkspace(executable, pool, self._threads)]

    def run(self, inputs: Arrays, token: CancelToken | None = None) -> list[NDArray[Any]]:
        """Raises ValueError unless the inputs have the types and shapes that it was made for."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = _QuantisedWorkspace(self.executable, self.pool, self._threads)
        try:
            return workspace.run(inputs, token)
        finally:
            self._idle.append(workspace)

    def profile(self, inputs: Arrays) -> list[float]:
        """Run, and return each step's seconds."""
        return _QuantisedWorkspace(self.executable, self.pool, self._threads).profile(inputs)


class _QuantisedWorkspace:
    """The memory of one run. Generated code holds raw addresses, so every array that it reads is kept alive here."""

    def __init__(self, executable: QuantisedExecutable, pool: ThreadPool, threads: int) -> None:
        self._executable, self._pool = executable, pool
        self._arrays = _allocate(executable, threads)
        addresses = np.array([0 if array is None else array.ctypes.data for array in self._arrays], np.int64)
        self._words = executable.words + addresses[executable.word_buffers]
        # For each input and output: its type and shape, its copy if it has one, and the words that point to it.
        ends = [
            (np.dtype(buffer.type), buffer.shape, array, np.flatnonzero(executable.word_buffers == number).tolist())
            for number, (buffer, array) in enumerate(zip(executable.buffers, self._arrays, strict=True))
            if isinstance(buffer, Boundary)
        ]
        self._inputs, self._outputs = ends[: executable.input_count], ends[executable.input_count :]
        self._copied_outputs = [index for index, end in enumerate(self._outputs) if end[2] is not None]
        self._attached: list[NDArray[Any]] = []
        self._live_words, self._plain_words = self._words.data, executable.words.tolist()

        cycles = np.array([step.cycles for step in executable.steps])
        self._scratch = [0] * threads
        self._commands = commands = np.zeros((len(cycles), len(CommandWord)), np.int64)
        commands[:, CommandWord.KERNEL] = [step.kernel.address() for step in executable.steps]
        commands[:, CommandWord.WORDS] = [self._words.ctypes.data + 8 * step.first_word for step in executable.steps]
        commands[:, CommandWord.TASKS] = [_task_count(step.cycles, step.tiles, threads) for step in executable.steps]
        # One strip, so each command waits for all of the one before.
        commands[:, CommandWord.STRIPS] = 1
        self._calls = np.split(commands, np.flatnonzero(np.diff(cycles.cumsum() // _LONGEST_CALL_CYCLES)) + 1)
        self._at_once = pool.prepared(executable.target, commands, 0) if threads == len(self._calls) == 1 else None

    def run(self, inputs: Arrays, token: CancelToken | None) -> list[NDArray[Any]]:
        outputs = self._attach(inputs)
        if self._at_once and token is None:
            self._at_once()
        else:
            for commands in self._calls:
                self._execute(commands, token)
        self._attached.clear()
        for index in self._copied_outputs:
            outputs[index] = outputs[index].copy()
        return outputs

    def profile(self, inputs: Arrays) -> list[float]:
        self.run(inputs, None)
        self._attach(inputs)
        seconds = []
        for command in np.split(self._commands, len(self._commands)):
            alone = self._pool.prepared(self._executable.target, command, 0)
            step = alone if self._at_once else partial(self._execute, command, None)
            started = time.perf_counter()
            step()
            seconds.append(time.perf_counter() - started)
        return seconds

    def _attach(self, inputs: Arrays) -> list[NDArray[Any]]:
        """Returns the arrays that the kernels will write."""
        outputs = []
        for index, (dtype, shape, copy, words) in enumerate(self._inputs):
            array = inputs[index]
            if array.shape != shape or array.dtype != dtype:
                raise ValueError(f"{array.dtype} {array.shape} where {dtype} {shape} was planned")
            if copy is not None:
                copy[...] = array
            else:
                self._point(words, array if array.flags.c_contiguous else array.copy())
        for dtype, shape, copy, words in self._outputs:
            outputs.append(self._point(words, _aligned_empty(shape, dtype)) if copy is None else copy)
        return outputs

    def _point(self, words: list[int], array: NDArray[Any]) -> NDArray[Any]:
        address = array.ctypes.data
        self._attached.append(array)
        for word in words:
            self._live_words[word] = self._plain_words[word] + address
        return array

    def _execute(self, commands: NDArray[np.int64], token: CancelToken | None) -> None:
        with self._pool.running(self._executable.target, commands, self._scratch, token):
            pass


def _arena_bytes(executable: QuantisedExecutable, threads: int) -> int:
    places = (buffer for buffer in executable.buffers if isinstance(buffer, ArenaPlace))
    return max((place.offsets[threads > 1] + place.bytes for place in places), default=0)


def _allocate(executable: QuantisedExecutable, threads: int) -> list[NDArray[Any] | None]:
    """An array for each buffer, or None where each run brings its own."""
    arena, arrays = (
        aligned_zeros(-(-_arena_bytes(executable, threads) // 4)).view(np.uint8),
        list[NDArray[Any] | None](),
    )
    for buffer in executable.buffers:
        if isinstance(buffer, Boundary):
            copy = np.empty(buffer.shape, buffer.type)
            arrays.append(copy if copy.nbytes <= _MOST_COPIED_BYTES else None)
        else:
            arrays.append(
                arena[buffer.offsets[threads > 1] :][: buffer.bytes] if isinstance(buffer, ArenaPlace) else buffer
            )
    return arrays


def _aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A transposing kernel then writes each line of it at once."""
    block = np.empty(math.prod(shape) * dtype.itemsize + LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, block, -block.ctypes.data % LINE_BYTES)


def _task_count(cycles: float, tiles: int, threads: int) -> int:
    """Even a short step is shared, because each thread has its own rows of the step before in its cache."""
    shares = threads * SHARES_PER_THREAD
    even = min(int(cycles / _CYCLES_PER_TASK) // shares, _TASKS_PER_SHARE) * shares if threads > 1 else 1
    return min(tiles, max(even, threads, int(cycles / _LONGEST_TASK_CYCLES)))
