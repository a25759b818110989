"""The elementwise functions that formulas are made of. Each is good to a few units of float32, `erf` to 1e-6."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from metol.cpu.codegen.values import Vector
    from metol.program.fusion import Term

# Adding this leaves the nearest integer, with the exponent's bias, in a float's lowest bits.
_ROUNDER = 1.5 * 2**23 + 127
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
# Fitted to the relative error between -1/2 and 1/2.
_POWER_OF_TWO_SERIES = (0.693146978, 0.240222421, 0.0555073375, 0.00967151297, 0.00132647274)
# log2(1 - erf), fitted to the error in erf up to 4, where that rounds to 1.
_ERF_SERIES = (-1.62791441, -0.918318326, -0.149012849, 0.0295546012, -0.00240424433, -0.000413628979, 9.17649582e-05)


def _series(value: Vector, coefficients: Sequence[float]) -> Vector:
    """The sum of each coefficient times value¹, value², and so on."""
    total = value.filled(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * value + coefficient
    return total * value


def _exponential_parts(value: Vector) -> tuple[Vector, Vector]:
    """A power of two and a small excess, where e^value = power × (1 + excess). Saturates near ±87."""
    value = value.at_least(-87.0).at_most(87.0)
    rounded = value * (1 / math.log(2)) + _ROUNDER
    whole = rounded - _ROUNDER
    rest = value - whole * _LN2_HIGH - whole * _LN2_LOW
    return rounded.bits_shifted_left(23), _series(rest, [1 / math.factorial(power) for power in range(1, 7)])


def _exp(value: Vector) -> Vector:
    power, excess = _exponential_parts(value)
    return power * excess + power


def exp_of_negative(value: Vector) -> Vector:
    """For a softmax. It is exactly 0 below -88, and good to 1e-7 of 1."""
    return _power_of_two((value * (1 / math.log(2))).at_least(-127.0))


def _power_of_two(power: Vector) -> Vector:
    rounded = power + _ROUNDER
    return rounded.bits_shifted_left(23) * (_series(power - (rounded - _ROUNDER), _POWER_OF_TWO_SERIES) + 1.0)


def _expm1(value: Vector) -> Vector:
    power, excess = _exponential_parts(value)
    return power * excess + (power - 1.0)


def _sigmoid(value: Vector) -> Vector:
    return value.filled(1.0) / (_exp(-value) + 1.0)


def _tanh(value: Vector) -> Vector:
    grown = _expm1(value + value)
    return grown / (grown + 2.0)


def _mish(value: Vector, factor: Vector | None = None) -> Vector:
    """tanh(softplus(value)), times the value or else the factor."""
    grown = _exp(value.at_most(20.0))
    squared = grown * (grown + 2.0)
    return (value if factor is None else factor) * squared / (squared + 2.0)


def _erf(value: Vector) -> Vector:
    magnitude = value.filled(1.0) - _power_of_two(_series(value.intrinsic("fabs").at_most(4.0), _ERF_SERIES))
    return magnitude.intrinsic("copysign", value)


FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "max": lambda value, limit: value.at_least(limit),
    "min": lambda value, limit: value.at_most(limit),
    "or_nan": lambda result, other: other.is_nan().choose(other, result),
    "if_nan": lambda value, nan, otherwise: value.is_nan().choose(nan, otherwise),
    "abs": lambda value: value.intrinsic("fabs"),
    "sqrt": lambda value: value.intrinsic("sqrt"),
    "if_negative": lambda value, negative, otherwise: (value < 0.0).choose(negative, otherwise),
    "expm1": _expm1,
    "sigmoid": _sigmoid,
    "tanh": _tanh,
    "mish": _mish,
    "erf": _erf,
}


def evaluate(
    formula: Sequence[Term], result: Vector, per_channel: Mapping[int, Vector], operand: Callable[[int], Vector]
) -> Vector:
    """A formula's last term. `operand` loads one by its index."""
    values: list[Vector] = []
    for name, *arguments in formula:
        if name == "result":
            values.append(result)
        elif name == "number":
            values.append(result.filled(arguments[0]))
        elif name == "per_channel":
            values.append(per_channel[arguments[0]])
        elif name == "operand":
            values.append(operand(arguments[0]))
        else:
            values.append(FUNCTIONS[name](*(values[position] for position in arguments)))
    return values[-1]
