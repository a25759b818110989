"""Keeps measured noise levels in the disk cache, since measuring has to decode each photo."""

import json

from metol import __version__
from metol.base import cache
from metol.web.folder import Folder
from metol.web.shoot.scanning import File

_KIND, _KEPT_BYTES = "noise", 32 << 20


class NoiseLevels:
    """One entry serves a whole folder. A level of None says that the photo could not be measured."""

    def __init__(self, folder: Folder) -> None:
        self._root = folder.root
        self._by_folder: dict[str, dict[str, float | None]] = {}

    def __contains__(self, file: File) -> bool:
        return _key(file) in self._beside(file)

    def get(self, file: File) -> float | None:
        return self._beside(file).get(_key(file))

    def put(self, file: File, level: float | None) -> None:
        self._beside(file)[_key(file)] = level

    def save(self, file: File, level: float | None) -> None:
        """Keep it for later launches. This one knows it only from `put`."""
        levels = self._beside(file) | {_key(file): level}
        # A failure may not last, so the next launch tries again.
        measured = {key: each for key, each in levels.items() if each is not None}
        cache.store(_KIND, self._entry(file), json.dumps(measured).encode(), limit_bytes=_KEPT_BYTES)

    def _beside(self, file: File) -> dict[str, float | None]:
        if (levels := self._by_folder.get(file.folder_id)) is None:
            stored = json.loads(bytes(cache.load(_KIND, self._entry(file)) or b"{}"))
            levels = self._by_folder.setdefault(file.folder_id, stored)
        return levels

    def _entry(self, file: File) -> str:
        return f"{__version__} {self._root}/{file.folder_id}"


def _key(file: File) -> str:
    return f"{file.size} {file.modified} {file.name}"
