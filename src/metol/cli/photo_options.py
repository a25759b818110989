"""The arguments and options that `denoise` and `upscale` share. Each has the name of the Python keyword."""

import click

from metol.cli.options import (
    TEXT_OR_PATH,
    completing,
    json_option,
    number,
    output_option,
    overwrite_option,
    pixels,
    provider_option,
    threads_option,
    together,
)

_OPTIONS = (
    click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=TEXT_OR_PATH),
    output_option(
        "A folder or, for one photo, a file whose extension picks the format.  [default: beside the source]",
        kind=TEXT_OR_PATH,
    ),
    click.option(
        "--model",
        metavar="ID|PATH",
        type=TEXT_OR_PATH,
        help="An installed id, a .dtmodel, a model folder, or an .onnx or .tflite file.  [default: the active one]",
    ),
    click.option(
        "--crop",
        metavar="X,Y,W,H",
        type=pixels(int, "100,200,640,480"),
        help="Do only this region, as the photo is displayed.",
    ),
    click.option(
        "--compare", metavar="FILE", type=TEXT_OR_PATH, help="Also write a picture of before and after, side by side."
    ),
    click.option(
        "--format",
        metavar="NAME",
        shell_complete=completing(lambda: ("tiff", "png", "jpeg", "webp")),
        help="tiff, png, jpeg or webp.  [default: tiff]",
    ),
    click.option("--bit-depth", type=int, metavar="BITS", help="8, 16, or 32 for float TIFF.  [default: 16 for TIFF]"),
    click.option("--quality", type=number(int, 1, 100), metavar="1..100", help="Of a JPEG or WebP.  [default: 95]"),
    click.option(
        "--max-megapixels",
        type=number(float, 0),
        metavar="N",
        help="Refuse larger photos before decoding them.  [default: 1074]",
    ),
    click.option("-r", "--recursive", is_flag=True, help="Take subfolders too, and mirror them under OUT."),
    overwrite_option,
    click.option("--min-iso", type=number(int, 0), metavar="ISO", help="Skip photos below this ISO."),
    click.option(
        "--min-rating", type=number(int, -1, 5), metavar="STARS", help="Skip photos with fewer stars. Rejected is -1."
    ),
    click.option("--dry-run", is_flag=True, help="Say what would be done, and write nothing."),
    click.option("--cluster", metavar="ADDRESS", help="Run on the workers of this Dask scheduler."),
    provider_option,
    threads_option,
    json_option,
)
photo_options = together(_OPTIONS)
