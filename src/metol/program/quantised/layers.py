"""The layers of a quantised program."""

from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

from metol.program.quantised.terms import Term, tensors_in
from metol.program.quantised.views import QuantisedTensor, QuantisedView, Shape


@dataclass(frozen=True, eq=False)
class QuantisedOperation:
    """Combines a window of the source into each result. `source` has the layer's axes, and then the window's."""

    source: QuantisedView
    window: Shape


@dataclass(frozen=True, eq=False)
class QuantisedProduct(QuantisedOperation):
    """A convolution or a matrix product. The last axes of the layer and of the window are channels, and contiguous.

    With a source of codes, weights and bias are integers from which the zero points are already taken. Each group
    reads the channels that follow the last one's.
    """

    weights: NDArray[Any]  # a window for each channel
    bias: NDArray[Any]
    groups: int = 1


@dataclass(frozen=True, eq=False)
class QuantisedDepthwise(QuantisedOperation):
    weights: NDArray[Any]  # channel, row, column
    bias: NDArray[Any]


@dataclass(frozen=True, eq=False)
class Reduction(QuantisedOperation):
    function: Literal["add", "max", "min"]


@dataclass(frozen=True, eq=False)
class Resampling(QuantisedOperation):
    """The window is all of one axis. Each position along the layer's `axis` mixes a few of its values."""

    axis: int
    indices: NDArray[Any]  # position, tap
    weights: NDArray[Any]


@dataclass(frozen=True, eq=False)
class QuantisedLayer:
    """Writes a formula, of the operation's result if it has one. All views have the layer's shape."""

    name: str
    shape: Shape
    output: QuantisedView
    formula: Term
    operation: QuantisedOperation | None = None

    @property
    def reads(self) -> list[QuantisedTensor]:
        sources = [self.operation.source.tensor] if self.operation else []
        return list(dict.fromkeys([*sources, *tensors_in(self.formula)]))


@dataclass(frozen=True, eq=False)
class QuantisedProgram:
    inputs: list[QuantisedTensor]
    layers: list[QuantisedLayer]
    outputs: list[QuantisedTensor]
