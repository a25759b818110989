"""Published models reach their published scores through our code."""

import zipfile

import numpy as np
import pytest

import metol
from benchmarks.published import cc15_gain, ffdnet_on_cbsd68, rlfn_on_set5

pytestmark = pytest.mark.slow


def test_ffdnet_scores_as_in_its_paper(data):
    assert ffdnet_on_cbsd68(data) == pytest.approx(31.21, abs=0.05)


@pytest.mark.parametrize(("scale", "published"), [(2, 38.07), (4, 32.24)])
def test_rlfn_scores_as_in_its_paper(data, scale, published):
    assert rlfn_on_set5(data, scale) >= published - 0.05


def test_the_estimated_noise_level_serves_real_photos(data):
    assert cc15_gain(data, data / "models/denoise-ffdnet.dtmodel") > 3.4


@pytest.mark.parametrize("provider", ["native", "cpu"])
def test_ffdnet_streamed_or_tiled_equals_one_whole_run(data, provider):
    import onnxruntime

    model = data / "models/denoise-ffdnet.dtmodel"
    picture = np.random.default_rng(0).uniform(0.2, 0.5, (64, 1000, 3)).astype(np.float32)
    with zipfile.ZipFile(model) as archive:
        reference = onnxruntime.InferenceSession(archive.read("denoise-ffdnet/model.onnx"))
    inputs = {"input": picture.transpose(2, 0, 1)[None], "sigma": np.full((1, 1, 64, 1000), 20 / 255, np.float32)}
    whole = reference.run(None, inputs)[0][0].transpose(1, 2, 0)
    np.testing.assert_allclose(metol.denoise(picture, model, provider, sigma=20), whole, atol=3e-5)
