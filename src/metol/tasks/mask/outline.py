"""A mask's outline as SVG."""

import numpy as np
from numpy.typing import NDArray

from metol.imaging.photo import Floats

Line = NDArray[np.float64]

_TOLERANCE = 0.25


def outline_svg(mask: Floats) -> str:
    """One path along the half level, in the mask's pixels. Holes are further loops of it."""
    height, width = mask.shape
    loops = (_simplified(line) for line in _contours(mask))
    path = "\n".join("M" + " ".join(f"{x:.2f},{y:.2f}" for x, y in loop[:-1]) + "Z" for loop in loops if len(loop) > 3)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">\n'
        f'<path fill-rule="evenodd" d="{path}"/>\n</svg>\n'
    )


def _contours(mask: Floats) -> list[Line]:
    from contourpy import contour_generator

    inside = mask > 0.5
    rows, columns = np.flatnonzero(inside.any(axis=1)), np.flatnonzero(inside.any(axis=0))
    if not rows.size:
        return []
    top, left = max(rows[0] - 1, 0), max(columns[0] - 1, 0)
    # A border of zeros closes the loops that leave the frame.
    part = np.pad(mask[top : rows[-1] + 2, left : columns[-1] + 2], 1)
    lines = contour_generator(z=part, line_type="Separate").lines(0.5)
    return [np.asarray(line) + np.array([left, top]) - 0.5 for line in lines]


def _simplified(line: Line) -> Line:
    """Douglas and Peucker's method: keep the point farthest from a chord, until none is far."""
    kept = {0, len(line) - 1}
    chords = [(0, len(line) - 1)]
    while chords:
        first, last = chords.pop()
        offsets, chord = line[first : last + 1] - line[first], line[last] - line[first]
        along = np.clip(offsets @ chord / max(chord @ chord, 1e-12), 0, 1)
        errors = np.hypot(*(offsets - along[:, None] * chord).T)
        if errors.max() > _TOLERANCE:
            farthest = first + int(errors.argmax())
            kept.add(farthest)
            chords += [(first, farthest), (farthest, last)]
    return line[sorted(kept)]
