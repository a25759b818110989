"""Decides whether a set of input shapes has earned a plan, where each call may bring other ones."""

import math

from metol.runtime.planning.plan import Shapes

# These are planned at once, as part of loading.
_FIRST_PLANS = 3
_CALLS_IN_A_ROW = 3
# When a new plan would push an old one out.
_CALLS_IN_A_ROW_WHEN_FULL = 100


class Patience:
    """Planning takes as long as dozens of runs, and ONNX Runtime needs no plan. So shapes wait until they recur.

    Racing threads may miscount, which only moves the call at which a plan is made.
    """

    def __init__(self, room: int) -> None:
        self._room = room
        self._plans = self._most_values = self._calls = 0
        self._shapes: Shapes | None = None

    def note_call(self, shapes: Shapes) -> None:
        self._shapes, self._calls = shapes, self._calls + 1 if shapes == self._shapes else 1

    def grants(self, shapes: Shapes) -> bool:
        """Much larger inputs than any planned so far need not wait: they have most to gain, and are few."""
        values = sum(math.prod(shape or ()) for shape in shapes)
        needed = _CALLS_IN_A_ROW if self._plans < self._room else _CALLS_IN_A_ROW_WHEN_FULL
        if self._plans >= _FIRST_PLANS and self._calls < needed and values < 4 * self._most_values:
            return False
        self._plans, self._most_values = self._plans + 1, max(values, self._most_values)
        return True
