"""AVIF. The decoder returns bare samples, so depth, colours, crop and rotation come from the boxes."""

import struct

import imagecodecs

from metol.imaging.formats import boxes
from metol.imaging.formats.stored import Source, Stored, full_range
from metol.imaging.photo import Pixels

# The EXIF orientation for each anticlockwise quarter turn: alone, then flipped top to bottom, then left to right.
_ORIENTATIONS = {None: (1, 8, 3, 6), 0: (4, 5, 2, 7), 1: (2, 7, 4, 5)}


def read(source: Source) -> Stored:
    content = source.path.read_bytes()
    properties = boxes.main_properties(content)
    source.check_size(*boxes.size_of(properties))
    first = dict(reversed(properties))

    samples = imagecodecs.avif_decode(content, index=0, numthreads=2)
    depth_flags = first[b"av1C"][2]
    bits = 8 if samples.itemsize == 1 else 12 if depth_flags & 0x20 else 10
    if b"clap" in first:
        samples = _clean_aperture(samples, first[b"clap"])
    turns = first[b"irot"][0] & 3 if b"irot" in first else 0
    mirror = first[b"imir"][0] & 1 if b"imir" in first else None

    stored = Stored(full_range(samples, bits), orientation=_ORIENTATIONS[mirror][turns], frames=_frames(content))
    stored.profile = boxes.profile_of(properties, grey=stored.space == "gray")
    return stored


def _clean_aperture(samples: Pixels, box: memoryview) -> Pixels:
    numbers = struct.unpack_from(">IIIIiIiI", box)
    width, height, right, down = (numbers[index] / numbers[index + 1] for index in range(0, 8, 2))
    left, top = round((samples.shape[1] - width) / 2 + right), round((samples.shape[0] - height) / 2 + down)
    cropped = samples[max(top, 0) : top + round(height), max(left, 0) : left + round(width)]
    return cropped if cropped.size else samples


def _frames(content: bytes) -> int:
    body = memoryview(content)
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsz"):
        body = next((inner for found, inner in boxes.boxes(body) if found == name), memoryview(b""))
    return int.from_bytes(body[8:12]) or 1
