"""Train the network that measures a developed photo's noise, from folders of clean photos."""

import argparse
import logging
from pathlib import Path

import numpy as np
import torch
from torch import nn

from metol.imaging.noise import developed as product
from metol.imaging.noise.levels import BANDS, BRIGHTNESSES, blocks_of
from training import developed
from training.levels import as_rows, true_noise
from training.recipes import OUTPUT
from training.scenes import Scenes
from training.soap import Soap

PARTS, FEATURES, WIDTH, NARROW = 4, 35, 64, 32
KIND_SHARES = {"camera": 0.41, "white": 0.08, "grain": 0.12, "clean": 0.25, "web": 0.14}
# If only soft photos had a camera's noise, the network would call every sharp one clean.
SHARP_SHARES = developed.SHARP_SHARES | {"camera": 0.4}
BATCH, BLOCKS, RATE = 48, 128, 5e-3
# There are far more blocks than photos, so judging each block too curbs overfitting.
GUESS_WEIGHT = 0.2
# Softening a clean photo is worse than leaving some noise.
CLEAN_WEIGHT = 3


class Estimator(nn.Module):
    """`metol.imaging.noise.developed.estimate`, for a batch of photos."""

    def __init__(self) -> None:
        super().__init__()
        pooled = product.HEADS * (BANDS + 1)
        self.first, self.second = nn.Linear(FEATURES, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.attend, self.guess = nn.Linear(WIDTH, product.HEADS), nn.Linear(WIDTH, BANDS)
        self.skip = nn.Linear(FEATURES, BANDS)
        self.own, self.whole = nn.Linear(pooled, NARROW), nn.Linear(pooled, NARROW)
        self.places = nn.Parameter(torch.zeros(len(BRIGHTNESSES), NARROW))
        self.deeper, self.across = nn.Linear(NARROW, NARROW), nn.Linear(NARROW, NARROW)
        self.last = nn.Linear(NARROW, BANDS)

    def forward(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the estimate for each brightness, and each block's own guess."""
        hidden = self.second(self.first(features).relu()).relu()
        near = torch.cat([nearness(features), torch.ones_like(features[:, None, :, 0])], 1)
        attention = (12 * (self.attend(hidden) / 6).tanh()).exp()
        guesses = self.guess(hidden) + self.skip(features)
        totals = near @ attention
        sums = near @ (attention[..., None] * guesses[:, :, None]).flatten(2)
        means = sums.unflatten(2, (product.HEADS, -1)) / totals[..., None]
        pooled = torch.cat([means.flatten(2), (totals / features.shape[1]).log() / 6], 2)
        mixed = (self.own(pooled[:, :-1]) + self.whole(pooled[:, -1:]) + self.places).relu()
        mixed = mixed + (self.deeper(mixed) + self.across(mixed.mean(1, keepdim=True))).relu()
        return means[:, :-1, 0] + self.last(mixed), guesses


def nearness(features: torch.Tensor) -> torch.Tensor:
    """Return how near each block is to each brightness, as [photo, brightness, block]."""
    places, spread = (torch.from_numpy(values)[:, None] for values in (BRIGHTNESSES, product.BRIGHTNESS_SPREAD))
    return 1 / (1 + ((features[:, None, :, :3].mean(3) - places) / spread) ** 4)


def example(scenes: Scenes) -> tuple[np.ndarray, np.ndarray]:
    """Return the features of a simulated photo's blocks, and its true levels."""
    seed = scenes.random.integers(2**63)
    source = scenes.of_one_photo() if scenes.random.random() < 0.8 else scenes
    parts = [
        developed.one_part(source, np.random.default_rng(seed), KIND_SHARES, SHARP_SHARES)[0] for _ in range(PARTS)
    ]
    blocks = np.concatenate([blocks_of(as_rows(part.source)) for part in parts])
    return product.block_features(blocks), np.log1p(true_noise(parts).levels / product.LEVEL_OFFSET)


def some_blocks(features: torch.Tensor, truths: torch.Tensor) -> torch.Tensor:
    """Draw blocks from each photo. Some photos lose their flat ones, and most of those are clean."""
    is_clean = truths.amax((1, 2)) == 0
    bias = torch.rand(len(features)) < torch.where(is_clean, 0.4, 0.25)
    order = features[..., 4:13].mean(2) * bias[:, None] * 6 + torch.rand(features.shape[:2])
    return features.take_along_dim(order.topk(BLOCKS).indices[..., None], 1)


def varied(features: torch.Tensor, truths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Change each photo's contrast and colours a little, so that the network cannot know it again."""
    contrast, saturation = (torch.randn(2, len(features), 1, 1) * 0.2).exp()
    colours, clipped, logarithms = features.split([3, 1, FEATURES - 4], 2)
    colours = torch.lerp(colours.mean(2, keepdim=True), colours[..., torch.randperm(3)], saturation)
    colours = (colours * (torch.randn_like(contrast) * 0.08).exp()).clamp(0, 1)
    logarithms = ((4 * logarithms + 4).expm1() * contrast**2).log1p() / 4 - 1
    return torch.cat([colours, clipped, logarithms], 2), (truths.expm1() * contrast).log1p()


def loss(estimates: torch.Tensor, guesses: torch.Tensor, truths: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
    """Return the mean size of the errors. A brightness counts by how much of the photo has it."""
    is_clean, near = truths.amax((1, 2), keepdim=True) == 0, nearness(features)
    errors = torch.where(is_clean, (estimates + 0.1).relu() * CLEAN_WEIGHT, estimates - truths)
    weights = (near.mean(2, keepdim=True) + 0.002).sqrt()
    pooled = ((errors.square() + 0.03**2).sqrt() * weights / weights.mean(1, keepdim=True)).mean()
    return pooled + GUESS_WEIGHT * (guesses - (near / near.sum(1, keepdim=True)).mT @ truths).abs().mean()


def train(features: torch.Tensor, truths: torch.Tensor, steps: int, start: Path | None = None) -> Estimator:
    """Fit a network to these examples. One that starts from stored weights learns more slowly, to keep what it knew."""
    torch.manual_seed(0)
    network, losses = Estimator(), []
    if start:
        with np.load(start) as stored:
            network.load_state_dict({name: torch.from_numpy(stored[name]) for name in stored})
    rate = RATE / 4 if start else RATE
    optimiser = Soap(network.parameters(), decay=0.1)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = rate * min((step + 1) / 50, 1, (steps - step) / (0.7 * steps))
        chosen = torch.randint(len(features), (BATCH,))
        batch, truth = varied(some_blocks(features[chosen], truths[chosen]), truths[chosen])
        optimiser.zero_grad()
        losses.append(loss(*network(batch), truth, batch))
        losses[-1].backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
        if len(losses) == 500:
            logging.info("step %d of %d, loss %.4f", step + 1, steps, torch.stack(losses).mean().item())
            losses.clear()
    return network


def save(network: Estimator, path: Path) -> None:
    """Write the weights as the product reads them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path, **{name: weight.half().numpy() for name, weight in network.state_dict().items()})


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m training.estimator", description=__doc__)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--examples", type=int, default=12000)
    parser.add_argument("--steps", type=int, default=12000)
    parser.add_argument("--start-from", type=Path, metavar="NPZ")
    parser.add_argument("--output", type=Path, default=OUTPUT / product.WEIGHTS_FILE.name)
    options = parser.parse_args(arguments)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")
    torch.set_num_threads(1)
    scenes = Scenes(options.photos, np.random.default_rng(0))
    columns = zip(*(example(scenes) for _ in range(options.examples)), strict=True)
    features, truths = (torch.from_numpy(np.stack(column)) for column in columns)
    save(train(features, truths, options.steps, options.start_from), options.output)


if __name__ == "__main__":
    main()
