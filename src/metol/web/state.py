"""The web application's state: the open folder, the caches and the job queues."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import Depends, Request

from metol.base import cache
from metol.batch.preview_reader import PreviewReader
from metol.imaging.picture import Picture
from metol.store.discovery import find_model
from metol.store.manifest import is_valid_id
from metol.store.package import Package
from metol.store.resolve import not_installed
from metol.store.settings import Settings, load_settings
from metol.tasks.preview import PreviewCache
from metol.tasks.spec import TaskSpec
from metol.web.drafts import Drafts
from metol.web.folder import Folder, Outside
from metol.web.jobs import Jobs
from metol.web.shoot.survey import Survey

_RECIPES = "recipes"


class AppState:
    def __init__(self, folder: Folder, provider: str | None, threads: int | None) -> None:
        self.folder = folder
        # From the command line. Each holds until its setting is changed on the page.
        self.provider, self.threads = provider, threads
        self.reader, self.previews, self.drafts = PreviewReader(), PreviewCache(), Drafts()
        self.survey = Survey(folder)
        self.batches, self.downloads = Jobs(), Jobs()

    def picture(self, photo_id: str, is_result: bool = False) -> Picture:
        return self.reader.open(self.folder.photo(photo_id), is_result)

    def last_recipe(self) -> Any:
        """That of this folder's latest batch, so that a new launch goes on with the same options."""
        return json.loads(bytes(cache.load(_RECIPES, str(self.folder.root)) or b"null"))

    def remember_recipe(self, recipe: Mapping[str, Any]) -> None:
        cache.store(_RECIPES, str(self.folder.root), json.dumps(recipe).encode(), limit_bytes=1 << 20)

    def settings(self) -> Settings:
        """Read for each request, so that a change needs no restart."""
        return load_settings(self.provider, self.threads)

    def package(self, model_id: str | None, task: TaskSpec, settings: Settings) -> Package:
        """An installed model, or the active one. Unlike the command line, the page cannot name a path."""
        if not model_id:
            return task.resolve(None, settings)
        if not is_valid_id(model_id):
            raise Outside(f"{model_id}: the page takes only the id of an installed model")
        if (found := find_model(model_id, settings)) is None:
            raise not_installed(model_id, settings)
        return task.resolve(found.package, settings)

    def stop_work(self) -> None:
        """Stop all work, and free the models."""
        self.batches.cancel_all()
        self.downloads.cancel_all()
        self.previews.close()
        self.drafts.close()

    def close(self) -> None:
        self.stop_work()
        self.reader.close()
        self.survey.close()
        self.batches.close()
        self.downloads.close()


async def _state_of(request: Request) -> AppState:
    state: AppState = request.app.state.app_state
    return state


TheState = Annotated[AppState, Depends(_state_of)]
