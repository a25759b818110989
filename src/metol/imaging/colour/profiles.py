"""ICC profiles for files that describe their colours in some other way."""

import struct
from collections.abc import Callable
from functools import cache

import numpy as np

from metol.imaging.photo import Pixels

Chromaticities = tuple[float, ...]
"""x and y of white, red, green and blue."""

_D65 = (0.3127, 0.3290)
_C = (0.310, 0.316)
_D50_XYZ = np.array([0.9642, 1.0, 0.8249])
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])

SRGB_PRIMARIES = (*_D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
REC2020_PRIMARIES = (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046)
_SMPTE_PRIMARIES = (*_D65, 0.630, 0.340, 0.310, 0.595, 0.155, 0.070)
_P3 = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)

# Keyed by the code points of ITU-T H.273, which AVIF, HEIF and PNG share.
_PRIMARIES: dict[int, tuple[str, Chromaticities]] = {
    1: ("sRGB", SRGB_PRIMARIES),
    4: ("Rec. 470 M", (*_C, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08)),
    5: ("Rec. 601 PAL", (*_D65, 0.64, 0.33, 0.29, 0.60, 0.15, 0.06)),
    6: ("Rec. 601 NTSC", _SMPTE_PRIMARIES),
    7: ("SMPTE 240", _SMPTE_PRIMARIES),
    8: ("Generic film", (*_C, 0.681, 0.319, 0.243, 0.692, 0.145, 0.049)),
    9: ("Rec. 2020", REC2020_PRIMARIES),
    11: ("DCI P3", (0.314, 0.351, *_P3)),
    12: ("Display P3", (*_D65, *_P3)),
    22: ("EBU 3213", (*_D65, 0.630, 0.340, 0.295, 0.605, 0.155, 0.077)),
}
_PQ, _HLG = 16, 18
_HDR_WHITE_NITS = 203


def _numbers(*values: float) -> bytes:
    return struct.pack(f">{len(values)}i", *(round(value * 65536) for value in values))


def gamma_tag(gamma: float) -> bytes:
    return b"para" + bytes(8) + _numbers(gamma)


def _power_tag(gamma: float, offset: float, slope: float, knee: float) -> bytes:
    return (
        b"para"
        + struct.pack(">IHH", 0, 3, 0)
        + _numbers(gamma, 1 / (1 + offset), offset / (1 + offset), 1 / slope, knee)
    )


def table_tag(light: Pixels) -> bytes:
    """The curve that gives this light, from 0 to 1, for evenly spaced codes."""
    return b"curv" + struct.pack(f">II{len(light)}H", 0, len(light), *np.rint(light * 65535).astype(int))


def _hdr_tag(nits_of: Callable[[Pixels], Pixels]) -> bytes:
    """A curve ends at 1, so it rolls the highlights off; readers that know HDR follow the `cicp` tag instead."""
    light = nits_of(np.linspace(0, 1, 1024)) / _HDR_WHITE_NITS
    shown = light / (1 + light)
    return table_tag(shown / shown[-1])


def _pq_nits(codes: Pixels) -> Pixels:
    root = codes ** (1 / 78.84375)
    return np.asarray(10000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610))


