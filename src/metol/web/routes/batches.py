"""The queue. Saving one photo is a batch of one, so the page writes what the command line would."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from metol.batch.recipe import FirstStep
from metol.batch.report import BatchProgress, Outcome, failure
from metol.batch.run import run_batch
from metol.errors import ModelError, PhotoError, UsageError
from metol.imaging.raw.detect import is_raw
from metol.store.package import Package, revision
from metol.store.settings import Settings
from metol.tasks.presets import Preset
from metol.tasks.registry import TASKS
from metol.web.answers import as_json
from metol.web.folder import Folder, Outside
from metol.web.jobs import BackgroundJob, until_stopped
from metol.web.state import AppState, TheState

router = APIRouter()

_LATEST_RESULTS = 5
_SHARED_OPTIONS = ("format", "quality", "prefer_raw", "min_iso", "min_rating")


class Order(BaseModel, extra="allow"):
    """The extra fields are those of a preset."""

    photos: list[str] = Field(min_length=1)
    subfolder: str = ""
    """Within the opened folder. Without one, each result goes beside its source."""


@router.post("/batches")
def start(state: TheState, order: Order) -> Response:
    _output(state.folder, order.subfolder)
    paths = list(map(state.folder.locate, order.photos))
    recipe, settings = Preset.of({"task": TASKS[0].name} | (order.model_extra or {})), state.settings()
    kinds = sorted(set(map(is_raw, paths)))
    tasks = dict.fromkeys(step.for_source(raw) for step in recipe.steps for raw in kinds)
    packages = {task.name: state.package(recipe.models.get(task.name), task, settings) for task in tasks}
    ids = {task: package.manifest.id for task, package in packages.items()}
    models = [(package, revision(package.path)) for package in packages.values()]
    batch = _Batch(state, order.photos, order.subfolder, recipe, replace(settings, active=ids), models)
    shown = recipe.as_dict() | {"subfolder": order.subfolder}
    if not recipe.task.map_bits:
        state.remember_recipe(shown)
    names = [package.manifest.name for package in packages.values()]
    facts = {"recipe": shown, "model_names": names, "total": len(paths), "first": paths[0].name}
    job = BackgroundJob(batch.run, batch, ids.values(), first_id=order.photos[0], **facts)
    return as_json({"id": state.batches.add(job)})


@router.post("/batches/{job_id}/resume")
def resume(state: TheState, job_id: str) -> Response:
    return as_json({"id": state.batches.add_again(job_id)})


@router.get("/jobs")
def list_jobs(state: TheState) -> Response:
    return as_json({"batches": state.batches.as_dicts(), "downloads": state.downloads.as_dicts()})


@router.post("/jobs/{job_id}/cancel")
def cancel(state: TheState, job_id: str) -> Response:
    state.batches.cancel(job_id)
    state.downloads.cancel(job_id)
    return as_json({})


@router.post("/batches/clear")
def clear(state: TheState) -> Response:
    state.batches.clear_finished()
    return as_json({})


def _output(folder: Folder, subfolder: str) -> str | None:
    if subfolder.startswith("~"):
        raise UsageError(f"{subfolder}: results stay within the opened folder, so give a name such as clean")
    # The slash makes it a folder, whatever its name looks like.
    return f"{folder.locate(quote(subfolder, errors='replace'))}/" if subfolder else None


@dataclass(frozen=True)
class _Batch:
    """All that decides a batch's results, as it was when the batch was queued."""

    state: AppState
    photos: list[str]
    subfolder: str
    recipe: Preset
    settings: Settings
    models: list[tuple[Package, str]]
    """Each with its revision."""

    def run(self, job: BackgroundJob) -> None:
        self.state.settings().require_enabled()
        for package, queued in self.models:
            if not package.path.exists() or revision(package.path) != queued:
                raise ModelError(f"{package.manifest.name} has been changed or removed since this batch was queued")
        tally, recipe, folder = _Tally(self.state.folder, job), self.recipe, self.state.folder
        if not (paths := self._checked_paths(job, tally)):
            return
        *first, options = map(recipe.options, recipe.steps)
        run_batch(
            recipe.task,
            options,
            paths,
            _output(folder, self.subfolder),
            first=FirstStep(first[0]) if first else None,
            settings=self.settings,
            picked_from=folder.root,
            progress=tally,
            **{name: recipe.values[name] for name in _SHARED_OPTIONS if name in recipe.values},
        )

    def _checked_paths(self, job: BackgroundJob, tally: "_Tally") -> list[Path]:
        """They are checked again, since the job may have waited for long."""
        folder, paths = self.state.folder, []
        output = _output(folder, self.subfolder)
        for photo in self.photos:
            job.stop_if_cancelled()
            with tally.noting_failure(Path(unquote(photo, errors="surrogateescape"))):
                path = folder.photo(photo)
                if output:  # Its subfolders mirror the photos', and may be links too.
                    folder.locate(folder.id_of(Path(output) / path.parent.relative_to(folder.root)))
                paths.append(path)
        if len(paths) == 1:
            # A batch of one decodes in this process, so a helper has to survive the file first.
            only = paths.pop()
            with tally.noting_failure(only):
                until_stopped(lambda: self.state.reader.open(only), job.stop_if_cancelled)
                paths.append(only)
        return paths


class _Tally:
    """Counts a batch's outcomes and reports them, with its progress, to its job."""

    def __init__(self, folder: Folder, job: BackgroundJob) -> None:
        self._folder, self._job = folder, job
        self._counts: Counter[str] = Counter()
        self._results: list[str] = []
        self._problems: list[dict[str, Any]] = []

    def __call__(self, progress: BatchProgress) -> None:
        current = progress.current and progress.current.name
        self._job.report(
            share=progress.share, seconds_left=progress.seconds_left, current=current, provider=progress.provider
        )
        self._job.report(compiling=progress.compiling)
        # A result that was being written when the user cancelled still has to be counted.
        if progress.outcome is None or progress.outcome.status != "done":
            self._job.stop_if_cancelled()
        if progress.outcome:
            self._add(progress.outcome)

    @contextmanager
    def noting_failure(self, source: Path) -> Iterator[None]:
        try:
            yield
        except (PhotoError, Outside, OSError, MemoryError) as error:
            self._add(failure(source, error))

    def _add(self, outcome: Outcome) -> None:
        self._counts[outcome.status] += 1
        if outcome.status == "done" and outcome.target:
            self._results.append(self._shown(outcome.target))
        else:
            self._problems.append({"status": outcome.status, "reason": self._folder.shorten(outcome.reason)})
        self._problems += [{"status": "warning", "reason": self._folder.shorten(text)} for text in outcome.warnings]
        self._job.report(
            counts=dict(self._counts), results=self._results[-_LATEST_RESULTS:], problems=list(self._problems)
        )

    def _shown(self, path: Path) -> str:
        return str(path.relative_to(self._folder.root))
