"""What is fused, what moves nothing, and the edges that random graphs do not reach."""

import numpy as np
import pytest

from benchmarks.networks import Network
from metol.cpu.target import host_target
from metol.cpu.tensor.builder import Buffer, StepBuilder
from metol.cpu.tensor.executable import link
from metol.cpu.tensor.formula import Operand, TensorFormula
from metol.errors import NotSupported
from metol.graph.passes.specialise import specialise
from metol.importers.loading import load_model
from metol.runtime.delegates.native.tensor_delegate import TensorDelegate
from tests.cpu.checks import POOL, reference
from tests.cpu.tensor.checks import assert_agrees, build, compiled, kernels_of, results


def integers(net, *values):
    return net.constant(values, np.int64)


def reshape(net, source, *shape):
    return net.node("Reshape", source, integers(net, *shape))


def linear(net, source, depth, channels):
    return net.node("Add", net.node("MatMul", source, net.weights((depth, channels), 2 * depth)), net.bias(channels))


def spelled_norm(net, source, axis=-1, variance_axis=None):
    centred = net.node("Sub", source, net.node("ReduceMean", source, integers(net, axis)))
    variance = net.node("ReduceMean", net.node("Pow", centred, net.constant(2)), integers(net, variance_axis or axis))
    return net.node("Div", centred, net.node("Sqrt", net.node("Add", variance, net.constant(1e-5))))


def attend(net, tokens, batch, count, masked=lambda scores: scores, weighed=lambda weights: weights):
    """Over two heads of 16 channels, as timm writes it."""
    heads = net.node(
        "Transpose", reshape(net, linear(net, tokens, 32, 96), batch, count, 3, 2, 16), perm=[2, 0, 3, 1, 4]
    )
    queries, keys, values = (net.node("Gather", heads, net.constant(index, np.int64)) for index in range(3))
    queries, keys = (
        net.node("Mul", each, net.constant(0.5)) for each in (queries, net.node("Transpose", keys, perm=[0, 1, 3, 2]))
    )
    found = net.node("MatMul", weighed(net.node("Softmax", masked(net.node("MatMul", queries, keys)))), values)
    return linear(net, reshape(net, net.node("Transpose", found, perm=[0, 2, 1, 3]), batch, count, 32), 32, 32)


def block(net, tokens):
    tokens = net.node("Add", tokens, attend(net, spelled_norm(net, tokens), 2, 21))
    hidden = linear(net, net.node("LayerNormalization", tokens, net.bias(32), net.bias(32)), 32, 64)
    step = net.node("Add", net.node("Erf", net.node("Div", hidden, net.constant(2**0.5))), net.constant(1))
    gelu = net.node("Mul", net.node("Mul", hidden, step), net.constant(0.5))
    return net.node("Add", tokens, linear(net, gelu, 64, 32))


def shifted_windows(net, image):
    """Swin's: roll, cut into four windows, mask each in its own way, and put back."""

    def rolled(source, by):
        for axis in (1, 2):
            parts = [(by, 8), (0, by)]
            source = net.node(
                "Concat",
                *(net.node("Slice", source, *(integers(net, each) for each in (*part, axis))) for part in parts),
                axis=axis,
            )
        return source

    def swapped(source, *shape):
        return reshape(net, net.node("Transpose", source, perm=[0, 1, 3, 2, 4, 5]), *shape)

    def masked(scores):
        biased = reshape(net, net.node("Add", scores, net.weights((1, 2, 16, 16), 2)), 2, 4, 2, 16, 16)
        return reshape(
            net, net.node("Add", biased, net.constant(-100 * net.random.integers(2, size=(4, 1, 16, 16)))), 8, 2, 16, 16
        )

    image = linear(net, image, 32, 32)
    windows = swapped(reshape(net, rolled(image, 2), 2, 2, 4, 2, 4, 32), 8, 16, 32)
    found = reshape(net, attend(net, windows, 8, 16, masked), 2, 2, 2, 4, 4, 32)
    return net.node("Add", image, rolled(swapped(found, 2, 8, 8, 32), 6))


