"""libjxl's own interface, as an oracle. imagecodecs writes neither a profile nor a black plate, and reads no header.

Only its Linux wheels export these functions.
"""

import ctypes
import struct
from importlib import import_module

import numpy as np

ALPHA, DEPTH, BLACK = 0, 1, 4
_SAMPLE_TYPES = {"float32": 0, "uint8": 2, "uint16": 3}
# Places of 32-bit fields in JxlBasicInfo.
_FIELDS = {"container": 0, "bits": 3, "exponent_bits": 4, "animated": 11, "orientation": 12, "premultiplied": 17}
size = ctypes.c_size_t


def library():
    libjxl = ctypes.CDLL(import_module("imagecodecs._jpegxl").__file__)
    for name in ("JxlEncoderCreate", "JxlEncoderFrameSettingsCreate", "JxlDecoderCreate"):
        getattr(libjxl, name).restype = ctypes.c_void_p
    return libjxl


def colours(white=1, primaries=1, transfer=13, *, grey=False, points=(0,) * 8, gamma=0):
    """A JxlColorEncoding. `points` are x and y of white, red, green and blue, for the code 2."""
    return struct.pack("ii2di6didi4x", grey, white, *points[:2], primaries, *points[2:], transfer, gamma, 1)


def encode(pixels, profile=None, *, lossless, encoding=None, extra=(), frames=1, **fields):
    """`extra` holds the kind and the samples of each further channel."""
    libjxl = library()
    encoder = ctypes.c_void_p(libjxl.JxlEncoderCreate(None))

    def call(name, *arguments):
        assert getattr(libjxl, f"JxlEncoder{name}")(*arguments) == 0, name

    def buffer(samples):
        layout = struct.pack("IiiN", np.atleast_3d(samples).shape[2], _SAMPLE_TYPES[samples.dtype.name], 0, 0)
        return layout, samples.tobytes(), size(samples.nbytes)

    info = (ctypes.c_uint32 * 128)()
    libjxl.JxlEncoderInitBasicInfo(info)
    info[2], info[1], info[13] = np.atleast_3d(pixels).shape
    info[9], info[14] = lossless, len(extra)
    fields = {"bits": 8 * pixels.itemsize, "exponent_bits": 8 * (pixels.itemsize == 4), "animated": frames > 1} | fields
    for name, value in fields.items():
        info[_FIELDS[name]] = value
    call("UseContainer", encoder, fields.get("container", 0))
    call("SetBasicInfo", encoder, info)
    for index, (kind, samples) in enumerate(extra):
        libjxl.JxlEncoderInitExtraChannelInfo(kind, info)
        info[1], info[5] = 8 * samples.itemsize, fields.get("premultiplied", 0)
        call("SetExtraChannelInfo", encoder, size(index), info)
        if kind == DEPTH:
            call("SetExtraChannelName", encoder, size(index), b"distance", size(8))
    if profile:
        call("SetICCProfile", encoder, profile, size(len(profile)))
    else:
        call("SetColorEncoding", encoder, encoding or colours(grey=pixels.ndim == 2))
    frame = ctypes.c_void_p(libjxl.JxlEncoderFrameSettingsCreate(encoder, None))
    call("SetFrameLossless", frame, lossless)
    call("SetFrameDistance", frame, ctypes.c_float(0 if lossless else 0.1))
    libjxl.JxlEncoderInitFrameHeader(info)
    info[0] = frames > 1  # Its duration.
    call("SetFrameHeader", frame, info)
    for number in range(frames):
        call("AddImageFrame", frame, *buffer(np.roll(pixels, number, 0)))
        for index, (_, samples) in enumerate(extra):
            call("SetExtraChannelBuffer", frame, *buffer(samples), index)
    libjxl.JxlEncoderCloseInput(encoder)
    output = ctypes.create_string_buffer(2**17 + 2 * len(profile or b""))
    room = size(len(output))
    call("ProcessOutput", encoder, ctypes.byref(ctypes.c_void_p(ctypes.addressof(output))), ctypes.byref(room))
    libjxl.JxlEncoderDestroy(encoder)
    return output.raw[: len(output) - room.value]


def profile_of(content):
    """The file's own profile, or the one that libjxl makes from its description."""
    libjxl, length = library(), size()
    decoder = ctypes.c_void_p(libjxl.JxlDecoderCreate(None))
    libjxl.JxlDecoderSubscribeEvents(decoder, 0x100)
    libjxl.JxlDecoderSetInput(decoder, content, size(len(content)))
    assert libjxl.JxlDecoderProcessInput(decoder) == 0x100
    assert libjxl.JxlDecoderGetICCProfileSize(decoder, 0, ctypes.byref(length)) == 0
    profile = ctypes.create_string_buffer(length.value)
    assert libjxl.JxlDecoderGetColorAsICCProfile(decoder, 0, profile, length) == 0
    libjxl.JxlDecoderDestroy(decoder)
    return profile.raw
