"""Names mean the same on every system. Several of these can fail only on Windows, which `make ports` runs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from metol.base.files import user_path
from metol.batch.run import denoise_files
from metol.cli.app import expanded
from metol.imaging.metadata.extraction import read_summary
from tests.batch.shoots import halving_model, write_photo
from tests.imaging.raw.files import exposed, patches, write_source
from tests.tasks.denoise.raw.models import write_package


def metol(folder, *arguments):
    """Its output goes to pipes, which on a western Windows have this code page."""
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "NAME": "other"}
    command = [sys.executable, "-m", "metol", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, encoding="utf-8")


def test_names_outside_the_code_page_reach_a_pipe(tmp_path, home):
    assert metol(tmp_path, "config", "set", "paths", str(tmp_path / "写真")).returncode == 0
    done = metol(tmp_path, "config")
    assert done.returncode == 0 and "写真" in done.stdout, done.stderr
    assert "metol: Łódź.png: " in metol(tmp_path, "denoise", "Łódź.png").stderr


def test_every_library_opens_such_names(tmp_path, monkeypatch):
    folder = tmp_path / "Łódź 写真"
    monkeypatch.setenv("METOL_HOME", str(folder / "home"))
    photo = write_photo(folder / "写真.jpg", iso=6400, rating=3)
    raw = write_source(folder / "Łódź.dng", exposed(patches(48, 72)))
    for source, model in [(photo, halving_model(folder)), (raw, write_package(folder / "raw model"))]:
        (outcome,) = denoise_files(source, model=model, provider="cpu").outcomes
        assert (outcome.status, outcome.warnings) == ("done", ()), outcome
        summary = read_summary(outcome.target)
        assert (summary.iso, summary.rating) == (6400, 3 if source == photo else None)


def test_a_name_is_not_taken_for_a_pattern(tmp_path):
    names = ["p[1].png", "$NAME.png", "%NAME%.png", "~photo.png", "写真.png"]
    for name in [*names, "p1.png", "other.png"]:
        write_photo(tmp_path / name)
    done = metol(tmp_path, "denoise", *names, "--dry-run")
    assert sorted(done.stdout.splitlines()) == sorted(f"{name} -> {name[:-4]}_denoise.tif" for name in names)


def test_wildcards_are_expanded_only_where_the_shell_leaves_them(tmp_path):
    write_photo(tmp_path / "a.png")
    done = metol(tmp_path, "denoise", "*.png", "--dry-run")
    assert done.stdout == ("a.png -> a_denoise.tif\n" if sys.platform == "win32" else "")


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("p[1].jpg", ["p[1].jpg"]),
        ("p[1].*", ["p[1].jpg", "p[1].png"]),
        ("p?.jpg", ["p1.jpg"]),
        ("[2024]/*.jpg", ["[2024]/a.jpg"]),
        ("**/a.jpg", ["2/a.jpg", "[2024]/a.jpg"]),
        ("*.nef", ["*.nef"]),
        ("$HOME", ["$HOME"]),
    ],
)
def test_only_stars_and_question_marks_are_wildcards(argument, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in map(Path, ["p[1].jpg", "p[1].png", "p1.jpg", "[2024]/a.jpg", "2/a.jpg"]):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    assert list(map(Path, expanded(argument))) == list(map(Path, expected))


def test_a_tilde_is_the_home_folder_only_on_its_own():
    assert (user_path("~/a.jpg"), user_path("~a.jpg")) == (Path.home() / "a.jpg", Path("~a.jpg"))
    assert expanded("~/out/") + expanded("~a.jpg") == [f"{Path.home()}/out/", "~a.jpg"]
