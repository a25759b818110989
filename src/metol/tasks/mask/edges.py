"""Enlarges a model's coarse logits to a soft mask that follows the photo's edges.

Along the coarse outline, the colours just inside and just outside it are measured, and Fisher's discriminant gives a
linear rule that tells them apart at that place. The rules are interpolated and applied to the photo's own pixels. They
move the outline only a little, and only as far as the two sides differ; elsewhere the model's smooth outline stands.
"""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from metol.imaging.photo import Floats, Pixels
from metol.tasks.mask.islands import remove_specks
from metol.tasks.mask.smoothing import blur_step, blurred

# Lengths are in cells of the logits' grid.
_REACH = 1.5
_CLEARANCE = 0.5
_WINDOW = 2.0
_SOFTNESS = 0.5
_FAR = 4.0
_LEAST_SLOPE = 0.5
_SPECK_AREA = 2.0
# Logits that are this weak on average are smoothed fully, and those twice as strong not at all.
_UNSURE = 1.2
# The squared separation, in deviations, at which the colours count as much as the model.
_EVEN_SEPARATION = 6.0
_LEAST_VARIANCE = 3.0**2
_CONTRAST = 1.5
_SAMPLES = 4
# Products this small stay on one thread. BLAS threads wait for each other by spinning, which on a busy machine
# made a mask take seconds.
_TILE = 48
_BAND = 16
_PAIRS = np.triu_indices(3)


@dataclass(frozen=True)
class Palette:
    """What the colours are like in each cell: planes of 1, red, green, blue, and their six products."""

    moments: Floats
    cells: tuple[float, float]
    """How many cells the photo covers across and down. The last may be cut."""

    @classmethod
    def of(cls, pixels: Pixels, cells: tuple[float, float]) -> "Palette":
        columns, rows = (int(np.ceil(count)) for count in cells)

        def sampled(length: int, extent: float, count: int) -> Pixels:
            places = (np.arange(count * _SAMPLES) + 0.5) * length / (extent * _SAMPLES)
            return places.astype(int).clip(0, length - 1)

        # Samples keep the variance of noise and texture, which averaging would hide.
        samples = pixels[sampled(len(pixels), cells[1], rows)].take(sampled(pixels.shape[1], cells[0], columns), axis=1)
        colours = np.ascontiguousarray(samples.transpose(2, 0, 1), np.float32) - 128
        planes = [*colours, *(colours[first] * colours[second] for first, second in zip(*_PAIRS, strict=True))]
        means = [np.asarray(Image.fromarray(plane).reduce(_SAMPLES)) for plane in planes]
        return cls(np.stack([np.ones_like(means[0]), *means]), cells)


def soft_mask(logits: Floats, palette: Palette, pixels: Pixels) -> Floats:
    """The mask at the size of `pixels`, which show the palette's photo in 8-bit sRGB."""
    height, width = pixels.shape[:2]
    distance = _distance(logits)
    fields = np.concatenate([distance[None], _colour_rules(distance, palette.moments)])
    cell_pixels = height * width / (palette.cells[0] * palette.cells[1])
    # Noise is smoothed more on a large photo, and an edge is never much sharper than a pixel.
    blur = max(0.5, cell_pixels**0.5 / 20)
    softness = float(np.clip(1.5 / cell_pixels**0.5, _SOFTNESS, _FAR - _REACH))
    columns = [_Span(left, width, palette.cells[0], blur) for left in range(0, width, _TILE)]

    mask = np.zeros((height, width), np.float32)
    for top in range(0, height, _TILE):
        row = _Span(top, height, palette.cells[1], blur)
        for column in columns:
            near = fields[:, row.cells, column.cells]
            if near[0].min() >= _REACH + softness:
                mask[row.pixels, column.pixels] = 1
            elif near[0].max() > -_REACH - softness:
                mask[row.pixels, column.pixels] = _tile(near, pixels, row, column, softness)
    remove_specks(mask, _SPECK_AREA * cell_pixels)
    return mask


