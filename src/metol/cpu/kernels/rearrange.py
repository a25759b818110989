"""Kernels that move values about: copies, shuffles and resampling."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from metol.cpu.kernels.kernel import Kernel

if TYPE_CHECKING:
    from metol.cpu.codegen.call import Call
    from metol.cpu.codegen.values import Floats, Int, Vector

# More channels than this at once, each in its own plane, would evict each other from the first-level cache.
_PLANES_AT_ONCE = 8
_LONGEST_SPLIT_PIXEL = 4
# A chain's spans are whole blocks of a product, which are mostly multiples of this.
_MOST_PIXELS_AT_ONCE = 4


@dataclass(frozen=True, kw_only=True)
class Elementwise(Kernel):
    """Only the formula."""

    is_per_pixel = True

    @property
    def block_width(self) -> int:
        return min(self.pixels_per_vector, _MOST_PIXELS_AT_ONCE)

    @property
    def reach(self) -> int:
        return self.block_width

    def emit(self, call: Call) -> None:
        columns, channels = range(self.block_width), (0, self.channels)
        with call.spans() as (y, left, right):
            row = call.row(y)
            with (
                call.loop(left, right, self.block_width) as x,
                call.block([row], columns, x, right, channels) as (places,),
                call.channel_loop() as channel,
            ):
                call.finish_results([(place, call.vector(0)) for place in places], channel, adjacent=True)


@dataclass(frozen=True, kw_only=True)
class Join(Kernel):
    """Copies its sources side by side, for a reader that needs them in one image."""

    def emit(self, call: Call) -> None:
        with call.spans() as (y, left, right):
            rows = [call.source_row(index, y) for index in range(len(self.sources))]
            output_row = call.output_row(y)
            with call.loop(left, right) as x:
                output = output_row + x * self.stride
                for row, source in zip(rows, self.sources, strict=True):
                    _copy(call, row + x * source.stride, output, source.channels)
                    output += source.channels


@dataclass(frozen=True, kw_only=True)
class Transfer(Kernel):
    """Copies from or to a caller's array, whose pixel and channel strides are the first two extras."""

    is_import: bool

    def cycles_per_pixel(self, source_width: int) -> float:
        return 2 * self.channels

    def emit(self, call: Call) -> None:
        outer = call.extras.integer(0), call.extras.integer(1)
        inner = call.integer(self.stride if self.is_import else self.sources[0].stride), call.integer(1)
        reading, writing = (outer, inner) if self.is_import else (inner, outer)
        rest = self.channels % _PLANES_AT_ONCE
        with call.spans() as (y, left, right):
            source, output = call.source_row(0, y), call.output_row(y)
            if self.channels > 1:
                is_interleaved = outer[1].equals(call.integer(1))
                with call.when(is_interleaved), call.loop(left, right) as x:
                    _copy(call, source + x * reading[0], output + x * writing[0], self.channels)
                left = is_interleaved.choose(right, left)
            if not self.is_import and self.sources[0].stride <= _LONGEST_SPLIT_PIXEL:
                left = self._export_vectors(call, source, output, left, right)
            for start, stop, count in (
                (0, self.channels - rest, _PLANES_AT_ONCE),
                (self.channels - rest, self.channels, rest),
            ):
                if start == stop:
                    continue
                with call.loop(start, stop, count) as first, call.loop(left, right) as x:
                    for channel in (first + index for index in range(count)):
                        value = (source + channel * reading[1] + x * reading[0]).load(1)
                        (output + channel * writing[1] + x * writing[0]).store(value)

    def _export_vectors(self, call: Call, source: Floats, output: Floats, left: Int, right: Int) -> Int:
        """Into planes, short pixels go a vector at a time. Returns the first column that is still to do."""
        stride, is_planar = self.sources[0].stride, call.extras.integer(0).equals(call.integer(1))
        end: Int = is_planar.choose(right - (right - left) % call.lanes, left)
        with call.loop(left, end, call.lanes) as x:
            pixels = (source + x * stride).load(call.lanes * stride)
            for channel in range(self.channels):
                plane = pixels.pick(range(channel, pixels.lanes, stride))
                (output + call.extras.integer(1) * channel + x).store(plane)
        return end


