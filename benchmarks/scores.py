"""Quality figures, and how they are printed."""

from typing import NamedTuple

import numpy as np


def psnr(image, reference, peak):
    error = np.mean((image.astype(np.float64) - reference) ** 2)
    return 10 * np.log10(peak**2 / error) if error else np.inf


class Score(NamedTuple):
    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "dB"

    @property
    def missed(self):
        too_low = self.at_least is not None and not self.value >= self.at_least
        return too_low or (self.at_most is not None and not self.value <= self.at_most)

    def __str__(self):
        limits = {"at least": self.at_least, "at most": self.at_most}
        target = ", ".join(f"{words} {limit:.2f}" for words, limit in limits.items() if limit is not None)
        return f"{self.name:<74} {self.value:7.2f} {self.unit:<2}  {target}{'  MISSED' * int(self.missed)}".rstrip()
