"""Named presets, which the command shares."""

from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel

from metol.errors import SettingsError
from metol.store.presets import read_presets, remove_preset, write_preset
from metol.tasks.presets import Preset
from metol.web.answers import as_json
from metol.web.state import TheState

router = APIRouter(prefix="/presets")


class Named(BaseModel):
    name: str


class NewPreset(Named):
    recipe: dict[str, Any]


@router.get("")
def list_presets(state: TheState) -> Response:
    """A preset that was mistyped in the file is listed with its problem, so that it can be removed or replaced."""
    listed: list[dict[str, Any]] = []
    problem = None
    try:
        for name in read_presets():
            try:
                listed.append({"name": name, "recipe": Preset.named(name).as_dict()})
            except SettingsError as error:
                listed.append({"name": name, "problem": str(error)})
    except SettingsError as error:
        problem = str(error)
    return as_json({"presets": listed, "problem": problem, "last_recipe": state.last_recipe()})


@router.post("/save")
def save(preset: NewPreset) -> Response:
    return as_json({"name": write_preset(preset.name, Preset.of(preset.recipe).as_dict())})


@router.post("/remove")
def remove(preset: Named) -> Response:
    remove_preset(preset.name)
    return as_json({})
