"""Small image models whose answers are obvious, and ONNX Runtime as their reference."""

import json

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def _model(nodes, weights, *, size=("height", "width"), inputs=(("input", 3),)):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, channels, *size]) for name, channels in inputs],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, [1, 3, None, None])],
        [numpy_helper.from_array(np.asarray(value, np.float32), name) for name, value in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def _convolution(source, weight, target, side=3, bias=()):
    return helper.make_node("Conv", [source, weight, *bias], [target], kernel_shape=[side] * 2, pads=[side // 2] * 4)


def affine(gain=1.0, offset=0.0, **options):
    """With the defaults, the identity."""
    weights = {"weight": gain * np.eye(3).reshape(3, 3, 1, 1), "bias": [offset] * 3}
    return _model([_convolution("input", "weight", "output", 1, ["bias"])], weights, **options)


def blur(side=5):
    """A box filter, which darkens the outermost pixels."""
    weight = np.eye(3)[..., None, None] * np.ones((side, side)) / side**2
    return _model([_convolution("input", "weight", "output", side)], {"weight": weight})


def small_unet(**options):
    """Local, but wrong unless tiles have their margin and start on even pixels."""
    random = np.random.default_rng(1)
    shapes = {"first": (8, 3, 3, 3), "deep": (8, 8, 3, 3), "up": (8, 8, 2, 2), "last": (3, 8, 3, 3)}
    nodes = [
        _convolution("input", "first", "features"),
        helper.make_node("MaxPool", ["features"], ["pooled"], kernel_shape=[2, 2], strides=[2, 2]),
        _convolution("pooled", "deep", "mixed"),
        helper.make_node("Relu", ["mixed"], ["active"]),
        helper.make_node("ConvTranspose", ["active", "up"], ["large"], kernel_shape=[2, 2], strides=[2, 2]),
        _convolution("large", "last", "change"),
        helper.make_node("Add", ["input", "change"], ["output"]),
    ]
    return _model(nodes, {name: random.normal(0, 0.1, shape) for name, shape in shapes.items()}, **options)


def tile_mean(**options):
    """Not local: fills its whole input with that input's mean."""
    nodes = [
        helper.make_node("GlobalAveragePool", ["input"], ["mean"]),
        helper.make_node("Mul", ["input", "zero"], ["blank"]),
        helper.make_node("Add", ["blank", "mean"], ["output"]),
    ]
    return _model(nodes, {"zero": 0}, **options)


def shows_sigma():
    """Fills the picture with its second input."""
    nodes = [
        helper.make_node("Concat", ["input", "sigma"], ["both"], axis=1),
        _convolution("both", "weight", "output", 1),
    ]
    return _model(nodes, {"weight": np.reshape([0, 0, 0, 1] * 3, (3, 4, 1, 1))}, inputs=(("input", 3), ("sigma", 1)))


def repeats(scale, **options):
    """Enlarges by repeating each pixel."""
    nodes = [
        _convolution("input", "weight", "copies", 1),
        helper.make_node("DepthToSpace", ["copies"], ["output"], blocksize=scale, mode="CRD"),
    ]
    return _model(nodes, {"weight": np.repeat(np.eye(3), scale**2, axis=0)[..., None, None]}, **options)


def package(parent, task="denoise", *, attributes=None, name="test-model", **graphs):
    """Write a model folder, and return its path."""
    folder = parent / name
    folder.mkdir(exist_ok=True)
    manifest = {"id": name, "name": name, "task": task, "version": "1.0", "attributes": attributes or {}}
    (folder / "config.json").write_text(json.dumps(manifest))
    for stem, graph in graphs.items():
        (folder / f"{stem}.onnx").write_bytes(graph)
    return folder


def run_whole(graph, picture, alignment=1):
    """One run of ONNX Runtime over all of a float picture."""
    import onnxruntime

    height, width = picture.shape[:2]
    padded = np.pad(picture, [(0, -height % alignment), (0, -width % alignment), (0, 0)], mode="reflect")
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    result = session.run(None, {"input": padded.transpose(2, 0, 1)[None]})[0][0].transpose(1, 2, 0)
    scale = len(result) // len(padded)
    return result[: height * scale, : width * scale]


def random_picture(height, width, seed=0):
    return np.random.default_rng(seed).uniform(0.1, 0.9, (height, width, 3)).astype(np.float32)
