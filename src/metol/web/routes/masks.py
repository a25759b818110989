"""Routes for masking, by clicks and by depth. Each request holds all the steps that make its mask."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Query, Response
from PIL import Image
from pydantic import BaseModel, Field

from metol.batch.naming import Names, result_name
from metol.imaging.photo import Floats, Photo, quantise
from metol.imaging.picture import shown, version_of
from metol.tasks.depth.mapper import as_range_mask
from metol.tasks.depth.spec import DEPTH, DepthOptions
from metol.tasks.mask.finish import Finish
from metol.tasks.mask.spec import EDGES, MASK
from metol.tasks.preview import PreviewStep
from metol.web.answers import as_bitmap, as_json
from metol.web.drafts import Draft, Steps
from metol.web.routes.fields import PhotoRegion, Side
from metol.web.state import AppState, TheState

router = APIRouter(prefix="/mask")

_MOST_STEPS = 1000


class Prompting(BaseModel):
    photo: str
    steps: Annotated[Steps, Field(max_length=_MOST_STEPS)] = ()


class Masking(Prompting):
    feather: float = 0
    invert: bool = False
    edges: str = EDGES[0]

    @property
    def finish(self) -> Finish:
        return Finish(self.feather, self.invert, None, self.edges)


class ReducedMask(Masking):
    longest: Side


class MaskRegion(Masking, PhotoRegion):
    pass


class Saving(Masking):
    kind: Literal["mask", "cutout"]
    for_darktable: bool = False


class Distances(BaseModel):
    """Without a range, the depth map itself."""

    photo: str
    range: str | None = None


class ReducedDepth(Distances):
    longest: Side


class DepthRegion(Distances, PhotoRegion):
    pass


@router.post("/prompts")
def read_prompts(state: TheState, mask: Prompting) -> Response:
    return as_json(_draft_of(state, mask.photo).prompts(mask.steps))


@router.post("/overlay")
def overlay(state: TheState, mask: ReducedMask) -> Response:
    return as_bitmap(_draft_of(state, mask.photo).pixels(mask.steps, mask.finish, mask.longest))


@router.post("/region")
def mask_region(state: TheState, mask: MaskRegion) -> Response:
    return as_bitmap(_draft_of(state, mask.photo).part(mask.steps, mask.finish, mask.region))


@router.post("/depth/overlay")
def depth_overlay(state: TheState, mask: ReducedDepth) -> Response:
    reduced = Image.fromarray(_nearness(state, mask.photo))
    reduced.thumbnail((mask.longest, mask.longest), Image.Resampling.BILINEAR)
    return _as_depth_mask(np.asarray(reduced), mask)


@router.post("/depth/region")
def depth_region(state: TheState, mask: DepthRegion) -> Response:
    return _as_depth_mask(Photo(_nearness(state, mask.photo)[..., None]).crop(*mask.region).pixels[..., 0], mask)


@router.get("/photo")
def reduced_photo(state: TheState, photo: str, longest: Side) -> Response:
    return as_bitmap(shown(state.picture(photo).developed, longest))


@router.get("/photo-region")
def photo_region(state: TheState, part: Annotated[PhotoRegion, Query()]) -> Response:
    return as_bitmap(shown(state.picture(part.photo).developed.crop(*part.region)))


@router.post("/save")
def save(state: TheState, saving: Saving) -> Response:
    """The same mask is not saved twice, unless its file has changed or gone."""
    source, draft, key = state.folder.photo(saving.photo), _draft_of(state, saving.photo), saving.model_dump_json()
    with draft.after(saving.steps) as selection:
        with suppress(KeyError, OSError):
            if version_of(path := Path(draft.saved[key][0])) == draft.saved[key]:
                return as_json({"name": path.name, "is_new": False})
        wanted = source.with_name(result_name(source, f"_{saving.kind}", ".png"))
        target = Names([source], overwrite=False).take_free(wanted)
        target.sources = (source,)
        if saving.kind == "mask":
            selection.save(target, **vars(saving.finish), for_darktable=saving.for_darktable)
        else:
            selection.save_cutout(target, **vars(saving.finish))
        draft.saved[key] = version_of(target.path)
    return as_json({"name": target.path.name, "is_new": True})


def _draft_of(state: AppState, photo_id: str) -> Draft:
    path, settings = state.folder.photo(photo_id), state.settings()
    return state.drafts.of(path, state.package(None, MASK, settings), settings, state.reader.open)


def _nearness(state: AppState, photo_id: str) -> Floats:
    picture, settings = state.picture(photo_id), state.settings()
    return state.previews.plane(
        PreviewStep(DEPTH, DepthOptions(), state.package(None, DEPTH, settings)), settings, picture
    )


def _as_depth_mask(nearness: Floats, mask: Distances) -> Response:
    distances = DepthOptions(mask.range).range
    return as_bitmap(quantise(as_range_mask(nearness.copy(), *distances) if distances else nearness, np.uint8))
