"""Moves elementwise steps into the formulas of the steps whose results they read, across any rearrangement."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from metol.cpu.tensor.kernels.rows import ElementwiseKernel
from metol.cpu.tensor.layout import BUFFER_SHIFT
from metol.cpu.tensor.step import TensorStep
from metol.program.operations import Indices

# A formula's length bounds the time to compile, and its operands take registers.
_MOST_TERMS, _MOST_OPERANDS = 48, 6


def fused(steps: Sequence[TensorStep], kept: Collection[int]) -> list[TensorStep]:
    """The same results in the buffers that are `kept`, in fewer steps."""
    return _Fuser(steps, kept).run()


class _Fuser:
    """Steps are known by their position. Two that are joined run at the later one's."""

    def __init__(self, steps: Sequence[TensorStep], kept: Collection[int]) -> None:
        self._steps = dict(enumerate(steps))
        self._writers: dict[int, list[int]] = defaultdict(list)
        self._readers: dict[int, set[int]] = defaultdict(set, {buffer: {-1} for buffer in kept})
        for position, step in reversed(list(enumerate(steps))):
            written = int(step.outputs[0]) >> BUFFER_SHIFT
            if not self._readers[written]:
                del self._steps[position]
                continue
            self._writers[written].append(position)
            for buffer in step.reads:
                self._readers[buffer].add(position)

    def run(self) -> list[TensorStep]:
        for position in sorted(self._steps, reverse=True):
            while position in self._steps and self._steps[position].kernel.takes_formula and self._absorb(position):
                pass
        return [self._steps[position] for position in sorted(self._steps)]

    def _absorb(self, position: int) -> bool:
        """Take in the step that computes one operand: an elementwise one first, and else the latest."""
        step = self._steps[position]
        candidates = []
        for index, operand in enumerate(step.formula.operands):
            buffer, *others = operand.buffers
            if others or len(self._writers[buffer]) != 1 or self._readers[buffer] != {position}:
                continue
            uses = sum(buffer in each.buffers for each in step.formula.operands) + (buffer in step.sources)
            if uses == 1 and (not operand.is_scalar or step.channels == 1):
                (writer,) = self._writers[buffer]
                candidates.append((isinstance(self._steps[writer].kernel, ElementwiseKernel), writer, index))
        for _, writer, index in sorted(candidates, reverse=True):
            earlier = self._steps[writer]
            if joined := _joined(earlier, step, index):
                self._steps[position] = joined
                del self._steps[writer]
                for buffer in earlier.reads:
                    self._readers[buffer] = self._readers[buffer] - {writer} | {position}
                return True
        return False


def _joined(earlier: TensorStep, later: TensorStep, operand: int) -> TensorStep | None:
    has_kernel = not isinstance(earlier.kernel, ElementwiseKernel)
    if not earlier.kernel.takes_formula or (has_kernel and not isinstance(later.kernel, ElementwiseKernel)):
        return None
    rows = _permutation(earlier.outputs, later.formula.operands[operand].rows)
    if rows is None or earlier.channels != later.channels:
        return None
    formula = later.formula.after(earlier.formula, operand, rows)
    if len(formula.terms) > _MOST_TERMS or len(formula.operands) > _MOST_OPERANDS:
        return None
    if not has_kernel:
        return replace(later, formula=formula)
    order = np.argsort(rows)
    if earlier.order is not None:
        order = np.where(earlier.order < 0, -1, order[earlier.order])
    return replace(earlier, name=later.name, outputs=later.outputs, formula=formula, order=order)


def _permutation(written: Indices, read: Indices) -> Indices | None:
    """For each address read, its position among those written, if each of them is read once."""
    if len(written) != len(read):
        return None
    first, second = np.argsort(written, kind="stable"), np.argsort(read, kind="stable")
    if not np.array_equal(written[first], read[second]):
        return None
    positions = np.empty_like(first)
    positions[second] = first
    return positions
