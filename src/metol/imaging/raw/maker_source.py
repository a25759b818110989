"""Reads a camera maker's own format, as LibRaw understands it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metol.imaging.limits import check_pixels
from metol.imaging.raw import libraw, opcodes
from metol.imaging.raw.colour import XYZ_TO_SRGB, CameraColour, Matrix, usable_balance, usable_matrix
from metol.imaging.raw.libraw import Decoder
from metol.imaging.raw.photo import Area, Levels, RawPhoto
from metol.imaging.raw.sensors import Unreadable, colour_pattern, seen_saturation, unsupported
from metol.imaging.raw.tags import Code, Directory, Kind, Tag

_JPEG_XS = b"\xff\x10\xff\x50"
_NIKON_COMPRESSION = 34713
# A multiple of every pattern's size, up to the 16 of Leaf's.
_PATTERN_BLOCK = 48
_USUAL_SIDE_STEP = 8
_LIBRAW_NIKON_GUESS = 1.07
_NIKON_WHITE_SHARE = 15520 / 16383


def read_maker_raw(path: Path, content: bytes, directories: list[Directory], max_pixels: int) -> RawPhoto:
    if any(_is_high_efficiency(content, directory) for directory in directories):
        raise Unreadable("Nikon's High Efficiency NEFs cannot be decoded; use lossless compression, or convert to DNG")
    libraw.require_whole(content, directories)
    with libraw.opened(content) as decoder:
        check_pixels(path, decoder.sizes.raw_height, decoder.sizes.raw_width, max_pixels)
        libraw.unpack(decoder)
        raw = describe(path.name, decoder)
    if content.startswith(b"IIU\0"):
        raw = _with_zeros_as_dead_sites(raw)
    return raw


def describe(name: str, decoder: Decoder) -> RawPhoto:
    sizes = decoder.sizes
    active = Area(sizes.top_margin, sizes.left_margin, sizes.height, sizes.width)
    # LibRaw gives these sensors the size that they have once turned by 45 degrees.
    if active.height > sizes.raw_height and active.height == active.width - 1:
        raise unsupported("Fujifilm Super CCD")
    active = active.within(sizes.raw_height, sizes.raw_width)
    if decoder.num_colors == 1:
        raise unsupported("monochrome")
    crop = _makers_crop(sizes, active)
    if decoder.raw_image.ndim == 2 and sizes.crop_width:
        active, crop = _untrimmed(active, crop, len(_pattern_and_black(decoder, active)[0]))
    pixels, pattern, black = _mosaic(decoder, active) if decoder.raw_image.ndim == 2 else _stack(decoder)
    levels = Levels(black, np.full(pixels.shape[2], float(_white_level(decoder))))
    # Highlights turn violet in a developer that takes white to be above the level at which they clipped.
    levels = replace(levels, white=np.minimum(levels.white, seen_saturation(pixels[active.slices], levels)))
    aspect = sizes.pixel_aspect
    scale = Tag.of(Kind.RATIONAL, (max(aspect, 1), max(1 / aspect, 1)))
    orientation = libraw.ORIENTATION_OF_FLIP.get(sizes.flip, 1)
    colour = _colour(decoder)
    return RawPhoto(
        name, pixels, pattern, active, crop, levels, colour, orientation, sensor_tags={Code.DEFAULT_SCALE: scale}
    )


def probed_matrix(decoder: Decoder) -> Matrix | None:
    """The XYZ-to-camera matrix that LibRaw develops with but does not reveal. This spoils the decoder's pixels."""
    import rawpy

    pixels = decoder.raw_image
    pixels[...] = np.random.default_rng(0).integers(9000, 11000, pixels.shape, np.uint16)
    options = libraw.UNTOUCHED | {"half_size": True}
    camera, srgb = (
        decoder.postprocess(output_color=space, **options)[::4, ::4, :3].reshape(-1, 3).astype(np.float64)
        for space in (rawpy.ColorSpace.raw, rawpy.ColorSpace.sRGB)
    )
    daylight = usable_balance(decoder.daylight_whitebalance)
    if daylight is None or np.array_equal(camera, srgb):
        return None
    srgb_to_balanced = np.linalg.lstsq(srgb, camera)[0].T
    return usable_matrix(srgb_to_balanced / daylight[:, None] @ XYZ_TO_SRGB)


def _is_high_efficiency(content: bytes, directory: Directory) -> bool:
    is_nikon = directory.integer(Code.COMPRESSION) == _NIKON_COMPRESSION
    return is_nikon and content.startswith(_JPEG_XS, directory.integer(Code.STRIP_OFFSETS))


def _mosaic(decoder: Decoder, active: Area) -> tuple[NDArray[Any], NDArray[np.uint8], NDArray[np.float64]]:
    return decoder.raw_image[..., None].copy(), *_pattern_and_black(decoder, active)


