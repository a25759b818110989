"""Convolutions of any size, stride and dilation, computed as they are defined."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from metol.kernels.kernel import Kernel
from metol.kernels.product import Block, as_panels

if TYPE_CHECKING:
    from metol.kernels.call import Call
    from metol.kernels.values import Int

_LARGEST_BLOCK = 12
_DEPTHWISE_BLOCK = 8
# A span's inputs are read once for each panel of weights, so they should stay in the second-level cache.
_SPAN_BYTES = 192 << 10


@dataclass(frozen=True, kw_only=True)
class Windowed(Kernel):
    size: tuple[int, int] = (1, 1)
    strides: tuple[int, int] = (1, 1)
    dilations: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, left, bottom, right

    @property
    def border(self) -> int:
        return max(1, self.padding[1], self.padding[3])

    @property
    def reach(self) -> int:
        return self.border + _LARGEST_BLOCK * self.strides[1]

    def corner(self, y: Int, x: Int) -> tuple[Int, Int]:
        """Where an output pixel's window starts in the source."""
        return y * self.strides[0] - self.padding[0], x * self.strides[1] - self.padding[1]


@dataclass(frozen=True, kw_only=True)
class Direct(Windowed):
    """With an `enlargement`, a transposed convolution: each source pixel makes a square of output pixels."""

    enlargement: int = 1

    def pack(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        """Rearrange [out, in, height, width] weights."""
        if self.enlargement > 1:
            return as_panels(weights.transpose(2, 3, 1, 0).reshape(-1, self.depth, self.channels), self.target)
        ends = np.cumsum([source.channels for source in self.sources])
        parts = [part.transpose(2, 3, 1, 0).reshape(-1, self.channels) for part in np.split(weights, ends[:-1], 1)]
        return as_panels(np.concatenate(parts)[None], self.target)

    @property
    def row_step(self) -> int:
        return self.enlargement

    @property
    def block_width(self) -> int:
        return self.target.register_block(self.channels)[0] * self.enlargement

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
    def _taps(self) -> int:
        return self.size[0] * self.size[1]

    def emit(self, call: Call) -> None:
        pixels, vectors = self.target.register_block(self.channels)
        padded_channels = self.target.vectors(self.channels) * call.lanes
        factor = self.enlargement
        with (
            call.loop(0, factor**2) as phase,
            call.loop(0, padded_channels, vectors * call.lanes) as channel,
            call.spans(factor) as (y, left, right),
        ):
            row = call.row(y * factor + phase // factor)
            with call.loop(left, right, pixels) as x:
                block = self._sum_window(call, y, x, (phase * padded_channels + channel) * (self._taps * self.depth))
                places = [
                    call.pixel(row, (x + pixel) * factor + phase % factor, may_overhang=pixel > 0)
                    for pixel in range(pixels)
                ]
                for vector in range(vectors):
                    results = list(zip(places, block.column(vector), strict=True))
                    call.finish_results(results, channel + vector * call.lanes)

    def _sum_window(self, call: Call, y: Int, x: Int, panel_start: Int) -> Block:
        pixels, vectors = self.target.register_block(self.channels)
        block = Block(call, pixels, vectors)
        top, left = self.corner(y, x)
        weights = call.weights + panel_start
        for index, source in enumerate(self.sources):
            tap_floats = source.channels * vectors * call.lanes
            # Where a row of the window is one run of memory, it is one long loop.
            is_run = source.channels == source.stride and self.dilations[1] == 1
            columns, depth = (1, source.channels * self.size[1]) if is_run else (self.size[1], source.channels)
            with call.loop(0, self.size[0]) as down:
                row = call.source_row(index, top + down * self.dilations[0])
                with call.loop(0, columns) as across:
                    inputs = row + (left + across * self.dilations[1]) * source.stride
                    tap = weights + (down * self.size[1] + across) * tap_floats
                    block.accumulate(inputs, source.stride * self.strides[1], depth, tap)
            weights += self._taps * tap_floats
        return block


@dataclass(frozen=True, kw_only=True)
class Depthwise(Windowed):
    """Each channel has its own filter."""

    def pack(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        """Rearrange [channel, 1, height, width] weights as [height, width, channel]."""
        return np.pad(weights[:, 0].transpose(1, 2, 0), ((0, 0), (0, 0), (0, -self.channels % self.target.lanes)))

    @property
    def block_width(self) -> int:
        return _DEPTHWISE_BLOCK

    def cycles_per_pixel(self, source_width: int) -> float:
        return self.target.vectors(self.channels) * (self.size[0] * self.size[1] / 2 + len(self.formula))

    def emit(self, call: Call) -> None:
        stride = self.sources[0].stride
        tap_floats = self.target.vectors(self.channels) * call.lanes
        with call.spans() as (y, left, right):
            output_row = call.row(y)
            with call.loop(left, right, _DEPTHWISE_BLOCK) as x:
                top, start = self.corner(y, x)
                places = [call.pixel(output_row, x + pixel, pixel > 0) for pixel in range(_DEPTHWISE_BLOCK)]
                with call.channel_loop() as channel:
                    sums = [call.variable(call.vector(0)) for _ in places]
                    with call.loop(0, self.size[0]) as down:
                        row = call.source_row(0, top + down * self.dilations[0]) + (start * stride + channel)
                        taps = call.weights + (down * (self.size[1] * tap_floats) + channel)
                        for across in range(self.size[1]):
                            weight = (taps + across * tap_floats).load(call.lanes)
                            for pixel, total in enumerate(sums):
                                column = pixel * self.strides[1] + across * self.dilations[1]
                                total.value = (row + column * stride).load(call.lanes) * weight + total.value
                    results = [(place, total.value) for place, total in zip(places, sums, strict=True)]
                    call.finish_results(results, channel)
