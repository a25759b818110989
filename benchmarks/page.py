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

from playwright.sync_api import sync_playwright

from benchmarks.measure import metol_command, run_measured
from benchmarks.photos import write_jpeg

FOLDER_SIZE = 2000
# The page times itself, so that the driver's own delays do not count.
SECONDS_UNTIL = """([clicks, selector]) => new Promise((done) => {
    const start = performance.now();
    const afterPaint = () => requestAnimationFrame(() => setTimeout(() => done((performance.now() - start) / 1000)));
    new MutationObserver(() => document.querySelector(selector) && afterPaint())
        .observe(document.body, { subtree: true, childList: true, attributes: true });
    for (const target of clicks) document.querySelector(target).click();
})"""
UNTIL_READ_AHEAD = """() => new Promise((done) => {
    new PerformanceObserver((list) => list.getEntries().some(({ name }) => name.includes("api/prepare")) && done())
        .observe({ type: "resource", buffered: true });
})"""


@contextmanager
def opened(browser, folder):
    """A new server and a new page, with its first screen of thumbnails. Also the seconds and the photos that took."""
    command = metol_command("ui", folder, "--no-browser")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            with browser.new_context(viewport={"width": 1920, "height": 1080}) as context:
                page, read = context.new_page(), []
                page.on("request", lambda request: "api/card" in request.url and read.append(request.url))
                start = time.perf_counter()
                page.goto(address)
                page.wait_for_selector("#grid:has(img):not(:has(.picture:empty))", timeout=0)
                yield page, time.perf_counter() - start, len(read)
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


def folder_of(photo, count):
    folder = photo.with_name(str(count))
    folder.mkdir()
    for number in range(count):
        os.link(photo, folder / f"{number}.jpg")
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        # Kernels are compiled once for each machine, which is not what this measures.
        run_measured(metol_command("denoise", write_jpeg(Path(scratch, "small.jpg"), 0.3)))
        photo = write_jpeg(Path(scratch, "photo.jpg"), 24)
        browser, pair = driver.chromium.launch(executable_path=shutil.which("chromium")), folder_of(photo, 2)
        times = [preview_round(browser, pair) for _ in range(rounds)]
        seconds = {name: statistics.median(each[name] for each in times) for name in times[0]}
        print(f"All of a 24 MP JPEG: `metol denoise` {seconds['command']:.2f} s, Save {seconds['saving']:.2f} s")
        for name in ("read ahead", "not yet read"):
            ratios = f"{seconds[name] / seconds['command']:.2f} and {seconds[name] / seconds['saving']:.2f} of those"
            print(f"First 100% preview, {name}: {seconds[name]:.2f} s, which is {ratios}")
        with opened(browser, folder_of(photo, FOLDER_SIZE)) as (_, elapsed, read):
            print(f"First screen of {FOLDER_SIZE} such photos: {elapsed:.1f} s from launch, with {read} of them read")


if __name__ == "__main__":
    main()
