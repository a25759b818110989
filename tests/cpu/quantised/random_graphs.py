"""Seeded random QDQ graphs.

Their scales are powers of two, so float32 computes them exactly and any two runtimes must give the same codes, ties
included. Operators that cannot be exact come last, each for an output of its own.
"""

from dataclasses import dataclass, replace

import numpy as np
from onnx import helper, numpy_helper

CHANNELS = (1, 2, 3, 4, 5, 8, 12, 16, 17, 24, 32, 40, 64, 70, 130)


@dataclass(frozen=True)
class Real:
    """A dequantised tensor."""

    name: str
    shape: tuple
    scale: float
    zero: np.generic


class Maker:
    def __init__(self, seed, is_exact=True):
        self.random, self.is_exact = np.random.default_rng(seed), is_exact
        self.dtype = self.pick(np.int8, np.uint8)
        self.nodes, self.constants, self.feeds, self.outputs, self.earlier = [], [], {}, {}, []

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def count(self, low, high):
        return int(self.random.integers(low, high + 1))

    def codes(self, dtype, shape=()):
        return np.asarray(self.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape), dtype)

    def step(self, about):
        return np.float32(2.0 ** np.round(np.log2(about)) if self.is_exact else about * self.random.uniform(0.7, 1.4))

    def node(self, operator, *inputs, outputs=1, **attributes):
        names = [each.name if isinstance(each, Real) else each for each in inputs]
        for index, each in enumerate(names):
            if not isinstance(each, str):
                names[index] = f"c{len(self.constants)}"
                self.constants.append(numpy_helper.from_array(np.asarray(each), names[index]))
        results = [f"v{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(operator, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def quantised(self, name, shape, about=None, like=None):
        """With steps of about that size, or with another tensor's."""
        scale = like.scale if like else self.step(about)
        zero = like.zero if like else self.pick(self.dtype(np.iinfo(self.dtype).min), *self.codes(self.dtype, 3))
        codes = self.node("QuantizeLinear", name, scale, zero)
        self.earlier.append(Real(self.node("DequantizeLinear", codes, scale, zero), tuple(shape), scale, zero))
        return self.earlier[-1]

    def input(self, shape):
        """Floats or codes, with channels first or last."""
        name, is_last = f"input{len(self.feeds)}", len(shape) == 4 and self.pick(False, True)
        fed_shape = (shape[0], *shape[2:], shape[1]) if is_last else shape
        scale, zero = self.step(0.03), self.codes(self.dtype)[()]
        if is_float := self.pick(False, True):
            self.feeds[name] = (self.random.integers(-300, 300, fed_shape) * scale / 2).astype(np.float32)
        else:
            self.feeds[name] = self.codes(self.dtype, fed_shape)
        name = self.node("Transpose", name, perm=(0, 3, 1, 2)) if is_last else name
        name = self.node("QuantizeLinear", name, scale, zero) if is_float else name
        self.earlier.append(Real(self.node("DequantizeLinear", name, scale, zero), tuple(shape), scale, zero))
        return self.earlier[-1]

    def output(self, real, steps=0):
        """As floats or codes. It may be off by `steps`."""
        name, tolerance = real.name, steps * real.scale * 1.001
        if self.pick(False, True):
            name, tolerance = self.node("QuantizeLinear", name, real.scale, real.zero), steps
        if len(real.shape) == 4 and self.pick(False, True):
            name = self.node("Transpose", name, perm=(0, 2, 3, 1))
        self.outputs[self.node("Identity", name)] = tolerance

    def weights_and_bias(self, source, shape, axis, depth):
        """Per tensor or per channel; signed, or unsigned with a zero point; with a bias of integers, floats or none."""
        dtype, count = self.pick(np.int8, np.int8, np.uint8), self.pick((), shape[axis : axis + 1])
        scale = np.asarray(self.step(0.01) * 2.0 ** self.random.integers(-1, 1, count), np.float32)
        zero = np.zeros(count, dtype) if dtype == np.int8 else self.random.integers(90, 160, count).astype(dtype)
        codes = self.codes(dtype, shape)
        if depth > 400:  # Most are then zero, or float32 could not hold the sums exactly.
            along = zero.reshape([-1 if each == axis and count else 1 for each in range(len(shape))])
            codes = np.where(self.random.random(shape) < 400 / depth, codes, along)
        operands = [self.node("DequantizeLinear", codes, scale, zero, axis=axis)]
        bias, bias_scale = self.random.integers(-9000, 9000, shape[axis]).astype(np.int32), scale * source.scale
        if (kind := self.pick("codes", "codes", "floats", None)) == "codes":
            operands.append(self.node("DequantizeLinear", bias, bias_scale, axis=0))
        elif kind:
            operands.append((bias * bias_scale).astype(np.float32))
        return operands, float(source.scale * scale.max() * np.sqrt(min(depth, 400)) * 90)

    def activated(self, name, about):
        kind = self.pick(None, None, "Relu", "Clip")
        bounds = [np.float32(self.step(about) * factor) for factor in (-20.5, 50)] if kind == "Clip" else []
        return self.node(kind, name, *bounds) if kind else name

    def window(self, source, most=4, dilates=True):
        sizes, attributes = (
            [],
            {"kernel_shape": [], "strides": [], "dilations": [], "pads": [0] * 2 * len(source.shape[2:])},
        )
        for axis, size in enumerate(source.shape[2:]):
            taps, stride = self.pick(1, 3, 3, self.count(1, most)), self.pick(1, 1, 1, 2, 3)
            dilation, before, after = self.pick(1, 1, 1, 1 + dilates), self.count(0, taps - 1), self.count(0, taps - 1)
            if (taps - 1) * dilation >= size + before + after:
                taps, dilation, before, after = 1, 1, 0, 0
            for key, value in (("kernel_shape", taps), ("strides", stride), ("dilations", dilation)):
                attributes[key].append(value)
            attributes["pads"][axis :: len(source.shape[2:])] = before, after
            sizes.append((size + before + after - (taps - 1) * dilation - 1) // stride + 1)
        return sizes, attributes

    def model(self):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(feed.dtype), feed.shape)
            for name, feed in self.feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.outputs]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9).SerializeToString()


