"""The boxes of the ISO base media format, in which AVIF and HEIF describe their main picture."""

import struct
from collections.abc import Iterator

from metol.imaging.colour.profiles import cicp_profile

Box = tuple[bytes, memoryview]


def boxes(content: memoryview) -> Iterator[Box]:
    """Each box's name and body. Raises EOFError at one that runs past the end."""
    position = 0
    while position + 8 <= len(content):
        size, name = struct.unpack_from(">I4s", content, position)
        start = position + 8
        if size == 1:
            size, start = int.from_bytes(content[start : start + 8]), start + 8
        end = position + size if size else len(content)
        if end > len(content) and name in (b"meta", b"mdat", b"moov"):
            raise EOFError
        if not start <= end <= len(content):  # Phones append data of their own.
            return
        yield name, content[start:end]
        position = end


def main_properties(content: bytes) -> list[Box]:
    """The properties of the primary item, in the order in which they apply."""
    top = dict(reversed(list(boxes(memoryview(content)))))
    if b"meta" not in top:
        raise EOFError
    meta = dict(boxes(top[b"meta"][4:]))
    primary = int.from_bytes(meta[b"pitm"][4:])
    groups = dict(boxes(meta[b"iprp"]))
    properties = list(boxes(groups[b"ipco"]))

    links = groups[b"ipma"]
    item_bytes, link_bytes = 4 if links[0] else 2, 2 if links[3] & 1 else 1
    position = 8
    while position < len(links):
        item, count = int.from_bytes(links[position : position + item_bytes]), links[position + item_bytes]
        position += item_bytes + 1
        end = position + count * link_bytes
        if item == primary:
            # The top bit says whether a property is essential.
            numbers = (int.from_bytes(links[at : at + link_bytes]) for at in range(position, end, link_bytes))
            indices = (number % 2 ** (8 * link_bytes - 1) for number in numbers)
            own = [properties[index - 1] for index in indices if index]
            # A grid of tiles may leave it to them to state their colours and depth.
            missing = {b"colr", b"av1C"} - {name for name, _ in own}
            return own + [box for box in properties if box[0] in missing]
        position = end
    raise ValueError("it has no main picture")


def size_of(properties: list[Box]) -> tuple[int, int]:
    width, height = struct.unpack_from(">II", dict(properties)[b"ispe"], 4)
    return height, width


def profile_of(properties: list[Box], *, grey: bool) -> bytes | None:
    colours = [bytes(body) for name, body in properties if name == b"colr"]
    for body in colours:
        if body[:4] in (b"prof", b"rICC"):
            return body[4:]
    for body in colours:
        if body[:4] == b"nclx":
            return cicp_profile(*struct.unpack_from(">HH", body, 4), grey=grey)
    return None
