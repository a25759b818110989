"""What is worth knowing about an image model, as plain data kept on disk, so that a warm start parses no graph."""

from __future__ import annotations

import functools
import hashlib
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from metol import cache
from metol.errors import ModelError, RunError
from metol.graph.geometry import Geometry
from metol.kernels.target import Target
from metol.runtime.delegates.native.program import Program

if TYPE_CHECKING:
    import onnx_ir as ir

_CACHE_BYTES = 2 << 30
_LARGEST_CACHED_MODEL = 256 << 20


@dataclass(frozen=True)
class ImagePlan:
    geometry: Geometry
    program: Program | None  # if the network is local and our kernels cover all of it


def image_plan(model: Path | bytes, name: str, target: Target | None) -> ImagePlan:
    """Without a target there is no program."""
    content = _content(model)
    if content is None:
        return _make_plan(model, name, target)
    key = f"{hashlib.sha256(content).hexdigest()} {target!r} {_planner_version()}"
    if (stored := cache.load("plans", key)) is not None:
        plan: ImagePlan = pickle.loads(stored)
        return plan
    try:
        plan = _make_plan(content, name, target)
    except ModelError:
        # It may need files beside it, which the key does not cover.
        return _make_plan(model, name, target)
    cache.store("plans", key, pickle.dumps(plan, protocol=5), limit_bytes=_CACHE_BYTES)
    return plan


def load_image_model(model: Path | bytes, name: str) -> ir.Model:
    import onnx_ir as ir

    from metol.graph.eight_bit import use_float_images
    from metol.graph.values import dimensions
    from metol.importers.loading import load_model

    # Rounding by the range of the whole input would make a dynamic-range model's result depend on its tiles.
    loaded = load_model(model, name=name, rounds_data=False)
    for value in loaded.graph.inputs:
        # A name used for both sides would allow only square tiles.
        if (sizes := dimensions(value)) is not None:
            value.shape = ir.Shape(sizes)
    use_float_images(loaded.graph)
    return loaded


def _make_plan(model: Path | bytes, name: str, target: Target | None) -> ImagePlan:
    from metol.graph.image_model import study
    from metol.runtime.delegates.native.lowering import lower
    from metol.runtime.delegates.native.selection import is_supported

    graph = load_image_model(model, name)
    try:
        found = study(graph, functools.partial(_output_shape, graph))
    except ModelError as error:
        raise ModelError(f"{name}: {error}") from error
    if target is None or not found.geometry.local or not all(map(is_supported, found.layers)):
        return ImagePlan(found.geometry, None)
    return ImagePlan(found.geometry, lower(found.layers, found.inputs, [found.output], target))


def _output_shape(model: ir.Model, shapes: Mapping[str, tuple[int, ...]]) -> tuple[int, ...]:
    from metol.runtime.session import Session

    try:
        with Session(model, "cpu", name="a trial run") as session:
            results = session.run({name: np.zeros(shape, np.float32) for name, shape in shapes.items()})
    except RunError as error:
        raise ModelError(str(error)) from error
    return tuple(np.shape(next(iter(results.values()))))


def _content(model: Path | bytes) -> bytes | None:
    if isinstance(model, bytes):
        return model
    try:
        return model.read_bytes() if model.is_file() and model.stat().st_size <= _LARGEST_CACHED_MODEL else None
    except OSError:
        return None  # The importer will say why.


@functools.cache
def _planner_version() -> str:
    package = Path(__file__).parents[1]
    return " ".join(cache.source_digest(package / layer) for layer in ("graph", "importers", "kernels", "runtime"))
