"""Connected parts of a mask, and which of them belong to the object."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from metol.imaging.photo import Floats
from metol.tasks.mask.prompts import Point, Prompts

Flags = NDArray[np.bool_]
Numbers = NDArray[np.intp]

# An object can be cut in two by what stands before it. A part that nobody clicked stays if it has this share of the
# main part's area; a box vouches for smaller ones.
_LEAST_SHARE = 0.2
_LEAST_SHARE_IN_BOX = 0.02
_LARGEST_PINHOLE = 8
_CERTAIN = 10.0


class Parts:
    """The 4-connected parts of a plane's true pixels. They are found as runs along the rows, which are few."""

    def __init__(self, plane: Flags) -> None:
        self._shape = plane.shape
        self._stride = plane.shape[1] + 1
        changes = np.flatnonzero(np.diff(plane, axis=1, prepend=False, append=False))
        self._starts, self._stops = changes[::2], changes[1::2]
        self._part_of_run = np.unique(self._roots(), return_inverse=True)[1]
        self.areas = np.bincount(self._part_of_run, self._stops - self._starts)

    def holding(self, points: Sequence[Point]) -> Flags:
        """For each part, whether one of these points lies in it."""
        columns, rows = np.rint(np.reshape(points, (-1, 2))).astype(int).clip(0, np.array(self._shape[::-1]) - 1).T
        places = (rows * self._stride + columns)[:, None]
        return self._having(((self._starts <= places) & (places < self._stops)).any(axis=0))

    def touching(self, left: float, top: float, right: float, bottom: float) -> Flags:
        rows, firsts = np.divmod(self._starts, self._stride)
        lasts = firsts + self._stops - self._starts - 1
        return self._having((top - 1 < rows) & (rows < bottom + 1) & (left - 1 < lasts) & (firsts < right + 1))

    def pixels(self, chosen: Flags) -> tuple[Numbers, Numbers]:
        """The rows and columns of the chosen parts."""
        runs = chosen[self._part_of_run]
        return np.divmod(_ranges(self._starts[runs], self._stops[runs]), self._stride)

    def _having(self, runs: Flags) -> Flags:
        return np.bincount(self._part_of_run[runs], minlength=len(self.areas)) > 0

    def _roots(self) -> Numbers:
        """For each run, the first run of its part."""
        firsts = np.searchsorted(self._stops, self._starts + self._stride, side="right")
        ends = np.searchsorted(self._starts, self._stops + self._stride)
        roots = np.arange(len(self._starts))
        above, below = roots.repeat(ends - firsts), _ranges(firsts, ends)
        while (roots[above] != roots[below]).any():
            lower, higher = np.sort([roots[above], roots[below]], axis=0)
            np.minimum.at(roots, higher, lower)
            while (roots != roots[roots]).any():
                roots = roots[roots]
        return roots


def _ranges(starts: Numbers, stops: Numbers) -> Numbers:
    lengths = stops - starts
    return np.asarray(np.arange(lengths.sum()) + (stops - lengths.cumsum()).repeat(lengths))


def without_strays(logits: Floats, prompts: Prompts) -> Floats:
    """Logits without islands and pinholes. `prompts` are in their cells."""
    cleaned = logits.copy()
    islands = Parts(logits > 0)
    if len(islands.areas):
        cleaned[islands.pixels(~_wanted(islands, prompts))] = -_CERTAIN
    holes = Parts(cleaned <= 0)
    is_pinhole = holes.areas <= min(_LARGEST_PINHOLE, _LEAST_SHARE_IN_BOX * islands.areas.sum())
    cleaned[holes.pixels(is_pinhole & ~holes.holding(prompts.excluded))] = _CERTAIN
    return cleaned


def _wanted(islands: Parts, prompts: Prompts) -> Flags:
    clicked = islands.holding(prompts.points)
    eligible = ~islands.holding(prompts.excluded)
    if prompts.box:
        eligible &= islands.touching(*prompts.box)
    if not (eligible | clicked).any():
        eligible = ~eligible
    main_area = islands.areas[clicked if clicked.any() and not prompts.box else eligible | clicked].max()
    # What dwarfs the clicked part is another object.
    eligible &= islands.areas * _LEAST_SHARE <= main_area
    least_area = main_area * (_LEAST_SHARE_IN_BOX if prompts.box else _LEAST_SHARE)
    return np.asarray(clicked | (eligible & (islands.areas >= least_area)))


def remove_specks(mask: Floats, least_area: float) -> None:
    """Clear smaller parts of a soft mask, and fill smaller holes."""
    for is_inside in (True, False):
        parts = Parts((mask > 0.5) == is_inside)
        specks = parts.pixels(parts.areas < min(least_area, parts.areas.max(initial=0)))
        mask[specks] = 1 - mask[specks]
