"""Lays sensor data out in a TIFF file, in the few ways that every DNG reader understands."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, BinaryIO

import numpy as np
import tifffile
from numpy.typing import NDArray

from metol.imaging.raw.dng.lossless_jpeg import LosslessJpegEncoder
from metol.imaging.raw.dng.tags import CFA, LINEAR_RAW, Code, Kind, Tag, read_directories

_ENTRY = np.dtype([("code", "<u2"), ("rest", "V10")])
_TILE = 256
_LEAST_FLOAT_TILE = 64
# Odd, so that both kinds of Bayer row are among them.
_TYPICAL_ROW_STEP = 15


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
) -> list[bytes]:
    """Tiles of lossless JPEG are returned for `append_tiles`, and the page has stand-ins for them."""
    tiles: list[bytes] = []
    is_one_plane = pixels.shape[2] == 1
    data = pixels[..., 0] if is_one_plane else pixels
    options = page_options(tags)
    options |= {"photometric": CFA if is_one_plane else LINEAR_RAW, "subfiletype": 0}
    if not is_one_plane:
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
        # LibRaw takes a picture that is two such tiles wide for another layout, and scrambles it.
        tile = side, 2 * side if pixels.shape[1] == 2 * side else side
        options |= {"shape": data.shape, "dtype": data.dtype, "tile": tile, "bitspersample": 16}
        tiles += _jpeg_tiles(pixels, *tile)
        tiff.write((bytes(2) for _ in tiles), compression="jpeg", compressionargs={"lossless": True}, **options)
    return tiles


def append_tiles(file: BinaryIO, tiles: list[bytes]) -> None:
    """Put the sensor's tiles at the file's end, and point its page at them."""
    lengths, start = [len(tile) for tile in tiles], file.seek(0, os.SEEK_END)
    file.writelines(tiles)
    with _sensor_page(file) as page:
        page.tags[Code.TILE_OFFSETS].overwrite(list(accumulate(lengths[:-1], initial=start)), dtype=Kind.LONG)
        page.tags[Code.TILE_BYTE_COUNTS].overwrite(lengths, dtype=Kind.LONG)


def unchain_sensor_page(file: BinaryIO) -> None:
    """tifffile also links each sub-directory to the next, which DNG forbids."""
    _entries(file, read_directories(file)[1].offset)
    file.write(bytes(4))


def declare_linear(file: BinaryIO) -> None:
    """Make the sensor's page a LinearRaw one, which tifffile will not write with one sample."""
    with _sensor_page(file) as page:
        page.tags[Code.PHOTOMETRIC].overwrite(LINEAR_RAW)


@contextmanager
def _sensor_page(file: BinaryIO) -> Iterator[tifffile.TiffPage]:
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        assert tiff.pages.first.pages
        yield tiff.pages.first.pages[0].aspage()


def rename_tag(file: BinaryIO, old_code: int, new_code: int) -> None:
    """Change the code of a tag in the first directory, if it is there."""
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


def _jpeg_tiles(pixels: NDArray[np.uint16], down: int, across: int) -> Iterator[bytes]:
    height, width, samples = pixels.shape
    # As two components of half the width, each Bayer site is predicted from the last of its own colour.
    # darktable refuses a last tile that has fewer columns than components.
    components = 2 if samples == 1 and width % across != 1 else samples
    for top in range(0, height, down):
        rows = np.pad(pixels[top : top + down], ((0, max(top + down - height, 0)), (0, -width % across), (0, 0)))
        encoder = LosslessJpegEncoder(rows[::_TYPICAL_ROW_STEP].reshape(1, -1, components))
        for left in range(0, width, across):
            yield encoder.encode(rows[:, left : left + across].reshape(down, -1, components))
