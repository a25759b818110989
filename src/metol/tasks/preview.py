"""Previews of a photo's regions, computed as a batch would compute the whole."""

import threading
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from cachetools import LRUCache

from metol.base.progress import Progress
from metol.imaging.photo import Floats, Photo, Region, Size, quantise, unit_values
from metol.imaging.picture import Content, Picture
from metol.imaging.raw.photo import RawPhoto
from metol.imaging.raw.rendering import render
from metol.pipeline.blending import blended
from metol.pipeline.chain import StageChain
from metol.pipeline.network import LoadedModel
from metol.pipeline.stage import MapStage, RawStage, Stage
from metol.store.package import Package
from metol.store.settings import Settings
from metol.tasks.denoise.spec import DenoiseOptions
from metol.tasks.model_cache import ModelCache
from metol.tasks.spec import TaskOptions, TaskSpec
from metol.tasks.upscale.spec import UpscaleOptions

_KEPT_BYTES = 512 << 20


@dataclass(frozen=True)
class PreviewStep:
    """A task for one kind of source, with its options and its model."""

    task: TaskSpec
    options: TaskOptions
    package: Package


@dataclass(frozen=True)
class Preview:
    result: Content
    provider: str
    exact: bool


def region_of(content: Content, region: Region) -> Content:
    return content.crop(*region) if isinstance(content, Photo) else content.excerpt(*region)


def delivery_size(options: TaskOptions, size: Size) -> Size | None:
    """The size of the whole result, if the options set one."""
    return options.size.fitted(size, options.dpi) if isinstance(options, UpscaleOptions) and options.size else None


class PreviewCache:
    """Computes one region at a time, from any thread."""

    def __init__(self) -> None:
        # By their place from the end of a chain, so that no more than two are loaded.
        self._models = defaultdict[int, ModelCache[LoadedModel]](lambda: ModelCache(LoadedModel))
        self._kept: LRUCache[Hashable, Preview] = LRUCache(_KEPT_BYTES, _cached_bytes)
        self._lock = threading.Lock()

    def prepare(self, steps: Sequence[PreviewStep], settings: Settings) -> str:
        """Load the models ahead of their first run, and return the provider."""
        with self._lock:
            return [step.task.open(model, step.options).provider for step, model, _ in self._load(steps, settings)][-1]

    def run(
        self, steps: Sequence[PreviewStep], settings: Settings, picture: Picture, region: Region, progress: Progress
    ) -> Preview:
        """`region` is in the source's pixels. The result covers it, rounded out to whole pixels of its own."""
        options = steps[-1].options
        if isinstance(options, DenoiseOptions) and options.strength < 100 and not picture.is_raw:
            # A raw is computed again: one step of rounding in a blend could turn the demosaicing of a pixel.
            full = replace(steps[-1], options=replace(options, strength=100))
            preview = self._computed([full], settings, picture, region, progress)
            return replace(preview, result=_weakened(picture.developed.crop(*region), preview.result, options.strength))
        if (size := delivery_size(options, picture.size)) is None:
            return self._computed(steps, settings, picture, region, progress)
        # Resampling reads whole rows, so the regions beside this one come at no further cost.
        (left, top, width, height), across = region, picture.size[0]
        picture.developed.crop(*region)
        preview = self._computed(steps, settings, picture, (0, top, across, height), progress)
        start, end = left * size[0] // across, -(-(left + width) * size[0] // across)
        assert isinstance(preview.result, Photo)
        return replace(preview, result=preview.result.crop(start, 0, end - start, preview.result.height))

    def plane(self, step: PreviewStep, settings: Settings, picture: Picture) -> Floats:
        """The whole result of a task that maps a photo. It is shared, and must not be changed."""
        with self._lock:
            ((_, model, key),) = self._load([step], settings)
            if (preview := self._kept.get((picture.version, key))) is None:
                stage = step.task.open(model, step.options)
                assert isinstance(stage, MapStage)
                preview = Preview(Photo(stage.map(picture.developed)[..., None]), stage.provider, exact=True)
                self._kept[picture.version, key] = preview
            return preview.result.pixels[..., 0]

    def close(self) -> None:
        """Free the models and the results. A later run loads what it needs."""
        with self._lock:
            for model in self._models.values():
                model.close()
            self._kept.clear()

    def _load(
        self, steps: Sequence[PreviewStep], settings: Settings
    ) -> list[tuple[PreviewStep, LoadedModel, Hashable]]:
        """Each step with its model, and a key that changes whenever its result would."""
        caches = [self._models[place] for place in range(len(steps), 0, -1)]
        return [
            (step, cache.get(step.package, settings), (step.task, step.options, cache.key))
            for step, cache in zip(steps, caches, strict=True)
        ]

    def _computed(
        self, steps: Sequence[PreviewStep], settings: Settings, picture: Picture, region: Region, progress: Progress
    ) -> Preview:
        with self._lock:
            loaded = self._load(steps, settings)
            if (preview := self._kept.get(key := (picture.version, region, *(key for *_, key in loaded)))) is None:
                progress(0)
                stages = [step.task.open(model, step.options) for step, model, _ in loaded]
                preview = self._kept[key] = self._compute(stages, loaded[0][2], picture, region, progress)
            return preview

    def _compute(
        self,
        stages: list[Stage | RawStage | MapStage],
        first_key: Hashable,
        picture: Picture,
        region: Region,
        progress: Progress,
    ) -> Preview:
        first, rest = stages[0], [stage for stage in stages if isinstance(stage, Stage)]
        if not isinstance(first, RawStage):
            source = picture.developed
        elif isinstance(raw := picture.content, RawPhoto) and not rest:
            return Preview(first.process(raw, progress, region), first.provider, first.is_exact)
        else:
            # What follows measures the whole denoised photo.
            assert isinstance(raw, RawPhoto)
            if (whole := self._kept.get(key := (picture.version, first_key))) is None:
                whole = self._kept[key] = Preview(render(first.process(raw, progress)), first.provider, exact=True)
            assert isinstance(whole.result, Photo)
            source = whole.result
        result = StageChain(rest, source, region).photo(progress)
        return Preview(result, rest[-1].provider, all(stage.is_exact for stage in rest))


def _weakened(source: Photo, result: Content, strength: float) -> Photo:
    assert isinstance(result, Photo)
    values = blended(source.pixels, unit_values(result.pixels), strength / 100)
    return replace(result, pixels=quantise(values, result.pixels.dtype))


def _cached_bytes(preview: Preview) -> int:
    # A raw that is denoised whole must fit beside the regions that are made from it.
    return min(preview.result.pixels.nbytes, _KEPT_BYTES // 2)
