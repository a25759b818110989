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
    image = torch.rand(1, recipe.channels, 64, 96) - 0.05
    (result,) = onnxruntime.InferenceSession(model.SerializeToString()).run(["output"], {"input": image.numpy()})
    np.testing.assert_allclose(result, network(image).detach().numpy(), atol=1e-5)


def test_weights_of_another_model_load_where_they_fit(tmp_path):
    donor, heir = with_random_weights(RECIPES["x2"]), networks.Upscaler(4)
    onnx.save(to_onnx(donor, 3), tmp_path / "x2.onnx")
    load_matching(heir, tmp_path / "x2.onnx")
    torch.testing.assert_close(heir.correction.body.state_dict(), donor.correction.body.state_dict(), rtol=0, atol=0)
    assert not heir.correction.tail.weight.any()
    with pytest.raises(ValueError, match="shares no weight"):
        load_matching(networks.Block(8), tmp_path / "x2.onnx")


def test_raw_network_holds_each_colours_mean_whatever_its_bias():
    network = with_random_weights(RECIPES["bayer"])
    torch.nn.init.constant_(network.correction.tail.weight, 0.003)
    packed = torch.tensor([0.01, 0.02, 0.02, 0.005])[None, :, None, None].expand(1, 4, 160, 160)
    middle = np.s_[..., 128:192, 128:192]
    biased = networks.expand(networks.compress(packed) + network.correction(networks.compress(packed)))
    assert (biased / packed - 1).mean().abs() > 0.05
    torch.testing.assert_close(network(packed)[middle].mean((0, 2, 3)), packed[0, [0, 1, 3], 0, 0], rtol=0.01, atol=0)
