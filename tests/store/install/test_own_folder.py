import itertools
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from metol import ModelError
from metol.store.install import own_folder
from tests.store.calls import install_model, remove_model, resolve_model
from tests.store.samples import files, read_folder, saved, zipped

VERSIONS = {"old": files(), "new": files(version="2.0")}
WRITING_CALLS = {"mkdir", "open", "write", "writelines", "close", "fsync", "rename", "unlink", "rmdir"}


def what_kills_would_leave(change, home):
    """A copy of the home from before each writing call of the change, and from after the last."""
    copies = []

    def keep():
        target = home.with_name(f"killed-{len(copies)}")
        copies.append(shutil.copytree(home, target, ignore=shutil.ignore_patterns(".lock")))

    sys.setprofile(lambda frame, event, call: event == "c_call" and call.__name__ in WRITING_CALLS and keep())
    try:
        change()
    finally:
        sys.setprofile(None)
    keep()
    return copies


def what_is_found():
    try:
        found = read_folder(resolve_model("denoise-sample", "denoise").path)
    except ModelError as error:
        return "none" if "no such model" in str(error) else str(error)
    return next((name for name, members in VERSIONS.items() if members == found), "mixed")


@pytest.mark.slow
@pytest.mark.parametrize("after", ["new", "none"])
def test_a_kill_at_any_point_leaves_one_whole_model(tmp_path, home, monkeypatch, after):
    old, new = (saved(tmp_path, zipped(members), f"{name}.dtmodel") for name, members in VERSIONS.items())
    install_model(old)
    change = (lambda: install_model(new)) if after == "new" else (lambda: remove_model("denoise-sample"))
    findings = []
    for left in what_kills_would_leave(change, home):
        monkeypatch.setenv("METOL_HOME", str(left))
        findings.append(what_is_found())
        # The next change to any model clears up, and must not lose or revive this one.
        with own_folder.staging_folder():
            assert what_is_found() == findings[-1]
        assert {path.name for path in (left / "models").iterdir()} <= {".lock", "denoise-sample"}
    assert len(findings) > 15
    assert [finding for finding, _ in itertools.groupby(findings)] == ["old", after]


def test_a_killed_process_leaves_no_lock(tmp_path):
    program = (
        "from metol.store.install.own_folder import staging_folder\n"
        "with staging_folder(): print('locked', flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline().strip() == b"locked"
        holder.kill()
    assert read_folder(install_model(saved(tmp_path, zipped(files()))).path) == files()


def test_a_staged_folder_takes_the_place_of_the_old_one(home):
    for name in "ab":
        with own_folder.staging_folder() as staged:
            (staged / name).touch()
            assert own_folder.swap_in(staged, "model") == home / "models/model"
    assert read_folder(home / "models/model") == {"b": b""}
    assert {path.name for path in (home / "models").iterdir()} <= {".lock", "model"}


def test_installs_in_many_threads_leave_one_whole_model(tmp_path, home):
    versions = [files(version=f"{number}.0") for number in range(1, 7)]
    archives = [saved(tmp_path, zipped(members), f"{index}.dtmodel") for index, members in enumerate(versions)]
    with ThreadPoolExecutor(len(archives)) as pool:
        reported = [package.manifest.version for package in pool.map(install_model, archives)]
    assert reported == [f"{number}.0" for number in range(1, 7)]
    assert read_folder(home / "models/denoise-sample") in versions


@pytest.mark.slow
def test_installs_in_three_processes_leave_one_whole_model(tmp_path, home, server):
    released, local = files("denoise-nind"), files("denoise-nind", version="2.0")
    server.publish(released)
    program = (
        "import sys; from tests.store.calls import install_model\n"
        "install_model(sys.argv[1]); print(flush=True); input()\n"
        "for _ in range(10): install_model(sys.argv[1])"
    )
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", program, source],
            cwd=Path(__file__).parents[3],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        for source in ("denoise-nind", "denoise-nind", saved(tmp_path, zipped(local)))
    ]
    # All are warm before any goes on, so that their installs really overlap.
    for process in processes:
        process.stdout.readline()
    with ThreadPoolExecutor(len(processes)) as pool:
        list(pool.map(lambda process: process.communicate(b"\n"), processes))
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert read_folder(home / "models/denoise-nind") in (released, local)
