"""The one route from a model to its plans, for sessions and photo tasks alike.

A model of whole images is looked up in the disk cache before it is imported. If our kernels stream it, one executable
serves every size. Any other model is specialised and partitioned for each set of input shapes.
"""

from __future__ import annotations

import functools
import hashlib
import pickle
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
from cachetools import LRUCache

from metol.base import cache
from metol.errors import ModelError, NotSupported, RunError
from metol.runtime import forks, tensors
from metol.runtime.context import Context, Runner
from metol.runtime.hints import ProviderHints
from metol.runtime.imported import Imported
from metol.runtime.metadata import describe_model
from metol.runtime.model_file import ModelFile
from metol.runtime.planning.base_planner import BasePlanner
from metol.runtime.planning.image_plan import ImagePlan, make_image_plan
from metol.runtime.planning.patience import Patience
from metol.runtime.planning.plan import Plan, Shapes, make_partition
from metol.runtime.providers.choice import choose_accelerator

if TYPE_CHECKING:
    import onnx_ir as ir

    from metol.graph.defaults import Defaults
    from metol.runtime.planning.assignment import Candidate

MAX_PLANS = 16
# For as many sets of chosen outputs. ONNX Runtime holds its weights once more for each.
_MAX_PRUNED = 4
# A streamed plan's arena grows with the width. A photo's plan stays beside a narrow sample's, but two wide ones do not.
_MAX_STREAMED_PLANS = 2
_WIDEST_SAMPLE = 1024
# The code that decides a plan.
SOURCE_FOLDERS = ("cpu", "graph", "importers", "program", "runtime")
DISK_CACHE_BYTES = 2 << 30
_source_digest = functools.cache(cache.source_digest)


