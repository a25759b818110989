"""Each view's main path."""

import os

import numpy as np
import pytest
import tifffile
from PIL import Image
from playwright.sync_api import expect

from metol.batch.preview_reader import PreviewReader
from metol.imaging.raw.reading import read_raw
from metol.imaging.raw.rendering import preview
from metol.pipeline.network import Network
from metol.store.install import installing
from metol.store.settings import load_settings
from metol.tasks.preview import PreviewCache
from tests.batch.shoots import names_in, write_photo, write_truncated
from tests.store.samples import files, graph
from tests.tasks.mask.small_models import disc, overlap, painted, sam_package
from tests.tasks.small_models import affine, blur, package
from tests.web.browser.actions import drag, middle_of, on_canvas, open_first, press, show_only_the_result
from tests.web.helpers import HTML_NAME, holding, largest_difference, pixels_of, write_noisy, write_raw

pytestmark = pytest.mark.slow

NOTE_PARSED_ANSWERS = """{
    const { json } = Response.prototype;
    window.parsed = [];
    Response.prototype.json = function () {
        return json.call(this).finally(() => parsed.push(this.url));
    };
}"""
LOSE_ONE_ANSWER = """() => new Promise((lost) => {
    const working = fetch;
    window.fetch = async () => {
        window.fetch = working;
        lost();
        throw new TypeError("the network changed");
    };
})"""


@pytest.mark.parametrize(
    ("name", "write", "result", "read"),
    [
        ("a.jpg", write_noisy, "a_denoise.tif", lambda path: tifffile.imread(path) / 257),
        ("a.dng", write_raw, "a_raw-denoise.dng", lambda path: preview(read_raw(path))),
    ],
    ids=["jpeg", "raw"],
)
def test_compare_change_the_strength_and_save(
    page, address, shoot, network_runs, monkeypatch, name, write, result, read
):
    source = write(shoot / name, orientation=6)
    before = preview(read_raw(source)) if name == "a.dng" else np.rot90(pixels_of(source.read_bytes()), -1)
    open_first(page, address)
    halves = on_canvas(page, "restore")
    assert largest_difference(halves[:, :150], before[:, :150]) <= 1
    assert halves[20:100, 170:280].std(axis=0).mean() < before[20:100, 170:280].std(axis=0).mean() / 2

    grip = middle_of(page, "#divider")
    drag(page, grip, grip - (200, 0))
    full = on_canvas(page, "restore")
    assert largest_difference(full[:, :150], before[:, :150]) > 20
    assert largest_difference(full[:, 150:], halves[:, 150:]) == 0

    with holding(monkeypatch, PreviewCache, "run"):  # The first blend needs no answer from the server.
        page.get_by_role("slider", name="Strength").fill("40")
        assert largest_difference(on_canvas(page, "restore", settled=False), 0.4 * full + 0.6 * before) <= 3
    shown = on_canvas(page, "restore")
    assert len(network_runs) == (2 if name == "a.dng" else 1)

    page.keyboard.press("s")
    expect(page.get_by_text(f"Saved {result}")).to_be_visible()
    assert largest_difference(shown, read(shoot / result)) <= 1


