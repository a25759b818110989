"""What a layer of whole tensors does. Operations that work along one axis take the last, as transposing is free."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from metol.program.operations import Convolution, Indices, Pointwise, Pool

Dimensions = tuple[int, ...]
Floats = NDArray[np.float32]
Reduction = Literal["sum", "mean", "max"]


@dataclass(frozen=True)
class Reshape:
    """To the layer's shape."""


@dataclass(frozen=True)
class Broadcast:
    """To the layer's shape, from one of the same rank."""


@dataclass(frozen=True)
class Transpose:
    order: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Take:
    """These positions along an axis, where -1 means zeros."""

    axis: int
    indices: Indices


@dataclass(frozen=True)
class TensorConcat:
    axis: int


@dataclass(frozen=True, eq=False)
class Mix:
    """Along an axis, each position is a weighted sum of others. Both arrays are [position, tap]."""

    axis: int
    indices: Indices
    weights: Floats


@dataclass(frozen=True)
class MatMul:
    """Of two inputs of rank 2 or more, whose other axes broadcast."""


@dataclass(frozen=True)
class Reduce:
    """The axes stay, with size 1."""

    axes: tuple[int, ...]
    kind: Reduction


@dataclass(frozen=True)
class Softmax:
    pass


@dataclass(frozen=True)
class Normalise:
    """Layer norm without its gain and bias."""

    epsilon: float


@dataclass(frozen=True)
class Attention:
    """softmax(scale × queries × keys + mask) × values. Keys are [..., depth, key]; the mask is optional."""

    scale: float
    zeroes_masked: bool = False  # whether a query that may see no key gives zeros, and not NaN
    zeroes_nan: bool = False  # the same for a query with a score that is NaN


Movement = Reshape | Broadcast | Transpose | Take | TensorConcat
# The inputs of `Pointwise` broadcast as in NumPy, and its expression holds no arrays. Images are NCHW.
TensorOperation = Movement | Pointwise | Convolution | Pool | Mix | MatMul | Reduce | Softmax | Normalise | Attention


@dataclass(frozen=True, eq=False)
class TensorLayer:
    operation: TensorOperation
    inputs: tuple[str, ...]
    output: str
    shape: Dimensions


@dataclass(frozen=True, eq=False)
class TensorProgram:
    """Its layers are in running order, and refer to float32 tensors by name. No tensor is empty."""

    inputs: Mapping[str, Dimensions]
    constants: Mapping[str, Floats]
    layers: Sequence[TensorLayer]
    outputs: Sequence[str]

    @property
    def shapes(self) -> dict[str, Dimensions]:
        constants = {name: array.shape for name, array in self.constants.items()}
        return {**self.inputs, **constants, **{layer.output: layer.shape for layer in self.layers}}
