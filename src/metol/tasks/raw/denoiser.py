"""Denoises raw photos into raw photos."""

import os
from dataclasses import replace
from itertools import chain, count
from numbers import Real
from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray

from metol.errors import PhotoError, UsageError
from metol.imaging.raw.demosaic import demosaiced, lower_black
from metol.imaging.raw.dng import write_dng
from metol.imaging.raw.mark import ALREADY_DENOISED
from metol.imaging.raw.photo import RawPhoto
from metol.imaging.raw.reading import read_raw
from metol.store.resolve import resolve_model
from metol.tasks.bands import Rows, bands
from metol.tasks.network import Network, open_network
from metol.tasks.progress import Progress, part_of
from metol.tasks.raw.contract import BAYER_STEM, LINEAR_STEM, Contract, read_contract, require_fit
from metol.tasks.raw.feeds import BayerFeed, LinearFeed
from metol.tasks.raw.result import GainMatchedResult, Result
from metol.tasks.restorer import Model

OUTPUT_SUFFIX = "_raw-denoise.dng"

_OVERLAP = 32
# darktable's fixed-size models get the border that it gives them. For others this much hides the frame's edge.
_SLIM_BORDER = 8
_DEMOSAIC_SHARE = 0.4


class RawDenoiser:
    """Loads each of a package's graphs when the first raw needs it, and keeps it for the rest."""

    def __init__(
        self, model: Model = None, *, provider: str | None = None, threads: int | None = None, strength: float = 100
    ) -> None:
        self.strength = strength
        self._share()
        self.package = resolve_model(model, "rawdenoise")
        self._provider, self._threads = provider, threads
        self._networks: dict[str, Network] = {}

    @property
    def provider(self) -> str:
        stem = next(iter(self._networks), BAYER_STEM if self.package.has(BAYER_STEM) else LINEAR_STEM)
        return self._network(stem).provider

    def process(self, raw: RawPhoto, progress: Progress | None = None, mask: NDArray[Any] | None = None) -> RawPhoto:
        """A Bayer mosaic stays one. Any other raw comes back linear. `mask` has the displayed size."""
        if raw.denoised:
            raise PhotoError(f"{raw.name}: {ALREADY_DENOISED}")
        share = self._share()
        stem = _stem_for(raw)
        contract, network = read_contract(self.package, stem), self._network(stem)
        require_fit(network.geometry, self.package, stem)
        if raw.is_bayer or raw.pattern is None:
            raw = _denoised(raw, network, contract, share, mask, progress)
        else:
            raw = demosaiced(raw, part_of(progress, 0, _DEMOSAIC_SHARE))
            raw = lower_black(_denoised(raw, network, contract, share, mask, part_of(progress, _DEMOSAIC_SHARE, 1)))
        return replace(raw, denoised=True, record=self._record())

    def treats_excerpts_alike(self, raw: RawPhoto) -> bool:
        """Whether an excerpt's result is that part of the whole result. A gain from the frame's mean spoils that."""
        stem = _stem_for(raw)
        contract = read_contract(self.package, stem)
        uses_mean = contract.matches_gain or (stem == LINEAR_STEM and contract.target_mean is not None)
        return self._network(stem).geometry.local and not uses_mean

    def close(self) -> None:
        while self._networks:
            self._networks.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _share(self) -> float:
        if not isinstance(self.strength, Real) or not 0 <= self.strength <= 100:
            raise UsageError(f"strength must be a number from 0 to 100, not {self.strength!r}")
        return float(self.strength) / 100

    def _network(self, stem: str) -> Network:
        if stem not in self._networks:
            self._networks[stem] = open_network(self.package, stem, provider=self._provider, threads=self._threads)
        return self._networks[stem]

    def _record(self) -> dict[str, str]:
        manifest = self.package.manifest
        return {
            "Task": "rawdenoise",
            "Model": manifest.id,
            "ModelVersion": manifest.version,
            "Strength": f"{self.strength:g}",
        }


def _stem_for(raw: RawPhoto) -> str:
    return BAYER_STEM if raw.is_bayer else LINEAR_STEM


def _denoised(
    raw: RawPhoto,
    network: Network,
    contract: Contract,
    share: float,
    mask: NDArray[Any] | None,
    progress: Progress | None,
) -> RawPhoto:
    if share == 0:
        if progress:
            progress(1.0)
        return raw
    border = _OVERLAP if network.geometry.fixed_size else _SLIM_BORDER
    feed = BayerFeed(raw, contract, border) if raw.is_bayer else LinearFeed(raw, contract, border)
    result = (GainMatchedResult if contract.matches_gain else Result)(raw, share, mask)

    def sink(top: int, output: Rows) -> None:
        for start, stop in bands(0, len(output), feed.width):
            result.store(*feed.sensor_values(top + start, output[start:stop]))

    network.apply(feed.height, feed.width, feed.source, sink, overlap=_OVERLAP, progress=progress)
    result.finish()
    return replace(raw, pixels=result.pixels)


def denoise_raw(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str] | None = None,
    *,
    model: Model = None,
    provider: str | None = None,
    threads: int | None = None,
    strength: float = 100,
    compress: bool = True,
    progress: Progress | None = None,
) -> Path:
    """Denoise a raw file into a DNG, and return the DNG's path.

    `target` is a `.dng` file, which is replaced if it exists, or a folder. In a folder, by default the source's, the
    result is `<stem>_raw-denoise.dng`, numbered if that name is taken.
    """
    source = Path(source)
    path = _target_path(source, source.parent if target is None else Path(target))
    with RawDenoiser(model, provider=provider, threads=threads, strength=strength) as denoiser:
        raw = denoiser.process(read_raw(source), progress)
    write_dng(path, raw, compress=compress, threads=threads)
    return path


def _target_path(source: Path, target: Path) -> Path:
    if target.is_dir():
        name = Path(source.stem + OUTPUT_SUFFIX)
        names = chain([name], (name.with_stem(f"{name.stem}_{number}") for number in count(1)))
        return next(target / name for name in names if not os.path.lexists(target / name))
    if target.suffix.lower() != ".dng":
        raise UsageError(f"{target}: a denoised raw goes to a .dng file or to a folder that exists")
    if target.exists() and source.exists() and target.samefile(source):
        raise UsageError(f"{target}: the result may not replace its source")
    return target
