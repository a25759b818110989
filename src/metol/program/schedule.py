"""The order in which a program's rows are computed for one input size, and where each lives.

Outputs pull: a step runs only when a later one needs its rows, and a row's memory is reused as soon as its last
reader has passed. So a local network keeps a few rows of each layer, and no row is computed twice.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from metol.errors import NotSupported
from metol.program.operations import Indices, Operation

Size = tuple[int, int]  # height, width

_LINE_BYTES = 64  # of the cache
# What a thread reads or writes in one command. Less spends the time on synchronising, more falls out of cache.
_LEAST_BAND_BYTES = 256 << 10
_MOST_BAND_BYTES = 2 << 20
_MOST_WAITING_BYTES = 4 << 20
# Shifting a layer's tiles adds a row of them, which pays only on an image this large.
_SHIFTED_HEIGHT, _SHIFTED_ROW_BYTES = 192, 128 << 10


class RowStep(NamedTuple):
    """What a back end tells the scheduler about one kernel. Images are numbered by the step that writes them."""

    name: str
    operation: Operation
    pixel_bytes: int
    sources: tuple[int, ...] = ()  # read through the operation's window
    operands: tuple[tuple[int, bool], ...] = ()  # read at the output's pixel, or if True at their only pixel
    source_pixel_bytes: int = 0
    weight_bytes: int = 0
    fewest_pixels: int = 1  # for one thread in one command
    row_step: int = 1  # a command has a multiple of this many rows, unless it ends the image
    may_start_above: bool = False  # whether its first command may start above row 0
    border: int = 0  # the zero pixels that it reads on each side of a row


class Command(NamedTuple):
    step: int
    top: int
    bottom: int


@dataclass(frozen=True)
class Schedule:
    read_sizes: list[Size]
    sizes: list[Size]
    commands: list[Command]
    rows: list[Indices]  # for each step, each row's byte offset in the arena; the outputs lie outside it
    arena_bytes: int


class _Need(NamedTuple):
    """For each output row: the first row of `image` still needed from there on, and the end of those needed so far."""

    image: int
    keep_from: list[int]
    ready_to: list[int]


class _Arena:
    """Allocates rows, each with zeros on both sides. The last one freed is reused first, as it is still in cache."""

    def __init__(self, border: int) -> None:
        self.size = 0
        self._border = border
        self._free: dict[tuple[int, int], list[int]] = defaultdict(list)

    def take(self, width: int, pixel_bytes: int, count: int) -> list[int]:
        free = self._free[width, pixel_bytes]
        reused = free[max(0, len(free) - count) :]
        del free[len(free) - len(reused) :]
        if fresh := count - len(reused):
            # An odd number of cache lines keeps a column of pixels out of one cache set.
            gap = -(-self._border * pixel_bytes // _LINE_BYTES) * _LINE_BYTES
            pitch = (-(-(width * pixel_bytes + gap) // _LINE_BYTES) | 1) * _LINE_BYTES
            start = self.size + gap
            self.size = start + fresh * pitch
            reused += range(start, self.size, pitch)
        return reused

    def give_back(self, width: int, pixel_bytes: int, rows: list[int]) -> None:
        self._free[width, pixel_bytes] += rows


def _checked_sizes(steps: Sequence[RowStep], input_sizes: list[Size]) -> tuple[list[Size], list[Size]]:
    """The size that each step reads, and that it writes. Kernels check no bounds, and rely on this."""
    read, written = list(input_sizes), list(input_sizes)
    for step in steps[len(input_sizes) :]:
        height, width = max(written[image] for image in step.sources or dict(step.operands))
        read.append((height, width))
        written.append((step.operation.size(0, height), step.operation.size(1, width)))
        sources_fit = all(written[image] == read[-1] for image in step.sources)
        operands_fit = all(is_single or written[image] == written[-1] for image, is_single in step.operands)
        if not (sources_fit and operands_fit) or min(written[-1]) < 1:
            raise NotSupported(f"the images that meet at {step.name!r} do not fit at this size")
    return read, written


class Scheduler:
    """The first steps copy the inputs in, one each, and the steps numbered `outputs` copy the results out."""

    def __init__(self, steps: Sequence[RowStep], input_sizes: list[Size], outputs: range, threads: int) -> None:
        self._steps, self._outputs, self._threads = steps, outputs, threads
        self._read_sizes, self._sizes = _checked_sizes(steps, input_sizes)
        self._needs = [self._needs_of(index, step) for index, step in enumerate(steps)]
        self._busiest_bytes = max(self._row_bytes(index) * height for index, (height, _) in enumerate(self._sizes))
        self._bands = [self._band_limits(index, step) for index, step in enumerate(steps)]
        self._readers: list[list[tuple[int, list[int]]]] = [[] for _ in steps]
        for index, needs in enumerate(self._needs):
            for need in needs:
                self._readers[need.image].append((index, need.keep_from))
        self._starts = self._first_rows()
        self._done = [0] * len(steps)
        self._freed = [0] * len(steps)
        self._rows: list[list[int]] = [[] for _ in steps]
        self._arena = _Arena(max(step.border for step in steps))
        self._commands: list[Command] = []

    def run(self) -> Schedule:
        done, sizes = self._done, self._sizes
        while unfinished := [index for index in self._outputs if done[index] < sizes[index][0]]:
            furthest_behind = min(unfinished, key=lambda index: done[index] / sizes[index][0])
            self._pull(furthest_behind, done[furthest_behind] + self._pace(furthest_behind))
        rows = [np.array(offsets, np.int64) for offsets in self._rows]
        return Schedule(self._read_sizes, sizes, self._commands, rows, self._arena.size)

    def _needs_of(self, index: int, step: RowStep) -> list[_Need]:
        height, source_height = self._sizes[index][0], self._read_sizes[index][0]
        first, last = step.operation.reads(0, source_height)
        keep_from = np.minimum.accumulate(first[::-1])[::-1].clip(0, source_height).tolist()
        ready_to = (np.maximum.accumulate(last) + 1).clip(0, source_height).tolist()
        needs = [_Need(image, [*keep_from, source_height], ready_to) for image in step.sources]
        for image, is_single in step.operands:
            if is_single:
                needs.append(_Need(image, [0] * height + [1], [1] * height))
            else:
                needs.append(_Need(image, list(range(height + 1)), list(range(1, height + 1))))
        # The later image first: computing it usually computes the earlier one on the way.
        return sorted(needs, key=lambda need: -need.image)

    def _row_bytes(self, index: int) -> int:
        """What one row of results writes, or reads if that is more."""
        (height, width), (source_height, source_width) = self._sizes[index], self._read_sizes[index]
        step = self._steps[index]
        return max(width * step.pixel_bytes, source_width * step.source_pixel_bytes * source_height // height)

    def _band_limits(self, index: int, step: RowStep) -> tuple[int, int]:
        (height, width), row_bytes = self._sizes[index], self._row_bytes(index)
        # While a band of a small image gathers, the large ones that wait for it must keep as great a share of theirs.
        affordable = _MOST_WAITING_BYTES * row_bytes * height // self._busiest_bytes
        # Each command fetches the weights again, usually from main memory.
        least_bytes = max(min(_LEAST_BAND_BYTES, affordable), min(2 * step.weight_bytes, _MOST_BAND_BYTES))
        least = max(1, self._threads * step.fewest_pixels // width, self._threads * least_bytes // row_bytes)
        return least, max(2 * least, self._threads * _MOST_BAND_BYTES // row_bytes)

    def _first_rows(self) -> list[int]:
        """Where each step's grid of tiles starts, so that its bands end just where its readers' needs do.

        A reader then finds most of its rows fresh in cache. Threads play no part, so they never change a result.
        """
        starts, wanted = [0] * len(self._sizes), [0] * len(self._sizes)
        for index, step in reversed(list(enumerate(self._steps))):
            height, width = self._sizes[index]
            bottom = wanted[index] or max(1, height // 2)
            if step.may_start_above and height >= _SHIFTED_HEIGHT and width * step.pixel_bytes >= _SHIFTED_ROW_BYTES:
                starts[index] = -(-bottom % step.row_step)
            for need in self._needs[index]:
                wanted[need.image] = max(wanted[need.image], need.ready_to[bottom - 1])
        return starts

    def _top(self, step: int) -> int:
        return self._done[step] or self._starts[step]

    def _pace(self, output: int) -> int:
        """The rows that an output pulls at a time: what the most demanding step can give in one command."""
        share = min(most / height for (_, most), (height, _) in zip(self._bands, self._sizes, strict=True))
        return max(1, round(share * self._sizes[output][0]))

    def _pull(self, step: int, rows: int) -> None:
        # A stack of our own, because networks can be deeper than Python's.
        wanted = [(step, min(rows, self._sizes[step][0]))]
        while wanted:
            step, rows = wanted[-1]
            if self._done[step] >= rows:
                wanted.pop()
                continue
            bottom = self._next_bottom(step, rows)
            for need in self._needs[step]:
                if self._done[need.image] < need.ready_to[bottom - 1]:
                    wanted.append((need.image, need.ready_to[bottom - 1]))
                    break
            else:
                self._compute(step, bottom)

    def _next_bottom(self, step: int, rows: int) -> int:
        top, height, (least, most) = self._top(step), self._sizes[step][0], self._bands[step]
        missing, row_step = rows - top, self._steps[step].row_step
        band = max(least, -(-missing // -(-missing // most)))
        bottom = top + -(-band // row_step) * row_step
        return height if height - bottom < least / 2 else bottom

    def _compute(self, step: int, bottom: int) -> None:
        if step not in self._outputs:
            self._rows[step] += self._arena.take(
                self._sizes[step][1], self._steps[step].pixel_bytes, bottom - self._done[step]
            )
        self._commands.append(Command(step, self._top(step), bottom))
        self._done[step] = bottom
        for need in self._needs[step]:
            self._free_rows(need.image)

    def _free_rows(self, image: int) -> None:
        keep_from = min(self._done[image], *(kept[self._done[reader]] for reader, kept in self._readers[image]))
        if keep_from > self._freed[image]:
            rows = self._rows[image][self._freed[image] : keep_from]
            self._arena.give_back(self._sizes[image][1], self._steps[image].pixel_bytes, rows)
            self._freed[image] = keep_from
