"""Browsing the folder."""

import base64

from fastapi import APIRouter, Response

from metol.batch.finding import SUFFIXES
from metol.errors import MetolError
from metol.web import guard
from metol.web.answers import as_json
from metol.web.routes.uploads import SIDECAR_SUFFIXES
from metol.web.shoot.survey import ShootView
from metol.web.state import TheState

router = APIRouter()


@router.get("/folder")
def list_folder(state: TheState, folder: str = "", deep: bool = False, noise: bool = False) -> Response:
    root, path, view = state.folder.root, state.folder.locate(folder), ShootView(folder, deep)
    subfolders = state.survey.list_again(view).subfolders
    trail = [step for step in (*reversed(path.parents), path) if step.is_relative_to(root)]
    return as_json(
        {
            "trail": [{"id": state.folder.id_of(step), "name": step.name or str(step)} for step in trail],
            "folders": [{"id": each.id, "name": each.name} for each in subfolders],
            "suffixes": sorted(SUFFIXES),
            "sidecar_suffixes": SIDECAR_SUFFIXES,
            "upload_limit": guard.MAX_UPLOAD_BYTES,
            **state.survey.report(view, noise=noise),
        }
    )


@router.get("/survey")
def read_survey(
    state: TheState, folder: str = "", deep: bool = False, noise: bool = False, since: int = 0, grouping: int = 0
) -> Response:
    return as_json(state.survey.report(ShootView(folder, deep), noise=noise, since=since, grouping=grouping))


@router.get("/card")
def card(state: TheState, photo: str) -> Response:
    """A photo that cannot be shown is an ordinary part of a folder, so it gets a card too."""
    state.folder.locate(photo)
    state.survey.give_way()
    try:
        facts, thumbnail, problem = state.reader.card(state.folder.photo(photo))
    except MetolError as error:
        return as_json({"problem": state.folder.shorten(str(error))})
    image = thumbnail and f"data:image/jpeg;base64,{base64.b64encode(thumbnail).decode()}"
    tags = {name: getattr(facts, name) for name in ("raw", "iso", "rating")}
    return as_json({"thumbnail": image, "problem": problem and state.folder.shorten(problem), **tags})
