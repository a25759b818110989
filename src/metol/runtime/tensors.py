"""A model's inputs and outputs as callers see them, and the checks on what they pass."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from metol.errors import RunError, UsageError
from metol.runtime.arguments import whole_number

if TYPE_CHECKING:
    import onnx_ir as ir

Shape = tuple[int | str | None, ...]

# By the name of the graph library's class, so that this module loads without it.
_KINDS = {"TensorType": "tensor", "NoneType": "tensor", "SequenceType": "sequence", "OptionalType": "optional"}


@dataclass(frozen=True)
class TensorInfo:
    """One input or output.

    A size in `shape` is a number, a symbolic name, or None if it is free; `shape` is None if even the rank is.
    `kind` is "tensor", "sequence" (a list of arrays), "optional" (may be None) or "other" (ONNX's maps).
    """

    name: str
    dtype: np.dtype[Any] | None
    shape: Shape | None
    kind: str = "tensor"

    def __str__(self) -> str:
        kind = "" if self.kind == "tensor" else f"{self.kind} of "
        return f"{self.name}: {kind}{'any type' if self.dtype is None else self.dtype} {format_shape(self.shape)}"


Infos = tuple[TensorInfo, ...]


def format_shape(shape: Sequence[int | str | None] | None) -> str:
    return "[...]" if shape is None else f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def tensor_info(value: ir.Value, dimensions: Mapping[str, int] | None = None) -> TensorInfo:
    """`dimensions` gives sizes in place of symbolic names."""
    kind = _KINDS.get(type(value.type).__name__, "other")
    dtype = value.dtype.numpy() if kind != "other" and value.dtype else None
    shape = None if value.shape is None else tuple(_size(size, dimensions or {}) for size in value.shape)
    return TensorInfo(value.name or "", dtype, shape, kind)


def _size(dimension: int | ir.SymbolicDim, known: Mapping[str, int]) -> int | str | None:
    return dimension if isinstance(dimension, int) else known.get(dimension.value or "", dimension.value)


def fixed_shape(info: TensorInfo) -> tuple[int, ...] | None:
    sizes = tuple(size for size in info.shape or () if isinstance(size, int))
    return sizes if info.kind == "tensor" and sizes == info.shape else None


def boundary_infos(graph: ir.Graph, dimensions: Mapping[str, int]) -> tuple[Infos, Infos]:
    """The inputs and the outputs, with these sizes for their named dimensions."""
    known = {size: None for value in graph.inputs for size in tensor_info(value).shape or () if isinstance(size, str)}
    for name in dimensions:
        if name not in known:
            raise UsageError(f"no input has a dimension named {name!r}; they have {_listed(known) or 'none'}")
    sizes = {name: whole_number(size, f"dimension {name!r}") for name, size in dimensions.items()}
    inputs, outputs = (tuple(tensor_info(value, sizes) for value in side) for side in (graph.inputs, graph.outputs))
    return inputs, outputs


def checked_feeds(inputs: Sequence[TensorInfo], feeds: Mapping[str, Any], any_size: bool = False) -> list[Any]:
    """The feeds in the model's order, each tensor as an aligned C-ordered array. With `any_size`, only ranks count."""
    if type(feeds) is dict and len(feeds) == len(inputs) and (arrays := _ready_feeds(inputs, feeds, any_size)):
        return arrays
    if not isinstance(feeds, Mapping):
        raise RunError(f"feeds must map input names ({_names(inputs)}) to arrays, not be a {type(feeds).__name__}")
    if len(feeds) != len(inputs) or not all(info.name in feeds for info in inputs):
        _check_names(inputs, feeds)
    return [_checked_feed(info, feeds.get(info.name), any_size) for info in inputs]


def _ready_feeds(inputs: Sequence[TensorInfo], feeds: Mapping[str, Any], any_size: bool) -> list[Any] | None:
    """The usual case, in few steps: every feed is an array that needs no conversion."""
    arrays = []
    for info in inputs:
        array = feeds.get(info.name)
        if type(array) is not np.ndarray or info.dtype is None or array.dtype != info.dtype or info.kind != "tensor":
            return None
        flags = array.flags
        if not (flags.c_contiguous and flags.aligned):
            return None
        arrays.append(array)
    for info, array in zip(inputs, arrays):  # noqa: B905 - a keyword makes it three times slower
        if not (any_size and info.shape and len(info.shape) == array.ndim):
            _check_shape(info, array.shape, any_size)
    return arrays


def checked_shapes(
    inputs: Sequence[TensorInfo], shapes: Mapping[str, Sequence[int]], any_size: bool = False
) -> tuple[tuple[int, ...] | None, ...]:
    """A shape for each tensor input, in the model's order."""
    complete = {info.name: fixed_shape(info) for info in inputs}
    for name, shape in shapes.items():
        complete[name] = tuple(whole_number(size, f"each size of input {name!r}") for size in shape)
    _check_names(inputs, complete)
    for info in inputs:
        if (sizes := complete[info.name]) is not None:
            _check_shape(info, sizes, any_size)
        elif info.kind == "tensor":
            raise RunError(f"input {info.name!r} is {format_shape(info.shape)}, so its shape must be given")
    return tuple(complete.values())


def _check_names(inputs: Sequence[TensorInfo], given: Mapping[str, Any]) -> None:
    if unknown := [name for name in given if not any(name == info.name for info in inputs)]:
        raise RunError(f"there is no input {_listed(unknown)}; the model has {_names(inputs) or 'none'}")
    if missing := [info for info in inputs if info.name not in given and info.kind != "optional"]:
        raise RunError(f"input {_names(missing)} is missing")


def _checked_feed(info: TensorInfo, feed: Any, any_size: bool) -> Any:
    if info.kind == "tensor":
        array = _checked_array(info, feed)
        _check_shape(info, array.shape, any_size)
        return array
    if info.kind == "other" or (info.kind == "optional" and feed is None):
        return feed
    if isinstance(feed, list | tuple):
        return [_checked_array(info, item) for item in feed]
    if info.kind == "sequence":
        raise RunError(f"input {info.name!r} must be a list of arrays, not a {type(feed).__name__}")
    return _checked_array(info, feed)


def _checked_array(info: TensorInfo, feed: Any) -> np.ndarray[Any, Any]:
    if not hasattr(feed, "__array__"):
        raise RunError(f"input {info.name!r} must be a NumPy array, not a {type(feed).__name__}")
    array = np.asarray(feed)
    if info.dtype is not None and array.dtype != info.dtype:
        if info.dtype.kind == "O" and array.dtype.kind in "UT":
            return array.astype(object)
        if not (info.dtype == np.float16 and array.dtype == np.float32):
            raise RunError(f"input {info.name!r} must be {info.dtype}, not {array.dtype}")
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


def _check_shape(info: TensorInfo, shape: tuple[int, ...], any_size: bool) -> None:
    """Sizes of one name may differ, since exporters give one name to unrelated sizes."""
    if info.shape is None or info.shape == shape:
        return
    if len(shape) != len(info.shape):
        raise RunError(
            f"input {info.name!r} must have rank {len(info.shape)}, {format_shape(info.shape)}, "
            f"not shape {format_shape(shape)}"
        )
    for wanted, size in zip(info.shape, shape, strict=True):
        if isinstance(wanted, int) and wanted != size and not any_size:
            raise RunError(f"input {info.name!r} must have shape {format_shape(info.shape)}, not {format_shape(shape)}")


def chosen_outputs(outputs: Infos, names: Iterable[str]) -> Infos:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise RunError(f"outputs must be a list of names, not {names!r}")
    by_name, names = {info.name: info for info in outputs}, list(names)
    if unknown := [name for name in names if not isinstance(name, str) or name not in by_name]:
        raise RunError(f"there is no output {_listed(unknown)}; the model has {_names(outputs)}")
    if not names:
        raise RunError(f"no output was asked for; the model has {_names(outputs)}")
    return tuple(by_name[name] for name in dict.fromkeys(names))


def check_buffers(outputs: Sequence[TensorInfo], buffers: Mapping[str, Any]) -> None:
    """Check all that can be known before the run."""
    if not isinstance(buffers, Mapping):
        raise RunError(f"out must map output names ({_names(outputs)}) to arrays, not be a {type(buffers).__name__}")
    by_name = {info.name: info for info in outputs}
    for name, buffer in buffers.items():
        if name not in by_name:
            raise RunError(f"there is no output {name!r}; the run gives {_names(outputs)}")
        if not (isinstance(buffer, np.ndarray) and buffer.flags.writeable):
            raise RunError(f"the buffer for output {name!r} must be a writable NumPy array")
        dtype = by_name[name].dtype
        if dtype is not None and buffer.dtype != dtype and not (dtype == np.float16 and buffer.dtype == np.float32):
            raise RunError(f"the buffer for output {name!r} must be {dtype}, not {buffer.dtype}")


def fill_buffers(results: dict[str, Any], buffers: Mapping[str, Any]) -> None:
    """Put each result into its buffer, and the buffer in its place. If one does not fit, none is touched."""
    for name, buffer in buffers.items():
        result = results[name]
        if not isinstance(result, np.ndarray) or not np.can_cast(result.dtype, buffer.dtype, "same_kind"):
            raise RunError(f"output {name!r} is not a tensor of {buffer.dtype}, as its buffer is")
        if buffer.shape != result.shape:
            wanted, given = format_shape(result.shape), format_shape(buffer.shape)
            raise RunError(f"the buffer for output {name!r} must have shape {wanted}, not {given}")
    for name, buffer in buffers.items():
        np.copyto(buffer, results[name])
        results[name] = buffer


class HalfBoundary:
    """Converts a float16 model's feeds and outputs, since its caller and its kernels may each use float32."""

    def __init__(self, inputs: Infos, outputs: Infos, computed: Sequence[ir.Value]) -> None:
        """`inputs` and `outputs` are as declared. The `computed` inputs may have been widened since."""
        self._computed_types = {
            index: tensor_info(computed[index]).dtype for index, info in enumerate(inputs) if _is_half(info)
        }
        self._outputs = [info.name for info in outputs if _is_half(info)]
        self.converts = bool(self._computed_types or self._outputs)

    def to_computed(self, feeds: list[Any]) -> list[Any]:
        converted = feeds.copy()
        for index, dtype in self._computed_types.items():
            converted[index] = np.asarray(feeds[index], dtype)
        return converted

    def to_callers(self, results: dict[str, Any], feeds: Sequence[Any]) -> None:
        for name in filter(results.__contains__, self._outputs):
            gave_float32 = any(feeds[index].dtype == np.float32 for index in self._computed_types)
            results[name] = np.asarray(results[name], np.float32 if gave_float32 else np.float16)


def _is_half(info: TensorInfo) -> bool:
    return info.kind == "tensor" and info.dtype == np.float16


def read_only(value: Any) -> Any:
    """A read-only view for callbacks and plug-ins, which must not change tensors that later nodes read."""
    if isinstance(value, list):
        return [read_only(item) for item in value]
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _names(infos: Sequence[TensorInfo]) -> str:
    return _listed([info.name for info in infos])


def _listed(names: Sequence[str] | Mapping[str, Any]) -> str:
    return ", ".join(map(repr, names))
