"""Tells results from photos, and finds the source of each: by its stamp, or else by its name."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from metol.batch.filters import Facts
from metol.batch.naming import name_key
from metol.batch.stamps import Stamp
from metol.tasks.denoise.spec import DENOISE
from metol.tasks.depth.spec import DEPTH
from metol.tasks.registry import TASKS
from metol.tasks.subject.spec import SUBJECT
from metol.tasks.upscale.spec import UPSCALE
from metol.web.shoot.scanning import File, ScannedFolder

_LABELS = {
    DENOISE.name: r"(?:raw-)?denoise",
    UPSCALE.name: r"upscale-[0-9][^_]*",
    DEPTH.name: r"depth(?:-mask)?",
    SUBJECT.name: r"(?:sky-)?mask",
    "cutout": "cutout",
}
_LABEL = re.compile(
    "_(?:" + "|".join(f"(?P<{kind}>{label})" for kind, label in _LABELS.items()) + r")(?:_trial)?(?:_[0-9]+)?$"
)


@dataclass(frozen=True)
class Link:
    source: File
    is_stale: bool = False
    """Whether the source has changed since."""


def has_label(file: File) -> bool:
    """Whether it is named as results are."""
    return bool(_LABEL.search(file.stem))


def recorded_kind(facts: Facts | None) -> str | None:
    """What a file says that it is: the name of the task that made it, "trial" or "comparison"."""
    if facts is None:
        return None
    if role := facts.record.get("Role"):
        return role if role == "comparison" else SUBJECT.name
    if "Crop" in facts.record:
        return "trial"
    return DENOISE.name if facts.denoised_raw else task_of(facts.made_by)


def named_kind(file: File) -> str | None:
    found = _LABEL.search(file.stem)
    return found and ("trial" if "_trial" in found[0] else found.lastgroup)


def task_of(model_task: str | None) -> str | None:
    return next((task.name for task in TASKS if model_task in (task.name, task.for_source(raw=True).name)), None)


class Lineage:
    """The links between the files of some folders, as far as they are known so far."""

    def __init__(
        self, directories: Iterable[ScannedFolder], facts: Mapping[File, Facts], origins: Mapping[File, str | None]
    ) -> None:
        """`origins` has the id of the source that a result's stamp has been checked against, or None if none fits."""
        self._directories, self._facts, self._origins = list(directories), facts, origins

    @cached_property
    def links(self) -> dict[File, Link]:
        links = {}
        for directory in self._directories:
            stems = defaultdict(list)
            results = [file for file in directory.files if has_label(file) or self._stamp(file)]
            for file in directory.files if results else ():
                stems[name_key(file.stem)].append(file)
            for file in results:
                if link := self._by_stamp(file) or _by_name(file, stems):
                    links[file] = link
        return links

    def namesakes(self, result: File) -> list[File]:
        """The photos with the name that a result's stamp gives, the likeliest first. Cameras repeat their names."""
        stamp = self._stamp(result)
        found = [file for file in self._by_name_digest.get(stamp.name, ()) if file != result] if stamp else []
        ending = f"/{result.folder_id}"
        return sorted(found, key=lambda file: (not ending.endswith(f"/{file.folder_id}"), -len(file.folder_id)))

    def first_source(self, file: File) -> File:
        """A result may have been made from another."""
        if file not in self.links:
            return file
        seen = [file]
        while link := self.links.get(seen[-1]):
            if link.source in seen:
                return min(seen[seen.index(link.source) :])
            seen.append(link.source)
        return seen[-1]

    @cached_property
    def _by_name_digest(self) -> dict[str, list[File]]:
        found = defaultdict(list)
        for directory in self._directories:
            for digest, file in directory.by_name_digest.items():
                found[digest].append(file)
        return found

    def _stamp(self, file: File) -> Stamp | None:
        facts = self._facts.get(file)
        return facts.stamp if facts else None

    def _by_stamp(self, result: File) -> Link | None:
        namesakes = self.namesakes(result)
        if origin := next((file for file in namesakes if file.id == self._origins.get(result)), None):
            return Link(origin)
        beside = next((file for file in namesakes if file.folder_id == result.folder_id), None)
        return beside and Link(beside, is_stale=result in self._origins)


def _by_name(result: File, stems: Mapping[str, list[File]]) -> Link | None:
    """For masks, for darktable's results, and for files that were renamed together."""
    stem = result.stem
    while found := _LABEL.search(stem):
        stem = stem[: found.start()]
        # Of a pair, the raw is the source of all but a denoised picture.
        wants_raw = result.is_raw or found.lastgroup != DENOISE.name or "raw-" in found[0]
        if candidates := stems.get(name_key(stem)):
            return Link(min(candidates, key=lambda file: file.is_raw != wants_raw))
    return None
