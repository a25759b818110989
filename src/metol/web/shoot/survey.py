"""Learns about the folder in the background: metadata, the sources of results and, when asked, noise."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from typing import Any, TypeVar

from metol.batch.filters import Facts
from metol.batch.workers.isolation import Caller
from metol.errors import Cancelled, MetolError
from metol.web.folder import Folder
from metol.web.shoot import reading
from metol.web.shoot.levels import NoiseLevels
from metol.web.shoot.lineage import Lineage, has_label, recorded_kind
from metol.web.shoot.scanning import File, ScannedFolder, in_tree_order, scan, walk
from metol.web.shoot.shots import Shot, shots_in

_Result = TypeVar("_Result")
_FILES_AT_ONCE = 100
_FOLDERS_AT_ONCE = 200
# Reading waits until no thumbnail has been asked for this long, but not for ever.
_QUIET_SECONDS, _LONGEST_WAIT_SECONDS = 0.3, 4


@dataclass(frozen=True)
class ShootView:
    """A folder, with its subfolders if `deep`."""

    folder: str = ""
    deep: bool = False


@dataclass
class _Grouping:
    """What follows from the tree and its results' stamps. It is made again when they change."""

    number: int
    lineage: Lineage
    shots: dict[ShootView, list[Shot]] = field(default_factory=dict)


