"""Readers of matrix products, attention, convolutions and pooling."""

import math
import re

import numpy as np
import onnx_ir as ir

from metol.graph.passes.exact_zeros import needs_direct_sums
from metol.graph.patterns.reading import NoMatch, attribute, constant, require
from metol.graph.patterns.tensor.reading import Reading, broadcast_shape, reads
from metol.graph.patterns.windows import window_of
from metol.program.operations import Convolution, Expression, Pool, Window
from metol.program.tensor import operations as ops


def _product(reading: Reading, left: str, right: str) -> str:
    first, second = reading.shapes[left], reading.shapes[right]
    require(min(len(first), len(second)) >= 2 and first[-1] == second[-2])
    return reading.add(ops.MatMul(), [left, right], (*broadcast_shape(first[:-2], second[:-2]), first[-2], second[-1]))


@reads("MatMul")
def _matmul(reading: Reading) -> str:
    left, right = reading.input(0), reading.input(1)
    first, second = reading.shapes[left], reading.shapes[right]
    require(first and second)
    left = left if len(first) > 1 else reading.reshape(left, (1, *first))
    right = right if len(second) > 1 else reading.reshape(right, (*second, 1))
    result = _product(reading, left, right)
    *batch, rows, columns = reading.shapes[result]
    return reading.reshape(result, batch + [rows] * (len(first) > 1) + [columns] * (len(second) > 1))


@reads("Einsum")
def _einsum(reading: Reading) -> str:
    """A product of two tensors, in which each letter occurs two or three times, and once at most in a term."""
    terms = re.fullmatch(r"([a-zA-Z]+),([a-zA-Z]+)->([a-zA-Z]+)", attribute(reading.node, "equation").replace(" ", ""))
    if terms is None:
        raise NoMatch
    (left, right, result), factors, sizes = terms.groups(), (reading.input(0), reading.input(1)), dict[str, int]()
    require(all(len(set(term)) == len(term) for term in terms.groups()))
    require(set(left) ^ set(right) <= set(result) <= set(left + right))
    for term, factor in zip((left, right), factors, strict=True):
        require(len(term) == len(reading.shapes[factor]))
        require(all(sizes.setdefault(*pair) == pair[1] for pair in zip(term, reading.shapes[factor], strict=True)))
    batch, summed = ([each for each in left if each in right and (each in result) == kept] for kept in (True, False))
    rows, columns = [each for each in left if each not in right], [each for each in right if each not in left]

    def matrices(factor: str, term: str, down: list[str], across: list[str]) -> str:
        moved = reading.transpose(factor, [term.index(letter) for letter in batch + down + across])
        return reading.reshape(moved, [math.prod(map(sizes.__getitem__, part)) for part in (*batch, down, across)])

    product = _product(reading, matrices(factors[0], left, rows, summed), matrices(factors[1], right, summed, columns))
    letters = batch + rows + columns
    return reading.transpose(reading.reshape(product, [sizes[each] for each in letters]), [*map(letters.index, result)])


@reads("Gemm")
def _gemm(reading: Reading) -> str:
    node, factors = reading.node, [reading.input(0), reading.input(1)]
    require(all(len(reading.shapes[factor]) == 2 for factor in factors))
    left, right = (
        reading.swap(factor, 0, 1) if attribute(node, flag, 0) else factor
        for factor, flag in zip(factors, ("transA", "transB"), strict=True)
    )
    result = _scaled(_product(reading, left, right), attribute(node, "alpha", 1.0))
    if reading.has_input(2) and (beta := attribute(node, "beta", 1.0)):
        result = ("add", result, _scaled(reading.operand(2), beta))
    return result if isinstance(result, str) else reading.compute(result)


def _scaled(value: Expression, factor: float) -> Expression:
    return value if factor == 1 else ("mul", value, factor)


