"""Everything that sets one built-in model apart from another."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from metol.imaging.noise.levels import BANDS
from training import demosaiced, developed, losses, networks, reduced, sensor, xtrans
from training.pairs import Pair, Simulation

BUILT_IN = Path(__file__).parents[1] / "src/metol/store/builtin"
OUTPUT = Path(__file__).parents[1] / "build/models"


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
    channels: tuple[int, ...] = (3,)
    """Of each input."""
    rate: float = 2e-3
    flat_every: int = 0
    """One step in so many adds `losses.flat_loss`."""


def upscaler(scale: int, steps: int) -> Recipe:
    return Recipe(
        f"upscale-metol/model_x{scale}.onnx",
        partial(networks.Upscaler, scale),
        partial(reduced.simulate, scale=scale),
        losses.upscale_loss,
        steps=steps,
        side=40,
        fresh=2,
        rate=3e-3,
        flat_every=4,
    )


RECIPES = {
    "rgb": Recipe(
        "denoise-metol/model.onnx",
        networks.RgbDenoiser,
        developed.simulate,
        losses.denoise_loss,
        steps=12000,
        side=96,
        batch=8,
        channels=(3, BANDS),
        flat_every=4,
    ),
    "bayer": Recipe(
        "rawdenoise-metol/model_bayer.onnx",
        networks.BayerDenoiser,
        partial(sensor.simulate, cell=sensor.BAYER),
        losses.raw_loss,
        steps=54000,
        side=48,
        batch=8,
        fresh=2,
        channels=(4, 1),
        rate=1.5e-3,
    ),
    "xtrans": Recipe(
        "rawdenoise-metol/model_xtrans.onnx",
        networks.XTransDenoiser,
        partial(sensor.simulate, cell=xtrans.CELL),
        losses.raw_loss,
        steps=5000,
        side=16,
        batch=8,
        fresh=2,
        channels=(36, 1),
    ),
    "linear": Recipe(
        "rawdenoise-metol/model_linear.onnx",
        networks.LinearDenoiser,
        demosaiced.simulate,
        losses.raw_loss,
        steps=2000,
        side=96,
        batch=8,
        channels=(3, 1),
    ),
    "x2": upscaler(2, steps=19000),
    "x4": upscaler(4, steps=11500),
}
