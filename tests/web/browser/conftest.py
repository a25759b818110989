import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from metol.batch.workers.isolation import Caller


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    expect.set_options(timeout=120_000)
    with sync_playwright() as driver, driver.chromium.launch(executable_path=chromium) as launched:
        yield launched


@pytest.fixture(autouse=True)
def _without_helper_processes(monkeypatch):
    """They are slow to start, and the tests of the routes cover them."""
    start = Caller.__init__
    monkeypatch.setattr(Caller, "__init__", lambda caller, isolated=False: start(caller, False))


@pytest.fixture
def page(browser, address):
    """A page that must end with nothing in its console, and without having asked for anything from elsewhere.

    A test that provokes a refusal adds its words to `page.expected`.
    """
    complaints, own = [], (address.rsplit("/", 2)[0] + "/", "data:")
    with browser.new_context(viewport={"width": 1100, "height": 700}, reduced_motion="reduce") as context:
        context.set_default_timeout(120_000)
        context.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        context.on("weberror", lambda failure: complaints.append(failure.error.stack))
        context.on("request", lambda asked: asked.url.startswith(own) or complaints.append(asked.url))
        page = context.new_page()
        page.expected = []
        yield page
        assert [each for each in complaints if not any(words in each for words in page.expected)] == []
