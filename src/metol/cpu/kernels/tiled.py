"""Convolution in a transformed domain, a cache-sized block of tiles at a time.

A task transforms its tiles into planes, multiplies each plane by its own weight matrix, and transforms back.
Products overwrite the planes that are already used up, which halves the scratch memory.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from metol.cpu.kernels.kernel import Weighted
from metol.cpu.kernels.prefetching import Fetch
from metol.cpu.kernels.product import Block, Blocking
from metol.cpu.target import LINE_FLOATS

if TYPE_CHECKING:
    from metol.cpu.codegen.call import Call
    from metol.cpu.codegen.values import Condition, Floats, Int

_BLOCK_BYTES = 128 << 10
# Weights this small stay in any second-level cache, with no prefetching.
_SMALL_WEIGHT_BYTES = 128 << 10
_CACHED_WEIGHT_BYTES = 600 << 10
# With fewer in a plane, working out the addresses takes longer than prefetching saves.
_PRODUCTS_FOR_PREFETCH = 32


@dataclass(frozen=True, kw_only=True)
class Tiled(Weighted):
    tile: int  # the side of the square that one transform yields
    padding: tuple[int, int, int, int]  # top, left, bottom, right

    @property
    @abstractmethod
    def side(self) -> int:
        """The side of the square that one transform reads."""

    @property
    @abstractmethod
    def planes(self) -> int:
        """The matrix products for one tile."""

    @property
    @abstractmethod
    def plane_shape(self) -> tuple[int, int]:
        """The depth and the channels of each product."""

    @property
    @abstractmethod
    def tiles_per_fetch(self) -> int:
        """Weights that do not stay in cache are fetched again for each block, so their blocks must be this long."""

    @abstractmethod
    def transform_tile(self, call: Call, y: Int, x: Int, planes: Floats, follows: Condition) -> None:
        """Fill the planes, `input_floats` apart, for the tile whose first output pixel is this.

        It `follows` if the last call was for its left neighbour.
        """

    @abstractmethod
    def restore_tile(self, call: Call, y: Int, x: Int, planes: Floats) -> None:
        """Turn the products, `output_floats` apart, into results."""

    @property
    def blocking(self) -> Blocking:
        depth, channels = self.plane_shape
        return Blocking.choose(self.target, channels, [depth])

    @property
    def levels(self) -> int:
        """The rows of a panel of weights."""
        return self.plane_shape[0]

    @property
    def row_step(self) -> int:
        return self.tile

    @property
    def block_width(self) -> int:
        return self.tile

    may_start_above = True

    @property
    def border(self) -> int:
        return max(self.padding) + self.tile

    @property
    def scratch_floats(self) -> int:
        return self._block_tiles * self.tile_floats

    @property
    def spill_floats(self) -> int:
        return self.tile * super().spill_floats

    @property
    def fewest_pixels(self) -> int:
        return self._block_tiles * self.tile**2

    def cycles_per_pixel(self, source_width: int) -> float:
        depth, channels = self.plane_shape
        return self.planes * self.target.vectors(channels) * (depth + 8) / (2 * self.tile**2)

    def task_count(self, rows: int, width: int, source_width: int, threads: int) -> int:
        tiles = -(-rows // self.tile) * -(-width // self.tile)
        groups = -(-tiles // self.blocking.pixels)
        blocks = -(-tiles // self._block_tiles)
        return min(groups, -(-blocks // threads) * threads)

    @property
    def input_floats(self) -> int:
        """One plane of one tile."""
        return self.depth_floats

    @property
    def depth_floats(self) -> int:
        """The depth, with room for the last source's last vector."""
        return self.target.padded(self.plane_shape[0] + -self.sources[-1].channels % self.target.lanes)

    @property
    def output_floats(self) -> int:
        return self.target.padded(self.plane_shape[1])

    @property
    def transformed_floats(self) -> int:
        """All that `transform_tile` writes."""
        return self.planes * self.input_floats

    @property
    def _input_start(self) -> int:
        """Far enough into a tile's scratch that no product overwrites a plane before its use."""
        return self.output_floats + (self.planes - 1) * max(0, self.output_floats - self.input_floats)

    @property
    def tile_floats(self) -> int:
        # An odd number of cache lines keeps neighbouring tiles out of each other's cache sets.
        lines = -(-(self._input_start + self.transformed_floats + self._address_floats) // LINE_FLOATS)
        return (lines | 1) * LINE_FLOATS

    @property
    def _address_floats(self) -> int:
        """A group's first tile ends in the addresses that the group prefetches."""
        return 2 * (1 + len(self.operands) + len(self.sources))

    @property
    def _weight_bytes(self) -> int:
        return 4 * self.planes * self.levels * self.output_floats

    @property
    def _block_tiles(self) -> int:
        tiles, group = max(1, _BLOCK_BYTES // (4 * self.tile_floats)), self.blocking.pixels
        if self._weight_bytes > _CACHED_WEIGHT_BYTES:
            tiles = max(tiles, self.tiles_per_fetch)
        return -(-tiles // group) * group

    def emit(self, call: Call) -> None:
        group, (left, across) = self.blocking.pixels, call.strip()
        total = across * (call.bottom - call.top).ceil_divide(self.tile)
        first_group, last_group = call.share(total.ceil_divide(group))
        first = first_group * group
        count = (last_group * group).at_most(total) - first

        def corner(index: Int) -> tuple[Int, Int]:
            return call.top + (first + index) // across * self.tile, (left + (first + index) % across) * self.tile

        def runs_to_fetch(group_index: Int, row: Int) -> list[tuple[Floats, int]]:
            """One row of a group's results, and of its sources in the next task, with the stride of each."""
            # Only this thread's own pixels: asking for another's would take them from its cache.
            last = (left + across - group).at_least(left) * self.tile
            index = group_index * group
            y, x = corner(index)
            results = call.worth_prefetching(call.pixel(call.row(y + row, may_overhang=True), x.at_most(last)))
            runs = [((row < self.tile).choose(start, call.scratch), stride) for start, stride in results]
            y, x = corner(count + index)
            for number, source in enumerate(self.sources):
                start = call.source_row(number, y + row - self.padding[0])
                start += (x.at_most(last) + (self.side - self.tile - self.padding[1])) * source.stride
                runs.append(((first + count + index < total).choose(start, call.scratch), source.stride))
            return runs

        with call.loop(0, count) as index:
            y, x = corner(index)
            follows = (call.integer(0) < index) & (left * self.tile < x)
            self.transform_tile(call, y, x, call.scratch + index * self.tile_floats + self._input_start, follows)
        self._multiply(call, last_group - first_group, runs_to_fetch)
        with call.loop(0, count) as index:
            self.restore_tile(call, *corner(index), call.scratch + index * self.tile_floats)

    def _multiply(self, call: Call, groups: Int, runs_to_fetch: Callable[[Int, Int], list[tuple[Floats, int]]]) -> None:
        """The products leave memory idle, so each of them prefetches its share of one row of pixels."""
        pixels, vectors, depth = self.blocking.pixels, self.blocking.vectors, self.plane_shape[0]
        panel_width, planes_per_row = self.blocking.panel_width, self.planes // self.side
        panels, group_floats = self.output_floats // panel_width, pixels * self.tile_floats
        addresses = call.scratch + (self.tile_floats - self._address_floats)
        shares = []
        with call.loop(0, self.side) as row:
            if depth * panels * vectors >= _PRODUCTS_FOR_PREFETCH:
                with call.loop(0, groups) as group:
                    for number, (start, stride) in enumerate(runs_to_fetch(group, row)):
                        (addresses + group * group_floats).as_words().keep(number, start)
                        shares.append(-(-pixels * self.tile * stride // (planes_per_row * panels)))
            with call.loop(0, planes_per_row) as column, call.loop(0, panels) as panel:
                plane, turn = row * planes_per_row + column, column * panels + panel
                weights = call.weights + (plane * panels + panel) * (panel_width * self.levels)
                products = call.scratch + (plane * self.output_floats + panel * panel_width)
                offsets = [turn * share for share in shares]
                with call.loop(0, groups) as group:
                    tiles = group * group_floats
                    fetches = [
                        Fetch.of_run((addresses + tiles).as_words().floats(number) + offset, share)
                        for number, (offset, share) in enumerate(zip(offsets, shares, strict=True))
                    ]
                    if self._weight_bytes > _SMALL_WEIGHT_BYTES:
                        fetches.append(self.blocking.upcoming(weights, self.levels, group))
                    self.multiply_block(
                        call, call.scratch + tiles + self._input_start, plane, weights, fetches, products + tiles
                    )

    def multiply_block(
        self, call: Call, planes: Floats, plane: Int, weights: Floats, fetches: list[Fetch], products: Floats
    ) -> None:
        """One plane of a group of tiles, `tile_floats` apart, times one panel."""
        block = Block(call, self.blocking)
        block.accumulate(planes + plane * self.input_floats, self.tile_floats, self.levels, weights, fetches)
        for vector in range(self.blocking.vectors):
            for pixel, value in enumerate(block.column(vector)):
                (products + (pixel * self.tile_floats + vector * call.lanes)).store(value)
