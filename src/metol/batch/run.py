"""Runs a task on files. One photo and a whole shoot take the same path."""

import logging
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from metol.base.cancellation import on_cancel
from metol.base.files import expand_home, user_path
from metol.batch.finding import Source, destination, find_sources
from metol.batch.leftovers import remove_leftovers
from metol.batch.planning import BatchPlanner
from metol.batch.recipe import FirstStep
from metol.batch.report import BatchReport, Outcome, Tracker
from metol.batch.request import Request
from metol.batch.workers.isolation import Caller
from metol.batch.workers.local import run_locally
from metol.errors import PhotoError, UsageError
from metol.imaging.target import Place
from metol.pipeline.blending import Mask
from metol.runtime.delegates.watchdog import while_compiling
from metol.store.resolve import Model
from metol.store.settings import Settings, load_settings
from metol.tasks.denoise.spec import DENOISE, DenoiseOptions
from metol.tasks.depth.spec import DEPTH, DepthOptions
from metol.tasks.spec import TaskOptions, TaskSpec
from metol.tasks.subject.spec import SKY, SUBJECT, SubjectOptions
from metol.tasks.upscale.spec import UPSCALE, UpscaleOptions


def denoise_files(
    inputs: Place | Iterable[Place],
    output: Place | None = None,
    *,
    strength: float = 100,
    detail: float = 0,
    grain: float = 0,
    noise_factor: float = 1,
    sigma: float | None = None,
    mask: Mask | None = None,
    protect_subject: float | None = None,
    subject_model: Model = None,
    compress: bool = True,
    **options: Any,
) -> BatchReport:
    """Do what `metol denoise` does: raws become DNGs, and other photos TIFFs unless `format` says otherwise.

    A photo that fails is an outcome in the report, and the rest go on. A fault that concerns all of them, such as a
    wrong option or a broken model, is raised.

    Args:
        inputs: Files and folders.
        output: A folder or, for one photo, a file. None puts each result beside its source.
        strength, detail, grain, noise_factor, sigma, mask, protect_subject, subject_model: As for `denoise`.
        compress: Whether DNGs are compressed, which loses nothing.
        **options: The command's other options: `model`, `provider`, `threads`, `precision`, `crop`, `compare`,
            `format`, `bit_depth`, `quality`, `max_megapixels`, `assume_profile`, `assume_camera`, `recursive`,
            `overwrite`, `min_iso`, `min_rating`, `only`, `prefer_raw`, `dry_run` and `cluster`. Also `progress`, a
            function that is called with a `BatchProgress` on the calling thread, and that may raise `Cancelled` to stop
            the batch.
            `edits=False` is `--no-edits`.
    """
    denoising = DenoiseOptions(strength, detail, grain, noise_factor, sigma, mask, protect_subject, subject_model)
    return run_batch(DENOISE, denoising, inputs, output, compress, **options)


def upscale_files(
    inputs: Place | Iterable[Place],
    output: Place | None = None,
    *,
    scale: int | None = None,
    size: str | int | tuple[int, int] | None = None,
    dpi: float | None = None,
    sharpen: float = 0,
    denoise: bool = False,
    denoise_model: Model = None,
    **options: Any,
) -> BatchReport:
    """Do what `metol upscale` does. The named keywords are as for `upscale`, and the rest as for `denoise_files`."""
    given = {name: options.pop(name) for name in DenoiseOptions.described() if name in options}
    denoising = UPSCALE.first_options(denoise, denoise_model, given)
    first = FirstStep(denoising, denoise_model) if denoising else None
    return run_batch(UPSCALE, UpscaleOptions(scale, size, dpi, sharpen), inputs, output, first=first, **options)


