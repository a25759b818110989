"""Readers of reductions, softmax and normalisations."""

import math
from collections.abc import Iterable

from metol.graph.patterns.reading import attribute, constant, dimensions, require
from metol.graph.patterns.tensor.reading import Reading, reads
from metol.program.operations import Expression
from metol.program.tensor import operations as ops

_KINDS: dict[str, ops.Reduction] = {
    **dict.fromkeys(("ReduceMean", "GlobalAveragePool"), "mean"),
    **dict.fromkeys(("ReduceMax", "GlobalMaxPool"), "max"),
    **dict.fromkeys(("ReduceSum", "ReduceL2"), "sum"),
}


def _reduced(reading: Reading, source: str, axes: Iterable[int], kind: ops.Reduction) -> str:
    chosen = tuple(sorted({reading.axis(source, axis) for axis in axes}))
    require(chosen)
    shape = [1 if axis in chosen else size for axis, size in enumerate(reading.shapes[source])]
    return reading.add(ops.Reduce(chosen, kind), [source], shape)


@reads(*_KINDS)
def _reduce(reading: Reading) -> str:
    node, source = reading.node, reading.input()
    axes: Iterable[int] = range(2, len(reading.shapes[source]))
    if node.op_type.startswith("Reduce"):
        given = constant(node, 1, attribute(node, "axes", ())).ravel().tolist()
        require(given or not attribute(node, "noop_with_empty_axes", 0))
        axes = given or range(len(reading.shapes[source]))
    if node.op_type == "ReduceL2":
        result = reading.compute(("sqrt", _reduced(reading, reading.compute(("mul", source, source)), axes, "sum")))
    else:
        result = _reduced(reading, source, axes, _KINDS[node.op_type])
    return reading.reshape(result, dimensions(node.outputs[0]))


def _on_last_axes(reading: Reading, operation: ops.Softmax | ops.Normalise, source: str, first: int) -> str:
    """Over all the axes from the `first` on, as if they were one."""
    shape = reading.shapes[source]
    rows = (*shape[:first], math.prod(shape[first:]))
    return reading.reshape(reading.add(operation, [reading.reshape(source, rows)], rows), shape)


@reads("Softmax")
def _softmax(reading: Reading) -> str:
    source = reading.input()
    require(reading.opset)
    if reading.opset < 13:
        return _on_last_axes(reading, ops.Softmax(), source, reading.axis(source, attribute(reading.node, "axis", 1)))
    axis = reading.axis(source, attribute(reading.node, "axis", -1))
    rows = reading.swap(source, axis, -1)
    return reading.swap(reading.add(ops.Softmax(), [rows], reading.shapes[rows]), axis, -1)


@reads("LayerNormalization")
def _layer_norm(reading: Reading) -> str:
    node, source = reading.node, reading.input()
    operation = ops.Normalise(attribute(node, "epsilon", 1e-5))
    normal = _on_last_axes(reading, operation, source, reading.axis(source, attribute(node, "axis", -1)))
    result: Expression = ("mul", normal, reading.operand(1))
    return reading.compute(("add", result, reading.operand(2)) if reading.has_input(2) else result)


@reads("RMSNormalization")
def _root_mean_square_norm(reading: Reading) -> str:
    node, source = reading.node, reading.input()
    axes = range(reading.axis(source, attribute(node, "axis", -1)), len(reading.shapes[source]))
    power = _reduced(reading, reading.compute(("mul", source, source)), axes, "mean")
    factor = reading.compute(("div", 1.0, ("sqrt", ("add", power, attribute(node, "epsilon", 1e-5)))))
    return reading.compute(("mul", ("mul", source, factor), reading.operand(1)))


@reads("InstanceNormalization", "GroupNormalization")
def _group_norm(reading: Reading) -> str:
    node, source = reading.node, reading.input()
    shape = reading.shapes[source]
    require(len(shape) > 2)
    groups = attribute(node, "num_groups", shape[1])
    require(groups > 0 and shape[1] % groups == 0)
    grouped = reading.reshape(source, (shape[0], groups, shape[1] // groups, *shape[2:]))
    axes = range(2, len(shape) + 1)
    centred = reading.compute(("sub", grouped, _reduced(reading, grouped, axes, "mean")))
    variance = _reduced(reading, reading.compute(("mul", centred, centred)), axes, "mean")
    factor = reading.compute(("div", 1.0, ("sqrt", ("add", variance, attribute(node, "epsilon", 1e-5)))))
    terms = [constant(node, index) for index in (1, 2)]
    require(all(term.shape in ((shape[1],), (groups,)) for term in terms))
    gain, bias = (reading.constant(term.reshape(groups, -1, *[1] * (len(shape) - 2))) for term in terms)
    return reading.reshape(reading.compute(("add", ("mul", ("mul", centred, factor), gain), bias)), shape)
