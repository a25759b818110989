"""WebP, lossy or lossless."""

import struct

import imagecodecs

from metol.imaging.formats.stored import SourceFile, Stored


def read(source: SourceFile) -> Stored:
    content = source.path.read_bytes()
    end = int.from_bytes(content[4:8], "little") + 8
    if len(content) < max(end - 1, 25):
        raise source.truncated()
    source.check_size(*_size(content))

    profile, frames, position = None, 0, 12
    while position + 8 <= min(end, len(content)):
        name, length = struct.unpack_from("<4sI", content, position)
        if name == b"ICCP":
            profile = content[position + 8 : position + 8 + length]
        frames += name == b"ANMF"
        position += 8 + length + length % 2
    return Stored(imagecodecs.webp_decode(content, index=0), profile, frames=max(frames, 1))


def _size(content: bytes) -> tuple[int, int]:
    def number(start: int, end: int) -> int:
        return int.from_bytes(content[start:end], "little")

    if content[12:16] == b"VP8X":
        return number(27, 30) + 1, number(24, 27) + 1
    if content[12:16] == b"VP8L":
        return (number(21, 25) >> 14 & 0x3FFF) + 1, (number(21, 25) & 0x3FFF) + 1
    return number(28, 30) & 0x3FFF, number(26, 28) & 0x3FFF
