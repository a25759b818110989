"""The preview shows what will be saved."""

import time
from contextlib import suppress

import httpx
import numpy as np
import pytest
import tifffile

from metol.errors import Cancelled
from metol.imaging.preview import display_pixels
from metol.imaging.raw.reading import read_raw
from metol.imaging.raw.rendering import preview
from metol.imaging.reading import read_photo
from metol.pipeline.network import Network
from tests.imaging.pictures import matrix_profile
from tests.imaging.raw.files import GRBG, XTRANS
from tests.tasks.denoise.raw.models import write_package
from tests.tasks.mask.small_models import disc, painted, sam_package
from tests.tasks.small_models import affine, package, tile_mean
from tests.web.helpers import fetch_picture, largest_difference, pixels_of, run_batch, write_noisy, write_raw

REGION = {"x": 193, "y": 211, "width": 90, "height": 70}


def part_of(picture, scale=1):
    x, y, width, height = (scale * value for value in REGION.values())
    return picture[y : y + height, x : x + width]


@pytest.mark.parametrize(
    ("model", "look"),
    [("blur", {"strength": 40}), ("blur", {"detail": 60}), ("denoise-metol", {"strength": 70})],
)
def test_a_developed_photo(client, shoot, model, look):
    write_noisy(shoot / "a.jpg", orientation=6)
    shown = fetch_picture(client, "after", photo="a.jpg", **{"model.denoise": model}, **look, **REGION)
    run_batch(client, "a.jpg", models={"denoise": model}, **look)
    assert largest_difference(shown, part_of(tifffile.imread(shoot / "a_denoise.tif")) / 257) <= 1
    assert largest_difference(shown, fetch_picture(client, "before", photo="a.jpg", **REGION)) > 5


def test_a_wide_gamut_photo_is_shown_in_srgb(client, shoot):
    write_noisy(shoot / "a.jpg", icc_profile=matrix_profile("adobe", gamma=2.2))
    shown = fetch_picture(client, "after", photo="a.jpg", **REGION)
    run_batch(client, "a.jpg", format="png")
    assert largest_difference(shown, part_of(display_pixels(read_photo(shoot / "a_denoise.png")))) <= 1
    assert largest_difference(shown, part_of(pixels_of((shoot / "a_denoise.png").read_bytes()))) > 5


@pytest.mark.parametrize(
    ("pattern", "orientation", "model"),
    [(GRBG, 6, "raw-blur"), (XTRANS, 8, "raw-blur"), (None, 1, "raw-blur"), (GRBG, 1, "rawdenoise-metol")],
    ids=["bayer", "x-trans", "linear", "built-in"],
)
def test_a_raw(client, shoot, pattern, orientation, model):
    write_raw(shoot / "a.dng", pattern, orientation, height=540, width=600)
    query = {"photo": "a.dng", "model.rawdenoise": model, **REGION}
    shown = {strength: fetch_picture(client, "after", strength=strength, **query) for strength in (100, 40)}
    assert largest_difference(shown[100], shown[40]) > 5
    for strength, picture in shown.items():
        (name,) = run_batch(client, "a.dng", models={"rawdenoise": model}, strength=strength)["results"]
        errors = np.abs(picture - part_of(preview(read_raw(shoot / name))))
        assert errors.max() <= 1 and errors.mean() < 0.05


@pytest.mark.parametrize(("name", "write", "scale"), [("a.jpg", write_noisy, 4), ("a.dng", write_raw, 2)])
def test_an_enlargement(client, shoot, name, write, scale):
    write(shoot / name)
    shown = fetch_picture(client, "after", photo=name, task="upscale", scale=scale, **REGION)
    run_batch(client, name, task="upscale", scale=scale)
    assert largest_difference(shown, part_of(tifffile.imread(shoot / f"a_upscale-{scale}x.tif"), scale) / 257) <= 1


@pytest.mark.parametrize("size", [250, 1001])
def test_a_part_of_a_delivery_size(client, shoot, size):
    write_noisy(shoot / "a.jpg")
    recipe = {"task": "upscale", "size": size, "sharpen": 50, "strength": 60}
    shown = fetch_picture(client, "after", photo="a.jpg", denoise="true", **recipe, **REGION)
    (name,) = run_batch(client, "a.jpg", denoise=True, **recipe)["results"]
    saved = tifffile.imread(shoot / name) / 257
    top, left = REGION["y"] * len(saved) // 300, REGION["x"] * size // 420
    assert abs(shown.shape[1] - REGION["width"] * size / 420) < 2
    assert largest_difference(shown, saved[top : top + len(shown), left : left + shown.shape[1]]) <= 1


def test_a_close_look_at_a_mask(client, shoot, models):
    sam_package(models)
    tifffile.imwrite(shoot / "a.tif", painted(disc(300, 420, 200, 200, 60)))
    for point in ([200, 200], [20, 20]):
        mask = {"photo": "a.tif", "steps": [{"action": "add", "points": [point]}], "feather": 5}
        shown = pixels_of(client.post("api/mask/region", json=mask | REGION).content)
        name = client.post("api/mask/save", json=mask | {"kind": "mask"}).json()["name"]
        assert largest_difference(shown, part_of(pixels_of((shoot / name).read_bytes()))) == 0
        assert (shown.min(), shown.max()) == (0, 255)


