"""Several kernels run on the same few pixels in turn, so that the images between them never leave the cache."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from metol.cpu.kernels.kernel import Kernel, Weighted, Windowed
from metol.cpu.target import LINE_FLOATS

if TYPE_CHECKING:
    from metol.cpu.codegen.call import Call
    from metol.cpu.codegen.values import Floats, Int

_TASK_BYTES = 32 << 10


@dataclass(frozen=True)
class ChainStage:
    """`reads` numbers its sources and operands among the chain's sources, its operands, and its stages' results."""

    kernel: Kernel
    reads: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Chain(Kernel):
    """Only the last stage's result is stored. The weights are two addresses a stage: its weights and its constants."""

    stages: tuple[ChainStage, ...]

    @property
    def block_width(self) -> int:
        return max(self._kernels, key=lambda kernel: kernel.cycles_per_pixel(0)).block_width

    @property
    def border(self) -> int:
        return max(kernel.border for kernel in self._kernels)

    @property
    def reach(self) -> int:
        return max(kernel.reach for kernel in self._kernels)

    @property
    def fewest_pixels(self) -> int:
        return max(kernel.fewest_pixels for kernel in self._kernels)

    @property
    def scratch_floats(self) -> int:
        return self._scratch_starts[-1] + max(kernel.scratch_floats for kernel in self._kernels)

    @property
    def spill_floats(self) -> int:
        return max(kernel.spill_floats for kernel in self._kernels)

    def cycles_per_pixel(self, source_width: int) -> float:
        return sum(kernel.cycles_per_pixel(source_width) for kernel in self._kernels)

    def task_count(self, rows: int, width: int, source_width: int, threads: int) -> int:
        blocks = rows * -(-width // self.block_width)
        tasks = -(-blocks // self._task_blocks)
        return min(blocks, -(-tasks // threads) * threads)

    @property
    def _kernels(self) -> list[Kernel]:
        return [stage.kernel for stage in self.stages]

    @property
    def _task_blocks(self) -> int:
        cached = _TASK_BYTES // (4 * sum(kernel.stride for kernel in self._kernels[:-1]))
        return -(-max(cached, self.fewest_pixels) // self.block_width)

    @property
    def _scratch_starts(self) -> list[int]:
        pixels = self._task_blocks * self.block_width + self.reach
        lines = (-(-pixels * kernel.stride // LINE_FLOATS) + 1 for kernel in self._kernels[:-1])
        return [LINE_FLOATS * total for total in itertools.accumulate(lines, initial=0)]

    def emit(self, call: Call) -> None:
        output, *images = call.images
        for kernel, start in zip(self._kernels[:-1], self._scratch_starts, strict=False):
            images.append(call.scratch_image(start, kernel.stride))
        results = [*images[len(call.images) - 1 :], output]
        calls = []
        for index, (stage, result) in enumerate(zip(self.stages, results, strict=True)):
            seen = [result, *(images[read] for read in stage.reads)]
            calls.append(call.for_stage(index, stage.kernel, seen, call.scratch + self._scratch_starts[-1]))
        first, last = call.own_blocks()
        later = call.looking_ahead(last - first)

        def next_reads(y: Int, x: Int, pixels: int) -> list[tuple[Floats, int]]:
            y, x = later(y, x)
            operands = zip(call.images[1 + len(self.sources) :], self.operands, strict=True)
            runs = [(image.row(y) + x * view.stride, pixels * view.stride) for image, view in operands if view.is_dense]
            for kernel, each in zip(self._kernels, calls, strict=True):
                if isinstance(kernel, Windowed) and not kernel.is_per_pixel:
                    runs += kernel.first_reads(each, y, x, pixels)
            return runs

        # The stage with most arithmetic leaves memory idle longest, so it prefetches for the whole of the next task.
        costs = [kernel.cycles_per_pixel(0) if isinstance(kernel, Weighted) else 0 for kernel in self._kernels]
        for each in calls:
            each.chain_reads = lambda y, x, pixels: []
        calls[costs.index(max(costs))].chain_reads = next_reads
        for kernel, each in zip(self._kernels, calls, strict=True):
            kernel.emit(each)
