"""Lends cores to the decoding and encoding that run beside the kernels.

Kernel threads spin while they wait for each other, so one that loses its core to a decoder wastes another core too.
A run therefore starts only as many as have a core to themselves.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from metol.base.cores import usable_core_count

# For each block that is running, the cores that it found.
_lent: list[int] = []


@contextmanager
def side_work() -> Iterator[None]:
    """For a block that keeps one core busy, and does not wait for a disk."""
    _lent.append(cores := usable_core_count())
    try:
        yield
    finally:
        _lent.remove(cores)


def threads_to_start(wanted: int) -> int:
    lent = _lent.copy()
    return max(1, min(wanted, lent[0] - len(lent))) if lent else wanted
