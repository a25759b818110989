"""The layers of a quantised program."""

from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

from metol.program.quantised.terms import Term, tensors_in
from metol.program.quantised.views import Shape, Tensor, View


@dataclass(frozen=True, eq=False)
class Operation:
    """Combines a window of the source into each result. `source` has the layer's axes, and then the window's."""

    source: View
    window: Shape


@dataclass(frozen=True, eq=False)
class Product(Operation):
    """A convolution or a matrix product. The last axes of the layer and of the window are channels, and contiguous.

    With a source of codes, weights and bias are integers from which the zero points are already taken. Each group
    reads the channels that follow the last one's.
    """

    weights: NDArray[Any]  # a window for each channel
    bias: NDArray[Any]
    groups: int = 1


@dataclass(frozen=True, eq=False)
class Depthwise(Operation):
    weights: NDArray[Any]  # channel, row, column
    bias: NDArray[Any]


@dataclass(frozen=True, eq=False)
class Reduction(Operation):
    function: Literal["add", "max", "min"]


@dataclass(frozen=True, eq=False)
class Resampling(Operation):
    """The window is all of one axis. Each position along the layer's `axis` mixes a few of its values."""

    axis: int
    indices: NDArray[Any]  # position, tap
    weights: NDArray[Any]


@dataclass(frozen=True, eq=False)
class Layer:
    """Writes a formula, of the operation's result if it has one. All views have the layer's shape."""

    name: str
    shape: Shape
    output: View
    formula: Term
    operation: Operation | None = None

    @property
    def reads(self) -> list[Tensor]:
        sources = [self.operation.source.tensor] if self.operation else []
        return list(dict.fromkeys([*sources, *tensors_in(self.formula)]))


@dataclass(frozen=True, eq=False)
class QuantisedProgram:
    inputs: list[Tensor]
    layers: list[Layer]
    outputs: list[Tensor]
