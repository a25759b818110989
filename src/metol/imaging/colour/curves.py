"""Transfer curves. Each is strictly rising over all numbers, so that it can be undone."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from metol.imaging.photo import Floats, Pixels


class Curve(Protocol):
    def decode(self, values: Floats) -> Floats:
        """Linear light, in a new array."""

    def encode(self, light: Floats) -> Floats:
        """Encoded values, in a new array."""


@dataclass(frozen=True)
class PowerCurve:
    """`((value + offset) / (1 + offset)) ** gamma`, and `value / slope` below the knee."""

    gamma: float
    offset: float = 0.0
    slope: float = 1.0
    knee: float = 0.0

    @classmethod
    def with_toe(cls, gamma: float) -> "PowerCurve":
        """A plain power is infinitely steep at black, where it would turn rounding errors into visible ones."""
        knee = min(32.0 ** (-1 / (gamma - 1)), 0.06) if gamma > 1.25 else 0.01
        return cls(gamma, slope=knee ** (1 - gamma), knee=knee)

    def decode(self, values: Floats) -> Floats:
        if self.gamma == 1:
            return values.copy()
        light = np.maximum(values, np.float32(self.knee))
        light += self.offset
        light /= 1 + self.offset
        light **= self.gamma
        return np.where(values < self.knee, values / np.float32(self.slope), light)

    def encode(self, light: Floats) -> Floats:
        if self.gamma == 1:
            return light.copy()
        knee = np.float32(self.knee / self.slope)
        values = np.maximum(light, knee)
        values **= 1 / self.gamma
        values *= 1 + self.offset
        values -= self.offset
        return np.where(light < knee, light * np.float32(self.slope), values)


SRGB_CURVE = PowerCurve(2.4, offset=0.055, slope=12.92, knee=0.04045)
LINEAR_CURVE = PowerCurve(1.0)


class TableCurve:
    """Any other shape, as the sRGB-encoded values of evenly spaced codes."""

    def __init__(self, encoded: Pixels) -> None:
        steps = np.maximum(np.diff(encoded.astype(np.float64)), 0.1 / len(encoded))
        rising = np.concatenate([[0], np.cumsum(steps)]) / steps.sum()
        far = 1e9
        self._codes = np.concatenate([[-far], np.linspace(0, 1, len(encoded)), [far]])
        self._encoded = np.concatenate([[-far], rising, [far]])

    def decode(self, values: Floats) -> Floats:
        return SRGB_CURVE.decode(np.interp(values, self._codes, self._encoded).astype(np.float32))

    def encode(self, light: Floats) -> Floats:
        return np.asarray(np.interp(SRGB_CURVE.encode(light), self._encoded, self._codes), np.float32)


def fit_curve(light: Floats) -> Curve:
    """The simplest curve that turns evenly spaced codes into this light, to about an 8-bit code value."""
    codes = np.linspace(0, 1, len(light), dtype=np.float32)
    encoded = SRGB_CURVE.encode(light)

    def matches(candidate: Floats) -> bool:
        return bool(np.abs(SRGB_CURVE.encode(candidate) - encoded).max() < 1 / 255)

    for curve in (SRGB_CURVE, LINEAR_CURVE):
        if matches(curve.decode(codes)):
            return curve
    middle = len(light) // 2
    gamma = float(np.log(np.clip(light[middle], 1e-3, 0.9)) / np.log(codes[middle]))
    return PowerCurve.with_toe(gamma) if matches(codes**gamma) else TableCurve(encoded)
