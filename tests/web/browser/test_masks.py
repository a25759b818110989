"""Masks by a click, by the subject and by depth."""

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import metol
from metol.tasks.mask.model import MaskModel
from metol.web.routes import masks
from tests.batch.shoots import names_in
from tests.tasks.maps.small_models import brightness, rectangle
from tests.tasks.mask.small_models import disc, overlap, painted, sam_package
from tests.tasks.small_models import package
from tests.web.browser.actions import card, control, keys, middle_of, on_canvas, press, told
from tests.web.helpers import holding, pixels_of

pytestmark = pytest.mark.slow

COVER = disc(120, 180, 90, 60, 35)


@pytest.fixture
def photo(shoot, models):
    sam_package(models)
    Image.fromarray(painted(COVER)).save(shoot / "a.png")
    return shoot / "a.png"


def mask_in(path):
    return pixels_of(path.read_bytes()) / 255


def test_each_tab_saves_its_own_mask_once_and_keeps_it_over_a_reload(page, address, shoot, photo):
    other = page.context.new_page()
    for tab, offset in ((page, 0), (other, 220)):
        tab.goto(f"{address}#view=mask")
        expect(tab.get_by_text("Click on what you want to select")).to_be_visible()
        tab.mouse.click(*middle_of(tab, "#mask-canvas") + offset)
        tab.wait_for_selector("#mask-canvas[aria-busy=false]")
    page.reload()
    page.get_by_role("button", name="Save mask").dblclick()
    told(page, "Saved a_mask.png")
    press(other, "Save mask")
    told(other, "Saved a_mask_1.png")
    press(page, "Save mask")
    told(page, "a_mask.png is saved already")
    assert names_in(shoot) == ["a.png", "a_mask.png", "a_mask_1.png"]
    assert overlap(mask_in(shoot / "a_mask.png"), COVER) > 0.95
    assert overlap(mask_in(shoot / "a_mask_1.png"), 1 - COVER) > 0.95


def test_an_early_click_counts_or_is_answered_and_the_wait_can_be_cancelled(page, address, shoot, photo, monkeypatch):
    with holding(monkeypatch, MaskModel, "embed"):
        with holding(monkeypatch, masks, "shown"):
            page.goto(f"{address}#view=mask")
            page.get_by_role("heading", name="Opening a.png…").click()
            told(page, "The photo is still opening")
        expect(page.get_by_text("Studying the photo…")).to_be_visible()
        press(page, "Cancel")
        press(page, "Try again")
        expect(page.get_by_text("Studying the photo…")).to_be_visible()
        page.mouse.click(*middle_of(page, "#mask-canvas"))
    page.wait_for_selector("#mask-canvas[aria-busy=false]")
    keys(page, "s")
    told(page, "Saved a_mask.png")
    assert overlap(mask_in(shoot / "a_mask.png"), COVER) > 0.95


def test_the_subject_in_one_click_with_hair(page, address, shoot, photo):
    page.goto(f"{address}#view=mask")
    press(page, "Select the subject")
    control(page, "Hair and fur at the edge").check()
    page.get_by_role("radio", name="Mask").check()
    shown = on_canvas(page, "mask")[..., 0] / 255
    assert overlap(shown, np.asarray(Image.fromarray(COVER).resize(shown.shape[::-1]))) > 0.9
    press(page, "Save mask")
    told(page, "Saved a_mask.png")
    hair, smooth = (metol.subject_mask(photo, edges=edges) for edges in ("hair", "smooth"))
    assert np.abs(mask_in(shoot / "a_mask.png") - hair).max() < 1 / 255 < np.abs(hair - smooth).max()
    keys(page, "p")
    expect(card(page, "a.png")).to_contain_text("Mask")


def test_a_mask_by_depth(page, address, shoot, models):
    pixels, near = rectangle(120, 180)
    Image.fromarray(pixels).save(shoot / "a.png")
    page.goto(f"{address}#view=mask")
    page.get_by_role("radio", name="Depth").check()
    expect(page.get_by_role("heading", name="Depth needs a model")).to_be_visible()
    package(models, "depth", name="bright", model=brightness(), attributes={"input_sizes": [112]})
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(page.locator("#mask-notice")).to_be_hidden()
    control(page, "To").fill("100")
    control(page, "From").fill("60")
    page.get_by_role("radio", name="Mask").check()
    press(page, "100%")
    shown = on_canvas(page, "mask")[..., 0]
    assert overlap(shown / 255, ~near) > 0.95
    press(page, "Save mask")
    told(page, "Saved a_depth-mask.png")
    assert np.abs(shown - pixels_of((shoot / "a_depth-mask.png").read_bytes()) / 257).max() <= 1
    press(page, "Save depth map")
    told(page, "Saved a_depth.png")
    assert metol.depth_files(shoot / "a.png", range=(0.6, 1)).outcomes[0].status == "skipped"
