"""The measured noise of developed photos, against the noise that was put in."""

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage import data as samples

from benchmarks.model_quality import as_jpeg, middle_crops
from metol.imaging.noise.developed import measure_noise
from metol.imaging.noise.levels import BRIGHTNESSES, PhotoNoise, band_powers, blocks_of

MIDTONES = slice(3, 6)


def saved(values):
    return np.float32(np.rint(np.clip(values, 0, 1) * 255) / 255)


def white(shape, sigma):
    return np.random.default_rng(0).normal(0, sigma / 255, shape)


@pytest.mark.parametrize("sigma", [5, 12, 25])
def test_white_noise_has_its_level_in_every_band(sigma):
    photo = samples.astronaut() / 255
    levels = measure_noise(saved(photo + white(photo.shape, sigma))).levels[MIDTONES] * 255
    assert levels == pytest.approx(sigma, rel=0.2)
    assert levels.mean() == pytest.approx(sigma, rel=0.1)


def test_grey_grain_is_coarse_and_has_no_colour():
    grain = gaussian_filter(white((512, 512), 25), 0.8)[..., None].repeat(3, axis=2)
    truth = np.sqrt(band_powers(blocks_of(np.float32(grain))).mean(axis=0))
    levels = measure_noise(saved(samples.camera()[..., None] / 255 + grain)).levels[MIDTONES].mean(axis=0)
    assert levels[:3] == pytest.approx(truth[:3], rel=0.2)
    assert levels[3:].max() < 1 / 255


def test_noise_that_falls_with_brightness_is_followed():
    ramp = np.broadcast_to(np.linspace(0.1, 0.9, 512)[None, :, None], (256, 512, 3))
    noise = gaussian_filter(white(ramp.shape, 30), (0.7, 0.7, 0)) * (1.1 - ramp)
    levels = measure_noise(saved(ramp + noise)).levels.mean(axis=1)
    assert levels[2] > 1.7 * levels[6]


def test_a_plain_border_and_hidden_pixels_do_not_count():
    noisy = saved(0.5 + white((256, 256, 3), 10))
    framed, alpha = np.pad(noisy, ((64, 64), (64, 64), (0, 0)), constant_values=0.5), np.ones((384, 384))
    framed[:64], alpha[:64] = np.linspace(0.4, 0.6, 384)[:, None], 0
    assert measure_noise(framed, alpha).levels == pytest.approx(measure_noise(noisy).levels, abs=1e-5)


@pytest.mark.parametrize("picture", [np.full((64, 64, 3), 0.3), white((9, 300, 3), 20) + 0.5])
def test_a_blank_or_tiny_picture_has_none(picture):
    assert not measure_noise(saved(picture)).levels.any()


def test_planes_give_each_pixel_the_level_of_its_brightness():
    noise = PhotoNoise(np.float32(np.outer(BRIGHTNESSES, np.arange(1, 7))))
    rows = np.float32(np.random.default_rng(0).uniform(0.05, 0.95, (5, 7, 3)))
    assert noise.planes(rows) == pytest.approx(rows.mean(axis=2, keepdims=True) * np.arange(1, 7), abs=6 / 255)


def test_noise_shows_through_hard_compression_of_small_photos(data):
    photos = [np.asarray(Image.fromarray(crop).reduce(3)) / 255 for crop in middle_crops("cid22-check", 480)]

    def median_level(sigma):
        jpegs = (as_jpeg(np.uint8(saved(photo + white(photo.shape, sigma)) * 255), 70) for photo in photos)
        return np.median([measure_noise(saved(jpeg / 255)).levels[MIDTONES, :3].mean() * 255 for jpeg in jpegs])

    assert median_level(0) < 2
    assert 4 < median_level(6) < 9
