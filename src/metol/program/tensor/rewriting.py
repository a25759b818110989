"""Finds layer norm and attention, which exporters spell out as several layers."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from metol.program.operations import Expression, Pointwise, names_in
from metol.program.tensor import operations as ops
from metol.program.tensor.operations import TensorLayer, TensorProgram

# Adding this to a score gives the same as putting it in the score's place.
_ABSORBING = -1e30
_MOST_SCORE_LAYERS = 6

# What is added to the scores, and their shape at that point.
_Mask = list[tuple[Expression, ops.Dimensions]]


def rewritten(program: TensorProgram) -> TensorProgram:
    rewriter, layers = _Rewriter(program), []
    for layer in program.layers:
        layers += rewriter.layer_norm(layer) or rewriter.attention(layer) or [layer]
    return replace(program, layers=needed_layers(layers, program.outputs))


def needed_layers(layers: Sequence[TensorLayer], outputs: Sequence[str]) -> list[TensorLayer]:
    needed, kept = set(outputs), []
    for layer in reversed(layers):
        if layer.output in needed:
            needed.update(layer.inputs)
            kept.append(layer)
    return kept[::-1]


class _Rewriter:
    """Each method is given a pattern's last layer, and returns what replaces it, or None."""

    def __init__(self, program: TensorProgram) -> None:
        self._shapes = program.shapes
        self._layers = {layer.output: layer for layer in program.layers}
        self._readers = Counter([*program.outputs, *(name for layer in program.layers for name in layer.inputs)])

    def layer_norm(self, layer: TensorLayer) -> list[TensorLayer] | None:
        match self._expression(layer.output):
            case ("div", str(centred), str(deviation)):
                pass
            case _:
                return None
        match self._expression(centred), self._expression(deviation):
            case ("sub", str(source), str(mean)), ("sqrt", str(shifted)):
                pass
            case _:
                return None
        match self._expression(shifted):
            case ("add", str(variance), float(epsilon)) if (found := self._mean(variance)) is not None:
                squares, axis = found
            case _:
                return None
        match self._expression(squares):
            case ("mul", str(first), str(second)) if first == second and self._mean(mean) == (source, axis):
                # Some models subtract the mean once for the variance, and again for the result.
                if self._expression(first) != ("sub", source, mean):
                    return None
            case _:
                return None
        order = (*(other for other in range(len(layer.shape)) if other != axis), axis)
        shape, name = tuple(layer.shape[other] for other in order), layer.output
        return [
            TensorLayer(ops.Transpose(order), (source,), f"{name}#rows", shape),
            TensorLayer(ops.Normalise(epsilon), (f"{name}#rows",), f"{name}#normal", shape),
            replace(layer, operation=ops.Transpose(tuple(np.argsort(order).tolist())), inputs=(f"{name}#normal",)),
        ]

    def attention(self, layer: TensorLayer) -> list[TensorLayer] | None:
        if not isinstance(layer.operation, ops.MatMul):
            return None
        weights, values = layer.inputs
        zeroes_nan = False
        match self._private_expression(weights):
            case ("if_nan", str(tested), 0.0, str(kept)) if tested == kept:
                weights, zeroes_nan = tested, True
        softmax = self._private(self._unmoved(weights))
        if softmax is None or not isinstance(softmax.operation, ops.Softmax):
            return None
        if (found := self._scores(softmax.inputs[0])) is None:
            return None
        product, scale, mask = found
        (queries, query_scale), (keys, key_scale) = map(self._unscaled, product.inputs)
        scores, name, layers = softmax.shape, layer.output, []
        if product.shape[-2:] != scores[-2:] or math.prod(layer.shape[:-1]) != math.prod(scores[:-1]):
            return None

        def regrouped(source: str, role: str, batch: ops.Dimensions) -> str:
            """With the softmax's axes in front. Swin has others for the mask than for the products."""
            own, result = self._shapes[source], f"{name}#{role}"
            ranked = (1,) * (len(batch) + 2 - len(own)) + own
            layers.append(TensorLayer(ops.Reshape(), (source,), f"{result} ranked", ranked))
            layers.append(TensorLayer(ops.Broadcast(), (f"{result} ranked",), f"{result} all", batch + own[-2:]))
            layers.append(TensorLayer(ops.Reshape(), (f"{result} all",), result, scores[:-2] + own[-2:]))
            return result

        inputs = [
            regrouped(queries, "queries", product.shape[:-2]),
            regrouped(keys, "keys", product.shape[:-2]),
            regrouped(values, "values", layer.shape[:-2]),
        ]
        if mask:
            inputs.append(self._mask(mask, scores, f"{name}#mask", layers))
        operation = ops.Attention(scale * query_scale * key_scale, zeroes_masked=zeroes_nan, zeroes_nan=zeroes_nan)
        layers.append(TensorLayer(operation, tuple(inputs), f"{name}#found", (*scores[:-1], layer.shape[-1])))
        return [*layers, replace(layer, operation=ops.Reshape(), inputs=(f"{name}#found",))]

    def _scores(self, name: str, depth: int = 0) -> tuple[TensorLayer, float, _Mask] | None:
        """The product that this is a multiple of, the factor, and what is added."""
        name = self._unmoved(name)
        if (layer := self._private(name)) is None or depth > _MOST_SCORE_LAYERS:
            return None
        if isinstance(layer.operation, ops.MatMul):
            return layer, 1.0, []
        source, factor = self._unscaled(name)
        if source != name:
            found = self._scores(source, depth + 1)
            if found is None:
                return None
            return found[0], found[1] * factor, [(("mul", term, factor), at) for term, at in found[2]]
        choices: list[tuple[str, Expression]] = []
        match self._expression(name):
            case ("add", str(first), str(second)):
                choices = [(first, second), (second, first)]
            case ("if_negative", condition, float(fill), str(kept)) if fill <= _ABSORBING:
                choices = [(kept, ("if_negative", condition, fill, 0.0))]
            case ("if_negative", condition, str(kept), float(fill)) if fill <= _ABSORBING:
                choices = [(kept, ("if_negative", condition, 0.0, fill))]
        for scores, term in choices:
            if self._shapes[scores] == layer.shape and (found := self._scores(scores, depth + 1)):
                return found[0], found[1], [*found[2], (term, layer.shape)]
        return None

    def _mask(self, terms: _Mask, scores: ops.Dimensions, name: str, layers: list[TensorLayer]) -> str:
        """Append the layers that sum the terms, and return the sum's name."""
        shapes: dict[str, ops.Dimensions] = {}

        def add(operation: ops.TensorOperation, inputs: Sequence[str], shape: ops.Dimensions) -> str:
            layers.append(TensorLayer(operation, tuple(inputs), f"{name} {len(layers)}", shape))
            shapes[layers[-1].output] = shape
            return layers[-1].output

        def compute(expression: Expression) -> str:
            inputs = names_in(expression)
            shape = np.broadcast_shapes(*(shapes[each] if each in shapes else self._shapes[each] for each in inputs))
            return expression if isinstance(expression, str) else add(Pointwise(expression), inputs, shape)

        total = None
        for term, at in terms:
            part = compute(term)
            if at != scores:
                own = shapes[part] if part in shapes else self._shapes[part]
                own = (1,) * (len(at) - len(own)) + own
                part = add(ops.Broadcast(), [add(ops.Reshape(), [part], own)], at[:-2] + own[-2:])
                part = add(ops.Reshape(), [part], scores[:-2] + own[-2:])
            total = part if total is None else compute(("add", total, part))
        assert total is not None
        return total

    def _unscaled(self, name: str) -> tuple[str, float]:
        """The tensor that this is a multiple of, and the factor."""
        match self._private_expression(name):
            case ("mul", str(source), float(factor)) | ("mul", float(factor), str(source)) if 1e-6 < factor < 1e6:
                return source, factor
            case ("div", str(source), float(divisor)) if 1e-6 < divisor < 1e6:
                return source, 1 / divisor
        return name, 1.0

    def _unmoved(self, name: str) -> str:
        """Looks through reshapes that leave the last two axes alone."""
        while (layer := self._private(name)) and isinstance(layer.operation, ops.Reshape):
            if self._shapes[layer.inputs[0]][-2:] != layer.shape[-2:]:
                break
            name = layer.inputs[0]
        return name

    def _mean(self, name: str) -> tuple[str, int] | None:
        match self._layers.get(name):
            case TensorLayer(ops.Reduce((axis,), "mean"), (source,)):
                return source, axis
        return None

    def _private(self, name: str) -> TensorLayer | None:
        """The layer that computes a tensor which only one other reads."""
        return self._layers.get(name) if self._readers[name] == 1 else None

    def _private_expression(self, name: str) -> Expression | None:
        return self._expression(name) if self._private(name) else None

    def _expression(self, name: str) -> Expression | None:
        layer = self._layers.get(name)
        return layer.operation.expression if layer and isinstance(layer.operation, Pointwise) else None
