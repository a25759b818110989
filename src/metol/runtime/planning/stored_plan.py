"""A model's plan for one set of shapes as an entry of the disk cache. Reading one needs no graph library."""

import functools
import io
import pickle
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from metol.base import cache
from metol.cpu.pool import ThreadPool
from metol.cpu.target import Target
from metol.errors import NotSupported
from metol.runtime.context import Context, Runner
from metol.runtime.delegates.native.runner import NativeRunner
from metol.runtime.delegates.native.tensor_runner import TensorRunner
from metol.runtime.delegates.onnxruntime import OnnxRuntimeDelegate
from metol.runtime.hints import ProviderHints
from metol.runtime.metadata import ModelDescription
from metol.runtime.planning.plan import Plan, Shapes
from metol.runtime.planning.planner import DISK_CACHE_BYTES
from metol.runtime.providers.native import native_target
from metol.runtime.providers.table import CPU
from metol.runtime.tensors import HalfBoundary, Infos

_LARGE_BYTES = 4096
_NATIVE = (NativeRunner, TensorRunner)


@dataclass(frozen=True)
class PlanHead:
    """What a session knows of a model besides its plans."""

    inputs: Infos
    outputs: Infos
    description: ModelDescription
    half: HalfBoundary
    first_provider: str
    resizes: bool
    # The domain, name and version of each operator that a custom one would replace, if it were registered.
    replaceable: frozenset[tuple[str, str, int]]
    shapes: Shapes | None  # None if the plan serves every shape
    has_threads: bool | None  # whether it was made for several threads; None if that made no difference


def store_plan(key: str, head: PlanHead, plan: Plan) -> None:
    """Unless it has a part that only this process can make, or native kernels failed, perhaps only this once."""
    for partition in (compiled.partition for compiled in plan.partitions):
        if partition.delegate not in ("cpu", "native") or re.search("declined|does not start", partition.reason):
            return
    arrays: list[memoryview] = []

    def is_small(buffer: pickle.PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes >= _LARGE_BYTES:
            arrays.append(buffer.raw())
        return not is_large

    try:
        _Pickler(plan, pickled := io.BytesIO(), is_small).dump(plan)
    except (pickle.PicklingError, AttributeError):  # The second is Python's word for a closure.
        return
    parts = [memoryview(pickle.dumps(head)), pickled.getbuffer(), *arrays]
    cache.store_parts("plans", key, parts, limit_bytes=DISK_CACHE_BYTES)


class StoredPlan:
    def __init__(self, parts: list[memoryview]) -> None:
        head, self._pickled, *self._arrays = parts
        self.head: PlanHead = pickle.loads(head)

    def open(self, context: Context, hints: ProviderHints, planned: Callable[[int], Runner]) -> Plan:
        """`planned` gives a partition's runner from the graph, for inputs that need direct sums.

        Raises NotSupported if it was made for another processor.
        """
        plan: Plan = _Unpickler(self._pickled, self._arrays, context, hints, planned).load()
        return plan


class _Pickler(pickle.Pickler):
    """Leaves out what belongs to the process."""

    def __init__(self, plan: Plan, file: io.BytesIO, is_small: Callable[[pickle.PickleBuffer], bool]) -> None:
        super().__init__(file, protocol=5, buffer_callback=is_small)
        runners = enumerate(compiled.runner for compiled in plan.partitions)
        self._direct = {id(each._direct): index for index, each in runners if isinstance(each, _NATIVE)}

    def persistent_id(self, value: object) -> tuple[str, Any] | None:
        if isinstance(value, ThreadPool):
            return "pool", None
        if value is not None and id(value) in self._direct:
            return "direct", self._direct[id(value)]
        if isinstance(value, Target):
            return "target", repr(value)
        if isinstance(value, OnnxRuntimeDelegate):
            return "delegate", replace(value._tuning, hints=ProviderHints())
        if type(value).__module__.startswith("onnx"):
            raise pickle.PicklingError("the plan holds a part of the graph")
        return None


class _Unpickler(pickle.Unpickler):
    def __init__(
        self,
        pickled: memoryview,
        arrays: list[memoryview],
        context: Context,
        hints: ProviderHints,
        planned: Callable[[int], Runner],
    ) -> None:
        super().__init__(io.BytesIO(pickled), buffers=arrays)
        self._context, self._hints, self._planned = context, hints, planned
        self._target = functools.cache(native_target)  # Every kernel names it.

    def persistent_load(self, reference: tuple[str, Any]) -> object:
        kind, detail = reference
        if kind == "pool":
            return self._context._pool
        if kind == "direct":
            return functools.partial(self._planned, detail)
        if kind == "target":
            if repr(self._target()) != detail:
                raise NotSupported("the plan is for another processor")
            return self._target()
        (delegate := OnnxRuntimeDelegate(CPU, replace(detail, hints=self._hints))).start(self._context)
        return delegate
