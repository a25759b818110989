"""A plan, which is a graph compiled for one set of input shapes, and the callbacks of its runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from metol.errors import Cancelled
from metol.runtime.context import Runner
from metol.runtime.tensors import read_only

# One for each input; None for an input that is not a tensor.
Shapes = tuple[tuple[int, ...] | None, ...]
# The names of the inputs, and of the outputs.
Boundary = tuple[tuple[str, ...], tuple[str, ...]]

# Their runners are sure to give as many results as they should.
_OUR_DELEGATES = ("native", "cpu")


@dataclass(frozen=True)
class Partition:
    """Nodes that one delegate runs in one call, and why it has them.

    `nodes` maps each node's name to its operator. `arena_bytes` is the working memory of a native partition.
    """

    name: str
    delegate: str
    nodes: Mapping[str, str] = field(hash=False)
    reason: str
    arena_bytes: int | None = None


@dataclass(frozen=True)
class Step:
    """What a callback is told about a node or a partition. The tensors are read-only; `outputs` is empty before."""

    name: str
    operator: str
    delegate: str
    inputs: Mapping[str, Any] = field(repr=False, hash=False)
    outputs: Mapping[str, Any] = field(repr=False, hash=False)


Callback = Callable[[Step], object]


@dataclass(frozen=True)
class CompiledPartition:
    """A partition with its compiled code."""

    partition: Partition
    runner: Runner
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @property
    def operator(self) -> str:
        operators = list(self.partition.nodes.values())
        return operators[0] if len(operators) == 1 else "Partition"

    @property
    def delegate(self) -> str:
        return "cpu" if getattr(self.runner, "has_failed", False) else self.partition.delegate


Hook = Callable[[CompiledPartition, Sequence[Any]], Sequence[Any]]


class Plan:
    """Compiled partitions, in running order."""

    def __init__(self, inputs: Sequence[str], outputs: Sequence[str], partitions: Sequence[CompiledPartition]) -> None:
        self.partitions = partitions
        self._inputs = inputs
        self._outputs = outputs
        last_reader = {name: index for index, compiled in enumerate(partitions) for name in compiled.inputs}
        self._dead_after = [
            [name for name in compiled.inputs if last_reader[name] == index and name not in outputs]
            for index, compiled in enumerate(partitions)
        ]
        is_sole = [(each.inputs, each.outputs) for each in partitions] == [(tuple(inputs), tuple(outputs))]
        self._sole_runner = (
            partitions[0].runner if is_sole and partitions[0].partition.delegate in _OUR_DELEGATES else None
        )

    @property
    def provider(self) -> str:
        """The delegate with the most nodes, not counting those that only take what is left."""
        chosen = [compiled for compiled in self.partitions if compiled.delegate not in ("cpu", "custom")]
        delegates = [compiled.delegate for compiled in chosen for _ in compiled.partition.nodes]
        return max(dict.fromkeys(delegates), key=delegates.count, default="cpu")

    def run(self, feeds: Sequence[Any], hook: Hook | None = None) -> dict[str, Any]:
        """Run each partition, or have `hook` run it."""
        if hook is None and self._sole_runner:
            return self._run_sole(self._sole_runner, feeds)
        values = dict(zip(self._inputs, feeds, strict=True))
        for compiled, dead in zip(self.partitions, self._dead_after, strict=True):
            inputs = [values[name] for name in compiled.inputs]
            results = compiled.runner(inputs) if hook is None else hook(compiled, inputs)
            values.update(zip(compiled.outputs, results, strict=True))
            for name in dead:
                del values[name]
        return {name: self._owned(name, values[name]) for name in self._outputs}

    def _run_sole(self, runner: Runner, feeds: Sequence[Any]) -> dict[str, Any]:
        """The same for one partition with the plan's own boundary, in the few steps that a tiny model can afford."""
        results, named = runner(feeds), {}
        for index, name in enumerate(self._outputs):
            named[name] = self._owned(name, results[index])
        return named

    def rehearse(self, feeds: Sequence[Any], hook: Hook | None = None) -> Mapping[str, Any]:
        """Run, but leave the model's variables as they are."""
        return self.run(feeds, hook)

    def _owned(self, name: str, value: Any) -> Any:
        # An output may be a feed itself, or a read-only view that a delegate handed back.
        if isinstance(value, np.ndarray) and (name in self._inputs or not value.flags.writeable):
            return value.copy()
        return value


def make_partition(
    delegate: str, operators: Mapping[str, str], runner: Runner, boundary: Boundary, number: int, reasons: Sequence[str]
) -> CompiledPartition:
    name = next(iter(operators)) if len(operators) == 1 else f"partition {number}"
    reason = "; ".join(reasons) or "it is the first choice"
    if remark := getattr(runner, "remark", None):
        reason += f"; {remark}"
    partition = Partition(name, delegate, operators, reason, getattr(runner, "arena_bytes", None))
    return CompiledPartition(partition, runner, *boundary)


def calling_back(before: Callback | None, after: Callback | None) -> Hook:
    def run_partition(compiled: CompiledPartition, inputs: Sequence[Any]) -> Sequence[Any]:
        _call(before, "before", compiled, inputs, ())
        outputs = compiled.runner(inputs)
        _call(after, "after", compiled, inputs, outputs)
        return outputs

    return run_partition


def _call(
    callback: Callback | None, when: str, compiled: CompiledPartition, inputs: Sequence[Any], outputs: Sequence[Any]
) -> None:
    if callback is None:
        return
    named_inputs = dict(zip(compiled.inputs, map(read_only, inputs), strict=True))
    named_outputs = dict(zip(compiled.outputs, map(read_only, outputs), strict=False))
    answer = callback(Step(compiled.partition.name, compiled.operator, compiled.delegate, named_inputs, named_outputs))
    if answer is False or answer is np.False_:
        raise Cancelled(f"a callback cancelled the run {when} {compiled.partition.name!r}")
