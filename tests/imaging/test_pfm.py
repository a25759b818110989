import numpy as np
import pytest
from PIL import Image

from metol.errors import PhotoError
from metol.imaging.pfm import read_pfm, write_pfm

PLANE = np.random.default_rng(0).random((3, 5), np.float32)


def test_pillow_agrees_both_ways(tmp_path):
    write_pfm(tmp_path / "ours.pfm", PLANE)
    Image.fromarray(PLANE).save(tmp_path / "theirs.pfm")
    assert np.array_equal(Image.open(tmp_path / "ours.pfm"), PLANE)
    assert np.array_equal(read_pfm(tmp_path / "theirs.pfm"), PLANE)


def test_big_endian(tmp_path):
    (tmp_path / "mask.pfm").write_bytes(b"Pf\n5\n3\n1.0\n" + PLANE[::-1].astype(">f4").tobytes())
    assert np.array_equal(read_pfm(tmp_path / "mask.pfm"), PLANE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read"),
        (b"PF\n1 1\n-1.0\n", "not a grey PFM"),
        (b"Pf\n5 3\n-1.0\nabcd", "cut short"),
        (b"Pf\n900000 900000\n-1.0\n", "over the limit"),
    ],
)
def test_bad_files(tmp_path, content, message):
    if content:
        (tmp_path / "mask.pfm").write_bytes(content)
    with pytest.raises(PhotoError, match=message):
        read_pfm(tmp_path / "mask.pfm")
