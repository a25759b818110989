"""The arithmetic that a kernel applies to each result before it stores it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from metol.cpu.tensor.layout import BUFFER_SHIFT
from metol.program.fusion import Term
from metol.program.operations import Expression, Indices
from metol.program.tensor.operations import Floats


@dataclass(frozen=True, eq=False)
class Operand:
    """For each row of results, the address of as many values, or of one for them all."""

    rows: Indices
    is_scalar: bool = False

    @cached_property
    def buffers(self) -> frozenset[int]:
        return buffers_in(self.rows)


@dataclass
class TensorFormula:
    """Terms as in `program.fusion`. `result` is the position of the one that is stored."""

    terms: list[Term] = field(default_factory=list)
    operands: list[Operand] = field(default_factory=list)
    per_channel: list[Floats] = field(default_factory=list)
    result: int = 0

    @staticmethod
    def of(expression: Expression, meaning: Callable[[str], Operand | Floats] | None = None) -> TensorFormula:
        """Without a `meaning` for its names, they all stand for the kernel's result."""
        formula = TensorFormula()

        def add(part: Expression | Operand) -> int:
            if isinstance(part, str):
                return add(meaning(part)) if meaning else formula._term("result")
            if isinstance(part, tuple) and part[0] == "div" and isinstance(part[2], float) and 1e-6 < part[2] < 1e6:
                return add(("mul", part[1], 1 / part[2]))
            if isinstance(part, tuple):
                return formula._term(part[0], *map(add, part[1:]))
            if isinstance(part, Operand):
                return formula._operand(part)
            return formula._constant(part) if isinstance(part, np.ndarray) else formula._term("number", part)

        formula.result = add(expression)
        return formula

    def after(self, earlier: TensorFormula, operand: int, rows: Indices) -> TensorFormula:
        """With an operand replaced by the formula that computed it, whose rows it read in this order."""
        joined = TensorFormula()
        moved = [Operand(each.rows[rows], each.is_scalar) for each in earlier.operands]
        position = joined._extend(TensorFormula(earlier.terms, moved, earlier.per_channel, earlier.result), {})
        joined.result = joined._extend(self, {("operand", operand): position})
        return joined

    @property
    def final_terms(self) -> tuple[Term, ...]:
        """With the result last."""
        return tuple(self.terms) + (() if self.result == len(self.terms) - 1 else (self.terms[self.result],))

    def _extend(self, other: TensorFormula, known: Mapping[Term, int]) -> int:
        positions: list[int] = []
        for term in other.terms:
            if term in known:
                positions.append(known[term])
            elif term[0] == "operand":
                positions.append(self._operand(other.operands[term[1]]))
            elif term[0] == "per_channel":
                positions.append(self._constant(other.per_channel[term[1]]))
            elif term[0] == "number":
                positions.append(self._term(*term))
            else:
                positions.append(self._term(term[0], *(positions[argument] for argument in term[1:])))
        return positions[other.result]

    def _operand(self, operand: Operand) -> int:
        for index, known in enumerate(self.operands):
            if known.is_scalar == operand.is_scalar and np.array_equal(known.rows, operand.rows):
                return self._term("operand", index)
        self.operands.append(operand)
        return self._term("operand", len(self.operands) - 1)

    def _constant(self, values: Floats) -> int:
        self.per_channel.append(values)
        return self._term("per_channel", len(self.per_channel) - 1)

    def _term(self, *term: object) -> int:
        if term not in self.terms:
            self.terms.append(term)
        return self.terms.index(term)


def buffers_in(addresses: Indices) -> frozenset[int]:
    numbers = addresses.ravel() >> BUFFER_SHIFT
    return frozenset(numbers[np.flatnonzero(np.diff(numbers, prepend=-1))].tolist())
