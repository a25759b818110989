"""The order in which a session offers nodes to its delegates."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import onnx_ir as ir

from metol.errors import ProviderError
from metol.graph.quantised.marks import is_quantised
from metol.graph.values import dimensions
from metol.runtime import forks
from metol.runtime.context import Context, Delegate, Runner
from metol.runtime.delegates.custom import CustomOperatorDelegate
from metol.runtime.delegates.guard import GuardedDelegate, make_delegate, start_guarded
from metol.runtime.delegates.onnxruntime import OnnxRuntimeDelegate, Tuning
from metol.runtime.notices import warn_once
from metol.runtime.planning.assignment import Assignment, Candidate, boundary_of
from metol.runtime.planning.plan import Plan
from metol.runtime.providers.choice import Choice
from metol.runtime.providers.table import ACCELERATORS, CPU, Provider, device_id

_CONVOLUTIONS = frozenset({"Conv", "ConvTranspose"})
_HEAVY_OPERATORS = _CONVOLUTIONS | {
    *("MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN"),
    *("ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul"),
}
_LEAST_WEIGHTS = 1 << 17
_MOST_OPEN_INPUTS = 6


class DelegateOrder:
    """In order: custom operators, the context's delegates, accelerators, native kernels, ONNX Runtime's CPU."""

    def __init__(self, model: ir.Model, provider: str, context: Context, tuning: Tuning, is_static: bool) -> None:
        self.notes: list[str] = []
        self.dropped = 0
        self.accelerators: list[str] = []  # those that started
        self._context = context
        self._provider = provider
        self._fuse = tuning.optimization != "disabled"
        self._tuning = tuning
        self.whole_cpu = self._cpu(replace(self._tuning, is_alone=True))
        self._partial_cpu = self._cpu(replace(self._tuning, forgets_sizes=not is_static))
        # A pool of threads for each of several hundred nodes would exhaust the system.
        self._per_node_cpu = self._cpu(replace(self._tuning, forgets_sizes=not is_static, threads=1))

        self._preferred: list[Candidate] = []
        custom = _custom_candidate(self._cpu(replace(self._tuning, forgets_sizes=True)))
        if list(custom.delegate.claim(model)):
            self._preferred.append(custom)
        for delegate in context._delegates:
            self._add_delegate(delegate)
        for accelerator in Choice(provider, tuning.hints, context._device_ids, tuning.precision).accelerators:
            self._add_accelerator(accelerator)
        self.is_quantised = is_quantised(model.graph)
        # A plan for each shape costs more than it gains on sequences, whose length differs from run to run.
        has_few_shapes = is_static or all(None not in (dimensions(each) or ())[1:] for each in model.graph.inputs)
        has_work = (self.is_quantised and has_few_shapes) or any(map(_convolves_images, model.graph))
        has_work = has_work or _multiplies_matrices(model.graph)
        self._wants_native = provider == "native" or (provider != "cpu" and has_work)
        if provider != "cpu" and not self._wants_native:
            self.notes.append("native finds no convolution or large matrix product")

    @property
    def starts_with_native(self) -> bool:
        return not self._preferred and self._wants_native

    @property
    def first_name(self) -> str:
        guarded = (each.delegate.name for each in self._preferred if isinstance(each.delegate, GuardedDelegate))
        return next(guarded, None) or ("native" if self._native(self._fuse) else "cpu")

    def sole_candidate(self) -> Candidate | None:
        """The delegate for the whole graph at any shape, if that is ONNX Runtime."""
        if not self._preferred:
            return None if self._native(self._fuse) else self.whole_cpu
        first = self._preferred[0].delegate
        is_onnxruntime = isinstance(first, GuardedDelegate) and isinstance(first.inner, OnnxRuntimeDelegate)
        return self._preferred[0] if is_onnxruntime else None

    def candidates(self, per_node: bool) -> list[Candidate]:
        native = self._native(self._fuse and not per_node)
        ours = [self._quantised()] if native and self.is_quantised and not per_node else []
        ours += [native] if native else []
        return [*self._preferred, *ours, self._per_node_cpu if per_node else self._partial_cpu]

    def decline(self, candidate: Candidate, reason: str) -> None:
        """Drop an accelerator that refused to compile the whole graph."""
        if candidate in self._preferred:
            warn_once(f"{candidate.delegate.name} takes no part of this model: {reason}")
            self._drop(candidate, reason)

    def _drop(self, candidate: Candidate, reason: str) -> None:
        if candidate in self._preferred:
            self._preferred = [other for other in self._preferred if other is not candidate]
            self.notes.append(f"{candidate.delegate.name} is given up: {reason}")
            self.dropped += 1

    def check_again(self) -> None:
        """Have the next run of each accelerator compared with the CPU's."""
        for candidate in self._preferred:
            if isinstance(candidate.delegate, GuardedDelegate):
                candidate.delegate.round += 1

    def warn_if_unused(self, plan: Plan) -> None:
        """Warn if the provider that was asked for by name has declined everything."""
        idle = {candidate.delegate.name for candidate in self._preferred} - {each.delegate for each in plan.partitions}
        if plan.partitions and self._provider in idle:
            warn_once(f"{self._provider} takes no part of this model: {plan.partitions[-1].partition.reason}")

    def _cpu(self, tuning: Tuning) -> Candidate:
        delegate = OnnxRuntimeDelegate(CPU, tuning)
        delegate.start(self._context)
        return Candidate(delegate, joins_unrelated=True)

    def _add_delegate(self, delegate: Delegate) -> None:
        start = partial(start_guarded, delegate.name, lambda: delegate, self._context, may_decline=True)
        self._add_guarded(delegate.name, self._context._once(id(delegate), start), is_ours=False)

    def _add_accelerator(self, provider: Provider) -> None:
        started: Delegate | str = "its driver was started before this process was forked"
        if not forks.inherited_drivers():
            forks.note_driver_use()
            make = partial(make_delegate, provider, device_id(provider, self._context._device_ids), self._tuning)
            start = partial(start_guarded, provider.name, make, self._context, may_decline=False)
            # ONNX Runtime's delegates hold one session's tuning, so they are not shared.
            started = (
                self._context._once((provider.name, self._tuning.precision), start) if provider.delegate else start()
            )
        if isinstance(started, str) and self._provider != "auto":
            raise ProviderError(f"provider {provider.name} does not start: {started}")
        if not isinstance(started, str):
            self.accelerators.append(provider.name)
        self._add_guarded(provider.name, started, is_ours=provider in ACCELERATORS)

    def _add_guarded(self, name: str, started: Delegate | str, *, is_ours: bool) -> None:
        if isinstance(started, str):
            self.notes.append(f"{name} does not start: {started}")
            return
        guard = GuardedDelegate(started, self._partial_cpu.delegate, self._context._timeout)
        # Only its author knows what another's delegate gains; it can decline a partition in `compile`.
        candidate = Candidate(guard, _has_heavy_work, joins_unrelated=True) if is_ours else Candidate(guard)
        guard.on_failure = partial(self._drop, candidate)
        self._preferred.append(candidate)

    def _native(self, fuse: bool) -> Candidate | None:
        if not self._wants_native:
            return None
        from metol.runtime.delegates.native.engines import NativeDelegate
        from metol.runtime.providers.native import native_fault, native_target

        # Finding out loads LLVM, which `auto` puts off until a partition is worth compiling.
        if self._provider == "native" and native_target() is None:
            self._wants_native = False
            self.notes.append(f"native does not start: {native_fault()}")
            return None
        native = NativeDelegate(self._context._pool, fuse, self._tuning.precision, self._provider == "native")
        return Candidate(native, native.is_worthwhile)

    def _quantised(self) -> Candidate:
        from metol.runtime.delegates.quantised.delegate import QuantisedDelegate

        delegate = QuantisedDelegate(self._context._pool, self._fuse, self._provider == "native")
        return Candidate(delegate, delegate.is_worthwhile)


