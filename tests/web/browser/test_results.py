"""Results belong to their sources, and what is previewed is what is saved."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from playwright.sync_api import expect

import metol
from metol.imaging.raw.reading import read_raw
from metol.imaging.raw.rendering import preview
from tests.batch.shoots import names_in, write_photo
from tests.tasks.small_models import package, repeats, shows_sigma
from tests.web.browser.actions import (
    card,
    cards,
    control,
    enter,
    keys,
    on_canvas,
    press,
    show_only_the_result,
    told,
)
from tests.web.helpers import largest_difference, pixels_of, write_noisy, write_raw

pytestmark = pytest.mark.slow


def test_a_shot_has_one_card_and_its_saved_results_lie_over_their_sources(page, address, shoot):
    """The command made them, so this server knows no more of them than one that was started again."""
    raw, jpeg = write_raw(shoot / "a.dng", height=96, width=144), write_noisy(shoot / "a.jpg", 90, 120)
    write_photo(shoot / "b.png")
    Image.new("L", (144, 96)).save(shoot / "a_mask.png")
    metol.denoise_files(raw, shoot / "clean", strength=70)
    metol.upscale_files(jpeg, shoot / "print.png")
    metol.denoise_files(jpeg, crop=(30, 20, 60, 40))
    page.goto(address)
    cards(page, "a.dng", "b.png")
    for label in ("RAW+JPEG", "Denoised", "Upscaled", "Mask", "Trial"):
        expect(card(page, "a.dng")).to_contain_text(label)

    card(page, "a.dng").dblclick()
    expect(page.locator("#restore-note")).to_have_text("Denoised with raw-blur, strength 70%.")
    halves = on_canvas(page, "restore")
    assert largest_difference(halves[:, :72], preview(read_raw(raw))[:, :72]) == 0
    assert largest_difference(halves[:, 72:], preview(read_raw(shoot / "clean/a_raw-denoise.dng"))[:, 72:]) == 0
    keys(page, "s")
    told(page, "a_raw-denoise.dng is saved already")

    control(page, "Compare").select_option(label="Saved: a_denoise_trial.tif")
    halves = on_canvas(page, "restore")
    assert largest_difference(halves[:, :30], pixels_of(jpeg.read_bytes())[20:60, 30:60]) == 0
    assert largest_difference(halves[:, 30:], tifffile.imread(shoot / "a_denoise_trial.tif")[:, 30:] / 257) <= 0.51
    control(page, "Compare").select_option(label="Saved: print.png")
    show_only_the_result(page)
    expect(page.get_by_role("status", name="Zoom")).to_have_text("100%")
    assert largest_difference(on_canvas(page, "restore"), pixels_of((shoot / "print.png").read_bytes())) == 0


def test_a_result_is_not_denoised_again(page, address, shoot):
    write_photo(shoot / "a.png")
    metol.denoise_files(write_photo(shoot / "gone.png", seed=1), shoot / "kept.tif")
    (shoot / "gone.png").unlink()
    page.goto(f"{address}#view=restore&photo=a.png&result=")
    for answer in ("Saved a_denoise.tif", "a.png: a_denoise.tif is up to date"):
        expect(page.locator("#save")).to_be_enabled()
        keys(page, "s")
        told(page, answer)
    keys(page, "ArrowRight")
    expect(page.locator("#restore-status")).to_have_text("kept.tif has been denoised already")
    keys(page, "s")
    told(page, "kept.tif has been denoised already")
    assert names_in(shoot) == ["a.png", "a_denoise.tif", "kept.tif"]


def test_select_all_takes_only_sources_and_the_raw_of_a_pair(page, address, shoot):
    for name in ("a.jpg", "a_mask.png", "a_cutout.png", "b.jpg"):
        write_noisy(shoot / name, 48, 48)
    write_raw(shoot / "b.dng", height=48, width=48)
    before = set(names_in(shoot))
    page.goto(address)
    cards(page, "a.jpg", "b.dng")
    press(page, "Select all")
    press(page, "Run as batch…")
    expect(page.locator("#run")).to_have_text("Denoise 2 photos (3 files)")
    control(page, "The raw of a RAW+JPEG pair").check()
    control(page, "Format").select_option("same")
    press(page, "Denoise 2 photos")
    expect(page.locator(".batch")).to_contain_text("2 of 2 saved")
    assert set(names_in(shoot)) - before == {"a_denoise.jpg", "b_raw-denoise.dng"}


def test_grain_and_the_noise_factor_are_previewed_and_saved(page, address, shoot, models):
    package(models, name="told", model=shows_sigma())
    flat = 128 + np.random.default_rng(0).normal(0, 12, (128, 128, 3))
    Image.fromarray(np.rint(flat).astype(np.uint8)).save(shoot / "a.png")
    page.goto(f"{address}#view=restore&result=")
    expect(page.locator("#restore-bar")).to_contain_text("Noise")
    assert float(page.inner_text("#restore-bar .muted").split()[-1]) == pytest.approx(12, rel=0.15)
    control(page, "Model").select_option("told")
    show_only_the_result(page)
    told_level = on_canvas(page, "restore").mean()
    enter(page, "Noise factor", "2")
    assert on_canvas(page, "restore").mean() == pytest.approx(2 * told_level, abs=1)
    control(page, "Grain").fill("40")
    shown = on_canvas(page, "restore")
    assert shown.std() > 2
    press(page, "Save")
    told(page, "Saved a_denoise.tif")
    assert largest_difference(shown, tifffile.imread(shoot / "a_denoise.tif") / 257) <= 1


@pytest.mark.parametrize(("name", "write", "size"), [("a.jpg", write_noisy, 333), ("a.dng", write_raw, 100)])
def test_a_delivery_is_previewed_as_it_is_saved(page, address, shoot, name, write, size):
    write(shoot / name, height=96, width=144)
    page.goto(f"{address}#view=restore")
    page.get_by_role("radio", name="Upscale").check()
    control(page, "Denoise first").check()
    control(page, "Strength").fill("70")
    control(page, "Sharpen").fill("60")
    enter(page, "Size", str(size))
    enter(page, "Pixels per inch", "240")
    expect(page.locator("#restore-note")).to_contain_text(f"{size} × {round(size / 1.5)}")
    show_only_the_result(page)
    shown = on_canvas(page, "restore")
    keys(page, "s")
    told(page, "Saved")
    (result,) = shoot.glob(f"*denoise_upscale-{size}.tif")
    assert largest_difference(shown, tifffile.imread(result) / 257) <= 1
    with tifffile.TiffFile(result) as tiff:
        assert tiff.pages.first.resolution == (240, 240)


def test_only_the_scales_of_the_model_are_offered(page, address, shoot, models):
    package(models, "upscale", name="fourfold", model_x4=repeats(4))
    write_photo(shoot / "a.png")
    page.goto(f"{address}#view=restore")
    page.get_by_role("radio", name="Upscale").check()
    page.get_by_role("radio", name="4×").check()
    page.get_by_role("radio", name="2×").check()
    control(page, "Model").select_option("fourfold")
    expect(page.get_by_role("radio", name="2×")).to_have_count(0)
    expect(page.get_by_role("radio", name="4×")).to_be_checked()
    expect(page.locator("#restore-note")).to_contain_text("128 × 96")
    press(page, "Save")
    told(page, "Saved a_upscale-4x.tif")


def test_what_is_lost_or_refused_in_saving_is_told(page, address, shoot):
    page.expected += ["status of 400", "status of 422"]
    Image.new("RGBA", (32, 24), (200, 0, 0, 100)).save(shoot / "clear.png")
    content = write_noisy(shoot / "damaged.jpg", 96, 96).read_bytes()
    middle = len(content) // 2
    (shoot / "damaged.jpg").write_bytes(content[:middle] + content[middle + 1500 :])
    page.goto(f"{address}#view=restore")
    control(page, "Format").select_option("jpeg")
    enter(page, "Subfolder", "~/Pictures")
    press(page, "Save")
    told(page, "~/Pictures: results stay within the opened folder")
    enter(page, "Subfolder", "")
    press(page, "Save")
    told(page, "JPEG has no transparency")

    keys(page, "ArrowRight")
    expect(page.locator("#restore-notice")).to_contain_text("damaged.jpg: truncated or damaged JPEG")
    expect(page.locator("#save")).to_be_disabled()
    keys(page, "p", " ", "q")
    press(page, "Denoise 1 photo")
    expect(page.locator(".batch").first).to_contain_text("Faileddamaged.jpg: truncated or damaged JPEG")
    assert names_in(shoot) == ["clear.png", "clear_denoise.jpg", "damaged.jpg"]
