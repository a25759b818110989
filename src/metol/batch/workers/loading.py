"""Decodes a source. This is what the helper process runs, so it imports nothing that concerns models."""

import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from metol.batch.checksums import is_unedited
from metol.batch.stamps import Stamp, sidecar_digests, status_digest, with_assumed_camera
from metol.errors import PhotoError
from metol.imaging.limits import check_raw_size
from metol.imaging.metadata.extraction import read_summary
from metol.imaging.photo import Photo
from metol.imaging.raw.detect import is_raw
from metol.imaging.reading import read_photo

if TYPE_CHECKING:
    from metol.imaging.edits.carrying import Edits
    from metol.imaging.raw.photo import RawPhoto

_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Loaded:
    picture: "Photo | RawPhoto"
    stamp: Stamp
    seconds: float
    sidecar: str = ""
    """Digests of the source's sidecars."""
    edits: "Edits | None" = None
    assumed_camera: str = ""
    """The camera whose colours this raw has borrowed."""
    earlier: "Photo | RawPhoto | None" = None
    """The result that is to be refreshed."""
    earlier_record: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


def read_ahead(raw: Path) -> None:
    """Bring a raw from a slow card into the system's cache, so that `load` needs only a core. `load` reports faults."""
    with suppress(OSError, PhotoError):
        check_raw_size(raw)
        if raw.is_file():
            with raw.open("rb") as file:
                while file.read(_BLOCK_BYTES):
                    pass


def load(
    source: Path,
    raw: bool,
    develop: bool,
    recipe_digest: str,
    max_pixels: int,
    assumed: bytes | None,
    follows_edits: bool,
    carries_edits: bool,
    assumed_camera: str | None,
) -> Loaded:
    """A raw that `follows_edits` takes its sidecar's turn and time, and one that `carries_edits` the rest too."""
    started = time.perf_counter()
    # Taken first, so that a file which changes meanwhile is done again by the next run.
    status, sidecar, edits = status_digest(source), " ".join(sidecar_digests(source, carries_edits)), None
    picture: Photo | RawPhoto
    if raw:
        from metol.imaging.edits.carrying import read_edits
        from metol.imaging.edits.lightroom import with_settings, without_settings
        from metol.imaging.raw.reading import decode_raw, read_raw_bytes
        from metol.imaging.raw.rendering import render

        content = read_raw_bytes(source)
        picture = decode_raw(source, content, max_pixels, edits=follows_edits, assumed_camera=assumed_camera)
        lender = picture.assumed_camera
        stamp = Stamp.of(source, with_assumed_camera(recipe_digest, lender), status, content)
        del content
        if carries_edits:
            edits = read_edits(source)
            picture = replace(picture, metadata=with_settings(picture.metadata, edits.lightroom))
        elif not follows_edits:
            picture = replace(picture, metadata=without_settings(picture.metadata))
        picture = render(picture) if develop else picture
    else:
        # Read before it is hashed, so that a photo past a limit is refused at once.
        picture = read_photo(source, max_pixels=max_pixels, assumed=assumed)
        stamp, lender = Stamp.of(source, recipe_digest, status), ""
    return Loaded(picture, stamp, time.perf_counter() - started, sidecar, edits, lender)


def load_result(path: Path) -> "tuple[Photo | RawPhoto, Mapping[str, str]]":
    """An earlier result and its record."""
    if not is_unedited(path):
        raise PhotoError(f"{path} was edited meanwhile, so it is left as it is")
    record = read_summary(path).record
    if not is_raw(path):
        return read_photo(path, max_pixels=sys.maxsize), record
    from metol.imaging.raw.reading import read_raw

    return read_raw(path, max_pixels=sys.maxsize), record
