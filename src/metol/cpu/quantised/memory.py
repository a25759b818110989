"""Lays tensors out in memory: their borders, and their places in one arena."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from metol.cpu.quantised.signature import BORDER_BYTES, LINE_BYTES, SIZES, code_type
from metol.cpu.target import Target
from metol.errors import NotSupported
from metol.program.quantised.layers import QuantisedLayer
from metol.program.quantised.terms import views_in
from metol.program.quantised.views import QuantisedTensor, QuantisedView, Shape

# A product reads to the end of its last word.
_OVERRUN_BYTES = 3


@dataclass(frozen=True)
class QuantisedLayout:
    """A number is its stored value plus `offset`. Rows share the borders between them, and so do a batch's images."""

    type: str
    offset: int
    strides: Shape  # in bytes
    origin: int
    bytes: int
    borders: NDArray[np.int64]  # the start and length of each

    def start(self, view: QuantisedView) -> int:
        return self.origin + int(np.dot(view.start, self.strides))

    def steps(self, view: QuantisedView) -> list[int]:
        return [int(np.dot(row, self.strides)) for row in view.steps]


def layouts_of(layers: Sequence[QuantisedLayer], target: Target) -> dict[QuantisedTensor, QuantisedLayout]:
    """Raises NotSupported if any view would leave its tensor's memory."""
    margins: dict[QuantisedTensor, NDArray[np.int64]] = {}
    for layer in layers:
        views = [(view, layer.shape, False) for view in (layer.output, *views_in(layer.formula))]
        if layer.operation:
            views.append((layer.operation.source, layer.shape + layer.operation.window, True))
        for view, shape, is_window in views:
            reach = np.array(view.reach(shape), np.int64)
            may_overhang = is_window and view.tensor.fill is not None and not reach[:, ::3].any()
            if reach.any() and not may_overhang:
                raise NotSupported(f"{layer.name!r} would reach outside a tensor")
            margins[view.tensor] = np.maximum(margins.get(view.tensor, 0), reach)
    return {tensor: _layout(tensor, margin.max(axis=0), target) for tensor, margin in margins.items()}


def _layout(tensor: QuantisedTensor, margins: NDArray[np.int64], target: Target) -> QuantisedLayout:
    type_name = code_type(target) if tensor.kind == "codes" else tensor.kind
    offset, size = 128 * (tensor.kind == "codes" and type_name == "int8"), SIZES[type_name]
    strides = tuple(size * math.prod(tensor.shape[axis + 1 :]) for axis in range(len(tensor.shape)))
    overrun = 0 if tensor.is_external or tensor.values is not None else _OVERRUN_BYTES
    if not margins.any():
        return QuantisedLayout(
            type_name, offset, strides, 0, size * math.prod(tensor.shape) + overrun, np.zeros((0, 2), np.int64)
        )
    (batch, height, _, _), (_, rows, columns, _), (_, row_bytes, pixel, _) = tensor.shape, margins.tolist(), strides
    pitch = _whole_lines(row_bytes + max(columns * pixel, BORDER_BYTES))
    origin, image = rows * pitch + _whole_lines(pitch - row_bytes), (height + rows) * pitch
    starts = (origin + np.add.outer(np.arange(batch) * image, np.arange(height) * pitch)).ravel()
    end, gaps = origin + batch * image, np.append(0, starts + row_bytes)
    borders = np.column_stack([gaps, np.append(starts, end) - gaps])
    return QuantisedLayout(type_name, offset, (image, pitch, pixel, size), origin, end + overrun, borders)


def arena_offsets(
    layers: Sequence[QuantisedLayer], layouts: dict[QuantisedTensor, QuantisedLayout]
) -> dict[QuantisedTensor, int]:
    """For one thread. Each tensor takes the lowest gap that fits, from its first writer until its last reader."""
    offsets: dict[QuantisedTensor, int] = {}
    for tensor, live in _new_tensors(layers):
        start = 0
        for other in sorted(live, key=offsets.__getitem__):
            if start + layouts[tensor].bytes <= offsets[other]:
                break
            start = offsets[other] + _whole_lines(layouts[other].bytes)
        offsets[tensor] = start
    return offsets


def shared_arena_offsets(
    layers: Sequence[QuantisedLayer], layouts: dict[QuantisedTensor, QuantisedLayout]
) -> dict[QuantisedTensor, int]:
    """For several threads. A tensor follows only one of its size, so each thread writes lines that it has already."""
    offsets, starts_by_size, end = dict[QuantisedTensor, int](), dict[int, list[int]](), 0
    for tensor, live in _new_tensors(layers):
        size, taken = _whole_lines(layouts[tensor].bytes), {offsets[other] for other in live}
        starts = starts_by_size.setdefault(size, [])
        if taken.issuperset(starts):
            starts.append(end)
            end += size
        offsets[tensor] = next(start for start in starts if start not in taken)
    return offsets


def _new_tensors(layers: Sequence[QuantisedLayer]) -> Iterator[tuple[QuantisedTensor, list[QuantisedTensor]]]:
    """Each of the arena's tensors as it is first written, with the others that are then in use."""
    last_use = {tensor: index for index, layer in enumerate(layers) for tensor in (layer.output.tensor, *layer.reads)}
    live: list[QuantisedTensor] = []
    for index, layer in enumerate(layers):
        live, tensor = [each for each in live if last_use[each] >= index], layer.output.tensor
        if not tensor.is_external and tensor not in live:
            yield tensor, live
            live.append(tensor)


def _whole_lines(size: int) -> int:
    return size + -size % LINE_BYTES
