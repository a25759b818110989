"""What a person does on the page, and sees there."""

import base64

import numpy as np
from playwright.sync_api import expect

from tests.web.helpers import pixels_of


def press(page, label):
    page.get_by_role("button", name=label, exact=True).last.click()


def keys(page, *names):
    for name in names:
        page.keyboard.press(name)


def control(page, label):
    """The one with this label in the view that is shown."""
    return page.get_by_label(label, exact=True).and_(page.locator("input:visible, select:visible"))


def enter(page, label, text):
    control(page, label).fill(text)
    keys(page, "Enter", "Escape")


def told(page, text):
    expect(page.locator(".toast", has_text=text).last).to_be_visible()


def cards(page, *names):
    """Wait until the grid shows just these, in this order."""
    for index, name in enumerate(names):
        expect(page.locator(f"#tile-{index}")).to_have_attribute("title", name)
    expect(page.locator(".tile")).to_have_count(len(names))


def card(page, name):
    return page.get_by_title(name, exact=True).and_(page.locator(".tile"))


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def drop(page, *paths):
    """As from a file manager, so that a folder is one."""
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 300, "y": 300, "data": data})


def middle_of(page, selector):
    box = page.locator(selector).bounding_box()
    return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])


def open_first(page, address):
    page.goto(address)
    page.get_by_role("option").filter(has=page.locator("img")).first.dblclick()


def queue_all(page, label):
    keys(page, "p")
    expect(page.locator(".tile").first).to_be_visible()
    keys(page, "Control+a", "q")
    press(page, label)


def show_only_the_result(page):
    page.get_by_role("slider", name="Before and after").press("Home")
    keys(page, "Escape")


def on_canvas(page, view, *, settled=True):
    """The photo as the view's canvas shows it, without the empty border around it."""
    if settled:
        page.wait_for_selector(f"#{view}-canvas[aria-busy=false]")
    read = "canvas => new Promise(done => requestAnimationFrame(() => done(canvas.toDataURL())))"
    pixels = pixels_of(base64.b64decode(page.locator(f"#{view}-canvas").evaluate(read).partition(",")[2]))
    covered = pixels[..., 3] == 255
    return pixels[covered.any(axis=1)][:, covered.any(axis=0), :3]
