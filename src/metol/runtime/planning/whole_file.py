"""The plan of a file that ONNX Runtime reads for itself: an `.ort` model, or one with options that only it honours."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from metol.errors import ModelError, ProviderError, RunError
from metol.runtime import forks
from metol.runtime.context import Context
from metol.runtime.delegates.onnxruntime import OnnxRuntimeDelegate, OnnxRuntimeRunner, Tuning
from metol.runtime.delegates.serialised_graph import Serialised
from metol.runtime.metadata import NO_VERSION, ModelDescription, ModelMetadata
from metol.runtime.model_file import ModelFile
from metol.runtime.planning.base_planner import BasePlanner
from metol.runtime.planning.plan import Plan, Shapes, make_partition
from metol.runtime.providers.choice import Choice
from metol.runtime.providers.table import CPU, Provider, device_id
from metol.runtime.tensors import TensorInfo

_DTYPES = {"float": "float32", "string": "object"}


class WholeFilePlanner(BasePlanner):
    def __init__(
        self,
        source: ModelFile,
        why: str,
        provider: str,
        context: Context,
        optimization: str | None,
        dimensions: Mapping[str, int],
        precision: str,
    ) -> None:
        self._why = why
        # With no graph there is no check against the CPU, so `auto` takes no accelerator.
        named = (
            [] if provider == "auto" else Choice(provider, source.hints, context._device_ids, precision).accelerators
        )
        chosen = named[0] if named else CPU
        if provider == "native" or chosen.execution_provider is None or context._delegates:
            refused = f"delegate {context._delegates[0].name}" if context._delegates else f"provider {provider}"
            raise ProviderError(f"{source.name}: {refused} cannot run it: {why}")
        if named:
            if forks.inherited_drivers():
                raise ProviderError(f"provider {provider} does not start: its driver was started before a fork")
            forks.note_driver_use()
        tuning = Tuning(source.hints, optimization, dimensions, is_alone=True, precision=precision)
        delegate = _FileDelegate(source, chosen, tuning, device_id(chosen, context._device_ids))
        delegate.start(context)
        model = Serialised(b"", [], [], {}, [], {}, frozenset(), [])
        try:
            self._session = session = delegate.open(model)
        except ModelError as error:
            raise ModelError(f"{source.name}: {why}, but {error}") from error
        inputs, outputs = session.get_inputs(), session.get_outputs()
        self.inputs, self.outputs = tuple(map(_info, inputs)), tuple(map(_info, outputs))
        self.description = ModelDescription(_metadata(session), {each.name: each.type for each in (*inputs, *outputs)})
        self.first_provider, self._accelerators = chosen.name, [each.name for each in named]
        model = replace(model, inputs=[each.name for each in inputs], outputs=[each.name for each in outputs])
        runner, boundary = OnnxRuntimeRunner(delegate, model, session), (tuple(model.inputs), tuple(model.outputs))
        # Only the call, since a profile by node would change the caller's options.
        self._plan = self.latest = Plan(
            *boundary, [make_partition(chosen.name, {}, runner.__call__, boundary, 1, [why])]
        )
        forks.renew_in_child(self)

    def plan(self, shapes: Shapes, per_node: bool = False) -> Plan:
        self._refuse_inherited_accelerator()
        if per_node:
            raise RunError(f"it cannot run node by node: {self._why}")
        return self._plan

    def end_profiling(self) -> str:
        return str(self._session.end_profiling())


class _FileDelegate(OnnxRuntimeDelegate):
    def __init__(self, source: ModelFile, provider: Provider, tuning: Tuning, device: int) -> None:
        super().__init__(provider, tuning, device)
        self._file = source.file
        if isinstance(self._file, Path) and source.is_ort_format and self._file.suffix != ".ort":
            self._file = self._file.read_bytes()  # ONNX Runtime goes by a path's suffix.
        elif isinstance(self._file, Path):
            self._file = self._file.absolute()
        self._stamp = _stamp(self._file)

    def _open_at(self, level: str, model: Serialised, profile_prefix: Path | None) -> Any:
        if _stamp(self._file) != self._stamp:
            raise ModelError("this forked process must read the file again, and it has changed")
        return self._session_for(self._file, self._options(level), model)

    def _options(self, level: str, may_be_quantised: bool = True) -> Any:
        given = self._tuning.hints.file_options
        return super()._options(level, may_be_quantised) if given is None else given()


def _stamp(file: Path | bytes) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        if isinstance(file, Path):
            return (status := file.stat()).st_size, status.st_mtime_ns
    return None


def _info(argument: Any) -> TensorInfo:
    element = argument.type.rpartition("(")[2].rstrip(")")
    kinds = {"tensor": "tensor", "seq": "sequence", "optional": "optional"}
    kind = "other" if "map(" in argument.type else kinds.get(argument.type.partition("(")[0], "other")
    dtype = None
    with suppress(TypeError):  # NumPy lacks the narrow types.
        dtype = None if kind == "other" else np.dtype(_DTYPES.get(element, element))
    return TensorInfo(argument.name, dtype, tuple(argument.shape) or None, kind)


def _metadata(session: Any) -> ModelMetadata:
    found = session.get_modelmeta()
    metadata = ModelMetadata(**{name: getattr(found, name) for name in ModelMetadata.__dataclass_fields__})
    return replace(metadata, version=None) if metadata.version == NO_VERSION else metadata
