"""Small models, and delegates that misbehave on request."""

import os
import subprocess
import sys
import textwrap
import threading
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import metol
from benchmarks.networks import Network
from metol.base.libraries import import_onnxruntime
from metol.runtime.context import Delegate


def parse(text, **weights):
    """A model from ONNX's text syntax. Nodes without a name get their first output's, in capitals."""
    header = '<ir_version: 10, opset_import: ["": 20, "test": 1, "com.microsoft": 1]>\n'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    for node in model.graph.node:
        node.name = node.name or node.output[0].upper()
    return model


def build(text, **weights):
    return parse(text, **weights).SerializeToString()


# y = -relu(2x), a node at a time.
CHAIN = build("g (float[n, 4] x) => (float[n, 4] y) { a = Add(x, x) \n b = Relu(a) \n y = Neg(b) }")


def chain_answer(x):
    return -np.maximum(2 * x, 0)


# y = x + turns, one at a time.
ENDLESS = build(
    """g (float x, int64 turns) => (float y) { y = Loop(turns, "", x) <
        body = b (int64 i, bool c, float v) => (bool d, float u) { d = Identity(c) \n u = Add(v, one) }> }""",
    one=np.array(1, np.float32),
)


def endless_feeds(turns=1 << 62):
    return {"x": np.array(0, np.float32), "turns": np.array(turns)}


def mixed_network(channels=16, between="LogSoftmax"):
    """Convolutions on both sides of a node that only ONNX Runtime has."""
    net = Network()
    tensor = net.node("Relu", net.conv(net.input("input", [1, 3, "height", "width"]), 3, channels))
    return net.finish(net.conv(net.node(between, tensor, axis=1), channels, 3))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def bare(model, feeds):
    """The oracle: ONNX Runtime, called directly."""
    session = import_onnxruntime().InferenceSession(model, providers=["CPUExecutionProvider"])
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feeds), strict=True))


def assert_same(results, expected, tolerance=1e-4):
    assert list(results) == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(results[name], array, rtol=tolerance, atol=tolerance, strict=True, err_msg=name)


def ffdnet(data):
    with zipfile.ZipFile(data / "models/denoise-ffdnet.dtmodel") as package:
        return package.read("denoise-ffdnet/model.onnx")


def run_python(code, *arguments, environment=None):
    """Run code in a fresh interpreter, and return what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    root = Path(__file__).parents[2]
    child = subprocess.run(
        command, capture_output=True, text=True, env=environment or os.environ, cwd=root, timeout=240
    )
    assert child.returncode == 0, child.stderr
    return child.stdout


class Scripted(Delegate):
    """Runs the given operators correctly, until `fault` is set for one of its stages."""

    def __init__(self, *operators, name="scripted"):
        self.name = name
        self.operators = operators
        self.calls = dict.fromkeys(("start", "claim", "compile", "run"), 0)
        self.faults = {}
        self.spoil = lambda outputs: outputs
        self.release = threading.Event()

    def start(self, context):
        self._reach("start")

    def claim(self, model):
        self._reach("claim")
        return [node for node in model.graph if node.op_type in self.operators]

    def compile(self, partition):
        import onnx_ir as ir

        self._reach("compile")
        session = import_onnxruntime().InferenceSession(ir.to_proto(partition).SerializeToString())
        names = [value.name for value in partition.graph.inputs]

        def run(inputs):
            self._reach("run")
            return self.spoil(session.run(None, dict(zip(names, inputs, strict=True))))

        return run

    def _reach(self, stage):
        self.calls[stage] += 1
        fault = self.faults.get(stage)
        if fault == "hang":
            self.release.wait()
        elif fault is not None:
            raise fault


def session_with(model, *delegates, provider="cpu", **options):
    return metol.Session(model, provider, context=metol.Context(1, delegates=delegates, **options))


def layout(session, **shapes):
    return [(partition.delegate, list(partition.nodes.values())) for partition in session.partitions(shapes)]
