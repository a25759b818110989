"""One call of a kernel, with the addresses that it reads and writes."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from metol.cpu.tensor.formula import TensorFormula, buffers_in
from metol.cpu.tensor.kernels.kernel import TensorKernel
from metol.program.operations import Indices
from metol.program.tensor.operations import Floats


class StepTable(NamedTuple):
    """Addresses, at each of which a kernel uses this many floats."""

    addresses: Indices
    length: int


@dataclass(frozen=True)
class Work:
    """A step is a grid of `units` by `columns`, which tasks share out in rectangles."""

    units: int
    cycles: float  # a rough cost
    columns: int = 1
    column_floats: int = 0  # between the first weights of two columns
    most_units: int | None = None  # for one task
    fewest_units: int = 1  # for one thread, to repay reading all the weights; with fewer, threads share out columns


@dataclass(eq=False)
class TensorStep:
    """It writes `channels` results at each of the `outputs`.

    `order` lists the outputs as the kernel comes to them, with -1 for a result that is thrown away.
    """

    name: str
    kernel: TensorKernel
    work: Work
    outputs: Indices
    channels: int
    formula: TensorFormula = field(default_factory=lambda: TensorFormula.of("result"))
    order: Indices | None = None
    tables: tuple[StepTable, ...] = ()
    sizes: tuple[int, ...] = ()  # whose meaning is the kernel's own
    weights: Floats | None = None

    @cached_property
    def sources(self) -> frozenset[int]:
        """The buffers in its tables."""
        return frozenset().union(*(buffers_in(table.addresses) for table in self.tables))

    @property
    def reads(self) -> frozenset[int]:
        return self.sources.union(*(operand.buffers for operand in self.formula.operands))