@dataclass(frozen=True, kw_only=True)
class _Shuffling(Kernel):
    """A pixel of the deep image holds a square of the wide one, ordered by channel or by position in the square."""

    factor: int
    by_channel: bool

    def steps(self, wide_channels: int) -> tuple[int, int]:
        """The distance between channels, and between positions, in the deep image."""
        return (self.factor**2, 1) if self.by_channel else (1, wide_channels)


@dataclass(frozen=True, kw_only=True)
class DepthToSpace(_Shuffling):
    @property
    def block_width(self) -> int:
        return self.factor

    @property
    def reach(self) -> int:
        return 1 + self.target.lanes

    def emit(self, call: Call) -> None:
        channel_step, position_step = self.steps(self.channels)
        count = min(call.lanes, self.channels)
        lanes = [min(lane, count - 1) * channel_step for lane in range(call.lanes)]
        loaded = max(call.lanes, 1 << lanes[-1].bit_length())
        with call.spans() as (y, left, right):
            row = call.source_row(0, y // self.factor) + y % self.factor * (self.factor * position_step)
            output_row = call.row(y)
            with call.loop(left // self.factor, right // self.factor) as x, call.channel_loop() as channel:
                start = row + (x * self.sources[0].stride + channel * channel_step)
                results = [
                    (
                        call.pixel(output_row, x * self.factor + across),
                        (start + across * position_step).load(loaded).pick(lanes),
                    )
                    for across in range(self.factor)
                ]
                call.finish_results(results, channel)


@dataclass(frozen=True, kw_only=True)
class SpaceToDepth(_Shuffling):
    def cycles_per_pixel(self, source_width: int) -> float:
        return self.channels

    def emit(self, call: Call) -> None:
        channel_step, position_step = self.steps(self.depth)
        with call.spans() as (y, left, right):
            rows = [call.source_row(0, y * self.factor + down) for down in range(self.factor)]
            output_row = call.output_row(y)
            # Ordered by position, a pixel's channels stay together.
            run = 1 if self.by_channel else self.depth
            with call.loop(left, right) as x, call.loop(0, self.depth, run) as channel:
                output = output_row + (x * self.stride + channel * channel_step)
                for position in range(self.factor**2):
                    down, across = divmod(position, self.factor)
                    pixel = rows[down] + ((x * self.factor + across) * self.sources[0].stride + channel)
                    _copy(call, pixel, output + position * position_step, run)


@dataclass(frozen=True, kw_only=True)
class Resample(Kernel):
    """Mixes `taps` rows and columns of the source; index -1 is zeros.

    The extras are the addresses of four [output position, tap] tables: rows, their weights, columns, their weights.
    """

    taps: int

    can_chain = True

    def cycles_per_pixel(self, source_width: int) -> float:
        return self.target.vectors(self.channels) * (self.taps**2 + len(self.formula))

    def emit(self, call: Call) -> None:
        taps = range(self.taps)
        row_table, column_table = call.extras.words(0), call.extras.words(2)
        row_weights, column_weights = call.extras.floats(1), call.extras.floats(3)
        with call.spans() as (y, left, right):
            rows = [call.source_row(0, row_table.integer(y * self.taps + tap)) for tap in taps]
            down = [(row_weights + (y * self.taps + tap)).broadcast(call.lanes) for tap in taps]
            output_row = call.row(y)
            with call.loop(left, right) as x:
                columns = [column_table.integer(x * self.taps + tap) * self.sources[0].stride for tap in taps]
                across = [(column_weights + (x * self.taps + tap)).broadcast(call.lanes) for tap in taps]
                with call.channel_loop() as channel:
                    values = [[(row + (column + channel)).load(call.lanes) for column in columns] for row in rows]
                    result = _mix([_mix(line, across) for line in values], down)
                    call.finish_results([(call.pixel(output_row, x), result)], channel)


def _copy(call: Call, source: Floats, output: Floats, count: int) -> None:
    """Reads and writes no value beyond these."""
    whole = count - count % call.lanes
    for offset in call.short_loop(whole, call.lanes):
        (output + offset).store((source + offset).load(call.lanes))
    if count > whole:
        (output + whole).store((source + whole).load(count - whole))


def _mix(values: list[Vector], weights: list[Vector]) -> Vector:
    if len(values) == 1:
        return values[0]
    products = [value * weight for value, weight in zip(values, weights, strict=True)]
    return sum(products[1:], products[0])
