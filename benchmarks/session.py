"""How `auto` compares with bare ONNX Runtime where our kernels gain least, and how a session holds up.

python -m benchmarks.session    (downloads all-MiniLM-L6-v2, 90 MB, once)
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import psutil
from huggingface_hub import hf_hub_download

import metol
from benchmarks.networks import Network
from metol.base.libraries import import_onnxruntime
from metol.runtime.agreement import least_signal_to_error
from metol.runtime.tools.comparison import median_seconds


def resnet18(rows=224, columns=224):
    """With seeded weights, and its batch norms folded as exporters do."""
    net = Network()
    tensor = net.node("Relu", net.conv(net.input("input", ["batch", 3, rows, columns]), 3, 64, 7, strides=[2, 2]))
    tensor, channels = net.node("MaxPool", tensor, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        strides = [width // channels] * 2
        branch = net.conv(net.node("Relu", net.conv(tensor, channels, width, strides=strides)), width, width)
        shortcut = tensor if width == channels else net.conv(tensor, channels, width, 1, strides=strides)
        tensor, channels = net.node("Relu", net.node("Add", branch, shortcut)), width
    features = net.node("Flatten", net.node("GlobalAveragePool", tensor))
    scores = net.node("Gemm", features, net.weights((1000, 512), 512), net.bias(1000), transB=1)
    return net.finish(net.node("Unsqueeze", scores, net.constant([2, 3], np.int64)))


def mixed_network():
    """Two native partitions, with a node for ONNX Runtime between them."""
    net = Network()
    tensor = net.node("Relu", net.conv(net.input("input", [1, 3, "height", "width"]), 3, 32))
    return net.finish(net.conv(net.node("LogSoftmax", tensor, axis=1), 32, 3))


def one_addition():
    net = Network()
    return net.finish(net.node("Add", net.input("input", [1, 1, 1, 4]), net.constant([1.0])))


def perceptron():
    net = Network()
    tensor = net.input("input", ["batch", 784])
    for depth, width in ((784, 512), (512, 256), (256, 10)):
        tensor = net.node("Relu", net.node("Gemm", tensor, net.weights((depth, width), depth), net.bias(width)))
    return net.finish(tensor, rank=2)


def tokens(length):
    ids = np.random.default_rng(0).integers(1000, 30000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def picture(*shape, seed=0):
    return {"input": np.random.default_rng(seed).random(shape, np.float32)}


def against_bare_onnxruntime(label, model, feeds, *others):
    """With `others`, one timed call goes through all the feeds."""
    options = import_onnxruntime().SessionOptions()
    # Its threads must not spin into our turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    bare = import_onnxruntime().InferenceSession(model, options, providers=["CPUExecutionProvider"])
    with metol.Session(model, "auto") as session:
        results = session.run(feeds)
        agreement = least_signal_to_error(results, dict(zip(results, bare.run(None, feeds), strict=True)))
        runs = {"bare": partial(bare.run, None), "auto": session.run}
        seconds = median_seconds(
            {name: lambda run=run: list(map(run, (feeds, *others))) for name, run in runs.items()}, 8
        )
        times = f"{seconds['bare'] * 1000:9.3f} {seconds['auto'] * 1000:9.3f} {seconds['auto'] / seconds['bare']:6.2f}"
        print(f"{label:26} {times}  {session.provider:7} {agreement:4.0f} dB")


def endurance():
    feeds = [picture(1, 3, 32 + 4 * (seed % 3), 48, seed=seed) for seed in range(12)]
    with metol.Session(mixed_network(), "native") as session, ThreadPoolExecutor(4) as threads:
        expected = [session.run(feed)["output"] for feed in feeds]

        def is_wrong(call):
            return not np.array_equal(session.run(feeds[call % 12])["output"], expected[call % 12])

        print(f"4 threads, 600 calls: {sum(threads.map(is_wrong, range(600)))} wrong")
        before = psutil.Process().memory_info().rss
        for call in range(1000):
            is_wrong(call)
        print(f"1,000 runs: resident memory changed by {(psutil.Process().memory_info().rss - before) / 1e6:.2f} MB")


def main():
    minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    resnet = resnet18()
    print(f"{'':26} {'bare ms':>9} {'auto ms':>9} {'ratio':>6}  ran on  agreement")
    against_bare_onnxruntime("ResNet-18, batch 8", resnet, picture(8, 3, 224, 224))
    against_bare_onnxruntime("ResNet-18, 32×32", resnet18(32, 32), picture(1, 3, 32, 32))
    against_bare_onnxruntime("MiniLM, 40 lengths in turn", minilm, *map(tokens, range(10, 50)))
    against_bare_onnxruntime("perceptron, batch 256", perceptron(), picture(256, 784))
    against_bare_onnxruntime("one addition (overhead)", one_addition(), picture(1, 1, 1, 4))
    endurance()


if __name__ == "__main__":
    main()
