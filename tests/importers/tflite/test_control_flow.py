import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import metol
from metol.importers.loading import load_model
from tests.importers.tflite.cases import lstm_weights, state
from tests.importers.tflite.files import (
    Graph,
    Operator,
    Tensor,
    assert_agrees,
    assert_same,
    constant,
    fed,
    options,
    run_litert,
    single,
    write,
)

IMAGE = np.random.default_rng(0).normal(size=(1, 4, 5, 3)).astype(np.float32)


def convolution():
    weights = np.random.default_rng(1).normal(size=(3, 3, 3, 3)).astype(np.float32)
    return single("CONV_2D", [fed(IMAGE), weights, np.ones(3, np.float32)], options("Conv2D", strideH=1, strideW=1))


@pytest.mark.parametrize("given", [fed, constant])
@pytest.mark.parametrize("condition", [False, True])
def test_if(given, condition):
    main = single(
        "IF", [given([condition]), fed(IMAGE)], options("If", thenSubgraphIndex=1, elseSubgraphIndex=2), [np.float32]
    )
    assert_agrees(main, convolution(), single("NEG", [fed(IMAGE)]))


def loop(turns, step):
    """Applies a one-operator graph to IMAGE that many times."""
    table = options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    main = single("WHILE", [fed(turns), fed(IMAGE)], table, [np.int32, np.float32])
    condition, count_down = single("GREATER", [fed(0), 0], outputs=[bool]), single("SUB", [fed(0), 1])
    condition.inputs = [*condition.fed, fed(IMAGE)]
    return main, condition, Graph(count_down.operators + step.operators, count_down.outputs + step.outputs)


@pytest.mark.parametrize("turns", [0, 1, 3])
def test_while(turns):
    assert_agrees(*loop(turns, convolution()))


@pytest.mark.parametrize("provider", ["cpu", "native"])
def test_what_a_loop_carries_may_grow(provider):
    graphs = loop(3, single("PAD", [fed(IMAGE), [[0, 0], [1, 0], [0, 2], [0, 0]]]))
    content, feeds = write(*graphs), graphs[0].feeds
    results = metol.Session(content, provider).run({"t0": feeds[0], "t1": feeds[1]})
    assert_same(list(results.values()), run_litert(content, feeds))


def test_a_composite_is_its_decomposition():
    table = schema.StableHLOCompositeOptionsT(
        name="odml.example", decompositionSubgraphIndex=1, compositeAttributes=[0]
    )
    assert_agrees(single("STABLEHLO_COMPOSITE", [fed(IMAGE)], table), convolution())


def test_unrolled_steps_share_their_state():
    shared = [item if item is None else constant(item) for item in lstm_weights()] + [state(1, 5), state(1, 5)]
    table = options("LSTM", fusedActivationFunction=4)
    steps = [Operator("LSTM", [fed(IMAGE[:, :, step, 0]), *shared], [Tensor()], table) for step in range(3)]
    assert_agrees(Graph(steps, steps[-1].outputs))


def test_a_subgraph_that_calls_itself_is_refused():
    main = single("IF", [fed([True]), fed([True])], options("If", thenSubgraphIndex=1, elseSubgraphIndex=1))
    flag = fed([True])
    inner = single("IF", [flag, flag], options("If", thenSubgraphIndex=1, elseSubgraphIndex=1))
    with pytest.raises(metol.ModelError, match="cycle"):
        load_model(write(main, inner))
