"""Lists folders by their names alone: no file is opened."""

import os
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from metol.batch.finding import SUFFIXES, is_system_folder
from metol.batch.stamps import name_digests
from metol.errors import UsageError
from metol.imaging.raw.detect import RAW_SUFFIXES
from metol.web.folder import Folder

MOST_FOLDERS = 5000
_DUPLICATE_NUMBER = re.compile(r"_[0-9]{2}$")


class File(NamedTuple):
    """Equal for two listings, unless the file or one of its sidecars has changed."""

    id: str
    name: str
    size: int
    modified: int
    sidecars_modified: int

    @property
    def folder_id(self) -> str:
        return self.id.rpartition("/")[0]

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def is_raw(self) -> bool:
        return self.name[self.name.rindex(".") :].lower() in RAW_SUFFIXES


class Subfolder(NamedTuple):
    id: str
    name: str
    is_link: bool


@dataclass(frozen=True)
class ScannedFolder:
    """One folder's photos and subfolders, in natural order."""

    id: str
    files: tuple[File, ...]
    subfolders: tuple[Subfolder, ...]

    @cached_property
    def by_name_digest(self) -> dict[str, File]:
        """As a result's stamp names its source."""
        return {digest: file for file in self.files for digest in name_digests(Path(file.name))}


def scan(folder: Folder, folder_id: str) -> ScannedFolder:
    path = folder.locate(folder_id)
    own_id = folder.id_of(path)
    photos, subfolders, sidecars = [], [], defaultdict[str, int](int)
    with os.scandir(path) as listing:
        for entry in sorted(listing, key=lambda entry: _natural_order(entry.name)):
            if (name := entry.name).startswith(".") or (entry.is_symlink() and not folder.holds(Path(entry))):
                continue
            entry_id, suffix = f"{own_id}/{quote(os.fsencode(name))}".lstrip("/"), name[name.rfind(".") :].lower()
            with suppress(OSError):
                if entry.is_dir():
                    subfolders += [] if is_system_folder(name) else [Subfolder(entry_id, name, entry.is_symlink())]
                elif suffix in SUFFIXES and entry.is_file():
                    photos.append((entry_id, name, entry.stat()))
                elif suffix == ".xmp":
                    for family in _families(name):
                        sidecars[family] += entry.stat().st_mtime_ns
    files = (
        File(id, name, status.st_size, status.st_mtime_ns, sidecars[name.partition(".")[0]])
        for id, name, status in photos
    )
    return ScannedFolder(own_id, tuple(files), tuple(subfolders))


def walk(folder: Folder, top: ScannedFolder) -> Iterator[ScannedFolder]:
    """`top` and the folders below it, the nearest first. As in a batch, links to folders are not followed."""
    waiting, count = deque([top]), 0
    while waiting:
        yield (directory := waiting.popleft())
        for subfolder in directory.subfolders:
            if (count := count + 1) > MOST_FOLDERS:
                raise UsageError(f"there are more than {MOST_FOLDERS:,} subfolders; open one of them")
            with suppress(OSError):
                waiting += [] if subfolder.is_link else [scan(folder, subfolder.id)]


def in_tree_order(directories: list[ScannedFolder]) -> list[ScannedFolder]:
    return sorted(directories, key=lambda each: [_natural_order(part) for part in each.id.split("/")])


def _families(sidecar: str) -> set[str]:
    """The stems of the photos that a sidecar may belong to: `a_01.nef.xmp` is also a duplicate's of `a.nef`."""
    stem = sidecar.partition(".")[0]
    return {stem, _DUPLICATE_NUMBER.sub("", stem)}


def _natural_order(name: str) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.casefold()))]
