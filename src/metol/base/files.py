"""Metol's own folders, and the atomic writer that every file goes through."""

import errno
import os
import secrets
import stat
import sys
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from metol.base.permissions import allowed_mode, restrict
from metol.errors import UsageError

PARTIAL_SUFFIX = ".metol-part"


def config_folder() -> Path:
    return _own_folder("", "user_config_path")


def models_folder() -> Path:
    return _own_folder("", "user_data_path") / "models"


def cache_folder() -> Path:
    return _own_folder("cache", "user_cache_path")


def _own_folder(under_home: str, platform_folder: str) -> Path:
    if home := os.environ.get("METOL_HOME"):
        return expand_home(home) / under_home
    import platformdirs

    return Path(getattr(platformdirs, platform_folder)("metol", appauthor=False))


def expand_home(path: str | os.PathLike[str]) -> Path:
    if sys.platform == "win32" and Path(path).parts[:1] != ("~",):
        return Path(path)  # There `~photo.jpg` would become the home of a user `photo.jpg`, who need not exist.
    # Path.expanduser raises for `~nobody`, which may well be a file's name.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def user_path(given: str | os.PathLike[str]) -> Path:
    """A path as a user means it: `~` is the home folder, and `new/..` needs no folder `new`."""
    if not os.fspath(given):
        raise UsageError("a path is empty; `.` is the current folder")
    path = Path()
    for part in expand_home(given).parts:
        path = path.parent if part == ".." and not os.path.lexists(path) else path / part
    return path


def identity(path: Path) -> tuple[int, int] | None:
    """The same for every path to one file, even through folders that are yet to be made. None if there is no file."""
    try:
        status = Path(os.path.realpath(path)).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def refuse_source(target: Path, sources: Iterable[Path]) -> None:
    if (found := identity(target)) and found in map(identity, sources):
        raise UsageError(f"{target}: is the source or another input, so it will not be overwritten")


@contextmanager
def atomic_write(
    target: Path,
    rename: Callable[[Path, Path], object] = os.replace,
    *,
    sources: Collection[Path] = (),
    flush: bool = True,
) -> Iterator[Path]:
    """Yield an empty hidden file beside `target`. If the block succeeds, it is flushed and `rename` makes it `target`.

    It never replaces one of the `sources`, and is no more readable than they are. A replaced file keeps its mode.
    """
    refuse_source(target, sources)
    old_mode = _mode_of_file(target)
    models = [*sources] if old_mode is None else [*sources, target]
    # The target's name is left out, because it may already be as long as the file system allows.
    partial = target.with_name(f".{machine_name()}-{os.getpid()}-{secrets.token_hex(6)}{PARTIAL_SUFFIX}")
    try:
        partial.touch(0o666 & allowed_mode(models), exist_ok=False)
        restrict(partial, models)
        yield partial
        if flush:
            flush_file(partial)
        if old_mode is not None:
            restrict(partial, models, old_mode)
        rename(partial, target)
    finally:
        with suppress(OSError):
            if sys.platform == "win32":
                partial.chmod(stat.S_IWRITE)  # With the mode of a read-only target, it could not be removed.
            partial.unlink()


def flush_file(path: Path) -> None:
    """Without this, a power cut could keep a file's new name and lose its bytes."""
    descriptor = os.open(path, os.O_RDWR)  # Windows flushes only what is open for writing.
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some shares cannot flush.
            raise
    finally:
        os.close(descriptor)


def rename_if_free(partial: Path, path: Path) -> None:
    """Raises FileExistsError if the name is taken. `partial` may keep its own name too."""
    if sys.platform == "win32":
        partial.rename(path)
        return
    try:
        os.link(partial, path)  # Unlike a rename, this fails if the name is taken.
    except (FileExistsError, FileNotFoundError):
        raise
    except OSError:
        import fcntl

        # Memory cards have no links. There, writers take turns to look and rename.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            with suppress(OSError):
                fcntl.flock(folder, fcntl.LOCK_EX)
            if os.path.lexists(path):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path)) from None
            partial.rename(path)
        finally:
            os.close(folder)


@cache
def machine_name() -> str:
    """A short name that two processes share only if they mean the same by a process number."""
    import platform

    facts = [platform.node()]
    with suppress(OSError):  # Host names repeat, and each container counts its own processes.
        facts.append(str(Path("/proc/self/ns/pid").readlink()))
        facts.append(Path("/etc/machine-id").read_text(errors="replace"))
    return f"m{zlib.crc32(ascii(facts).encode()):08x}"


def _mode_of_file(target: Path) -> int | None:
    try:
        mode = target.stat().st_mode
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(target))
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "a device or a pipe has that name", str(target))
    return mode
