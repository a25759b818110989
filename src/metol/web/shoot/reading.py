"""Reads what the grid needs to know of files. The survey's helper process runs this."""

from collections.abc import Sequence
from contextlib import suppress

from metol.batch.filters import Facts, read_facts
from metol.batch.stamps import Stamp, content_digest, status_digest
from metol.errors import MetolError
from metol.web.folder import Folder


def facts_of(folder: Folder, photo_ids: Sequence[str]) -> list[Facts]:
    """What cannot be read has none. Its card says why."""

    def read(photo_id: str) -> Facts:
        with suppress(MetolError, OSError):
            return read_facts(folder.photo(photo_id))
        return Facts(raw=False)

    return list(map(read, photo_ids))


def origin_among(folder: Folder, stamp: Stamp, photo_ids: Sequence[str], *, by_content: bool) -> str | None:
    """The photo that a result was made from. Its file status tells, unless it has been copied or moved."""
    digest, digest_of = (stamp.content, content_digest) if by_content else (stamp.status, status_digest)
    for photo_id in photo_ids:
        with suppress(MetolError, OSError):
            if digest_of(folder.locate(photo_id)) == digest:
                return photo_id
    return None


def noise_of(folder: Folder, photo_id: str) -> float:
    from metol.imaging.picture import read_picture
    from metol.tasks.noise_level import noise_level

    return noise_level(read_picture(folder.photo(photo_id)).content).level