class _Span:
    """One tile's extent along an axis, with the matrices that interpolate cells and smooth pixels for it."""

    def __init__(self, start: int, length: int, cells: float, blur: float) -> None:
        self.pixels, self.around, self.smooth = blur_step(start, _TILE, length, blur)
        centres = (np.arange(start, self.pixels.stop) + 0.5) * cells / length - 0.5
        taps = np.arange(int(np.floor(centres[0])) - 1, int(centres[-1]) + 3)
        distance = np.abs(centres[:, None] - taps)
        # The cubic B-spline: smooth in slope and curvature, so the grid does not show.
        shares = (np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6
        taps = taps.clip(0, int(np.ceil(cells)) - 1)
        self.cells = slice(taps[0], taps[-1] + 1)
        self.enlarge = (shares @ (taps[:, None] == np.arange(taps[0], taps[-1] + 1))).astype(np.float32)


def _tile(fields: Floats, pixels: Pixels, row: _Span, column: _Span, softness: float) -> Floats:
    distance, trust, offset, *gains = row.enlarge @ fields @ column.enlarge.T
    colours = np.ascontiguousarray(pixels[row.around, column.around].transpose(2, 0, 1), np.float32)
    red, green, blue = row.smooth @ colours @ column.smooth.T
    by_colour = np.clip(offset + gains[0] * red + gains[1] * green + gains[2] * blue, -trust, trust)
    # The model's say is set aside near its outline, in proportion to the trust in the colours.
    by_model = (distance - trust * np.clip(distance, -_REACH, _REACH)) * (2 / softness)
    vote = np.clip(by_model + _CONTRAST * by_colour, -1, 1)
    return np.asarray(0.5 + 0.5 * vote)


def steadied(logits: Floats) -> Floats:
    """Logits without two habits of the model's upsampling: a weak outermost ring, and a grid where it is unsure."""
    if min(logits.shape) > 2:
        logits = np.maximum(logits, np.pad(logits[1:-1, 1:-1], 1, mode="edge"))
    mean, strength = blurred(np.stack([logits, np.abs(logits)]), 1.2, _BAND)
    return np.asarray(logits + np.clip(2 - strength / _UNSURE, 0, 1) * (mean - logits))


def _distance(logits: Floats) -> Floats:
    """Roughly how far each cell is inside the outline."""
    above, below, left, right = _neighbours(logits)
    slope = blurred(np.hypot(below - above, right - left) / 2, 1.0, _BAND)
    depth = np.minimum(np.abs(logits) / np.maximum(slope, _LEAST_SLOPE), _FAR)
    # A weak logit far from any change of sign is still far from the outline.
    inside = logits > 0
    is_clear = np.logical_and.reduce([other == inside for other in _neighbours(inside)])
    for steps in range(1, int(_FAR) + 1):
        depth = np.maximum(depth, is_clear * np.float32(steps))
        is_clear = np.logical_and.reduce([is_clear, *_neighbours(is_clear)])
    return np.where(inside, depth, -depth)


def _neighbours(plane: Pixels) -> list[Pixels]:
    padded = np.pad(plane, 1, mode="edge")
    return [padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]]


def _colour_rules(distance: Floats, moments: Floats) -> Floats:
    """Planes of trust, offset and three gains. A rule gives +trust for the inner colour, -trust for the outer."""
    rules = np.zeros((5, *distance.shape), np.float32)
    near = np.abs(distance) < _FAR
    sides = []
    for side in (distance, -distance):
        sums = blurred(moments * np.clip(side - _CLEARANCE, 0, 1), _WINDOW, _BAND)[:, near]
        means = sums[1:] / (sums[0] + 1e-6)
        sides.append((sums[0], means[:3], means[3:] - means[_PAIRS[0]] * means[_PAIRS[1]]))
    (inner_weight, inner, inner_spread), (outer_weight, outer, outer_spread) = sides

    gains = _solved((inner_spread + outer_spread) / 2, inner - outer)
    separation = np.maximum((gains * (inner - outer)).sum(axis=0), 1e-6)
    trust = separation**2 / (separation**2 + _EVEN_SEPARATION**2)
    trust *= np.clip(np.minimum(inner_weight, outer_weight) * 50, 0, 1)
    gains *= 2 * trust / separation
    rules[:, near] = [trust, -(gains * ((inner + outer) / 2 + 128)).sum(axis=0), *gains]
    return rules


def _solved(covariance: Floats, difference: Floats) -> Floats:
    """covariance⁻¹ · difference by Cramer's rule, which is far quicker than a library call for each 3×3 matrix."""
    matrix = covariance[[[0, 1, 2], [1, 3, 4], [2, 4, 5]]].astype(np.float64) + _LEAST_VARIANCE * np.eye(3)[..., None]
    adjugate = np.cross(matrix[[1, 2, 0]], matrix[[2, 0, 1]], axis=1)
    return np.asarray((adjugate * difference).sum(axis=1) / (adjugate[0] * matrix[0]).sum(axis=0), np.float32)
