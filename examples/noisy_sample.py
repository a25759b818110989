"""Writes the demo's photo: a clean picture with simulated sensor noise.

The picture is "Chelsea the cat" by Stefan van der Walt (CC0), which scikit-image ships.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter
from skimage import data

SHOT_NOISE, READ_NOISE = 0.012, 0.012
WHITE_BALANCE = np.array([2.0, 1.0, 1.6])


def as_if_shot_in_the_dark(photo):
    light = (np.asarray(photo) / 255) ** 2.2 / WHITE_BALANCE
    random = np.random.default_rng(0)
    measured = random.poisson(light / SHOT_NOISE) * SHOT_NOISE + random.normal(0, READ_NOISE, light.shape)
    developed = np.clip(measured * WHITE_BALANCE, 0, 1) ** (1 / 2.2)
    # Demosaicing spreads each site's noise to its neighbours.
    return Image.fromarray(np.rint(developed * 255).astype(np.uint8)).filter(ImageFilter.GaussianBlur(0.6))


if __name__ == "__main__":
    target = Path(sys.argv[1])
    target.parent.mkdir(parents=True, exist_ok=True)
    cat = Image.fromarray(data.chelsea()).resize((902, 600), Image.LANCZOS).crop((180, 80, 820, 560))
    as_if_shot_in_the_dark(cat).save(target, quality=95)
