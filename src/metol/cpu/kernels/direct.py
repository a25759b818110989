"""Convolution of any size, stride and dilation, computed as it is defined."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from metol.cpu.kernels.kernel import Weighted, Windowed
from metol.cpu.kernels.prefetching import Fetch, share_of
from metol.cpu.kernels.product import Block, Blocking

if TYPE_CHECKING:
    from metol.cpu.codegen.call import Call, Place
    from metol.cpu.codegen.signature import View
    from metol.cpu.codegen.values import Floats, Int

# A span's inputs are read once for each panel of weights, so they should stay in the second-level cache.
_SPAN_BYTES = 192 << 10
# With fewer sums in registers, loads take as long as the arithmetic.
_FEWEST_SUMS = 16
# Shallower weights stay in cache.
_DEPTH_FOR_PREFETCH = 128


@dataclass(frozen=True, kw_only=True)
class Direct(Windowed, Weighted):
    """With an `enlargement`, a transposed convolution: each source pixel makes a square of output pixels."""

    enlargement: int = 1
    is_narrow: bool = False

    def pack(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        return self._blocking.pack(self.matrices(weights))

    def matrices(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        """[place in the output's square, depth, channel]. The depth runs over sources, then the window."""
        if self.enlargement > 1:
            return weights.transpose(2, 3, 1, 0).reshape(-1, self.depth, self.channels)
        ends = np.cumsum([source.channels for source in self.sources])
        parts = [part.transpose(2, 3, 1, 0).reshape(-1, self.channels) for part in np.split(weights, ends[:-1], 1)]
        return np.concatenate(parts)[None]

    @property
    def is_per_pixel(self) -> bool:
        return self.size == self.strides == (1, 1) and not any(self.padding) and self.enlargement == 1

    @property
    def can_chain(self) -> bool:
        return self.enlargement == 1

    @property
    def row_step(self) -> int:
        return self.enlargement

    @property
    def block_width(self) -> int:
        return self._blocking.pixels * self.enlargement

    @property
    def reach(self) -> int:
        return super().reach + self.block_width

    @property
    def fewest_pixels(self) -> int:
        return 96 * self.enlargement**2

    def cycles_per_pixel(self, source_width: int) -> float:
        return self.target.vectors(self.channels) * (self._taps * self.depth / 2 + len(self.formula))

    def task_count(self, rows: int, width: int, source_width: int, threads: int) -> int:
        source_bytes = 4 * self.depth * rows * width * self.strides[0] * self.strides[1] // self.enlargement**2
        cached = min(source_bytes // _SPAN_BYTES, rows * width // self.fewest_pixels) // threads * threads
        return max(cached, super().task_count(rows, width, source_width, threads))

    @property
    def _blocking(self) -> Blocking:
        usual = Blocking.choose(self.target, self.channels, [source.channels for source in self.sources])
        # Narrow images are mostly a power of two wide, and other blocks would overhang by much of that.
        even = 1 << usual.pixels.bit_length() - 1
        return replace(usual, pixels=even) if self.is_narrow and even * usual.vectors >= _FEWEST_SUMS else usual

    @property
    def _taps(self) -> int:
        return self.size[0] * self.size[1]

    def emit(self, call: Call) -> None:
        pixels, vectors, factor = self._blocking.pixels, self._blocking.vectors, self.enlargement
        channels, panel_depth = self.target.padded(self.channels), self._taps * self.depth
        first, last = call.own_blocks(factor)
        later_reads = self.later_reads(call, last - first, factor)
        with call.loop(0, factor**2) as phase, call.loop(0, channels, self._blocking.panel_width) as channel:
            panel = call.weights + (phase * channels + channel) * panel_depth
            blocks_done = call.variable(call.integer(0))
            with call.spans(factor) as (y, left, right):
                row = call.row(y * factor + phase // factor)
                with (
                    call.loop(left, right, pixels) as x,
                    self._places(call, row, x * factor + phase % factor, right * factor, channel) as (places,),
                ):
                    upcoming = self._blocking.upcoming(panel, panel_depth, blocks_done.value)
                    blocks_done.value += 1
                    fetches = self._fetches(call, places[0], phase, channel, later_reads(y, x), upcoming)
                    block = self._sum_window(call, y, x, panel, fetches)
                    for vector in range(vectors):
                        results = list(zip(places, block.column(vector), strict=True))
                        call.finish_results(results, channel + vector * call.lanes, adjacent=factor == 1)

    def _places(
        self, call: Call, row: Place, x: Int, end: Int, channel: Int
    ) -> AbstractContextManager[list[list[Place]]]:
        """Where a block's results go."""
        columns = range(0, self.block_width, self.enlargement)
        return call.block([row], columns, x, end, (channel, channel + self._blocking.panel_width))

    def _fetches(
        self, call: Call, first: Place, phase: Int, channel: Int, later: list[Fetch], weights: Fetch
    ) -> list[Fetch]:
        """The next block's results and operands, this pass's share of `later`, and the weights if they are deep."""
        width, factor = self._blocking.panel_width, self.enlargement
        panels = self.target.padded(self.channels) // width
        results = [
            Fetch(start + channel + self.block_width * stride, self._blocking.pixels, stride * factor, width, True)
            for start, stride in call.worth_prefetching(first)
        ]
        sources = share_of(later, phase * panels + channel // width, factor**2 * panels)
        return [*sources, *results, *([weights] if self._taps == 1 and self.depth >= _DEPTH_FOR_PREFETCH else [])]

    def _row_of_window(self, source: View) -> tuple[int, int]:
        """The runs of memory that it lies in, and their length. One long run is one long loop."""
        is_run = source.channels == source.stride and self.dilations[1] == 1
        return (1, source.channels * self.size[1]) if is_run else (self.size[1], source.channels)

    def _sum_window(self, call: Call, y: Int, x: Int, weights: Floats, fetches: list[Fetch]) -> Block:
        block = Block(call, self._blocking)
        top, left = self.corner(y, x)
        deepest = np.argmax([source.channels for source in self.sources])
        for index, source in enumerate(self.sources):
            tap_floats = source.channels * self._blocking.panel_width
            columns, depth = self._row_of_window(source)
            with call.loop(0, self.size[0]) as down:
                row = call.source_row(index, top + down * self.dilations[0])
                with call.loop(0, columns) as across:
                    inputs = row + (left + across * self.dilations[1]) * source.stride
                    tap = weights + (down * self.size[1] + across) * tap_floats
                    shares = share_of(
                        fetches if index == deepest else [], down * columns + across, self.size[0] * columns
                    )
                    block.accumulate(inputs, source.stride * self.strides[1], depth, tap, shares)
            weights += self._taps * tap_floats
        return block
