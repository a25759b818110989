"""Tasks, settings, models and providers. All are read afresh each time, so no change needs a restart."""

import json
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from metol.errors import DownloadError, ModelError, UsageError
from metol.runtime.providers.status import provider_statuses
from metol.store.catalogue import CATALOGUE
from metol.store.install.installing import install_model
from metol.store.install.managing import remove_model, update_models, use_model
from metol.store.listing import Listing, ModelInfo, list_models
from metol.store.package import open_path, revision
from metol.store.settings import Settings
from metol.store.settings_editing import set_setting
from metol.tasks.registry import batch_tasks, contracts, model_tasks
from metol.tasks.upscale.spec import SCALES
from metol.web.answers import as_json, while_wanted
from metol.web.jobs import BackgroundJob, until_stopped
from metol.web.state import TheState

router = APIRouter()


class Change(BaseModel):
    """The other settings name folders and servers, and are left to the command line."""

    key: Literal["enabled", "downloads", "provider", "threads"]
    value: bool | int | str


class ModelAction(BaseModel):
    id: str
    action: Literal["install", "update", "activate", "remove"]


@router.get("/tasks.js")
def list_tasks() -> Response:
    """As a script, so that the page's own scripts can import it and need not wait for it."""
    tasks = {
        name: {key: getattr(task, key) for key in ("name", "title", "doing", "done")}
        | {"raw": task.raw and task.raw.name, "runs": name in batch_tasks()}
        | {"follows": task.follows and task.follows.name, "other_models": task.other_models}
        | {"controls": [{"name": option, **vars(control)} for option, control in task.controls.items()]}
        for name, task in model_tasks().items()
    }
    return Response(f"export default {json.dumps(tasks)}", media_type="text/javascript")


@router.get("/settings")
def read_settings(state: TheState) -> Response:
    settings = state.settings()
    return as_json({key: getattr(settings, key) for key in ("enabled", "downloads", "provider", "threads")})


@router.post("/settings")
def change_setting(state: TheState, change: Change) -> Response:
    set_setting(change.key, change.value)
    match change.key, change.value:
        case "provider", _:
            state.provider = None
        case "threads", _:
            state.threads = None
        case "enabled", False:
            state.stop_work()
        case "downloads", False:
            state.downloads.cancel_all()
    return as_json({})


@router.get("/providers")
async def list_providers(state: TheState, request: Request, refresh: bool = False) -> Response:
    def probe() -> Response:
        settings = state.settings()
        settings.require_enabled()
        return as_json([asdict(status) for status in provider_statuses(settings.device_ids, refresh=refresh)])

    return await while_wanted(request, lambda progress: until_stopped(probe, partial(progress, 0)))


@router.get("/models")
async def read_models(state: TheState, request: Request, check: bool = False) -> Response:
    def read() -> Response:
        settings = state.settings()
        if check:
            settings.require_downloads()
        listing = asdict(list_models(settings, check=check) if settings.enabled else Listing([], [], []))
        for model in listing["models"]:
            if path := model["path"] and Path(model["path"]):
                # The page's previews depend on the revision.
                model |= {"revision": revision(path), "choices": _choices(path)}
        return as_json(listing)

    return await while_wanted(request, lambda progress: until_stopped(read, partial(progress, 0)))


@router.post("/models")
def act_on_model(state: TheState, asked: ModelAction) -> Response:
    settings = state.settings()
    # Only what is listed: installing would also take a path or an address.
    model = next((listed for listed in list_models(settings).models if listed.id == asked.id), None)
    if model is None:
        raise ModelError(f"{asked.id}: no such model")
    if asked.action != "activate" and any(model.id in job.models for job in state.batches.under_way()):
        raise UsageError(f"a batch in the queue needs {model.name}; let it finish, or cancel it first")
    if asked.action == "activate":
        use_model(model.id, settings)
    elif asked.action == "remove":
        remove_model(model.id, settings)
    else:
        settings.require_downloads()

        def work(job: BackgroundJob) -> None:
            until_stopped(partial(_download, asked.action, model, settings, job), job.stop_if_cancelled)

        state.downloads.add(BackgroundJob(work, model.id, model=model.id, name=model.name, action=asked.action))
    return as_json({})


def _choices(path: Path) -> dict[str, list[int]]:
    """For each option of which a model offers only some values, those values."""
    with suppress(ModelError):
        if scales := [scale for scale in SCALES if open_path(path).has(f"model_x{scale}")]:
            return {"scale": scales}
    return {}


def _download(action: str, model: ModelInfo, settings: Settings, job: BackgroundJob) -> None:
    def progress(done: int, total: int) -> None:
        job.stop_if_cancelled()
        job.report(done_bytes=done, total_bytes=total)

    if action == "install":
        repository = None if model.id in CATALOGUE else model.origin
        install_model(model.id, settings, contracts(), repository=repository, progress=progress)
        return
    (update,) = update_models([model.id], settings, contracts(), progress=progress)
    if update.outcome in ("failed", "kept"):
        raise DownloadError(update.message)
