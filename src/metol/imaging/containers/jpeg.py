"""JPEG's segments."""

import re
from collections.abc import Iterator
from typing import Any

START, END = b"\xff\xd8", b"\xff\xd9"
START_OF_SCAN, END_OF_IMAGE = 0xDA, 0xD9

_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")


def segments(content: Any) -> Iterator[tuple[int, int, bytes]]:
    """Each whole segment's marker, position and body, up to the end marker. Phones put videos after that."""
    position = len(START)
    while found := _MARKER.search(content, position):
        marker, body = content[found.end() - 1], found.end() + 2
        if marker == END_OF_IMAGE:
            yield marker, found.start(), b""
            return
        position = found.end() + max(int.from_bytes(content[found.end() : body]), 2)
        if position > len(content):
            return
        yield marker, found.start(), content[body:position]


def segment(marker: int, body: bytes) -> bytes:
    return bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2) + body
