"""Getting a file's metadata into Exiv2, also where it would miss it or give up on all of it."""

import mmap
from pathlib import Path
from typing import Any

from metol.imaging.containers import bigtiff, heif, jpeg, png
from metol.imaging.metadata.library import exclusive, failures, library, open_image, tolerating
from metol.imaging.metadata.model import as_text

_JPEG_METADATA = (0xE1, 0xED, 0xFE)
_PNG_METADATA = (b"eXIf", b"iTXt", b"tEXt", b"zTXt")
_PNG_HEAD_BYTES = 33


def open_metadata(path: Path, complaints: list[str]) -> Any:
    with path.open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if bigtiff.is_bigtiff(content):
        return open_image(bigtiff.as_classic(content))
    if heif.format_of(content[:128]):
        return _from_heif(content, complaints)
    # Such as a bare JPEG XL stream, which has no place for metadata.
    if library().ImageFactory.getType(content) == library().ImageType.none:
        return _blank()
    try:
        return open_image(content)
    except failures():
        if content[:2] == jpeg.START:
            found = [
                jpeg.segment(marker, body) for marker, _, body in jpeg.segments(content) if marker in _JPEG_METADATA
            ]
            return _from_sound_parts(jpeg.START, found, jpeg.END, complaints)
        if content[:8] == png.SIGNATURE:
            found = [bytes(whole) for name, whole in png.chunks(content[:]) if name in _PNG_METADATA]
            return _from_sound_parts(content[:_PNG_HEAD_BYTES], found, png.chunk(b"IEND", b""), complaints)
        raise


def _blank() -> Any:
    return library().ImageFactory.create(library().ImageType.png)


def _from_heif(content: Any, complaints: list[str]) -> Any:
    """Exiv2 silently finds nothing in some layouts, among them libheif's."""
    exif, xmp = heif.Heif(content).metadata()
    image = _blank()
    if exif:
        with tolerating(complaints):
            image = open_image(exif)
    if xmp:
        with tolerating(complaints):
            image.setXmpPacket(as_text(xmp).rstrip("\0"))
    return image


def _from_sound_parts(head: bytes, parts: list[bytes], tail: bytes, complaints: list[str]) -> Any:
    sound = []
    for part in parts:
        with exclusive(), tolerating(complaints):
            open_image(head + part + tail)
            sound.append(part)
    return open_image(b"".join([head, *sound, tail]))
