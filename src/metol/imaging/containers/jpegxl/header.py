"""Reads what a JPEG XL file says of its picture, and restates it for a decoder that has no options."""

from dataclasses import dataclass

from metol.imaging.colour.profiles import REC2020_PRIMARIES, SRGB_PRIMARIES, Chromaticities
from metol.imaging.containers.heif import boxes
from metol.imaging.containers.jpegxl.bits import Bits, require
from metol.imaging.containers.jpegxl.icc import read_profile

ALPHA, SPOT_COLOUR, BLACK, _COLOUR_FILTER, _OPTIONAL = 0, 2, 4, 5, 16
_SIGNATURE = b"\xff\x0a"
_RGB, _GREY, _XYB = 0, 1, 2
_CUSTOM, _UNKNOWN_CURVE, _LINEAR, _SRGB_CURVE = 2, 2, 8, 13
_WHITES: dict[int, Chromaticities] = {1: SRGB_PRIMARIES[:2], 10: (1 / 3, 1 / 3), 11: (0.314, 0.351)}
_P3 = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)
_PRIMARIES: dict[int, Chromaticities] = {1: SRGB_PRIMARIES[2:], 9: REC2020_PRIMARIES[2:], 11: _P3}
_RATIOS = {1: (1, 1), 2: (12, 10), 3: (4, 3), 4: (3, 2), 5: (16, 9), 6: (5, 4), 7: (2, 1)}
_HALF = 16  # bits in a float


@dataclass(frozen=True)
class ExtraChannel:
    kind: int
    premultiplied: bool
    place: slice
    sampling: slice | None
    """The bits that give its depth and resolution, unless those are the default."""


