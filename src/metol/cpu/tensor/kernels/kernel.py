"""The base class of the kernels for whole tensors.

A kernel is given tables of row addresses. Most sizes are given too, so that one kernel serves many layers and shapes.
Kernels check no bounds. They write whole vectors, and may read a few vectors past a row's end.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from metol.cpu.tensor.kernels.signature import TensorSignature

if TYPE_CHECKING:
    from metol.cpu.tensor.kernels.call import TensorCall

MOST_OVERREAD = 128  # floats


@dataclass(frozen=True, kw_only=True)
class TensorKernel(TensorSignature, ABC):
    """The description of a kernel. Equal descriptions share their machine code."""

    takes_formula = True
    uses_vectors = True  # or else it reads and writes exactly the values that it needs

    @abstractmethod
    def emit(self, call: TensorCall) -> None:
        """Generate the body."""

    @property
    def scratch_floats(self) -> int:
        return 0
