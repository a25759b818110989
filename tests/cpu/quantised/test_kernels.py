"""Every 8-bit kernel against a float32 reference, behind guard pages, for every instruction set that runs here."""

import sys

import numpy as np
import pytest

from metol.cpu.quantised.kernels.product import Product8
from metol.cpu.target import host_target
from tests.cpu.checks import reference
from tests.cpu.quantised import random_graphs
from tests.cpu.quantised.checks import assert_agrees, compiled, name_of, results_of, runnable_targets
from tests.cpu.quantised.random_graphs import Maker, random_graph

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
on_every_target = pytest.mark.parametrize("target", runnable_targets(), ids=name_of)

KERNELS = {"Product8", "Depthwise8", "Pooling8", "RowReduction8", "Resample8", "Elementwise8"}


@on_every_target
def test_one_graph_with_every_kernel(target):
    make = Maker(1)
    image = random_graphs.convolution(make, make.input((1, 3, 9, 21)), groups=1)
    image = random_graphs.residual(make, random_graphs.maximum_pool(make, random_graphs.depthwise(make, image)))
    make.output(image)
    make.output(make.quantised(make.node("Softmax", image, axis=1), image.shape, 1 / 256), steps=1)
    make.output(random_graphs.resize(make, image), steps=1)
    executable = assert_agrees(make.model(), make.feeds, make.outputs.values(), target)
    assert {type(step.kernel).__name__ for step in executable.steps} == KERNELS


@on_every_target
@pytest.mark.parametrize("number", range(7))
def test_random_graphs(number, target):
    seed = 100 * runnable_targets().index(target) + number
    assert_agrees(*random_graph(seed), target, fuses=number > 0)


@on_every_target
@pytest.mark.parametrize(("dtype", "zero", "weight"), [(np.int8, 0, -128), (np.uint8, 255, 0), (np.uint8, 0, 255)])
def test_the_largest_products_do_not_saturate(dtype, zero, weight, target):
    make = Maker(0)
    make.feeds["x"] = np.full((3, 64), 255, np.uint8)
    codes = np.full((64, 20), weight, dtype)
    codes[0] = 127  # So that no offset makes the others small.
    weights = make.node("DequantizeLinear", codes, np.float32(1), dtype(zero))
    make.outputs[make.node("MatMul", make.node("DequantizeLinear", "x", np.float32(1)), weights)] = 0
    for (result,) in results_of(compiled(make.model(), make.feeds, target), make.feeds):
        assert (result == 255 * (63 * weight + 127 - 64 * zero)).all()


@on_every_target
def test_quantising_rounds_ties_to_even_and_saturates(target):
    make = Maker(0)
    make.feeds["x"] = np.float32([0.5, 1.5, 2.5, -0.5, -1.5, 124.5, 125.5, 4e4, -4e4, 3e9, -3e9, np.inf, -np.inf])
    make.outputs[make.node("QuantizeLinear", "x", np.float32(1), np.int8(3))] = 0
    expected = np.int8([3, 5, 5, 3, 1, 127, 127, 127, -128, 127, -128, 127, -128])
    assert_agrees(make.model(), make.feeds, [0], target, expected=[expected])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("layer", ["convolution", "depthwise", "dense", "arithmetic", "concatenation"])
def test_with_any_scales_few_codes_differ_and_by_one_step(layer, seed):
    make = Maker(seed, is_exact=False)
    make.output(getattr(random_graphs, layer)(make, make.input((2, 24, 7, 11))), steps=1)
    model = make.model()
    executable = assert_agrees(model, make.feeds, make.outputs.values(), host_target())
    assert np.mean(next(results_of(executable, make.feeds))[0] != reference(model, make.feeds)[0]) < 0.002


@on_every_target
def test_weights_too_large_for_the_cache_are_cut_into_overlapping_tiles(target):
    make = Maker(3)
    image = make.input((1, 160, 3, 7))
    operands, about = make.weights_and_bias(image, (301, 160, 3, 3), 0, 1440)
    make.output(make.quantised(make.node("Conv", image, *operands, pads=[1] * 4), (1, 301, 3, 7), about))
    executable = assert_agrees(make.model(), make.feeds, [0], target)
    assert [301 % step.kernel.channels > 0 for step in executable.steps if isinstance(step.kernel, Product8)] == [True]


@pytest.mark.parametrize("channels", [3, 21])
def test_long_rows_and_large_transposes(channels):
    make = Maker(channels)
    make.feeds["x"] = make.random.normal(size=(1, channels, 37, 131)).astype(np.float32)
    image = make.quantised("x", make.feeds["x"].shape, 0.03)
    make.outputs[random_graphs.depthwise(make, random_graphs.convolution(make, image, groups=1)).name] = 0
    assert_agrees(make.model(), make.feeds, [0], host_target())
