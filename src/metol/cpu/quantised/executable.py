"""A quantised program compiled for one CPU and one set of shapes. It holds no graph objects, so it can be cached."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metol.cpu.quantised.kernels.kernel import TileKernel
from metol.cpu.target import Target


class QuantisedStep(NamedTuple):
    name: str
    kernel: TileKernel
    first_word: int
    tiles: int
    cycles: float


class Boundary(NamedTuple):
    type: str
    shape: tuple[int, ...]


class ArenaPlace(NamedTuple):
    """Of a tensor in the arena, which is laid out in one way for one thread and in another for several."""

    offsets: tuple[int, int]
    bytes: int


@dataclass(frozen=True, eq=False)
class QuantisedExecutable:
    """To each word, the address of a buffer is added. Buffer 0 is none; then come the inputs and the outputs."""

    target: Target
    steps: list[QuantisedStep]
    words: NDArray[np.int64]
    word_buffers: NDArray[np.int64]
    buffers: list[Boundary | ArenaPlace | NDArray[Any] | None]
    input_count: int
    output_count: int
