"""The thread pool that runs kernels."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
from numpy.typing import NDArray

from metol.base.cancellation import CancelToken
from metol.base.side_work import threads_to_start
from metol.cpu.codegen.jit import dispatcher_address
from metol.cpu.codegen.signature import COUNTER_WORDS, SHARES_PER_THREAD
from metol.cpu.target import Target

_DISPATCHER = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 9)
_NEVER_CANCELLED = CancelToken()


class ThreadPool:
    """`threads` counts the caller, who works too. `affinity` pins the others to those cores, on Linux."""

    def __init__(self, threads: int, affinity: Sequence[int] | None = None) -> None:
        self.threads = threads
        self._affinity = affinity
        self._started = started = list[threading.Thread]()
        self._helpers = ThreadPoolExecutor(
            max(1, threads - 1), "metol-kernels", initializer=lambda: started.append(threading.current_thread())
        )

    @contextmanager
    def running(
        self, target: Target, commands: NDArray[np.int64], scratch: Sequence[int], token: CancelToken | None = None
    ) -> Iterator[None]:
        """Run the commands in order, on as many threads as there are `scratch` addresses.

        The other threads start at once, and the caller joins them when the block ends. They can finish without it, so
        the block may take any time, and may use this pool again. A cancel skips the tasks not yet begun, and raises.
        """
        dispatch = _DISPATCHER(dispatcher_address(target))
        threads, token = len(scratch), token or _NEVER_CANCELLED
        counters = np.zeros((len(commands), threads * SHARES_PER_THREAD, COUNTER_WORDS), np.int64)

        def call_of(thread: int) -> Callable[[], object]:
            addresses = commands.ctypes.data, len(commands), counters.ctypes.data
            flag = ctypes.addressof(token._flag)
            return functools.partial(
                dispatch, *addresses, threads, thread, scratch[thread], flag, *_waiting_functions()
            )

        own_call, jobs = call_of(0), []
        cores = self._steer_helpers() if threads > 1 else None
        try:
            # Python refuses threads once the main one has ended, and the system may have none left.
            with suppress(RuntimeError):
                for thread in range(1, threads_to_start(threads)):
                    jobs.append(self._helpers.submit(_help, call_of(thread), cores, commands, counters, token))
            yield
        finally:
            # Even after Ctrl-C, because the caller will free the images. This returns when every task is done, and
            # a helper that comes later reads only the commands and counters.
            own_call()
        for job in jobs:
            job.cancel()
        token._check()

    def prepared(self, target: Target, commands: NDArray[np.int64], scratch: int) -> Callable[[], None]:
        """A function that runs the commands on the caller's thread alone, for runs too short to share or to cancel."""
        counters = np.zeros((len(commands), SHARES_PER_THREAD, COUNTER_WORDS), np.int64)
        addresses, flag = (commands.ctypes.data, len(commands), counters.ctypes.data), _NEVER_CANCELLED._flag
        words = *addresses, 1, 0, scratch, ctypes.addressof(flag), *_waiting_functions()
        dispatch, arguments = _DISPATCHER(dispatcher_address(target)), [ctypes.c_int64(word) for word in words]

        def run(kept: object = commands) -> None:
            counters.fill(0)
            dispatch(*arguments)

        return run

    def close(self) -> None:
        self._helpers.shutdown()

    def forget_threads(self) -> None:
        """For a forked child, which has none of them. Engines hold this pool, so it begins again in place."""
        ThreadPool.__init__(self, self.threads, self._affinity)

    def _steer_helpers(self) -> set[int] | None:
        """Make them wake away from the caller's core, and return the cores that they may use once awake.

        Linux often wakes a thread on its waker's core and leaves it there, which is slower than one thread alone.
        """
        if sys.platform != "linux":
            return None
        cores = set(self._affinity or os.sched_getaffinity(0))
        elsewhere = cores - {_c_library().sched_getcpu()}
        for helper in self._started:
            if helper.is_alive() and helper.native_id:
                _move(helper.native_id, elsewhere)
        return cores


def _help(call: Callable[[], object], cores: set[int] | None, *kept: object) -> None:
    """The call holds bare addresses, so their arrays must live as long as it does."""
    _move(0, cores)
    call()


def _move(thread_id: int, cores: set[int] | None) -> None:
    if cores and sys.platform == "linux":
        with suppress(OSError):  # A sandbox may forbid it, and it only affects speed.
            os.sched_setaffinity(thread_id, cores)


@functools.cache
def _c_library() -> ctypes.PyDLL:
    # Not CDLL, which would give up the interpreter's lock for each call.
    return ctypes.PyDLL(None)


@functools.cache
def _waiting_functions() -> list[int]:
    """The addresses of one that offers the core to another thread, and of one that sleeps some microseconds."""
    if sys.platform == "win32":
        functions = [ctypes.windll.kernel32.SwitchToThread] * 2  # Sleep would round up to a 15 ms tick.
    else:
        functions = [_c_library().sched_yield, _c_library().usleep]
    return [int(ctypes.cast(function, ctypes.c_void_p).value or 0) for function in functions]
