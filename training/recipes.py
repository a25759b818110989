"""Everything that sets one built-in model apart from another."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from training import demosaiced, developed, losses, networks, reduced, sensor
from training.pairs import Pair, Simulation


@dataclass(frozen=True)
class Recipe:
    """How to train one graph."""

    file: str
    """Its place among the built-in models."""
    network: Callable[[], torch.nn.Module]
    simulate: Simulation
    loss: Callable[[torch.Tensor, Pair], torch.Tensor]
    steps: int
    side: int
    """Of a training crop, in the network's input pixels."""
    batch: int = 10
    fresh: int = 1
    """Pairs simulated for each step."""
    channels: int = 3
    rate: float = 2e-3
    keeps_flat: bool = False
    """Whether every other step adds `losses.flat_loss`."""


def upscaler(scale: int, steps: int) -> Recipe:
    return Recipe(
        f"upscale-metol/model_x{scale}.onnx",
        partial(networks.Upscaler, scale),
        partial(reduced.simulate, scale=scale),
        losses.upscale_loss,
        steps=steps,
        side=40,
        rate=3e-3,
        keeps_flat=True,
    )


RECIPES = {
    "rgb": Recipe(
        "denoise-metol/model.onnx",
        networks.RgbDenoiser,
        developed.simulate,
        losses.denoise_loss,
        steps=55000,
        side=96,
        keeps_flat=True,
    ),
    "bayer": Recipe(
        "rawdenoise-metol/model_bayer.onnx",
        networks.BayerDenoiser,
        sensor.simulate_bayer,
        losses.raw_loss,
        steps=21000,
        side=48,
        fresh=2,
        channels=4,
    ),
    "linear": Recipe(
        "rawdenoise-metol/model_linear.onnx",
        networks.LinearDenoiser,
        demosaiced.simulate,
        losses.raw_loss,
        steps=21000,
        side=96,
    ),
    "x2": upscaler(2, steps=19000),
    "x4": upscaler(4, steps=11500),
}
