import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from metol.tasks.mask.edges import Palette, soft_mask, steadied
from metol.tasks.mask.finish import Finish
from metol.tasks.mask.islands import Parts, without_strays
from metol.tasks.mask.prompts import Prompts
from tests.tasks.mask.small_models import disc, painted

SIDE, CELLS = 768, 48
COVER = disc(SIDE, SIDE, 380, 390, 250)


def coarse(radius=250, shift=0):
    """Logits for a disc, on cells of 16 pixels."""
    rows, columns = (np.mgrid[:CELLS, :CELLS] + 0.5) * SIDE / CELLS - 0.5
    return np.clip((radius - np.hypot(columns - 380 - shift, rows - 390)) / 3, -10, 10).astype(np.float32)


def refined(logits, pixels):
    return soft_mask(steadied(logits), Palette.of(pixels, (CELLS, CELLS)), pixels)


def mean_error(mask, cover):
    """In pixels, along the outline."""
    return np.abs((mask > 0.5) * 1.0 - (cover > 0.5)).sum() / (2 * np.pi * 250)


@pytest.mark.parametrize("noise", [0, 12])
@pytest.mark.parametrize("wrong", [{"shift": 8}, {"radius": 243}, {"radius": 257}])
def test_a_misplaced_outline_moves_to_the_real_edge(wrong, noise):
    logits = coarse(**wrong)
    plain = np.asarray(Image.fromarray(logits).resize((SIDE, SIDE), Image.Resampling.BILINEAR)) > 0
    mask = refined(logits, painted(COVER, noise=noise))
    assert mean_error(plain, COVER) > 4
    assert mean_error(mask, COVER) < 0.3
    assert np.abs(mask - COVER).sum() / (2 * np.pi * 250) < 1
    assert ndimage.label(mask > 0.5)[1] == ndimage.label(mask <= 0.5)[1] == 1


def test_detail_finer_than_a_cell_is_found():
    rows, columns = np.mgrid[:SIDE, :SIDE]
    teeth = disc(SIDE, SIDE, 380, 390, 250 + 5 * np.sin(90 * np.arctan2(rows - 390, columns - 380)))
    assert mean_error(COVER, teeth) > 3
    assert mean_error(refined(coarse(), painted(teeth)), teeth) < 0.5


@pytest.mark.parametrize("noise", [0, 25])
def test_without_an_edge_the_outline_is_smooth(noise):
    mask = refined(coarse(), painted(np.zeros_like(COVER), noise=noise))
    rows, columns = np.nonzero(np.abs(mask - 0.5) < 0.05)
    assert np.ptp(np.hypot(columns - 380, rows - 390)) < 3
    assert np.abs(np.diff(mask)).max() < 0.3


def test_the_same_colour_farther_off_is_left_alone():
    mask = refined(coarse(), painted(np.maximum(COVER, disc(SIDE, SIDE, 710, 390, 40))))
    assert not mask[:, 660:].any()


def test_weak_logits_leave_no_haze():
    logits = np.where(coarse() < -9, np.float32(-0.1), coarse())
    assert not refined(logits, painted(COVER, noise=5))[disc(SIDE, SIDE, 380, 390, 290) == 0].any()


def test_an_object_reaches_the_frame():
    logits = np.pad(np.full((CELLS - 2, CELLS - 2), 6, np.float32), 1, constant_values=-1)
    assert refined(logits, painted(COVER)).min() == 1


@pytest.mark.parametrize("density", [0, 0.2, 0.5, 0.6, 0.9, 1])
def test_parts_agree_with_scipy(density):
    plane = np.random.default_rng(1).random((70, 90)) < density
    labels, count = ndimage.label(plane)
    parts, ours = Parts(plane), np.zeros_like(labels)
    for number in range(len(parts.areas)):
        ours[parts.pixels(np.arange(count) == number)] = number + 1
    assert np.array_equal(ours, labels)
    assert parts.areas.tolist() == np.bincount(labels.ravel())[1:].tolist()


ISLANDS = {"large": (30, 30, 20), "half": (90, 30, 14), "small": (30, 80, 5), "speck": (70, 70, 1)}


@pytest.mark.parametrize(
    ("prompts", "kept"),
    [
        (Prompts(((30, 30),)), "large half"),
        (Prompts(((30, 30),), ((90, 30),)), "large"),
        (Prompts(((30, 30), (70, 70))), "large half speck"),
        (Prompts(((90, 30),)), "large half"),
        (Prompts(((30, 80),)), "small"),
        (Prompts(((110, 90),)), "large half"),
        (Prompts(box=(5, 5, 72, 90)), "large small"),
    ],
)
def test_which_islands_stay(prompts, kept):
    logits = sum(disc(100, 120, *island) for island in ISLANDS.values()) - 0.5
    cleaned = without_strays(logits, prompts)
    assert [name for name, (x, y, _) in ISLANDS.items() if cleaned[y, x] > 0] == kept.split()


def test_pinholes_close_and_real_holes_stay():
    logits = disc(100, 100, 50, 50, 45) - disc(100, 100, 50, 70, 6) - 0.5
    logits[30, [40, 60]] = -1
    cleaned = without_strays(logits, Prompts(((50, 50),), ((60, 30),)))
    assert (cleaned[[30, 30, 70], [40, 60, 50]] > 0).tolist() == [True, False, False]


@pytest.mark.parametrize(("feather", "scale"), [(3, 1), (40, 1), (40, 0.25)])
def test_feather_is_a_gaussian(feather, scale):
    expected = ndimage.gaussian_filter(COVER, feather * scale / 2)
    assert np.abs(Finish(feather).apply(COVER.copy(), scale) - expected).max() < 1e-3


def test_threshold_then_invert():
    ramp = np.array([[0, 0.5, 0.69, 0.71, 1]], np.float32)
    assert Finish(invert=True, threshold=0.7).apply(ramp, 1).tolist() == [[1, 1, 1, 0, 0]]
