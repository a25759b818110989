"""The masks in the making, so that a look at another photo or a reload loses no clicks."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from metol.imaging.picture import Picture, Version, version_of
from metol.tasks.keeping import KeptModel, Setup
from metol.tasks.mask.masker import Masker
from metol.tasks.mask.selection import Selection

# Each holds its photo at full size.
_KEPT_SELECTIONS = 3


@dataclass(frozen=True)
class Work:
    selection: Selection
    takes_boxes: bool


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
