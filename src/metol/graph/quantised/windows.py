"""The window that a convolution or a pool slides over an image."""

import numpy as np

from metol.graph.patterns.reading import require
from metol.graph.quantised.reading import RealFormula
from metol.program.operations import Window
from metol.program.quantised.views import QuantisedView, Shape


def channels_last(formula: RealFormula) -> RealFormula:
    require(len(formula.shape) in (3, 4))
    return formula.picked((0, 2, 3, 1) if len(formula.shape) == 4 else (0, None, 2, 1))


def channels_first(formula: RealFormula, rank: int) -> RealFormula:
    return formula.picked((0, 3, 1, 2) if rank == 4 else (0, 3, 2))


def sliding(image: QuantisedView, window: Window, is_dense: bool) -> QuantisedView:
    """With the axes of an NHWC result, then the window's rows and columns, and if it is dense its channels."""
    (down, across), (taps_down, taps_across) = window.strides, window.dilations
    steps = [
        *([1, 0, 0, 0], [0, down, 0, 0], [0, 0, across, 0], [0, 0, 0, int(not is_dense)]),
        *([0, taps_down, 0, 0], [0, 0, taps_across, 0], *[[0, 0, 0, 1]] * is_dense),
    ]
    return image.mapped(np.array(steps, np.int64), (0, -window.padding[0], -window.padding[1], 0))


def overhangs(window: Window, source: Shape, result: Shape) -> bool:
    """Whether any window reaches outside the image."""
    return any(
        window.padding[axis] or (result[1 + axis] - 1) * window.strides[axis] + window.extent(axis) > source[1 + axis]
        for axis in (0, 1)
    )