def _hlg_nits(codes: Pixels) -> Pixels:
    scene = np.where(codes <= 0.5, codes**2 / 3, (np.exp((codes - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return np.asarray(1000 * scene**1.2)


SRGB_TAG = _power_tag(2.4, 0.055, 12.92, 0.04045)


def _transfer(code: int) -> tuple[str, bytes]:
    match code:
        case 1 | 6 | 7 | 11 | 12 | 14 | 15:
            return ", Rec. 709 curve", _power_tag(1 / 0.45, 0.099, 4.5, 0.081)
        case 4 | 5 | 17:
            gamma = {4: 2.2, 5: 2.8, 17: 2.6}[code]
            return f", gamma {gamma}", gamma_tag(gamma)
        case 8:
            return ", linear", gamma_tag(1)
        case 16:
            return ", PQ", _hdr_tag(_pq_nits)
        case 18:
            return ", HLG", _hdr_tag(_hlg_nits)
    return "", SRGB_TAG


def _white(primaries: Chromaticities) -> Pixels:
    x, y = primaries[:2]
    return np.array([x / y, 1, (1 - x - y) / y])


def _adaptation(primaries: Chromaticities) -> Pixels:
    gains = (_BRADFORD @ _D50_XYZ) / (_BRADFORD @ _white(primaries))
    return np.asarray(np.linalg.inv(_BRADFORD) @ np.diag(gains) @ _BRADFORD)


def to_xyz(primaries: Chromaticities) -> Pixels:
    """The matrix from linear RGB to ICC's XYZ, whose white is D50."""
    x, y = np.array(primaries[2::2]), np.array(primaries[3::2])
    directions = np.stack([x, y, 1 - x - y])
    return np.asarray(_adaptation(primaries) @ (directions * np.linalg.solve(directions, _white(primaries))))


def _text_tag(text: str) -> bytes:
    encoded = text.encode("utf-16-be")
    return b"mluc" + struct.pack(">III4sII", 0, 1, 12, b"enUS", len(encoded), 28) + encoded


def make_profile(name: str, primaries: Chromaticities | None, curve: bytes, cicp: bytes | None = None) -> bytes:
    """A version 4 display profile; grey without primaries. Little CMS's would be nameless, and carry today's date."""
    tags = {b"desc": _text_tag(name), b"cprt": _text_tag("Public domain")}
    tags[b"wtpt"] = b"XYZ " + bytes(4) + _numbers(*_D50_XYZ)
    if primaries is None:
        tags[b"kTRC"] = curve
    else:
        tags[b"chad"] = b"sf32" + bytes(4) + _numbers(*_adaptation(primaries).ravel())
        for letter, column in zip((b"r", b"g", b"b"), to_xyz(primaries).T, strict=True):
            tags[letter + b"XYZ"] = b"XYZ " + bytes(4) + _numbers(*column)
            tags[letter + b"TRC"] = curve
        if cicp:
            tags[b"cicp"] = b"cicp" + bytes(4) + cicp

    start = 132 + 12 * len(tags)
    table, body = struct.pack(">I", len(tags)), b""
    for signature, content in tags.items():
        table += struct.pack(">4sII", signature, start + len(body), len(content))
        body += content + bytes(-len(content) % 4)
    space = b"GRAY" if primaries is None else b"RGB "
    header = struct.pack(
        ">I4xI4s4s4s6H4s28x12s48x",
        *(start + len(body), 0x04400000, b"mntr", space, b"XYZ "),
        *(2000, 1, 1, 0, 0, 0),
        *(b"acsp", _numbers(*_D50_XYZ)),
    )
    return header + table + body


@cache
def srgb_profile() -> bytes:
    return make_profile("sRGB", SRGB_PRIMARIES, SRGB_TAG)


def adobe_rgb_profile() -> bytes:
    primaries = (*_D65, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
    return make_profile("Compatible with Adobe RGB (1998)", primaries, gamma_tag(563 / 256))


def is_known_cicp(primaries: int) -> bool:
    return primaries in _PRIMARIES


def cicp_profile(primaries: int, transfer: int, *, grey: bool = False) -> bytes | None:
    """The profile for H.273 code points, or None for sRGB, which also stands in for unknown ones."""
    name, chromaticities = _PRIMARIES.get(primaries, _PRIMARIES[1])
    curve_name, curve = _transfer(transfer)
    if curve == SRGB_TAG and (grey or chromaticities == SRGB_PRIMARIES):
        return None
    cicp = bytes([primaries, transfer, 0, 1]) if transfer in (_PQ, _HLG) and primaries in _PRIMARIES else None
    return make_profile(("Grey" if grey else name) + curve_name, None if grey else chromaticities, curve, cicp)


def described_profile(primaries: Chromaticities, transfer: int, gamma: float | None, *, grey: bool) -> bytes | None:
    """Like `cicp_profile`, for any primaries. A `gamma` takes the place of the code point `transfer`."""
    code = next((code for code, (_, known) in _PRIMARIES.items() if known == primaries), None)
    if code and not gamma:
        return cicp_profile(code, transfer, grey=grey)
    curve_name, curve = (f", gamma {gamma:.3g}", gamma_tag(gamma)) if gamma else _transfer(transfer)
    name = "Grey" if grey else _PRIMARIES[code][0] if code else "RGB"
    return make_profile(name + curve_name, None if grey else primaries, curve)


def cicp_of(profile: bytes) -> bytes | None:
    """The H.273 code points that a profile carries, which is how HDR is told apart."""
    for entry in range(132, min(132 + 12 * int.from_bytes(profile[128:132]), len(profile)), 12):
        if profile[entry : entry + 4] == b"cicp":
            start = int.from_bytes(profile[entry + 4 : entry + 8]) + 8
            return profile[start : start + 2] + b"\0\1"
    return None
