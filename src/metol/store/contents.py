"""The files of a package, whether it is a folder, a zip or a tar. Nothing unsafe gets past `open_contents`."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import IO, Any

from metol.errors import ModelError, cause_of
from metol.store.manifest import MANIFEST_NAME

MAX_UNPACKED_BYTES = 4 << 30
MAX_MEMBERS = 1000
_LONGEST_NAME = 255
_CHUNK_BYTES = 1 << 20
_COMPRESSORS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}


@dataclass(frozen=True)
class Member:
    name: str
    size: int
    open: Callable[[], Any]


@dataclass(frozen=True)
class Contents:
    """Regular files by their path from the manifest's folder. Hidden files are left out."""

    label: str
    members: dict[str, Member]

    def chunks(self, name: str) -> Iterator[bytes]:
        with _reading(self.label), self.members[name].open() as file:
            yield from iter(partial(file.read, _CHUNK_BYTES), b"")

    def read(self, name: str) -> bytes:
        return b"".join(self.chunks(name))

    def copy_to(self, folder: Path) -> None:
        for name in self.members:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("xb") as file:
                file.writelines(self.chunks(name))


@contextmanager
def open_contents(path: Path, label: str | None = None) -> Iterator[Contents]:
    label = label or str(path)
    with ExitStack() as stack:
        with _reading(label):
            members = _within_limits(_list_members(path, stack))
            contents = Contents(label, _beside_manifest(members))
        yield contents


def is_archive(path: Path) -> bool:
    with _reading(str(path)), path.open("rb") as file:
        start = file.read(262)
    return start.startswith((b"PK", *_COMPRESSORS)) or start.endswith(b"ustar")


def file_sha256(path: Path) -> str:
    with _reading(str(path)), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class _Refusal(Exception):
    pass


class _SmallReads:
    """tarfile reads an extended header in one piece, however many gigabytes it claims."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.seek, self.tell, self.seekable = file, file.seek, file.tell, file.seekable

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _CHUNK_BYTES:
            raise _Refusal("a member's header is too large")
        return self._file.read(size)


@contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        yield
    except _Refusal as refusal:
        raise ModelError(f"{label}: {refusal}") from None
    except MemoryError:
        raise
    except Exception as error:
        # zipfile, tarfile and their three decompressors raise a dozen unrelated types for a damaged file.
        cause = getattr(error, "strerror", None) or f"the archive is damaged or cut short ({cause_of(error)})"
        raise ModelError(f"{label}: {cause}") from None


def _list_members(path: Path, stack: ExitStack) -> Iterator[Member | None]:
    """Yield each entry, and None for one that is no part of the package, so that it still counts to the limit."""
    if path.is_dir():
        return _folder_members(path)
    if path.stat().st_size == 0:
        raise _Refusal("the file is empty")
    if not is_archive(path):
        raise _Refusal("not a model package: neither a zip nor a tar archive")
    file = stack.enter_context(path.open("rb"))
    return _zip_members(file, stack) if file.peek(2).startswith(b"PK") else _tar_members(file, stack)


def _folder_members(folder: Path) -> Iterator[Member]:
    if not (folder / MANIFEST_NAME).is_file():
        raise _Refusal(f"the folder has no {MANIFEST_NAME}")
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not _is_hidden(name)]
        for path in (Path(parent, name) for name in names if not _is_hidden(name)):
            # A link here is the user's own, such as a hub cache makes: it stands for the file that it points to.
            if path.is_file():
                yield Member(path.relative_to(folder).as_posix(), path.stat().st_size, partial(path.open, "rb"))


def _zip_members(file: IO[bytes], stack: ExitStack) -> Iterator[Member | None]:
    import zipfile

    archive = stack.enter_context(zipfile.ZipFile(file))
    for entry in archive.infolist():
        if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
            raise _Refusal(f"member {entry.filename!r} is a link or a special file")
        if entry.flag_bits & 1:
            raise _Refusal("the archive is protected by a password")
        # zipfile inflates the other methods without bound, whatever size the entry states.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise _Refusal(f"member {entry.filename!r} is compressed by another method than deflate")
        name = _safe_name(entry.filename)
        is_file = not entry.filename.endswith(("/", "\\"))
        yield Member(name, entry.file_size, partial(archive.open, entry)) if is_file else None


def _tar_members(file: IO[bytes], stack: ExitStack) -> Iterator[Member | None]:
    import tarfile

    start = file.read(8)
    file.seek(0)
    for magic, module in _COMPRESSORS.items():
        if start.startswith(magic):
            file = stack.enter_context(import_module(module).open(file))
    stream: Any = _SmallReads(file)
    archive = stack.enter_context(tarfile.TarFile(fileobj=stream))
    for entry in archive:
        if not (entry.isfile() or entry.isdir()):
            raise _Refusal(f"member {entry.name!r} is a link or a special file")
        name = _safe_name(entry.name)
        yield Member(name, entry.size, partial(archive.extractfile, entry)) if entry.isfile() else None
    # A compressed tar has its only checksum at the very end, after some padding.
    file.read(_CHUNK_BYTES)


def _safe_name(name: str) -> str:
    # Some Windows tools write backslashes, and a colon there names a drive or a hidden stream.
    parts = name.replace("\\", "/").split("/")
    if not parts[0] or ".." in parts or ":" in name:
        raise _Refusal(f"member {name!r} points outside the package")
    if "\0" in name:
        raise _Refusal(f"member {name!r} has a null character in its name")
    if len(name) > _LONGEST_NAME:
        raise _Refusal(f"a member's path is longer than {_LONGEST_NAME} characters")
    return "/".join(part for part in parts if part not in ("", "."))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _within_limits(entries: Iterable[Member | None]) -> list[Member]:
    members: dict[str, Member] = {}
    total_bytes = 0
    for count, member in enumerate(entries, start=1):
        if count > MAX_MEMBERS:
            raise _Refusal(f"it holds more than {MAX_MEMBERS} files")
        if member is None:
            continue
        total_bytes += member.size
        if total_bytes > MAX_UNPACKED_BYTES:
            raise _Refusal(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB")
        if not member.name or any(map(_is_hidden, member.name.split("/"))):
            continue
        if members.setdefault(member.name.casefold(), member) is not member:
            raise _Refusal(f"member {member.name!r} occurs twice")
    for key, member in members.items():
        if any(parent.as_posix() in members for parent in PurePosixPath(key).parents):
            raise _Refusal(f"the path of member {member.name!r} is both a file and a folder")
    return list(members.values())


def _beside_manifest(members: list[Member]) -> dict[str, Member]:
    """darktable's layout is `<id>/config.json`; someone who zips a folder's files gets no `<id>/`."""
    by_name = {member.name: member for member in members}
    if MANIFEST_NAME in by_name:
        return by_name
    folders = [name.partition("/")[0] for name in by_name if name.partition("/")[2] == MANIFEST_NAME]
    if not folders:
        raise _Refusal(f"the archive has no {MANIFEST_NAME}")
    if len(folders) > 1:
        raise _Refusal(f"the archive holds more than one model: {', '.join(folders)}")
    prefix = f"{folders[0]}/"
    return {name.removeprefix(prefix): member for name, member in by_name.items() if name.startswith(prefix)}
