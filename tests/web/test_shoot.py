"""How files group into shots, and what the survey learns of them."""

import shutil
import time

from PIL import Image

import metol
from metol.base import cache
from metol.web.shoot import reading, scanning
from tests.batch.shoots import rate, write_photo
from tests.web.conftest import connected, serving
from tests.web.decoders import crashes_on_cursed_ids
from tests.web.helpers import run_batch


def surveyed(client, **view):
    report = client.get("api/folder", params=view).json()
    while report["busy"]:
        time.sleep(0.02)
        report = client.get("api/survey", params=view).json()
    return report


def results_in(client, **view):
    shots = surveyed(client, **view)["shots"]
    return {shot["id"]: sorted(each["id"] + " (stale)" * each["stale"] for each in shot["results"]) for shot in shots}


def test_results_find_their_sources_among_namesakes_and_after_a_move(client, shoot, tmp_path):
    for day in (1, 2, 3):
        write_photo(tmp_path / f"card/day{day}/a.png", seed=day)
    metol.denoise_files([tmp_path / "card/day2/a.png", tmp_path / "card/day1/a.png"], tmp_path / "card/clean")
    metol.upscale_files(tmp_path / "card/clean/a_denoise.tif")
    metol.denoise_files(tmp_path / "card/day3")
    shutil.copytree(tmp_path / "card", shoot, dirs_exist_ok=True)
    expected = {
        "day1/a.png": ["clean/a_denoise_1.tif"],
        "day2/a.png": ["clean/a_denoise.tif", "clean/a_denoise_upscale-2x.tif"],
    }
    assert results_in(client, folder="clean") == expected
    assert results_in(client, deep=True) == expected | {"day3/a.png": ["day3/a_denoise.tif"]}
    write_photo(shoot / "day3/a.png", seed=4)
    assert results_in(client, folder="day3") == {"day3/a.png": ["day3/a_denoise.tif (stale)"]}
    shutil.rmtree(shoot / "clean")
    assert results_in(client, folder="day1") == {"day1/a.png": []}


def test_without_a_stamp_the_name_decides(client, shoot):
    names = ["a.jpg", "a_denoise.tif", "a_denoise_upscale-4x_2.tif", "a_cutout_1.png", "a_1.jpg", "gas_mask.png"]
    for name in names:
        Image.new("RGB", (8, 8)).save(shoot / name)
    assert results_in(client) == {"a.jpg": sorted(names[1:4]), "a_1.jpg": [], "gas_mask.png": []}


def test_a_batch_passes_over_results_whatever_the_page_sends(client, shoot):
    metol.denoise_files(write_photo(shoot / "a.png"), shoot / "renamed.tif")
    assert run_batch(client, "renamed.tif")["counts"] == {"skipped": 1}


def test_a_changed_sidecar_is_read_again_and_a_crash_costs_one_photo(client, shoot, monkeypatch):
    monkeypatch.setattr(reading, "facts_of", crashes_on_cursed_ids)
    write_photo(shoot / "a.jpg", iso=800, rating=1)
    write_photo(shoot / "cursed.jpg", iso=800)
    facts = surveyed(client)["facts"]
    assert (facts["a.jpg"], facts["cursed.jpg"]["iso"]) == ({"iso": 800, "rating": 1, "noise": None}, None)
    rate(shoot / "a_01.jpg", 5)
    assert surveyed(client)["facts"]["a.jpg"]["rating"] == 5


def test_noise_is_measured_once_for_all_launches(client, shoot):
    write_photo(shoot / "a.png", size=(64, 64))
    (shoot / "empty.png").touch()
    facts = surveyed(client, noise=True)["facts"]
    assert facts["a.png"]["noise"] > 20 and facts["empty.png"]["noise"] is None
    with serving(shoot) as address, connected(address) as later:
        assert surveyed(later)["facts"] == facts


def test_the_last_level_is_reported_however_slow_the_disk(client, shoot, monkeypatch):
    write_photo(shoot / "a.png", size=(64, 64))
    monkeypatch.setattr(cache, "store", lambda *entry, **limit: time.sleep(0.5))
    report = client.get("api/folder", params={"noise": True}).json()
    facts = report["facts"]
    while report["busy"]:
        time.sleep(0.02)
        report = client.get("api/survey", params={"noise": True, "since": report["clock"]}).json()
        facts |= report["facts"]
    assert facts["a.png"]["noise"] is not None


def test_subfolders_have_a_limit_and_links_are_not_followed(client, shoot, monkeypatch):
    write_photo(shoot / "day/a.png")
    (shoot / "day/again").symlink_to(shoot)
    assert list(results_in(client, deep=True)) == ["day/a.png"]
    monkeypatch.setattr(scanning, "MOST_FOLDERS", 1)
    assert "more than 1 subfolders" in client.get("api/folder", params={"deep": True}).json()["error"]
    assert list(results_in(client, folder="day")) == ["day/a.png"]
