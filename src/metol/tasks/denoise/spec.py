"""Describes the tasks `denoise` and `rawdenoise`."""

import hashlib
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from metol.errors import UsageError
from metol.store.contracts import ImageGraph, ModelContract
from metol.store.package import Package
from metol.store.resolve import Model
from metol.store.settings import Settings
from metol.tasks.spec import TaskOptions, TaskSpec, option
from metol.tasks.subject.spec import SUBJECT

if TYPE_CHECKING:
    from metol.pipeline.network import LoadedModel

_HELP = """Remove noise from photos and raw files.

INPUT is a file or a folder. photo.jpg gives photo_denoise.tif, and a raw gives a DNG. Running the same command again
does only what is not done yet.

\b
Examples:
  metol denoise photo.jpg
  metol denoise photo.jpg --crop 400,200,480,360 --compare trial.png
  metol denoise wedding/ -o clean/ --min-iso 1600
"""


@dataclass(frozen=True)
class DenoiseOptions(TaskOptions):
    strength: float = option(100, "Blends from the source, at 0, to the result.", most=100, label="Strength")
    detail: float = option(0, "Give back this much of the lost texture.", most=100, label="Keep detail", for_raws=False)
    grain: float = option(
        0, "Leave this much of the brightness noise, and none of the colour noise.", most=100, label="Grain"
    )
    noise_factor: float = option(
        1,
        "Multiply the measured noise level: under 1 keeps more, over 1 smooths more.",
        most=10,
        metavar="F",
        label="Noise factor",
        unit="×",
    )
    sigma: float | None = option(
        None, "The noise level of a developed photo.  [default: measured]", most=255, for_raws=False
    )
    mask: Any = option(None, "Denoise only where this grey picture is white.")
    protect_subject: float | None = option(
        None, "Find each photo's main subject, and denoise it only this much.", most=100
    )
    subject_model: Any = option(
        None, "What finds the subject.  [default: as for `metol mask --subject`]", metavar="ID|PATH"
    )
    """A `SubjectModel`, or what names one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.subject_model is not None and self.protect_subject is None:
            raise UsageError("--subject-model has an effect only with --protect-subject")

    def detached(self) -> Self:
        found = self.subject_model
        return replace(self, subject_model=replace(found, package=found.package.detached())) if found else self


@dataclass(frozen=True)
class SubjectModel:
    package: Package
    digest: str

    @classmethod
    def of(cls, named: "SubjectModel | Model", settings: Settings) -> "SubjectModel":
        if isinstance(named, SubjectModel):
            return named
        package = SUBJECT.resolve(named, settings)
        return cls(package, package.digest()[:16])


def _record(options: DenoiseOptions, raw: bool = False) -> dict[str, object]:
    return {
        "Strength": f"{options.strength:g}",
        "Grain": options.grain and f"{options.grain:g}",
        "NoiseFactor": options.noise_factor != 1 and f"{options.noise_factor:g}",
        "Detail": not raw and f"{options.detail:g}",
        "Sigma": not raw and options.sigma is not None and f"{options.sigma:g}",
        "Mask": options.mask is not None and hashlib.sha256(options.mask.tobytes()).hexdigest()[:16],
        "ProtectSubject": options.protect_subject is not None and f"{options.protect_subject:g}",
        "SubjectModel": (found := options.subject_model) and f"{found.package.manifest.id} {found.digest}",
    }


def _with_files_read(options: DenoiseOptions, model: "LoadedModel") -> DenoiseOptions:
    from metol.pipeline.blending import mask_plane

    if options.protect_subject is not None:
        options = replace(options, subject_model=SubjectModel.of(options.subject_model, model.settings))
    return options if options.mask is None else replace(options, mask=mask_plane(options.mask))


RAW_DENOISE = TaskSpec(
    name="rawdenoise",
    title="Raw denoise",
    contract=ModelContract({"model_bayer": ImageGraph(channels=4, scale=2), "model_linear": ImageGraph()}),
    stage="metol.tasks.denoise.raw.denoiser:RawDenoiser",
    options=DenoiseOptions,
    suffix="_raw-denoise",
    record=partial(_record, raw=True),
    done="Denoised",
)
DENOISE = TaskSpec(
    name="denoise",
    title="Denoise",
    contract=ModelContract({"model": ImageGraph()}),
    stage="metol.tasks.denoise.denoiser:Denoiser",
    options=DenoiseOptions,
    suffix="_denoise",
    help=_HELP,
    record=_record,
    complete=_with_files_read,
    raw=RAW_DENOISE,
    doing="Denoising",
    done="Denoised",
)