def convolution(make, source, groups=None):
    depth = source.shape[1]
    groups = groups or make.pick(1, 1, 1, next((count for count in (2, 3, 5) if depth % count == 0), 1))
    channels = groups * (make.pick(1, 1, 1, 2) if groups == depth > 1 else max(1, make.pick(*CHANNELS) // groups))
    sizes, attributes = make.window(source, most=5)
    shape = (channels, depth // groups, *attributes["kernel_shape"])
    operands, about = make.weights_and_bias(source, shape, 0, np.prod(shape[1:]))
    result = make.activated(make.node("Conv", source, *operands, group=groups, **attributes), about)
    return make.quantised(result, (source.shape[0], channels, *sizes), about)


def depthwise(make, source):
    return convolution(make, source, source.shape[1])


def transposed_convolution(make, source):
    channels, size, strides = make.pick(*CHANNELS[:9]), [make.count(1, 4), make.count(2, 4)], [make.count(1, 2), 2]
    pads, extra = [0, make.count(0, 1), make.count(0, size[0] - 1), 0], [0, make.count(0, 1)]
    operands, about = make.weights_and_bias(source, (source.shape[1], channels, *size), 1, source.shape[1] * 8)
    result = make.node("ConvTranspose", source, *operands, strides=strides, pads=pads, output_padding=extra)
    sizes = (np.array(source.shape[2:]) - 1) * strides + size + extra - pads[:2] - pads[2:]
    return make.quantised(result, (source.shape[0], channels, *sizes.tolist()), about)


def dense(make, source):
    """Gemm on flattened data, or MatMul on the last axis."""
    channels, is_gemm = make.pick(*CHANNELS), np.prod(source.shape[1:]) < 2000 and make.pick(False, True)
    if is_gemm:
        source = replace(
            source, name=make.node("Flatten", source), shape=(source.shape[0], int(np.prod(source.shape[1:])))
        )
    depth, is_turned = source.shape[-1], is_gemm and make.pick(False, True)
    shape, axis = ((channels, depth), 0) if is_turned else ((depth, channels), 1)
    operands, about = make.weights_and_bias(source, shape, axis, depth)
    if is_gemm:
        result = make.node("Gemm", source, *operands, transB=int(is_turned))
    else:
        result = make.node("MatMul", source, operands[0])
    return make.quantised(make.activated(result, about), (*source.shape[:-1], channels), about)


def arithmetic(make, source):
    """With an earlier tensor, or with another input or a constant that may broadcast."""
    shape = tuple(make.pick(1, size, size) for size in source.shape)
    others = [each for each in make.earlier if each.shape == source.shape]
    if (kind := make.pick("earlier", "earlier", "input", "constant")) == "constant":
        scale, zero = make.step(source.scale), make.codes(make.dtype)
        other = Real(make.node("DequantizeLinear", make.codes(make.dtype, shape), scale, zero), shape, scale, zero)
    else:
        other = make.pick(*others) if kind == "earlier" else make.input(shape)
    operator = make.pick("Add", "Add", "Sub", "Mul", "Max", "Min")
    about = source.scale * other.scale * 100 if operator == "Mul" else 1.5 * max(source.scale, other.scale)
    return make.quantised(make.activated(make.node(operator, source, other), about), source.shape, about)


def residual(make, source):
    operands, about = make.weights_and_bias(source, (*[source.shape[1]] * 2, 1, 1), 0, source.shape[1])
    branch = make.quantised(make.node("Conv", source, *operands), source.shape, about)
    return make.quantised(make.activated(make.node("Add", source, branch), about), source.shape, about)


def maximum_pool(make, source):
    sizes, attributes = make.window(source, dilates=False)
    return make.quantised(make.node("MaxPool", source, **attributes), (*source.shape[:2], *sizes), like=source)


def exact_reduction(make, source):
    axes = sorted({make.count(0, 3) for _ in range(make.count(1, 3))})
    operator, shape = make.pick("ReduceMax", "ReduceMin", "ReduceSum"), list(source.shape)
    about = source.scale * (np.prod([shape[axis] for axis in axes]) if operator == "ReduceSum" else 1)
    reduced = [1 if axis in axes else size for axis, size in enumerate(shape)]
    return make.quantised(make.node(operator, source, np.array(axes)), reduced, about)


def concatenation(make, source):
    axis = make.pick(1, 1, 0, 2, 3)
    others = [
        each for each in make.earlier if np.array_equal(np.delete(each.shape, axis), np.delete(source.shape, axis))
    ]
    parts = [source, *(make.pick(*others) for _ in range(make.count(1, 2)))]
    shape = (*source.shape[:axis], sum(part.shape[axis] for part in parts), *source.shape[axis + 1 :])
    return make.quantised(make.node("Concat", *parts, axis=axis), shape, like=make.pick(*parts))


def movement(make, source):
    (batch, channels, height, width), shape = source.shape, np.array(source.shape)
    kind = make.pick("Transpose", "Reshape", "Slice", "Pad", "Resize", "Split", "shuffle")
    if kind == "Transpose":
        order = make.pick((0, 1, 3, 2), (0, 3, 2, 1), (0, 2, 3, 1), (0, 2, 1, 3))
        name, shape = make.node(kind, source, perm=order), shape[list(order)]
    elif kind == "Reshape":
        shape = np.array(
            make.pick(
                (batch, channels, width, height), (1, channels, batch * height, width), (batch, width, channels, height)
            )
        )
        name = make.node(kind, source, shape)
    elif kind == "Slice":
        starts, steps = make.random.integers(0, shape // 3 + 1), make.random.integers(1, 3, 4)
        name, shape = make.node(kind, source, starts, shape, np.arange(4), steps), -((starts - shape) // steps)
    elif kind == "Pad":
        pads = make.random.integers(0, 3, (2, 4)) * [0, make.pick(0, 1), 1, 1]
        fill = np.float32(source.scale * make.pick(0, 0, 3, 2.25))
        name, shape = make.node(kind, source, pads.ravel(), fill), shape + pads.sum(axis=0)
    elif kind == "Resize":
        factors = np.array([1, 1, make.count(1, 3), 2])
        name, shape = make.node(kind, source, "", factors.astype(np.float32), mode="nearest"), shape * factors
    elif kind == "Split" and channels > 1:
        first = make.count(1, channels - 1)
        name, shape[1] = (
            make.node(kind, source, np.array([first, channels - first]), axis=1, outputs=2)[1],
            channels - first,
        )
    elif channels % 4 == 0:
        name = make.node("DepthToSpace", source, blocksize=2, mode=make.pick("DCR", "CRD"))
        shape = np.array([batch, channels // 4, 2 * height, 2 * width])
    elif height % 2 == width % 2 == 0:
        name, shape = (
            make.node("SpaceToDepth", source, blocksize=2),
            np.array([batch, channels * 4, height // 2, width // 2]),
        )
    else:
        name = make.node("Neg", source)
    return make.quantised(name, shape.tolist(), like=source)


def average_pool(make, source):
    sizes, attributes = make.window(source, dilates=False)
    name = make.node("AveragePool", source, count_include_pad=make.pick(0, 1), **attributes)
    return make.quantised(name, (*source.shape[:2], *sizes), source.scale)


def mean(make, source):
    if make.pick(False, True):
        return make.quantised(make.node("GlobalAveragePool", source), (*source.shape[:2], 1, 1), source.scale)
    axis = make.count(0, 3)
    name = make.node("ReduceMean", source, np.array([axis]), keepdims=0)
    return make.quantised(name, np.delete(source.shape, axis).tolist(), source.scale)


def resize(make, source):
    shape = (*source.shape[:2], make.count(1, 2 * source.shape[2]), make.count(1, 3 * source.shape[3]))
    coordinates = make.pick("half_pixel", "align_corners", "asymmetric")
    attributes = {
        "mode": make.pick("linear", "linear", "nearest", "cubic"),
        "coordinate_transformation_mode": coordinates,
    }
    return make.quantised(make.node("Resize", source, "", "", np.array(shape), **attributes), shape, like=source)


def softmax(make, source):
    return make.quantised(make.node("Softmax", source, axis=make.pick(1, -1)), source.shape, 1 / 256)


def layer_norm(make, source):
    gain, bias = make.random.normal(size=(2, source.shape[-1])).astype(np.float32)
    name = make.node("LayerNormalization", source, gain, bias, epsilon=float(source.scale) ** 2)
    return make.quantised(name, source.shape, 0.03)


def function(make, source):
    operator = make.pick(
        "Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "LeakyRelu", "Gelu", "Elu", "Round", "Sign", "PRelu"
    )
    slopes = [make.random.normal(size=(source.shape[1], 1, 1)).astype(np.float32)] if operator == "PRelu" else []
    return make.quantised(make.node(operator, source, *slopes), source.shape, max(source.scale, 0.01))


def float_layer(make, source):
    """A float convolution between quantised tensors, as a network's first or last may be."""
    groups, (sizes, attributes) = make.pick(1, source.shape[1]), make.window(source)
    shape = (groups if groups > 1 else make.pick(*CHANNELS), source.shape[1] // groups, *attributes["kernel_shape"])
    weights = (make.random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)
    name = make.node("Conv", make.node("Abs", source), weights, group=groups, **attributes)
    return make.quantised(name, (source.shape[0], shape[0], *sizes), 2 * source.scale)


EXACT = (
    *(convolution, convolution, convolution, depthwise, depthwise, residual, arithmetic, movement, movement),
    *(dense, maximum_pool, concatenation, exact_reduction, transposed_convolution),
)
INEXACT = (average_pool, mean, resize, softmax, layer_norm, function, float_layer)


def random_graph(seed):
    """The model, its feeds, and how far each output may be off."""
    make = Maker(seed)
    image = make.input(
        (
            make.pick(1, 1, 1, 2, 3),
            make.pick(*CHANNELS),
            make.count(1, 9),
            make.pick(make.count(1, 9), make.count(10, 40)),
        )
    )
    for _ in range(make.count(2, 5)):
        result = make.pick(*EXACT)(make, image)
        if len(result.shape) == 4 and np.prod(result.shape) < 100_000 and result.shape[1] < 300:
            image = result
        else:
            make.output(make.earlier.pop())
    make.output(image)
    make.output(make.pick(*INEXACT)(make, image), steps=1)
    return make.model(), make.feeds, list(make.outputs.values())
