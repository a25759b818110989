"""CIELAB, as scanners and Photoshop store it, turned into RGB that is wide enough for it."""

import numpy as np

from metol.imaging.colour.profiles import gamma_tag, make_profile, to_xyz
from metol.imaging.photo import Pixels, bands, quantise, unit_values

_PROPHOTO = (0.3457, 0.3585, 0.7347, 0.2653, 0.1596, 0.8404, 0.0366, 0.0001)
_GAMMA = 1.8


def lab_rgb_profile() -> bytes:
    return make_profile("Compatible with ProPhoto RGB", _PROPHOTO, gamma_tag(_GAMMA))


def lab_to_rgb(samples: Pixels) -> Pixels:
    """TIFF's integer Lab, whose a and b are signed, as 16-bit RGB. Further samples are kept."""
    matrix = to_xyz(_PROPHOTO)
    white, from_xyz = matrix.sum(axis=1), np.linalg.inv(matrix).T
    converted = np.empty(samples.shape, np.uint16)
    for top, bottom in bands(*samples.shape[:2]):
        band = samples[top:bottom]
        lightness = (unit_values(band[..., 0]) * 100 + 16) / 116
        chroma = band[..., 1:3].astype(f"i{band.itemsize}") / 256 ** (band.itemsize - 1)
        roots = np.dstack([lightness + chroma[..., 0] / 500, lightness, lightness - chroma[..., 1] / 200])
        xyz = np.where(roots > 6 / 29, roots**3, (roots - 4 / 29) * 108 / 841) * white
        converted[top:bottom, :, :3] = quantise(np.clip(xyz @ from_xyz, 0, 1) ** (1 / _GAMMA), np.uint16)
        converted[top:bottom, :, 3:] = quantise(band[..., 3:], np.uint16)
    return converted
