"""Decodes a tensor's stored bytes and its quantisation."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from metol.errors import ModelError
from metol.graph import limits
from metol.graph.values import Array
from metol.importers.tflite.flatbuffer import Table
from metol.importers.tflite.reader import Subgraph, Tensor, TfliteFile, pick
from metol.importers.tflite.sparse import densify

_BLOCKWISE = 2
# Two bits become 32, and subgraphs may share their weights.
_MAX_BYTES_PER_STORED_BYTE = 64


@dataclass(frozen=True)
class Quantisation:
    """real = (stored - zero_point) * scale. Both are scalars, vectors along `axis`, or one for each block of a row."""

    scale: Array
    zero_point: Array
    axis: int = 0
    block_size: int = 0

    def dequantise(self, stored: Array) -> Array:
        if self.block_size:
            blocks = stored.reshape(-1, self.block_size)
            centred = blocks.astype(np.float32) - self.zero_point.reshape(-1, 1).astype(np.float32)
            return np.asarray(centred * self.scale.reshape(-1, 1)).reshape(stored.shape)
        shape = [-1 if axis == self.axis else 1 for axis in range(stored.ndim)] if self.scale.ndim else []
        centred = stored.astype(np.float32) - self.zero_point.reshape(shape).astype(np.float32)
        return np.asarray(centred * self.scale.reshape(shape))

    def transposed(self, order: tuple[int, ...]) -> "Quantisation":
        return replace(self, axis=order.index(self.axis)) if self.scale.ndim else self


class Constants:
    def __init__(self, file: TfliteFile) -> None:
        self._bytes_left = limits.MAX_EXPANDED_BYTES + _MAX_BYTES_PER_STORED_BYTE * file.size
        self._arrays: dict[Tensor, Array] = {}

    def array(self, tensor: Tensor) -> Array:
        """The stored values, dense, with types narrower than a byte unpacked."""
        if tensor not in self._arrays:
            try:
                self._arrays[tensor] = self._decode(tensor)
            except ValueError as error:
                raise ModelError(f"tensor {tensor.name!r} is damaged: {error}") from error
        return self._arrays[tensor]

    def _decode(self, tensor: Tensor) -> Array:
        count, bits = math.prod(tensor.shape), tensor.dtype.bitwidth
        if min(tensor.shape, default=0) < 0:
            raise ValueError(f"its shape is {list(tensor.shape)}")
        if tensor.sparsity is None and tensor.data.size * 8 < count * bits:
            raise ValueError(f"its {tensor.data.size} bytes do not fill the shape {list(tensor.shape)}")
        self._bytes_left -= 4 * count
        if self._bytes_left < 0:
            raise ModelError(
                f"with {tensor.name!r}, its weights expand by more than {limits.MAX_EXPANDED_BYTES:,} bytes"
            )
        data = tensor.data if tensor.sparsity is not None else tensor.data[: -(-count * bits // 8)]
        if bits < 8:
            # Each field is moved to the top of its byte, so that the shift back down extends its sign.
            raised = data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
            values = raised.view(np.int8 if tensor.dtype.is_signed() else np.uint8).ravel() >> (8 - bits)
        elif tensor.dtype == ir.DataType.BOOL:
            values = data != 0
        else:
            values = np.require(data.view(tensor.dtype.numpy()), requirements="A")
        if tensor.sparsity is not None:
            return densify(values, tensor.shape, tensor.sparsity)
        return values[:count].reshape(tensor.shape)

    def quantisation(self, tensor: Tensor, subgraph: Subgraph) -> Quantisation | None:
        """None for floats, and for integers without a scale. 32- and 64-bit integers are never scaled alone."""
        table = tensor.quantisation
        if table is None or not tensor.dtype.is_integer() or tensor.dtype.bitwidth > 16:
            return None
        kind, details = table.scalar(4, "B"), table.table(5)
        if kind == _BLOCKWISE and details is not None:
            return self._blockwise(tensor, details, subgraph)
        if kind:
            raise ModelError(f"tensor {tensor.name!r} has quantisation of kind {kind}, which is not supported")
        scale, zero_point, axis = table.array(2, "f").copy(), table.array(3, "q"), table.scalar(6, "i")
        if not scale.any():
            return None
        if len(zero_point) < 2:
            zero_point = np.full(len(scale), zero_point.sum())
        # Old converters name the weights' axis on a vector too.
        axis = 0 if len(tensor.shape) == 1 else axis
        fits_axis = len(scale) == 1 or (axis >= 0 and tensor.shape[axis : axis + 1] == (len(scale),))
        if not fits_axis or len(zero_point) != len(scale) or not (np.isfinite(scale) & (scale >= 0)).all():
            raise ModelError(f"the scales of tensor {tensor.name!r} are not valid for its shape {list(tensor.shape)}")
        bounds = np.iinfo(storage_type(tensor.dtype))
        if zero_point.min() < bounds.min or zero_point.max() > bounds.max:
            raise ModelError(f"a zero point of tensor {tensor.name!r} is outside the range of its type")
        shape = () if len(scale) == 1 else scale.shape
        return Quantisation(scale.reshape(shape), zero_point.astype(bounds.dtype).reshape(shape), axis)

    def _blockwise(self, tensor: Tensor, details: Table, subgraph: Subgraph) -> Quantisation:
        user = f"tensor {tensor.name!r}"
        scale = self.array(pick(subgraph.tensors, details.scalar(0, "i"), "tensor", user)).astype(np.float32)
        zero_index, block_size = details.scalar(1, "i"), details.scalar(2, "i")
        zero_point = np.zeros(1) if zero_index < 0 else self.array(pick(subgraph.tensors, zero_index, "tensor", user))
        is_along_rows = math.prod(details.numbers(3)[:-1]) == 1
        if not (is_along_rows and tensor.data.size and scale.size * block_size == math.prod(tensor.shape) > 0):
            raise ModelError(f"the blocks of {user} do not run along its rows, one scale each")
        return Quantisation(scale, zero_point, block_size=block_size)


def storage_type(dtype: ir.DataType) -> np.dtype[Any]:
    return dtype.numpy() if dtype.bitwidth >= 8 else np.dtype(np.int8 if dtype.is_signed() else np.uint8)


def held_type(tensor: Tensor) -> ir.DataType:
    """The type of the values that hold this tensor in the graph; for a complex one, of each part."""
    if tensor.dtype == ir.DataType.COMPLEX64:
        return ir.DataType.FLOAT
    return ir.DataType.from_numpy(storage_type(tensor.dtype))
