"""Unsaved masks. Each tab keeps its own steps and sends them along, so these are only caches."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from cachetools import LRUCache

from metol.imaging.photo import Photo, Pixels, Region, quantise
from metol.imaging.picture import Picture, Version, version_of
from metol.store.package import Package
from metol.store.settings import Settings
from metol.tasks.mask.finish import Finish
from metol.tasks.mask.model import MaskModel
from metol.tasks.mask.scene import Scene
from metol.tasks.mask.selection import Selection
from metol.tasks.model_cache import ModelCache

# Each holds its photo at full size.
_KEPT_DRAFTS = 3


@dataclass(frozen=True)
class DraftStep:
    action: Literal["add", "find_subject", "choose"]
    points: tuple[tuple[float, float], ...] = ()
    exclude: tuple[tuple[float, float], ...] = ()
    box: tuple[float, float, float, float] | None = None
    candidate: int = 0


Steps = tuple[DraftStep, ...]


class Draft:
    """One photo's selection. It is taken back and forward to whichever steps are asked for."""

    def __init__(self, selection: Selection, takes_boxes: bool) -> None:
        self._selection, self._takes_boxes = selection, takes_boxes
        self._taken: list[DraftStep] = []
        self._has_clear_subject = True
        self._full_size = lru_cache(1)(self.pixels)
        self._lock = threading.RLock()
        self.saved: dict[object, Version] = {}
        """The files that were written, by what they were made from."""

    @contextmanager
    def after(self, steps: Steps) -> Iterator[Selection]:
        with self._lock:
            while tuple(self._taken) != steps[: len(self._taken)]:
                self._taken.pop()
                self._selection.undo()
            for step in steps[len(self._taken) :]:
                self._take(step)
                self._taken.append(step)
            yield self._selection

    def prompts(self, steps: Steps) -> dict[str, Any]:
        with self.after(steps) as selection:
            names = "points", "excluded", "box", "scores", "chosen"
            is_guess = bool(steps) and steps[-1].action == "find_subject" and not self._has_clear_subject
            return {name: getattr(selection, name) for name in names} | {
                "takes_boxes": self._takes_boxes,
                "is_guess": is_guess,
            }

    def pixels(self, steps: Steps, finish: Finish, longest: int | None = None) -> Pixels:
        with self.after(steps) as selection:
            return quantise(selection.mask(longest, **vars(finish)), np.uint8)

    def part(self, steps: Steps, finish: Finish, region: Region) -> Pixels:
        """The whole mask is kept, since panning asks for one part after another."""
        with self._lock:
            return Photo(self._full_size(steps, finish)[..., None]).crop(*region).pixels[..., 0]

    def _take(self, step: DraftStep) -> None:
        match step.action:
            case "add":
                self._selection.add(step.points, step.exclude, step.box)
            case "find_subject":
                self._has_clear_subject = self._selection.find_subject()
            case "choose":
                self._selection.choose(step.candidate)


class Drafts:
    def __init__(self) -> None:
        self._model = ModelCache(MaskModel)
        self._kept: LRUCache[tuple[MaskModel, Version], Draft] = LRUCache(_KEPT_DRAFTS)
        self._lock = threading.Lock()

    def of(self, path: Path, package: Package, settings: Settings, read: Callable[[Path], Picture]) -> Draft:
        with self._lock:
            model = self._model.get(package, settings)
            if (key := (model, version_of(path))) not in self._kept:
                selection = Selection(Scene(model, read(path).developed), None)
                self._kept[key] = Draft(selection, model.architecture.takes_boxes)
            return self._kept[key]

    def close(self) -> None:
        with self._lock:
            self._kept.clear()
            self._model.close()