def mask_files(
    inputs: Place | Iterable[Place],
    output: Place | None = None,
    *,
    sky: bool = False,
    edges: str = "smooth",
    threshold: float | None = None,
    feather: float = 0,
    invert: bool = False,
    for_darktable: bool = False,
    **options: Any,
) -> BatchReport:
    """Do what `metol mask --subject` does, or with `sky` what `--sky` does. A doubt is among a photo's warnings.

    The named keywords are as for `Selection.save`, and the rest as for `denoise_files`.
    """
    masking = SubjectOptions(edges, threshold, feather, invert, for_darktable)
    return run_batch(SKY if sky else SUBJECT, masking, inputs, output, **options)


def depth_files(
    inputs: Place | Iterable[Place],
    output: Place | None = None,
    *,
    range: Sequence[float] | None = None,
    **options: Any,
) -> BatchReport:
    """Do what `metol depth` does. `range` is as for `depth`, and the rest as for `denoise_files`."""
    return run_batch(DEPTH, DepthOptions(range), inputs, output, **options)


def run_batch(
    task: TaskSpec,
    options: TaskOptions,
    inputs: Place | Iterable[Place],
    output: Place | None = None,
    compress: bool = True,
    first: FirstStep | None = None,
    settings: Settings | None = None,
    picked_from: Path | None = None,
    **shared: Any,
) -> BatchReport:
    """Run any task. `shared` are the fields of `Request`, and `settings` stand in for the stored ones.

    Files that were `picked_from` a folder count as found in it: results among them are passed over, and their
    subfolders are mirrored under `output`.
    """
    started, request = time.perf_counter(), Request(**shared)
    paths = list(map(user_path, [inputs] if isinstance(inputs, str | os.PathLike) else inputs))
    if not paths:
        raise UsageError("no photos were given")
    if output is None and len(paths) == 2 and not os.path.lexists(paths[1]):
        logging.getLogger("metol").warning("%s counts as an input; -o names the result", paths[1])
    target, folder = destination(output, paths)
    recipe = request.recipe(task, options, target, compress, first)
    found = find_sources(paths, folder, recursive=request.recursive)
    if picked_from:
        found = [_as_found_in(picked_from, source, folder) for source in found]
    tracker = Tracker(request.progress, remote=bool(request.cluster))
    for source in found:
        if source.passed_over:
            tracker.record(Outcome(source.path, "skipped", reason=f"{source.path}: {source.passed_over}"))
    if not (sources := [source for source in found if not source.passed_over]):
        hint = "" if request.recursive else "; --recursive looks in subfolders too"
        raise PhotoError(f"{', '.join(map(str, paths))}: no photos there{hint}")
    values = [*vars(options).values(), *(vars(first.options).values() if first else ())]
    other_inputs = [expand_home(value) for value in values if isinstance(value, str | os.PathLike)]
    other_inputs += [source.path for source in found if source.passed_over]
    target_folders = [source.target_folder for source in sources]
    settings = settings or load_settings(request.provider, request.threads, request.precision)
    with (
        closing(Caller(isolated=len(sources) > 1)) as reader,
        on_cancel(reader.close),
        while_compiling(partial(tracker.notify, compiling=True)),
    ):
        planner = BatchPlanner(request, settings, reader, tracker)
        recipe, jobs = planner.plan(recipe, sources, target, other_inputs, first.model if first else None)
        if request.dry_run:
            for job in jobs:
                tracker.record(Outcome(job.source, "planned", job.target.path))
        else:
            remove_leftovers(target_folders)
            if jobs and request.cluster:
                from metol.batch.workers.cluster import run_on_cluster

                reader.close()
                run_on_cluster(request.cluster, request, recipe, jobs, tracker)
            elif jobs:
                run_locally(recipe, settings, jobs, reader, tracker)
            remove_leftovers(target_folders)  # A worker may have died meanwhile.
    outcomes = tuple(tracker.outcomes[source.path] for source in found if source.path in tracker.outcomes)
    return BatchReport(outcomes, tracker.provider, time.perf_counter() - started)


def _as_found_in(root: Path, source: Source, output: Path | None) -> Source:
    beside = source.path.parent
    return Source(source.path, output / beside.relative_to(root) if output else beside, named=False)
