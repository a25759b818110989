"""Lays sensor data out in a TIFF file, in the few ways that every DNG reader understands."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray

from metol.imaging.raw.tags import CFA, LINEAR_RAW, Code, Kind, Tag, read_directories

_ENTRY = np.dtype([("code", "<u2"), ("rest", "V10")])
_TILE = 256
_LEAST_FLOAT_TILE = 64


def page_options(tags: Mapping[int, Tag]) -> dict[str, Any]:
    """tifffile's options for a directory with these tags and none of its own making."""
    extra = [(int(code), int(tag.kind), tag.count, _value(tag), False) for code, tag in tags.items()]
    return {"extratags": extra, "metadata": None, "software": False}


def _value(tag: Tag) -> bytes | list[int]:
    # Given bytes, tifffile would count each half of a fraction as a value.
    return tag.elements.tolist() if tag.is_fraction else tag.content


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
    options = page_options(tags)
    options |= {"photometric": CFA if is_mosaic else LINEAR_RAW, "subfiletype": 0}
    if not is_mosaic:
        options |= {"planarconfig": "contig", "extrasamples": ()}
    # LibRaw misreads tiles that are larger than the picture, and small tiles of floats.
    side = min(_TILE, min(pixels.shape[:2]) // 16 * 16)
    is_float = pixels.dtype.kind == "f"
    if not compress or (is_float and side < _LEAST_FLOAT_TILE):
        tiff.write(data, rowsperstrip=len(data), **options)
    elif is_float:
        options |= {"compression": "adobe_deflate", "compressionargs": {"level": 1}, "predictor": 3}
        tiff.write(data, tile=(side, side), maxworkers=threads, **options)
    else:
        with ThreadPoolExecutor(threads) as pool:
            rows = pool.map(lambda top: _row_of_tiles(pixels[top : top + side], side), range(0, len(pixels), side))
            tiles = chain.from_iterable(rows)
            options |= {"shape": data.shape, "dtype": data.dtype, "tile": (side, side), "bitspersample": 16}
            tiff.write(tiles, compression="jpeg", compressionargs={"lossless": True}, **options)


def unchain_sensor_page(path: Path) -> None:
    """tifffile also links each sub-directory to the next, which DNG forbids."""
    with path.open("r+b") as file:
        _entries(file, read_directories(file)[1].offset)
        file.write(bytes(4))


def rename_tag(path: Path, old_code: int, new_code: int) -> None:
    """Change the code of a tag in the first directory, if it is there."""
    with path.open("r+b") as file:
        offset = read_directories(file)[0].offset
        entries = _entries(file, offset)
        entries["code"][entries["code"] == old_code] = new_code
        file.seek(offset + 2)
        file.write(entries[entries["code"].argsort(kind="stable")].tobytes())


def _entries(file: BinaryIO, offset: int) -> NDArray[np.void]:
    """A directory's table. The file is left at its end."""
    file.seek(offset)
    count = int.from_bytes(file.read(2), "little")
    return np.frombuffer(file.read(count * _ENTRY.itemsize), _ENTRY).copy()


def _row_of_tiles(rows: NDArray[np.uint16], side: int) -> list[bytes]:
    return [_lossless_jpeg(rows[:, left : left + side], side) for left in range(0, rows.shape[1], side)]


def _lossless_jpeg(pixels: NDArray[np.uint16], side: int) -> bytes:
    height, width, samples = pixels.shape
    tile = np.zeros((side, side, samples), np.uint16)
    tile[:height, :width] = pixels
    # As two components of half the width, each Bayer site is predicted from the last of its own colour.
    components = tile.reshape(side, -1, 2) if samples == 1 else tile
    # darktable decodes no other predictor.
    return bytes(imagecodecs.jpeg8_encode(components, lossless=True, bitspersample=16, predictor=1))