class Survey:
    """Requests only list names, and read what is known. One thread, with a helper process of its own, does the rest."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._helper = folder, Caller()
        self._tree: dict[str, ScannedFolder] = {}
        self._views: dict[ShootView, list[str]] = {}
        self._facts: dict[File, Facts] = {}
        self._levels = NoiseLevels(folder)
        self._origins: dict[File, str | None] = {}
        self._moved: set[File] = set()
        """Results whose source only its content can tell."""
        self._clock, self._learnt_at = count(1), dict[File, int]()
        self._grouping: _Grouping | None = None
        self._unwalked: Iterator[ScannedFolder] | None = None
        self._wanted, self._wants_noise = ShootView(), False
        self._busy_at = 0.0
        self._changed, self._is_closed = threading.Condition(), False
        threading.Thread(target=self._work, daemon=True).start()

    def list_again(self, view: ShootView) -> ScannedFolder:
        """Results may lie anywhere in the opened folder, so the rest of it is listed again too, but later."""
        top = scan(self._folder, view.folder)
        directories = in_tree_order(list(walk(self._folder, top))) if view.deep else [top]
        with self._changed:
            self._views[view], self._grouping = [each.id for each in directories], None
            self._add(directories)
            self._unwalked = None if view == ShootView(deep=True) else self._whole_tree()
        self.give_way()
        return top

    def report(self, view: ShootView, *, noise: bool, since: int = 0, grouping: int = 0) -> dict[str, Any]:
        """What has been learnt since the report with this `clock`, and the shots unless they have this `grouping`."""
        if view not in self._views:
            self.list_again(view)
        with self._changed:
            self._wanted, self._wants_noise = view, noise
            self._changed.notify()
            shots, files = self._shots(), self._sources()
            news = [file for file in files if file in self._facts and self._learnt_at[file] > since]
            report = {
                "clock": next(self._clock),
                "grouping": self._grouped().number,
                "facts": {file.id: self._summary(file) for file in news},
                "unread": sum(file not in self._facts for file in files),
                "unmeasured": len(self._unmeasured()),
                "busy": self._next_step() is not None,
            }
            is_known = report["grouping"] == grouping
            return report if is_known else report | {"shots": [shot.as_dict(self._facts) for shot in shots]}

    def give_way(self) -> None:
        """The grid is at work, and needs the processor first."""
        self._busy_at = time.monotonic()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._helper.close()

    def _work(self) -> None:
        with suppress(Cancelled):
            while True:
                with self._changed:
                    while not self._is_closed and not (step := self._next_step()):
                        self._changed.wait()
                if self._is_closed or not step:
                    return
                step()

    def _next_step(self) -> Callable[[], None] | None:
        """What changes the grid's cards comes first, and what has to read whole files last."""
        if self._wanted not in self._views:
            return None
        if self._unwalked:
            return partial(self._walk_on, self._unwalked)
        unread = (file for each in self._tree.values() for file in each.files if file not in self._facts)
        if results := list(islice(filter(has_label, unread), _FILES_AT_ONCE)):
            return partial(self._read, results)
        stamped = [file for file, facts in self._facts.items() if facts.stamp and facts.stamp.status]
        unchecked = [file for file in stamped if file not in self._origins]
        if unmoved := [file for file in unchecked if file not in self._moved]:
            return partial(self._find_origins, unmoved[:_FILES_AT_ONCE], by_content=False)
        if files := [file for file in self._sources() if file not in self._facts]:
            return partial(self._read, files[:_FILES_AT_ONCE])
        if unchecked:
            return partial(self._find_origins, unchecked[:4], by_content=True)
        return next((partial(self._measure, file) for file in self._unmeasured()), None)

    def _whole_tree(self) -> Iterator[ScannedFolder]:
        seen = set()
        with suppress(MetolError, OSError):
            for directory in walk(self._folder, scan(self._folder, "")):
                seen.add(directory.id)
                yield directory
            with self._changed:
                for gone in self._tree.keys() - seen - set(self._views[self._wanted]):
                    del self._tree[gone]
                    self._grouping = None

    def _walk_on(self, unwalked: Iterator[ScannedFolder]) -> None:
        directories = list(islice(unwalked, _FOLDERS_AT_ONCE))
        with self._changed:
            if self._unwalked is unwalked:
                self._add(directories)
                self._unwalked = unwalked if directories else None

    def _add(self, directories: list[ScannedFolder]) -> None:
        for directory in directories:
            if directory != (earlier := self._tree.get(directory.id)):
                self._tree[directory.id], self._grouping = directory, None
                self._forget({*earlier.files} - {*directory.files} if earlier else set())

    def _forget(self, files: set[File]) -> None:
        """A source that has changed or gone no longer vouches for its results."""
        for file in files:
            self._facts.pop(file, None)
        ids = {file.id for file in files}
        self._origins = {result: id for result, id in self._origins.items() if id and id not in ids}

    def _in_helper(self, read: Callable[[Folder, Any], _Result], argument: object) -> _Result | None:
        """None if it fails."""
        latest = time.monotonic() + _LONGEST_WAIT_SECONDS
        while (wait := min(self._busy_at + _QUIET_SECONDS, latest) - time.monotonic()) > 0:
            time.sleep(wait)
        with suppress(MetolError, OSError, MemoryError):
            return self._helper.call(read, self._folder, argument)
        if self._is_closed:
            raise Cancelled("the page has stopped")
        return None

    def _read(self, files: list[File]) -> None:
        found = self._in_helper(reading.facts_of, [file.id for file in files])
        if found is None and len(files) > 1:  # One of them has crashed the helper.
            for file in files:
                self._read([file])
            return
        with self._changed:
            for file, facts in zip(files, found or [Facts(raw=False)], strict=True):
                self._facts[file], self._learnt_at[file] = facts, next(self._clock)
                if recorded_kind(facts):
                    self._grouping = None

    def _find_origins(self, results: list[File], *, by_content: bool) -> None:
        with self._changed:
            lineage = self._grouped().lineage
            stamps = {file: facts.stamp for file in results if (facts := self._facts.get(file)) and facts.stamp}
            asked = [(stamp, [each.id for each in lineage.namesakes(file)]) for file, stamp in stamps.items()]
        found = [reading.origin_among(self._folder, *each, by_content=by_content) for each in asked]
        with self._changed:
            for file, origin in zip(stamps, found, strict=True):
                if not (origin or by_content):
                    self._moved.add(file)
                    continue
                self._origins[file], link = origin, lineage.links.get(file)
                if not link or link.is_stale or link.source.id != origin:  # Mostly the guess was right.
                    self._grouping = None

    def _measure(self, file: File) -> None:
        level = self._in_helper(reading.noise_of, file.id)
        self._levels.save(file, level)
        with self._changed:
            self._levels.put(file, level)
            self._learnt_at[file] = next(self._clock)

    def _grouped(self) -> _Grouping:
        if self._grouping is None:
            self._grouping = _Grouping(next(self._clock), Lineage(self._tree.values(), self._facts, self._origins))
        return self._grouping

    def _shots(self) -> list[Shot]:
        grouping, view = self._grouped(), self._wanted
        if view not in grouping.shots:
            directories = [self._tree[id] for id in self._views[view] if id in self._tree]
            grouping.shots[view] = shots_in(directories, self._tree, grouping.lineage)
        return grouping.shots[view]

    def _sources(self) -> list[File]:
        return [file for shot in self._shots() for file in shot.files]

    def _unmeasured(self) -> list[File]:
        shots = self._shots() if self._wants_noise else []
        return [shot.files[0] for shot in shots if shot.files[0] not in self._levels]

    def _summary(self, file: File) -> dict[str, Any]:
        facts = self._facts[file]
        rating = max([facts.rating or 0, *facts.duplicate_ratings])
        return {"iso": facts.iso, "rating": rating, "noise": self._levels.get(file)}