def _custom_candidate(cpu: Candidate) -> Candidate:
    """`cpu` gets the other nodes of each If, Loop or Scan that holds a custom operator."""

    def compile_body(body: ir.Model) -> Runner:
        inputs, outputs = boundary_of(body)
        plan = Plan(inputs, outputs, Assignment(body, [_custom_candidate(cpu), cpu]).compile())
        return lambda values: list(map(plan.run(values).__getitem__, outputs))

    return Candidate(CustomOperatorDelegate(compile_body))


def _has(nodes: Sequence[ir.Node], operators: frozenset[str]) -> bool:
    return any(node.op_type in operators for node in nodes)


def _convolves_images(node: ir.Node) -> bool:
    weights = node.inputs[1] if node.op_type in _CONVOLUTIONS and len(node.inputs) > 1 else None
    return weights is not None and (weights.shape is None or len(weights.shape) == 4)


def _multiplies_matrices(graph: ir.Graph) -> bool:
    """A decoder is left out: its many caches grow at each call, so no plan would be used twice."""
    if sum(None in (dimensions(value) or ()) for value in graph.inputs) > _MOST_OPEN_INPUTS:
        return False
    factors = (node.inputs[1] for node in graph if node.op_type in ("MatMul", "Gemm", "Conv") and len(node.inputs) > 1)
    weights = (value.const_value for value in factors if value is not None and value.dtype == ir.DataType.FLOAT)
    return sum(each.size for each in weights if each is not None) >= _LEAST_WEIGHTS


def _has_heavy_work(nodes: Sequence[ir.Node], is_whole: bool) -> bool:
    return is_whole or _has(nodes, _HEAVY_OPERATORS)
