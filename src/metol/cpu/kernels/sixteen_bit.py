"""The convolutions whose products are in 16-bit integers. Images and transforms stay float32."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metol.cpu.kernels.direct import Direct
from metol.cpu.kernels.prefetching import Fetch
from metol.cpu.kernels.product import Blocking
from metol.cpu.kernels.rounding import GROUP, RoundedBlock, Rounding
from metol.cpu.kernels.winograd import Winograd
from metol.cpu.kernels.winograd_matrices import transformed_weights
from metol.cpu.target import MOST_BLOCK_PIXELS

if TYPE_CHECKING:
    from metol.cpu.codegen.call import Call
    from metol.cpu.codegen.values import Condition, Floats, Int

# What a batch of windows may take of the first-level cache, and its weights too.
_FIRST_LEVEL_BYTES = 12 << 10
_PIXELS_PER_FETCH = 144


class _Run(NamedTuple):
    source: int
    down: int
    across: int
    length: int


@dataclass(frozen=True, kw_only=True)
class Winograd16(Winograd):
    """Each plane of each tile has its own step. A tile's steps follow its planes, `GROUP` floats for each row."""

    def pack(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        return self._rounding.pack(transformed_weights(weights, self.tile), self.blocking)

    @property
    def blocking(self) -> Blocking:
        return replace(super().blocking, folding=1)

    @property
    def levels(self) -> int:
        return self._rounding.levels

    @property
    def input_floats(self) -> int:
        return self.target.padded(self._rounding.pairs)

    @property
    def transformed_floats(self) -> int:
        return super().transformed_floats + self.planes + GROUP

    @property
    def scratch_floats(self) -> int:
        """After the tiles come one tile's planes before rounding, and their scales."""
        return super().scratch_floats + self.planes * self.depth_floats + self.planes + GROUP + self.target.lanes

    @property
    def _rounding(self) -> Rounding:
        return Rounding((self.depth,))

    def transform_tile(self, call: Call, y: Int, x: Int, planes: Floats, follows: Condition) -> None:
        side, floats = self.side, self.depth_floats
        unrounded = call.scratch + super().scratch_floats
        steps, scales = planes + self.planes * self.input_floats, unrounded + self.planes * floats
        self.transform_into(call, y, x, unrounded, floats, follows)

        def row_of(first: Int) -> list[list[Floats]]:
            return [[unrounded + first * floats + column * floats] for column in range(side)]

        with call.loop(0, self.planes, side) as first:
            self._rounding.measure(call, row_of(first), steps + first, scales + first)
        with call.loop(0, self.planes, side) as first:
            rounded = [planes + first * self.input_floats + column * self.input_floats for column in range(side)]
            self._rounding.round(call, row_of(first), scales + first, rounded)

    def multiply_block(
        self, call: Call, planes: Floats, plane: Int, weights: Floats, fetches: list[Fetch], products: Floats
    ) -> None:
        blocking, stride = self.blocking, self.tile_floats
        inputs, steps = planes + plane * self.input_floats, planes + plane + self.planes * self.input_floats
        block = RoundedBlock(call, self.target, blocking, weights, self._rounding.pairs)
        block.multiply(inputs, stride, fetches)
        for pixel in range(blocking.pixels):
            step = (steps + pixel * stride).broadcast(call.lanes)
            for vector in range(blocking.vectors):
                (products + (pixel * stride + vector * call.lanes)).store(block.result(pixel, vector, step))


@dataclass(frozen=True, kw_only=True)
class Direct16(Direct):
    """Each output pixel's window has its own step. A batch of windows is rounded, and then meets every panel."""

    def pack(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        return self._rounding.pack(self.matrices(weights), self._blocking)

    @property
    def runs(self) -> list[_Run]:
        """Where a window's values lie, in the order of the weights."""
        runs = []
        for index, source in enumerate(self.sources):
            columns, length = self._row_of_window(source)
            for down, across in itertools.product(range(self.size[0]), range(columns)):
                runs.append(_Run(index, down * self.dilations[0], across * self.dilations[1], length))
        return runs

    @property
    def scratch_floats(self) -> int:
        """The batch's windows, then their steps, then their scales."""
        return self._slots * (self._window_floats + 2)

    @property
    def _blocking(self) -> Blocking:
        return replace(super()._blocking, folding=1)

    @property
    def _rounding(self) -> Rounding:
        return Rounding(tuple(run.length for run in self.runs))

    @property
    def _window_floats(self) -> int:
        """With room for the rubbish after the last run."""
        last_pairs = Rounding(self._rounding.runs[-1:]).pairs
        return self.target.padded(self._rounding.pairs + -last_pairs % self.target.lanes)

    @property
    def _batch_pixels(self) -> int:
        """Few enough for the first-level cache, unless the weights have to be fetched again for each batch."""
        weights_stay = 4 * self._rounding.levels * self.channels * self.enlargement**2 <= _FIRST_LEVEL_BYTES
        return max(
            _FIRST_LEVEL_BYTES // (4 * self._window_floats), MOST_BLOCK_PIXELS if weights_stay else _PIXELS_PER_FETCH
        )

    @property
    def _slots(self) -> int:
        """A batch's last block may overhang, and so may its last group of steps."""
        return self._batch_pixels + MOST_BLOCK_PIXELS + GROUP

    def emit(self, call: Call) -> None:
        with call.batches(self._batch_pixels, self.enlargement) as batch:
            self._round_batch(call, batch)
            self._multiply_batch(call, batch)

    def _round_batch(self, call: Call, batch: tuple[Int, Int]) -> None:
        group = next(count for count in range(GROUP, 0, -1) if self._blocking.pixels % count == 0)
        floats, done = self._window_floats, call.variable(call.integer(0))
        with call.spans(self.enlargement, batch) as (y, left, right):
            runs, rounded = self._runs_from(call, y, left), call.scratch + done.value * floats
            steps = call.scratch + done.value + self._slots * floats
            done.value += right - left

            def windows(first: Int) -> list[list[Floats]]:
                return [[start + first * stride + pixel * stride for start, stride in runs] for pixel in range(group)]

            with call.loop(0, right - left, group) as first:
                self._rounding.measure(call, windows(first), steps + first, steps + first + self._slots)
            with call.loop(0, right - left, group) as first:
                places = [rounded + first * floats + pixel * floats for pixel in range(group)]
                self._rounding.round(call, windows(first), steps + first + self._slots, places)

    def _runs_from(self, call: Call, y: Int, x: Int) -> list[tuple[Floats, int]]:
        """Each run's address in this pixel's window, and the floats from there to the next window's."""
        (top, left), strides = self.corner(y, x), [source.stride for source in self.sources]
        return [
            (call.source_row(index, top + down) + (left + across) * strides[index], strides[index] * self.strides[1])
            for index, down, across, _ in self.runs
        ]

    def _multiply_batch(self, call: Call, batch: tuple[Int, Int]) -> None:
        blocking, factor, levels = self._blocking, self.enlargement, self._rounding.levels
        channels, floats = self.target.padded(self.channels), self._window_floats
        later_reads = self.later_reads(call, batch[1] - batch[0], factor)
        with call.loop(0, factor**2) as phase, call.loop(0, channels, blocking.panel_width) as channel:
            panel, done = call.weights + (phase * channels + channel) * levels, call.variable(call.integer(0))
            with call.spans(factor, batch) as (y, left, right):
                row, skipped = call.row(y * factor + phase // factor), left - done.value
                done.value += right - left
                with (
                    call.loop(left, right, blocking.pixels) as x,
                    self._places(call, row, x * factor + phase % factor, right * factor, channel) as (places,),
                ):
                    slot = x - skipped
                    upcoming = blocking.upcoming(panel, levels, slot // blocking.pixels)
                    fetches = self._fetches(call, places[0], phase, channel, later_reads(y, x), upcoming)
                    block = RoundedBlock(call, self.target, blocking, panel, self._rounding.pairs)
                    block.multiply(call.scratch + slot * floats, floats, fetches)
                    steps = call.scratch + slot + self._slots * floats
                    for vector in range(blocking.vectors):
                        results = [
                            block.result(pixel, vector, (steps + pixel).broadcast(call.lanes))
                            for pixel in range(blocking.pixels)
                        ]
                        call.finish_results(list(zip(places, results, strict=True)), channel + vector * call.lanes)
