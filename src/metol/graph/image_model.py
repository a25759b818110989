"""Studies a model as a function from images to an image."""

import math
from dataclasses import dataclass, fields

import numpy as np
import onnx_ir as ir

from metol.errors import ModelError, RunError
from metol.graph import geometry
from metol.graph.float16 import widen
from metol.graph.geometry import Geometry
from metol.graph.layers.operations import Layer, Shape
from metol.graph.layers.reading import attribute
from metol.graph.layers.recognition import recognise
from metol.graph.specialise import specialise

# Photo-like, and multiples of every usual alignment. Layers that are the same at both do not depend on the size.
_TRIAL_SIZES = ((768, 1536), (1152, 768))
# For graphs that we cannot read to the end, which often want whole windows or several halvings.
_CAUTIOUS_ALIGNMENT = 16
_TO_CHANNELS_FIRST, _TO_CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


@dataclass(frozen=True)
class ImageModel:
    """If the geometry is local, the layers compute `output` from `inputs` at any aligned size."""

    geometry: Geometry
    layers: list[Layer]
    inputs: dict[str, Shape]
    output: str


@dataclass(frozen=True)
class _Trial:
    layers: list[Layer]
    is_complete: bool
    inputs: dict[str, Shape]
    output: str
    output_shape: Shape


def study(model: ir.Model) -> ImageModel:
    model = widen(model)
    declared = [_declared_shape(value) for value in model.graph.inputs]
    if not declared:
        raise ModelError("it is not an image model: it has no inputs")
    channels_last = declared[0][3] in (1, 3, 4) and declared[0][1] not in (1, 3, 4)
    declared = [[shape[axis] for axis in _TO_CHANNELS_FIRST] if channels_last else shape for shape in declared]
    channels = tuple(shape[1] or (1 if index else 3) for index, shape in enumerate(declared))
    _, _, height, width = declared[0]
    fixed_size = (height or width or 0, width or height or 0) if height or width else None
    if any(shape[2:] != declared[0][2:] for shape in declared):
        raise ModelError("it is not an image model: its inputs differ in size")
    sizes = [fixed_size] if fixed_size else _TRIAL_SIZES
    trial, *others = (_try_size(model, channels, size, channels_last) for size in sizes)
    size, (output_channels, *output_size) = sizes[0], trial.output_shape
    scale = output_size[0] // size[0]
    if output_size != [scale * size[0], scale * size[1]]:
        raise ModelError(
            f"it turns {size[1]}×{size[0]} pixels into {output_size[1]}×{output_size[0]}, which is no whole multiple"
        )
    names = list(trial.inputs)
    resolutions = [scale for axis in (0, 1) for scale in geometry.scales(trial.layers, names, axis).values()]
    alignment = math.lcm(*(scale.denominator for scale in resolutions if scale is not None))
    is_understood = trial.is_complete and all(other.is_complete for other in others)
    local = is_understood and None not in resolutions and all(_same_layers(trial, other) for other in others)
    margin = max(geometry.margin(trial.layers, names, trial.output, alignment, axis) for axis in (0, 1)) if local else 0
    if not local:
        alignment = math.lcm(*_halvings(trial, size), 1 if is_understood else _CAUTIOUS_ALIGNMENT)
    if fixed_size and any(side % alignment for side in fixed_size):
        local, margin, alignment = False, 0, math.gcd(alignment, *fixed_size)
    shapes = {**trial.inputs, **{layer.output: layer.shape for layer in trial.layers}}
    flops = sum(geometry.flops(layer, shapes) for layer in trial.layers if layer.inputs[0] in shapes)
    margin += -margin % alignment
    found = Geometry(
        channels, output_channels, scale, fixed_size, local, margin, alignment, flops / math.prod(size), channels_last
    )
    return ImageModel(found, trial.layers, trial.inputs, trial.output)


