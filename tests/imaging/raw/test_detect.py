import subprocess
import sys

import numpy as np
import pytest
import tifffile

from metol.imaging.raw.detect import is_raw
from metol.imaging.reading import read_photo
from tests.imaging.raw import files
from tests.imaging.raw.files import DIRECTORY, LONG, exposed, jpeg, patches, tiff, write_source
from tests.imaging.raw.makers import write_nef

PICTURE = np.zeros((8, 8, 3), np.uint8)


@pytest.mark.parametrize(
    "header",
    [
        b"II*\0\x10\0\0\0CR\x02\0",
        b"\0\0\0\x18ftypcrx ",
        b"II\x1a\0\0\0HEAPCCDR",
        b"FUJIFILMCCD-RAW ",
        b"IIRO\x08\0\0\0",
        b"MMOR\0\0\0\x08",
        b"IIU\0\x18\0\0\0",
        b"FOVb",
        b"\0MRM",
    ],
)
def test_makers_signatures_count_under_any_name(tmp_path, header):
    (tmp_path / "a.jpg").write_bytes(header + bytes(64))
    assert is_raw(tmp_path / "a.jpg")


@pytest.mark.parametrize("write", [write_source, write_nef])
def test_a_raw_named_tif_is_a_raw(tmp_path, write):
    assert is_raw(write(tmp_path / "a.tif", exposed(patches())))


@pytest.mark.parametrize("name", ["a.tif", "a.NEF", "a"])
def test_developed_photos_are_not_raws_under_any_name(tmp_path, name):
    tifffile.imwrite(tmp_path / name, PICTURE)
    assert not is_raw(tmp_path / name)
    (tmp_path / name).write_bytes(jpeg(PICTURE))
    assert not is_raw(tmp_path / name)


@pytest.mark.parametrize("copied", [{50706: (files.BYTE, (1, 4, 0, 0))}, {330: (DIRECTORY, {262: (LONG, 32803)})}])
def test_a_tiff_that_kept_its_raws_tags_is_still_a_developed_photo(tmp_path, copied):
    (tmp_path / "a.tif").write_bytes(tiff(files.image_tags(PICTURE, 2, PICTURE.tobytes()) | copied))
    assert not is_raw(tmp_path / "a.tif")
    assert np.array_equal(read_photo(tmp_path / "a.tif").pixels, PICTURE)


@pytest.mark.parametrize("content", [b"", b"rubbish", b"II*\0", b"II*\0\xff\xff\xff\x7f"])
def test_the_extension_decides_for_unknown_content(tmp_path, content):
    for name in "a.ARW", "a.tif":
        (tmp_path / name).write_bytes(content)
    assert is_raw(tmp_path / "a.ARW")
    assert not is_raw(tmp_path / "a.tif")


def test_directories_that_form_a_loop_end(tmp_path):
    (tmp_path / "a.tif").write_bytes(tiff({330: (DIRECTORY, {330: (LONG, 8)})}))
    assert not is_raw(tmp_path / "a.tif")


def test_an_ordinary_photo_loads_no_raw_decoder(tmp_path):
    (tmp_path / "a.jpg").write_bytes(jpeg(PICTURE))
    script = "import sys; from metol.imaging.raw.detect import is_raw; is_raw(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.jpg"], text=True).split()
    assert not {"rawpy", "tifffile", "exiv2"} & set(loaded)
