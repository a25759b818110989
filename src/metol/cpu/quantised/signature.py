"""What is compiled into a quantised kernel, and the words that it is given at run time."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from metol.cpu.target import Target

SIZES = {"uint8": 1, "int8": 1, "int16": 2, "float32": 4}
LINE_BYTES = 64  # of the cache
# Borders are written in pieces of this many bytes, and are never shorter.
BORDER_BYTES = 64
# Adding this rounds a small float to the nearest even integer.
ROUNDER = 1.5 * 2**23


def code_type(target: Target) -> str:
    """How codes are held: as the dot product takes them, or else in 16 bits, whose products cannot saturate."""
    if target.is_arm:
        return "int8" if "+dotprod" in target.features else "int16"
    return "uint8" if target.pair_product == "vpdpwssd" else "int16"


class QuantisedWord(IntEnum):
    """Tiles lie in runs. A table has each run's offset in every stream: the output, the operands, the rest."""

    RUNS = 0
    RUN_TABLE = 1
    TILES = 2  # in each run
    STEP = 3
    LAST = 4  # the position of a run's last tile, which overlaps the one before if the step does not divide the run
    NUMBERS = 5
    TAPS = 6
    TAP_TABLE = 7  # their offsets in the source
    BORDERS = 8
    BORDER_TABLE = 9  # the offset and length of each in the output
    BORDER_BITS = 10
    STREAMS = 11


class StreamWord(IntEnum):
    ADDRESS = 0
    RUN_STRIDE = 1
    PIXEL_STRIDE = 2
    CHANNEL_STRIDE = 3


@dataclass(frozen=True)
class Access:
    """How a stream's values lie in a tile. Strides count values; one that is None is given at run time, in bytes."""

    type: str
    pixel_stride: int | None
    channel_stride: int | None = 1

    @property
    def size(self) -> int:
        return SIZES[self.type]


@dataclass(frozen=True, kw_only=True)
class TileSignature:
    """Each term of the formula is a name, and the positions of earlier terms or of run-time numbers.

    For an integer output the last one is ("narrow", term, zero, low, high), where a bound that cannot bite is None.
    """

    target: Target
    pixels: int
    channels: int
    output: Access
    operands: tuple[Access, ...]
    formula: tuple[tuple[Any, ...], ...]
    sources: tuple[Access, ...] = ()  # what an operation reads: its source, and any weights

    @property
    def streams(self) -> tuple[Access, ...]:
        return self.output, *self.operands, *self.sources
