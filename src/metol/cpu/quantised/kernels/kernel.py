"""The base class of quantised kernels.

Channel counts and the tile's shape are compiled in; sizes, scales and zero points are not. Kernels check no bounds.
They write only their tile, and read only their windows, except that a product may read to the end of a 32-bit word.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from metol.cpu.codegen.jit import function_address
from metol.cpu.quantised.signature import TileSignature

if TYPE_CHECKING:
    from metol.cpu.quantised.tile import Tile


@dataclass(frozen=True, kw_only=True)
class TileKernel(TileSignature, ABC):
    """The description of a kernel. Equal descriptions share their machine code."""

    @abstractmethod
    def emit(self, tile: Tile) -> None:
        """Generate the code for one tile."""

    def source_code(self, name: str) -> str:
        from metol.cpu.quantised.tile import Tile

        tile = Tile(name, self)
        tile.fill_borders()
        with tile.each():
            self.emit(tile)
        return tile.finish()

    def address(self) -> int:
        return function_address(self, self.target, self.source_code)

    def vectors(self, channels: int) -> list[tuple[int, int]]:
        """The first channel and the count of each vector."""
        return [(first, min(self.target.lanes, channels - first)) for first in range(0, channels, self.target.lanes)]
