"""Lays sensor data out in a TIFF file, in the few ways that every DNG reader understands."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray

from metol.imaging.raw.tags import CFA, LINEAR_RAW, Code, Kind, Tag

_TILE = 256


def page_options(tags: Mapping[int, Tag]) -> dict[str, Any]:
    """tifffile's options for a directory with these tags and none of its own making."""
    extra = [(int(code), int(tag.kind), tag.count, tag.content, False) for code, tag in tags.items()]
    return {"extratags": extra, "metadata": None, "software": False}


def pattern_tags(pattern: NDArray[np.uint8]) -> dict[int, Tag]:
    return {
        Code.CFA_REPEAT_PATTERN_DIM: Tag.of(Kind.SHORT, pattern.shape),
        Code.CFA_PATTERN: Tag.of(Kind.BYTE, pattern),
        Code.CFA_PLANE_COLOR: Tag.of(Kind.BYTE, (0, 1, 2)),
        Code.CFA_LAYOUT: Tag.of(Kind.SHORT, 1),
    }


def write_sensor_page(
    tiff: tifffile.TiffWriter, pixels: NDArray[Any], tags: Mapping[int, Tag], *, compress: bool, threads: int = 1
) -> None:
    is_mosaic = pixels.shape[2] == 1
    data = pixels[..., 0] if is_mosaic else pixels
    options = page_options(tags) | {"photometric": CFA if is_mosaic else LINEAR_RAW, "subfiletype": 0}
    if not is_mosaic:
        options |= {"planarconfig": "contig", "extrasamples": ()}
    if not compress:
        tiff.write(data, rowsperstrip=len(data), **options)
    elif pixels.dtype.kind == "f":
        deflate = {"compression": "adobe_deflate", "compressionargs": {"level": 1}, "predictor": 3}
        tiff.write(data, tile=(_TILE, _TILE), maxworkers=threads, **deflate, **options)
    else:
        with ThreadPoolExecutor(threads) as pool:
            tiles = pool.map(_lossless_jpeg, _tiles(pixels))
            layout = {"shape": data.shape, "dtype": data.dtype, "tile": (_TILE, _TILE), "bitspersample": 16}
            tiff.write(tiles, compression="jpeg", compressionargs={"lossless": True}, **layout, **options)


def _tiles(pixels: NDArray[np.uint16]) -> Iterator[NDArray[np.uint16]]:
    for top in range(0, pixels.shape[0], _TILE):
        for left in range(0, pixels.shape[1], _TILE):
            yield pixels[top : top + _TILE, left : left + _TILE]


def _lossless_jpeg(pixels: NDArray[np.uint16]) -> bytes:
    height, width, samples = pixels.shape
    tile = np.zeros((_TILE, _TILE, samples), np.uint16)
    tile[:height, :width] = pixels
    # As two components of half the width, each Bayer site is predicted from the last of its own colour.
    components = tile.reshape(_TILE, -1, 2) if samples == 1 else tile
    # darktable decodes no other predictor.
    return bytes(imagecodecs.jpeg8_encode(components, lossless=True, bitspersample=16, predictor=1))