def squeezed_and_excited(net, image):
    image = net.node("HardSwish", net.conv(net.conv(image, 3, 32, strides=[2, 2]), 32, 32, 5, group=32))
    gate = net.node("Sigmoid", net.conv(net.node("GlobalAveragePool", image), 32, 32, 1))
    flat = net.node("Flatten", net.conv(net.node("Mul", image, gate), 32, 16, 1))
    return net.node("Softmax", linear(net, flat, 16 * 5 * 5, 10))


@pytest.mark.parametrize(
    ("body", "shape", "kernels"),
    [
        (block, (2, 21, 32), "NormaliseKernel Product AttentionKernel Product NormaliseKernel Product Product"),
        (shifted_windows, (2, 8, 8, 32), "Product Product ElementwiseKernel Transposition AttentionKernel Product"),
        (
            squeezed_and_excited,
            (2, 3, 10, 10),
            "Transposition Product Windows Combination Product ElementwiseKernel Product Product SoftmaxKernel Copy",
        ),
    ],
)
def test_movements_cost_no_step_and_arithmetic_is_fused(body, shape, kernels):
    assert kernels_of(assert_agrees(*build(body, shape))) == kernels.split()


@pytest.mark.parametrize(
    ("body", "is_found"),
    [
        (lambda net, x: spelled_norm(net, x, 1), True),
        (lambda net, x: spelled_norm(net, net.node("Add", x, net.constant(30))), True),
        (lambda net, x: spelled_norm(net, x, 1, variance_axis=2), False),
    ],
)
def test_a_layer_norm_is_told_from_its_look_alikes(body, is_found):
    assert ("NormaliseKernel" in kernels_of(assert_agrees(*build(body, (2, 20, 20))))) == is_found


def einsum_attention(net, x):
    keys = net.node("Mul", x, net.node("Tanh", net.node("Softplus", x)))
    return net.node(
        "Einsum",
        net.node("Softmax", net.node("Einsum", x, keys, equation="bihd, bjhd -> bhij")),
        x,
        equation="bhij,bjhd->bihd",
    )


def attention_operator(net, x):
    shared = net.node("Slice", x, *(integers(net, each) for each in (0, 3, 1)))
    return net.node("Attention", x, shared, shared, net.weights((5, 5), 2), is_causal=1)


