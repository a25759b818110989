"""A photo's measured noise as one number, by which photos can be compared."""

from typing import NamedTuple

import numpy as np

from metol.imaging.colour.conversion import ModelColours
from metol.imaging.noise.developed import measure_noise
from metol.imaging.noise.levels import BLOCK, BRIGHTNESSES, SCALES
from metol.imaging.noise.raw import measure_raw
from metol.imaging.photo import Photo
from metol.imaging.picture import Content
from metol.tasks.denoise.sampling import mosaic

_MEASURED_BLOCKS = 48
# Mid grey in linear light, in sRGB, and the slope of sRGB's curve there.
_GREY, _ENCODED_GREY, _SLOPE = 0.18, 0.461, 1.196
# Cameras expose about a stop low, and a raw is shown that much brighter.
_RAW_GAIN = 2


class NoiseLevel(NamedTuple):
    level: float
    """The standard deviation of brightness in a mid grey, in steps of 8-bit sRGB."""
    is_certain: bool = True


def noise_level(content: Content) -> NoiseLevel:
    if not isinstance(content, Photo):
        sensor = measure_raw(content)
        return NoiseLevel(round(255 * _SLOPE * _RAW_GAIN * sensor.deviation(_GREY / _RAW_GAIN), 1), sensor.is_certain)
    sample = mosaic(content, BLOCK, _MEASURED_BLOCKS)
    noise = measure_noise(ModelColours(content).applied_to(sample.pixels).forward(0, sample.height), sample.alpha)
    by_tone = np.sqrt(np.square(noise.levels[:, :SCALES]).mean(axis=1))
    return NoiseLevel(round(255 * float(np.interp(_ENCODED_GREY, BRIGHTNESSES, by_tone)), 1))
