"""ONNX Runtime, with its CPU provider or any other."""

from __future__ import annotations

import hashlib
import json
import re
import tempfile
import threading
import weakref
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from metol.base import spool
from metol.base.cancellation import current_token, on_cancel
from metol.base.libraries import import_onnxruntime
from metol.errors import Cancelled, ModelError, NotSupported, RunError
from metol.runtime.context import Context, Delegate, Runner
from metol.runtime.delegates.execution_providers import ExecutionProvider
from metol.runtime.delegates.serialised_graph import Serialised
from metol.runtime.forks import never_free_in_child, renew_in_child
from metol.runtime.hints import OPTIMIZATION_LEVELS, ProviderHints
from metol.runtime.providers.table import CPU, Provider

if TYPE_CHECKING:
    import onnx_ir as ir

_LEVELS = {"all": "ORT_ENABLE_ALL", "basic": "ORT_ENABLE_BASIC", "disabled": "ORT_DISABLE_ALL"}
_LOG_ONLY_FATAL = 4
# Parts of the names of operators on 8-bit data.
_EIGHT_BIT_NAMES = (b"uantize", b"QLinear", b"Integer")
# One for all sessions, since they share the device.
_DEVICE_LOCK = threading.Lock()

# ONNX Runtime's RunOptions, if an InferenceSession was given some for the run under way.
callers_run_options: ContextVar[Any] = ContextVar("callers_run_options", default=None)


@dataclass(frozen=True)
class Tuning:
    """The options for one session of ONNX Runtime."""

    hints: ProviderHints = field(default_factory=ProviderHints)
    optimization: str | None = None
    dimensions: Mapping[str, int] = field(default_factory=dict)
    threads: int | None = None
    # Whether it has the CPU to itself. If not, its idle threads must sleep, or they take cores from our kernels.
    is_alone: bool = False
    # Whether to compile for any size, so that the plans for different shapes share one copy of the weights.
    forgets_sizes: bool = False
    # For probes: fail rather than quietly run a node on the CPU.
    forbids_cpu: bool = False
    precision: str = "standard"

    def level(self, provider: Provider) -> str:
        by_provider = self.hints.optimization_by_provider
        names = [name for name in provider.spellings if name in by_provider]
        return self.optimization or (by_provider[names[0]] if names else self.hints.optimization)


