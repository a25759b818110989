"""Chooses the shape of a tile: the sums that a kernel keeps in registers."""

import functools
from typing import NamedTuple

from metol.cpu.target import Target

# Rows this wide all get the same kernels, so that another image size compiles nothing.
_WIDE = 96
_MOST_PIXELS = 16
_FIRST_CACHE_BYTES = 32 << 10
_SECOND_CACHE_BYTES = 256 << 10
# In cycles: the wait for a product's sum, a vector from the second cache, and the closing formula of a vector.
_LATENCY, _FETCH, _FINISH = 4.0, 2.2, 1.5


class QuantisedBlocking(NamedTuple):
    cycles: float  # for each pixel
    pixels: int
    panel_vectors: int
    channels: int


def product_blocking(
    target: Target, width: int, channels: int, words: int, is_paired: bool, has_offsets: bool
) -> QuantisedBlocking:
    """`words` counts the 32-bit words of a window. Paired 16-bit products take an instruction and a register more."""
    return _product_blocking(target, width if width < _WIDE else None, channels, words, is_paired, has_offsets)


@functools.cache
def _product_blocking(
    target: Target, width: int | None, channels: int, words: int, is_paired: bool, has_offsets: bool
) -> QuantisedBlocking:
    def panel_cycles(pixels: int, vectors: int, fetch: float) -> float:
        products = pixels * vectors
        turn = max(products * (0.6 if is_paired else 0.5), _LATENCY, vectors * fetch) + (pixels + vectors) / 8
        return words * turn + products * _FINISH + 4 if vectors else 0

    options = []
    for vectors in range(1, min(8, target.vectors(channels)) + 1):
        panel = vectors * target.lanes
        most_pixels = min((target.registers - vectors - 1 - is_paired) // vectors, _MOST_PIXELS, width or _WIDE)
        most_panels = max(1, _SECOND_CACHE_BYTES // (4 * words * panel))
        counts = {*range(1, min(most_panels, 8) + 1), most_panels}
        for tile in sorted({min(channels, count * panel) for count in counts}, reverse=True):
            fetch = _FETCH if 4 * words * tile > _FIRST_CACHE_BYTES else 0.5
            for pixels in range(most_pixels, 0, -1):
                cycles = 8 + tile // panel * panel_cycles(pixels, vectors, fetch)
                cycles += panel_cycles(pixels, target.vectors(tile % panel), fetch)
                cycles += has_offsets * panel_cycles(pixels, 1, fetch)
                options.append(
                    QuantisedBlocking(cycles * -(-channels // tile) * _share(width, pixels), pixels, vectors, tile)
                )
    return min(options, key=lambda option: option.cycles)


def depthwise_pixels(target: Target, width: int, columns: int) -> int:
    most = min(width, max(1, min(_MOST_PIXELS, target.registers - columns - 3)))
    known = width if width < _WIDE else None
    return min(range(most, 0, -1), key=lambda pixels: (max(pixels, 6) + 2) * _share(known, pixels))


def _share(width: int | None, pixels: int) -> float:
    """Tiles for each pixel of a row."""
    return 1 / pixels if width is None else -(-width // pixels) / width