class Planner(BasePlanner):
    """Makes a model's plan for each set of input shapes, and caches those last used. Safe from many threads."""

    def __init__(
        self,
        source: Imported | ModelFile,
        provider: str,
        context: Context,
        optimization: str | None,
        dimensions: Mapping[str, int],
        precision: str = "standard",
    ) -> None:
        self._precision, self._hints, self._dimensions = precision, source.hints, dict(dimensions)
        self._name, self._provider, self._context, self._optimization = source.name, provider, context, optimization
        self._plans_lock = threading.Lock()
        # Apart from the other lock, so that known shapes keep running while a new one compiles.
        self._planning_lock = threading.RLock()
        self._whole_runners: dict[str, Runner] = {}
        self._whole_plans = weakref.WeakValueDictionary[tuple[str, ...], Plan]()
        self._universal: Plan | None = None
        # Saves a tiny model's run the lock and the cache's bookkeeping.
        self._latest: tuple[tuple[Shapes, bool, int], weakref.ref[Plan]] | None = None
        self._dropped = 0
        self._patience: Patience | None = None
        self._unplanned: Plan | None = None
        self._defaults: Defaults | None = None
        self._pruned = LRUCache[frozenset[str], Planner | None](_MAX_PRUNED)
        if isinstance(source, ModelFile) and source.whole_images:
            self.image = image = self._image_plan(source)
            self.streams = image.executable is not None and (image.is_worthwhile or provider == "native")
        self._plans = LRUCache[tuple[Shapes, bool], Plan](_MAX_STREAMED_PLANS if self.streams else MAX_PLANS, _room)
        if self.image and self.streams:
            self.inputs, self.outputs = (tuple(map(_image_info, names)) for names in self.image.boundary)
            self.first_provider = "native"
        else:
            model = source.model
            if self.image and (border := self.image.geometry.border):
                from metol.graph.passes.border import with_border

                model = with_border(model, border, self.image.geometry.channels_last)
            self._open_graph(model, source.hints, dimensions)
        forks.renew_in_child(self)

    def plan(self, shapes: Shapes, per_node: bool = False) -> Plan:
        self._refuse_inherited_accelerator()
        if not self.streams and self._dropped != self._order.dropped:
            self._forget()
        key, latest = (shapes, per_node, self._dropped), self._latest
        plan = latest[1]() if latest and latest[0] == key else None
        if plan is None and not per_node and self._must_wait(shapes):
            plan = self._unplanned or self._unplanned_plan()
        elif plan is None:
            plan = (not per_node and self._universal) or self._cached_plan(shapes, per_node)
            self._latest = key, weakref.ref(plan)
        self.latest = plan
        return plan

    def pruned(self, outputs: frozenset[str]) -> Planner | None:
        if self.streams or len(outputs) == len(self.outputs):
            return None
        with self._plans_lock:
            if outputs in self._pruned:
                return self._pruned[outputs]
        with self._planning_lock:
            planner = self._pruned[outputs] if outputs in self._pruned else self._prune(outputs)
            with self._plans_lock:
                self._pruned[outputs] = planner
        return planner

    def _prune(self, outputs: frozenset[str]) -> Planner | None:
        from metol.graph.passes.cleaning import remove_dead_nodes

        model = self._model.clone()
        for value in [value for value in model.graph.outputs if value.name not in outputs]:
            model.graph.outputs.remove(value)
        remove_dead_nodes(model.graph)
        if len(model.graph) == len(self._model.graph):
            return None
        source = Imported(model, self._name, self._hints)
        return Planner(source, self._provider, self._context, self._optimization, self._dimensions, self._precision)

    @property
    def serves_every_shape(self) -> bool:
        """Whether there is one plan for them all."""
        return self._universal is not None

    @property
    def depends_on_threads(self) -> bool:
        """Whether one thread may get other partitions than several, as 8-bit matrix products do."""
        return self._order.is_quantised and not any(node.op_type == "Conv" for node in self._model.graph)

    def replaceable_operators(self) -> frozenset[tuple[str, str, int]]:
        """The domain, name and version of those that are not ONNX's own, so that a custom one can stand for them."""
        import onnx

        versions = self._model.opset_imports
        used = {(node.domain, node.op_type, versions.get(node.domain, 1)) for node in self._model.graph.all_nodes()}
        return frozenset(each for each in used if not onnx.defs.has(each[1], each[2], each[0]))

    def defaults(self) -> Defaults | None:
        return self._defaults

    def _after_fork(self) -> None:
        super()._after_fork()
        if self._plans_lock.locked():  # The caches may be half changed.
            self._plans, self._pruned = LRUCache(self._plans.maxsize, _room), LRUCache(_MAX_PRUNED)
        self._plans_lock, self._planning_lock = threading.Lock(), threading.RLock()

    def check_again(self) -> None:
        if not self.streams:
            self._order.check_again()

    def _image_plan(self, source: ModelFile) -> ImagePlan:
        from metol.runtime.providers.native import native_target

        accelerator = choose_accelerator(self._provider, source.hints, self._context._device_ids, self._precision)
        target = None if self._provider == "cpu" or accelerator else native_target()
        fuse = self._optimization != "disabled"
        digest = hashlib.sha256(source.content or b"").hexdigest()
        key = f"{digest} {source.signature} {target!r} {fuse} {self._precision} {_source_digest(*SOURCE_FOLDERS)}"
        if source.content is not None and (stored := cache.load("plans", key)) is not None:
            plan: ImagePlan = pickle.loads(stored)
            return plan
        model = source.model
        with self._naming_errors():
            plan = make_image_plan(model, self._output_shape, target, fuse, self._precision)
        if source.content is not None:
            cache.store("plans", key, pickle.dumps(plan, protocol=5), limit_bytes=DISK_CACHE_BYTES)
        return plan

    def _output_shape(self, model: ir.Model, shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
        plan = Planner(Imported(model, "a trial run"), "cpu", self._context, None, {}).plan(tuple(shapes))
        return tuple(np.shape(next(iter(plan.run([np.zeros(shape, np.float32) for shape in shapes]).values()))))

    def _open_graph(self, model: ir.Model, hints: ProviderHints, dimensions: Mapping[str, int]) -> None:
        from metol.graph.defaults import defaults_of
        from metol.graph.passes.float16 import has_half_convolution, widen
        from metol.graph.passes.spooling import spool_weights
        from metol.runtime.delegates.onnxruntime import Tuning
        from metol.runtime.planning.assignment import boundary_of
        from metol.runtime.planning.delegate_order import DelegateOrder

        self._defaults, self.description = defaults_of(model), describe_model(model)
        names = {size for value in model.graph.inputs for size in tensors.tensor_info(value).shape or ()}
        dimensions = {**{name: size for name, size in hints.dimensions.items() if name in names}, **dimensions}
        self.inputs, self.outputs = tensors.boundary_infos(model.graph, dimensions)
        shapes = tuple(map(tensors.fixed_shape, self.inputs))
        is_static = None not in shapes
        sizes = {name: int(size) for name, size in dimensions.items()}
        tuning = Tuning(hints, self._optimization, sizes, precision=self._precision)
        with self._naming_errors():
            self._order = order = DelegateOrder(model, self._provider, self._context, tuning, is_static)
            self._model = widen(model) if order.starts_with_native and has_half_convolution(model) else model
            if self._model is not model:
                spool_weights(self._model)
            self._boundary = boundary_of(self._model)
            self.half = tensors.HalfBoundary(self.inputs, self.outputs, self._model.graph.inputs)
            self.first_provider, self._accelerators = order.first_name, order.accelerators
            if self._provider == "auto" and order.starts_with_native and not (is_static or self.image):
                self._patience = Patience(MAX_PLANS)
            self.latest = self._universal_plan() or (self.plan(shapes) if is_static else None)

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except (RunError, ModelError) as error:
            raise ModelError(f"{self._name}: {error}") from error

    def _must_wait(self, shapes: Shapes) -> bool:
        if (patience := self._patience) is None:
            return False
        patience.note_call(shapes)
        return self._look_up((shapes, False)) is None and not patience.grants(shapes)

    def _unplanned_plan(self) -> Plan:
        with self._planning_lock:
            self._unplanned = self._whole_plan(self._order.whole_cpu, ["native waits for these shapes to recur"])
            return self._unplanned

    def _cached_plan(self, shapes: Shapes, per_node: bool) -> Plan:
        key = (shapes, per_node)
        if (plan := self._look_up(key)) is not None:
            return plan
        with self._planning_lock:
            if self.image and self.streams:
                plan = self._look_up(key) or self._streamed_plan(self.image, shapes)
            else:
                plan = self._look_up(key) or (not per_node and self._universal_plan()) or self._make(shapes, per_node)
                self._order.warn_if_unused(plan)
            with self._plans_lock:
                self._plans[key] = plan
            return plan

    def _look_up(self, key: tuple[Shapes, bool]) -> Plan | None:
        with self._plans_lock:
            return self._plans.get(key)

    def _forget(self) -> None:
        """A delegate has failed, so its nodes are assigned again."""
        with self._planning_lock, self._plans_lock:
            self._dropped = self._order.dropped
            self._whole_runners = {name: runner for name, runner in self._whole_runners.items() if name == "cpu"}
            self._plans.clear()
            self._whole_plans.clear()
            self._universal = None

    def _streamed_plan(self, image: ImagePlan, shapes: Shapes) -> Plan:
        if image.size(shapes)[1] > _WIDEST_SAMPLE:
            # The old arena is freed first, so that two never add up.
            with self._plans_lock:
                self.latest = None
                for key in [key for key in self._plans if image.size(key[0])[1] > _WIDEST_SAMPLE]:
                    del self._plans[key]
        return image.at_size(shapes, self._context._pool)

    def _universal_plan(self) -> Plan | None:
        """The one plan for every shape, if ONNX Runtime has the highest priority: it needs no fixed shapes."""
        while self._universal is None and (candidate := self._order.sole_candidate()):
            try:
                self._universal = self._whole_plan(candidate, [])
            except NotSupported as error:
                self._order.decline(candidate, str(error))
        return self._universal

    def _make(self, shapes: Shapes, per_node: bool) -> Plan:
        from metol.graph.passes.specialise import specialise
        from metol.graph.quantised.sharing import unshare_dequantising
        from metol.runtime.delegates.native.runner import NativeRunner
        from metol.runtime.planning.assignment import Assignment

        known = {name: shape for name, shape in zip(self._boundary[0], shapes, strict=True) if shape is not None}
        try:
            model = specialise(self._model, known)
        except RunError as error:
            given = ", ".join(f"{name!r} {tensors.format_shape(shape)}" for name, shape in known.items())
            raise RunError(f"cannot run on {given}: {error}") from error
        if self._order.is_quantised and not per_node:
            unshare_dequantising(model)
        candidates = self._order.candidates(per_node)
        assignment = Assignment(model, candidates, self._order.notes)
        if not per_node:
            groups = assignment.assign()
            if [group.candidate for group in groups] == [candidates[-1]]:
                return self._whole_plan(self._order.whole_cpu, assignment.explain(groups[0].nodes))
        try:
            partitions = assignment.compile(per_node=per_node)
        except ModelError as error:
            if per_node or not self._order.starts_with_native:
                raise
            # ONNX Runtime checks more of a graph whose shapes it knows, and so can refuse a part but run the whole.
            return self._whole_plan(self._order.whole_cpu, [f"the graph cannot be cut: {error}"])
        if any(isinstance(compiled.runner, NativeRunner) for compiled in partitions):
            self._patience = None  # Photos that stream repay a plan in one run.
        return Plan(*self._boundary, partitions)

    def _whole_plan(self, candidate: Candidate, reasons: Sequence[str]) -> Plan:
        delegate = candidate.delegate
        if plan := self._whole_plans.get(key := (delegate.name, *reasons)):
            return plan
        runner = self._whole_runners.get(delegate.name) or delegate.compile(self._model)
        self._whole_runners[delegate.name] = runner
        operators = {node.name or "": node.op_type for node in self._model.graph}
        compiled = make_partition(delegate.name, operators, runner, self._boundary, 1, [*self._order.notes, *reasons])
        return self._whole_plans.setdefault(key, Plan(*self._boundary, [compiled]))


def _room(plan: Plan) -> float:
    """Its share of `MAX_PLANS`. ONNX Runtime's partitions serve every size, so their plans hold next to nothing."""
    if any(compiled.partition.delegate not in ("cpu", "custom") for compiled in plan.partitions):
        return 1
    return 2**-10 if len(plan.partitions) == 1 else 2**-4


def _image_info(name: str) -> tensors.TensorInfo:
    return tensors.TensorInfo(name, np.dtype(np.float32), (None,) * 4)
