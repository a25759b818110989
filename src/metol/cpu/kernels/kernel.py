"""The base classes of kernels.

An image is a table of row addresses, and a row holds its pixels with their channels last. Entries -1 and
`height` of a table point to a row of zeros, and every row has zeros on both sides, so padding needs no test.
A kernel computes a range of output rows, split into column strips and those into tasks. Its channel counts are
compiled in; sizes are not.

Kernels check no bounds. They may read `reach` pixels past a row's end, and a vector past a pixel's channels.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from metol.cpu.codegen.signature import KernelSignature
from metol.cpu.kernels.prefetching import Fetch
from metol.cpu.target import MOST_BLOCK_PIXELS
from metol.program.operations import Window

if TYPE_CHECKING:
    from metol.cpu.codegen.call import Call
    from metol.cpu.codegen.values import Floats, Int

# Tasks this short keep threads evenly loaded, and are still long beside the cost of claiming one.
_CYCLES_PER_TASK = 60_000
_TASKS_PER_THREAD = 4
# Narrower strips than this are only even if they divide exactly.
_BLOCKS_PER_STRIP = 8
# Each row takes a prefetch in every turn of the innermost loop.
_MOST_PREFETCHED_ROWS = 2


@dataclass(frozen=True, kw_only=True)
class Kernel(KernelSignature, ABC):
    """The description of a kernel. Equal descriptions share their machine code."""

    may_start_above = False  # whether the first range of rows may start above row 0

    @abstractmethod
    def emit(self, call: Call) -> None:
        """Generate the body."""

    @property
    def depth(self) -> int:
        """The channels of all sources together."""
        return sum(source.channels for source in self.sources)

    @property
    def can_chain(self) -> bool:
        """Whether it can be a stage of a chain: it works on spans of any length."""
        return self.is_per_pixel

    @property
    def row_step(self) -> int:
        """A range of rows must be a multiple of this, unless it ends the image."""
        return 1

    @property
    def border(self) -> int:
        """The zero pixels needed on each side of a source row."""
        return 1

    @property
    def reach(self) -> int:
        return self.border

    @property
    def spill_floats(self) -> int:
        """Just after the scratch, for a block of results that passes the end of its span."""
        return self.block_width * self.stride

    @property
    def fewest_pixels(self) -> int:
        """The least that one thread should compute at a time, to repay fetching the weights."""
        return 1

    def cycles_per_pixel(self, source_width: int) -> float:
        """A rough cost, only for sizing tasks."""
        return self.target.vectors(self.channels) * (2 + len(self.formula) / 2)

    def strip_count(self, height: int, width: int, source_width: int, threads: int) -> int:
        """Each thread keeps to the same columns in every layer, because moving pixels between cores is slow."""
        if height * width * self.cycles_per_pixel(source_width) < threads * _CYCLES_PER_TASK:
            return 1
        blocks = -(-width // self.block_width)
        counts = (count for count in range(threads, 0, -1) if threads % count == 0)
        return next(count for count in counts if blocks % count == 0 or blocks >= count * _BLOCKS_PER_STRIP)

    def task_count(self, rows: int, width: int, source_width: int, threads: int) -> int:
        """The tasks for one strip, of at most this width, and the threads that share it."""
        worthwhile = int(rows * width * self.cycles_per_pixel(source_width) / _CYCLES_PER_TASK)
        if worthwhile < threads:
            return max(1, worthwhile)
        per_thread = min(worthwhile // threads, _TASKS_PER_THREAD, rows * width // (threads * self.fewest_pixels))
        return threads * max(1, per_thread)


@dataclass(frozen=True, kw_only=True)
class Windowed(Kernel, Window):
    @property
    def border(self) -> int:
        return max(1, self.padding[1], self.padding[3])

    @property
    def reach(self) -> int:
        return self.border + MOST_BLOCK_PIXELS * self.strides[1]

    def corner(self, y: Int, x: Int) -> tuple[Int, Int]:
        """Where an output pixel's window starts in the source."""
        return y * self.strides[0] - self.padding[0], x * self.strides[1] - self.padding[1]

    def first_reads(self, call: Call, y: Int, x: Int, pixels: int) -> list[tuple[Floats, int]]:
        """The runs of the arena that these output pixels read, and those above them did not."""
        if min(self.size[0], self.strides[0]) > _MOST_PREFETCHED_ROWS:
            return []
        top, left = self.corner(y, x)
        return [
            (
                call.source_row(index, top + down * self.dilations[0]) + left * source.stride,
                pixels * self.strides[1] * source.stride,
            )
            for index, source in enumerate(self.sources)
            for down in range(self.size[0])[-self.strides[0] :]
            if source.is_dense and not call.images[1 + index].is_scratch
        ]

    def later_reads(self, call: Call, blocks: Int, enlargement: int = 1) -> Callable[[Int, Int], list[Fetch]]:
        """From a block's place, what to prefetch for the block that comes so many later."""
        pixels, later = self.block_width // enlargement, call.looking_ahead(blocks, enlargement)
        reads = call.chain_reads or (lambda y, x, pixels: self.first_reads(call, *later(y, x), pixels))
        return lambda y, x: [Fetch.of_run(*run) for run in reads(y, x, pixels)]


@dataclass(frozen=True, kw_only=True)
class Weighted(Kernel):
    @abstractmethod
    def pack(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        """Turn [out, in, height, width] weights into what the kernel reads."""