class OnnxRuntimeDelegate(Delegate):
    """Takes every node: ONNX Runtime itself moves what a provider lacks to its CPU provider."""

    def __init__(self, provider: Provider, tuning: Tuning, device: int = 0) -> None:
        self.name = provider.name
        self._provider = provider
        self._tuning = tuning
        self._device_id = device
        self._runners: weakref.WeakValueDictionary[object, OnnxRuntimeRunner] = weakref.WeakValueDictionary()

    def start(self, context: Context) -> None:
        # ONNX Runtime's own default leaves out hyper-threads, which is right unless the process is confined.
        self._threads = self._tuning.threads or (0 if context._takes_whole_machine else context.threads)
        self._affinity = context._affinity
        if self._provider is not CPU:
            hints, is_exact = self._tuning.hints, self._tuning.precision == "exact"
            self._execution_provider = ExecutionProvider(self._provider, self._device_id, hints, is_exact)
            self.device = self._execution_provider.device
            self.is_hardware = self._execution_provider.is_hardware

    def claim(self, model: ir.Model) -> Iterable[ir.Node]:
        return model.graph

    def compile(self, partition: ir.Model) -> Runner:
        # Late, because a plan from the cache needs no graph library.
        from metol.runtime.delegates.narrow_types import has_narrow_boundary
        from metol.runtime.delegates.serialised import serialise

        if any(value.type is None for value in partition.graph.inputs):
            return self._compile_at_first_run(partition)
        model = serialise(partition, forget_sizes=self._tuning.forgets_sizes)
        key = (hashlib.sha256(model.graph).digest(), *map(id, model.sources))
        runner = self._runners.get(key)
        if runner is None:
            graph, session = partition.graph, self.open(model)
            nodes = {(node.name, node.op_type) for node in graph.all_nodes()}
            runner = OnnxRuntimeRunner(self, model, session, has_narrow_boundary(graph), nodes)
            runner.remark = None if self._provider is CPU else _what_the_cpu_got(session, len(graph))
            self._runners[key] = runner
        return _SizedRunner(runner, model.size_feeds) if model.size_feeds else runner

    def _compile_at_first_run(self, partition: ir.Model) -> Runner:
        """After an operator that only ONNX Runtime knows, a tensor's type shows only when it arrives."""
        from metol.runtime.delegates.serialised import with_input_types

        compiled: list[Runner] = []

        def run(inputs: Sequence[Any]) -> Sequence[Any]:
            if not compiled:
                compiled.append(self.compile(with_input_types(partition, inputs)))
            return compiled[0](inputs)

        return run

    def open(self, model: Serialised, profile_prefix: Path | None = None, level: str | None = None) -> Any:
        """An ONNX Runtime session. Its optimiser rejects some valid graphs, so lower levels are tried too."""
        wanted = level or self._tuning.level(self._provider)
        levels = OPTIMIZATION_LEVELS[OPTIMIZATION_LEVELS.index(wanted) :]
        if self._provider is not CPU and wanted != "disabled":
            levels = levels[:-1]  # The CPU takes over instead.
        errors = []
        for level in levels:
            try:
                return never_free_in_child(self._open_at(level, model, profile_prefix))
            except Exception as error:  # ONNX Runtime's errors have no common base.
                errors.append(error)
        raise ModelError(f"ONNX Runtime cannot load it: {_tidy(errors[0])}") from errors[0]

    def _open_at(self, level: str, model: Serialised, profile_prefix: Path | None) -> Any:
        onnxruntime = import_onnxruntime()
        weights = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in model.weights.values()]

        def create(folder: Path | None) -> Any:
            options = self._options(level, any(name in model.graph for name in _EIGHT_BIT_NAMES))
            if profile_prefix is not None:
                options.enable_profiling = True
                options.profile_file_prefix = str(profile_prefix)
            if weights:
                options.add_external_initializers(list(model.weights), weights)
                # Before version 1.32 it copies them regardless.
                _add_entry(options, "session.use_external_initializer_file_buffers_directly", "1")
            return self._session_for(model.graph, options, model, folder)

        if self._provider.cache_options:
            tuning = repr((level, self._tuning.dimensions, self._tuning.precision))
            session = self._execution_provider.open_cached(create, model, tuning)
        else:
            session = create(None)
        session.borrowed_weights = (weights, model)  # It reads them in place.
        spool.release(model.weights.values())
        return session

    def _session_for(self, graph: Path | bytes, options: Any, model: Serialised, folder: Path | None = None) -> Any:
        """`folder` is where an accelerator keeps what it compiles."""
        is_cpu = self._provider is CPU
        providers = [CPU.execution_provider] if is_cpu else self._execution_provider.attach(options, folder)
        session = import_onnxruntime().InferenceSession(
            graph, options, providers=providers, enable_fallback=0, disabled_optimizers=set(model.unsafe_fusions)
        )
        if self._provider.execution_provider not in session.get_providers():
            raise NotSupported(f"{self._provider.execution_provider} did not attach; its libraries may be missing")
        session.compile_cache = None
        return session

    def _options(self, level: str, may_be_quantised: bool = True) -> Any:
        onnxruntime = import_onnxruntime()
        options = (self._tuning.hints.partition_options or onnxruntime.SessionOptions)()
        wanted = getattr(onnxruntime.GraphOptimizationLevel, _LEVELS[level])
        options.graph_optimization_level = min(wanted, options.graph_optimization_level, key=int)
        options.intra_op_num_threads = self._threads
        if options.log_severity_level < 0:
            options.log_severity_level = _LOG_ONLY_FATAL  # Errors come back as exceptions.
        # Without it, 8-bit products saturate on x86 processors that lack VNNI. With VNNI, it only slows them threefold.
        if not (may_be_quantised and _has_vnni()):
            _add_entry(options, "session.x64quantprecision", "1")
        if self._tuning.precision == "exact":
            # By default, floats that are multiplied by 4- or 8-bit weights are first rounded to 8 bits.
            _add_entry(options, "session.qdq_matmulnbits_accuracy_level", "1")
        for name, size in self._tuning.dimensions.items():
            options.add_free_dimension_override_by_name(name, size)
        if not self._tuning.is_alone:
            _add_entry(options, "session.intra_op.allow_spinning", "0")
        if self._provider is not CPU:
            _add_entry(options, "session.record_ep_graph_assignment_info", "1")
        if self._tuning.forbids_cpu:
            _add_entry(options, "session.disable_cpu_ep_fallback", "1")
        if self._affinity and self._threads > 1:
            # The calling thread is the first, and stays unpinned. Cores count from 1 here.
            cores = [self._affinity[worker % len(self._affinity)] + 1 for worker in range(1, self._threads)]
            _add_entry(options, "session.intra_op_thread_affinities", ";".join(map(str, cores)))
        return options


