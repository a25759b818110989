"""Plans for a TFLite model, which may keep state from run to run, and may be fed other sizes than it declares."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from metol.base.cancellation import current_token
from metol.errors import ModelError, RunError
from metol.importers.traits import OpenAxes, Traits, traits_of
from metol.runtime import forks
from metol.runtime.imported import Imported
from metol.runtime.model_file import ModelFile
from metol.runtime.planning.base_planner import BasePlanner
from metol.runtime.planning.plan import Hook, Plan, Shapes
from metol.runtime.planning.planner import Planner
from metol.runtime.tensors import format_shape

if TYPE_CHECKING:
    import onnx_ir as ir


def with_traits(planner: Planner, source: Imported | ModelFile, *settings: Any) -> BasePlanner:
    """`planner` itself, unless the model is a TFLite one. `settings` are those that it was made with."""
    if planner.image is None and (traits := traits_of(source.model)):
        name, hints = source.name, source.hints
        return TflitePlanner(planner, traits, lambda model: Planner(Imported(model, name, hints), *settings))
    return planner


class TflitePlanner(BasePlanner):
    """Wraps the planner of the graph as declared. `open_graph` makes another, for a graph with more open sizes."""

    resizes = True

    def __init__(self, declared: BasePlanner, traits: Traits, open_graph: Callable[[ir.Model], BasePlanner]) -> None:
        self._declared, self._traits, self._open_graph = declared, traits, open_graph
        self._resized: tuple[OpenAxes, BasePlanner] = (frozenset(), declared)
        self._latest_axes: tuple[Shapes | None, OpenAxes] = (None, frozenset())
        self._state: Sequence[Any] = traits.initial_state
        self._resizing, self._running = threading.Lock(), threading.RLock()
        self.inputs = declared.inputs[: len(declared.inputs) - len(self._state)]
        self.outputs = declared.outputs[: len(declared.outputs) - len(self._state)]
        self._state_outputs = [info.name for info in declared.outputs[len(self.outputs) :]]
        self.first_provider, self.description = declared.first_provider, declared.description
        self.half, self.latest = declared.half, declared.latest
        forks.renew_in_child(self)

    def plan(self, shapes: Shapes, per_node: bool = False) -> Plan:
        plan = self._plan(shapes, per_node)
        return _StatefulPlan(plan, self, shapes, per_node) if self._state else plan

    def pruned(self, outputs: frozenset[str]) -> BasePlanner | None:
        return None if self._state else _PrunedPlanner(self, outputs)

    def reset_variables(self) -> None:
        with self._running:
            self._state = self._traits.initial_state

    def _after_fork(self) -> None:
        self._resizing, self._running = threading.Lock(), threading.RLock()

    def _plan(self, shapes: Shapes, per_node: bool, outputs: frozenset[str] | None = None) -> Plan:
        planner = self._declared
        try:
            known = self._latest_axes
            if known[0] != shapes:
                known = self._latest_axes = shapes, self._differing_axes(shapes)
            if axes := known[1]:
                planner = self._planner_with(axes)
            planner = (outputs and planner.pruned(outputs)) or planner
            plan = self.latest = planner.plan(
                (*shapes, *[array.shape for array in self._state]) if self._state else shapes, per_node
            )
        except (ModelError, RunError) as error:
            if not axes:
                raise
            info, shape = self.inputs[min(axes)[0]], shapes[min(axes)[0]]
            raise RunError(
                f"input {info.name!r} has shape {format_shape(info.shape)}, "
                f"and cannot be resized to {format_shape(shape)}: {error}"
            ) from error
        return plan

    def _differing_axes(self, shapes: Shapes) -> OpenAxes:
        return frozenset(
            (index, axis)
            for index, (info, shape) in enumerate(zip(self.inputs, shapes, strict=True))
            if info.shape != shape
            for axis, (declared, size) in enumerate(zip(info.shape or (), shape or (), strict=False))
            if isinstance(declared, int) and declared != size
        )

    def _planner_with(self, axes: OpenAxes) -> BasePlanner:
        """There is only one beside the declared one, since each holds the weights. It opens more axes as needed."""
        with self._resizing:
            opened, planner = self._resized
            if axes <= opened:
                return planner
            planner = self._open_graph(self._traits.reopen(axes | opened))
            self._resized = axes | opened, planner
            return planner

    def _advance(self, feeds: Sequence[Any], hook: Hook | None, shapes: Shapes, per_node: bool) -> dict[str, Any]:
        with self._running:
            # The state may have changed size since the caller planned.
            results = self._plan(shapes, per_node).run([*feeds, *self._state], hook)
            if token := current_token.get():
                token._check()
            self._state = [results.pop(name) for name in self._state_outputs]
            return results


class _StatefulPlan(Plan):
    """Its runs take turns, and one that fails leaves the variables as they were."""

    def __init__(self, plan: Plan, planner: TflitePlanner, shapes: Shapes, per_node: bool) -> None:
        self.partitions = plan.partitions
        self._plan, self._planner, self._key, self._state = plan, planner, (shapes, per_node), planner._state

    def run(self, feeds: Sequence[Any], hook: Hook | None = None) -> dict[str, Any]:
        return self._planner._advance(feeds, hook, *self._key)

    def rehearse(self, feeds: Sequence[Any], hook: Hook | None = None) -> Mapping[str, Any]:
        return self._plan.run([*feeds, *self._state], hook)


class _PrunedPlanner(BasePlanner):
    def __init__(self, whole: TflitePlanner, outputs: frozenset[str]) -> None:
        self._whole, self._chosen = whole, outputs
        self.inputs = whole.inputs

    def plan(self, shapes: Shapes, per_node: bool = False) -> Plan:
        plan = self.latest = self._whole._plan(shapes, per_node, self._chosen)
        return plan
