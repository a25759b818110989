"""Convolution in which each channel has its own filter."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from metol.cpu.kernels.kernel import Weighted, Windowed
from metol.cpu.kernels.prefetching import Fetch, prefetch_part, share_of

if TYPE_CHECKING:
    from metol.cpu.codegen.call import Call
    from metol.cpu.codegen.values import Floats, Int, Vector

_BLOCK = 8
_BLOCKS_AHEAD = 4


@dataclass(frozen=True, kw_only=True)
class Depthwise(Windowed, Weighted):
    can_chain = True
    block_width = _BLOCK

    def pack(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.pad(weights[:, 0].transpose(1, 2, 0), ((0, 0), (0, 0), (0, -self.channels % self.target.lanes)))

    def cycles_per_pixel(self, source_width: int) -> float:
        return self.target.vectors(self.channels) * (self.size[0] * self.size[1] / 2 + len(self.formula))

    def emit(self, call: Call) -> None:
        later_reads = self.later_reads(call, call.integer(_BLOCKS_AHEAD))
        with call.spans() as (y, left, right):
            output_row, top = call.row(y), self.corner(y, left)[0]
            rows = [call.source_row(0, top + down * self.dilations[0]) for down in range(self.size[0])]
            with (
                call.loop(left, right, _BLOCK) as x,
                call.block([output_row], range(_BLOCK), x, right, (0, self.channels)) as (places,),
            ):
                later = later_reads(y, x)
                with call.channel_loop() as channel:
                    start = self.corner(y, x)[1] * self.sources[0].stride + channel
                    fetches = share_of(later, channel // call.lanes, self.target.vectors(self.channels))
                    sums = self._sum_windows(call, [row + start for row in rows], channel, fetches)
                    call.finish_results(list(zip(places, sums, strict=True)), channel, adjacent=True)

    def _sum_windows(self, call: Call, rows: list[Floats], channel: Int, fetches: list[Fetch]) -> list[Vector]:
        sums, taps = [call.vector(0)] * _BLOCK, list(itertools.product(rows, range(self.size[1])))
        for tap, (row, across) in enumerate(taps):
            prefetch_part(fetches, tap, len(taps))
            weight = (call.weights + channel + tap * self.target.padded(self.channels)).load(call.lanes)
            for pixel in range(_BLOCK):
                column = pixel * self.strides[1] + across * self.dilations[1]
                sums[pixel] = (row + column * self.sources[0].stride).load(call.lanes) * weight + sums[pixel]
        return sums
