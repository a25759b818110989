"""The pipeline of one photo: read, process and write. Every worker runs it."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from metol.base.permissions import make_folder
from metol.base.progress import Progress, part_of
from metol.base.side_work import side_work
from metol.batch.checksums import BLANK, fill_in_checksum
from metol.batch.filters import has_stamp
from metol.batch.recipe import Job, Recipe
from metol.batch.report import Outcome, failure, gathering_warnings, with_warnings
from metol.batch.stamps import Stamp
from metol.batch.workers.isolation import Caller
from metol.batch.workers.loading import Loaded, load, load_result, read_ahead
from metol.batch.workers.maps import process_map, replay_map
from metol.batch.workers.refreshing import keep_compressed_picture, replay
from metol.errors import Cancelled, PhotoError
from metol.imaging.output import OutputFormat
from metol.imaging.photo import Photo
from metol.imaging.writing import open_writer, write_photo
from metol.pipeline.chain import Series, StageChain
from metol.pipeline.network import LoadedModel
from metol.pipeline.stage import MapStage, RawStage, Stage
from metol.store.settings import Settings

if TYPE_CHECKING:
    from metol.imaging.edits.carrying import Edits
    from metol.imaging.raw.photo import RawPhoto

_RAW_STEP_SHARE = 0.3

Write = Callable[[], Outcome]
"""The last step for a photo. It needs no model, so another thread may run it, and it reports rather than raises."""


def read(reader: Caller, job: Job, recipe: Recipe) -> Loaded | Outcome:
    """Decode a photo, or say why that failed."""
    with gathering_warnings() as warnings:
        try:
            first = recipe.without_first(job.skips_first).first
            develop, assumed = not (first or recipe).task.raw, recipe.assumed_profile
            reading = recipe.max_pixels, assumed, recipe.edits, recipe.carries_edits(job.raw), recipe.assumed_camera
            if job.raw:
                reader.call(read_ahead, job.source)
            with side_work() if job.raw else nullcontext():
                loaded = reader.call(load, job.source, job.raw, develop, job.recipe_digest, *reading)
            if job.refreshes:
                earlier, record = reader.call(load_result, job.target.path)
                loaded = replace(loaded, earlier=earlier, earlier_record=record)
        except Cancelled:
            raise
        except Exception as error:
            return with_warnings(failure(job.source, error), warnings)
    return replace(loaded, warnings=tuple(warnings))


class PhotoPipeline:
    """Holds a recipe's models, each loaded once, and processes one photo at a time."""

    def __init__(self, recipe: Recipe, settings: Settings) -> None:
        self._recipe, self._settings = recipe, settings
        self._models = ExitStack()
        self._stages: dict[str, Stage | RawStage | MapStage] = {}
        self._last_used: Stage | RawStage | MapStage | None = None

    @property
    def provider(self) -> str | None:
        return self._last_used.provider if self._last_used else None

    def load(self, jobs: Iterable[Job]) -> str | None:
        """Load what these jobs need, so that a bad model is one error, not one for each photo. Return the provider."""
        # Raws come last: their model opens a graph only when it is asked for its provider.
        for raw, skips_first in sorted({(job.raw, job.skips_first) for job in jobs if not job.refreshes}):
            if first := self._recipe.without_first(skips_first).first:
                self._stage_for(first, raw)
            self._stage_for(self._recipe, raw)
        return self.provider

    def close(self) -> None:
        self._models.close()

    def process(self, job: Job, loaded: Loaded | Outcome, progress: Progress) -> Write:
        """Run the network. Only a request to stop is raised; any failure is left for the last step to report."""
        if isinstance(loaded, Outcome):
            return lambda: loaded
        with gathering_warnings() as warnings:
            write = self._process(job, loaded, progress)
        return partial(_reporting_warnings, write, [*loaded.warnings, *warnings])

    def _process(self, job: Job, loaded: Loaded, progress: Progress) -> Write:
        started, picture, recipe = time.perf_counter(), loaded.picture, self._recipe.without_first(job.skips_first)
        record = recipe.stored_record(job.raw, loaded.stamp) | _record_of_source(loaded)
        try:
            shown = _developed(picture) if recipe.first and (loaded.earlier or job.comparison) else picture
            repeat = replay_map if recipe.task.map_bits else replay
            replaying = loaded.earlier and repeat(shown, loaded.earlier, loaded.earlier_record, recipe.crop)
            job = _guarded(replace(job, refreshes=bool(replaying)), loaded.stamp)
            first = self._stage_for(recipe.first, job.raw) if recipe.first and not replaying else None
            stage = replaying or self._stage_for(recipe, job.raw)
            if isinstance(stage, MapStage):
                _make_folders(job)
                finish = process_map(job, recipe, stage, _developed(picture), record, progress)
            elif isinstance(first, RawStage):
                assert isinstance(stage, Stage) and not isinstance(picture, Photo)
                photo = _developed(first.process(picture, part_of(progress, 0, _RAW_STEP_SHARE)))
                rest = part_of(progress, _RAW_STEP_SHARE, 1)
                finish = self._process_photo(job, stage, photo, record, rest, shown)
            elif isinstance(stage, Stage) and isinstance(shown, Photo):
                assert not isinstance(first, MapStage)
                finish = self._process_photo(
                    job, Series([first, stage]) if first else stage, shown, record, progress, shown
                )
            else:
                assert isinstance(stage, RawStage) and not isinstance(picture, Photo)
                finish = self._process_raw(job, stage, picture, loaded.edits, record, progress)
        except Cancelled:
            raise
        except Exception as error:
            failed = failure(job.source, error)
            return lambda: failed
        if doubt := (first or stage).doubt:
            logging.getLogger("metol").warning("%s: %s", job.source, doubt)
        seconds = {"read": loaded.seconds, "process": time.perf_counter() - started}
        return partial(_write, job, finish, seconds, (first or stage).noise)

    def _stage_for(self, recipe: Recipe, raw: bool) -> Stage | RawStage | MapStage:
        task = recipe.task.for_source(raw)
        if task.name not in self._stages:
            model = self._models.enter_context(closing(LoadedModel(recipe.package_for(raw), self._settings)))
            self._stages[task.name] = task.open(model, recipe.options)
        self._last_used = self._stages[task.name]
        return self._last_used

    def _process_photo(
        self,
        job: Job,
        stage: Stage,
        photo: Photo,
        record: dict[str, str],
        progress: Progress | None,
        before: "Photo | RawPhoto",
    ) -> Callable[[], None]:
        """The rows go to disk as they come, which leaves only the end of the file to be written.

        `before` is what a comparison holds against the result.
        """
        if (output := self._recipe.format_of(job.source, job.raw, photo)) is None:
            raise PhotoError(f"{job.source}: is not a raw file, so it cannot become a DNG")
        crop = self._recipe.crop
        chain, comparison = StageChain([stage], photo, crop), None
        if job.comparison:
            from metol.imaging.comparison import Comparison

            before = _developed(before)
            comparison = Comparison(before.crop(*crop) if crop else before, chain.size)
        _make_folders(job)
        with ExitStack() as stack, closing(chain.bands(progress)) as bands:
            writer = stack.enter_context(open_writer(job.target, chain.part, output, size=chain.size, record=record))
            for top, rows in bands:
                if comparison:
                    comparison.add(top, rows)
                writer.write(rows)
            unfinished = stack.pop_all()

        def finish() -> None:
            with unfinished:
                if comparison and job.comparison:
                    comparison.write(job.comparison)

        return finish

    def _process_raw(
        self,
        job: Job,
        stage: RawStage,
        raw: "RawPhoto",
        edits: "Edits | None",
        record: dict[str, str],
        progress: Progress,
    ) -> Callable[[], None]:
        from metol.imaging.comparison import shown_region, write_comparison
        from metol.imaging.edits.carrying import write_sidecars
        from metol.imaging.raw.dng.writing import write_dng
        from metol.imaging.raw.rendering import preview, render

        recipe = self._recipe
        _make_folders(job)
        result = stage.process(raw, progress, recipe.crop)
        middle = shown_region(*result.displayed_size)
        before = (raw.excerpt(*recipe.crop) if recipe.crop else raw).excerpt(*middle) if job.comparison else None

        def finish() -> None:
            if before and job.comparison:
                write_comparison(job.comparison, Photo(preview(before)), Photo(preview(result.excerpt(*middle))))
            if isinstance(output := recipe.output_for(raw=True), OutputFormat):
                write_photo(job.target, render(result), output, record=record)
            else:
                write_dng(job.target, result, compress=recipe.compress, threads=self._settings.threads, record=record)
                if edits:
                    write_sidecars(edits, result, job.target.path, job.source)

        return finish


