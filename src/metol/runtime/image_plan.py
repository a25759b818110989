"""What is worth knowing about an image model, as plain data kept on disk, so that a warm start parses no graph."""

from __future__ import annotations

import functools
import hashlib
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from metol import cache
from metol.errors import ModelError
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
    from metol.importers.loading import load_model

    # Rounding by the range of the whole input would make a dynamic-range model's result depend on its tiles.
    return load_model(model, name=name, rounds_data=False)


def _make_plan(model: Path | bytes, name: str, target: Target | None) -> ImagePlan:
    from metol.graph.image_model import study
    from metol.runtime.delegates.native.lowering import lower
    from metol.runtime.delegates.native.selection import is_supported

    graph = load_image_model(model, name)
    try:
        found = study(graph)
    except ModelError as error:
        raise ModelError(f"{name}: {error}") from error
    if target is None or not found.geometry.local or not all(map(is_supported, found.layers)):
        return ImagePlan(found.geometry, None)
    return ImagePlan(found.geometry, lower(found.layers, found.inputs, [found.output], target))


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
