"""Finding the photos that need work, and adding more."""

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import metol
from metol.web.shoot import reading
from tests.batch.shoots import names_in, rate, write_photo
from tests.web.browser.actions import card, cards, control, drop, press, told
from tests.web.helpers import holding, write_raw

pytestmark = pytest.mark.slow


def write_grey(path, sigma, iso):
    path.parent.mkdir(exist_ok=True)
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x8827] = iso
    pixels = 120 + np.random.default_rng(0).normal(0, sigma, (96, 96, 3))
    Image.fromarray(np.rint(pixels).astype(np.uint8)).save(path, exif=exif.tobytes())
    return path


def test_one_view_of_a_shoot_with_filters_and_orders(page, address, shoot, monkeypatch):
    rate(write_grey(shoot / "a.png", 1, iso=100), -1)
    rate(write_grey(shoot / "day/b.png", 12, iso=1600), 4)
    metol.denoise_files(write_grey(shoot / "day/c.png", 6, iso=12800), shoot / "clean")
    raw = write_raw(shoot / "day/d.dng", height=96, width=144)  # ISO 6400, and the noisiest.
    a, b, c, d = "a.png", "day/b.png", "day/c.png", f"day/{raw.name}"
    page.goto(address)
    cards(page, a)
    control(page, "Subfolders").check()
    cards(page, a, b, c, d)
    for label, value, shown in [
        ("ISO", "3200", (c, d)),
        ("Rating", "4", (b,)),
        ("Rating", "0", (b, c, d)),
        ("Kind", "raw", (d,)),
        ("Progress", "denoise", (a, b, d)),
        ("Progress", "done", (c,)),
    ]:
        control(page, label).select_option(value)
        cards(page, *shown)
        press(page, "Clear filters")
    orders = {"iso": (c, d, b, a), "rating": (b, c, d, a), "kind": (d, a, b, c), "progress": (a, b, d, c)}
    for order, shown in orders.items():
        control(page, "Order").select_option(order)
        cards(page, *shown)

    with holding(monkeypatch, reading, "noise_of") as measuring:
        control(page, "Order").select_option("noise")
        expect(page.get_by_text("4 still to measure")).to_be_visible()
        assert measuring.wait(60)
        control(page, "Filter by name").fill("day/")
        cards(page, b, c, d)
        press(page, "Refresh")
        expect(page.locator(".tile img")).to_have_count(3)
    cards(page, d, b, c)
    control(page, "Noise").select_option("8")
    cards(page, d, b)
    expect(card(page, b)).to_contain_text("ISO 1600 · Noise 1")


def test_drop_photos_with_their_sidecars_and_a_folder(page, address, shoot, tmp_path):
    own = write_photo(shoot / "a.jpg").read_bytes()
    folder = write_photo(tmp_path / "card/a.jpg", seed=1, rating=4).parent
    rate(folder / "a_01.jpg", 2)
    write_photo(folder / "b.png")
    rate(folder / "b", 3)
    rate(folder / "stray", 1)
    page.goto(address)
    cards(page, "a.jpg")
    drop(page, folder)
    told(page, "card is a folder. To open it, run “metol ui” with its path")
    drop(page, *folder.iterdir())
    told(page, "stray.xmp: is a sidecar")
    told(page, "Added 2 photos")
    expect(card(page, "a_1.jpg").get_by_role("img", name="Rated 4 of 5")).to_be_visible()
    expect(card(page, "b.png").get_by_role("img", name="Rated 3 of 5")).to_be_visible()
    expect(page.locator("#banner")).to_be_hidden()
    assert names_in(shoot) == ["a.jpg", "a_1.jpg", "a_1.jpg.xmp", "a_1_01.jpg.xmp", "b.png", "b.xmp"]
    assert (shoot / "a.jpg").read_bytes() == own
