"""3×3 convolution by Winograd's method."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from metol.cpu.kernels.prefetching import Fetch, prefetch_part
from metol.cpu.kernels.tiled import Tiled
from metol.cpu.kernels.winograd_matrices import transform_input, transform_output, transformed_weights

if TYPE_CHECKING:
    from metol.cpu.codegen.call import Call
    from metol.cpu.codegen.values import Condition, Floats, Int


@dataclass(frozen=True, kw_only=True)
class Winograd(Tiled):
    def pack(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        return self.blocking.pack(transformed_weights(weights, self.tile))

    @property
    def side(self) -> int:
        return self.tile + 2

    @property
    def planes(self) -> int:
        return self.side**2

    @property
    def plane_shape(self) -> tuple[int, int]:
        return self.depth, self.channels

    tiles_per_fetch = 48

    @property
    def scratch_floats(self) -> int:
        """After the tiles come two sets of `tile` columns that are transformed downwards only."""
        return super().scratch_floats + 2 * self.tile * self.side * self.depth_floats

    def transform_tile(self, call: Call, y: Int, x: Int, planes: Floats, follows: Condition) -> None:
        self.transform_into(call, y, x, planes, self.input_floats, follows)

    def transform_into(self, call: Call, y: Int, x: Int, planes: Floats, plane_floats: int, follows: Condition) -> None:
        """A tile's first two columns are the last two of the tile before it, and are transformed once for both."""
        side, floats, buffer = range(self.side), self.depth_floats, call.scratch + super().scratch_floats
        rows = [
            [call.source_row(index, y + (row - self.padding[0])) for row in side] for index in range(len(self.sources))
        ]

        def columns_at(left: Int) -> Floats:
            return buffer + (left + self.tile) // self.tile % 2 * (self.tile * self.side * floats)

        with call.loop(follows.choose(x, x - self.tile), x + 1, self.tile) as left:
            columns = columns_at(left)
            for source, starts in zip(self.sources, rows, strict=True):
                with call.channel_loop(source.channels) as channel:
                    offset = (left + (2 - self.padding[1])) * source.stride
                    fetches = [self._next_tile(start + offset, source.stride, channel) for start in starts]
                    offset += channel
                    for column in range(self.tile):
                        prefetch_part(fetches, column, self.tile)
                        values = [(start + offset + column * source.stride).load(call.lanes) for start in starts]
                        for row, value in enumerate(transform_input(values)):
                            (columns + channel + (column * self.side + row) * floats).store(value)
                columns += source.channels
        earlier, own = columns_at(x - self.tile), columns_at(x)
        both = [start + column * self.side * floats for start in (earlier, own) for column in range(self.tile)]
        with call.channel_loop(self.depth) as channel:
            for row in side:
                values = [(column + channel + row * floats).load(call.lanes) for column in both[-self.side :]]
                for column, value in enumerate(transform_input(values)):
                    (planes + channel + (row * self.side + column) * plane_floats).store(value)

    def restore_tile(self, call: Call, y: Int, x: Int, planes: Floats) -> None:
        side, tile = range(self.side), range(self.tile)
        offsets = [[(row * self.side + column) * self.output_floats for row in side] for column in side]
        rows = [call.row(y + row, may_overhang=True) for row in tile]
        with call.block(rows, tile, x, call.width, (0, self.channels)) as pixels, call.channel_loop() as channel:
            runs = [run for line in pixels for run in call.worth_prefetching(line[0])]
            fetches, columns = [self._next_tile(start, stride, channel) for start, stride in runs], []
            for column, line in enumerate(offsets):
                prefetch_part(fetches, column, self.side + self.tile)
                columns.append(transform_output([(planes + channel + offset).load(call.lanes) for offset in line]))
            for row in tile:
                prefetch_part(fetches, self.side + row, self.side + self.tile)
                results = transform_output([line[row] for line in columns])
                call.finish_results(list(zip(pixels[row], results, strict=True)), channel, adjacent=True)

    def _next_tile(self, first: Floats, stride: int, channel: Int) -> Fetch:
        """One channel vector's share of a row of the tile after this one."""
        floats = self.tile * min(self.target.lanes, stride)
        return Fetch.of_run(first + channel * self.tile + self.tile * stride, floats, first_level=True)
