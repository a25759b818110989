"""Enlarging, band by band, what a model does not see: alpha, and values beyond its range."""

from collections.abc import Callable

import numpy as np

from metol.imaging.photo import Floats, Pixels, unit_values


def enlarged_alpha(alpha: Pixels, top: int, bottom: int, scale: int) -> Floats:
    """Rows `top` to `bottom` of an enlarged H×W alpha plane, from 0 to 1."""

    def source(first: int, last: int) -> Floats:
        return unit_values(alpha[first:last, :, None])

    return np.clip(enlarged_rows(source, len(alpha), top, bottom, scale, cubic=True)[..., 0], 0, 1)


def enlarged_rows(
    source: Callable[[int, int], Floats], height: int, top: int, bottom: int, scale: int, *, cubic: bool = False
) -> Floats:
    """Rows `top` to `bottom` of an enlarged picture, of which `source(top, bottom)` gives H×W×C rows."""
    if scale == 1:
        return source(top, bottom)
    first, last = max(top // scale - 2, 0), min(-(-bottom // scale) + 2, height)
    rows = source(first, last)
    enlarged = np.zeros((bottom - top, rows.shape[1] * scale, rows.shape[2]), np.float32)
    if not rows.any():
        return enlarged

    from PIL import Image

    kernel = Image.Resampling.BICUBIC if cubic else Image.Resampling.BILINEAR
    window = (0, top / scale - first, rows.shape[1], bottom / scale - first)
    for channel in range(rows.shape[2]):
        plane = Image.fromarray(np.ascontiguousarray(rows[..., channel]))
        enlarged[..., channel] = np.asarray(plane.resize((enlarged.shape[1], bottom - top), kernel, window))
    return enlarged
