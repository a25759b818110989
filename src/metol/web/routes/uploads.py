"""Adds dropped photos and their sidecars to the folder."""

import os
from pathlib import Path, PurePath

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from metol.base.files import atomic_write, flush_file, rename_if_free
from metol.batch.finding import SUFFIXES
from metol.batch.naming import Names
from metol.errors import Cancelled, PhotoError, UsageError
from metol.imaging.raw.detect import RAW_SUFFIXES, is_raw
from metol.imaging.reading import photo_format
from metol.imaging.target import writing_file
from metol.web.answers import as_json
from metol.web.state import TheState

router = APIRouter()

SIDECAR_SUFFIXES = (".xmp", ".pp3", ".dop", ".aae", ".arp")


@router.put("/upload")
async def upload(state: TheState, request: Request, name: str, folder: str = "") -> Response:
    if PurePath(name).name != name or name.startswith(".") or not set(name).isdisjoint("\\\0"):
        raise UsageError(f"{name}: is not a plain file name")
    if PurePath(name).suffix.lower() in SIDECAR_SUFFIXES:
        return await _add_sidecar(request, state.folder.locate(folder) / name)
    if PurePath(name).suffix.lower() not in SUFFIXES:
        raise UsageError(f"{name}: is not a photo or a raw, by its extension")
    target = Names([], overwrite=False).take_free(state.folder.locate(folder) / name)
    with writing_file(target) as partial:
        await _receive(request, partial)
        _require_photo(partial, name)
        await run_in_threadpool(flush_file, partial)  # Or the writer would hold up every other request for it.
    return as_json({"id": state.folder.id_of(target.path), "name": target.path.name})


async def _add_sidecar(request: Request, path: Path) -> Response:
    """It never gets a number, which would give it to another photo."""
    if os.path.lexists(path):
        raise UsageError(f"{path}: is there already, so the dropped one is left out")
    with atomic_write(path, rename_if_free, flush=False) as partial:
        await _receive(request, partial)
        await run_in_threadpool(flush_file, partial)
    return as_json({"name": path.name})


async def _receive(request: Request, path: Path) -> None:
    try:
        with path.open("wb") as file:
            async for chunk in request.stream():
                await run_in_threadpool(file.write, chunk)
    except ClientDisconnect:
        raise Cancelled("the upload was broken off") from None


def _require_photo(path: Path, name: str) -> None:
    # Some raws have no signature, and only their extension tells.
    named_raw = PurePath(name).suffix.lower() in RAW_SUFFIXES and path.stat().st_size > 0
    if not (named_raw or photo_format(path) or is_raw(path)):
        raise PhotoError(f"{name}: not a photo in a known format")
