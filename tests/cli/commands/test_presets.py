"""Presets, on the command line and in their file."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image

from metol.cli.app import main
from metol.imaging.metadata.extraction import read_summary
from tests.batch.shoots import assert_halved, write_photo
from tests.tasks.small_models import affine, package, repeats

STORED = Path(__file__).parents[2] / "stored"


def metol(line, status=0):
    result = CliRunner().invoke(main, line)
    assert result.exit_code == status, result.output
    return result.stdout if status == 0 else result.stderr


@pytest.fixture(autouse=True)
def folder(tmp_path, home, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (home / "models").mkdir(parents=True)
    package(home / "models", name="half", model=affine(0.5))
    package(home / "models", "upscale", name="repeat", model_x2=repeats(2))
    write_photo(tmp_path / "a.png")


def test_a_preset_brings_its_model_and_given_options_come_first():
    metol("config presets save Night denoise --grain 30 --strength 80 --model half")
    target = json.loads(metol("denoise a.png --preset night --grain 0 --strength 100 --json"))["photos"][0]["target"]
    assert_halved("a.png", target)
    record = read_summary(metol("denoise a.png --preset Night --strength 50").strip()).record
    assert (record["Model"], record["Grain"], record["Strength"]) == ("half", "30", "50")


def test_an_option_sets_aside_what_it_cannot_go_with():
    metol("config presets save web upscale --size 50 --format jpg --quality 80 --prefer-raw --model repeat")
    assert metol("upscale a.png --preset web") == "a_upscale-50.jpg\n"
    assert metol("upscale a.png --preset web --scale 2 --only photos -o b.png") == "b.png\n"
    with Image.open("b.png") as picture:
        assert picture.size == (64, 48)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("denoise a.png --preset nigth", 'there is no preset "nigth"; there are "night"'),
        ("upscale a.png --preset night", "is for `metol denoise`"),
        ("config presets save x denoise --mask a.png", "a preset cannot hold --mask"),
        ("config presets save x denoise --grain 101", "from 0 to 100"),
        ("config presets save x denoise --quality 80", "TIFF is lossless"),
        ("config presets save x denoise --model repeat", "not a model that this preset would use"),
        ("config presets save x upscale --grain 10", "only with --denoise"),
        ("config presets save x upscale --size 10 --scale 2", "not both"),
        ("config presets save x mask", "denoise or upscale"),
        ("config presets save ' ' denoise", "from 1 to 60"),
        ("config presets remove x", "there is no preset"),
    ],
)
def test_wrong_usage_changes_nothing(line, reason):
    metol("config presets save night denoise")
    assert reason in metol(line, status=2)
    assert metol("config presets") == "night: denoise\n"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("[presets.x", "not valid TOML"),
        ("version = 2", "version 2 is not known"),
        ("presets = 1", "must be a table"),
        ("[presets.x]\ntask = 'denoise'\ngrian = 1", 'cannot hold "grian"'),
        ("[presets.x]\ntask = 'denoise'\ngrain = [1]", "grain: must be a number"),
        ("[presets.x]\ntask = 'denoise'\nmin_iso = 'high'", "min_iso must be a whole number"),
        ("[presets.x]\ntask = 'denoise'\nmodels.denoise = '../m'", "not paths"),
    ],
)
def test_a_mistyped_file_is_named_and_stops_nothing_else(home, text, reason):
    (home / "presets.toml").write_text(text)
    problem = metol("denoise a.png --preset x", status=1)
    assert "presets.toml" in problem and reason in problem
    metol("denoise a.png --model half --dry-run")


def test_stored_presets_open_and_leave_older_settings_alone(home):
    for generation in ("1", "2"):
        shutil.copytree(STORED / generation / "home", home, dirs_exist_ok=True)
    metol("config presets save new denoise")
    assert metol("config presets").splitlines() == [
        "High ISO: denoise --grain 20 --noise-factor 1.2 --prefer-raw --min-iso 1600 --model denoise-sample",
        "print: upscale --size 8x10in --sharpen 40 --strength 80 --denoise --format jpeg --quality 92",
        "new: denoise",
    ]
    assert "# For the church" in (home / "presets.toml").read_text()
    assert (home / "config.toml").read_bytes() == (STORED / "1/home/config.toml").read_bytes()
