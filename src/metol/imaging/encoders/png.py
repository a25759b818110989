"""PNG, streamed. Each strip is deflated by itself and ends on a byte, so that the pieces join into one stream."""

import struct
from typing import BinaryIO

import numpy as np
from isal import isal_zlib

from metol.imaging.colour.profiles import cicp_of
from metol.imaging.containers.png import SIGNATURE, chunk, chunks
from metol.imaging.encoders.base import Header, differences
from metol.imaging.metadata.embedding import tagged
from metol.imaging.photo import Pixels

_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
_SUB_FILTER = 1
_ZLIB_HEADER, _LAST_BLOCK = b"\x78\x01", b"\x03\x00"
_ADLER_MODULUS = 65521


class PngEncoder:
    def __init__(self, file: BinaryIO, header: Header) -> None:
        self._file = file
        self._checksums: dict[int, tuple[int, int]] = {}
        depth, colour_type = 8 * header.dtype.itemsize, _COLOUR_TYPES[header.samples]
        head = SIGNATURE + chunk(b"IHDR", struct.pack(">IIBB3x", header.width, header.height, depth, colour_type))
        file.write(head)
        if header.profile:
            file.write(chunk(b"iCCP", b"ICC profile\0\0" + isal_zlib.compress(header.profile)))
            if code_points := cicp_of(header.profile):
                file.write(chunk(b"cICP", code_points))
        if dpi := header.metadata.dpi:
            file.write(chunk(b"pHYs", struct.pack(">IIB", round(dpi[0] / 0.0254), round(dpi[1] / 0.0254), 1)))
        for name, whole in chunks(tagged(head + chunk(b"IEND", b""), header.metadata, header.path)):
            if name != b"IHDR":
                file.write(whole)
        file.write(chunk(b"IDAT", _ZLIB_HEADER))

    def compress(self, strip: Pixels, top: int) -> bytes:
        stored = strip.astype(strip.dtype.newbyteorder(">"), copy=False).view(np.uint8)
        rows = differences(stored).reshape(len(strip), -1)
        filtered = np.hstack([np.full((len(strip), 1), _SUB_FILTER, np.uint8), rows]).tobytes()
        self._checksums[top] = isal_zlib.adler32(filtered), len(filtered)
        deflate = isal_zlib.compressobj(1, wbits=-15)
        return chunk(b"IDAT", deflate.compress(filtered) + deflate.flush(isal_zlib.Z_SYNC_FLUSH))

    def append(self, compressed: bytes) -> None:
        self._file.write(compressed)

    def finish(self) -> None:
        low, high = 1, 0
        for _, (checksum, length) in sorted(self._checksums.items()):
            high = (high + (checksum >> 16) + length * (low - 1)) % _ADLER_MODULUS
            low = (low + (checksum & 0xFFFF) - 1) % _ADLER_MODULUS
        self._file.write(chunk(b"IDAT", _LAST_BLOCK + struct.pack(">HH", high, low)) + chunk(b"IEND", b""))
