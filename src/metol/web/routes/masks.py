"""Selecting an object. Each step answers with the prompts as they then stand."""

from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Query, Response
from pydantic import BaseModel

from metol.batch.naming import Names, result_name
from metol.imaging.photo import quantise
from metol.imaging.picture import shown
from metol.web.answers import as_bitmap, as_json
from metol.web.routes.fields import PhotoRegion, Side
from metol.web.selections import Work
from metol.web.studio import Studio, TheStudio

router = APIRouter(prefix="/mask")


class Step(BaseModel):
    photo: str
    action: Literal["open", "add", "choose", "undo", "reset"]
    points: list[tuple[float, float]] = []
    exclude: list[tuple[float, float]] = []
    box: tuple[float, float, float, float] | None = None
    candidate: int = 0


class Look(BaseModel):
    photo: str
    feather: float = 0
    invert: bool = False


class ReducedLook(Look):
    longest: Side


class RegionLook(Look, PhotoRegion):
    pass


class Saving(Look):
    kind: Literal["mask", "cutout"]
    for_darktable: bool = False


@router.post("/step")
def take_step(studio: TheStudio, step: Step) -> Response:
    work = _work_on(studio, step.photo)
    selection = work.selection
    match step.action:
        case "add":
            selection.add(step.points, step.exclude, step.box)
        case "choose":
            selection.choose(step.candidate)
        case "undo":
            selection.undo()
        case "reset":
            selection.reset()
    prompts = {"points": selection.points, "excluded": selection.excluded, "box": selection.box}
    return as_json(prompts | {"scores": selection.scores, "chosen": selection.chosen, "takes_boxes": work.takes_boxes})


@router.get("/overlay")
def overlay(studio: TheStudio, look: Annotated[ReducedLook, Query()]) -> Response:
    mask = _work_on(studio, look.photo).selection.mask(look.longest, feather=look.feather, invert=look.invert)
    return as_bitmap(quantise(mask, np.uint8))


@router.get("/region")
def mask_region(studio: TheStudio, look: Annotated[RegionLook, Query()]) -> Response:
    return as_bitmap(
        _work_on(studio, look.photo).full_mask(look.feather, look.invert).crop(*look.region).pixels[..., 0]
    )


@router.get("/photo")
def reduced_photo(studio: TheStudio, photo: str, longest: Side) -> Response:
    return as_bitmap(shown(studio.picture(photo).developed, longest))


@router.get("/photo-region")
def photo_region(studio: TheStudio, part: Annotated[PhotoRegion, Query()]) -> Response:
    return as_bitmap(shown(studio.picture(part.photo).developed.crop(*part.region)))


@router.post("/save")
def save(studio: TheStudio, saving: Saving) -> Response:
    source, selection = studio.folder.photo(saving.photo), _work_on(studio, saving.photo).selection
    target = Names([source], overwrite=False).take_free(
        source.with_name(result_name(source, f"_{saving.kind}", ".png"))
    )
    if saving.kind == "mask":
        selection.save(target, feather=saving.feather, invert=saving.invert, for_darktable=saving.for_darktable)
    else:
        selection.save_cutout(target, feather=saving.feather, invert=saving.invert)
    return as_json({"name": target.name})


def _work_on(studio: Studio, photo_id: str) -> Work:
    return studio.selections.of(studio.folder.photo(photo_id), studio.setup(None, "mask"), studio.browser.open)
