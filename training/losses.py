"""What training minimises. Each loss is a logarithm of squared error, as PSNR is."""

import torch

from training.optics import luma
from training.pairs import Pair

RAW_FLOOR = 2e-6
# Under stronger noise, clipping moves a colour's mean, and a denoiser is right to move it back.
FLAT_LEVEL = 4 / 255


def mean_square(error: torch.Tensor) -> torch.Tensor:
    """Return one mean squared error for each example of a batch."""
    return error.square().mean((1, 2, 3))


def denoise_loss(output: torch.Tensor, batch: Pair) -> torch.Tensor:
    """Weigh weak and strong noise alike, and charge extra for leaving a photo worse than it came."""
    before, after = mean_square(batch.source - batch.target), mean_square(output - batch.target)
    # The floor stops flat and clean crops from dominating.
    floor = 0.03 * before + (1 / 255) ** 2
    harm = (after - before).relu() / (8 / 255) ** 2
    return ((after + floor).log() + harm).mean()


def raw_loss(output: torch.Tensor, batch: Pair) -> torch.Tensor:
    """Weigh linear errors by the slope of white balance and gamma, as they will be seen.

    The slope is taken at the output and carries no gradient (as in RawNeRF, Mildenhall et al., 2022).
    Comparing values after gamma instead would make the network darken noisy shadows.
    """
    slope = 0.45 * (output.detach().clamp(min=0) / batch.white + 0.004) ** -0.55 / batch.white
    before, after = (mean_square((image - batch.target) * slope) for image in (batch.source, output))
    score = (after + 0.01 * before + RAW_FLOOR).log()
    # Softening a sharp, nearly clean raw costs extra.
    harm = (score - (1.01 * before + RAW_FLOOR).log()).relu()
    return (score + harm).mean()


def upscale_loss(output: torch.Tensor, batch: Pair) -> torch.Tensor:
    """Count brightness for more than colour, as the eye does."""
    error = output - batch.target
    return (mean_square(luma(error)) + 0.5 * mean_square(error) + 1e-4).log().mean()


def flat_loss(network: torch.nn.Module, batch: Pair, seed: int) -> torch.Tensor:
    """Charge for any change to a flat colour. Zero padding shows at its rim, which counts for little in a photo."""
    colour = torch.rand(1, 3, 1, 1, generator=torch.Generator().manual_seed(seed))
    colour = (colour * 1.4 - 0.2).clamp(0, 1)
    source, *noise = (planes[:1] for planes in batch.inputs)
    noise = [planes.mean((2, 3), keepdim=True).clamp(max=FLAT_LEVEL).expand_as(planes) for planes in noise]
    levels = (network(colour.expand_as(source), *noise) - colour) * 255
    # The fourth power singles out the few worst pixels.
    return 0.03 * (levels.pow(4).mean() / 0.1).log1p()
