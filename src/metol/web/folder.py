"""Maps the page's file ids to paths, and refuses any path outside the opened folder."""

import os
import re
from pathlib import Path, PurePath
from urllib.parse import quote, unquote_to_bytes

from metol.batch.finding import SUFFIXES
from metol.errors import MetolError, PhotoError, UsageError
from metol.imaging.metadata.sidecars import find_duplicates, find_sidecars


class Outside(MetolError):
    """A path leads out of the opened folder."""


class Folder:
    """An id is a path from the root with its bytes percent-encoded, so that any name survives JSON."""

    def __init__(self, root: Path) -> None:
        self.root = Path(os.path.realpath(root))

    def id_of(self, path: Path) -> str:
        return quote(os.fsencode("/".join(path.relative_to(self.root).parts)))

    def locate(self, path_id: str) -> Path:
        """A path that need not exist yet."""
        try:
            relative = PurePath(os.fsdecode(unquote_to_bytes(path_id)))
        except UnicodeError:
            raise UsageError("that is not the name of a file") from None
        if relative.anchor or ".." in relative.parts or "\0" in str(relative):
            raise Outside(f"{relative}: is outside the opened folder")
        path = self.root / relative
        # Results go beside their source, so a way that leads out and back in is no good either.
        if not all(self.holds(self.root / step) for step in (relative, *relative.parents)):
            raise Outside(f"{relative}: leads outside the opened folder")
        return path

    def photo(self, photo_id: str) -> Path:
        path = self.locate(photo_id)
        if path.suffix.lower() not in SUFFIXES or not path.is_file():
            raise PhotoError(f"{path}: no such photo")
        if not all(map(self.holds, [*find_sidecars(path), *find_duplicates(path).values()])):
            raise Outside(f"{path}: its sidecar leads outside the opened folder")
        return path

    def shorten(self, message: str) -> str:
        """With paths as the page shows them."""
        return re.sub(rf"(?<!\S){re.escape(os.path.join(self.root, ''))}", "", message)  # noqa: PTH118

    def holds(self, path: Path) -> bool:
        """A loop of links counts as outside: `realpath` gives up there, and may leave a later link unfollowed."""
        try:
            return Path(os.path.realpath(path, strict=os.path.lexists(path))).is_relative_to(self.root)
        except OSError:
            return False
