"""Runs a quantised executable on the tensors of a session."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from metol.base.cancellation import current_token
from metol.cpu.pool import ThreadPool
from metol.cpu.quantised.engine import QuantisedEngine
from metol.cpu.quantised.executable import QuantisedExecutable
from metol.errors import RunError


class QuantisedRunner:
    def __init__(self, executable: QuantisedExecutable, pool: ThreadPool) -> None:
        self._engine = QuantisedEngine(executable, pool)
        self.arena_bytes = self._engine.arena_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        """For the plan cache, which stands in for the pool."""
        return QuantisedRunner, (self._engine.executable, self._engine.pool)

    def __call__(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        try:
            return self._engine.run(inputs, current_token.get())
        except ValueError as error:  # Another delegate may have made these, and disagree with shape inference.
            raise RunError(f"native kernels got {error}") from error
        except MemoryError as error:
            raise RunError(f"there is not enough memory: {error}") from error

    def profile(self, inputs: Sequence[NDArray[Any]]) -> list[tuple[str, str, float]]:
        """Each step's node, kernel and seconds."""
        steps = zip(self._engine.executable.steps, self._engine.profile(inputs), strict=True)
        return [(step.name, type(step.kernel).__name__, seconds) for step, seconds in steps]