def test_pan_zoom_and_enlarge(page, address, shoot, network_runs):
    source = pixels_of(write_noisy(shoot / "a.jpg", 1400, 2400).read_bytes())
    open_first(page, address)
    show_only_the_result(page)
    height, width = on_canvas(page, "restore").shape[:2]
    assert sum(rows * columns for rows, columns in network_runs) < 1400 * 2400 / 3

    centre = middle_of(page, "#restore-canvas")
    drag(page, centre, centre + np.array([300, 200]))
    shown = on_canvas(page, "restore")
    press(page, "Save")
    expect(page.get_by_text("Saved a_denoise.tif")).to_be_visible()
    top, left = 700 - 200 - height // 2, 1200 - 300 - width // 2
    saved = tifffile.imread(shoot / "a_denoise.tif") / 257
    assert largest_difference(shown, saved[top : top + height, left : left + width]) <= 1  # Patches leave no seams.

    def doubled(picture):
        part = picture[top + height // 4 :, left + width // 4 :][: height // 2, : width // 2]
        return part.repeat(2, axis=0).repeat(2, axis=1)

    page.keyboard.press("+")
    expect(page.get_by_role("status", name="Zoom")).to_have_text("200%")
    assert largest_difference(on_canvas(page, "restore"), doubled(saved)) <= 1
    press(page, "100%")
    page.get_by_role("radio", name="Upscale").check()
    assert largest_difference(on_canvas(page, "restore"), doubled(saved)) <= 1  # It stands in for its source.
    page.get_by_role("combobox", name="Compare").select_option(label="Preview of a.jpg")
    assert largest_difference(on_canvas(page, "restore"), doubled(source)) == 0
    press(page, "Fit")
    expect(page.get_by_text("Zoom in to see the enlargement")).to_be_visible()


def test_a_photo_that_was_read_ahead_opens_without_another_question(page, address, shoot):
    source = pixels_of(write_noisy(shoot / "a.jpg").read_bytes())
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.add_init_script(NOTE_PARSED_ANSWERS)
    page.goto(address)
    page.wait_for_function("() => parsed.some((address) => address.includes('api/prepare'))")
    page.keyboard.press("r")
    expect(page.get_by_text("420 × 300, computed with")).to_be_visible()
    assert largest_difference(on_canvas(page, "restore")[:, :200], source[:, :200]) <= 1
    assert not [url for url in asked if "api/photo?" in url]


def test_click_a_mask(page, address, shoot, models, monkeypatch):
    monkeypatch.setattr("metol.web.routes.settings.install_model", lambda *_, **options: sam_package(models))
    cover = disc(1200, 1800, 900, 600, 300)
    Image.fromarray(painted(cover)).save(shoot / "a.png")
    page.goto(f"{address}#view=mask")
    page.get_by_role("button", name="Install").click()
    expect(page.get_by_text("Click on what you want to select")).to_be_visible()
    plain, centre = on_canvas(page, "mask"), middle_of(page, "#mask-canvas")

    def step(action):
        with page.expect_response(lambda answer: "mask/prompts" in answer.url) as answer:
            action()
        return answer.value.json()

    assert np.allclose(step(lambda: page.mouse.click(*centre))["points"], [[900, 600]], atol=3)
    veiled = on_canvas(page, "mask")
    row, column = len(plain) // 2 + 40, plain.shape[1] // 2
    assert (veiled[row, column] == plain[row, column]).all()
    assert (veiled[10, 10] < plain[10, 10] / 2).all()

    assert len(step(lambda: page.mouse.click(*centre - 200, button="right"))["excluded"]) == 1
    page.keyboard.down("Shift")
    assert len(step(lambda: page.mouse.click(*centre + 200))["excluded"]) == 2
    page.keyboard.up("Shift")
    assert len(step(lambda: page.keyboard.press("Control+z"))["excluded"]) == 1
    assert step(lambda: press(page, "Reset"))["points"] == []
    assert len(step(lambda: press(page, "Undo"))["points"]) == 1
    assert step(lambda: press(page, "Reset"))["points"] == []
    assert largest_difference(on_canvas(page, "mask"), plain) == 0
    reach = 300 * len(plain) / 1200
    assert np.allclose(step(lambda: drag(page, centre + reach, centre - reach))["box"], [600, 300, 1200, 900], atol=4)

    expect(page.get_by_role("button", name="Save mask")).to_be_enabled()
    for _ in range(3):  # A key that is held.
        page.keyboard.down("s")
    page.keyboard.up("s")
    expect(page.get_by_text("Saved a_mask.png")).to_be_visible()
    hard = pixels_of((shoot / "a_mask.png").read_bytes()) / 255
    assert overlap(hard, cover) > 0.98
    page.get_by_role("slider", name="Feather").fill("30")
    press(page, "Save cut-out")
    expect(page.get_by_text("Saved a_cutout.png")).to_be_visible()
    assert names_in(shoot) == ["a.png", "a_cutout.png", "a_mask.png"]
    cutout = pixels_of((shoot / "a_cutout.png").read_bytes())
    assert (cutout[..., :3] == painted(cover))[cutout[..., 3] > 0].all()
    assert cutout[0, 0, 3] == 0 and (cutout[0, 0, :3] != painted(cover)[0, 0]).any()
    assert hard[600, 1215] < 0.02 < cutout[600, 1215, 3] / 255 < 0.5

    page.get_by_role("radio", name="Mask").check()
    with page.expect_response(lambda answer: "mask/region" in answer.url):
        press(page, "100%")
    page.keyboard.press("Shift+ArrowRight")
    assert np.allclose(step(lambda: page.keyboard.press("Enter"))["points"], [[916, 600]])


def test_install_activate_update_and_remove_a_model(page, address, shoot, mirror, models, monkeypatch):
    def publish(version, gain):
        card = {"license": "Sample-1.0"}
        mirror.publish(files("denoise-nind", {"model": graph(gain=gain)}, version=version, model_card=card))

    def shown_brightness():
        page.keyboard.press("r")
        show_only_the_result(page)
        brightness = on_canvas(page, "restore").mean()
        page.keyboard.press(",")
        return brightness

    Image.new("RGB", (64, 48), (200,) * 3).save(shoot / "a.png")
    publish("1.0", 0.5)
    page.goto(f"{address}#view=settings")
    row = page.locator("[data-model=denoise-nind]")
    with holding(monkeypatch, installing.Installer, "_unpack"):
        row.get_by_role("button", name="Install").click()
        expect(row.get_by_role("progressbar")).to_have_attribute("value", "1")
    expect(row).to_contain_text("Version 1.0 · Licence: Sample-1.0")
    row.get_by_role("button", name="Activate").click()
    expect(row.get_by_text("Active", exact=True)).to_be_visible()
    assert shown_brightness() == 100

    publish("2.0", 0.25)
    press(page, "Check for updates")
    row.get_by_role("button", name="Update").click()
    expect(row).to_contain_text("Version 2.0")
    assert shown_brightness() == 50

    row.get_by_role("button", name="Remove").click()
    row.get_by_role("button", name="Really remove").click()
    expect(row.get_by_role("button", name="Install")).to_be_visible()
    assert not (models / "denoise-nind").exists()

    expect(page.locator("#providers .setting", has_text="ONNX Runtime CPU")).to_contain_text("Works")
    page.get_by_label("Compute with").select_option("cpu")
    page.get_by_role("switch", name="Metol is on").uncheck()
    expect(page.locator("#banner")).to_contain_text("switched off")
    page.keyboard.press("r")
    expect(page.get_by_role("heading", name="Metol is switched off")).to_be_visible()
    assert (load_settings().enabled, load_settings().provider) == (False, "cpu")
    page.reload()
    press(page, "Open Settings")
    page.get_by_role("switch", name="Metol is on").check()
    page.keyboard.press("r")
    page.get_by_role("combobox", name="Model", exact=True).select_option("blur")
    expect(page.get_by_text("computed with cpu")).to_be_visible()


def test_cancel_a_batch_and_finish_it(page, address, shoot, monkeypatch):
    write_truncated(shoot / "0.png")
    for number in range(1, 6):
        write_photo(shoot / f"{number}.png", seed=number)
    page.goto(address)
    page.get_by_role("option", name="0.png").click()
    page.get_by_role("option", name="5.png").click(modifiers=["Shift"])
    page.get_by_role("option", name="4.png").click(modifiers=["Control"])
    press(page, "Run as batch…")
    batch = page.locator(".batch").first
    with holding(monkeypatch, Network, "apply", after=2) as arrived:
        press(page, "Denoise 5 photos")
        expect(batch).to_contain_text(" left")
        assert arrived.wait(60)
        press(page, "Cancel")
        expect(batch).to_contain_text("Stopping…")
        page.evaluate(LOSE_ONE_ANSWER)
    expect(batch).to_contain_text("Cancelled")
    expect(batch).to_contain_text("2 of 5 saved · 1 failed")
    expect(batch).to_contain_text("0.png: the file is truncated")
    assert [name for name in names_in(shoot) if not name.endswith(".png")] == ["1_denoise.tif", "2_denoise.tif"]
    press(page, "Denoise 5 photos")
    expect(batch).to_contain_text("2 of 5 saved · 2 skipped · 1 failed")


def test_names_and_metadata_stay_text_in_every_view(page, address, shoot, models):
    markup, broken = "<img src=x onerror=alert(2)>", "<svg onload=alert(3)>.jpg"
    write_photo(shoot / HTML_NAME)
    (shoot / broken).write_text(markup)
    (shoot / markup).mkdir()
    manifest = package(models, name="marked", model=blur()) / "config.json"
    manifest.write_text(manifest.read_text().replace('"name": "marked"', f'"name": "{markup}"'))
    page.goto(address)
    expect(page.get_by_role("option", name=HTML_NAME)).to_be_visible()
    expect(page.get_by_role("option", name=broken)).to_contain_text("Cannot be shown")
    expect(page.get_by_role("button", name=markup)).to_be_visible()
    for key in ("Control+a", "r"):
        page.keyboard.press(key)
    expect(page.locator("#restore-bar")).to_contain_text(HTML_NAME)
    press(page, "Save")
    expect(page.get_by_text(f"Saved {HTML_NAME[:-4]}_denoise.tif")).to_be_visible()
    for key in ("q", "Control+Enter"):
        page.keyboard.press(key)
    expect(page.locator("#batches")).to_contain_text(f"{broken}: not a photo")
    page.keyboard.press(",")
    expect(page.locator("[data-model=marked]")).to_contain_text(markup)
    expect(page.locator("[onerror], [onload], svg")).to_have_count(0)
    unlabelled = "controls => controls.filter(one => !(one.ariaLabel || one.labels.length || one.textContent)).length"
    assert page.locator("button, input, select").evaluate_all(unlabelled) == 0


def test_drop_a_file_into_an_empty_folder(page, address, shoot, tmp_path):
    content = write_photo(tmp_path / "a.png").read_bytes()
    page.goto(address)
    expect(page.get_by_text("up to 512 MiB each")).to_be_visible()
    drop = """([bytes, name]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
    }"""
    page.evaluate(drop, [list(content), HTML_NAME])
    expect(page.get_by_role("option", name=HTML_NAME, selected=True).locator("img")).to_be_visible()
    assert (shoot / HTML_NAME).read_bytes() == content


def test_a_large_folder_reads_only_what_is_on_screen(page, address, shoot, monkeypatch):
    first = write_photo(shoot / "0.jpg")
    for number in range(1, 2000):
        os.link(first, shoot / f"{number}.jpg")
    read, card = set(), PreviewReader.card
    monkeypatch.setattr(PreviewReader, "card", lambda reader, path: read.add(int(path.stem)) or card(reader, path))
    page.goto(address)
    for name, key in (("0.jpg", "End"), ("1999.jpg", "Control+a")):
        expect(page.get_by_title(name, exact=True).locator("img")).to_be_visible()
        expect(page.locator(".tile .picture:empty")).to_have_count(0)
        page.keyboard.press(key)
    expect(page.get_by_text("2,000 selected")).to_be_visible()
    assert not read & set(range(25, 1975))


def test_the_preview_follows_a_graph_that_is_replaced(page, address, shoot, models):
    write_noisy(shoot / "a.jpg")
    page.goto(f"{address}#view=restore&photo=a.jpg")
    expect(page.locator("#restore-note")).to_contain_text("computed with")
    assert on_canvas(page, "restore")[:, -50:].max() > 100
    (models / "blur/model.onnx").write_bytes(affine(0, 0))
    with page.expect_response(lambda answer: "api/after" in answer.url):
        page.evaluate("dispatchEvent(new Event('focus'))")
    assert on_canvas(page, "restore")[:, -50:].max() == 0