def _has_vnni() -> bool:
    """Finding out loads LLVM."""
    from metol.cpu.target import host_target

    try:
        return host_target().pair_product == "vpdpwssd"
    except NotSupported:
        return False


def _add_entry(options: Any, key: str, value: str) -> None:
    """Unless the caller has set it."""
    try:
        options.get_session_config_entry(key)
    except RuntimeError:
        options.add_session_config_entry(key, value)


class OnnxRuntimeRunner:
    def __init__(
        self,
        delegate: OnnxRuntimeDelegate,
        model: Serialised,
        session: Any,
        is_narrow: bool = False,
        nodes: Iterable[tuple[str | None, str]] = (),
    ) -> None:
        self._delegate, provider = delegate, delegate._provider
        self._model = model
        self._session = session or delegate.open(model)
        self._turn: AbstractContextManager[Any] = nullcontext() if provider.reentrant else _DEVICE_LOCK
        self._is_narrow = is_narrow
        self.remark: str | None = None
        self._may_unfuse = provider is CPU and bool(nodes)  # The CPU takes over from any other.
        self._level: str | None = None
        # The nodes whose failure is the fault of their inputs, by name and operator.
        self._sound_nodes = set(nodes)
        self._runs: list[None] = []  # One for each run under way, since a list needs no lock.
        self._reopening = threading.Lock()
        renew_in_child(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """For the plan cache, which stands in for the delegate."""
        model = replace(self._model, sources=[])
        return OnnxRuntimeRunner, (self._delegate, model, None, self._is_narrow, self._sound_nodes)

    def __call__(self, inputs: Sequence[Any]) -> Sequence[Any]:
        self._runs.append(None)
        try:
            if self._session is None:
                with self._reopening:
                    self._session = self._session or self._delegate.open(self._model, level=self._level)
            if self._model.contradicts_names(inputs):
                nameless = self._model.without_size_names()
                self._session, self._model = self._delegate.open(nameless, level=self._level), nameless
            if (options := callers_run_options.get()) is not None or current_token.get() is None:
                return self._run_or_unfuse(inputs, options)
            options = import_onnxruntime().RunOptions()
            with on_cancel(partial(setattr, options, "terminate", True)):
                return self._run_or_unfuse(inputs, options)
        finally:
            self._runs.pop()

    def _after_fork(self) -> None:
        """An idle session without threads of its own is kept, so that the processes share its weights."""
        self._reopening = threading.Lock()
        if self._runs or self._delegate._threads != 1:
            self._session = None

    def _run_or_unfuse(self, inputs: Sequence[Any], options: Any = None) -> list[Any]:
        try:
            return self._run(self._session, inputs, options)
        except RunError as error:
            failed = re.search(r"node '(.*?)' \((\S+)\):", str(error))
            if not self._may_unfuse or failed is None or (node := (failed[1], failed[2])) in self._sound_nodes:
                raise
            # The optimiser made this node, and some of its fusions take graphs that their kernels cannot run.
            with suppress(ModelError, RunError):
                results = self._run(session := self._delegate.open(self._model, level="disabled"), inputs, options)
                self._session, self._level = session, "disabled"
                return results
            self._sound_nodes.add(node)
            raise

    def _run(self, session: Any, inputs: Sequence[Any], options: Any = None) -> list[Any]:
        names = [*self._model.inputs, *self._model.size_feeds]
        feeds = {name: value for name, value in zip(names, inputs, strict=True) if value is not None}
        try:
            with self._turn, session.compile_cache.running(inputs) if session.compile_cache else nullcontext():
                if self._is_narrow:
                    from metol.runtime.delegates.narrow_types import run_on_bytes

                    return run_on_bytes(session, self._model.outputs, feeds, options)
                results: list[Any] = session.run(self._model.outputs, feeds, options)
        except Exception as error:
            if options is not None and "terminate flag" in str(error):
                raise Cancelled("the run was cancelled") from None
            raise RunError(_tidy(error)) from error
        return results

    def profile(self, inputs: Sequence[Any]) -> list[tuple[str, str, float]]:
        with tempfile.TemporaryDirectory() as folder:
            session = self._delegate.open(self._model, Path(folder, "profile"), self._level)
            for _ in range(2):
                self._run(session, inputs)
            events = json.loads(Path(session.end_profiling()).read_bytes(), strict=False)
        second_run = max(event["ts"] for event in events if event["name"] == "model_run")
        return [
            (event["name"].removesuffix("_kernel_time"), event["args"]["op_name"], event["dur"] / 1e6)
            for event in events
            if event["name"].endswith("_kernel_time") and event["ts"] >= second_run
        ]


class _SizedRunner:
    """A runner that serves every size, with what follows from the sizes of one plan."""

    def __init__(self, runner: OnnxRuntimeRunner, size_feeds: Mapping[str, Any]) -> None:
        self._runner, self._sizes = runner, list(size_feeds.values())

    def __call__(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return self._runner([*inputs, *self._sizes])

    def profile(self, inputs: Sequence[Any]) -> list[tuple[str, str, float]]:
        return self._runner.profile([*inputs, *self._sizes])


def _what_the_cpu_got(session: Any, node_count: int) -> str | None:
    """ONNX Runtime quietly gives its CPU whatever a provider leaves."""
    if not hasattr(session, "get_provider_graph_assignment_info"):  # Version 1.23, the last for Intel Macs.
        return None
    parts = session.get_provider_graph_assignment_info()
    left = Counter(
        node.op_type for part in parts if part.ep_name == CPU.execution_provider for node in part.get_nodes()
    )
    # Version 1.24 leaves some of the provider's nodes out of the record, so the CPU's are counted too.
    if left and left.total() >= node_count and all(part.ep_name == CPU.execution_provider for part in parts):
        raise NotSupported(f"it has none of {', '.join(left)}")
    counts = ", ".join(f"{count} {operator}" for operator, count in left.items())
    return f"ONNX Runtime keeps {counts} on the CPU" if left else None


def _tidy(error: Exception) -> str:
    """The message without ONNX Runtime's status codes, source locations and C++ signatures."""
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(str(error).split()))
    text = re.sub(r"\S+\.(?:cc|h):\d+ (?:.*? was false\. )?", "", text)
    text = re.sub(r"(?:\S+ )?onnxruntime::[\w:<>]+\([^()]*\)(?: const)? ", "", text)
    return re.sub(
        r"Non-zero status code returned while running (\S+) node\. Name:('.*?') Status Message:", r"node \2 (\1):", text
    )
