"""Simulated examples must be what their description says, or the models learn the wrong thing."""

from itertools import islice

import numpy as np
import pytest

pytest.importorskip("torch", reason="training needs PyTorch")

import torch

from training import demosaiced, developed, optics, xtrans
from training.pairs import Pair, random_crop
from training.recipes import RECIPES
from training.scenes import Scenes
from training.sensor import Sensor


@pytest.mark.parametrize("name", RECIPES)
def test_source_and_target_show_the_same_scene(name, photos):
    torch.manual_seed(0)
    recipe, random = RECIPES[name], np.random.default_rng(0)
    likeness = []
    for pair in islice(recipe.simulate(Scenes([photos], random)), 20):
        source, target, *_ = random_crop(pair, recipe.side, random)
        assert source.shape == (recipe.channels[0], recipe.side, recipe.side)
        small = [torch.nn.functional.adaptive_avg_pool2d(image, 8).flatten() for image in (source, target)]
        likeness.append(np.corrcoef(*small)[0, 1])
    assert np.median(likeness) > 0.99


@pytest.mark.parametrize("name", ["rgb", "bayer", "xtrans", "linear"])
def test_a_denoiser_is_told_the_noise_that_its_source_has(name, photos, monkeypatch):
    # The recipe lowers a camera's levels on purpose.
    monkeypatch.setattr("training.developed.CAMERA_READING", 1)
    torch.manual_seed(0)
    ratios = []
    for source, target, _, noise in islice(RECIPES[name].simulate(Scenes([photos], np.random.default_rng(0))), 24):
        # Three Haar scales hold these shares of white noise, for one axis of brightness and two of colour.
        shares = torch.outer(torch.tensor([1, 2]) / 3, torch.tensor([48, 12, 4]) / 64).view(-1, 1, 1)
        told = (noise**2 * shares).sum(0) if name == "rgb" else 1 + noise * target.clamp(min=0)
        ratios.append(((source - target).square().mean() / told.mean()).item())
    assert np.median(ratios) == pytest.approx(1, abs=0.25)


def test_crop_of_an_enlarged_target_stays_in_register():
    source = torch.rand(3, 20, 20)
    crop = random_crop(Pair(source, torch.kron(source, torch.ones(1, 4, 4))), 7, np.random.default_rng(0))
    assert torch.equal(crop.target, torch.kron(crop.source, torch.ones(1, 4, 4)))


def test_sensor_noise_has_the_stated_moments():
    frame = Sensor(gain=2e-3, read=5e-3, row=2e-3).capture(np.full((1000, 400), 0.01), np.random.default_rng(0))
    assert frame.mean() == pytest.approx(0.01, rel=0.02)
    assert frame.var(axis=1).mean() == pytest.approx(0.01 * 2e-3 + 5e-3**2, rel=0.02)
    assert frame.mean(axis=1).std() == pytest.approx(2e-3, rel=0.1)


def test_libraw_keeps_each_sites_own_value_even_below_black():
    torch.manual_seed(0)
    mosaic = torch.randn(600, 600) * 0.01
    rgb = demosaiced.libraw_demosaic(mosaic, xtrans.CELL, black=8192, algorithm=2)
    own = rgb.gather(0, torch.from_numpy(np.tile(xtrans.CELL, (100, 100)))[None])[0]
    torch.testing.assert_close(own, mosaic, atol=1e-4, rtol=0)


def test_demosaic_of_a_flat_colour_is_that_colour():
    flat = torch.tensor([0.2, 0.5, 0.9])[:, None, None].expand(3, 16, 16)
    torch.testing.assert_close(optics.demosaic(flat * optics.bayer_mask(16), 0.8), flat)


def test_target_keeps_the_lift_that_clipping_gives_to_black():
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    pairs = [developed.through_camera(torch.zeros(3, developed.SIDE, developed.SIDE), random) for _ in range(10)]
    noisy, clean = (np.mean([pair[index].mean() for pair in pairs]) for index in (0, 1))
    assert noisy > 0.001
    assert clean == pytest.approx(noisy, rel=0.2)