@reads("Attention")
def _attention(reading: Reading) -> str:
    """Without a cache of keys. A query that may see no key gives zeros."""
    node = reading.node
    require(set(node.attributes) <= {"is_causal", "scale", "q_num_heads", "kv_num_heads", *_ATTENTION_DEFAULTS})
    require(all(attribute(node, name, usual) == usual for name, usual in _ATTENTION_DEFAULTS.items()))
    require(not any(node.inputs[4:]))
    queries, keys, values = (
        _heads(reading, reading.input(index), attribute(node, name, 0))
        for index, name in enumerate(("q_num_heads", "kv_num_heads", "kv_num_heads"))
    )
    (batch, heads, count, depth), (_, shared, length, width) = reading.shapes[queries], reading.shapes[values]
    require(reading.shapes[keys] == (batch, shared, length, depth) and reading.shapes[values][0] == batch)
    require(heads % shared == 0)
    keys, values = (reading.take(each, 1, np.arange(heads) // (heads // shared)) for each in (keys, values))
    mask: Expression | None = None
    if reading.has_input(3) and (given := node.inputs[3]) is not None:
        is_boolean = given.dtype == ir.DataType.BOOL
        mask = name = reading.tensor(given, ir.DataType.BOOL if is_boolean else ir.DataType.FLOAT)
        scores = batch, heads, count, length
        require(reading.shapes[name][-1:] == (length,) and broadcast_shape(reading.shapes[name], scores) == scores)
        if is_boolean:
            mask = ("if_negative", ("neg", name), 0.0, -math.inf)
    if attribute(node, "is_causal", 0):
        future = reading.constant(np.where(np.tri(count, length, dtype=bool), 0, -np.inf))
        mask = future if mask is None else ("add", mask, future)
    inputs = [queries, reading.swap(keys, 2, 3), values]
    if mask is not None:
        inputs.append(mask if isinstance(mask, str) else reading.compute(mask))
    operation = ops.Attention(attribute(node, "scale", 0.0) or depth**-0.5, zeroes_masked=True)
    result = reading.add(operation, inputs, (batch, heads, count, width))
    if len(reading.shapes[reading.input(0)]) == 4:
        return result
    return reading.reshape(reading.swap(result, 1, 2), (batch, count, heads * width))


_ATTENTION_DEFAULTS = {"softcap": 0, "qk_matmul_output_mode": 0, "softmax_precision": ir.DataType.FLOAT}


def _heads(reading: Reading, source: str, heads: int) -> str:
    """As [batch, head, token, channel]."""
    shape = reading.shapes[source]
    if len(shape) == 4:
        return source
    require(len(shape) == 3 and heads > 0)
    return reading.swap(reading.reshape(source, (*shape[:2], heads, shape[2] // heads)), 1, 2)


def _sliding(reading: Reading, operation: Convolution | Pool, channels: int) -> str:
    """A sequence is an image one row high."""
    source = reading.input()
    batch, depth, *size = reading.shapes[source]
    area = [1, *size][-2:]
    result = [operation.size(axis, length) for axis, length in enumerate(area)]
    image = reading.add(operation, [reading.reshape(source, (batch, depth, *area))], (batch, channels, *result))
    return reading.reshape(image, (batch, channels, *result[-len(size) :]))


def _bias(reading: Reading, channels: int) -> ops.Floats | None:
    if not reading.has_input(2):
        return None
    bias = constant(reading.node, 2)
    require(bias.shape == (channels,))
    return bias


@reads("Conv")
def _convolution(reading: Reading) -> str:
    node, shape = reading.node, reading.shapes[reading.input()]
    weights, groups = constant(node, 1), attribute(node, "group", 1)
    require(weights.ndim == len(shape) in (3, 4) and weights.dtype == np.float32 and weights.size)
    require(weights.shape[1] * groups == shape[1] and len(weights) % groups == 0)
    window = window_of(node, weights.shape[2:], len(shape) - 2)
    weights = weights.reshape(*weights.shape[:2], *window.size)
    operation = Convolution(window, weights, _bias(reading, len(weights)), groups, needs_direct_sums(node))
    return _sliding(reading, operation, len(weights))


@reads("ConvTranspose")
def _transposed_convolution(reading: Reading) -> str:
    """One whose stride is its size: a 1×1 convolution, and then a pixel shuffle."""
    node, source, weights = reading.node, reading.input(), constant(reading.node, 1)
    require(weights.ndim == len(reading.shapes[source]) == 4 and weights.dtype == np.float32 and weights.size)
    (batch, depth, height, width), (_, channels, down, across) = reading.shapes[source], weights.shape
    require(window_of(node, (down, across)) == Window((down, across), (down, across)) and len(weights) == depth)
    require(attribute(node, "group", 1) == 1 and "output_shape" not in node.attributes)
    bias, matrix = _bias(reading, channels), weights.transpose(2, 3, 1, 0).reshape(-1, depth, 1, 1)
    operation = Convolution(Window(), matrix, None if bias is None else np.tile(bias, down * across))
    deep = reading.reshape(_sliding(reading, operation, len(matrix)), (batch, down, across, channels, height, width))
    wide = reading.transpose(deep, (0, 3, 4, 1, 5, 2))
    return reading.reshape(wide, (batch, channels, height * down, width * across))


@reads("MaxPool", "AveragePool")
def _pool(reading: Reading) -> str:
    node, shape = reading.node, reading.shapes[reading.input()]
    require(len(shape) in (3, 4))
    window = window_of(node, attribute(node, "kernel_shape", ()), len(shape) - 2)
    require(window.dilations == (1, 1))
    require(all(amount < window.size[side % 2] for side, amount in enumerate(window.padding)))
    operation = Pool(window, node.op_type == "MaxPool", bool(attribute(node, "count_include_pad", 0)))
    return _sliding(reading, operation, shape[1])
