"""The reader of Resize."""

import numpy as np
import onnx_ir as ir

from metol.graph.patterns.layout import resize_of
from metol.graph.quantised.layout import reshaped
from metol.graph.quantised.reading import QuantisedReading, RealFormula, reads, shape_of
from metol.graph.quantised.windows import channels_first, channels_last
from metol.program.quantised import terms
from metol.program.quantised.layers import Resampling
from metol.program.sampling import Taps


@reads("Resize")
def _resize(reading: QuantisedReading, node: ir.Node) -> RealFormula:
    resize, image = resize_of(node), channels_last(reading.settle(node.inputs[0], (0, 2, 3, 1)))
    (batch, height, width, channels), size = image.shape, shape_of(node.outputs[0])[2:]
    down, across = resize.taps(0, height), resize.taps(1, width)
    if _repeats(down, height) and _repeats(across, width):
        sizes = batch, height, len(down[0]) // height, width, len(across[0]) // width, channels
        spread = image.picked((0, 1, None, 2, None, 3)).broadcast(sizes)
        return channels_first(reshaped(reading, spread, (batch, size[0], size[1], channels)), 4)
    # Across first, because that pass is the slower, and an enlarged image has fewer rows then.
    return channels_first(_resampled(reading, _resampled(reading, image, 2, across), 1, down), 4)


def _repeats(taps: Taps, size: int) -> bool:
    return np.array_equal(taps[0], np.arange(size).repeat(len(taps[0]) // size)[:, None])


def _resampled(reading: QuantisedReading, image: RealFormula, axis: int, taps: Taps) -> RealFormula:
    source, shape = reading.image(image, None), (*image.shape[:axis], len(taps[0]), *image.shape[axis + 1 :])
    view = source.view.picked([*(None if each == axis else each for each in range(4)), axis])
    operation = Resampling(view, (image.shape[axis],), axis, *taps)
    return RealFormula(source.decoded(terms.read(reading.compute(operation, shape))), shape)
