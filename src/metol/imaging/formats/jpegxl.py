"""JPEG XL. imagecodecs returns bare samples, so depth, colours and orientation come from the header."""

import logging

import imagecodecs
import numpy as np

from metol.imaging.colour.management import can_convert_to, converted
from metol.imaging.colour.profiles import SRGB_PRIMARIES, SRGB_TAG, cicp_profile, described_profile, make_profile
from metol.imaging.containers.jpegxl.header import ALPHA, BLACK, SPOT_COLOUR, JxlHeader
from metol.imaging.formats.stored import SourceFile, Stored, full_range
from metol.imaging.photo import Pixels, quantise, white_of

_log = logging.getLogger("metol")


def read(source: SourceFile) -> Stored:
    header = JxlHeader(source.path.read_bytes())
    source.check_size(header.height, header.width)
    kinds = [channel.kind for channel in header.extra_channels]
    if BLACK in kinds and (header.is_xyb or header.is_grey):
        raise source.error("CMYK JPEG XL is read only if it stores its four inks, as a lossless one does")
    if not header.knows_colours and not header.is_xyb:
        raise source.error("its colour space is not known")

    # From XYB, which lossy files use, libjxl reaches no ICC profile, and grey only with sRGB's white.
    is_described = header.knows_colours and not header.profile
    if header.is_xyb and (not is_described or (header.is_grey and header.primaries != SRGB_PRIMARIES)):
        samples, profile = _through_linear_floats(header)
    else:
        samples, profile = _samples(header.codestream, header), header.profile or _described(header)
    if BLACK in kinds:
        black = _samples(header.with_black_as_alpha(), header)[..., 3]
        samples = np.dstack([samples[..., :3], black, samples[..., 3:]])
        np.subtract(white_of(samples.dtype), samples[..., :4], out=samples[..., :4])  # Full ink is stored as 0.

    if header.is_animated:
        _log.warning("%s: has several frames; using the first", source.path)
    if set(kinds) - {ALPHA, SPOT_COLOUR, BLACK}:
        _log.warning("%s: extra channels that are not transparency are left out", source.path)
    return Stored(
        samples,
        profile,
        is_cmyk=BLACK in kinds,
        states_colours=True,
        premultiplied=ALPHA in kinds and header.extra_channels[kinds.index(ALPHA)].premultiplied,
        orientation=header.orientation,
    )


def _samples(codestream: bytes, header: JxlHeader) -> Pixels:
    """The first frame's colours, then any alpha."""
    samples = imagecodecs.jpegxl_decode(codestream, 0, keeporientation=True, numthreads=2)
    kinds = {channel.kind for channel in header.extra_channels}
    if header.is_grey and kinds and ALPHA not in kinds:
        samples = samples[0]  # These come as planes.
    samples = np.atleast_3d(samples)
    return samples.astype(np.float32, copy=False) if samples.dtype.kind == "f" else full_range(samples, header.depth)


def _described(header: JxlHeader) -> bytes | None:
    return described_profile(header.primaries, header.transfer, header.gamma, grey=header.is_grey)


def _through_linear_floats(header: JxlHeader) -> tuple[Pixels, bytes | None]:
    """Integers in linear sRGB would lose the shadows and the wide colours."""
    samples = _samples(header.as_linear_floats(), header)
    linear, original = cicp_profile(1, 8, grey=header.is_grey), header.profile
    if not original and header.knows_colours:
        original = _described(header) or make_profile("Grey", None, SRGB_TAG)
    if not (linear and original and can_convert_to(original, linear)):
        return samples, linear
    dtype = "float32" if header.is_float or header.depth > 16 else "uint16" if header.depth > 8 else "uint8"
    count = 1 if header.is_grey else 3
    colours = converted(samples[..., :count], linear, original, dtype)
    return np.dstack([colours, quantise(samples[..., count:], dtype)]), original
