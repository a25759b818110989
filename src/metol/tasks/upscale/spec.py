"""Describes the task `upscale`."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from metol.errors import UsageError
from metol.store.contracts import ImageGraph, ModelContract
from metol.tasks.denoise.spec import DENOISE
from metol.tasks.spec import TaskOptions, TaskSpec, option
from metol.tasks.upscale.size import DEFAULT_DPI, DeliverySize

if TYPE_CHECKING:
    from metol.pipeline.network import LoadedModel

SCALES = (2, 4)
_HELP = """Enlarge photos and raw files, or bring them to a size.

INPUT is a file or a folder. photo.jpg gives photo_upscale-2x.tif. A denoised result is taken in place of its source.
Running the same command again does only what is not done yet.

\b
Examples:
  metol upscale photo.jpg
  metol upscale photo.jpg --scale 4 -o print.tif
  metol upscale photo.jpg --denoise --size 4x6in --sharpen 40 --format same
"""


@dataclass(frozen=True)
class UpscaleOptions(TaskOptions):
    scale: int | None = option(
        None, "How many times as wide.  [default: 2, if the model has it]", choices=SCALES, label="Scale", unit="×"
    )
    size: Any = option(
        None,
        "In place of a scale: the long side, as 4000, or a box that fits either way up, as 3840x2160, 8x10in, 20x30cm.",
        metavar="SIZE",
        label="Size",
    )
    """A `DeliverySize`, or what it can parse."""
    dpi: float | None = option(
        None,
        f"Pixels per inch, written into the file.  [default: {DEFAULT_DPI} for a size on paper, else the source's]",
        least=1,
        most=9600,
        metavar="N",
        label="Pixels per inch",
        unit="",
    )
    sharpen: float = option(0, "Sharpen the result, without halos or colour fringes.", most=100, label="Sharpen")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size is None:
            return
        if self.scale:
            raise UsageError("give a scale or a size, not both; a size picks the model's scale itself")
        object.__setattr__(self, "size", DeliverySize.parse(self.size))
        self.size.box(self.dpi)

    @property
    def resolution(self) -> float | None:
        return self.dpi or (DEFAULT_DPI if self.size and self.size.unit else None)

    @property
    def extent(self) -> str:
        """For a result's name."""
        return str(self.size or f"{self.scale}x")


def offered_scales(model: "LoadedModel") -> list[int]:
    """From the least up. Only its graph can tell for a bare file. A model with none fails when it is opened."""
    offered = [scale for scale in SCALES if model.package.has(f"model_x{scale}")]
    if model.package.form == "bare":
        offered = [scale for scale in SCALES if scale == model.network("model").geometry.scale]
    return offered or [SCALES[0]]


def _with_scale(options: UpscaleOptions, model: "LoadedModel") -> UpscaleOptions:
    return options if options.size else replace(options, scale=int(options.scale or offered_scales(model)[0]))


def _record(options: UpscaleOptions) -> dict[str, object]:
    numbers = {"Dpi": options.resolution, "Sharpen": options.sharpen}
    return {"Scale": options.scale, "Size": options.size} | {key: f"{n:g}" for key, n in numbers.items() if n}


UPSCALE = TaskSpec(
    name="upscale",
    title="Upscale",
    contract=ModelContract({"model_x2": ImageGraph(scale=2), "model_x4": ImageGraph(scale=4, usual_tile=256)}),
    stage="metol.tasks.upscale.upscaler:Upscaler",
    options=UpscaleOptions,
    suffix="_upscale-{0.extent}",
    help=_HELP,
    record=_record,
    complete=_with_scale,
    follows=DENOISE,
    doing="Enlarging",
    done="Upscaled",
)
