"""Times sessions side by side, and measures how far their results are apart."""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

# ONNX Runtime's threads spin for a while after a run, and would slow whoever comes next.
_SETTLE_SECONDS = 0.05
_TURN_SECONDS = 0.1


def median_seconds(contenders: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The contenders take turns, so that all meet the same noise. A turn is at least one run."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            time.sleep(_SETTLE_SECONDS)
            turn_ends = time.perf_counter() + _TURN_SECONDS
            while (start := time.perf_counter()) < turn_ends:
                contender()
                seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}


def signal_to_error(results: Mapping[str, Any], reference: Mapping[str, Any]) -> float:
    """Decibels, for the numeric output that agrees least. Infinite if all are equal."""
    ratios = [math.inf]
    for name, expected in reference.items():
        if not (isinstance(expected, np.ndarray) and expected.dtype.kind in "fiub"):
            continue
        if results[name].shape != expected.shape:
            return -math.inf
        finite = np.isfinite(expected)
        wanted, given = expected[finite].astype(np.float64), results[name][finite].astype(np.float64)
        signal, error = np.square(wanted).sum(), np.square(given - wanted).sum()
        if error != 0:
            ratios.append(10 * math.log10(signal / error) if signal and np.isfinite(error) else -math.inf)
    return min(ratios)
