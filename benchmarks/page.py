"""How soon the page shows something, in Chromium at 1920×1080: `python -m benchmarks.page`."""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
from PIL import Image
from playwright.sync_api import sync_playwright

from benchmarks.measure import metol_command, run_measured
from benchmarks.photos import write_jpeg

FOLDER_SIZE = 5000
ISOS = (100, 800, 3200, 12800)
GRID_FIGURES = {
    "cards": "First cards",
    "thumbnail": "First thumbnail",
    "screen": "A whole screen of thumbnails",
    "metadata": "Every ISO and rating",
    "filter": "The slowest of ten changes of filter or order",
    "filter while measuring": "The slowest of eight, while noise is measured",
}
# The page times itself, so that the driver's own delays do not count.
SECONDS_UNTIL = """([clicks, selector]) => new Promise((done) => {
    const start = performance.now();
    const afterPaint = () => requestAnimationFrame(() => setTimeout(() => done((performance.now() - start) / 1000)));
    new MutationObserver(() => document.querySelector(selector) && afterPaint())
        .observe(document.body, { subtree: true, childList: true, attributes: true });
    for (const target of clicks) document.querySelector(target).click();
})"""
# Seconds from the start of the navigation until each of these is on screen.
NOTE_FIRST_PAINTS = """{
    const awaited = { cards: ".tile", thumbnail: ".tile img", screen: "#grid:has(img):not(:has(.picture:empty))" };
    window.firstPaints = {};
    new MutationObserver(() => Object.entries(awaited).forEach(([name, selector]) => {
        if (!document.querySelector(selector) || !delete awaited[name]) return;
        requestAnimationFrame(() => setTimeout(() => (firstPaints[name] = performance.now() / 1000)));
    })).observe(document, { subtree: true, childList: true });
}"""
SECONDS_TO_FILTER = """([selector, value]) => new Promise((done, fail) => {
    const [control, start] = [document.querySelector(selector), performance.now()];
    const shown = () => document.querySelector("#photo-count").textContent + document.querySelector("#tile-0")?.title;
    const before = shown();
    control.value = value;
    control.dispatchEvent(new Event(control.matches("select") ? "change" : "input"));
    if (shown() === before) fail(new Error(`${selector} changes nothing`));
    requestAnimationFrame(() => setTimeout(() => done((performance.now() - start) / 1000)));
})"""
FILTERS = [
    *(("[name=iso]", value) for value in ("3200", "")),
    *(("#filter", value) for value in ("7", "")),
    *(("[name=kind]", value) for value in ("raw", "")),
    *(("[name=progress]", value) for value in ("done", "denoise")),
    *(("[name=order]", value) for value in ("iso", "name")),
]
UNTIL_READ_AHEAD = """() => new Promise((done) => {
    new PerformanceObserver((list) => list.getEntries().some(({ name }) => name.includes("api/prepare")) && done())
        .observe({ type: "resource", buffered: true });
})"""


@contextmanager
def opened(browser, folder):
    """A new server and a new page, with its first screen of thumbnails. Also the seconds until the server answered."""
    command, start = metol_command("ui", folder, "--no-browser"), time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            httpx.get(address, trust_env=False, verify=False, timeout=None).raise_for_status()
            launch = time.perf_counter() - start
            with browser.new_context(viewport={"width": 1920, "height": 1080}) as context:
                context.set_default_timeout(0)
                page = context.new_page()
                page.add_init_script(NOTE_FIRST_PAINTS)
                page.goto(address)
                page.wait_for_function("() => firstPaints.screen", polling=200)
                yield page, launch
        finally:
            server.terminate()


def preview_seconds(page, tile):
    clicks = [f"#tile-{tile}", "[data-view=restore]"]
    seconds = page.evaluate(SECONDS_UNTIL, [clicks, "#restore-canvas[aria-busy=false]"])
    assert page.inner_text("#restore .zoom") == "100%"
    assert "computed with" in page.inner_text("#restore-note")
    return seconds


def preview_round(browser, folder):
    """The folder has two photos. The page reads the first ahead, as it does any on which the user rests."""
    seconds = {}
    for tile, name in enumerate(["read ahead", "not yet read"]):
        with opened(browser, folder) as (page, *_):
            page.evaluate(UNTIL_READ_AHEAD)
            seconds[name] = preview_seconds(page, tile)
            if tile:
                seconds["saving"] = page.evaluate(SECONDS_UNTIL, [["#save"], ".toast"])
    seconds["command"], _ = run_measured(metol_command("denoise", folder / "0.jpg"))
    for result in folder.glob("*_denoise.tif"):
        result.unlink()
    return seconds


def folder_of(photos, count):
    """Hard links, which take no room. Each file is still read for itself."""
    folder = photos[0].with_name(str(count))
    folder.mkdir()
    for number in range(count):
        os.link(photos[number % len(photos)], folder / f"{number}.jpg")
    return folder


def with_iso(photo, iso):
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x8827] = iso
    segment, copy = exif.tobytes(), photo.with_name(f"iso-{iso}.jpg")
    copy.write_bytes(b"\xff\xd8\xff\xe1" + (len(segment) + 2).to_bytes(2) + segment + photo.read_bytes()[2:])
    return copy


def grid_round(browser, folder):
    with opened(browser, folder) as (page, launch):
        seconds = {"launch": launch} | page.evaluate("firstPaints")
        page.wait_for_function("() => !document.querySelector('#survey').textContent", polling=200)
        seconds["metadata"] = page.evaluate("performance.now() / 1000")
        seconds["filter"] = max(page.evaluate(SECONDS_TO_FILTER, each) for each in FILTERS)
        page.select_option("[name=order]", "noise")
        page.wait_for_selector("#survey:has-text('to measure')")
        page.wait_for_selector(".facts:has-text('Noise')")
        seconds["filter while measuring"] = max(page.evaluate(SECONDS_TO_FILTER, each) for each in FILTERS[:-2])
        assert "to measure" in page.inner_text("#survey")
    return seconds


def medians(rounds):
    return {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}


def time_previews(browser, photo, rounds):
    # Kernels are compiled once for each machine, which is not what this measures.
    run_measured(metol_command("denoise", write_jpeg(photo.with_name("small.jpg"), 0.3)))
    pair = folder_of([photo], 2)
    seconds = medians([preview_round(browser, pair) for _ in range(rounds)])
    print(f"All of a 24 MP JPEG: `metol denoise` {seconds['command']:.2f} s, Save {seconds['saving']:.2f} s")
    for name in ("read ahead", "not yet read"):
        ratios = f"{seconds[name] / seconds['command']:.2f} and {seconds[name] / seconds['saving']:.2f} of those"
        print(f"First 100% preview, {name}: {seconds[name]:.2f} s, which is {ratios}")


def time_grid(browser, photo, rounds):
    folder = folder_of([with_iso(photo, iso) for iso in ISOS], FOLDER_SIZE)
    seconds = medians([grid_round(browser, folder) for _ in range(rounds)])
    print(f"{FOLDER_SIZE} JPEGs of 24 MP. The command takes {seconds.pop('launch'):.2f} s to serve the page. Then:")
    for name, label in GRID_FIGURES.items():
        print(f"  {label}: {seconds[name]:.3f} s")


def main():
    parts = {"previews": time_previews, "grid": time_grid}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        photo = write_jpeg(Path(scratch, "photo.jpg"), 24)
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for name in [arguments.only] if arguments.only else parts:
            parts[name](browser, photo, arguments.rounds)


if __name__ == "__main__":
    main()
