"""The interface between a session and whatever runs its nodes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import onnx_ir as ir
    from numpy.typing import NDArray

    from metol.runtime.context import Context

Runner = Callable[[Sequence["NDArray[Any]"]], Sequence["NDArray[Any]"]]


class Delegate(ABC):
    """Runs some of a graph's nodes. Any method may raise `NotSupported` to pass its turn to the next delegate."""

    name: str

    def start(self, context: Context) -> None:  # noqa: B027 - optional
        """Get ready, once for each context."""

    @abstractmethod
    def claim(self, model: ir.Model) -> Iterable[ir.Node]:
        """Choose the nodes to run. The model's shapes are fixed for the coming inputs; leave it unchanged."""

    @abstractmethod
    def compile(self, partition: ir.Model) -> Runner:
        """Return a thread-safe function from the partition's inputs to its outputs, both in the graph's order."""
