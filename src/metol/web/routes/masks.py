"""Selecting an object. Each step answers with the prompts as they then stand."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel

from metol.batch.naming import Names, result_name
from metol.imaging.picture import shown
from metol.web.answers import as_bitmap, as_json
from metol.web.drafts import Draft
from metol.web.routes.fields import PhotoRegion, Side
from metol.web.studio import Studio, TheStudio

router = APIRouter(prefix="/mask")


class Step(BaseModel):
    photo: str
    action: Literal["open", "add", "choose", "undo", "reset"]
    points: list[tuple[float, float]] = []
    exclude: list[tuple[float, float]] = []
    box: tuple[float, float, float, float] | None = None
    candidate: int = 0


class Finish(BaseModel):
    photo: str
    feather: float = 0
    invert: bool = False


class ReducedMask(Finish):
    longest: Side


class MaskRegion(Finish, PhotoRegion):
    pass


class Saving(Finish):
    kind: Literal["mask", "cutout"]
    for_darktable: bool = False


@router.post("/step")
def take_step(studio: TheStudio, step: Step) -> Response:
    draft = _draft_of(studio, step.photo)
    selection = draft.selection
    match step.action:
        case "add":
            selection.add(step.points, step.exclude, step.box)
        case "choose":
            selection.choose(step.candidate)
        case "reset":
            selection.reset()
    if step.action == "undo":
        draft.steps_to_undo -= selection.undo()
    elif step.action != "open":
        draft.steps_to_undo += 1
    prompts = {"points": selection.points, "excluded": selection.excluded, "box": selection.box}
    offers = {"takes_boxes": draft.takes_boxes, "can_undo": draft.steps_to_undo > 0}
    return as_json(prompts | offers | {"scores": selection.scores, "chosen": selection.chosen})


@router.get("/overlay")
def overlay(studio: TheStudio, mask: Annotated[ReducedMask, Query()]) -> Response:
    return as_bitmap(_draft_of(studio, mask.photo).whole(mask.longest, mask.feather, mask.invert))


@router.get("/region")
def mask_region(studio: TheStudio, mask: Annotated[MaskRegion, Query()]) -> Response:
    return as_bitmap(_draft_of(studio, mask.photo).part(mask.region, mask.feather, mask.invert))


@router.get("/photo")
def reduced_photo(studio: TheStudio, photo: str, longest: Side) -> Response:
    return as_bitmap(shown(studio.picture(photo).developed, longest))


@router.get("/photo-region")
def photo_region(studio: TheStudio, part: Annotated[PhotoRegion, Query()]) -> Response:
    return as_bitmap(shown(studio.picture(part.photo).developed.crop(*part.region)))


@router.post("/save")
def save(studio: TheStudio, saving: Saving) -> Response:
    source, selection = studio.folder.photo(saving.photo), _draft_of(studio, saving.photo).selection
    target = Names([source], overwrite=False).take_free(
        source.with_name(result_name(source, f"_{saving.kind}", ".png"))
    )
    if saving.kind == "mask":
        selection.save(target, feather=saving.feather, invert=saving.invert, for_darktable=saving.for_darktable)
    else:
        selection.save_cutout(target, feather=saving.feather, invert=saving.invert)
    return as_json({"name": target.path.name})


def _draft_of(studio: Studio, photo_id: str) -> Draft:
    return studio.drafts.of(studio.folder.photo(photo_id), studio.setup(None, "mask"), studio.browser.open)
