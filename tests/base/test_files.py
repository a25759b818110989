"""The writer that every file goes through."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import pytest

from metol.base.files import atomic_write, rename_if_free, user_path
from metol.errors import UsageError

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions and links")


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("source").write_text("source")
    earlier = os.umask(0o022)
    yield Path("source")
    os.umask(earlier)


def mode_of(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@posix
@pytest.mark.parametrize("spelling", ["./source", "new/../source", "here/source", "soft", "hard", "a/b/../../soft"])
def test_a_source_is_known_however_it_is_spelt(source, spelling):
    Path("here").symlink_to(".")
    Path("soft").symlink_to(source)
    Path("hard").hardlink_to(source)
    with pytest.raises(UsageError, match="not be overwritten"), atomic_write(Path(spelling), sources=[source]):
        pass


@posix
@pytest.mark.parametrize(
    ("source_mode", "old_mode", "expected"),
    [
        (0o600, None, 0o600),
        (0o640, None, 0o640),
        (0o444, None, 0o644),
        (0o777, None, 0o644),
        (0o644, 0o600, 0o600),
        (0o644, 0o664, 0o664),
        (0o600, 0o644, 0o600),
    ],
)
def test_permissions_are_never_wider_even_while_it_is_written(source, source_mode, old_mode, expected):
    source.chmod(source_mode)
    if old_mode:
        Path("result").touch()
        Path("result").chmod(old_mode)
    with atomic_write(Path("result"), sources=[source]) as partial:
        assert not mode_of(partial) & ~expected
    assert mode_of("result") == expected


def test_the_bytes_are_flushed_before_the_name_is_given(monkeypatch):
    seen = []
    monkeypatch.setattr(os, "fsync", lambda file: seen.append((os.fstat(file).st_size, Path("result").exists())))
    with atomic_write(Path("result")) as partial:
        partial.write_text("whole")
    assert seen == [(5, False)]


def test_a_read_only_target_leaves_no_temporary_file():
    Path("result").touch(0o444)
    with suppress(PermissionError), atomic_write(Path("result")) as partial:  # Windows refuses to replace it.
        partial.write_text("new")
    assert {path.name for path in Path().iterdir()} == {"result", "source"}


@posix
def test_a_pipe_is_not_replaced():
    os.mkfifo("pipe")
    with pytest.raises(OSError, match="a device or a pipe"), atomic_write(Path("pipe")):
        pass


@pytest.mark.parametrize("has_links", [True, False])
def test_a_free_name_is_given_only_to_a_whole_file(source, monkeypatch, has_links):
    if not has_links:
        monkeypatch.setattr(os, "link", Mock(side_effect=PermissionError))
    with pytest.raises(FileNotFoundError):
        rename_if_free(Path("removed"), Path("result"))
    assert not Path("result").exists()
    with pytest.raises(FileExistsError), atomic_write(source, rename_if_free):
        pass
    with atomic_write(Path("result"), rename_if_free) as partial:
        partial.write_text("result")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"source": "source", "result": "result"}


def test_paths_as_users_mean_them():
    assert user_path("~/clean") == Path.home() / "clean"
    assert user_path("new/deeper/../../a.jpg") == Path("a.jpg")
    assert user_path("../a.jpg") == Path("../a.jpg")
    with pytest.raises(UsageError, match="is empty"):
        user_path("")
