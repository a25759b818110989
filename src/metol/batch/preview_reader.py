"""Reads photos and thumbnails for previews, in child processes, so that a decoder's crash ends only the child."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import LifoQueue
from typing import TypeVar

from metol.batch.filters import Facts, read_facts
from metol.batch.report import failure
from metol.batch.workers.isolation import Caller
from metol.errors import MetolError
from metol.imaging.picture import Picture, read_picture, thumbnail, version_of

_Result = TypeVar("_Result")
_HELPERS = 2
_THUMBNAIL_SIDE = 400


class PreviewReader:
    """Serves any number of threads, and keeps the photo and the result that were opened last."""

    def __init__(self) -> None:
        self._helpers = [Caller() for _ in range(_HELPERS)]
        self._idle: LifoQueue[Caller] = LifoQueue()
        for helper in self._helpers:
            self._idle.put(helper)
        self._opening = {is_result: threading.Lock() for is_result in (False, True)}
        self._pictures: dict[bool, Picture] = {}

    def warm_up(self) -> None:
        """Start the helpers and their imports in the background, ahead of the first thumbnail."""

        def start() -> None:
            with suppress(MetolError, OSError):
                self._call(version_of, Path())

        for _ in self._helpers:
            threading.Thread(target=start, daemon=True).start()

    def card(self, path: Path) -> tuple[Facts, bytes | None, str | None]:
        """The metadata, and a thumbnail or else the reason why there is none."""
        facts = Facts(raw=False)
        try:
            facts = self._call(read_facts, path)
            return facts, self._call(thumbnail, path, _THUMBNAIL_SIDE), None
        except (MetolError, OSError, MemoryError) as error:
            return facts, None, failure(path, error).reason

    def open(self, path: Path, is_result: bool = False) -> Picture:
        with self._opening[is_result]:
            picture = self._pictures.get(is_result)
            if picture is None or picture.version != version_of(path):
                del picture
                self._pictures.pop(is_result, None)  # So that two photos never add up.
                picture = self._pictures[is_result] = self._call(read_picture, path)
            return picture

    def close(self) -> None:
        for helper in self._helpers:
            helper.close()

    def _call(self, function: Callable[..., _Result], *arguments: object) -> _Result:
        helper = self._idle.get()
        try:
            return helper.call(function, *arguments)
        finally:
            self._idle.put(helper)
