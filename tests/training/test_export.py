"""The ONNX writer, against PyTorch's own result."""

import numpy as np
import onnx
import onnxruntime
import pytest

pytest.importorskip("torch", reason="training needs PyTorch")

import torch

from training import networks
from training.export import load_matching, to_onnx
from training.recipes import RECIPES


def with_random_weights(recipe):
    torch.manual_seed(1)
    network = recipe.network()
    torch.nn.init.normal_(network.correction.tail.weight, std=0.02)
    return network.half().float().eval()


@pytest.mark.parametrize("name", RECIPES)
def test_exported_graph_equals_the_network(name):
    recipe = RECIPES[name]
    network = with_random_weights(recipe)
    model = to_onnx(network, recipe.channels)
    onnx.checker.check_model(model, full_check=True)
    feeds = {
        port.name: torch.rand(1, count, 64, 96) for port, count in zip(model.graph.input, recipe.channels, strict=True)
    }
    feeds["input"] -= 0.05
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (result,) = session.run(["output"], {name: planes.numpy() for name, planes in feeds.items()})
    np.testing.assert_allclose(result, network(*feeds.values()).detach().numpy(), atol=1e-5)


def test_weights_of_another_model_load_where_they_fit(tmp_path):
    donor, heir = with_random_weights(RECIPES["x2"]), networks.Upscaler(4)
    onnx.save(to_onnx(donor, (3,)), tmp_path / "x2.onnx")
    load_matching(heir, tmp_path / "x2.onnx")
    torch.testing.assert_close(heir.correction.body.state_dict(), donor.correction.body.state_dict(), rtol=0, atol=0)
    assert torch.equal(heir.correction.tail.weight[:12], donor.correction.tail.weight)
    assert not heir.correction.tail.weight[12:].any()
    with pytest.raises(ValueError, match="shares no weight"):
        load_matching(networks.Block(8), tmp_path / "x2.onnx")


def test_a_wider_network_starts_with_the_same_results_and_its_new_channels_learn(tmp_path):
    donor, heir = with_random_weights(RECIPES["bayer"]), networks.BayerDenoiser()
    heir.correction = networks.BayerCorrection((48, 64, 96))
    onnx.save(to_onnx(donor, (4, 1)), tmp_path / "narrow.onnx")
    load_matching(heir, tmp_path / "narrow.onnx")
    inputs = torch.randn(1, 4, 32, 32), torch.zeros(1, 1, 32, 32)
    result = heir.eval()(*inputs)
    torch.testing.assert_close(result, donor(*inputs), atol=1e-4, rtol=0)
    result.square().sum().backward()
    assert heir.correction.tail.weight.grad[:, 32:].all()


def test_raw_network_holds_each_colours_mean_whatever_its_bias():
    network = with_random_weights(RECIPES["bayer"])
    torch.nn.init.constant_(network.correction.tail.weight, 0.003)
    packed = torch.tensor([10.0, 20, 20, 5])[None, :, None, None].expand(1, 4, 160, 160)
    shot, middle = torch.full((1, 1, 160, 160), 0.3), np.s_[..., 64:96, 64:96]
    assert (network.train()(packed, shot) / packed - 1).mean().abs() > 0.05
    result = network.eval()(packed, shot)
    torch.testing.assert_close(result[middle].mean((0, 2, 3)), packed[0, :, 0, 0], rtol=0.01, atol=0)


def test_stabilised_noise_has_a_variance_of_one_and_comes_back():
    torch.manual_seed(0)
    values = torch.tensor([[0.0], [5], [50], [5000]])
    noisy = values + torch.randn(4, 20000) * (1 + 0.3 * values).sqrt()
    even = networks.stabilise(noisy, 0.3)
    torch.testing.assert_close(even.std(1), torch.ones(4), atol=0.06, rtol=0)
    torch.testing.assert_close(networks.destabilise(even, 0.3), noisy, rtol=1e-5, atol=1e-5)
