"""Small ONNX models from text, and ONNX Runtime as their oracle."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime


def parse(text, opset=21, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "ours": 1, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def content(text, opset=21, **weights):
    return parse(text, opset, **weights).SerializeToString()


def run(model, **feeds):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    serialised = ir.to_proto(model).SerializeToString() if isinstance(model, ir.Model) else model
    return onnxruntime.InferenceSession(serialised, settings).run(None, feeds)


def operators(model):
    return [node.op_type for node in model.graph]


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)
