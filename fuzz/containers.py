"""The segments, chunks, boxes, tags and colour profiles of developed photos, from reading to writing."""

import pillow_heif
import tifffile
from PIL import Image

from fuzz import driver
from metol.imaging.preview import display_pixels
from metol.imaging.raw.detect import is_raw
from metol.imaging.reading import read_photo
from metol.imaging.writing import write_photo
from tests.imaging import libjxl
from tests.imaging.pictures import encoded, matrix_profile, scene


def seeds(folder):
    pillow_heif.register_heif_opener()
    pixels, exif, profile = scene(16, 16), Image.Exif(), matrix_profile("adobe", 2.2)
    exif.update({274: 6, 282: 300.0, 283: 300.0, 271: "Maker"})
    described = {"exif": exif.tobytes(), "icc_profile": profile}
    tifffile.imwrite(folder / "big.tif", pixels, bigtiff=True, iccprofile=profile, compression="zlib", tile=(16, 16))
    formats = ("JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF")
    plain = [encoded(pixels, name) for name in formats]
    plain += [libjxl.encode(pixels, kind, lossless=False) for kind in (None, profile)]
    return [*plain, *(encoded(pixels, name, **described) for name in formats), (folder / "big.tif").read_bytes()]


def check(content, folder):
    path = folder / "photo"
    path.write_bytes(content)
    is_raw(path)
    photo = read_photo(path, max_pixels=10**5)
    if driver.goes_all_the_way(content):
        display_pixels(photo)
        write_photo(folder / "result.tif", photo)


if __name__ == "__main__":
    driver.main("containers", seeds, check, ("metol.imaging",))
