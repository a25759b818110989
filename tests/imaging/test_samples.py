"""Samples mean what the file says."""

import io
import struct

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from metol.errors import PhotoError, UsageError
from metol.imaging.colour.assumed import assumed_profile
from metol.imaging.colour.management import to_srgb
from metol.imaging.containers import png
from metol.imaging.reading import read_photo
from tests.imaging.pictures import INKS, SRGB, difference, encoded, matrix_profile, noise, scene

pillow_heif.register_heif_opener()

RAMP = np.tile(np.arange(256, dtype=np.uint8), (16, 1))


@pytest.mark.parametrize("file_format", ["AVIF", "HEIF"])
@pytest.mark.parametrize(("primaries", "is_adobe"), [(1, False), (2, True)])
def test_the_containers_colours_overrule_stale_exif(saved, file_format, primaries, is_adobe):
    exif = Image.Exif()
    exif[0x8769] = {0xA001: 0xFFFF, 0xA005: {1: "R03"}}
    content = bytearray(encoded(scene(), file_format, exif=exif.tobytes(), save_nclx_profile=True, speed=10))
    struct.pack_into(">HH", content, content.index(b"nclx") + 4, primaries, 13)
    assert (read_photo(saved(content)).profile is not None) == is_adobe


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_a_narrow_range_png_is_expanded_but_not_its_alpha(saved, dtype, channels):
    white = np.iinfo(dtype).max
    codes = np.array([0, 16, 89, 235, 255], dtype) * ((white + 1) // 256)
    content = imagecodecs.png_encode(np.tile(codes[:, None], (2, 1, channels)))
    photo = read_photo(saved(content[:33] + png.chunk(b"cICP", bytes([1, 13, 0, 0])) + content[33:]))
    assert ([0, 0, white // 3, white, white] == photo.pixels[0].T).all()
    assert channels % 2 or (photo.alpha == codes).all()


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "I;16"])
def test_a_narrow_range_heic_is_expanded_once(saved, mode):
    codes = np.tile(np.repeat(np.array([16, 89, 235], np.uint8), 16), (16, 1))
    image = Image.fromarray(codes * np.uint16(256)) if mode == "I;16" else Image.fromarray(codes).convert(mode)
    content = bytearray(encoded(image, "HEIF", quality=-1, save_nclx_profile=True, matrix_coefficients=6))
    content[content.index(b"nclx") + 10] = 0
    pixels = read_photo(saved(content)).pixels
    assert difference(pixels[8, 8::16, 0] / np.iinfo(pixels.dtype).max, np.array([0, 1 / 3, 1])) < 0.005


@pytest.mark.parametrize("file_format", ["JPEG", "TIFF"])
@pytest.mark.parametrize(
    ("inks", "colour"),
    [
        ((0, 0, 0, 0), (255, 255, 255)),
        ((255, 0, 0, 0), (0, 174, 239)),
        ((0, 255, 255, 0), (237, 28, 36)),
        ((0, 0, 0, 128), (147, 149, 152)),
        ((255, 255, 255, 255), (0, 0, 0)),
    ],
)
def test_untagged_cmyk_has_the_colours_of_a_press(saved, file_format, inks, colour):
    photo = read_photo(saved(encoded(Image.new("CMYK", (8, 8), inks), file_format)))
    assert difference(photo.pixels[4, 4], np.array(colour)) < 10


@pytest.mark.parametrize("colours", [1, 3])
def test_a_sample_that_is_not_declared_is_no_alpha(saved, colours):
    pixels, file = noise((8, 8, colours + 1), np.uint16), io.BytesIO()
    tifffile.imwrite(file, pixels, photometric="rgb" if colours == 3 else "minisblack", extrasamples=[2], byteorder="<")
    photo = read_photo(saved(file.getvalue().replace(struct.pack("<HH", 338, 3), struct.pack("<HH", 65000, 3), 1)))
    assert photo.alpha is None
    np.testing.assert_array_equal(photo.pixels, pixels[..., :colours])


@pytest.mark.parametrize(
    "profile",
    [SRGB, *(matrix_profile("rec2020", gamma) for gamma in (1.0, 1.8)), matrix_profile("p3", table=[0, 0.1, 0.7, 1])],
    ids=["sRGB", "linear", "power", "table"],
)
def test_a_grey_file_with_an_rgb_profile_has_its_curve(saved, profile):
    photo = read_photo(saved(encoded(RAMP, "TIFF", icc_profile=profile)))
    assert photo.channels == 1 and (photo.profile is None or photo.profile[16:20] == b"GRAY")
    greys = np.atleast_3d(RAMP / np.float32(255))
    shown = to_srgb(greys, photo.profile, np.float32) if photo.profile else greys
    assert difference(shown[..., 0], to_srgb(np.dstack([greys] * 3), profile, np.float32)[..., 1]) < 2 / 255


@pytest.mark.parametrize("profile", [b"rubbish" * 40, SRGB[:300], INKS], ids=["rubbish", "cut", "CMYK"])
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF"])
def test_a_damaged_profile_fails_the_photo_unless_another_is_stated(saved, capfd, file_format, profile):
    path, adobe = saved(encoded(scene(), file_format, icc_profile=profile)), assumed_profile("adobe-rgb")
    with pytest.raises(PhotoError, match=r"photo.dat: its colour profile is damaged.*--assume-profile"):
        read_photo(path)
    assert read_photo(path, assumed=adobe).profile == adobe
    assert not capfd.readouterr().err


def test_an_assumed_profile_never_overrules_the_file(saved):
    adobe, info = assumed_profile(saved(matrix_profile("adobe", 2.2), "a.icc")), PngImagePlugin.PngInfo()
    info.add(b"sRGB", b"\0")
    assert read_photo(saved(encoded(scene(), "PNG")), assumed=adobe).profile == adobe
    assert read_photo(saved(encoded(scene(), "PNG", icc_profile=SRGB)), assumed=adobe).profile == SRGB
    assert read_photo(saved(encoded(scene(), "PNG", pnginfo=info)), assumed=adobe).profile is None
    for wrong in ("adobe", saved(b"text", "b.icc")):
        with pytest.raises(UsageError, match="profile"):
            assumed_profile(wrong)


@pytest.mark.parametrize(
    ("file_format", "mode", "options", "wanted"),
    [
        ("BMP", "RGB", {}, "RGB"),
        ("BMP", "P", {}, "RGB"),
        ("BMP", "1", {}, "L"),
        ("GIF", "P", {"interlace": True}, "RGB"),
        ("GIF", "P", {"transparency": Image.fromarray(scene()).convert("P").getpixel((0, 0))}, "RGBA"),
    ],
)
def test_bmp_and_gif(saved, caplog, file_format, mode, options, wanted):
    image = Image.fromarray(scene(45, 61)).convert(mode)
    image.info |= options
    photo = read_photo(saved(encoded(image, file_format, **options)))
    samples = photo.pixels if photo.alpha is None else np.dstack([photo.pixels, photo.alpha])
    np.testing.assert_array_equal(samples, np.atleast_3d(image.convert(wanted)))
    assert not caplog.messages


def test_a_bmp_keeps_its_profile(saved):
    profile, rows = matrix_profile("adobe", 2.2), scene()[::-1, :, ::-1].tobytes()
    header = struct.pack("<IiiHH40x4s52xII4x", 124, 64, 48, 1, 24, b"DEBM", 124 + len(rows), len(profile))
    photo = read_photo(saved(b"BM" + struct.pack("<I4xI", 0, 138) + header + rows + profile))
    np.testing.assert_array_equal(photo.pixels, scene())
    assert photo.profile == profile
