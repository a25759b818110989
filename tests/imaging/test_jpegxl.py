"""Our reading of JPEG XL's header, against files that libjxl wrote."""

import random
import sys
from contextlib import suppress

import numpy as np
import pytest

from metol.errors import PhotoError
from metol.imaging.colour.management import to_srgb, to_xyz_values
from metol.imaging.colour.profiles import cicp_of, cicp_profile, srgb_profile
from metol.imaging.containers.jpegxl.bits import Bits
from metol.imaging.containers.jpegxl.entropy import EntropyStream
from metol.imaging.containers.jpegxl.header import JxlHeader
from metol.imaging.reading import read_photo
from tests.imaging.libjxl import ALPHA, BLACK, DEPTH, colours, encode, profile_of
from tests.imaging.pictures import INKS, PRIMARIES, difference, grey_profile, matrix_profile, noise, scene

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only imagecodecs' Linux wheels export libjxl")

RAMP = np.tile(np.arange(256, dtype=np.uint8), (16, 1))
TABLED = matrix_profile("prophoto", table=np.linspace(0, 1, 64) ** 2.5)


@pytest.mark.parametrize("grey", [None, grey_profile(2.6), grey_profile(2.6)[:-4] + b"\0\1\x80\0"], ids=range(3))
def test_a_lossy_jpeg_xl_keeps_its_shadows_and_its_gamut(saved, grey):
    pixels = np.dstack([RAMP] if grey else [RAMP, RAMP // 2, RAMP // 3])
    photo = read_photo(saved(encode(pixels, grey or TABLED, lossless=False)))
    assert np.abs(photo.pixels - pixels.astype(int))[:, 20:].mean() < 1
    assert len(np.unique(photo.pixels[:, 20:60, 0])) > 35
    assert grey or photo.profile == TABLED


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("kinds", [[BLACK], [ALPHA, BLACK], [BLACK, DEPTH, ALPHA]])
def test_a_cmyk_jpeg_xl_keeps_its_black_plate(saved, kinds, dtype):
    inks, alpha = noise((16, 16, 4), dtype), noise((16, 16), dtype, seed=1)
    extra = [(kind, ~inks[..., 3] if kind == BLACK else alpha) for kind in kinds]
    photo = read_photo(saved(encode(~inks[..., :3], INKS, lossless=True, extra=extra)))
    np.testing.assert_array_equal(photo.pixels, to_srgb(inks, INKS, dtype))
    np.testing.assert_array_equal(photo.alpha, alpha if ALPHA in kinds else None)


@pytest.mark.parametrize("seed", range(24))
def test_any_header_gives_its_picture(saved, caplog, seed):
    pick = random.Random(seed).choice
    dtype, grey, lossless = pick([np.uint8, np.uint16, np.float32]), pick([0, 1]), pick([False, True])
    shape, frames, turned = pick([(8, 8), (24, 32), (9, 16), (13, 600), (27, 48)]), pick([1, 1, 2]), pick([0, 1])
    white = 1 if dtype == np.float32 else np.iinfo(dtype).max
    pixels = (scene(*shape) / 255 * white).astype(dtype)[..., 0 if grey else slice(3)]
    alpha, kinds = scene(*shape)[..., 1], pick([[], [ALPHA], [DEPTH], [DEPTH, ALPHA]])
    profile = pick([None, None if grey else TABLED])
    fields = {"orientation": 6 if turned else 1, "container": pick([0, 1]), "frames": frames}
    content = encode(pixels, profile, lossless=lossless, extra=[(kind, alpha) for kind in kinds], **fields)

    photo = read_photo(saved(content))
    assert (photo.pixels.dtype, photo.profile, photo.alpha is not None) == (dtype, profile, ALPHA in kinds)
    error = np.abs(photo.pixels / white - np.rot90(np.atleast_3d(pixels), -turned) / white)
    assert error.max() == 0 if lossless else error.mean() < 0.01
    assert ALPHA not in kinds or difference(photo.alpha / white, np.rot90(alpha, -turned) / 255) < 0.01
    assert ("several frames" in caplog.text, "extra channels" in caplog.text) == (frames > 1, DEPTH in kinds)


def test_premultiplied_alpha_is_divided_out(saved):
    pixels, alpha = np.full((8, 8, 3), 40, np.uint8), np.full((8, 8), 51, np.uint8)
    content = encode(pixels, lossless=True, extra=[(ALPHA, alpha)], premultiplied=1)
    assert (read_photo(saved(content)).pixels == 200).all()


@pytest.mark.parametrize("lossless", [False, True])
@pytest.mark.parametrize(
    "encoding",
    [
        colours(transfer=8),
        colours(primaries=9, transfer=1),
        colours(primaries=11),
        colours(11, 11, 17),
        colours(10, 9),
        colours(2, 2, 65535, points=(0.3457, 0.3585, *PRIMARIES["prophoto"]), gamma=1 / 1.8),
        colours(1, 2, 8, points=(0, 0, 0.713, 0.293, 0.165, 0.830, 0.0001, -0.077)),
    ],
    ids=range(7),
)
def test_described_colours_are_those_of_libjxls_profile(saved, encoding, lossless):
    content = encode(scene(), lossless=lossless, encoding=encoding)
    photo, values = read_photo(saved(content)), noise((99, 3), np.float32)
    assert difference(to_xyz_values(values, photo.profile), to_xyz_values(values, profile_of(content))) < 0.001
    assert np.abs(photo.pixels - scene().astype(int)).mean() < 1


@pytest.mark.parametrize("transfer", [16, 18])
def test_hdr_keeps_its_code_points(saved, transfer):
    content = encode(scene(), lossless=True, encoding=colours(1, 9, transfer))
    assert cicp_of(read_photo(saved(content)).profile) == cicp_of(profile_of(content)) == bytes([9, transfer, 0, 1])


@pytest.mark.parametrize("seed", range(12))
def test_any_profile_is_unpacked_to_its_very_bytes(seed):
    generator = random.Random(seed)
    profile = bytearray([TABLED, INKS, srgb_profile(), cicp_profile(9, 16)][seed % 4])
    letters = generator.randbytes(generator.choice([1, 2, 3, 20, 256]))
    profile += bytes(generator.choices(letters, k=seed // 4 * 2000)) * generator.randrange(1, 4)
    profile[:4], profile[40:44] = len(profile).to_bytes(4), generator.choice([b"APPL", b"MSFT", b"SGI ", b"SUNW"])
    extra = [(BLACK, RAMP)] if seed % 4 == 1 else []
    content = encode(np.dstack([RAMP] * 3), bytes(profile), lossless=True, extra=extra)
    assert JxlHeader(content).profile == profile


def read_tree(bits):
    """The count of leaves in the decision tree that begins a lossless frame."""
    stream, waiting, leaves = EntropyStream(bits, 6), 1, 0
    while waiting and leaves < 1000:
        is_branch = stream.read(1)
        for context in [0] if is_branch else [2, 3, 4, 5]:
            stream.read(context)
        waiting, leaves = waiting + (1 if is_branch else -1), leaves + (not is_branch)
        assert waiting < 1000
    stream.finish()
    return leaves


@pytest.mark.parametrize("seed", range(6))
def test_ans_streams_end_on_their_checksum(seed):
    """libjxl packs profiles with prefix codes, and others need not. It does use ANS for these trees."""
    pixels = scene(64, 96) + noise((64, 96, 3), seed=seed) % (scene(64, 96)[..., ::-1] // (3 + 4 * seed) + 1)
    content, found = encode(pixels, lossless=True), []
    for start in range(8, 24):  # It follows the frame's header and two flags.
        bits = Bits(content[start:])
        bits.skip(2)
        with suppress(ValueError, EOFError, AssertionError):
            found.append(read_tree(bits))
    assert any(10 < leaves < 1000 for leaves in found)


def test_a_damaged_header_is_an_error_or_a_photo(saved):
    content, generator, outcomes = encode(scene(8, 8), TABLED, lossless=False), random.Random(0), set()
    for _ in range(30):
        damaged = bytearray(content)
        damaged[generator.randrange(2, 200)] ^= 1 << generator.randrange(8)
        try:
            outcomes.add(read_photo(saved(damaged), max_pixels=10**5).pixels.shape)
        except PhotoError:
            outcomes.add("refused")
    assert outcomes == {"refused", (8, 8, 3)}


def test_a_jpeg_xl_profile_of_5_mib_is_refused(saved):
    eight_pixels_square, has_profile = "1 00000 100", "0 0 000 1 00 0 0100 00 1"
    five_mib = "11 000000000000 1 00000000 1 10100000 0"
    bits = (eight_pixels_square + has_profile + five_mib).replace(" ", "")
    with pytest.raises(PhotoError, match="profile has more than 4 MiB"):
        read_photo(saved(b"\xff\x0a" + int(bits[::-1], 2).to_bytes(200, "little")))
