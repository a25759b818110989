"""The convolutional networks that we measure, as ONNX with seeded weights. They need no PyTorch."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class Network:
    """Builds a graph a node at a time. Methods take and return tensor names."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self._nodes, self._constants, self._inputs = [], [], []

    def input(self, name, shape):
        self._inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return name

    def constant(self, values, dtype=np.float32):
        self._constants.append(numpy_helper.from_array(np.asarray(values, dtype), f"c{len(self._constants)}"))
        return self._constants[-1].name

    def node(self, operator, *inputs, outputs=1, **attributes):
        names = [f"t{len(self._nodes)}_{index}" for index in range(outputs)]
        self._nodes.append(helper.make_node(operator, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def weights(self, shape, fan_in):
        return self.constant(self.random.standard_normal(shape, np.float32) * np.sqrt(2 / fan_in))

    def bias(self, channels):
        return self.constant(self.random.normal(0, 0.1, channels))

    def conv(self, source, channels_in, channels_out, size=3, group=1, **attributes):
        size = (size, size) if isinstance(size, int) else size
        attributes.setdefault("pads", None if "auto_pad" in attributes else [side // 2 for side in size] * 2)
        weights = self.weights((channels_out, channels_in // group, *size), channels_in // group * np.prod(size))
        return self.node("Conv", source, weights, self.bias(channels_out), group=group, **attributes)

    def up_conv(self, source, channels_in, channels_out, factor=2):
        weights = self.weights((channels_in, channels_out, factor, factor), 2 * channels_in)
        return self.node("ConvTranspose", source, weights, self.bias(channels_out), strides=[factor, factor])

    def max_pool(self, source):
        return self.node("MaxPool", source, kernel_shape=[2, 2], strides=[2, 2])

    def pixel_unshuffle(self, source, channels, height, width, factor=2):
        """As PyTorch exports it at a fixed size."""
        rows, columns = height // factor, width // factor
        split = self.node("Reshape", source, self.constant([-1, channels, rows, factor, columns, factor], np.int64))
        moved = self.node("Transpose", split, perm=[0, 1, 3, 5, 2, 4])
        return self.node("Reshape", moved, self.constant([-1, channels * factor**2, rows, columns], np.int64))

    def finish(self, *outputs, opset=20, rank=4):
        names = ["output", *(f"output{index}" for index in range(1, len(outputs)))]
        nodes = self._nodes + [
            helper.make_node("Identity", [old], [new]) for old, new in zip(outputs, names, strict=True)
        ]
        declared = [helper.make_tensor_value_info(name, TensorProto.FLOAT, rank and [None] * rank) for name in names]
        graph = helper.make_graph(nodes, "network", self._inputs, declared, self._constants)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10
        ).SerializeToString()


def _double_conv(net, source, channels_in, channels_out, activation, **attributes):
    for channels in (channels_in, channels_out):
        source = net.node(activation, net.conv(source, channels, channels_out), **attributes)
    return source


def nind_unet(size=768):
    """darktable's denoiser, with its batch norms folded. A size of None leaves the sides open."""
    net = Network()
    tensor, channels, skips = net.input("input", [1, 3, size or "height", size or "width"]), 3, []
    for width in (64, 128, 256, 512, 512):
        tensor = _double_conv(net, net.max_pool(tensor) if skips else tensor, channels, width, "Relu")
        skips.append(tensor)
        channels = width
    for width, skip in zip((256, 128, 64, 64), skips[-2::-1], strict=True):
        joined = net.node("Concat", skip, net.up_conv(tensor, channels, channels), axis=1)
        tensor, channels = _double_conv(net, joined, 2 * channels, width, "Relu"), width
    return net.finish(net.node("Sigmoid", net.conv(tensor, channels, 3, size=1)))


def utnet2(size=512, bayer=True):
    """darktable's raw denoiser."""
    net = Network()
    channels, skips = 4 if bayer else 3, []
    tensor = net.input("input", [1, channels, size, size])
    for width in (32, 64, 128, 256, 512):
        tensor = _double_conv(net, net.max_pool(tensor) if skips else tensor, channels, width, "LeakyRelu", alpha=0.2)
        skips.append(tensor)
        channels = width
    for width, skip in zip((256, 128, 64, 32), skips[-2::-1], strict=True):
        joined = net.node("Concat", net.up_conv(tensor, 2 * width, width), skip, axis=1)
        tensor = _double_conv(net, joined, 2 * width, width, "LeakyRelu", alpha=0.2)
    tensor = net.conv(tensor, 32, 12 if bayer else 3, size=1)
    return net.finish(net.node("DepthToSpace", tensor, blocksize=2, mode="CRD") if bayer else tensor)


def _plain_stack(net, tensor, widths):
    for index in range(len(widths) - 1):
        tensor = net.conv(net.node("Relu", tensor) if index else tensor, widths[index], widths[index + 1])
    return tensor


def ffdnet(size=768):
    net = Network()
    photo = net.pixel_unshuffle(net.input("input", [1, 3, size, size]), 3, size, size)
    level = net.node("AveragePool", net.input("sigma", [1, 1, size, size]), kernel_shape=[2, 2], strides=[2, 2])
    tensor = _plain_stack(net, net.node("Concat", photo, level, axis=1), [13, *[96] * 11, 12])
    return net.finish(net.node("DepthToSpace", tensor, blocksize=2, mode="CRD"))


def plain_network(size=256):
    """34 layers, 64 channels wide."""
    net = Network()
    return net.finish(_plain_stack(net, net.input("input", [1, 3, size, size]), [3, *[64] * 33, 3]))
