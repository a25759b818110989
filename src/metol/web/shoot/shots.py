"""Groups files into shots: a photo or a RAW+JPEG pair, with everything that was made from it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from metol.batch.filters import Facts
from metol.batch.selection import shot_name
from metol.web.shoot.lineage import Lineage, Link, named_kind, recorded_kind, task_of
from metol.web.shoot.scanning import File, ScannedFolder

_NOT_SHOWN = ("Task", "Version", "Stamp", "Checksum", "Sidecar", "LowestSidecar", "SourceOrientation", "Role")


@dataclass(frozen=True)
class Shot:
    files: list[File]
    """The first stands for the shot. Of a pair, that is the raw."""
    results: list[tuple[File, Link]]
    """The newest first."""

    def as_dict(self, facts: Mapping[File, Facts]) -> dict[str, Any]:
        first, *others = (_described(file, recorded_kind(facts.get(file)), facts) for file in self.files)
        results = [
            _described(file, recorded_kind(facts.get(file)) or named_kind(file), facts)
            | {"source": link.source.id, "stale": link.is_stale}
            for file, link in self.results
        ]
        return first | {"pair": others, "results": results}


def shots_in(view: Iterable[ScannedFolder], tree: Mapping[str, ScannedFolder], lineage: Lineage) -> list[Shot]:
    """The shots that have a file in these folders. A folder of results thus shows their sources."""
    results = defaultdict(list)
    for file, link in lineage.links.items():
        if (source := lineage.first_source(file)) != file:
            results[source].append((file, link))
    files = [file for directory in view for file in directory.files]
    # A shot stands where its source does, and after the others if that is elsewhere.
    sources = [*(file for file in files if file not in lineage.links), *map(lineage.first_source, files)]
    groups: dict[File, list[File]] = {}
    for folder_id in {source.folder_id for source in sources}:
        groups |= _paired([file for file in tree[folder_id].files if lineage.first_source(file) == file])
    shots = []
    for first in dict.fromkeys(groups[source][0] for source in sources):
        made = [each for file in groups[first] for each in results.get(file, ())]
        shots.append(Shot(groups[first], sorted(made, key=lambda each: -each[0].modified)))
    return shots


def _paired(sources: list[File]) -> dict[File, list[File]]:
    """For each of one folder's sources, all files of its shot."""
    groups = {file: [file] for file in sources}
    raws = {shot_name(file.stem): file for file in reversed(sources) if file.is_raw}
    for file in sources if raws else ():
        if not file.is_raw and (raw := raws.get(shot_name(file.stem))):
            groups[file] = groups[raw]
            groups[raw].append(file)
    return groups


def _described(file: File, kind: str | None, facts: Mapping[File, Facts]) -> dict[str, Any]:
    described = {"id": file.id, "name": file.name, "modified": file.modified / 1e9, "raw": file.is_raw}
    if kind is None:
        return described
    record = facts[file].record if file in facts else {}
    shown = {name: text for name, text in record.items() if name not in _NOT_SHOWN}
    return described | {"kind": kind, "first": task_of(record.get("FirstTask")), "record": shown}
