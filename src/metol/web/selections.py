"""The masks in the making, so that a look at another photo or a reload loses no clicks."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from metol.imaging.photo import Photo, quantise
from metol.imaging.picture import Picture, Version, version_of
from metol.tasks.keeping import KeptModel, Setup
from metol.tasks.mask.masker import Masker
from metol.tasks.mask.selection import Selection

# Each holds its photo at full size.
_KEPT_SELECTIONS = 3


class Work:
    def __init__(self, selection: Selection, takes_boxes: bool) -> None:
        self.selection, self.takes_boxes = selection, takes_boxes
        self._latest: tuple[object, Photo] | None = None
        self._turn = threading.Lock()

    def full_mask(self, feather: float, invert: bool) -> Photo:
        """In 8 bits. It is kept, since panning asks for one part after another."""
        selection = self.selection
        with self._turn:
            prompts = selection.points, selection.excluded, selection.box
            key = prompts, selection.scores, selection.chosen, feather, invert
            if self._latest is None or self._latest[0] != key:
                mask = selection.mask(feather=feather, invert=invert)
                self._latest = key, Photo(quantise(mask, np.uint8)[..., None])
            return self._latest[1]


class Selections:
    def __init__(self) -> None:
        self._masker: KeptModel[Masker] = KeptModel()
        self._kept: OrderedDict[Version, Work] = OrderedDict()
        self._turn = threading.Lock()

    def of(self, path: Path, setup: Setup, read: Callable[[Path], Picture]) -> Work:
        def load() -> Masker:
            self._kept.clear()  # They belong to the model before.
            return Masker(setup.package.path, provider=setup.provider, threads=setup.threads)

        version = version_of(path)
        with self._turn:
            masker = self._masker.get(setup.identity(), load)
            if version not in self._kept:
                self._kept[version] = Work(masker.open(read(path).developed), masker.takes_boxes)
            self._kept.move_to_end(version)
            if len(self._kept) > _KEPT_SELECTIONS:
                self._kept.popitem(last=False)
            return self._kept[version]

    def close(self) -> None:
        with self._turn:
            self._kept.clear()
            self._masker.close()
