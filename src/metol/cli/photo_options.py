"""The arguments and options that `denoise` and `upscale` share. Each has the name of the Python keyword."""

from collections.abc import Callable
from typing import Any

import click

from metol.cli.options import ANY_PATH, completing, json_option, provider_option, threads_option


def _region(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    parts = text.split(",")
    if len(parts) != 4 or not all(part.strip().isdecimal() and len(part) < 12 for part in parts):
        raise click.BadParameter("give left, top, width and height in pixels, such as 100,200,640,480")
    return tuple(map(int, parts))


_OPTIONS = (
    click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=ANY_PATH),
    click.option(
        "-o",
        "--output",
        metavar="OUT",
        type=ANY_PATH,
        help="A folder or, for one photo, a file whose extension picks the format.  [default: beside the source]",
    ),
    click.option(
        "--model",
        metavar="ID|PATH",
        type=ANY_PATH,
        help="An installed id, a .dtmodel, a model folder, or an .onnx or .tflite file.  [default: the active one]",
    ),
    click.option("--crop", metavar="X,Y,W,H", callback=_region, help="Do only this region, as the photo is displayed."),
    click.option(
        "--compare", metavar="FILE", type=ANY_PATH, help="Also write a picture of before and after, side by side."
    ),
    click.option(
        "--format",
        metavar="NAME",
        shell_complete=completing(lambda: ("tiff", "png", "jpeg", "webp")),
        help="tiff, png, jpeg or webp.  [default: tiff]",
    ),
    click.option("--bit-depth", type=int, metavar="BITS", help="8, 16, or 32 for float TIFF.  [default: 16 for TIFF]"),
    click.option("--quality", type=click.IntRange(1, 100), metavar="N", help="Of a JPEG or WebP."),
    click.option(
        "--max-megapixels",
        type=click.FloatRange(0, min_open=True),
        metavar="N",
        help="Refuse larger photos before decoding them.  [default: 1074]",
    ),
    click.option("-r", "--recursive", is_flag=True, help="Take subfolders too, and mirror them under OUT."),
    click.option("--overwrite", is_flag=True, help="Replace a file that is in the way, unless it is a source."),
    click.option("--min-iso", type=click.IntRange(0), metavar="ISO", help="Skip photos below this ISO."),
    click.option("--min-rating", type=click.IntRange(-1, 5), metavar="STARS", help="Skip photos with fewer stars."),
    click.option("--dry-run", is_flag=True, help="Say what would be done, and write nothing."),
    click.option("--cluster", metavar="ADDRESS", help="Run on the workers of this Dask scheduler."),
    provider_option,
    threads_option,
    json_option,
)


def photo_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function
