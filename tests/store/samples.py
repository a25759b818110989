"""Tiny model packages."""

import io
import json
import tarfile
import zipfile

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def graph(channels=3, scale=1, side=None, gain=1.0, out_channels=3):
    """A 1×1 convolution that multiplies by `gain`, then repeats each pixel `scale` times."""
    weight = np.repeat(gain * np.eye(out_channels, channels, dtype=np.float32), scale**2, axis=0)[..., None, None]
    nodes = [
        helper.make_node("Conv", ["input", "weight"], ["planes"]),
        helper.make_node("DepthToSpace", ["planes"], ["output"], blocksize=scale, mode="CRD"),
    ]
    if scale == 1:
        nodes = [helper.make_node("Conv", ["input", "weight"], ["output"])]
    sides = [side, side] if side else ["height", "width"]
    output_sides = [side * scale] * 2 if side else ["output_height", "output_width"]
    body = helper.make_graph(
        nodes,
        "sample",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, channels, *sides])],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, [1, out_channels, *output_sides])],
        [numpy_helper.from_array(weight, "weight")],
    )
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 20)], ir_version=10).SerializeToString()


def manifest(model_id="denoise-sample", **changes):
    fields = {"id": model_id, "name": "sample", "task": "denoise", "version": "1.0"}
    return json.dumps(fields | {"attributes": {"input_sizes": [192]}} | changes).encode()


def files(model_id="denoise-sample", graphs=None, **changes):
    """A package's files by name. Each version has its own weights, so that a mixture of two would show."""
    if graphs is None:
        graphs = {"model": graph(gain=float(changes.get("version", 1)))}
    return {"config.json": manifest(model_id, **changes)} | {f"{stem}.onnx": body for stem, body in graphs.items()}


def write_folder(folder, members):
    for name, content in members.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def read_folder(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}


def place(root, model_id="denoise-sample", **changes):
    return write_folder(root / model_id, files(model_id, **changes))


def zipped(members, prefix=None, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(_prefix(members, prefix) + name, content)
    return buffer.getvalue()


def tarred(members, prefix=None, compression="", extra=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(_prefix(members, prefix) + name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
        for entry in extra:
            archive.addfile(entry)
    return buffer.getvalue()


def saved(folder, content, name="sample.dtmodel"):
    (folder / name).write_bytes(content)
    return folder / name


def _prefix(members, prefix):
    return json.loads(members["config.json"])["id"] + "/" if prefix is None else prefix
