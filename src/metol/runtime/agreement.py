"""Whether an accelerator's result is the CPU's, give or take rounding."""

from collections.abc import Sequence
from typing import Any

import numpy as np

# Half-precision hardware stays above this, and a picture that falls below it looks different.
LEAST_SIGNAL_TO_ERROR_DB = 40.0
# Around zero a ratio means nothing.
_NEGLIGIBLE_ERROR = 1e-6
# Rounding flips a few comparisons and ranks.
_MOST_DIFFERENT_INTEGERS = 0.01
_CHUNK = 1 << 18


def disagreement(results: Sequence[Any], expected: Sequence[Any]) -> str | None:
    """What is wrong with the results, or None."""
    if len(results) != len(expected):
        return f"it gave {len(results)} results where the CPU gave {len(expected)}"
    return next(filter(None, map(_compare, results, expected)), None)


def has_non_finite(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(has_non_finite, value))
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and not np.isfinite(value).all()


def _compare(result: Any, expected: Any) -> str | None:
    if isinstance(expected, list) and isinstance(result, list):
        return disagreement(result, expected)
    if not (isinstance(expected, np.ndarray) and isinstance(result, np.ndarray)):
        return None if type(result) is type(expected) else f"it gave a {type(result).__name__}, unlike the CPU"
    if (result.dtype, result.shape) != (expected.dtype, expected.shape):
        return f"it gave {result.dtype} {list(result.shape)} where the CPU gave {expected.dtype} {list(expected.shape)}"
    if expected.dtype.kind in "fV":
        return _compare_reals(result.reshape(-1), expected.reshape(-1))
    if expected.dtype.kind in "iu" and expected.itemsize == 1:
        different = np.abs(result.astype(np.int16) - expected) > 1
    else:
        different = result != expected
    if np.count_nonzero(different) > _MOST_DIFFERENT_INTEGERS * expected.size:
        return f"{np.count_nonzero(different)} of its {expected.size} values differ from the CPU's"
    return None


def _compare_reals(result: np.ndarray[Any, Any], expected: np.ndarray[Any, Any]) -> str | None:
    signal = error = 0.0
    for start in range(0, expected.size, _CHUNK):
        ours, theirs = (array[start : start + _CHUNK].astype(np.float64) for array in (expected, result))
        finite = np.isfinite(ours)
        ours, theirs = ours[finite], theirs[finite]
        if not np.isfinite(theirs).all():
            return "it gave NaN or infinity where the CPU did not"
        signal += float(np.square(ours).sum())
        error += float(np.square(theirs - ours).sum())
    if error <= max(signal * 10 ** (-LEAST_SIGNAL_TO_ERROR_DB / 10), _NEGLIGIBLE_ERROR**2 * expected.size):
        return None
    return f"its result differs from the CPU's by {(error / signal) ** 0.5:.0%}" if signal else "it should give zeros"
