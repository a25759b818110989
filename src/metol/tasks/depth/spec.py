"""Describes the task `depth`."""

from dataclasses import dataclass
from typing import Any

from metol.errors import UsageError
from metol.store.contracts import ModelContract
from metol.store.package import Package
from metol.tasks.spec import TaskOptions, TaskSpec, option

_HELP = """Write a depth map, in which near is bright.

INPUT is a file or a folder. photo.jpg gives photo_depth.png, or with --range photo_depth-mask.png. Metol comes with no
depth model; it takes Depth Anything V2's ONNX file as it is.

\b
Examples:
  metol depth photo.jpg --model depth_anything_v2.onnx
  metol depth wedding/ -o far/ --model depth_anything_v2.onnx --range 0.6,1
"""


@dataclass(frozen=True)
class DepthOptions(TaskOptions):
    range: Any = option(
        None,
        "Write a soft mask of these distances instead: 0 is the nearest, and 1 the farthest.",
        metavar="A,B",
        label="Distances",
    )

    def __post_init__(self) -> None:
        if self.range is None:
            return
        try:
            near, far = sorted(map(float, self.range.split(",") if isinstance(self.range, str) else self.range))
        except (TypeError, ValueError):
            near = far = 0
        if not 0 <= near < far <= 1:
            raise UsageError(f"range must be two different distances from 0 to 1, such as 0,0.3, not {self.range!r}")
        object.__setattr__(self, "range", (near, far))

    @property
    def product(self) -> str:
        """For a result's name."""
        return "depth-mask" if self.range else "depth"


def _check(package: Package) -> None:
    from metol.tasks.maps.contract import DEPTH_FORMAT, check_package

    check_package(package, DEPTH_FORMAT)


DEPTH = TaskSpec(
    name="depth",
    title="Depth",
    contract=ModelContract(check=_check),
    other_models=("mask-depth",),
    stage="metol.tasks.depth.mapper:DepthMapper",
    map_bits=16,
    options=DepthOptions,
    suffix="_{0.product}",
    help=_HELP,
    record=lambda options: {"Range": options.range and "{:g},{:g}".format(*options.range)},
    done="Depth",
)
