"""Writes small TFLite files with LiteRT's own schema, and runs them on both sides."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from metol.importers.loading import load_model

REFERENCE = OpResolverType.BUILTIN_REF
PLAIN = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
XNNPACK = OpResolverType.AUTO


@dataclass(eq=False)
class Tensor:
    """With `data` a constant, with `feed` an input, and with neither a result or a variable."""

    dtype: object = np.float32
    shape: tuple = ()
    data: np.ndarray | None = None
    feed: np.ndarray | None = None
    scale: object = None
    zero_point: object = 0
    axis: int = 0
    name: str | None = None
    fields: dict = field(default_factory=dict)


@dataclass
class Operator:
    name: str
    inputs: list
    outputs: list
    options: object = None  # Bytes make it a custom operator.
    intermediates: list = field(default_factory=list)


@dataclass
class Graph:
    operators: list
    outputs: list
    inputs: list | None = None  # By default, every tensor that has a feed.

    @property
    def tensors(self):
        used = [tensor for step in self.operators for tensor in (*step.inputs, *step.outputs, *step.intermediates)]
        return list(dict.fromkeys(tensor for tensor in [*(self.inputs or ()), *used, *self.outputs] if tensor))

    @property
    def fed(self):
        return self.inputs or [tensor for tensor in self.tensors if tensor.feed is not None]

    @property
    def feeds(self):
        return [tensor.feed for tensor in self.fed]


def as_array(values):
    array = np.asarray(values)
    is_python = not isinstance(values, np.ndarray | np.generic)
    return array.astype({"i": np.int32, "f": np.float32}.get(array.dtype.kind, array.dtype)) if is_python else array


def fed(values, **more):
    array = as_array(values)
    return Tensor(array.dtype, array.shape, feed=array, **more)


def constant(values, **more):
    array = as_array(values)
    return Tensor(array.dtype, array.shape, data=array, **more)


def options(table, **values):
    made = getattr(schema, f"{table}OptionsT")()
    for name, value in values.items():
        assert hasattr(made, name), name
        setattr(made, name, value)
    return made


def single(name, inputs, table=None, outputs=None):
    """A graph of one operator. Inputs that are not tensors become constants."""
    inputs = [item if item is None or isinstance(item, Tensor) else constant(item) for item in inputs]
    first = next(tensor for tensor in [*(t for t in inputs if t and t.feed is not None), *inputs] if tensor)
    outputs = [item if isinstance(item, Tensor) else Tensor(item) for item in outputs or [first.dtype]]
    return Graph([Operator(name, inputs, outputs, table)], outputs)


def model_object(*graphs):
    model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
    for graph in graphs:
        indices = {None: -1} | {tensor: index for index, tensor in enumerate(graph.tensors)}
        model.subgraphs.append(
            schema.SubGraphT(
                tensors=[_tensor(model, tensor, index) for index, tensor in enumerate(graph.tensors)],
                inputs=[indices[tensor] for tensor in graph.fed],
                outputs=[indices[tensor] for tensor in graph.outputs],
                operators=[_operator(model, operator, indices) for operator in graph.operators],
            )
        )
    return model


def _tensor(model, tensor, index):
    type_name = tensor.dtype if isinstance(tensor.dtype, str) else np.dtype(tensor.dtype).name
    made = schema.TensorT(shape=list(tensor.shape), name=tensor.name or f"t{index}", **tensor.fields)
    made.type = getattr(schema.TensorType, type_name.upper())
    if tensor.data is not None:
        made.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT(data=np.frombuffer(tensor.data.tobytes(), np.uint8)))
    if tensor.scale is not None:
        scale = np.ravel(tensor.scale).astype(np.float32)
        zero_point = np.broadcast_to(tensor.zero_point, scale.shape).astype(np.int64)
        made.quantization = schema.QuantizationParametersT(
            scale=scale, zeroPoint=zero_point, quantizedDimension=tensor.axis
        )
    return made


def _operator(model, operator, indices):
    is_custom = isinstance(operator.options, bytes)
    code = getattr(schema.BuiltinOperator, "CUSTOM" if is_custom else operator.name)
    made = schema.OperatorT(
        opcodeIndex=len(model.operatorCodes),
        inputs=[indices[tensor] for tensor in operator.inputs],
        outputs=[indices[tensor] for tensor in operator.outputs],
        intermediates=[indices[tensor] for tensor in operator.intermediates],
    )
    version = 2 if operator.name == "BROADCAST_TO" else 1  # LiteRT has no first version of it.
    model.operatorCodes.append(
        schema.OperatorCodeT(min(code, 127), operator.name if is_custom else None, version, code)
    )
    table = type(operator.options).__name__.removesuffix("T")
    if is_custom:
        made.customOptions = np.frombuffer(operator.options, np.uint8)
    elif hasattr(schema.BuiltinOptions, table):
        made.builtinOptionsType, made.builtinOptions = getattr(schema.BuiltinOptions, table), operator.options
    elif operator.options is not None:
        made.builtinOptions2Type, made.builtinOptions2 = getattr(schema.BuiltinOptions2, table), operator.options
    return made


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def write(*graphs):
    return pack(model_object(*graphs))


def run_litert(content, feeds, kernels=PLAIN):
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    for details, feed in zip(interpreter.get_input_details(), feeds, strict=True):
        if tuple(details["shape"]) != feed.shape:
            interpreter.resize_tensor_input(details["index"], feed.shape)
    interpreter.allocate_tensors()
    for details, feed in zip(interpreter.get_input_details(), feeds, strict=True):
        interpreter.set_tensor(details["index"], feed)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def run_onnxruntime(model, feeds, check=True):
    """Check an imported model as a converted file would be, and run it without the rest of Metol."""
    proto = ir.to_proto(model)
    if check:
        onnx.checker.check_model(proto, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(proto.SerializeToString(), settings)
    return session.run(None, {info.name: feed for info, feed in zip(session.get_inputs(), feeds, strict=True)})


def assert_same(results, expected, steps=0):
    assert [(array.dtype, array.shape) for array in results] == [(array.dtype, array.shape) for array in expected]
    for result, wanted in zip(results, expected, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=2e-5)
        else:
            np.testing.assert_allclose(result.astype(np.int64), wanted.astype(np.int64), rtol=0, atol=steps)


def assert_agrees(*graphs, kernels=PLAIN, steps=0):
    content, feeds = write(*graphs), graphs[0].feeds
    expected = run_litert(content, feeds, kernels)
    assert_same(run_onnxruntime(load_model(content), feeds), expected, steps)
    return expected
