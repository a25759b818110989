"""QDQ networks from ONNX Runtime's own quantiser, against ONNX Runtime: `python -m benchmarks.quantised`."""

import argparse
import logging
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import metol
from benchmarks.measure import interleaved
from benchmarks.networks import Network, utnet2
from metol.base.libraries import import_onnxruntime

# The types of activations and weights, and whether each channel has its own scale.
FORMATS = {"int8": ("QInt8", "QInt8", True), "uint8": ("QUInt8", "QInt8", False)}
_SECONDS_IN_A_ROW = 0.01


def _dense(net, source, depth, units):
    return net.node("Gemm", source, net.weights((units, depth), depth), net.bias(units), transB=1)


def _classify(net, tensor, channels):
    return net.finish(_dense(net, net.node("Flatten", net.node("GlobalAveragePool", tensor)), channels, 1000), rank=2)


def _inverted_residuals(net, stages):
    def relu6(tensor):
        return net.node("Clip", tensor, net.constant(0), net.constant(6))

    tensor, channels = relu6(net.conv(net.input("input", [1, 3, 224, 224]), 3, 32, strides=[2, 2])), 32
    for growth, width, blocks, stride in stages:
        for block in range(blocks):
            wide = channels * growth
            branch = relu6(net.conv(tensor, channels, wide, 1)) if growth > 1 else tensor
            branch = relu6(net.conv(branch, wide, wide, group=wide, strides=[1 if block else stride] * 2))
            branch, channels = net.conv(branch, wide, width, 1), width
            tensor = net.node("Add", tensor, branch) if block else branch
    return tensor


_MOBILENET = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))


def mobilenet_v2():
    net = Network()
    return _classify(net, net.node("Relu", net.conv(_inverted_residuals(net, _MOBILENET), 320, 1280, 1)), 1280)


def resnet_50():
    net = Network()
    tensor = net.node("Relu", net.conv(net.input("input", [1, 3, 224, 224]), 3, 64, 7, strides=[2, 2]))
    tensor, channels = net.node("MaxPool", tensor, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for width, blocks, stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for block in range(blocks):
            strides = [1 if block else stride] * 2
            branch = net.node("Relu", net.conv(tensor, channels, width, 1))
            branch = net.conv(net.node("Relu", net.conv(branch, width, width, strides=strides)), width, 4 * width, 1)
            skip = tensor if block else net.conv(tensor, channels, 4 * width, 1, strides=strides)
            tensor, channels = net.node("Relu", net.node("Add", skip, branch)), 4 * width
    return _classify(net, tensor, channels)


def segmenter():
    net = Network()
    tensor = _inverted_residuals(net, _MOBILENET[:5])
    for channels, width in ((96, 32), (32, 21)):
        tensor = net.node("Resize", net.conv(tensor, channels, width), "", net.constant([1, 1, 4, 4]), mode="linear")
    return net.finish(tensor)


def plain_stack():
    net = Network()
    tensor = net.input("input", [1, 32, 128, 128])
    for _ in range(3):
        tensor = net.node("Relu", net.conv(tensor, 32, 32))
    return net.finish(tensor)


def perceptron(batch, width):
    net = Network()
    tensor = net.input("input", [batch, width])
    for _ in range(3):
        tensor = net.node("Relu", _dense(net, tensor, width, width))
    return net.finish(tensor, rank=2)


NETWORKS = {
    "MobileNetV2": mobilenet_v2,
    "ResNet-50": resnet_50,
    "U-Net": partial(utnet2, 128),
    "Segmenter": segmenter,
    "Three 3×3 layers": plain_stack,
    "Perceptron, 1×2048": partial(perceptron, 1, 2048),
    "Perceptron, 64×512": partial(perceptron, 64, 512),
}


def quantise(model, feeds, folder, kind):
    import_onnxruntime()
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

    class Samples(CalibrationDataReader):
        left = iter([feeds])

        def get_next(self):
            return next(self.left, None)

    (source := folder / "float.onnx").write_bytes(model)
    activations, weights, per_channel = FORMATS[kind]
    types = {"activation_type": QuantType[activations], "weight_type": QuantType[weights]}
    quantize_static(source, folder / "quantised.onnx", Samples(), per_channel=per_channel, **types)
    return folder / "quantised.onnx"


def measure(path, feeds, threads):
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Or its idle threads would take cores from the next contender.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    ours, theirs = metol.Session(path, threads=threads), onnxruntime.InferenceSession(path, options)
    if ours.provider == "cpu":
        return "left to ONNX Runtime"
    runs = {"Metol": partial(ours.run, feeds), "ONNX Runtime": partial(theirs.run, None, feeds)}
    count = max(2, int(_SECONDS_IN_A_ROW / min(interleaved(runs, rounds=1).values())))
    seconds = interleaved({name: lambda run=run: [run() for _ in range(count)] for name, run in runs.items()}, rounds=9)
    return f"{1e3 * seconds['Metol'] / count:.2f} ({seconds['ONNX Runtime'] / seconds['Metol']:.1f}×)"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("names", nargs="*", help="by default, all networks")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    columns = [f"{kind}, {threads} thread{'s' * (threads > 1)}" for kind in FORMATS for threads in arguments.threads]
    print("Metol's time in ms, and how many times as fast as ONNX Runtime that is.\n")
    print(f"| Network | {' | '.join(columns)} |\n{'|---' * (1 + len(columns))}|")
    for name in arguments.names or NETWORKS:
        model, cells = NETWORKS[name](), []
        shape = [size.dim_value for size in onnx.load_from_string(model).graph.input[0].type.tensor_type.shape.dim]
        feeds = {"input": np.random.default_rng(0).standard_normal(shape, np.float32)}
        for kind in FORMATS:
            with tempfile.TemporaryDirectory() as folder:
                path = quantise(model, feeds, Path(folder), kind)
                cells += [measure(path, feeds, threads) for threads in arguments.threads]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
