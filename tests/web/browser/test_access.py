"""The page works by keyboard alone, and at a phone's width."""

import pytest
from PIL import Image
from playwright.sync_api import expect

import metol
from tests.batch.shoots import names_in, write_photo
from tests.tasks.mask.small_models import disc, painted, sam_package
from tests.web.browser.actions import cards, control, keys, press, queue_all, told

pytestmark = pytest.mark.slow

# Tab reaches a group of radio buttons at the checked one.
TAB_STOPS = """() => [...document.querySelectorAll("button, input, select, summary, [tabindex]")].filter((each) =>
    each.checkVisibility() && !each.disabled && each.tabIndex >= 0 && (each.type !== "radio" || each.checked))"""
NOTE_FOCUS = "() => { window.reached = new Set(); addEventListener('focusin', ({ target }) => reached.add(target)); }"
# What scrolls sideways or sticks out of the window. A photo's own labels and the strip are cut off on purpose.
OVERFLOWING = """() => [...document.querySelectorAll("html, body *:not(#divider *, .strip *, .tile .made *)")]
    .filter((each) => {
        const { left, right, width } = each.getBoundingClientRect();
        const scrolls = /auto|scroll/.test(getComputedStyle(each).overflowX) || each.matches("html, button:not(.name)");
        const sticksOut = left < 0 || right > innerWidth + 0.5;
        return width > 0 && (sticksOut || (scrolls && each.scrollWidth > each.clientWidth + 1));
    })
    .map((each) => each.outerHTML.slice(0, 100))"""


def tab_to(page, label):
    for _ in range(50):
        if page.evaluate("(it => it.ariaLabel ?? it.labels?.[0]?.innerText)(document.activeElement)") == label:
            return
        keys(page, "Tab")
    pytest.fail(f"Tab does not lead to {label}")


@pytest.fixture
def photo(shoot, models):
    sam_package(models)
    Image.fromarray(painted(disc(120, 180, 90, 60, 35))).save(shoot / "a.png")


def test_a_whole_job_by_keyboard(page, address, shoot, photo):
    write_photo(shoot / "day/b.png")
    page.goto(address)
    cards(page, "a.png")
    keys(page, "/")
    tab_to(page, "Subfolders")
    keys(page, " ")
    cards(page, "a.png", "day/b.png")
    keys(page, "Escape", "Control+a", "Enter")
    tab_to(page, "Grain")
    keys(page, "PageUp")
    tab_to(page, "Subfolder")
    page.keyboard.type("clean")
    keys(page, "Escape", "q", "Tab", "Control+Enter")
    expect(page.locator(".batch")).to_contain_text("2 of 2 saved")
    keys(page, "r")
    expect(page.locator("#restore-note")).to_contain_text("grain 10%")
    keys(page, "c")
    expect(page.locator("#restore-note")).to_contain_text("computed with")

    keys(page, "m")
    expect(page.get_by_text("Click on what you want to select")).to_be_visible()
    keys(page, "Shift+ArrowLeft", "b", "Shift+ArrowRight", "Shift+ArrowDown", "b", "s")
    told(page, "Saved a_mask.png")
    assert names_in(shoot) == ["a.png", "a_mask.png", "clean/a_denoise.tif", "clean/day/b_denoise.tif", "day/b.png"]


def test_tab_reaches_every_control_and_escape_leaves_it(page, address, photo):
    page.goto(f"{address}#view=restore")
    page.get_by_role("radio", name="Upscale").check()
    control(page, "Denoise first").check()
    page.evaluate(NOTE_FOCUS)
    ready = {
        "p": ".tile",
        "r": "#restore-canvas[aria-busy=false]",
        "m": "#mask-canvas[aria-busy=false]",
        "q": "#run",
        ",": "#providers .tag",
    }
    for key, selector in ready.items():
        keys(page, "Escape", key)
        page.wait_for_selector(selector)
        for _ in range(page.evaluate(f"() => ({TAB_STOPS})().length") + 5):
            keys(page, "Tab")
        assert page.evaluate(f"() => ({TAB_STOPS})().filter(it => !reached.has(it)).map(it => it.outerHTML)") == []
        kinds = "[type=text], [type=search], [type=number], [type=range], select, [role=slider]"
        for field in page.locator(f"main :is({kinds}):visible").all()[::3]:
            field.press("Escape")
            assert page.evaluate("document.activeElement.matches('#grid, main > section:not([hidden])')")
    keys(page, "?", "Escape", "p")
    expect(page.locator("#grid")).to_be_focused()


def test_nothing_overflows_at_390_pixels(page, address, shoot, photo):
    long = "A long name of the kind that an export from another program has"
    metol.denoise_files(write_photo(shoot / f"{long}.png"))
    write_photo(shoot / long / "b.png")
    page.set_viewport_size({"width": 390, "height": 800})

    def fits(selector):
        page.wait_for_selector(selector)
        assert page.evaluate(OVERFLOWING) == []

    page.goto(address)
    control(page, "Progress").select_option("done")
    fits(".tile .tag.good")
    keys(page, "Escape", "r")
    fits("#restore-canvas[aria-busy=false]")
    keys(page, "s", "u")
    control(page, "Denoise first").check()
    fits("#restore-canvas[aria-busy=false]")
    press(page, "Save as a preset…")
    fits("#preset-dialog[open]")
    keys(page, "Escape", "m")
    fits("#mask-canvas[aria-busy=false]")
    queue_all(page, "Upscale 1 photo")
    fits(".batch .tag.good")
    keys(page, ",")
    fits("#providers .tag")
    keys(page, "?")
    fits("#keys[open]")
