"""Keeps a model file's first plan on disk, so that the next load neither imports the model nor plans it.

Anything that the stored plan does not cover, such as another input shape, brings in the real planner for good.
"""

from __future__ import annotations

import hashlib
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache as once
from importlib.metadata import version
from typing import TYPE_CHECKING

import numpy as np

from metol.base import cache, spool
from metol.errors import ModelError, NotSupported
from metol.importers.traits import traits_of
from metol.runtime import forks
from metol.runtime.context import Context, Runner
from metol.runtime.imported import Imported
from metol.runtime.model_file import ModelFile
from metol.runtime.planning.base_planner import BasePlanner
from metol.runtime.planning.plan import Plan, Shapes
from metol.runtime.planning.planner import SOURCE_FOLDERS, Planner
from metol.runtime.planning.stored_plan import PlanHead, StoredPlan, store_plan
from metol.runtime.planning.tflite_planner import with_traits
from metol.runtime.tensors import fixed_shape

if TYPE_CHECKING:
    from metol.graph.defaults import Defaults


class CachingPlanner(BasePlanner):
    def __init__(
        self,
        source: ModelFile,
        provider: str,
        context: Context,
        optimization: str | None,
        dimensions: Mapping[str, int],
        precision: str,
    ) -> None:
        self._source, self._context = replace(source), context
        self._settings = provider, context, optimization, dict(dimensions), precision
        self._lock = threading.RLock()
        self._imported: Imported | None = None  # until it is planned, which a fork may interrupt
        self._real: BasePlanner | None = None
        self._stored: tuple[Shapes | None, Plan] | None = None
        # The file as it was loaded, until it is imported.
        self._content: bytes | memoryview | None = replace(source).content
        self._key = self._key_of(self._content)
        head = self._load()
        known = head or self._planner()
        self.inputs, self.outputs, self.description = known.inputs, known.outputs, known.description
        self.half, self.first_provider, self.resizes = known.half, known.first_provider, known.resizes
        declared = tuple(map(fixed_shape, self.inputs))
        if self._stored and self._stored[0] in (None, declared):
            self.latest = self._stored[1]
        elif self._real and (plan := self._real.latest):
            self.latest = plan
            self._store(plan, None if self._serves_every_shape else declared)
        forks.renew_in_child(self)

    def plan(self, shapes: Shapes, per_node: bool = False) -> Plan:
        if (stored := self._stored) and not per_node and (stored[0] == shapes or self._covers(stored[0], shapes)):
            plan = stored[1]
        else:
            plan = self._planner().plan(shapes, per_node)
            if self._key is not None and not per_node:
                self._store(plan, shapes)
        self.latest = plan
        return plan

    def pruned(self, outputs: frozenset[str]) -> BasePlanner | None:
        return None if len(outputs) == len(self.outputs) else self._planner().pruned(outputs)

    def defaults(self) -> Defaults | None:
        return self._planner().defaults()

    def reset_variables(self) -> None:
        if self._real:  # A model with variables is never stored.
            self._real.reset_variables()

    def _covers(self, stored: Shapes | None, shapes: Shapes) -> bool:
        if stored is not None or not self.resizes:
            return stored in (None, shapes)
        pairs = zip(self.inputs, shapes, strict=True)
        sizes = (pair for info, shape in pairs for pair in zip(info.shape or (), shape or (), strict=False))
        return all(declared == size or not isinstance(declared, int) for declared, size in sizes)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()

    def _key_of(self, content: bytes | memoryview | None) -> str | None:
        if content is None:
            return None
        provider, _, optimization, dimensions, precision = self._settings
        hints = replace(self._source.hints, partition_options=None, file_options=None, cpu_only=frozenset())
        settings = self._source.signature, provider, optimization, dimensions, precision, hints
        return f"session {hashlib.sha256(content).hexdigest()} {settings!r} {_code_version()}"

    def _load(self) -> PlanHead | None:
        if self._key is None or self._content is None or (parts := cache.load_parts("plans", self._key)) is None:
            return None
        (self._content,) = spool.copy_parts([memoryview(self._content)])
        stored = StoredPlan(parts)
        if stored.head.has_threads not in (None, self._context.threads > 1):
            return None
        if stored.head.replaceable:
            from metol.graph.custom import find_operator

            if any(find_operator(self._source.operators, *operator) for operator in stored.head.replaceable):
                return None
        try:
            plan = stored.open(self._context, self._source.hints, _planned_runner(self, stored.head.shapes))
        except (NotSupported, ModelError, MemoryError):
            return None
        finally:
            spool.release(parts)
        self._stored = stored.head.shapes, plan
        return stored.head

    def _store(self, plan: Plan, shapes: Shapes | None) -> None:
        """Only once, since a server may meet a new shape at every call."""
        with self._lock:
            key, self._key = self._key, None
        if key is not None:
            known = self.inputs, self.outputs, self.description, self.half, self.first_provider, self.resizes
            store_plan(key, PlanHead(*known, self._replaceable, shapes, self._has_threads), plan)

    def _planner(self) -> BasePlanner:
        if self._real is None:
            with self._lock:
                self._real = self._real or self._open_graph()
        return self._real

    def _open_graph(self) -> BasePlanner:
        imported = self._imported = self._imported or self._import()
        traits = traits_of(imported.model)
        has_best_plan = self._stored and self._stored[0] in (None, tuple(map(fixed_shape, self.inputs)))
        if has_best_plan or (traits and traits.initial_state):
            self._key = None
        self._stored = self.latest = None  # Dropped first, so that the weights are never held twice.
        planner = Planner(imported, *self._settings)
        self._serves_every_shape, self._replaceable = planner.serves_every_shape, planner.replaceable_operators()
        self._has_threads = self._context.threads > 1 if planner.depends_on_threads else None
        self._imported = None
        return with_traits(planner, imported, *self._settings)

    def _import(self) -> Imported:
        from metol.importers.mapping import NeedsItsFolder

        source = self._source
        if self._content is not None:
            with suppress(NeedsItsFolder):
                model = replace(source, file=_as_bytes(self._content)).imported
                self._content = None
                return Imported(model, source.name, source.hints)
        self._key = self._content = None
        return Imported(replace(source).imported, source.name, source.hints)


def _as_bytes(content: bytes | memoryview) -> bytes:
    copy = bytes(content)
    spool.release([content])
    return copy


def _planned_runner(planner: CachingPlanner, shapes: Shapes | None) -> Callable[[int], Runner]:
    owner = weakref.proxy(planner)  # A cycle would keep the weights after the session is closed.
    return lambda index: owner._planner().plan(shapes).partitions[index].runner


@once
def _code_version() -> str:
    return f"{cache.source_digest(*SOURCE_FOLDERS)} {np.__version__} {version('onnx')} {version('onnx-ir')}"
