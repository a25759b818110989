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
SECONDS_UNTIL = """([action, selector]) => new Promise((done) => {
    const start = performance.now();
    new MutationObserver(() => document.querySelector(selector) && done((performance.now() - start) / 1000))
        .observe(document.body, { subtree: true, childList: true, attributes: true });
    document.querySelector(action).click();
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


def preview_round(browser, photo):
    """Seconds for the first preview, with neither photo nor model loaded; for saving; and for the command."""
    with opened(browser, photo.parent) as (page, *_):
        preview = page.evaluate(SECONDS_UNTIL, ["[data-view=restore]", "#restore-canvas[aria-busy=false]"])
        assert page.inner_text("#restore .zoom") == "100%"
        assert "computed with" in page.inner_text("#restore-note")
        saving = page.evaluate(SECONDS_UNTIL, ["#save", ".toast"])
    (result,) = photo.parent.glob("*denoise.*")
    result.unlink()
    command, _ = run_measured(metol_command("denoise", photo))
    result.unlink()
    return preview, saving, command


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        one, many = Path(scratch, "one"), Path(scratch, "many")
        one.mkdir()
        many.mkdir()
        # Kernels are compiled once for each machine, which is not what this measures.
        run_measured(metol_command("denoise", write_jpeg(Path(scratch, "small.jpg"), 0.3)))
        photo = write_jpeg(one / "photo.jpg", 24)
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        times = [preview_round(browser, photo) for _ in range(rounds)]
        preview, saving, command = map(statistics.median, zip(*times, strict=True))
        print(f"First 100% preview of a 24 MP JPEG: {preview:.2f} s")
        print(f"  Saving all of it from the page: {saving:.2f} s, ratio {preview / saving:.2f}")
        print(f"  `metol denoise` of all of it: {command:.2f} s, ratio {preview / command:.2f}")
        for number in range(FOLDER_SIZE):
            os.link(photo, many / f"{number}.jpg")
        with opened(browser, many) as (_, seconds, read):
            print(f"First screen of {FOLDER_SIZE} such photos: {seconds:.1f} s, with {read} of them read")


if __name__ == "__main__":
    main()
