import base64
import signal
import time
from http.client import HTTPConnection
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
import tifffile
from click.testing import CliRunner

from metol.batch import preview_reader
from metol.batch.workers import pipeline
from metol.cli.app import main
from metol.pipeline.network import Network
from metol.store.install import transfer
from metol.store.settings import load_settings
from tests.batch.decoders import crashes_on_cursed
from tests.batch.shoots import names_in, rate, start_metol, write_photo, write_truncated
from tests.store.samples import files
from tests.tasks.denoise.raw.models import write_package
from tests.tasks.small_models import affine, package
from tests.web.decoders import hangs_on_cursed
from tests.web.helpers import holding, pixels_of, run_batch, wait_for_jobs, write_noisy, write_raw


def card_of(client, photo):
    return client.get("api/card", params={"photo": photo}).json()


def test_a_listing_is_in_natural_order_and_leaves_out_what_is_no_photo(client, shoot):
    for name in ("day/b10.jpg", "day/B9.NEF", "day/a.jpg.xmp", "day/.a.jpg", "day/².jpg", "day/more/c.jpg"):
        (shoot / name).parent.mkdir(exist_ok=True)
        (shoot / name).touch()
    listing = client.get("api/folder", params={"folder": "day"}).json()
    assert [photo["name"] for photo in listing["shots"]] == ["B9.NEF", "b10.jpg", "².jpg"]
    assert [folder["id"] for folder in listing["folders"]] == ["day/more"]
    assert listing["trail"] == [{"id": "", "name": "shoot"}, {"id": "day", "name": "day"}]


def test_cards_are_upright_with_iso_and_rating(client, shoot):
    write_noisy(shoot / "a.jpg", orientation=6)
    write_raw(shoot / "b.dng", orientation=6)
    write_photo(shoot / "c.jpg", iso=800, rating=4)
    cards = [card_of(client, name) for name in ("a.jpg", "b.dng", "c.jpg")]
    facts = [(card["raw"], card["iso"], card["rating"]) for card in cards]
    assert facts == [(False, 3200, None), (True, 6400, None), (False, 800, 4)]
    for card in cards[:2]:
        thumbnail = pixels_of(base64.b64decode(card["thumbnail"].partition(",")[2]))
        assert thumbnail.shape[0] == 400 > thumbnail.shape[1]
        assert thumbnail[:50, -50:].mean(axis=(0, 1)).argmax() == 0  # The red patch, turned to the top right.


def test_the_page_outlives_a_decoder_that_dies(client, shoot):
    write_photo(shoot / "a.jpg")
    others = set(psutil.Process().children())
    assert card_of(client, "a.jpg")["thumbnail"]
    for helper in set(psutil.Process().children()) - others:
        helper.kill()
    assert card_of(client, "a.jpg")["problem"].startswith("a.jpg: the decoder crashed")
    assert card_of(client, "a.jpg")["thumbnail"]


def test_a_batch_gives_each_reason_and_does_nothing_twice(client, shoot):
    write_photo(shoot / "a.jpg", iso=3200)
    write_photo(shoot / "bright.jpg", iso=100)
    write_truncated(shoot / "cut.png")
    job = run_batch(client, "a.jpg", "bright.jpg", "gone.jpg", min_iso=800, subfolder="100% clean.v2", format="png")
    assert (job["counts"], job["results"]) == ({"done": 1, "skipped": 1, "failed": 1}, ["100% clean.v2/a_denoise.png"])
    assert [each["reason"] for each in job["problems"]] == [
        "gone.jpg: no such photo",
        "bright.jpg: ISO 100 is below 800",
    ]
    job = run_batch(client, "a.jpg", "cut.png", subfolder="100% clean.v2", format="png")
    assert job["counts"] == {"skipped": 1, "failed": 1}
    assert job["problems"][1]["reason"].startswith("cut.png: ")


def test_a_batch_takes_a_raw_by_its_duplicates_rating_and_carries_that_over(client, shoot):
    write_raw(shoot / "a.dng")
    rate(shoot / "a_01.dng", 4)
    assert run_batch(client, "a.dng", min_rating=4)["counts"] == {"done": 1}
    assert 'Rating="4"' in (shoot / "a_raw-denoise_01.dng.xmp").read_text()


def test_a_batch_shows_its_photos_warnings(client, shoot):
    write_photo(shoot / "a.jpg")
    (shoot / "a.jpg.xmp").write_text("<x:xmpmeta")
    (problem,) = run_batch(client, "a.jpg")["problems"]
    assert problem["status"] == "warning" and problem["reason"].startswith("a.jpg.xmp: ")


@pytest.mark.parametrize("chosen", [{"rawdenoise": "raw-black"}, {"rawdenoise": "raw-black", "denoise": "black"}])
def test_each_kind_of_photo_gets_the_model_chosen_for_it(client, shoot, models, chosen):
    package(models, name="black", model=affine(0))
    write_package(models / "raw-black", gain=0)
    write_photo(shoot / "a.jpg")
    write_raw(shoot / "b.dng")
    run_batch(client, "a.jpg", "b.dng", models=chosen)
    assert (tifffile.imread(shoot / "a_denoise.tif").max() == 0) == ("denoise" in chosen)
    assert client.get("api/photo", params={"photo": "b_raw-denoise.dng"}).json()["denoised"]
    assert b"raw-black" in (shoot / "b_raw-denoise.dng").read_bytes()


