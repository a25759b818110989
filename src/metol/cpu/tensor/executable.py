"""A program of whole tensors, compiled for one CPU, with its memory planned. It can be cached."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metol.cpu.executable import aligned
from metol.cpu.target import LINE_FLOATS, Target
from metol.cpu.tensor.builder import Buffer
from metol.cpu.tensor.kernels.kernel import MOST_OVERREAD, TensorKernel
from metol.cpu.tensor.layout import BUFFER_SHIFT, OFFSET_MASK, ZEROS
from metol.cpu.tensor.step import StepTable, TensorStep, Work
from metol.errors import NotSupported
from metol.program.operations import Indices
from metol.program.tensor.operations import Dimensions, Floats

Port = tuple[int, Dimensions]  # where an input or an output lies, and its shape


@dataclass(frozen=True, eq=False)
class LinkedStep:
    """Its tables hold offsets in floats: into the arena, then the constants, and then the inputs read in place.

    The first table has a row for each result: its place, and then its operands.
    """

    name: str
    kernel: TensorKernel
    work: Work
    channels: int
    sizes: tuple[int, ...]
    tables: tuple[NDArray[np.integer[Any]], ...]
    weights: Floats | None
    per_channel: Floats | None

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Unpickled arrays start anywhere.
        vars(self).update(state, weights=None if state["weights"] is None else aligned(state["weights"]))


@dataclass(frozen=True, eq=False)
class TensorExecutable:
    target: Target
    steps: tuple[LinkedStep, ...]
    arena_floats: int
    constants: Floats
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    spreads_non_finite: bool


def link(
    target: Target,
    buffers: Sequence[Buffer],
    steps: Sequence[TensorStep],
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    spreads_non_finite: bool,
) -> TensorExecutable:
    # Results that are thrown away go to a buffer of their own.
    discarded = len(buffers) << BUFFER_SHIFT
    sizes = np.array([*(buffer.floats for buffer in buffers), 0], np.int64)
    sizes[-1] = target.padded(max((step.channels for step in steps if step.order is not None), default=0))
    for step in steps:
        _check_bounds(step, sizes)
    lives = {start >> BUFFER_SHIFT: [-1, -1] for start, _ in inputs}
    # An input that is only copied from need not be copied in first.
    in_place = sorted(set(lives).difference(*(step.reads for step in steps if step.kernel.uses_vectors)))
    for position, step in enumerate(steps):
        for number in (int(step.outputs[0]) >> BUFFER_SHIFT, *step.reads):
            lives.setdefault(number, [position, position])[1] = position
    for start, _ in outputs:
        lives[start >> BUFFER_SHIFT][1] = len(steps)
    constants = [number for number in lives if buffers[number].values is not None]
    private = [ZEROS, len(buffers), *(number for number in lives if buffers[number].is_private)]
    lives |= {number: [-1, len(steps)] for number in private}

    sizes += -sizes % LINE_FLOATS
    in_arena = sorted(lives.keys() - {*constants, *in_place})
    starts = _arena_offsets({number: lives[number] for number in in_arena}, sizes)
    arena_floats = int((starts + sizes)[in_arena].max()) + MOST_OVERREAD
    values = np.zeros(sizes[constants].sum() + MOST_OVERREAD, np.float32)
    for number, start in zip(constants, np.cumsum(sizes[constants]) - sizes[constants], strict=True):
        values[start : start + buffers[number].floats], starts[number] = buffers[number].values, arena_floats + start
    starts[in_place] = arena_floats + len(values) + np.cumsum(sizes[in_place]) - sizes[in_place]
    dtype: type[np.integer[Any]] = np.int32 if (starts + sizes)[list(lives)].max() < 2**31 else np.int64

    def offsets(addresses: Indices) -> NDArray[np.integer[Any]]:
        return np.asarray(starts[addresses >> BUFFER_SHIFT] + (addresses & OFFSET_MASK), dtype).ravel()

    def linked(step: TensorStep) -> LinkedStep:
        formula = step.formula
        places = np.column_stack([step.outputs, *(operand.rows for operand in formula.operands)])
        if step.order is not None:
            places = places[step.order]
            places[step.order < 0, 0] = discarded
        operands = tuple(operand.is_scalar for operand in formula.operands)
        kernel = replace(step.kernel, formula=formula.final_terms, operands=operands)
        tables = tuple(map(offsets, (places, *(table.addresses for table in step.tables))))
        per_channel = _interleaved(formula.per_channel, target.lanes)
        return LinkedStep(step.name, kernel, step.work, step.channels, step.sizes, tables, step.weights, per_channel)

    def placed(ports: Sequence[Port]) -> tuple[Port, ...]:
        return tuple((int(starts[start >> BUFFER_SHIFT]), shape) for start, shape in ports)

    program = tuple(map(linked, steps))
    return TensorExecutable(target, program, arena_floats, values, placed(inputs), placed(outputs), spreads_non_finite)


def _check_bounds(step: TensorStep, sizes: Indices) -> None:
    """Kernels check none, so every address is checked here. The zeros grow to whatever is read of them."""
    operands = (StepTable(each.rows, 1 if each.is_scalar else step.channels) for each in step.formula.operands)
    written = step.kernel.target.padded(step.channels) if step.kernel.uses_vectors else step.channels
    for addresses, length in (*step.tables, *operands, StepTable(step.outputs, written)):
        numbers, ends = addresses >> BUFFER_SHIFT, (addresses & OFFSET_MASK) + length
        sizes[ZEROS] = ends.max(where=numbers == ZEROS, initial=sizes[ZEROS])
        if (ends > sizes[numbers]).any():
            raise NotSupported(f"{step.name!r} would reach outside its tensors")


def _arena_offsets(lives: dict[int, list[int]], sizes: Indices) -> Indices:
    """Buffers whose lives do not overlap share a slot, so that few addresses stay in cache.

    They share its middle too. Threads take the halves of each, and then seldom write to lines in another's cache.
    """
    slot_sizes: list[int] = []
    free: list[int] = []
    busy: list[tuple[int, int]] = []  # a heap of the last step that needs each slot, and the slot
    slots = np.zeros_like(sizes)
    for number in sorted(lives, key=lambda number: (lives[number][0], -lives[number][1], number)):
        size, (first, last) = int(sizes[number]), lives[number]
        while busy and busy[0][0] < first:
            free.append(heapq.heappop(busy)[1])
        if not free:
            free.append(len(slot_sizes))
            slot_sizes.append(0)
        # The smallest that holds it, or else the largest.
        slot = min(free, key=lambda slot: (slot_sizes[slot] < size, abs(slot_sizes[slot] - size)))
        free.remove(slot)
        heapq.heappush(busy, (last, slot))
        slots[number], slot_sizes[slot] = slot, max(size, slot_sizes[slot])
    rooms = np.array(slot_sizes)
    return np.asarray((np.cumsum(rooms) - rooms)[slots] + (rooms[slots] - sizes) // (2 * LINE_FLOATS) * LINE_FLOATS)


def _interleaved(constants: Sequence[Floats], lanes: int) -> Floats | None:
    """As [vector, constant, lane]."""
    if not constants:
        return None
    rows = np.zeros((len(constants), len(constants[0]) + -len(constants[0]) % lanes), np.float32)
    rows[:, : len(constants[0])] = constants
    return rows.reshape(len(rows), -1, lanes).swapaxes(0, 1).ravel()
