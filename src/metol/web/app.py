"""Builds the FastAPI application. Its routes are private to the page."""

import mimetypes
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from metol.batch.report import explained
from metol.errors import MetolError, UsageError
from metol.web.answers import refusal
from metol.web.folder import Outside
from metol.web.routes import batches, masks, photos, presets, restore, settings, uploads
from metol.web.state import AppState


def make_app(state: AppState) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        await run_in_threadpool(state.close)

    async def explain(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return refusal(error.status_code, error.detail)
        if isinstance(error, RequestValidationError):
            fault = error.errors()[0]
            return refusal(400, f"{fault['loc'][-1]}: {fault['msg']}")
        status = 403 if isinstance(error, Outside) else 400 if isinstance(error, UsageError) else 422
        return refusal(status, state.folder.shorten(explained(error)))

    app = FastAPI(openapi_url=None, lifespan=lifespan)
    app.state.app_state = state
    for kind in (HTTPException, RequestValidationError, MetolError, OSError, MemoryError):
        app.add_exception_handler(kind, explain)
    for routes in (photos, uploads, restore, masks, batches, presets, settings):
        app.include_router(routes.router, prefix="/api")
    # The Windows registry may call scripts plain text, which browsers then refuse to run.
    mimetypes.add_type("text/javascript", ".js")
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app
