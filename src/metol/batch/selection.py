"""Chooses among files that belong together: raws and their JPEGs, sources and their results, and trials."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from metol.batch.filters import Facts
from metol.batch.finding import Source, location
from metol.batch.naming import name_key
from metol.batch.stamps import Stamp, content_digest, name_digests, status_digest
from metol.errors import MetolError
from metol.tasks.spec import TaskSpec

KINDS = ("raw", "photos")

# A denoised file is still its shot. Pixel phones add `.RAW-01.MP.COVER` and `.RAW-02.ORIGINAL` to a pair's names.
_NOT_OF_THE_SHOT = re.compile(r"(\.raw-\d\d\.[a-z.]+)?(_(raw-)?denoise)?$")

_log = logging.getLogger("metol")


def trials(found: Mapping[Source, Facts]) -> dict[Source, str]:
    """The trials, comparison pictures and masks, each with the reason to pass it over."""
    reasons = {}
    for source, facts in found.items():
        if role := facts.record.get("Role"):
            reasons[source] = f"it is a {role} picture; name it alone to take it"
        elif "Crop" in facts.record:
            reasons[source] = "it is a trial of one region; name it alone to take it"
    return reasons


def of_other_kind(photos: Mapping[Source, Facts], only: str | None, prefer_raw: bool) -> dict[Source, str]:
    """The files that `--only` and `--prefer-raw` leave out, and why."""
    if only:
        kind = "not a raw file" if only == "raw" else "a raw file"
        return {source: f"it is {kind}" for source, facts in photos.items() if facts.raw != (only == "raw")}
    pairs = _pairs({source: facts.raw for source, facts in photos.items()}) if prefer_raw else {}
    return {source: f"its raw, {raw.path.name}, is preferred" for source, raw in pairs.items()}


def tell_of_pairs(is_raw: Mapping[Source, bool]) -> None:
    if pairs := _pairs(is_raw):
        (developed, raw), count = next(iter(pairs.items())), len(set(pairs.values()))
        _log.warning(
            "%s as a raw and as a developed photo, such as %s and %s; --prefer-raw takes only the raws of such pairs",
            "1 shot is here" if count == 1 else f"{count} shots are here",
            raw.path,
            developed.path.name,
        )


def is_result_of(facts: Facts, task: TaskSpec) -> bool:
    """Whether `task` has been run on this picture, alone or ahead of another."""
    names = task.name, task.for_source(raw=True).name
    return facts.denoised_raw or facts.made_by in names or facts.record.get("FirstTask") in names


def stand_ins(
    sources: Iterable[Source], results: Mapping[Source, Stamp], is_damaged: Callable[[Path], bool]
) -> dict[Source, Source]:
    """For each source that has whole results, the newest. Each of `results` was made from one of `sources`."""
    by_name = defaultdict(list)
    for source in sources:
        for name in name_digests(source.path):
            by_name[name].append(source)
    chosen = {}
    for result in sorted(results, key=_modified):
        with suppress(MetolError, OSError):
            origin = _origin(result, results[result], by_name[results[result].name])
            # Whoever names the source and not the result means the source.
            if origin and (result.named or not origin.named) and not is_damaged(result.path):
                chosen[origin] = result
    return chosen


def shot_name(stem: str) -> str:
    """The same for a raw and for the developed photo that makes a pair with it."""
    return _NOT_OF_THE_SHOT.sub("", name_key(stem))


def _origin(result: Source, stamp: Stamp, namesakes: Collection[Source]) -> Source | None:
    """Cameras repeat their names from folder to folder. Only then does a file have to be read."""
    if len(namesakes) == 1:
        return next(iter(namesakes))
    beside = [source for source in namesakes if source.path.parent == result.path.parent]
    if not stamp.status:  # It was made from an editor's export.
        return next(iter(beside), None)
    for digest, digest_of in (stamp.status, status_digest), (stamp.content, content_digest):
        for source in (*beside, *namesakes):
            if digest_of(source.path) == digest:
                return source
    return None


def _modified(source: Source) -> int:
    with suppress(OSError):
        return source.path.stat().st_mtime_ns
    return 0


def _pairs(is_raw: Mapping[Source, bool]) -> dict[Source, Source]:
    """For each developed photo that has one, the raw of the same name in the same folder."""
    if len(set(is_raw.values())) < 2:
        return {}
    raws = {_shot(source.path): source for source, raw in is_raw.items() if raw}
    shots = {source: _shot(source.path) for source, raw in is_raw.items() if not raw}
    return {source: raws[shot] for source, shot in shots.items() if shot in raws}


def _shot(path: Path) -> tuple[str, str]:
    return location(path).removesuffix(path.name), shot_name(path.stem)