OTHERS = {
    "Einsum as attention": einsum_attention,
    "Einsum over two axes": lambda net, x: net.node("Einsum", x, net.weights((8, 7, 6), 48), equation="abcd,deb->eca"),
    "Attention with shared keys": attention_operator,
    "RMS norm": lambda net, x: net.node("RMSNormalization", x, net.bias(8)),
    "group norm": lambda net, x: net.node("GroupNormalization", x, net.bias(6), net.bias(6), num_groups=2),
    "batch norm": lambda net, x: net.node(
        "BatchNormalization", x, *(net.constant(net.random.random(6)) for _ in range(4))
    ),
    "transposed convolution": lambda net, x: net.up_conv(x, 6, 20),
    "convolution of a sequence": lambda net, x: net.node(
        "Conv", reshape(net, x, 2, 6, 40), net.weights((9, 6, 5), 30), pads=[1, 2], strides=[2]
    ),
    "pooling that rounds up": lambda net, x: net.node(
        "AveragePool", x, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1
    ),
    "length": lambda net, x: net.node("ReduceL2", x, integers(net, 1, 3), keepdims=0),
    "sum of everything": lambda net, x: net.node("ReduceSum", net.node("Abs", x), keepdims=0),
    "tiles": lambda net, x: net.node("Tile", x, integers(net, 1, 2, 1, 3)),
    "pixel shuffle": lambda net, x: net.node("DepthToSpace", net.conv(x, 6, 20), blocksize=2, mode="CRD"),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_operators(name):
    kernels = kernels_of(assert_agrees(*build(OTHERS[name], (2, 6, 5, 8), opset=23)))
    assert ("AttentionKernel" in kernels) == ("attention" in name.lower())


def test_attention_whose_weights_are_also_an_output_is_computed_in_parts():
    def body(net, tokens):
        kept = []
        return attend(net, tokens, 1, 9, weighed=lambda weights: kept.append(weights) or weights), *kept

    assert "AttentionKernel" not in kernels_of(assert_agrees(*build(body, (1, 9, 32))))


@pytest.mark.parametrize("fill", [-np.inf, np.finfo(np.float32).min, -1e4])
@pytest.mark.parametrize("style", ["added", "chosen", "nan to zero"])
def test_masks_that_hide_the_first_keys_or_all_of_them(fill, style):
    hidden = np.arange(100) < np.arange(100)[:, None] + 1  # The last query sees nothing.

    def body(net, tokens):
        def masked(scores):
            if style == "chosen":
                return net.node("Where", net.constant(hidden, bool), net.constant(fill), scores)
            return net.node("Add", scores, net.constant(np.where(hidden, fill, 0)))

        def weighed(weights):
            is_cleaned = style == "nan to zero"
            return net.node("Where", net.node("IsNaN", weights), net.constant(0), weights) if is_cleaned else weights

        return attend(net, tokens, 1, 100, masked, weighed)

    model, feeds = build(body, (1, 100, 32))
    executable = compiled(model, feeds)
    # Scores that -10,000 is added to keep three decimals.
    np.testing.assert_allclose(
        *results(executable, feeds), *reference(model, feeds), atol=2e-4 if fill == -1e4 else 1e-5
    )
    assert ("AttentionKernel" in kernels_of(executable)) == (style != "chosen" or fill != -1e4)


@pytest.mark.parametrize("groups", [1, 8])
def test_a_nan_reaches_only_the_results_that_depend_on_it(groups):
    model, feeds = build(lambda net, x: net.node("Flatten", net.conv(x, 32, 32, group=groups)), (1, 32, 12, 12))
    assert compiled(model, feeds).spreads_non_finite
    feeds["input"][0, 5, 6, 6] = np.nan
    graph = specialise(load_model(model), {})
    (result,) = TensorDelegate(POOL, True, "standard", must_gain=False).compile(graph)(list(feeds.values()))
    assert np.isnan(result).sum() == 9 * 32 // groups
    np.testing.assert_allclose(result, *reference(model, feeds), atol=1e-4)


def test_one_item_of_a_batch_does_not_change_another():
    model, feeds = build(block, (2, 21, 32))
    executable = compiled(model, feeds)
    (clean,) = results(executable, feeds)
    feeds["input"][1] = np.nan
    assert np.array_equal(results(executable, feeds)[0][0], clean[0])


def test_weights_too_deep_for_the_cache_are_taken_in_parts():
    executable = assert_agrees(*build(lambda net, image: linear(net, image, 6500, 128), (200, 6500)))
    assert executable.steps[0].kernel.runs_at_once
    executable = assert_agrees(*build(lambda net, image: net.conv(image, 700, 128, strides=[2, 2]), (1, 700, 9, 9)))
    assert executable.steps[1].kernel.runs_at_once


@pytest.mark.parametrize(("side", "stride", "taps"), [(1, 1, 1), (2, 2, 4), (2, 1, 9)])
def test_taps_that_meet_only_padding_are_dropped(side, stride, taps):
    executable = assert_agrees(*build(lambda net, x: net.conv(x, 8, 16, strides=[stride] * 2), (3, 8, side, side)))
    assert [step.weights.size for step in executable.steps if step.weights is not None] == [taps * 8 * 16]


def test_an_input_may_lie_in_any_order():
    model, feeds = build(squeezed_and_excited, (2, 3, 10, 10))
    executable = compiled(model, feeds)
    assert np.array_equal(results(executable, {"input": np.asfortranarray(feeds["input"])}), results(executable, feeds))


def test_memory_is_used_again_along_a_deep_network():
    def arena(depth):
        net = Network()
        tokens = net.input("input", [2, 21, 32])
        for _ in range(depth):
            tokens = block(net, tokens)
        return compiled(net.finish(tokens, rank=3), {"input": np.zeros((2, 21, 32))}).arena_floats

    assert arena(8) < 1.3 * arena(2)


def test_an_address_outside_its_tensor_is_refused_before_anything_runs():
    def linked(offset):
        builder = StepBuilder(host_target(), "standard")
        source, outputs = builder.allocate(Buffer(32)), builder.new_rows(1, 16)
        builder.add_elementwise(outputs, 16, TensorFormula.of(("neg", Operand(np.array([source + offset])))))
        return link(builder.target, builder.buffers, builder.steps, [(source, (32,))], [(outputs[0], (16,))], False)

    assert results(linked(16), {"input": np.arange(32)})[0].tolist() == list(range(-16, -32, -1))
    with pytest.raises(NotSupported, match="outside"):
        linked(17)
