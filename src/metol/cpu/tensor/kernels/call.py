"""Generates the code that all kernels for whole tensors share: a task's share of the work, and the fused formula."""

from collections.abc import Sequence
from functools import partial

from llvmlite import ir

from metol.cpu.codegen.builder import Function
from metol.cpu.codegen.functions import evaluate
from metol.cpu.codegen.values import Floats, Int, Vector, Words
from metol.cpu.tensor.kernels.signature import TensorSignature, Word

# The address of a row of results, and then of each operand's row.
Place = Sequence[Floats]


class TensorCall(Function):
    def __init__(self, name: str, kernel: TensorSignature) -> None:
        super().__init__(name, (Words, Int, Int, Int, Int, Floats), kernel.target.lanes)
        self._kernel = kernel
        words: Words = self.parameters[0]
        task, tasks, parts = self.parameters[3], self.parameters[4], words.integer(Word.COLUMN_PARTS)
        self.units = _share(words.integer(Word.UNITS), task // parts, tasks // parts)
        self.columns = _share(words.integer(Word.COLUMNS), task % parts, parts)
        self.scratch: Floats = self.parameters[5]
        self.channels, self.weights = words.integer(Word.CHANNELS), words.floats(Word.WEIGHTS)
        self.next_weights = words.words(Word.NEXT_WEIGHTS).floats(task)
        self.tables = [words.words(word) for word in range(Word.TABLES, Word.SIZES)]
        self.sizes = words + Word.SIZES
        self._places, self._per_channel = words.words(Word.PLACES), words.floats(Word.PER_CHANNEL)

    def place(self, index: Int) -> Place:
        count = 1 + len(self._kernel.operands)
        entry = self._places + index * count
        return [entry.floats(number) for number in range(count)]

    def in_order(self, value: Vector) -> Vector:
        """The same value, computed just here. LLVM would start many loads early, and then run out of registers."""
        kind, register = value.raw.type, "w" if self._kernel.target.is_arm else "v"
        constraints = f"={register},0,~{{memory}}"
        return Vector(self.builder, self.builder.asm(ir.FunctionType(kind, [kind]), "", constraints, [value.raw], True))

    def finish_results(self, results: Sequence[tuple[Place, Vector]], channel: Int) -> None:
        """Apply the formula to one vector of channels in each of these rows, and store it."""
        rows = [term[1] for term in self._kernel.formula if term[0] == "per_channel"]
        start = self._per_channel + channel * len(set(rows))
        # Loaded once for all the rows: LLVM cannot know that the stores leave them alone.
        per_channel = {row: (start + row * self.lanes).load(self.lanes) for row in rows}
        for (output, *operands), result in results:
            operand = partial(self._operand, operands, channel)
            (output + channel).store(evaluate(self._kernel.formula, result, per_channel, operand))

    def _operand(self, rows: Sequence[Floats], channel: Int, index: int) -> Vector:
        is_scalar = self._kernel.operands[index]
        return rows[index].broadcast(self.lanes) if is_scalar else (rows[index] + channel).load(self.lanes)


def _share(total: Int, part: Int, parts: Int) -> tuple[Int, Int]:
    return total * part // parts, total * (part + 1) // parts