def _declared_shape(value: ir.Value) -> list[int | None]:
    if value.dtype != ir.DataType.FLOAT:
        raise ModelError(f"it is not an image model that we can feed: input {value.name!r} is {value.type}, not float")
    if value.shape is None:
        return [None] * 4
    if len(value.shape) != 4:
        raise ModelError(f"it is not an image model: input {value.name!r} has {len(value.shape)} axes, not 4")
    return [size if isinstance(size, int) else None for size in value.shape]


def _feed_shapes(
    model: ir.Model, channels: tuple[int, ...], size: tuple[int, int], channels_last: bool
) -> dict[str, tuple[int, ...]]:
    pairs = zip(model.graph.inputs, channels, strict=True)
    return {str(value.name): (1, *size, count) if channels_last else (1, count, *size) for value, count in pairs}


def _try_size(model: ir.Model, channels: tuple[int, ...], size: tuple[int, int], channels_last: bool) -> _Trial:
    try:
        graph = specialise(model, _feed_shapes(model, channels, size, channels_last)).graph
    except RunError as error:
        raise ModelError(f"it cannot take an image of {size[1]}×{size[0]} pixels: {error}") from error
    inputs, output = list(graph.inputs), graph.outputs[0]
    output_shape = _static_shape(output, channels_last)
    if channels_last:
        inputs, output = [_after_transpose(value) for value in inputs], _before_transpose(output)
    matches = recognise(graph)
    layers = [layer for match in matches for layer in match.layers]
    shapes = {str(value.name): (count, *size) for value, count in zip(inputs, channels, strict=True)}
    boundary_nodes = {value.producer() for value in (*inputs, graph.outputs[0])} if channels_last else set()
    known = {*shapes, *(layer.output for layer in layers)}
    is_complete = (
        {node for match in matches for node in match.nodes} | boundary_nodes == set(graph)
        and (output is not graph.outputs[0]) == channels_last
        and known.issuperset([str(output.name), *(name for layer in layers for name in layer.inputs)])
    )
    return _Trial(layers, is_complete, shapes, str(output.name), output_shape)


def _static_shape(output: ir.Value, channels_last: bool) -> Shape:
    if output.shape is None or len(output.shape) != 4 or not output.shape.is_static():
        raise ModelError(f"it is not an image model: output {output.name!r} has the shape {output.shape}")
    _, first, second, third = output.shape.numpy()
    return (third, first, second) if channels_last else (first, second, third)


def _is_transpose(node: ir.Node, order: tuple[int, ...]) -> bool:
    return node.op_type == "Transpose" and tuple(attribute(node, "perm", ())) == order


def _after_transpose(value: ir.Value) -> ir.Value:
    readers = value.consumers()
    return readers[0].outputs[0] if len(readers) == 1 and _is_transpose(readers[0], _TO_CHANNELS_FIRST) else value


def _before_transpose(value: ir.Value) -> ir.Value:
    node = value.producer()
    return node.inputs[0] or value if node is not None and _is_transpose(node, _TO_CHANNELS_LAST) else value


def _halvings(trial: _Trial, size: tuple[int, int]) -> list[int]:
    """The whole factors by which some layer is smaller than the input, global means apart."""
    sides = [(whole, part) for layer in trial.layers for whole, part in zip(size, layer.shape[1:], strict=True)]
    return [whole // part for whole, part in sides if part > 1 and whole % part == 0]


def _same_layers(one: _Trial, other: _Trial) -> bool:
    return len(one.layers) == len(other.layers) and all(
        first.inputs == second.inputs
        and type(first.operation) is type(second.operation)
        and all(
            _same(getattr(first.operation, field.name), getattr(second.operation, field.name))
            for field in fields(first.operation)
        )
        for first, second in zip(one.layers, other.layers, strict=True)
    )


def _same(first: object, second: object) -> bool:
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.array_equal(np.asarray(first), np.asarray(second))
    return first == second
