"""The interface of a kernel for whole tensors: what is compiled in, and the words that it is given."""

from dataclasses import dataclass
from enum import IntEnum

from metol.cpu.target import Target
from metol.program.fusion import Term


class Word(IntEnum):
    """The 64-bit words that a kernel is given."""

    UNITS = 0
    COLUMNS = 1
    COLUMN_PARTS = 2
    CHANNELS = 3
    WEIGHTS = 4
    PER_CHANNEL = 5
    NEXT_WEIGHTS = 6  # for each task, those that its thread will probably need next
    PLACES = 7  # for each row of results, its address and then its operands'
    TABLES = 8  # up to four
    SIZES = 12


@dataclass(frozen=True, kw_only=True)
class TensorSignature:
    target: Target
    formula: tuple[Term, ...] = (("result",),)
    operands: tuple[bool, ...] = ()  # whether each is one value for a whole row
