"""Generates the code that all kernels share: a task's range of rows, image addresses, and the fused formula."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial

from metol.cpu.codegen.builder import Function
from metol.cpu.codegen.functions import evaluate
from metol.cpu.codegen.signature import KernelSignature, Slot
from metol.cpu.codegen.values import Floats, Int, Vector, Words

# From a row, a column and a count of pixels, the runs of memory that will be read, each with its length.
Reads = Callable[[Int, Int, int], list[tuple[Floats, int]]]


@dataclass(frozen=True)
class Image:
    row: Callable[[Int], Floats]
    is_scratch: bool = False


@dataclass(frozen=True)
class Place:
    """The addresses of one row, or one pixel, in the output and in each operand."""

    output: Floats
    operands: Sequence[Floats]


class Call(Function):
    def __init__(self, name: str, kernel: KernelSignature) -> None:
        super().__init__(name, (Words, Int, Int, Int, Int, Floats), kernel.target.lanes)
        self._kernel, self._block_width = kernel, kernel.block_width
        self._words: Words = self.parameters[0]
        self.top: Int = self.parameters[1]
        self.bottom: Int = self.parameters[2]
        self._task: Int = self.parameters[3]
        self._strips = self._words.integer(Slot.STRIPS)
        self._tasks_per_strip: Int = self.parameters[4] // self._strips
        self.scratch: Floats = self.parameters[5]
        self.height = self._words.integer(Slot.HEIGHT)
        self.width = self._words.integer(Slot.WIDTH)
        self.source_height = self._words.integer(Slot.SOURCE_HEIGHT)
        self.source_width = self._words.integer(Slot.SOURCE_WIDTH)
        self.weights = self._words.floats(Slot.WEIGHTS)
        self.extras = self._words + Slot.EXTRAS
        self._per_channel = self._words.floats(Slot.PER_CHANNEL)
        self._spill_row = self._words.floats(Slot.SPILL_ROW)
        self._spill = self.scratch + kernel.scratch_floats
        self.chain_reads: Reads | None = None
        """For a stage of a chain, what it prefetches in place of its own sources."""
        table_count = 1 + len(kernel.sources) + len(kernel.operands)
        self.images = [Image(self._words.words(Slot.TABLES + index).floats) for index in range(table_count)]

    def for_stage(self, index: int, kernel: KernelSignature, images: list[Image], scratch: Floats) -> "Call":
        """The same task, as one stage of a chain sees it."""
        stage, constants = copy.copy(self), self._words.words(Slot.WEIGHTS)
        stage._kernel, stage.images, stage.scratch = kernel, images, scratch
        stage.weights, stage._per_channel = constants.floats(2 * index), constants.floats(2 * index + 1)
        if kernel.is_per_pixel:
            stage.source_height, stage.source_width = self.height, self.width
        return stage

    def scratch_image(self, offset: int, stride: int) -> Image:
        """An image in scratch memory, of which only this task's spans exist."""
        start, blocks = self.strip()
        skipped = start + self.share((self.bottom - self.top) * blocks)[0]
        block_floats, memory = self._block_width * stride, self.scratch + offset
        return Image(lambda y: memory + ((y - self.top) * blocks - skipped) * block_floats, is_scratch=True)

    def strip(self) -> tuple[Int, Int]:
        """The first block of columns in this task's strip, and how many it has."""
        blocks, strip = self.width.ceil_divide(self._block_width), self._task // self._tasks_per_strip
        first = blocks * strip // self._strips
        return first, blocks * (strip + 1) // self._strips - first

    def share(self, total: Int) -> tuple[Int, Int]:
        """This task's part of its strip's `total` units of work."""
        task = self._task % self._tasks_per_strip
        return total * task // self._tasks_per_strip, total * (task + 1) // self._tasks_per_strip

    @contextmanager
    def batches(self, pixels: int, enlargement: int) -> Iterator[tuple[Int, Int]]:
        """Loop over even parts of this task, for `spans`. Each has at most this many pixels: no less than a block."""
        first, last = self.own_blocks(enlargement)
        count = (last - first).ceil_divide(pixels // (self._block_width // enlargement))
        with self.loop(0, count) as index:
            yield first + (last - first) * index // count, first + (last - first) * (index + 1) // count

    def own_blocks(self, enlargement: int = 1) -> tuple[Int, Int]:
        """This task's range of its strip's blocks, counted row by row."""
        return self.share((self.bottom // enlargement - self.top // enlargement) * self.strip()[1])

    @contextmanager
    def spans(self, enlargement: int = 1, batch: tuple[Int, Int] | None = None) -> Iterator[tuple[Int, Int, Int]]:
        """Loop over this task's rows, or a batch's, giving (y, left, right). Each starts on a block.

        With an enlargement the coordinates are the source's, each standing for a square of output pixels.
        """
        (start, blocks), block = self.strip(), self._block_width // enlargement
        top = self.top // enlargement
        first, last = batch or self.own_blocks(enlargement)
        with self.loop(first // blocks, (last + blocks - 1) // blocks) as row:
            left, right = (first - row * blocks).at_least(0), (last - row * blocks).at_most(blocks)
            yield top + row, (start + left) * block, ((start + right) * block).at_most(self.width // enlargement)

    def looking_ahead(self, blocks: Int, enlargement: int = 1) -> Callable[[Int, Int], tuple[Int, Int]]:
        """From a place that `spans` gives, the one so many blocks later, in this task or the next of its strip."""
        (start, across), block = self.strip(), self._block_width // enlargement
        down, right, last_row = blocks // across, blocks % across * block, (self.bottom - 1) // enlargement
        width, end = across * block, (start + across) * block

        def later(y: Int, x: Int) -> tuple[Int, Int]:
            y, x = y + down, x + right
            return (x < end).choose(y, y + 1).at_most(last_row), (x < end).choose(x, x - width)

        return later

    def channel_loop(self, channels: int | None = None) -> AbstractContextManager[Int]:
        return self.loop(0, self._kernel.channels if channels is None else channels, self.lanes)

    def source_row(self, index: int, y: Int) -> Floats:
        """A row of a source; above and below the image, zeros."""
        row = self.images[1 + index].row(y.at_least(-1).at_most(self.source_height))
        return row + self._kernel.sources[index].offset

    def output_row(self, y: Int) -> Floats:
        return self.images[0].row(y)

    def row(self, y: Int, may_overhang: bool = False) -> Place:
        inside = y.at_least(0).at_most(self.height - 1) if may_overhang else y
        output = self.output_row(inside)
        images = self.images[1 + len(self._kernel.sources) :]
        operands = [
            image.row(self.integer(0) if view.single_pixel else inside) + view.offset
            for image, view in zip(images, self._kernel.operands, strict=True)
        ]
        return Place(inside.equals(y).choose(output, self._spill_row) if may_overhang else output, operands)

    def pixel(self, row: Place, x: Int | int) -> Place:
        operands = [
            start if view.single_pixel else start + x * view.stride
            for start, view in zip(row.operands, self._kernel.operands, strict=True)
        ]
        return Place(row.output + x * self._kernel.stride, operands)

    @contextmanager
    def block(
        self, rows: Sequence[Place], columns: range, x: Int, end: Int, channel_range: tuple[Int | int, Int | int]
    ) -> Iterator[list[list[Place]]]:
        """These columns of each row, counted from `x`, for results in this range of channels.

        A block that passes `end` is written aside, and what lies inside is copied afterwards. So every pixel is at a
        fixed distance from its row's first, and needs neither a test nor an address of its own.
        Operands are read past `end`, which the kernel's `reach` must allow for.
        """
        stride, overhangs = self._kernel.stride, end < x + columns[-1] + 1
        firsts = [self.pixel(row, x) for row in rows]
        spills = [self._spill + index * columns.stop * stride for index in range(len(rows))]
        starts = [
            Place(overhangs.choose(spill, first.output), first.operands)
            for spill, first in zip(spills, firsts, strict=True)
        ]
        yield [[self.pixel(start, column) for column in columns] for start in starts]
        with (
            self.when(overhangs, is_likely=False),
            self.loop(0, end - x, columns.step) as column,
            self.loop(*channel_range, self.lanes) as channel,
        ):
            offset = column * stride + channel
            for spill, first in zip(spills, firsts, strict=True):
                (first.output + offset).store((spill + offset).load(min(self.lanes, stride)))

    def worth_prefetching(self, pixel: Place) -> list[tuple[Floats, int]]:
        """A pixel's address in the output and the operands that lie in the arena, and the stride of each."""
        images = self.images[1 + len(self._kernel.sources) :]
        starts = [] if self.images[0].is_scratch else [(pixel.output, self._kernel.stride)]
        for start, image, view in zip(pixel.operands, images, self._kernel.operands, strict=True):
            if not (image.is_scratch or view.single_pixel or view.channels == 1):
                starts.append((start, view.stride))
        return starts

    def finish_results(self, results: Sequence[tuple[Place, Vector]], channel: Int, adjacent: bool = False) -> None:
        """Apply the formula to one vector of channels in each of these pixels, and store it.

        Pixels of few channels share a vector, if they are `adjacent`.
        """
        kernel, row_floats = self._kernel, self._kernel.target.padded(self._kernel.channels)
        count = math.gcd(len(results), kernel.pixels_per_vector) if adjacent else 1
        # Loaded once for all the pixels: LLVM cannot know that the stores leave them alone.
        per_channel = {
            term[1]: self._spread((self._per_channel + channel + term[1] * row_floats).load(self.lanes), count, 0)
            for term in kernel.formula
            if term[0] == "per_channel"
        }
        for first in range(0, len(results), count):
            pixel, result = results[first]
            for packed, (_, other) in enumerate(results[first + 1 : first + count], 1):
                kept = packed * kernel.stride
                result = result.pick([*range(kept), *range(self.lanes, 2 * self.lanes - kept)], other)
            value = evaluate(kernel.formula, result, per_channel, partial(self._operand, pixel, channel, count))
            (pixel.output + channel).store(value, count * kernel.stride)

    def _operand(self, pixel: Place, channel: Int, count: int, index: int) -> Vector:
        view, start = self._kernel.operands[index], pixel.operands[index]
        if count == 1:
            return start.broadcast(self.lanes) if view.channels == 1 else (start + channel).load(self.lanes)
        stride = 0 if view.single_pixel else view.stride
        return self._spread(start.load(max(self.lanes, count * stride)), count, stride, int(view.channels > 1))

    def _spread(self, pixels: Vector, count: int, stride: int, channel_step: int = 1) -> Vector:
        """Put the channels of so many pixels, which lie `stride` apart, into the lanes of their results."""
        if count == 1:
            return pixels
        places = (divmod(lane, self._kernel.stride) for lane in range(self.lanes))
        return pixels.pick([pixel % count * stride + channel * channel_step for pixel, channel in places])