class JxlHeader:
    """`transfer` is a code point of H.273, unless there is a `gamma`. Both and `primaries` yield to a `profile`."""

    def __init__(self, content: bytes) -> None:
        self.codestream = _codestream(content)
        self.orientation, self.is_animated, self.depth, self.is_float = 1, False, 8, False
        self.extra_channels: list[ExtraChannel] = []
        self.is_xyb, self.is_grey, self.knows_colours = True, False, True
        self.primaries: Chromaticities = SRGB_PRIMARIES
        self.transfer, self._has_profile = _SRGB_CURVE, False
        self.gamma: float | None = None

        self._bits = bits = Bits(self.codestream)
        require(bits.read(16) == int.from_bytes(_SIGNATURE, "little"), "its signature")
        self.height, self.width = self._size()
        if not bits.read():  # Each group of fields begins with a bit that says that all have their defaults.
            self._read_description()
        if not bits.read():
            self._skip_transforms()
        self._fields_end = bits.position
        self.profile = read_profile(bits) if self._has_profile else None
        self._frames_start = -(-bits.position // 8)

    def as_linear_floats(self) -> bytes:
        """The codestream of a file in XYB, which then decodes to float32 in linear sRGB."""
        float32 = "1" + _number(0, 2) + _number(8 - 1, 4)
        return self._restated([(self._depth_place, float32)])

    def with_black_as_alpha(self) -> bytes:
        changes, fields = [], self._fields()
        for channel in self.extra_channels:
            if channel.kind in (ALPHA, BLACK):
                sampling = fields[channel.sampling] if channel.sampling else _number(0, 5)
                kind, premultiplied = (ALPHA, "0") if channel.kind == BLACK else (_OPTIONAL, "")
                changes.append((channel.place, "0" + _enum(kind) + sampling + _number(0, 2) + premultiplied))
        return self._restated(changes)

    def _fields(self) -> str:
        size = self._fields_end
        return _number(Bits(self.codestream).read(size), size)

    def _restated(self, changes: list[tuple[slice, str]]) -> bytes:
        """With these fields changed, and linear sRGB in place of the colours and the profile."""
        space = _enum(_GREY) + _enum(1) if self.is_grey else _enum(_RGB) + _enum(1) + _enum(1)
        linear = "00" + space + "0" + _enum(_LINEAR) + _enum(1)
        fields = self._fields()
        for place, new in reversed([*changes, (self._colours_place, linear)]):
            fields = fields[: place.start] + new + fields[place.stop :]
        header = int(fields[::-1], 2).to_bytes(-(-len(fields) // 8), "little")
        return header + memoryview(self.codestream)[self._frames_start :]

    def _size(self, *, of_preview: bool = False) -> tuple[int, int]:
        bits = self._bits
        in_eights = bits.read()

        def side() -> int:
            if of_preview and in_eights:
                return 8 * bits.u32(16, 32, (1, 5), (33, 9))
            if of_preview:
                return bits.u32((1, 6), (65, 8), (321, 10), (1345, 12))
            return 8 * (bits.read(5) + 1) if in_eights else bits.u32((1, 9), (1, 13), (1, 18), (1, 30))

        height, ratio = side(), _RATIOS.get(bits.read(3))
        return height, height * ratio[0] // ratio[1] if ratio else side()

    def _read_description(self) -> None:
        bits = self._bits
        if has_more := bits.read():
            self.orientation = 1 + bits.read(3)
            if bits.read():
                self._size()  # The size at which to show it.
            if bits.read():
                self._size(of_preview=True)
            if bits.read():
                self.is_animated = True
                bits.u32(100, 1000, (1, 10), (1, 30))
                bits.u32(1, 1001, (1, 8), (1, 10))
                bits.u32(0, (0, 3), (0, 16), (0, 32))
                bits.skip(1)
        start = bits.position
        self.depth, self.is_float = self._depth()
        self._depth_place = slice(start, bits.position)
        bits.skip(1)
        self.extra_channels = [self._extra_channel() for _ in range(bits.u32(0, 1, (2, 4), (1, 12)))]
        self.is_xyb = bool(bits.read())
        start = bits.position
        if not bits.read():
            self._read_colours()
        self._colours_place = slice(start, bits.position)
        if has_more and not bits.read():
            bits.skip(3 * _HALF + 1)  # Tone mapping.
        bits.skip(sum([bits.u64() for _ in range(bits.u64().bit_count())]))  # Extensions.

    def _depth(self) -> tuple[int, bool]:
        if not self._bits.read():
            return self._bits.u32(8, 10, 12, (1, 6)), False
        depth = self._bits.u32(32, 16, 24, (1, 6))
        self._bits.skip(4)
        return depth, True

    def _extra_channel(self) -> ExtraChannel:
        bits, start = self._bits, self._bits.position
        if bits.read():
            return ExtraChannel(ALPHA, False, slice(start, bits.position), None)
        kind, sampling_start = bits.enum(), bits.position
        self._depth()
        bits.u32(0, 3, 4, (1, 3))
        sampling = slice(sampling_start, bits.position)
        bits.skip(8 * bits.u32(0, (0, 4), (16, 5), (48, 10)))  # Its name.
        premultiplied = kind == ALPHA and bool(bits.read())
        if kind == SPOT_COLOUR:
            bits.skip(4 * _HALF)
        elif kind == _COLOUR_FILTER:
            bits.u32(1, (0, 2), (3, 4), (19, 8))
        return ExtraChannel(kind, premultiplied, slice(start, bits.position), sampling)

    def _read_colours(self) -> None:
        bits = self._bits
        self._has_profile, space = bool(bits.read()), bits.enum()
        self.is_grey = space == _GREY
        if self._has_profile:
            return
        if space != _XYB:
            white = self._chromaticities(_WHITES, 2)
            self.primaries = white + (_PRIMARIES[1] if self.is_grey else self._chromaticities(_PRIMARIES, 6))
            if bits.read():
                self.gamma = 1e7 / max(1, bits.read(24))
            else:
                self.transfer = bits.enum()
        self.knows_colours = space in (_RGB, _GREY) and self.transfer != _UNKNOWN_CURVE
        bits.enum()  # The rendering intent.

    def _chromaticities(self, named: dict[int, Chromaticities], count: int) -> Chromaticities:
        if (code := self._bits.enum()) != _CUSTOM:
            require(code in named, "its colour space")
            return named[code]
        packed = [self._bits.u32((0, 19), (1 << 19, 19), (1 << 20, 20), (1 << 21, 21)) for _ in range(count)]
        return tuple((value >> 1 ^ -(value & 1)) / 1e6 for value in packed)

    def _skip_transforms(self) -> None:
        bits = self._bits
        if self.is_xyb and not bits.read():
            bits.skip(16 * _HALF)
        bits.skip(sum([weights * _HALF for weights in (15, 55, 210) if bits.read()]))


def _codestream(content: bytes) -> bytes:
    if content.startswith(_SIGNATURE):
        return content
    parts = {}
    for name, body in boxes(memoryview(content)):
        if name == b"jxlc":
            return bytes(body)
        if name == b"jxlp":
            parts[int.from_bytes(body[:4]) & 0x7FFFFFFF] = body[4:]
    return b"".join(parts[index] for index in sorted(parts))


def _number(value: int, bits: int) -> str:
    """Its bits in the order that they are stored."""
    return f"{value:0{bits}b}"[::-1]


def _enum(value: int) -> str:
    return _number(value, 2) if value < 2 else _number(2, 2) + _number(value - 2, 4)
