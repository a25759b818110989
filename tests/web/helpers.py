"""Photos for the page, and ways to see what it shows."""

import io
import threading
import time
from contextlib import contextmanager

import numpy as np
from PIL import Image

from tests.imaging.raw.files import RGGB, SHORT, exposed, patches, write_source

HTML_NAME = "<img src=x onerror=alert(1)>.png"


def noisy(height=300, width=420):
    colours = 255 * patches(height, width) ** (1 / 2.2)
    return np.clip(colours + np.random.default_rng(0).normal(0, 25, colours.shape), 0, 255).astype(np.uint8)


def write_noisy(path, height=300, width=420, orientation=1, **options):
    exif = Image.Exif()
    exif[0x112] = orientation
    exif.get_ifd(0x8769)[0x8827] = 3200
    Image.fromarray(noisy(height, width)).save(path, exif=exif, quality=95, **options)
    return path


def write_raw(path, pattern=RGGB, orientation=1, height=300, width=420):
    counts = exposed(patches(height, width), pattern, noise=(0.01, 0.01))
    return write_source(path, counts, pattern, tags={274: (SHORT, orientation)})


def pixels_of(content):
    with Image.open(io.BytesIO(content)) as picture:
        return np.asarray(picture).astype(int)


def fetch_picture(client, route, **query):
    answer = client.get(f"api/{route}", params=query)
    assert answer.status_code == 200, answer.text
    return pixels_of(answer.content)


def wait_for_jobs(client, kind="batches"):
    while True:
        jobs = client.get("api/jobs").json()[kind]
        if all(job["state"] not in ("waiting", "running") for job in jobs):
            return jobs
        time.sleep(0.02)


def run_batch(client, *photos, **options):
    client.post("api/batches", json={"photos": photos, **options}).raise_for_status()
    return wait_for_jobs(client)[-1]


@contextmanager
def holding(monkeypatch, owner, name, *, after=0):
    """Make a function wait until the block ends, once `after` calls have passed. Yields an event for its arrival."""
    function, calls = getattr(owner, name), []
    arrived, released = threading.Event(), threading.Event()

    def held(*arguments, **options):
        calls.append(None)
        if len(calls) > after:
            arrived.set()
            released.wait()
        return function(*arguments, **options)

    monkeypatch.setattr(owner, name, held)
    try:
        yield arrived
    finally:
        released.set()


def largest_difference(one, other):
    assert one.shape == other.shape
    return np.abs(one.astype(float) - other).max()
