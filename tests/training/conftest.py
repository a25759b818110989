import numpy as np
import pytest
from PIL import Image


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A folder with one picture of soft coloured blobs."""
    folder = tmp_path_factory.mktemp("photos")
    blobs = np.random.default_rng(0).integers(256, size=(24, 24, 3), dtype=np.uint8)
    Image.fromarray(blobs).resize((288, 288), Image.Resampling.BICUBIC).save(folder / "blobs.png")
    return folder
