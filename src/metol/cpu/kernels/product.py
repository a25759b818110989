"""The matrix product at the heart of every convolution: a block of pixels times a panel of weights."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from metol.cpu.kernels.prefetching import Fetch, prefetch_part, share_of
from metol.cpu.target import Target

if TYPE_CHECKING:
    from metol.cpu.codegen.builder import Function
    from metol.cpu.codegen.values import Floats, Int, Vector

_MOST_FOLDING = 4


@dataclass(frozen=True)
class Blocking:
    """The sums that a product keeps in registers.

    Where channels leave half of the last vector empty or more, it holds `folding` levels of the depth side by side.
    """

    lanes: int
    pixels: int
    vectors: int
    folding: int

    @staticmethod
    def choose(target: Target, channels: int, depths: Iterable[int]) -> Blocking:
        """`depths` are the lengths of the runs of inputs that will be summed."""
        pixels, vectors = target.register_block(channels)
        rest, is_one_panel = channels % target.lanes, vectors == target.vectors(channels)
        room = target.lanes // target.pixel_stride(rest) if rest and is_one_panel else 1
        return Blocking(target.lanes, pixels, vectors, math.gcd(room, _MOST_FOLDING, *depths))

    @property
    def panel_width(self) -> int:
        return self.vectors * self.lanes

    def upcoming(self, panel: Floats, depth: int, block: Int) -> Fetch:
        """The first few blocks that use a panel each prefetch their part of the next one."""
        floats = depth * self.lanes
        return Fetch.of_run(panel + (block.at_most(self.vectors - 1) + self.vectors) * floats, floats)

    def pack(self, matrices: NDArray[np.float32]) -> NDArray[np.float32]:
        """Rearrange [matrix, depth, channel] as [matrix, panel, depth, channel in panel], the order of use."""
        count, depth, channels = matrices.shape
        padding = -channels % self.panel_width
        padded = np.pad(matrices, ((0, 0), (0, 0), (0, padding))) if padding else matrices
        if self.folding > 1:
            last = padded[..., -self.lanes :]
            levels = last[..., : self.lanes // self.folding].reshape(count, depth // self.folding, self.folding, -1)
            last[:, :: self.folding] = levels.swapaxes(2, 3).reshape(count, -1, self.lanes)
        return padded.reshape(count, depth, -1, self.panel_width).transpose(0, 2, 1, 3)


class Block:
    """The running sums of one product."""

    def __init__(self, code: Function, blocking: Blocking) -> None:
        self._code, self._blocking = code, blocking
        self._foldings = [1] * (blocking.vectors - 1) + [blocking.folding]
        self._sums = [[code.variable(code.vector(0)) for _ in self._foldings] for _ in range(blocking.pixels)]

    def accumulate(
        self, inputs: Floats, pixel_stride: int, depth: int, weights: Floats, fetches: Sequence[Fetch]
    ) -> None:
        """Add inputs[pixel, :depth] × weights[:depth], and prefetch meanwhile."""
        lanes, panel_width = self._blocking.lanes, self._blocking.panel_width
        unrolled = max(math.gcd(depth, 2), self._blocking.folding)
        with self._code.loop(0, depth, unrolled) as level:
            values, panel = inputs + level, weights + level * panel_width
            shares = share_of(fetches, level // unrolled, depth // unrolled)
            for step in range(unrolled):
                prefetch_part(shares, step, unrolled)
                row = {
                    vector: (panel + (step * panel_width + vector * lanes)).load(lanes)
                    for vector, folding in enumerate(self._foldings)
                    if step % folding == 0
                }
                for pixel, sums in enumerate(self._sums):
                    for vector, weight in row.items():
                        value = (values + (pixel * pixel_stride + step)).broadcast(lanes, self._foldings[vector])
                        sums[vector].value = value * weight + sums[vector].value

    def column(self, vector: int) -> list[Vector]:
        """One vector of sums from each pixel."""
        totals, folding, lanes = [sums[vector].value for sums in self._sums], self._foldings[vector], self._code.lanes
        if folding == 1:
            return totals
        return [
            total.summed_in_runs(folding).pick([lane * folding % lanes for lane in range(lanes)]) for total in totals
        ]
