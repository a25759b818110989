"""Runs an executable of whole tensors on those of a session."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from metol.base.cancellation import current_token
from metol.cpu.pool import ThreadPool
from metol.cpu.tensor.engine import TensorEngine
from metol.cpu.tensor.executable import TensorExecutable
from metol.errors import NotSupported, RunError
from metol.runtime.agreement import has_non_finite
from metol.runtime.context import Runner


class TensorRunner:
    def __init__(
        self,
        executable: TensorExecutable,
        pool: ThreadPool,
        node_names: Mapping[str, str] | None = None,
        direct: Callable[[], Runner] | None = None,
    ) -> None:
        """`direct` gives a runner of the same layers with direct sums."""
        self._arguments = executable, pool, node_names, direct
        self._executable, self._node_names, self._direct = executable, node_names or {}, direct
        self._expected = [shape for _, shape in executable.inputs]
        self.engine = TensorEngine(executable, pool)
        self.arena_bytes = self.engine.arena_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        """For the plan cache, which stands in for the pool and for `direct`."""
        return TensorRunner, self._arguments

    def __call__(self, inputs: Sequence[NDArray[Any]]) -> Sequence[NDArray[Any]]:
        # Another delegate may have made these, and disagree with shape inference.
        if (given := [array.shape for array in inputs]) != self._expected:
            raise RunError(f"native kernels were compiled for {self._expected}, but got {given}")
        try:
            outputs = self.engine.run(inputs, current_token.get())
            if self._direct and has_non_finite([*inputs, *outputs]):
                return self._direct()(inputs)
        except (MemoryError, NotSupported) as error:
            raise RunError(f"there is not enough memory: {error}") from error
        return outputs

    def profile(self, inputs: Sequence[NDArray[Any]]) -> list[tuple[str, str, float]]:
        """Each step's last node, kernel and seconds."""
        return [
            (self._node_names.get(step.name.split("#")[0], step.name), type(step.kernel).__name__, seconds)
            for step, seconds in zip(self._executable.steps, self.engine.profile(inputs), strict=True)
        ]
