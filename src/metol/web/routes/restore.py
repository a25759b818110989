"""Previews. The page asks for the patches that it has in view, before and after."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from metol.imaging.picture import shown, shown_reduced
from metol.imaging.raw.photo import RawPhoto
from metol.tasks.progress import Progress
from metol.tasks.trial import Task, model_task, source_region
from metol.web.answers import as_bitmap, as_json, while_wanted
from metol.web.routes.fields import Percent, PhotoRegion, Side
from metol.web.studio import TheStudio

router = APIRouter()


class Patch(PhotoRegion):
    task: Task = "denoise"
    shrink: int = Field(1, ge=1)
    """How many times smaller it is sent than it is computed."""


class RestoredPatch(Patch):
    model: str | None = None
    scale: int = 2
    strength: Percent = 100
    detail: Percent = 0


@router.get("/photo")
def describe(studio: TheStudio, photo: str) -> Response:
    picture = studio.picture(photo)
    width, height = picture.size
    raw = picture.content if isinstance(picture.content, RawPhoto) else None
    return as_json({"width": width, "height": height, "raw": bool(raw), "denoised": bool(raw and raw.denoised)})


@router.get("/overview")
def overview(studio: TheStudio, photo: str, longest: Side, developed: bool = False) -> Response:
    picture = studio.picture(photo)
    return as_bitmap(shown(picture.developed if developed else picture.content, longest))


@router.get("/before")
def before(studio: TheStudio, patch: Annotated[Patch, Query()]) -> Response:
    return as_bitmap(shown_reduced(source_region(studio.picture(patch.photo), patch.task, patch.region), patch.shrink))


@router.get("/after")
async def after(studio: TheStudio, request: Request, patch: Annotated[RestoredPatch, Query()]) -> Response:
    def restore(progress: Progress) -> Response:
        picture = studio.picture(patch.photo)
        scale = patch.scale if patch.task == "upscale" else None
        setup = studio.setup(patch.model, model_task(picture, patch.task), scale)
        trial = studio.trials.run(picture, patch.task, setup, patch.region, patch.detail, progress)
        facts = {"Metol-Provider": trial.provider, "Metol-Exact": "yes" if trial.exact else "no"}
        return as_bitmap(shown_reduced(trial.at_strength(patch.strength), patch.shrink), facts)

    return await while_wanted(request, restore)
