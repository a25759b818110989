"""Unpacks the ICC profile in a JPEG XL header, which is stored as commands and as differences from predictions."""

import io
import struct

from metol.imaging.containers.jpegxl.bits import Bits, require
from metol.imaging.containers.jpegxl.entropy import EntropyStream

MOST_BYTES = 4 << 20

_HEADER_BYTES, _CONTEXTS = 128, 41
_TAGS = b"cprt wtpt bkpt rXYZ gXYZ bXYZ kXYZ rTRC gTRC bTRC kTRC chad desc chrm dmnd dmdd lumi".split()
_TAGS_OF_ONE_COLOUR = (b"rXYZ", b"gXYZ", b"bXYZ", b"kXYZ", b"wtpt", b"bkpt", b"lumi")
_TYPES = dict(enumerate((b"XYZ ", b"desc", b"text", b"mluc", b"para", b"curv", b"sf32", b"gbd "), 16))
_END, _NAMED_TAG, _THREE_CURVES, _THREE_PRIMARIES = range(4)
_INSERT, _PAIRS, _QUADS, _PREDICT, _COLOUR = 1, 2, 3, 4, 10
_PREDICTORS = ((1,), (2, -1), (3, -3, 1))
_PLATFORMS = {b"A": b"APPL", b"M": b"MSFT", b"SG": b"SGI ", b"SU": b"SUNW"}


class _Bytes(io.BytesIO):
    def take(self, count: int) -> bytes:
        taken = self.read(min(count, MOST_BYTES))
        require(len(taken) == count, "its colour profile")
        return taken

    def number(self) -> int:
        value = 0
        for shift in range(0, 63, 7):
            (byte,) = self.take(1)
            value |= (byte & 127) << shift
            if byte < 128:
                break
        return value


def read_profile(bits: Bits) -> bytes:
    data = _Bytes(_decoded(bits))
    size = _within_limit(data.number())
    commands = _Bytes(data.take(data.number()))
    profile = _header(data, size)
    _add_tag_table(profile, commands, data, size)
    while len(profile) < size:
        _add_content(profile, commands, data)
    require(len(profile) == size, "its colour profile")
    return bytes(profile)


def _within_limit(size: int) -> int:
    if size > MOST_BYTES:
        raise ValueError(f"its colour profile has more than {MOST_BYTES >> 20} MiB")
    return size


def _kinds(byte: int) -> tuple[int, int]:
    """What a byte adds to the context of the next byte, and of the one after."""
    if bytes([byte]).isalpha():
        return 1, 0
    if byte in b"0123456789.,":
        return 2, 8
    if byte < 16:
        return 3 + min(byte, 2), 16
    return (6 + (byte == 255), 24) if byte > 240 else (8, 32)


def _decoded(bits: Bits) -> bytes:
    size = _within_limit(bits.u64())
    stream, content = EntropyStream(bits, _CONTEXTS), bytearray()
    last, last_but_one = zip(*map(_kinds, range(256)), strict=True)
    for index in range(size):
        content.append(stream.read(last[content[-1]] + last_but_one[content[-2]] if index > _HEADER_BYTES else 0))
    stream.finish()
    return bytes(content)


def _header(data: _Bytes, size: int) -> bytearray:
    d50 = (0xF6D6, 0x10000, 0xD32D)
    header = bytearray(struct.pack(">I4xB3x12s12x4s28x3I48x", size, 4, b"mntrRGB XYZ ", b"acsp", *d50))
    for index, difference in enumerate(data.take(_HEADER_BYTES)):
        if index == 8:
            header[80:84] = header[4:8]
        elif index in (41, 42):
            header[40:44] = _PLATFORMS.get(bytes(header[40:index]), header[40:44])
        header[index] = header[index] + difference & 255
    return header


def _add_tag_table(profile: bytearray, commands: _Bytes, data: _Bytes, size: int) -> None:
    if (count := commands.number() - 1) < 0:
        return
    profile += count.to_bytes(4)
    start, length = _HEADER_BYTES + 12 * count, 0
    while (code := (command := int.from_bytes(commands.read(1))) & 63) != _END:
        if code == _NAMED_TAG:
            names = [data.take(4)]
        elif code in (_THREE_CURVES, _THREE_PRIMARIES):
            names = [letter + (b"TRC" if code == _THREE_CURVES else b"XYZ") for letter in (b"r", b"g", b"b")]
        else:
            names = [_TAGS[code - 4]]
        start = commands.number() if command & 64 else start + length
        length = commands.number() if command & 128 else 20 if names[0] in _TAGS_OF_ONE_COLOUR else length
        for index, name in enumerate(names):
            profile += struct.pack(">4sII", name, start + index * length * (code == _THREE_PRIMARIES), length)
        require(len(profile) <= size, "its colour profile")


def _add_content(profile: bytearray, commands: _Bytes, data: _Bytes) -> None:
    (command,) = commands.take(1)
    if command in (_INSERT, _PAIRS, _QUADS):
        profile += _interleaved(data.take(commands.number()), 1 << command - _INSERT)
    elif command == _COLOUR:
        profile += b"XYZ " + bytes(4) + data.take(12)
    elif command == _PREDICT:
        (flags,) = commands.take(1)
        width, weights = (flags & 3) + 1, _PREDICTORS[flags >> 2 & 3]
        stride = commands.number() if flags & 16 else width
        require(width <= stride < len(profile) / 4, "its colour profile")
        _add_predicted(profile, _interleaved(data.take(commands.number()), width), width, stride, weights)
    else:
        require(command in _TYPES, "its colour profile")
        profile += _TYPES[command] + bytes(4)


def _interleaved(planes: bytes, width: int) -> bytes:
    """The first bytes of all numbers are stored together, then the second ones."""
    count = -(-len(planes) // width)
    return planes if width == 1 else b"".join(planes[index::count] for index in range(count))


def _add_predicted(profile: bytearray, differences: bytes, width: int, stride: int, weights: tuple[int, ...]) -> None:
    for start in range(0, len(differences), width):
        predicted, earlier = 0, len(profile)
        for weight in weights:
            earlier -= stride
            predicted += weight * int.from_bytes(profile[earlier : earlier + width])
        for index, difference in enumerate(differences[start : start + width], 1):
            profile.append((predicted >> 8 * (width - index)) + difference & 255)
