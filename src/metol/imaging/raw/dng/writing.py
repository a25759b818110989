"""Writes a raw as a DNG that develops as its source does."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray

import metol
from metol.base.cores import usable_core_count
from metol.base.side_work import side_work
from metol.imaging.metadata.embedding import Record, tag_tiff
from metol.imaging.metadata.previews import blanked
from metol.imaging.raw import libraw
from metol.imaging.raw.cameras.names import camera_name
from metol.imaging.raw.dng.colour import missing_colour_tags
from metol.imaging.raw.dng.encoding import (
    append_tiles,
    declare_linear,
    page_options,
    pattern_tags,
    rename_tag,
    unchain_sensor_page,
    write_sensor_page,
)
from metol.imaging.raw.dng.lens import lens_opcodes
from metol.imaging.raw.dng.profiles import append_extra_profiles
from metol.imaging.raw.dng.tags import Code, Kind, Tag
from metol.imaging.raw.mark import MARK
from metol.imaging.raw.photo import Area, Levels, RawPhoto
from metol.imaging.raw.rendering import shrunk, unturned_preview
from metol.imaging.target import Place, writing_file

_PREVIEW_SIDE = 1500
_THUMBNAIL_SIDE = 256
_PREVIEW_QUALITY = 90
_SRGB_PREVIEW = 2
_MASKED_ROWS = 2
_SPARE_CODE = 65000
_USUAL_DPI = (300, 300)
_MOST_THREADS = 4
# A pixel at a crop's edge is demosaiced from the sites this far beyond it.
_DEMOSAIC_REACH = 8


def write_dng(
    target: Place,
    raw: RawPhoto,
    *,
    compress: bool = True,
    threads: int | None = None,
    record: Record | None = None,
) -> None:
    """Write a thumbnail, the sensor's data and a preview, with the source's metadata. The file is whole or absent."""
    with side_work():
        preview = unturned_preview(raw, _PREVIEW_SIDE)
    if raw.metadata.frame and raw.metadata.frame.is_cropped:
        raw = _without_surroundings(raw)
    if min(raw.active.height, raw.active.width) < libraw.LEAST_SIDE:
        raw = _widened(raw)
    raw = replace(raw, sensor_tags={**lens_opcodes(raw), **raw.sensor_tags})
    pixels, tags = _sensor_data(raw)
    preview_tags: dict[int, Tag] = {Code.PREVIEW_COLOR_SPACE: Tag.of(Kind.LONG, _SRGB_PREVIEW)}
    shared_tags = _shared_tags(raw) | preview_tags
    # Exiv2 would take Adobe's private data for a damaged maker note, so it passes Exiv2 under another code.
    if Code.DNG_PRIVATE_DATA in shared_tags and shared_tags[Code.DNG_PRIVATE_DATA].content.startswith(b"Adobe"):
        shared_tags[_SPARE_CODE] = shared_tags.pop(Code.DNG_PRIVATE_DATA)
    first_page = page_options(shared_tags)
    first_page |= {"software": f"Metol {metol.__version__}"}
    first_page |= {"resolution": raw.metadata.dpi or _USUAL_DPI, "resolutionunit": "inch"}
    threads = threads or min(usable_core_count(), _MOST_THREADS)
    # Exiv2 rewrites a whole file to tag it, so the DNG is put together in memory, and its tiles join it last.
    untagged, xmp = io.BytesIO(), MARK if raw.denoised else None
    with side_work(), tifffile.TiffWriter(untagged, byteorder="<", bigtiff=False) as tiff:
        tiff.write(shrunk(preview, _THUMBNAIL_SIDE), photometric="rgb", subfiletype=1, subifds=2, **first_page)
        tiles = write_sensor_page(tiff, pixels, tags, compress=compress, threads=threads)
        _write_preview(tiff, preview, preview_tags)
    if raw.is_monochrome:
        declare_linear(untagged)
    unchain_sensor_page(untagged)
    with writing_file(target) as partial, partial.open("r+b") as file:
        file.write(tag_tiff(untagged.getvalue(), raw.metadata, Path(target), record=record, xmp=xmp))
        rename_tag(file, _SPARE_CODE, Code.DNG_PRIVATE_DATA)
        if tiles:
            append_tiles(file, tiles)
        if raw.extra_profiles:
            append_extra_profiles(file, raw.extra_profiles)


def _widened(raw: RawPhoto) -> RawPhoto:
    """A tiny raw with its last pattern repeated, outside the crop, until LibRaw takes it."""
    period = 1 if raw.pattern is None else len(raw.pattern)
    sites = [(np.arange(max(size, libraw.LEAST_SIDE)), size) for size in raw.active[2:]]
    rows, columns = (np.minimum(each, size - 1 - (size - 1 - each) % period) for each, size in sites)
    levels = raw.levels
    levels = replace(
        levels,
        row_black=None if levels.row_black is None else levels.row_black[rows],
        column_black=None if levels.column_black is None else levels.column_black[columns],
    )
    tags = {code: tag for code, tag in raw.sensor_tags.items() if code != Code.MASKED_AREAS}
    active = Area(0, 0, len(rows), len(columns))
    return replace(raw, pixels=raw.visible[np.ix_(rows, columns)], active=active, levels=levels, sensor_tags=tags)


def _without_surroundings(raw: RawPhoto) -> RawPhoto:
    """An excerpt without what was cut away: its margins repeat their innermost sites, and previews are blanked."""
    crop, period = raw.crop, 1 if raw.pattern is None else len(raw.pattern)
    pixels, reach = raw.pixels, 0 if raw.pattern is None else _DEMOSAIC_REACH
    for axis, (first, last) in enumerate([(crop.top, crop.bottom), (crop.left, crop.right)]):
        sites = np.arange(pixels.shape[axis])
        start, stop = max(first - reach, 0), min(last + reach, len(sites))
        inside = np.clip(sites, start + (sites - start) % period, stop - 1 - (stop - 1 - sites) % period)
        pixels = pixels.take(inside, axis)
    private = {
        code: Tag(tag.kind, blanked(tag.content))
        for code, tag in raw.shared_tags.items()
        if code == Code.DNG_PRIVATE_DATA
    }
    return replace(raw, pixels=pixels, shared_tags={**raw.shared_tags, **private})


def _write_preview(tiff: tifffile.TiffWriter, preview: NDArray[np.uint8], tags: dict[int, Tag]) -> None:
    jpeg = bytes(imagecodecs.jpeg8_encode(preview, level=_PREVIEW_QUALITY, subsampling="444"))
    options = page_options(tags)
    options |= {"shape": preview.shape, "dtype": preview.dtype, "rowsperstrip": len(preview), "subsampling": (1, 1)}
    tiff.write(iter([jpeg]), photometric="ycbcr", compression="jpeg", subfiletype=1, **options)


def _shared_tags(raw: RawPhoto) -> dict[int, Tag]:
    make, model = (text or "Unknown" for text in raw.make_and_model)
    tags: dict[int, Tag] = {
        Code.MAKE: Tag.of_text(make),
        Code.MODEL: Tag.of_text(model),
        Code.UNIQUE_CAMERA_MODEL: Tag.of_text(str(camera_name(make, model))),
        Code.ORIGINAL_RAW_FILE_NAME: Tag.of_text(raw.name),
        Code.ORIENTATION: Tag.of(Kind.SHORT, raw.orientation),
        **raw.shared_tags,
        **({} if raw.is_monochrome else missing_colour_tags(raw.colour, raw.shared_tags)),
    }
    if raw.extra_profiles:
        tags[Code.EXTRA_CAMERA_PROFILES] = Tag.of(Kind.LONG, [0] * len(raw.extra_profiles))
    source_version = raw.shared_tags[Code.DNG_VERSION].content if Code.DNG_VERSION in raw.shared_tags else b""
    tags[Code.DNG_VERSION] = Tag(Kind.BYTE, max(bytes((1, 4, 0, 0)), source_version[:4].ljust(4, b"\0")))
    tags[Code.DNG_BACKWARD_VERSION] = Tag.of(Kind.BYTE, (1, _oldest_minor_version(raw), 0, 0))
    return tags


def _oldest_minor_version(raw: RawPhoto) -> int:
    if raw.pixels.dtype.kind == "f":
        return 4
    has_opcodes = any(code in raw.sensor_tags for code in (Code.OPCODE_LIST_1, Code.OPCODE_LIST_2, Code.OPCODE_LIST_3))
    return 3 if has_opcodes else 1


def _sensor_data(raw: RawPhoto) -> tuple[NDArray[Any], dict[int, Tag]]:
    active, crop = raw.active, raw.whole_frame
    tags: dict[int, Tag] = {
        Code.ACTIVE_AREA: Tag.of(Kind.LONG, (active.top, active.left, active.bottom, active.right)),
        Code.DEFAULT_SCALE: Tag.of(Kind.RATIONAL, (1, 1)),
        Code.DEFAULT_CROP_ORIGIN: Tag.of(Kind.LONG, (crop.left, crop.top)),
        Code.DEFAULT_CROP_SIZE: Tag.of(Kind.LONG, (crop.width, crop.height)),
        **_level_tags(raw.levels, raw.is_bayer),
        **raw.sensor_tags,
    }
    if raw.uncropped:
        part = raw.crop.moved(-crop.top, -crop.left)
        shares = np.divide((part.top, part.left, part.bottom, part.right), crop[2:] * 2)
        tags.setdefault(Code.DEFAULT_USER_CROP, Tag.of(Kind.RATIONAL, shares))
    if raw.pattern is not None:
        return raw.pixels, tags | pattern_tags(raw.pattern)
    if raw.is_monochrome or not raw.levels.black.any():
        return raw.pixels, tags
    # darktable ignores the black level of a linear DNG, and turns it magenta. It does measure black in masked rows.
    height, width, samples = raw.pixels.shape
    masked = np.full((_MASKED_ROWS, width, samples), round(raw.levels.black.mean()), raw.pixels.dtype)
    tags[Code.MASKED_AREAS] = Tag.of(Kind.LONG, (height, 0, height + _MASKED_ROWS, width))
    return np.concatenate([raw.pixels, masked]), tags


def _level_tags(levels: Levels, is_bayer: bool) -> dict[int, Tag]:
    black = levels.black
    if (black == black[:1, :1]).all():
        black = np.tile(black[:1, :1], (2, 2, 1)) if is_bayer else black[:1, :1]
    is_whole = (black == np.rint(black)).all()
    tags: dict[int, Tag] = {
        Code.BLACK_LEVEL: Tag.of(Kind.LONG if is_whole else Kind.RATIONAL, np.maximum(black, 0)),
        Code.WHITE_LEVEL: Tag.of(Kind.LONG, np.ceil(levels.white)),
    }
    # Told that a linear DNG's black repeats every 1×1, RawTherapee leaves it in the red.
    if black.shape[:2] != (1, 1):
        tags[Code.BLACK_LEVEL_REPEAT_DIM] = Tag.of(Kind.SHORT, black.shape[:2])
    for code, deltas in (Code.BLACK_LEVEL_DELTA_V, levels.row_black), (Code.BLACK_LEVEL_DELTA_H, levels.column_black):
        if deltas is not None:
            tags[code] = Tag.of(Kind.SIGNED_RATIONAL, deltas)
    return tags