def test_a_model_for_raws_is_no_fault_when_the_filter_leaves_no_raw(client, shoot):
    write_photo(shoot / "a.jpg", rating=4)
    write_raw(shoot / "b.dng")
    run_batch(client, "a.jpg", "b.dng", models={"rawdenoise": "raw-blur"}, min_rating=3)
    assert {job["state"] for job in wait_for_jobs(client)} == {"done"}
    assert [name for name in names_in(shoot) if "denoise" in name] == ["a_denoise.tif"]


def test_a_batch_of_one_tries_its_decoder_in_a_helper(client, shoot, monkeypatch):
    monkeypatch.setattr(preview_reader, "read_picture", crashes_on_cursed)
    write_photo(shoot / "cursed.jpg")
    (problem,) = run_batch(client, "cursed.jpg")["problems"]
    assert problem["reason"].startswith("cursed.jpg: the decoder crashed")


def test_switching_off_stops_running_and_waiting_work(client, shoot, monkeypatch):
    write_photo(shoot / "a.jpg")
    with holding(monkeypatch, Network, "apply") as arrived:
        for strength in (50, 60):
            client.post("api/batches", json={"photos": ["a.jpg"], "strength": strength})
        assert arrived.wait(60)
        client.post("api/settings", json={"key": "enabled", "value": False})
    assert [job["state"] for job in wait_for_jobs(client)] == ["cancelled"] * 2
    assert (names_in(shoot), load_settings().enabled) == (["a.jpg"], False)
    assert "switched off" in client.post("api/batches", json={"photos": ["a.jpg"]}).json()["error"]


def test_a_batch_whose_decoder_hangs_can_be_cancelled(client, shoot, monkeypatch):
    monkeypatch.setattr(pipeline, "load", hangs_on_cursed)
    photos = [write_photo(shoot / name).name for name in ("cursed.jpg", "later.jpg")]
    job = client.post("api/batches", json={"photos": photos}).json()
    while not (shoot / "cursed.reached").exists():
        time.sleep(0.01)
    client.post(f"api/jobs/{job['id']}/cancel")
    (ended,) = wait_for_jobs(client)
    assert (ended["state"], ended.get("counts")) == ("cancelled", None)


def test_a_waiting_batch_fails_rather_than_take_a_model_that_was_replaced(client, shoot, models, monkeypatch):
    write_photo(shoot / "a.jpg")
    with holding(monkeypatch, Network, "apply") as arrived:
        for strength in (50, 60):
            client.post("api/batches", json={"photos": ["a.jpg"], "strength": strength})
        assert arrived.wait(60)
        (models / "blur/model.onnx").write_bytes(affine(0))
    assert "blur has been changed or removed" in wait_for_jobs(client)[1]["error"]


def test_a_download_can_fail_be_cancelled_or_be_forbidden(client, mirror, models, monkeypatch):
    install = {"id": "denoise-nind", "action": "install"}
    mirror.publish(files("denoise-nind"), sha256="sha256:" + "0" * 64)
    client.post("api/models", json=install)
    assert "SHA-256" in wait_for_jobs(client, "downloads")[-1]["error"]
    mirror.publish(files("denoise-nind"))
    with holding(monkeypatch, transfer, "_with_retries") as arrived:
        client.post("api/models", json=install)
        assert arrived.wait(60)
        client.post(f"api/jobs/{client.get('api/jobs').json()['downloads'][-1]['id']}/cancel")
    assert wait_for_jobs(client, "downloads")[-1]["state"] == "cancelled"
    client.post("api/settings", json={"key": "downloads", "value": False})
    assert "downloads are off" in client.post("api/models", json=install).json()["error"]
    assert not (models / "denoise-nind").exists()


def test_the_command_prints_its_address_and_stops_quietly(shoot, address):
    with start_metol("ui", write_photo(shoot / "a b.jpg"), "--no-browser", "--provider", "cpu") as process:
        try:
            own_address, _, place = process.stdout.readline().strip().partition("#")
            settings = httpx.get(f"{own_address}api/settings", trust_env=False, timeout=60).json()
            # An upload that never ends is under way when Ctrl-C comes.
            upload = HTTPConnection(urlsplit(own_address).netloc)
            upload.request("PUT", f"{urlsplit(own_address).path}api/upload?name=c.jpg", b"a", {"Content-Length": "2"})
            while len(names_in(shoot)) < 2:
                time.sleep(0.01)
        finally:
            process.send_signal(signal.SIGINT)
        output, errors = process.communicate()
        upload.close()
    assert names_in(shoot) == ["a b.jpg"]
    assert (place, settings["provider"]) == ("view=restore&photo=a%2520b.jpg", "cpu")
    assert urlsplit(own_address).path != urlsplit(address).path
    assert (process.returncode, output, errors.count("\n")) == (0, "", 1)


def test_the_command_explains_a_port_in_use_and_a_missing_extra(shoot, address, monkeypatch):
    result = CliRunner().invoke(main, ["ui", str(shoot), "--no-browser", "--port", str(urlsplit(address).port)])
    assert (result.exit_code, "already in use" in result.stderr) == (1, True)
    monkeypatch.setattr("metol.cli.commands.ui.find_spec", lambda name: None)
    result = CliRunner().invoke(main, ["ui", str(shoot), "--no-browser"])
    assert (result.exit_code, "pip install" in result.stderr) == (1, True)
