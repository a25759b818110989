"""The interface of generated code: what is compiled into a kernel, and the words that it is given at run time."""

from dataclasses import dataclass
from enum import IntEnum

from metol.cpu.target import Target
from metol.program.fusion import Term

# A command's tasks are dealt out in equal shares, from left to right. No share spans two strips.
SHARES_PER_THREAD = 2
# The counters of each share have a cache line to themselves, so that threads do not slow each other.
COUNTER_WORDS = 8


class CommandWord(IntEnum):
    """The 64-bit words that tell the dispatcher to run a kernel on a range of rows."""

    KERNEL = 0
    WORDS = 1
    TOP = 2
    BOTTOM = 3
    TASKS = 4
    STRIPS = 5
    MARGIN = 6  # how many shares of the command before, on each side of a strip, must be done too


class Slot(IntEnum):
    """The 64-bit words that a kernel is given."""

    HEIGHT = 0
    WIDTH = 1
    SOURCE_HEIGHT = 2
    SOURCE_WIDTH = 3
    WEIGHTS = 4
    PER_CHANNEL = 5
    SPILL_ROW = 6  # takes the results that fall above or below the image
    STRIPS = 7
    EXTRAS = 8  # four words, whose meaning is the kernel's own
    TABLES = 12  # the output's, then each source's, then each operand's


@dataclass(frozen=True)
class View:
    """Some adjacent channels of an image. One channel, or a `single_pixel`, broadcasts in a formula."""

    channels: int
    stride: int
    offset: int = 0
    single_pixel: bool = False

    @property
    def is_dense(self) -> bool:
        """Whether it takes most of its image's memory, so that whole runs of pixels are worth prefetching."""
        return not self.single_pixel and 2 * self.channels > self.stride


@dataclass(frozen=True, kw_only=True)
class KernelSignature:
    """The images that a kernel reads and writes, and the formula that it applies to each result."""

    target: Target
    channels: int
    sources: tuple[View, ...] = ()
    operands: tuple[View, ...] = ()
    formula: tuple[Term, ...] = (("result",),)

    @property
    def stride(self) -> int:
        return self.target.pixel_stride(self.channels)

    @property
    def pixels_per_vector(self) -> int:
        """How many pixels' results can go through the formula together."""
        lanes = self.target.lanes
        return max(1, lanes // self.stride) if all(view.stride <= lanes for view in self.operands) else 1

    @property
    def is_per_pixel(self) -> bool:
        """Whether an output pixel needs only the same pixel of its sources."""
        return False

    @property
    def block_width(self) -> int:
        """The output columns that are computed together."""
        return 1

    @property
    def scratch_floats(self) -> int:
        return 0
