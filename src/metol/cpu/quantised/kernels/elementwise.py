"""A formula with no operation to fuse into. It also copies, converts and transposes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from metol.cpu.quantised.kernels.kernel import TileKernel

if TYPE_CHECKING:
    from metol.cpu.quantised.tile import Tile


@dataclass(frozen=True, kw_only=True)
class Elementwise8(TileKernel):
    def emit(self, tile: Tile) -> None:
        from metol.cpu.quantised.tile import TileResult

        if self._interleaves:
            tile.finish_interleaved()
        else:
            vectors = self.vectors(self.channels)
            tile.finish_results([TileResult(pixel, *vector) for pixel in range(self.pixels) for vector in vectors])

    @property
    def _interleaves(self) -> bool:
        strides = {(each.pixel_stride, each.channel_stride) for each in self.operands}
        is_regular = strides <= {(1, None), (self.channels, 1), (0, 1), (1, 0), (0, 0)}
        return is_regular and self.pixels > 1 and self.output.pixel_stride == self.channels <= self.target.lanes // 2
