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

# Lengths are in cells of the logits' grid.
_REACH = 1.5
_CLEARANCE = 0.5
_WINDOW = 2.0
_SOFTNESS = 0.5
_FAR = 4.0
_LEAST_SLOPE = 1.5
_SPECK_AREA = 2.0
# The squared separation, in deviations, at which the colours count as much as the model.
_EVEN_SEPARATION = 6.0
_LEAST_VARIANCE = 3.0**2
_CONTRAST = 1.5
_SAMPLES = 4
_TILE = 64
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
    blur = max(0.5, np.sqrt(cell_pixels) / 20)
    softness = max(_SOFTNESS, 1.5 / np.sqrt(cell_pixels))
    tile = _TILE * (1 if max(height, width) < 2048 else 2)
    columns = [_Span(left, tile, width, palette.cells[0], blur) for left in range(0, width, tile)]

    mask = np.zeros((height, width), np.float32)
    for top in range(0, height, tile):
        row = _Span(top, tile, height, palette.cells[1], blur)
        for column in columns:
            near = fields[:, row.cells, column.cells]
            if near[0].min() > _REACH + softness:
                mask[row.pixels, column.pixels] = 1
            elif near[0].max() > -_REACH - softness:
                mask[row.pixels, column.pixels] = _tile(near, pixels, row, column, float(softness))
    remove_specks(mask, _SPECK_AREA * cell_pixels)
    return mask


def gaussian_matrix(targets: range, sources: range, deviation: float) -> Floats:
    """Blurs the pixels `sources` into the pixels `targets`."""
    offsets = np.subtract.outer(np.array(targets, np.float32), np.array(sources, np.float32)) / np.float32(deviation)
    # Far weights are cut to zero, since subnormal numbers make products many times slower.
    shares = np.exp(-0.5 * np.minimum(offsets**2, 16)) * (np.abs(offsets) < 4)
    return np.asarray(shares / shares.sum(axis=1, keepdims=True), np.float32)


class _Span:
    """One tile's extent along an axis, with the matrices that interpolate cells and smooth pixels for it."""

    def __init__(self, start: int, tile: int, length: int, cells: float, blur: float) -> None:
        stop, margin = min(start + tile, length), int(3 * blur)
        around = range(max(start - margin, 0), min(stop + margin, length))
        self.pixels, self.around = slice(start, stop), slice(around.start, around.stop)
        self.smooth = gaussian_matrix(range(start, stop), around, blur)

        centres = (np.arange(start, stop) + 0.5) * cells / length - 0.5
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


def _distance(logits: Floats) -> Floats:
    """Roughly how far each cell is inside the outline."""
    padded = np.pad(logits, 1, mode="edge")
    slope = np.hypot(padded[2:, 1:-1] - padded[:-2, 1:-1], padded[1:-1, 2:] - padded[1:-1, :-2]) / 2
    return np.asarray(np.clip(logits / np.maximum(_blurred(slope, 1.0), _LEAST_SLOPE), -_FAR, _FAR))


def _blurred(planes: Floats, deviation: float) -> Floats:
    rows, columns = (gaussian_matrix(range(count), range(count), deviation) for count in planes.shape[-2:])
    return rows @ planes @ columns.T


def _colour_rules(distance: Floats, moments: Floats) -> Floats:
    """Planes of trust, offset and three gains. A rule gives +trust for the inside's colour, -trust for the outside's."""
    rules = np.zeros((5, *distance.shape), np.float32)
    near = np.abs(distance) < _FAR
    sides = []
    for side in (distance, -distance):
        sums = _blurred(moments * np.clip(side - _CLEARANCE, 0, 1), _WINDOW)[:, near]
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
