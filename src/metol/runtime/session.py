"""Loads a model and runs it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self

from numpy.typing import NDArray

from metol.base.cancellation import CancelToken, current_token
from metol.base.precision import checked_precision
from metol.errors import ModelError, NotPicklable, RunError, UsageError
from metol.runtime import tensors
from metol.runtime.context import Context
from metol.runtime.hints import OPTIMIZATION_LEVELS
from metol.runtime.imported import Imported
from metol.runtime.metadata import ModelMetadata
from metol.runtime.model_file import ModelFile
from metol.runtime.planning.base_planner import BasePlanner
from metol.runtime.planning.opening import open_planner
from metol.runtime.planning.plan import Callback, Hook, Partition, Shapes, calling_back
from metol.runtime.providers.table import canonical_name
from metol.runtime.tensors import TensorInfo

if TYPE_CHECKING:
    from metol.runtime.tools.profiler import Profile

# An editor offers the names, and a plug-in's is allowed too.
ProviderName = Literal["auto", "native", "cpu", "cuda", "tensorrt", "directml", "coreml", "openvino", "webgpu"] | str
# An editor knows a result as an array, and does not object where it is a list or a dictionary.
Value = NDArray[Any] | Any

_shape_of = attrgetter("shape")


class Session:
    """A loaded ONNX, ORT or TFLite model. `run` is safe from many threads.

    Args:
        model: A path, or the file's bytes.
        provider: "auto", "native", "cpu" or an accelerator's name.
        threads: CPU threads for one run, if there is no `context`.
        context: Threads, delegates and custom operators, which other sessions may share.
        optimization: "all", "basic" or "disabled". By default, "all".
        dimensions: Sizes for the inputs' symbolic dimensions, such as {"batch": 1}.
        signature: Which of a TFLite model's signatures to run.
        precision: "exact" for direct sums only, "standard", or "fast" for 16-bit products. By default, the context's.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes | Imported | ModelFile,
        provider: ProviderName = "auto",
        threads: int | None = None,
        *,
        context: Context | None = None,
        optimization: Literal["all", "basic", "disabled"] | str | None = None,
        dimensions: Mapping[str, int] | None = None,
        signature: str | None = None,
        precision: Literal["exact", "standard", "fast"] | str | None = None,
    ) -> None:
        provider = canonical_name(provider)
        if optimization is not None and optimization not in OPTIMIZATION_LEVELS:
            raise UsageError(f"optimization must be one of {', '.join(OPTIMIZATION_LEVELS)}, not {optimization!r}")
        if context is not None and threads is not None:
            raise UsageError("a context has its own thread count: pass threads or context, not both")
        if not isinstance(context, Context | None):
            raise UsageError(f"context must be a metol.Context, not a {type(context).__name__}")
        self._owns_context = context is None
        self._context = Context(threads) if context is None else context
        self._precision = precision = self._context.precision if precision is None else checked_precision(precision)
        self._planner: BasePlanner | None = None
        self._variants: dict[frozenset[str], Session] = {}
        self._open_variant = partial(
            Session,
            provider=provider,
            context=self._context,
            optimization=optimization,
            dimensions=dimensions,
            precision=precision,
        )
        self._context._enter()
        try:
            if isinstance(model, Imported | ModelFile):
                source = model
            else:
                source = replace(ModelFile.named(model), signature=signature, operators=self._context._operators)
            self._planner = planner = open_planner(
                source, provider, self._context, optimization, dimensions or {}, precision
            )
            self._name, self._hints, self._provider = source.name, source.hints, planner.first_provider
            self._inputs, self._outputs, self._description = planner.inputs, planner.outputs, planner.description
            self._takes_only_tensors = all(info.kind == "tensor" for info in self._inputs)
        except BaseException:
            self.close()
            raise
        finally:
            self._context._leave()

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self._outputs

    @property
    def metadata(self) -> ModelMetadata:
        return self._description.metadata

    @property
    def provider(self) -> str:
        """The main provider of the latest run, or before any run the preferred one: "native", "cpu" or a delegate."""
        plan = planner.latest if (planner := self._planner) else None
        return self._provider if plan is None else plan.provider

    @property
    def precision(self) -> str:
        return self._precision

    def run(
        self,
        feeds: Mapping[str, Value],
        *,
        outputs: Iterable[str] | None = None,
        out: Mapping[str, NDArray[Any]] | None = None,
        cancel: CancelToken | None = None,
        before: Callback | None = None,
        after: Callback | None = None,
        per_node: bool = False,
    ) -> dict[str, Value]:
        """Compute the outputs, and return them by name. Float32 feeds for float16 inputs bring float32 outputs.

        Args:
            feeds: An array for each input, by name.
            outputs: The names of those to compute. By default all, in the model's order.
            out: Your own arrays for some outputs. They are filled and returned.
            cancel: A token with which another thread can make this call raise `Cancelled`.
            before: Called with a `Step` before each partition. Returning False raises `Cancelled`.
            after: The same, after each partition, with its outputs.
            per_node: Call back for each node. Nothing is then fused or streamed, so the run is slower.
        """
        if cancel is not None and not isinstance(cancel, CancelToken):
            raise UsageError(f"cancel must be a metol.CancelToken, not a {type(cancel).__name__}")
        if self._description.overridable and (variant := self._variant_for(feeds)):
            return variant.run(
                feeds, outputs=outputs, out=out, cancel=cancel, before=before, after=after, per_node=per_node
            )
        # As `_in_use`, whose generator would add a tenth to the run of a tiny model.
        planner = self._begin_use()
        try:
            chosen = self._outputs if outputs is None else tensors.chosen_outputs(self._outputs, outputs)
            if out is not None:
                tensors.check_buffers(chosen, out)
            values = tensors.checked_feeds(self._inputs, feeds, planner.resizes)
            hook = None if before is None and after is None else calling_back(before, after)
            if cancel is not None:
                cancel._check()
            if outputs is None:
                results = self._compute(planner, None, values, hook, cancel, per_node)
            else:
                pruned = planner.pruned(frozenset(info.name for info in chosen))
                results = self._compute(planner, pruned, values, hook, cancel, per_node)
                results = {info.name: results[info.name] for info in chosen}
            if out is not None:
                tensors.fill_buffers(results, out)
            return results
        except (RunError, ModelError) as error:
            error.args = (f"{self._name}: {error}",)
            raise
        finally:
            self._context._leave()

    def profile(self, feeds: Mapping[str, Any]) -> Profile:
        """Time each kernel on these feeds, after a warm-up, fused as in `run`."""
        from metol.runtime.tools.profiler import profile_plan

        if variant := self._variant_for(feeds):
            return variant.profile(feeds)
        with self._in_use() as planner:
            values = tensors.checked_feeds(self._inputs, feeds, planner.resizes)
            return profile_plan(planner.plan(self._shapes_of(values)), planner.half.to_computed(values))

    def partitions(self, shapes: Mapping[str, Sequence[int]] | None = None) -> tuple[Partition, ...]:
        """Plan for these input shapes, and say which delegate has which nodes. Fixed shapes can be left out."""
        with self._in_use() as planner:
            plan = planner.plan(tensors.checked_shapes(self._inputs, shapes or {}, planner.resizes))
            return tuple(compiled.partition for compiled in plan.partitions)

    def reset_variables(self) -> None:
        """Start a new stream: give a TFLite model's variables, which last from run to run, their initial values."""
        with self._in_use() as planner:
            planner.reset_variables()

    def close(self) -> None:
        """Free the model. Runs that are under way finish first; later ones are refused."""
        if self._planner is not None:
            self._provider, self._planner = self.provider, None
        self._variants = {}
        if self._owns_context:
            self._context.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<metol.Session of {self._name} on {self.provider}>"

    def __reduce__(self) -> NoReturn:
        raise NotPicklable(
            f"{self._name}: a session holds threads and compiled code, so it cannot be pickled or copied; "
            "load the model in each process, or once before a fork"
        )

    def _compute(
        self,
        planner: BasePlanner,
        pruned: BasePlanner | None,
        values: list[Any],
        hook: Hook | None,
        cancel: CancelToken | None,
        per_node: bool,
    ) -> dict[str, Any]:
        half = planner.half
        computed = half.to_computed(values) if half.converts else values
        if pruned is not None:
            results = self._compute(pruned, None, computed, hook, cancel, per_node)
            planner.latest = pruned.latest
        elif cancel is None:
            results = planner.plan(self._shapes_of(values), per_node).run(computed, hook)
        else:
            plan = planner.plan(self._shapes_of(values), per_node)
            outer = current_token.set(cancel)
            try:
                results = plan.run(computed, hook)
            finally:
                current_token.reset(outer)
                cancel._check()
        if half.converts:
            half.to_callers(results, values)
        return results

    def _variant_for(self, feeds: Mapping[str, Any]) -> Session | None:
        """A session in which the fed initializers are inputs, since this one may have folded them away."""
        if not (self._description.overridable and isinstance(feeds, Mapping)):
            return None
        names = frozenset(info.name for info in self._description.overridable if info.name in feeds)
        variants = self._variants
        if names and names not in variants:
            with self._in_use() as planner:
                defaults = planner.defaults()
                assert defaults is not None
                model = defaults.model_with_inputs(names, self._context._operators)
            variants[names] = self._open_variant(Imported(model, self._name, self._hints))
        return variants.get(names)

    def _begin_use(self) -> BasePlanner:
        planner = self._planner
        if planner is None:
            raise RunError(f"{self._name}: the session is closed")
        self._context._enter()
        return planner

    @contextmanager
    def _in_use(self) -> Iterator[BasePlanner]:
        """Holds the context open, and puts the model's name before any error."""
        planner = self._begin_use()
        try:
            yield planner
        except (RunError, ModelError) as error:
            error.args = (f"{self._name}: {error}",)
            raise
        finally:
            self._context._leave()

    def _shapes_of(self, values: Sequence[Any]) -> Shapes:
        if self._takes_only_tensors:
            return tuple(map(_shape_of, values))
        pairs = zip(self._inputs, values, strict=True)
        return tuple([value.shape if info.kind == "tensor" else None for info, value in pairs])
