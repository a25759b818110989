"""What training minimises. Each loss is a logarithm of squared error, as PSNR is."""

import torch

from training.optics import LUMA
from training.pairs import Pair


def mean_square(error: torch.Tensor) -> torch.Tensor:
    """Return one mean squared error for each example of a batch."""
    return error.square().mean((1, 2, 3))


def denoise_loss(output: torch.Tensor, batch: Pair) -> torch.Tensor:
    """Weigh weak and strong noise alike. The floor stops flat and clean crops from dominating."""
    floor = 0.1 * mean_square(batch.source - batch.target) + (1.3 / 255) ** 2
    return (mean_square(output - batch.target) + floor).log().mean()


def raw_loss(output: torch.Tensor, batch: Pair) -> torch.Tensor:
    """Judge linear values after white balance and gamma, as they will be seen."""

    def shown(linear: torch.Tensor) -> torch.Tensor:
        balanced = linear / batch.white
        return balanced * (balanced.abs() + 0.004) ** -0.55

    target = shown(batch.target)
    floor = 0.02 * mean_square(shown(batch.source) - target) + 1e-5
    return (mean_square(shown(output) - target) + floor).log().mean()


def upscale_loss(output: torch.Tensor, batch: Pair) -> torch.Tensor:
    """Count brightness for more than colour, as the eye does."""
    error = output - batch.target
    return (mean_square((error * LUMA).sum(1, keepdim=True)) + 0.25 * mean_square(error) + 1e-4).log().mean()
