"""Seeded random graphs of everything that the kernels for whole tensors cover."""

import math
from typing import NamedTuple

import numpy as np

from benchmarks.networks import Network

SIZES = (1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 32, 40, 48, 70, 80)
MOST_VALUES = 200_000


class Tensor(NamedTuple):
    name: str
    shape: tuple


class RandomGraph:
    """Each method extends a tensor by some nodes. Values keep a spread of about 1, so that no error is hidden."""

    def __init__(self, seed):
        self.net, self.random, self.feeds = Network(seed), np.random.default_rng(seed), {}
        self.tensors = []

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def input(self, shape):
        name = f"input{len(self.feeds)}"
        self.feeds[name] = self.random.standard_normal(shape, np.float32)
        return Tensor(self.net.input(name, list(shape)), tuple(shape))

    def other(self, shape):
        """A constant, an input, or an input in another order."""
        kind = self.pick("constant", "input", "transposed")
        if kind == "constant":
            return self.net.constant(self.random.standard_normal(shape))
        order = self.random.permutation(len(shape)) if kind == "transposed" else range(len(shape))
        return self.permuted(self.input([shape[axis] for axis in order]), np.argsort(order)).name

    def node(self, operator, shape, *inputs, **attributes):
        return Tensor(self.net.node(operator, *inputs, **attributes), tuple(map(int, shape)))

    def integers(self, values):
        return self.net.constant(values, np.int64)

    def reshaped(self, tensor, *shape):
        return self.node("Reshape", shape, tensor.name, self.integers(shape))

    def permuted(self, tensor, order):
        return self.node("Transpose", [tensor.shape[axis] for axis in order], tensor.name, perm=list(map(int, order)))

    def axis(self, tensor):
        return self.between(0, len(tensor.shape) - 1)

    def of_rank(self, tensor, rank):
        """With its first axes joined, or ones put before them."""
        shape = (1,) * rank + tensor.shape
        return self.reshaped(tensor, math.prod(shape[: len(shape) - rank + 1]), *shape[len(shape) - rank + 1 :])

    def transpose(self, tensor):
        return self.permuted(tensor, self.random.permutation(len(tensor.shape)))

    def reshape(self, tensor):
        left, shape = math.prod(tensor.shape), []
        for _ in range(self.between(0, 3)):
            shape.append(self.pick(*(size for size in range(1, 100) if left % size == 0)))
            left //= shape[-1]
        return self.reshaped(tensor, *shape, left)

    def slice(self, tensor):
        axis, step = self.axis(tensor), self.pick(1, 1, 1, 2, -1)
        start, stop = sorted(self.random.choice(tensor.shape[axis] + 1, 2, replace=False))
        start, stop = (start, stop) if step > 0 else (stop - 1, start - 1 - tensor.shape[axis])
        shape = _with(tensor.shape, axis, len(range(tensor.shape[axis])[start:stop:step]))
        return self.node("Slice", shape, tensor.name, *(self.integers([each]) for each in (start, stop, axis, step)))

    def gather(self, tensor):
        axis = self.axis(tensor)
        indices = self.random.integers(-tensor.shape[axis], tensor.shape[axis], self.pick(*SIZES))
        shape = _with(tensor.shape, axis, len(indices))
        return self.node("Gather", shape, tensor.name, self.integers(indices), axis=axis)

    def pad(self, tensor):
        amounts = self.random.integers(3, size=(2, len(tensor.shape))) * self.random.integers(2, size=len(tensor.shape))
        mode = self.pick("constant", "edge")
        return self.node("Pad", amounts.sum(0) + tensor.shape, tensor.name, self.integers(amounts.ravel()), mode=mode)

    def concat(self, tensor):
        axis, size = self.axis(tensor), self.pick(*SIZES)
        parts = [tensor.name, self.other(_with(tensor.shape, axis, size)), self.net.node("Tanh", tensor.name)]
        shape = _with(tensor.shape, axis, 2 * tensor.shape[axis] + size)
        return self.node("Concat", shape, *self.random.permutation(parts).tolist(), axis=axis)

    def arithmetic(self, tensor):
        shape = [self.pick(size, size, 1) for size in tensor.shape][self.pick(0, 0, self.axis(tensor)) :]
        alike = [each.name for each in self.tensors if each.shape == tensor.shape]
        other = self.pick(*alike) if alike and self.pick(0, 1) else self.other(shape)
        return self.node(self.pick("Add", "Mul", "Max"), tensor.shape, *[tensor.name, other][:: self.pick(1, -1)])

    def activation(self, tensor):
        return self.node(self.pick("LeakyRelu", "Gelu", "HardSwish", "Tanh", "Elu"), tensor.shape, tensor.name)

    def linear(self, tensor):
        tensor, channels = self.of_rank(tensor, self.pick(2, 3)), self.pick(*SIZES, 130)
        weights = self.net.weights((tensor.shape[-1], channels), 2 * tensor.shape[-1])
        product = self.node("MatMul", (*tensor.shape[:-1], channels), tensor.name, weights)
        return self.node("Add", product.shape, product.name, self.net.bias(channels))

    def classifier(self, tensor):
        depth, channels = math.prod(tensor.shape[1:]), self.pick(*SIZES)
        weights, flat = self.net.weights((channels, depth), 2 * depth), self.net.node("Flatten", tensor.name)
        shape = tensor.shape[0], channels
        return self.node("Gemm", shape, flat, weights, self.net.bias(channels), transB=1, alpha=0.5, beta=2.0)

    def product(self, tensor):
        tensor, channels = self.of_rank(tensor, 3), self.pick(*SIZES)
        right = self.other((self.pick(1, tensor.shape[0]), tensor.shape[2], channels))
        product = self.node("MatMul", (*tensor.shape[:2], channels), tensor.name, right)
        return self.node("Mul", product.shape, product.name, self.net.constant(tensor.shape[2] ** -0.5))

    def attention(self, tensor):
        queries, length, width = self.of_rank(tensor, 4), self.pick(*SIZES, 150), self.pick(*SIZES)
        *batch, count, depth = queries.shape
        if math.prod(batch) * length * max(count, depth, width) > MOST_VALUES:
            return tensor
        scores = self.net.node("MatMul", queries.name, self.other((*batch, depth, length)))
        scores = self.net.node("Div", scores, self.net.constant(depth**0.5))
        for _ in range(self.pick(0, 1, 1, 2)):
            mask = self.other([self.pick(size, 1) for size in (*batch, count)] + [length])
            scores = self.net.node("Add", scores, mask)
        values = self.other((self.pick(batch[0], 1), batch[1], length, width))
        return self.node("MatMul", (*batch, count, width), self.net.node("Softmax", scores), values)

    def softmax(self, tensor):
        axis = self.axis(tensor)
        weights = self.net.node("Softmax", tensor.name, axis=axis)
        return self.node("Mul", tensor.shape, weights, self.net.constant(tensor.shape[axis] / 2))

    def layer_norm(self, tensor):
        axis = self.axis(tensor)
        # With a spread of its own, since rounding errors are all that a flat row would give.
        source = self.net.node("Add", tensor.name, self.other(tensor.shape))
        terms = (self.net.constant(self.random.normal(1, 0.3, tensor.shape[axis:])) for _ in range(2))
        return self.node("LayerNormalization", tensor.shape, source, *terms, axis=axis, epsilon=0.01)

    def reduce(self, tensor):
        axes = sorted({self.axis(tensor) for _ in range(self.between(1, 3))} | {self.pick(0, len(tensor.shape) - 1)})
        shape = [1 if axis in axes else size for axis, size in enumerate(tensor.shape)]
        reduced = self.node(self.pick("ReduceMean", "ReduceMax"), shape, tensor.name, self.integers(axes))
        return self.node("Add", tensor.shape, reduced.name, tensor.name) if self.pick(0, 1) else reduced

    def window(self, image, largest, dilates):
        """Random attributes that fit the image, and the size that they give."""
        columns = []
        for length in image.shape[2:]:
            size, stride, dilation = self.between(1, largest), self.pick(1, 1, 2, 3), self.pick(1, 1, 1 + dilates)
            pads = self.random.integers(size, size=2).tolist()
            if (size - 1) * dilation >= length + sum(pads):
                size, pads = 1, [0, 0]
            columns.append(
                (size, stride, dilation, *pads, (length + sum(pads) - (size - 1) * dilation - 1) // stride + 1)
            )
        sizes, strides, dilations, before, after, result = zip(*columns, strict=True)
        return sizes, {"strides": strides, "dilations": dilations, "pads": before + after}, result

    def convolution(self, tensor, groups=1, channels=None):
        image, channels = self.of_rank(tensor, 4), channels or groups * self.pick(*SIZES[: 16 if groups == 1 else 12])
        sizes, attributes, result = self.window(image, 7 if image.shape[1] // groups < 8 else 3, dilates=True)
        name = self.net.conv(image.name, image.shape[1], channels, sizes, groups, **attributes)
        return Tensor(name, (image.shape[0], channels, *result))

    def grouped(self, tensor):
        depth = self.of_rank(tensor, 4).shape[1]
        return self.convolution(tensor, self.pick(*(count for count in range(1, 13) if depth % count == 0)))

    def depthwise(self, tensor):
        depth = self.of_rank(tensor, 4).shape[1]
        return self.convolution(tensor, depth, depth)

    def widened(self, tensor):
        """An image with enough channels and pixels for Winograd's method, and for 16-bit products."""
        image, channels = self.of_rank(tensor, 4), self.pick(17, 48, 64, 70)
        pads = [self.between(0, 6) if side < 8 else 0 for side in image.shape[2:] * 2]
        shape = image.shape[0], channels, image.shape[2] + pads[0] + pads[2], image.shape[3] + pads[1] + pads[3]
        return Tensor(self.net.conv(image.name, image.shape[1], channels, 1, pads=pads), shape)

    def wide(self, tensor):
        image = self.widened(tensor)
        return self.pick(self.convolution, self.linear)(
            image if self.pick(0, 1) else self.permuted(image, (0, 2, 3, 1))
        )

    def winograd(self, tensor):
        image, channels = self.widened(tensor), self.pick(*SIZES[6:], 64, 70)
        return Tensor(self.net.conv(image.name, image.shape[1], channels), _with(image.shape, 1, channels))

    def pool(self, tensor):
        image = self.of_rank(tensor, 4)
        sizes, attributes, result = self.window(image, self.pick(3, 5, 20), dilates=False)
        attributes |= self.pick({}, {"count_include_pad": 0}, {"count_include_pad": 1})
        operator = "AveragePool" if "count_include_pad" in attributes else "MaxPool"
        return self.node(operator, (*image.shape[:2], *result), image.name, kernel_shape=sizes, **attributes)

    def resize(self, tensor):
        image = self.of_rank(tensor, 4)
        shape = *image.shape[:2], self.between(2, 12), self.between(2, 12)
        mode = self.pick("nearest", "linear", "cubic")
        return self.node("Resize", shape, image.name, "", "", self.integers(shape), mode=mode)


MOVEMENTS = ("transpose", "reshape", "slice", "gather", "pad", "concat")
ARITHMETIC = ("arithmetic", "arithmetic", "activation")
LAYERS = (
    *("linear", "classifier", "product", "attention", "softmax", "layer_norm", "reduce"),
    *("convolution", "grouped", "depthwise", "winograd", "wide", "pool", "resize"),
)


def random_graph(seed):
    """A model and its feeds. Consecutive seeds start with each kind of layer in turn."""
    graph = RandomGraph(seed)
    sides = graph.between(1, graph.pick(6, 24)), graph.between(1, graph.pick(6, 24))
    tensor = graph.input((graph.pick(1, 1, 2, 3), graph.pick(*SIZES), *sides))
    kinds = [LAYERS[seed % len(LAYERS)]]
    if graph.pick(0, 1):
        kinds.insert(0, graph.pick(*MOVEMENTS))
    kinds += [graph.pick(*graph.pick(MOVEMENTS, ARITHMETIC, LAYERS)) for _ in range(graph.between(1, 5))]
    for kind in kinds:
        tensor = getattr(graph, kind)(tensor)
        graph.tensors.append(tensor)
        if math.prod(tensor.shape) > MOST_VALUES // 4:
            break
    outputs = dict.fromkeys([tensor.name, graph.pick(*graph.tensors).name][: graph.pick(1, 1, 2)])
    return graph.net.finish(*outputs, rank=None), graph.feeds


def _with(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])
