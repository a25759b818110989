"""JPEG XL. imagecodecs returns bare samples, so the header is read by calling the libjxl that it carries."""

import ctypes
import logging
from importlib import import_module

import imagecodecs

from metol.imaging.formats.stored import SourceFile, Stored, full_range

_log = logging.getLogger("metol")

_SUCCESS, _NEED_MORE_INPUT, _BASIC_INFO, _COLOUR_ENCODING = 0, 2, 0x40, 0x100
_PROFILE_OF_DECODED_PIXELS = 1


class _BasicInfo(ctypes.Structure):
    """The start of libjxl's JxlBasicInfo, and room for the rest."""

    _fields_ = (
        ("has_container", ctypes.c_int),
        ("width", ctypes.c_uint32),
        ("height", ctypes.c_uint32),
        ("bits", ctypes.c_uint32),
        ("exponent_bits_and_tone_mapping", ctypes.c_uint32 * 5),
        ("uses_original_profile", ctypes.c_int),
        ("has_preview", ctypes.c_int),
        ("has_animation", ctypes.c_int),
        ("orientation", ctypes.c_int),
        ("colour_channels", ctypes.c_uint32),
        ("extra_channels", ctypes.c_uint32),
        ("alpha_bits", ctypes.c_uint32),
        ("alpha_exponent_bits", ctypes.c_uint32),
        ("alpha_premultiplied", ctypes.c_int),
        ("rest", ctypes.c_uint8 * 1024),
    )


def read(source: SourceFile) -> Stored:
    content = source.path.read_bytes()
    libjxl = ctypes.CDLL(import_module("imagecodecs._jpegxl").__file__)
    if not hasattr(libjxl, "JxlDecoderCreate"):
        raise source.error("JPEG XL cannot be read here: this build of imagecodecs hides the file's colour space")
    info, profile = _read_header(source, libjxl, content)
    if info.has_animation:
        _log.warning("%s: has several frames; using the first", source.path)

    samples = imagecodecs.jpegxl_decode(content, index=0, keeporientation=True, numthreads=2)
    if info.extra_channels and samples.shape[:2] != (info.height, info.width):
        raise source.error("JPEG XL with extra channels other than alpha is not supported")
    return Stored(
        samples.astype("float32", copy=False) if samples.dtype.kind == "f" else full_range(samples, info.bits),
        profile,
        states_colours=True,
        premultiplied=bool(info.alpha_premultiplied),
        orientation=info.orientation,
    )


def _read_header(source: SourceFile, libjxl: ctypes.CDLL, content: bytes) -> tuple[_BasicInfo, bytes | None]:
    libjxl.JxlDecoderCreate.restype = ctypes.c_void_p
    decoder = ctypes.c_void_p(libjxl.JxlDecoderCreate(None))

    def advance_to(event: int) -> None:
        status = libjxl.JxlDecoderProcessInput(decoder)
        if status != event:
            raise source.truncated() if status == _NEED_MORE_INPUT else source.error("damaged JPEG XL header")

    try:
        libjxl.JxlDecoderSubscribeEvents(decoder, _BASIC_INFO | _COLOUR_ENCODING)
        libjxl.JxlDecoderSetKeepOrientation(decoder, 1)
        libjxl.JxlDecoderSetInput(decoder, content, ctypes.c_size_t(len(content)))
        advance_to(_BASIC_INFO)
        info = _BasicInfo()
        libjxl.JxlDecoderGetBasicInfo(decoder, ctypes.byref(info))
        source.check_size(info.height, info.width)

        advance_to(_COLOUR_ENCODING)
        size = ctypes.c_size_t()
        if libjxl.JxlDecoderGetICCProfileSize(decoder, _PROFILE_OF_DECODED_PIXELS, ctypes.byref(size)) != _SUCCESS:
            return info, None
        profile = ctypes.create_string_buffer(size.value)
        libjxl.JxlDecoderGetColorAsICCProfile(decoder, _PROFILE_OF_DECODED_PIXELS, profile, size)
        return info, profile.raw
    finally:
        libjxl.JxlDecoderDestroy(decoder)
