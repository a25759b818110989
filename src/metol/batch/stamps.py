"""The mark by which a later run knows that a result is up to date.

It is stored in the result's own XMP, so it appears in the same instant as the file and no journal can disagree.
"""

import hashlib
from dataclasses import astuple, dataclass, field
from pathlib import Path

_VERSION = "1"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


def content_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _status_digest(path: Path) -> str:
    status = path.stat()
    return digest(f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}")


@dataclass(frozen=True)
class Stamp:
    """Digests of the recipe, and of the source's name, file status and content."""

    recipe: str
    name: str
    status: str = field(compare=False)
    content: str

    @classmethod
    def of(cls, source: Path, recipe: str) -> "Stamp":
        return cls(recipe, digest(source.name), _status_digest(source), content_digest(source))

    @classmethod
    def parse(cls, text: str) -> "Stamp | None":
        version, *parts = text.split(":")
        return cls(*parts) if version == _VERSION and len(parts) == 4 else None

    def __str__(self) -> str:
        return ":".join((_VERSION, *astuple(self)))

    def vouches_for(self, source: Path, recipe: str) -> bool:
        """An untouched file is not read again. A copied or moved one is, and still counts."""
        if (self.recipe, self.name) != (recipe, digest(source.name)):
            return False
        return self.status == _status_digest(source) or self.content == content_digest(source)