def test_a_preview_that_can_differ_says_so(client, shoot, models):
    package(models, name="global", model=tile_mean())
    write_package(models / "gain-matched", attributes={})
    write_noisy(shoot / "a.jpg")
    write_raw(shoot / "a.dng")
    cases = [("a.jpg", "blur"), ("a.jpg", "global"), ("a.dng", "raw-blur"), ("a.dng", "gain-matched")]
    queries = [{"photo": photo, "model.denoise": model, "model.rawdenoise": model} for photo, model in cases]
    answers = [client.get("api/after", params=query | REGION) for query in queries]
    assert [answer.headers["Metol-Exact"] for answer in answers] == ["yes", "no", "yes", "no"]


def test_only_the_region_is_computed_and_only_once(client, shoot, network_runs):
    write_noisy(shoot / "a.jpg")
    for strength, shrink in ((100, 1), (30, 1), (0, 2)):
        shown = fetch_picture(client, "after", photo="a.jpg", strength=strength, shrink=shrink, **REGION)
    assert network_runs == [(70 + 4, 90 + 4)]
    assert largest_difference(shown, fetch_picture(client, "before", photo="a.jpg", shrink=2, **REGION)) == 0


def test_a_changed_photo_model_or_provider_is_not_served_from_memory(client, shoot, models):
    def ask():
        return client.get("api/after", params={"photo": "a.jpg", **REGION})

    write_noisy(shoot / "a.jpg")
    first = ask()
    write_noisy(shoot / "a.jpg", width=400)
    assert ask().content != first.content
    (models / "blur").rename(models.parent / "old")
    package(models, name="blur", model=affine(0, 0))
    assert pixels_of(ask().content).max() == 0
    for provider in ("cpu", "native"):
        client.post("api/settings", json={"key": "provider", "value": provider})
        assert ask().headers["Metol-Provider"] == provider


def test_a_graph_that_is_replaced_in_its_folder_is_not_served_from_memory(client, shoot, models):
    def revision():
        return next(model["revision"] for model in client.get("api/models").json()["models"] if model["id"] == "blur")

    write_noisy(shoot / "a.jpg")
    assert fetch_picture(client, "after", photo="a.jpg", **REGION).max() > 0
    before = revision()
    assert revision() == before
    (models / "blur/model.onnx").write_bytes(affine(0, 0))
    assert fetch_picture(client, "after", photo="a.jpg", **REGION).max() == 0
    assert revision() != before


def test_reading_ahead_loads_the_model_that_the_preview_will_use(client, shoot, models, monkeypatch):
    package(models, name="black", model=affine(0, 0))
    write_noisy(shoot / "a.jpg", orientation=6)
    query = {"photo": "a.jpg", "model.denoise": "black"}
    facts = client.get("api/prepare", params=query).json()
    assert facts == {"width": 300, "height": 420, "raw": False, "denoised": False}
    monkeypatch.delattr("metol.pipeline.network.Network")
    assert fetch_picture(client, "after", **query, **REGION).max() == 0
    assert client.get("api/prepare", params={"photo": "gone.jpg"}).json() is None


def test_a_preview_stops_when_the_page_hangs_up(client, shoot, monkeypatch):
    stopped, apply = [], Network.apply

    def endless(network, *arguments, progress, **options):
        monkeypatch.setattr(Network, "apply", apply)
        with pytest.raises(Cancelled) as stop:
            while True:
                progress(0.5)
                time.sleep(0.01)
        stopped.append(True)
        raise stop.value

    write_noisy(shoot / "a.jpg")
    fetch_picture(client, "after", photo="a.jpg", **REGION | {"x": 0})
    monkeypatch.setattr(Network, "apply", endless)
    while Network.apply is endless:
        with suppress(httpx.ReadTimeout):
            client.get("api/after", params={"photo": "a.jpg", **REGION}, timeout=httpx.Timeout(60, read=0.2))
    fetch_picture(client, "after", photo="a.jpg", **REGION)
    assert stopped


def test_wrong_requests_are_explained(client, shoot):
    write_noisy(shoot / "a.jpg")
    (shoot / "empty.jpg").touch()
    for change, reason in [
        ({"photo": "empty.jpg"}, "empty.jpg: the file is empty"),
        ({"photo": "gone.jpg"}, "gone.jpg: no such photo"),
        ({"x": 400}, "is not inside"),
        ({"width": 10**6}, "width: "),
        ({"strength": "nan"}, "strength must be a number"),
        ({"detail": "much"}, "detail: must be a number"),
        ({"detail": 101}, "detail must be a number from 0 to 100"),
        ({"task": "upscale", "size": "large"}, "size must be like"),
        ({"task": "depth"}, "has no before and after"),
        ({"task": "mask"}, "task: there is no mask"),
        ({"model.denoise": "repeat"}, "not for denoise"),
        ({"task": "upscale", "scale": 3}, "scale must be 2 or 4"),
    ]:
        answer = client.get("api/after", params={"photo": "a.jpg", **REGION} | change)
        assert answer.is_client_error
        assert reason in answer.json()["error"]