def _pattern_and_black(decoder: Decoder, active: Area) -> tuple[NDArray[np.uint8], NDArray[np.float64]]:
    # rawpy's own `raw_pattern` starts in the margin, where LibRaw reads outside its table for X-Trans.
    block = range(_PATTERN_BLOCK)
    indices = np.array([[decoder.raw_color(active.top + y, active.left + x) for x in block] for y in block])
    pattern = colour_pattern(indices, decoder.color_desc.decode(errors="replace"))
    black = np.array(decoder.black_level_per_channel, np.float64)[indices[: len(pattern), : len(pattern), None]]
    return pattern, black


def _stack(decoder: Decoder) -> tuple[NDArray[Any], None, NDArray[np.float64]]:
    letters = decoder.color_desc.decode(errors="replace")[: decoder.num_colors]
    if letters not in ("RGB", "RGBG"):
        raise unsupported(f"{letters} colour")
    stack, black = decoder.raw_image, np.array(decoder.black_level_per_channel, np.float64)
    pixels = stack[..., :3].copy()
    if letters == "RGBG":  # A pixel-shift capture has both greens everywhere.
        pixels[..., 1] = (stack[..., 1].astype(np.uint32) + stack[..., 3] + 1) // 2
        black[1] = (black[1] + black[3]) / 2
    if decoder.white_level < 1 << 15:
        pixels[pixels >= 1 << 15] = 0  # Foveon's negative values wrap round.
    return pixels, None, black[None, None, :3]


def _white_level(decoder: Decoder) -> int:
    """The maker's own limit where the file gives one. LibRaw's is often just the largest value that fits."""
    largest = int(decoder.white_level)
    stated = decoder.camera_white_level_per_channel
    if stated is None or decoder.raw_image.ndim != 2:
        return largest
    limit = int(min(stated))
    if abs(limit - largest / _LIBRAW_NIKON_GUESS) <= 1:
        # Nikon states none, and LibRaw makes one up. Developers take this share of the full range.
        return min(largest, round(_NIKON_WHITE_SHARE * ((1 << largest.bit_length()) - 1)))
    return limit if largest / 2 < limit < largest * 1.25 else largest


def _makers_crop(sizes: Any, active: Area) -> Area:
    top, left = sizes.crop_top_margin - active.top, sizes.crop_left_margin - active.left
    if sizes.crop_top_margin == sizes.crop_left_margin == 0 and (top or left):  # The size is known, but not the place.
        top, left = (active.height - sizes.crop_height) // 2, (active.width - sizes.crop_width) // 2
    crop = Area(top, left, sizes.crop_height, sizes.crop_width).within(active.height, active.width)
    is_plausible = 2 * crop.height >= active.height and 2 * crop.width >= active.width
    return crop if is_plausible else Area(0, 0, active.height, active.width)


def _untrimmed(active: Area, crop: Area, period: int) -> tuple[Area, Area]:
    """LibRaw trims both areas to start on a whole pattern, which turns a maker's 6240×4160 into 6238×4157."""

    def trimmed(start: int, length: int) -> int:
        missing = -length % _USUAL_SIDE_STEP
        return missing if missing < period and missing <= start and start % period == 0 else 0

    shown = crop.moved(active.top, active.left)
    rows, columns = trimmed(shown.top, shown.height), trimmed(shown.left, shown.width)
    shown = Area(shown.top - rows, shown.left - columns, shown.height + rows, shown.width + columns)
    top, left = min(active.top, shown.top), min(active.left, shown.left)
    return Area(top, left, active.bottom - top, active.right - left), shown.moved(-top, -left)


def _colour(decoder: Decoder) -> CameraColour:
    as_shot = usable_balance(decoder.camera_whitebalance)
    if as_shot is not None and decoder.raw_image.ndim == 3 and _is_balanced_already(decoder):
        # LibRaw decodes Nikon's small raws all the way to sRGB's primaries, yet still reports the sensor's matrix.
        probed = probed_matrix(decoder)
        return CameraColour(XYZ_TO_SRGB if probed is None else probed * as_shot[:, None], np.ones(3))
    matrix = usable_matrix(decoder.rgb_xyz_matrix[:3])
    return CameraColour(probed_matrix(decoder) if matrix is None else matrix, as_shot)


def _is_balanced_already(decoder: Decoder) -> bool:
    """Nikon's and Sony's small raws are, yet state the balance. LibRaw shows it only by developing without one."""
    decoder.dcraw_process(use_camera_wb=True)
    used = getattr(decoder, "auto_whitebalance", None)
    return used is not None and bool(np.allclose(used[:3], used[1]))


def _with_zeros_as_dead_sites(raw: RawPhoto) -> RawPhoto:
    """Panasonic marks dead sites with 0, which a DNG has to say."""
    if not raw.is_bayer or raw.pattern is None or raw.visible.min() > 0:
        return raw
    first, second = np.roll(raw.pattern, raw.active[:2], axis=(0, 1))[0].tolist()
    marking = opcodes.marking_dead_sites(0, (first, second))
    return replace(
        raw, levels=replace(raw.levels, dead_value=0), sensor_tags={**raw.sensor_tags, Code.OPCODE_LIST_1: marking}
    )
