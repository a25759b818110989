"""Previews and saved results. The page asks for the patches that it has in view, before and after.

Where a route takes a recipe, its query holds `task`, the task's options, and a model's id under `model.TASK`.
"""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from metol.base.progress import Progress
from metol.errors import MetolError, UsageError
from metol.imaging.picture import Picture, shown_reduced
from metol.imaging.raw.photo import RawPhoto
from metol.store.settings import Settings
from metol.tasks.noise_level import noise_level
from metol.tasks.presets import Preset
from metol.tasks.preview import PreviewStep, delivery_size, region_of
from metol.tasks.registry import TASKS
from metol.web.answers import as_bitmap, as_json, while_wanted
from metol.web.routes.fields import PhotoRegion
from metol.web.state import AppState, TheState

router = APIRouter()


class Patch(PhotoRegion):
    shrink: int = Field(1, ge=1)
    """How many times smaller it is sent than it is computed."""


class SourcePatch(Patch):
    developed: bool = False
    """Whether a raw is shown as it is developed for a task that takes no raws."""


@router.get("/photo")
def describe(state: TheState, photo: str, saved: bool = False) -> Response:
    return as_json(_facts(state.picture(photo, is_result=saved)))


@router.get("/noise")
def measure(state: TheState, photo: str) -> Response:
    return as_json(noise_level(state.picture(photo).content)._asdict())


@router.get("/delivery-size")
def read_delivery_size(state: TheState, request: Request, photo: str) -> Response:
    size, recipe = state.picture(photo).size, _recipe(request)
    return as_json(delivery_size(recipe.options(recipe.task), size))


@router.get("/prepare")
def prepare(state: TheState, request: Request, photo: str) -> Response:
    """Decode a photo and load its model while the user still browses. A fault is told once the photo is opened.

    The answer is that of `describe`, or null.
    """
    state.folder.locate(photo)
    facts = None
    with suppress(MetolError, OSError):
        picture, settings = state.picture(photo), state.settings()
        facts = _facts(picture)
        state.previews.prepare(_steps(state, request, picture, settings), settings)
    return as_json(facts)


@router.get("/before")
def before(state: TheState, patch: Annotated[SourcePatch, Query()]) -> Response:
    picture = state.picture(patch.photo)
    content = picture.developed if patch.developed else picture.content
    return as_bitmap(shown_reduced(region_of(content, patch.region), patch.shrink))


@router.get("/saved")
def saved(state: TheState, patch: Annotated[Patch, Query()]) -> Response:
    content = state.picture(patch.photo, is_result=True).content
    return as_bitmap(shown_reduced(region_of(content, patch.region), patch.shrink))


@router.get("/after")
async def after(state: TheState, request: Request, patch: Annotated[Patch, Query()]) -> Response:
    def restore(progress: Progress) -> Response:
        picture, settings = state.picture(patch.photo), state.settings()
        steps = _steps(state, request, picture, settings)
        preview = state.previews.run(steps, settings, picture, patch.region, progress)
        facts = {"Metol-Provider": preview.provider, "Metol-Exact": "yes" if preview.exact else "no"}
        return as_bitmap(shown_reduced(preview.result, patch.shrink), facts)

    return await while_wanted(request, restore)


def _recipe(request: Request) -> Preset:
    query: dict[str, Any] = {key: True if text == "true" else text for key, text in request.query_params.items()}
    recipe = Preset.of({"task": TASKS[0].name} | query)
    if recipe.task.map_bits:
        raise UsageError(f"task: {recipe.task.name} has no before and after")
    return recipe


def _steps(state: AppState, request: Request, picture: Picture, settings: Settings) -> list[PreviewStep]:
    recipe, steps = _recipe(request), []
    for step in recipe.steps:
        task = step.for_source(picture.is_raw)
        package = state.package(request.query_params.get(f"model.{task.name}"), task, settings)
        steps.append(PreviewStep(task, recipe.options(step), package))
    return steps


def _facts(picture: Picture) -> dict[str, int | bool]:
    width, height = picture.size
    denoised = isinstance(picture.content, RawPhoto) and picture.content.denoised
    return {"width": width, "height": height, "raw": picture.is_raw, "denoised": denoised}
