"""In float32, every platform gives the same pixels to within 1 at 16 bits."""

import os
from pathlib import Path

import numpy as np
import pytest

from tests.ports import shoot


@pytest.mark.parametrize("job", shoot.JOBS)
def test_pixels_agree_with_the_reference(job, tmp_path):
    """$METOL_REFERENCE holds the shoot as Linux on x86-64 did it. Without that, ONNX Runtime is the reference."""
    reference = Path(os.environ.get("METOL_REFERENCE", tmp_path / "reference"))
    if "METOL_REFERENCE" not in os.environ:
        reference.mkdir()
        shoot.write_sources(reference)
        shoot.run(job, reference, reference, provider="cpu")
    shoot.run(job, reference, tmp_path)
    greatest = np.abs(shoot.samples(job, tmp_path) - shoot.samples(job, reference)).max()
    print(f"{job}: the greatest difference is {greatest}")
    assert greatest <= 1
