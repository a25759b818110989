"""The ways in which a file can hold weights, names and entry points."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import metol
from metol.importers.loading import load_model
from tests.importers.tflite.files import (
    XNNPACK,
    Graph,
    Operator,
    Tensor,
    assert_agrees,
    assert_same,
    constant,
    fed,
    model_object,
    options,
    pack,
    run_litert,
    run_onnxruntime,
    single,
    write,
)

WEIGHTS = np.arange(12, dtype=np.float32)


def dense_level(size):
    return schema.DimensionMetadataT(denseSize=size)


def sparse_level(segments, indices):
    return schema.DimensionMetadataT(1, 0, 1, schema.Int32VectorT(segments), 3, schema.Uint8VectorT(indices))


@pytest.mark.parametrize(
    ("count", "order", "blocks", "levels"),
    [
        (5, [0, 1], None, [dense_level(4), sparse_level([0, 2, 2, 3, 5], [0, 5, 3, 1, 2])]),
        (3, [0, 1], None, [sparse_level([0, 2], [1, 3]), sparse_level([0, 1, 3], [4, 0, 5])]),
        (12, [0, 1, 2, 3], [0, 1], [dense_level(2), sparse_level([0, 1, 2], [1, 0]), dense_level(2), dense_level(3)]),
        (6, [0, 1, 2], [1], [dense_level(4), sparse_level([0, 1, 1, 3, 3], [2, 0, 1]), dense_level(2)]),
    ],
)
def test_sparse_weights(count, order, blocks, levels):
    sparse = Tensor(
        shape=(4, 6), data=WEIGHTS[:count] + 1, fields={"sparsity": schema.SparsityParametersT(order, blocks, levels)}
    )
    dense, result = Tensor(shape=(4, 6)), Tensor()
    assert_agrees(
        Graph([Operator("DENSIFY", [sparse], [dense]), Operator("ADD", [fed([0.5]), dense], [result])], [result])
    )


def test_int4_weights():
    packed = np.random.default_rng(0).integers(0, 256, 12).astype(np.uint8)
    weights = Tensor("int4", (3, 8), data=packed, scale=[0.01, 0.02, 0.03])
    data = fed(np.arange(-8, 8, dtype=np.int8).reshape(2, 8), scale=0.1)
    graph = single("FULLY_CONNECTED", [data, weights, None], options("FullyConnected"), [Tensor(np.int8, scale=0.01)])
    assert_agrees(graph, steps=1)


def test_blockwise_weights():
    random = np.random.default_rng(0)
    scales = constant(random.uniform(0.01, 0.1, (4, 2)).astype(np.float16))
    weights = Tensor("int4", (4, 64), data=random.integers(0, 256, 128).astype(np.uint8))
    # Rows of one value are exact in the 8 bits that LiteRT rounds them to.
    data = fed(np.eye(64, dtype=np.float32))
    graph = single("FULLY_CONNECTED", [data, weights, None], options("FullyConnected"), [Tensor(shape=(64, 4))])
    graph.operators[0].intermediates = [scales]
    model = model_object(graph)
    model.subgraphs[0].operators[0].intermediates = None
    blocks = schema.BlockwiseQuantizationT(graph.tensors.index(scales), -1, 32)
    model.subgraphs[0].tensors[1].quantization = schema.QuantizationParametersT(detailsType=2, details=blocks)
    (result,) = run_onnxruntime(load_model(pack(model)), graph.feeds)
    # XNNPACK keeps the scales as bfloat16.
    np.testing.assert_allclose(result, run_litert(pack(model), graph.feeds, XNNPACK)[0], rtol=0.01, atol=1e-5)


def adder():
    return model_object(single("ADD", [fed(WEIGHTS, name="in:0"), WEIGHTS], outputs=[Tensor(name="out;fused")]))


def test_a_buffer_after_the_flatbuffer():
    model = adder()
    model.buffers[1] = schema.BufferT(offset=1024, size=WEIGHTS.nbytes)
    content = pack(model).ljust(1024, b"\0") + WEIGHTS.tobytes()
    assert_same(run_onnxruntime(load_model(content), [WEIGHTS]), run_litert(content, [WEIGHTS]))
    with pytest.raises(metol.ModelError, match="truncated"):
        load_model(content[:-1])


@pytest.mark.parametrize(
    ("location", "fault"), [("weights.bin", None), ("../weights.bin", "outside"), ("gone", "gone")]
)
def test_a_buffer_in_another_file(tmp_path, location, fault):
    model, folder = adder(), tmp_path / "model"
    model.subgraphs[0].tensors[1].buffer, model.subgraphs[0].tensors[1].externalBuffer = 0, 7
    model.externalBufferGroups = [schema.ExternalBufferGroupT(location)]
    model.externalBuffers = [schema.ExternalBufferT(7, 0, 3, WEIGHTS.nbytes)]
    folder.mkdir()
    for place in (folder, tmp_path):
        (place / "weights.bin").write_bytes(b"pad" + WEIGHTS.tobytes())
    (folder / "m.tflite").write_bytes(pack(model))
    if fault:
        with pytest.raises(metol.ModelError, match=fault):
            load_model(folder / "m.tflite")
    else:
        assert_same(run_onnxruntime(load_model(folder / "m.tflite"), [WEIGHTS]), [2 * WEIGHTS])


def test_an_old_file_has_only_the_short_operator_code():
    model = model_object(single("MUL", [fed(WEIGHTS), WEIGHTS]))
    model.operatorCodes[0].builtinCode = 0
    assert_same(run_onnxruntime(load_model(pack(model)), [WEIGHTS]), [WEIGHTS**2])


def test_tensor_names_are_kept():
    assert list(metol.Session(pack(adder()), "cpu").run({"in:0": WEIGHTS})) == ["out;fused"]


def test_signatures():
    model = model_object(single("NEG", [fed(WEIGHTS)]), single("SUB", [fed(WEIGHTS), fed(WEIGHTS)]))
    names = schema.TensorMapT
    model.signatureDefs = [
        schema.SignatureDefT([names("x", 0)], [names("negated", 1)], "negate", 0),
        schema.SignatureDefT([names("b", 1), names("a", 0)], [names("difference", 2)], "subtract", 1),
    ]
    content = pack(model)
    for key, feeds in [("negate", {"x": WEIGHTS}), ("subtract", {"a": WEIGHTS, "b": WEIGHTS**2})]:
        expected = Interpreter(model_content=content).get_signature_runner(key)(**feeds)
        np.testing.assert_equal(metol.Session(content, "cpu", signature=key).run(feeds), expected)
    with pytest.raises(metol.ModelError, match="'add'; it has 'negate', 'subtract'"):
        load_model(content, signature="add")


def test_an_output_may_be_an_input_a_constant_or_a_repeat():
    graph = single("NEG", [fed(WEIGHTS)])
    graph.outputs = [*graph.outputs, graph.fed[0], constant([1, 2]), graph.outputs[0]]
    assert_same(run_onnxruntime(load_model(write(graph)), [WEIGHTS]), [-WEIGHTS, WEIGHTS, np.int32([1, 2]), -WEIGHTS])
