"""The threads that run kernels."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING

from metol.kernels.target import Target

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# A command is the kernel's address, its words' address, its first and last row, and its number of tasks.
COMMAND_WORDS = 5

_DISPATCHER = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 7)


class ThreadPool:
    """`threads` counts the caller, who works too. `affinity` pins the others to those cores, on Linux."""

    def __init__(self, threads: int, affinity: Sequence[int] | None = None) -> None:
        self.threads = threads
        self._helpers = ThreadPoolExecutor(max(1, threads - 1), "metol-kernels", _pin, (affinity,))

    def run(
        self,
        target: Target,
        commands: NDArray[np.int64],
        scratch: Sequence[int],
        meanwhile: Callable[[], None] | None = None,
    ) -> None:
        """Run the commands in order, on as many threads as there are `scratch` addresses.

        The caller does `meanwhile` first, while the other threads make a start.
        """
        import numpy as np

        from metol.kernels.jit import dispatcher_address

        dispatch = _DISPATCHER(dispatcher_address(target))
        threads = len(scratch)
        counters = np.zeros((len(commands), threads + 1), np.int64)

        def call_of(share: int) -> Callable[[], object]:
            addresses = commands.ctypes.data, len(commands), counters.ctypes.data
            return functools.partial(dispatch, *addresses, threads, share, scratch[share], _sleep_address())

        own_call, jobs = call_of(0), []
        try:
            # Python refuses threads once the main one has ended, and the system may have none left.
            with suppress(RuntimeError):
                for share in range(1, threads):
                    jobs.append(self._helpers.submit(_call_keeping, call_of(share), commands, counters))
            if meanwhile is not None:
                meanwhile()
        finally:
            # Even after Ctrl-C, because the caller will free the images. This returns when every task is done, and
            # a helper that comes later reads only the commands and counters.
            own_call()
        for job in jobs:
            job.cancel()

    def close(self) -> None:
        self._helpers.shutdown()


def _call_keeping(call: Callable[[], object], *kept: object) -> None:
    """The call holds bare addresses, so their arrays must live as long as it does."""
    call()


def _pin(affinity: Sequence[int] | None) -> None:
    if affinity and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, affinity)


@functools.cache
def _sleep_address() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread  # Sleep would round up to a 15 ms tick.
    else:
        function = ctypes.CDLL(None).usleep
    return int(ctypes.cast(function, ctypes.c_void_p).value or 0)
