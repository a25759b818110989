"""A batch does what it was queued to do, once, and every wait can be cancelled."""

import pytest
from playwright.sync_api import expect

from metol.pipeline.network import Network
from metol.web.routes import batches, uploads
from tests.batch.shoots import assert_halved, names_in, write_photo
from tests.store.install import release_server
from tests.store.samples import files
from tests.tasks.small_models import affine, package
from tests.web.browser.actions import card, cards, control, drop, enter, keys, press, queue_all, told
from tests.web.helpers import holding

pytestmark = pytest.mark.slow


def test_an_interrupted_batch_is_resumed_after_a_reload_without_duplicates(page, address, shoot, monkeypatch):
    for number in range(3):
        write_photo(shoot / f"{number}.png", seed=number)
    page.goto(f"{address}#view=queue")
    control(page, "Strength").fill("60")
    with holding(monkeypatch, Network, "apply", after=2) as arrived:
        queue_all(page, "Denoise 3 photos")
        assert arrived.wait(60)
        press(page, "Cancel")
        expect(page.locator(".batch")).to_contain_text("Stopping…")
    expect(page.locator(".batch")).to_contain_text("Cancelled")
    done = len(list(shoot.glob("*.tif")))
    assert 0 < done < 3
    page.reload()
    press(page, "Resume")
    expect(page.locator(".batch").first).to_contain_text(f"{3 - done} of 3 saved · {done} skipped")
    expect(page.locator(".batch").first).to_contain_text("Finished")
    queue_all(page, "Denoise 3 photos")
    expect(page.locator(".batch").first).to_contain_text("0 of 3 saved · 3 skipped")
    assert len(names_in(shoot)) == 6


def test_a_waiting_batch_keeps_its_model(page, address, shoot, models, monkeypatch):
    page.expected += ["status of 400"]
    package(models, name="half", model=affine(0.5))
    write_photo(shoot / "a.png")
    page.goto(f"{address}#view=settings")
    row = page.locator("[data-model=half]")
    with holding(monkeypatch, batches, "run_batch"):
        queue_all(page, "Denoise 1 photo")
        expect(page.locator(".batch")).to_contain_text("Running")
        keys(page, ",")
        press(page, "Activate half")
        expect(row.get_by_text("Active", exact=True)).to_be_visible()
        keys(page, "q")
        enter(page, "Subfolder", "second")
        press(page, "Denoise 1 photo")
        expect(page.locator(".batch").first).to_contain_text("Waiting")
        expect(page.locator(".batch .hint").first).to_have_text("half · Into second")
        control(page, "Strength").fill("10")
        keys(page, ",")
        press(page, "Activate blur")
        expect(row.get_by_role("button", name="Activate")).to_be_visible()
        press(page, "Remove half")
        press(page, "Really remove half")
        told(page, "a batch in the queue needs half")
    told(page, "Saved second/a_denoise.tif")
    assert_halved(shoot / "a.png", shoot / "second/a_denoise.tif")


def test_a_double_click_starts_work_once_and_a_save_can_be_cancelled(page, address, shoot, monkeypatch):
    write_photo(shoot / "a.png")
    write_photo(shoot / "b.png")
    page.goto(address)
    card(page, "a.png").click()
    keys(page, "q")
    with holding(monkeypatch, batches, "run_batch"):
        page.locator("#run").dblclick()
        expect(page.locator(".batch")).to_contain_text("Running")
        with page.expect_response(lambda answer: "api/batches" in answer.url):
            keys(page, "Control+Enter")
        keys(page, "r", "ArrowRight")
        page.get_by_role("button", name="Save", exact=True).dblclick()
        expect(page.locator("#save")).to_have_text("Waiting in the queue…")
        press(page, "Cancel")
        expect(page.locator("#save")).to_have_text("Save")
    told(page, "Saved a_denoise.tif")
    expect(page.locator(".batch")).to_have_count(2)
    assert names_in(shoot) == ["a.png", "a_denoise.tif", "b.png"]


def test_waits_for_a_silent_server_and_for_a_copy_can_be_cancelled(page, address, shoot, mirror, models, monkeypatch):
    mirror.publish(files("denoise-nind"))
    page.goto(f"{address}#view=settings")
    row = page.locator("[data-model=denoise-nind]")
    with holding(monkeypatch, release_server._Handler, "do_GET") as arrived:
        row.get_by_role("button", name="Install").click()
        assert arrived.wait(60)
        row.get_by_role("button", name="Cancel").click()
        expect(row.get_by_role("button", name="Install")).to_be_visible()
        press(page, "Check for updates")
        press(page, "Stop checking")
        expect(page.get_by_role("button", name="Check for updates")).to_be_visible()
        assert not (models / "denoise-nind").exists()
    row.get_by_role("button", name="Install").click()
    told(page, "Installed")

    keys(page, "p")
    dropped = [write_photo(shoot.parent / name) for name in ("a.png", "b.png", "c.png")]
    with holding(monkeypatch, uploads, "flush_file", after=1) as arrived:
        drop(page, *dropped)
        assert arrived.wait(60)
        press(page, "Cancel")
        cards(page, "a.png")
    assert "c.png" not in names_in(shoot)
