"""The page keeps the user's place and choices."""

from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from metol.cli.app import main
from metol.web.redirect import redirect_to
from tests.batch.shoots import names_in, write_photo
from tests.tasks.small_models import affine, package
from tests.web.browser.actions import card, cards, control, enter, keys, press, queue_all, told
from tests.web.conftest import serving

pytestmark = pytest.mark.slow


def test_a_reload_loses_nothing_and_back_stays_within_the_page(page, address, shoot):
    for name in ("a.png", "day/b.png", "day/c.png", "day/d.png", "day/e.jpg"):
        write_photo(shoot / name)
    page.goto(address)
    press(page, "day")
    control(page, "Filter by name").fill("png")
    card(page, "b.png").click()
    card(page, "d.png").click(modifiers=["Control"])
    keys(page, "r")
    control(page, "Strength").fill("35")
    enter(page, "Subfolder", "clean")
    keys(page, "ArrowLeft")
    expect(page.locator("#restore-bar b")).to_have_text("c.png")

    page.reload()
    expect(page.locator("#restore-bar b")).to_have_text("c.png")
    expect(control(page, "Strength")).to_have_value("35")
    expect(control(page, "Subfolder")).to_have_value("clean")
    page.go_back()
    cards(page, "b.png", "c.png", "d.png")
    expect(page.locator(".tile[aria-selected=true] > .name")).to_have_text(["b.png", "d.png"])
    page.go_back()
    cards(page, "a.png")
    page.go_forward()
    cards(page, "b.png", "c.png", "d.png")
    page.go_forward()
    expect(page.locator("#restore-bar b")).to_have_text("c.png")


def test_after_a_restart_the_old_page_says_so_and_the_new_one_goes_on(page, address, shoot):
    page.expected += ["status of 403", "ERR_CONNECTION"]
    write_photo(shoot / "a.png")
    page.goto(f"{address}#view=queue")
    control(page, "Strength").fill("35")
    queue_all(page, "Denoise 1 photo")
    expect(page.locator(".batch")).to_contain_text("Finished")
    address.stop()
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(page.locator("#banner")).to_contain_text("Metol has stopped")
    with serving(shoot, urlsplit(address).port) as restarted:
        page.evaluate("dispatchEvent(new Event('focus'))")
        expect(page.locator("#banner")).to_contain_text("Open the new address")
        page.goto(f"{restarted}#view=restore")
        expect(page.locator("#restore-note")).to_have_text("Denoised with blur, strength 35%.")
        queue_all(page, "Denoise 1 photo")
        expect(page.locator(".batch")).to_contain_text("0 of 1 saved · 1 skipped")
        page.goto("about:blank")
    assert names_in(shoot) == ["a.png", "a_denoise.tif"]


def test_the_page_and_the_command_share_presets(page, address, shoot, models):
    def metol(*arguments):
        result = CliRunner().invoke(main, list(arguments))
        assert result.exit_code == 0, result.output
        return result.output

    package(models, name="half", model=affine(0.5))
    write_photo(shoot / "a.png")
    metol("config", "presets", "save", "Web", "upscale", "--denoise", "--size", "50", "--format", "jpg")
    page.goto(f"{address}#view=restore")
    control(page, "Model").select_option("half")
    control(page, "Grain").fill("20")
    press(page, "Save as a preset…")
    page.keyboard.type("High ISO\n")
    told(page, "Saved the preset High ISO")
    press(page, "Save")
    told(page, "Saved a_denoise.tif")
    assert "a_denoise.tif is up to date" in metol("denoise", str(shoot), "--preset", "high iso")

    control(page, "Preset").select_option("Web")
    expect(control(page, "Size")).to_have_value("50")
    expect(control(page, "Grain")).to_have_value("0")
    press(page, "Save")
    told(page, "Saved a_denoise_upscale-50.jpg")
    assert "is up to date" in metol("upscale", str(shoot / "a.png"), "--preset", "Web")
    press(page, "Save as a preset…")
    press(page, "Remove")
    told(page, "Removed the preset Web")
    assert metol("config", "presets") == "High ISO: denoise --grain 20 --model half\n"


def test_a_browser_follows_the_redirect(browser, address):
    wanted = f"{address}#view=queue&photo=a"
    with redirect_to(wanted) as redirect, browser.new_context() as context:
        page = context.new_page()
        with page.expect_response(address, timeout=60_000) as answer:
            page.goto(redirect, wait_until="commit")
        assert answer.value.status == 200