def _developed(picture: "Photo | RawPhoto") -> Photo:
    if isinstance(picture, Photo):
        return picture
    from metol.imaging.raw.rendering import render

    return render(picture)


def _record_of_source(loaded: Loaded) -> dict[str, str]:
    """What a later run needs to refresh the result."""
    turn = loaded.picture.orientation
    record = {"Sidecar": loaded.sidecar, "SourceOrientation": str(turn) if turn != 1 else "", "Checksum": BLANK}
    record["AssumedCamera"] = loaded.assumed_camera
    record["LowestSidecar"] = str(min(loaded.edits.versions, default="")) if loaded.edits else ""
    return {name: text for name, text in record.items() if text}


def _guarded(job: Job, stamp: Stamp) -> Job:
    """The job with targets that know their source."""

    def complete(written: Path) -> None:
        if job.refreshes:
            keep_compressed_picture(job.target.path, written)
        fill_in_checksum(written)

    sources = (*job.target.sources, job.source)
    # Another batch, or a worker that was then lost, may make this very result. A second copy would be clutter.
    target = replace(job.target, sources=sources, complete=complete, is_equal=partial(has_stamp, stamp=stamp))
    return replace(job, target=target, comparison=job.comparison and replace(job.comparison, sources=sources))


def _reporting_warnings(write: Write, earlier: list[str]) -> Outcome:
    with gathering_warnings() as warnings:
        outcome = write()
    return with_warnings(outcome, earlier + warnings)


def _write(
    job: Job, finish: Callable[[], None], seconds: dict[str, float], noise: Mapping[str, object] | None
) -> Outcome:
    started = time.perf_counter()
    try:
        finish()
    except Exception as error:
        return failure(job.source, error)
    seconds = seconds | {"write": time.perf_counter() - started}
    reason = f"{job.source}: its sidecar has changed, so the result's metadata was refreshed" if job.refreshes else ""
    return Outcome(job.source, "done", job.target.path, reason, seconds, noise)


def _make_folders(job: Job) -> None:
    for target in filter(None, (job.target, job.comparison)):
        make_folder(target.path.parent, job.source.parent)
