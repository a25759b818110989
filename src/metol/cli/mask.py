import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from metol.cli.options import json_option, provider_option, threads_option
from metol.errors import PhotoError, UsageError

if TYPE_CHECKING:
    from metol.tasks.mask.masker import Masker

_SUFFIXES = {"png": (".png",), "tiff": (".tif", ".tiff"), "pfm": (".pfm",), "svg": (".svg",)}
_FILE = click.Path(readable=False, path_type=Path)


def _numbers(count: int, example: str) -> Callable[[str], tuple[float, ...]]:
    def numbers(text: str) -> tuple[float, ...]:
        try:
            values = tuple(map(float, text.split(",")))
        except ValueError:
            values = ()
        if len(values) != count:
            raise ValueError(f"give {count} numbers of pixels, such as {example}, not {text!r}")
        return values

    return numbers


_POINT, _BOX = _numbers(2, "820,410"), _numbers(4, "100,50,900,700")


@click.command("mask")
@click.argument("source", metavar="INPUT", type=_FILE)
@click.option("--point", "points", type=_POINT, multiple=True, metavar="X,Y", help="A place on the object. Repeatable.")
@click.option("--exclude", type=_POINT, multiple=True, metavar="X,Y", help="A place that is not on it. Repeatable.")
@click.option("--box", type=_BOX, metavar="X0,Y0,X1,Y1", help="Two opposite corners of a box around it.")
@click.option(
    "--candidate", type=click.IntRange(1, 3), metavar="N", help="Which of the model's masks.  [default: the best]"
)
@click.option("--threshold", type=float, metavar="0..1", help="Keep only what is surer than this, with a hard edge.")
@click.option("--feather", type=float, default=0, metavar="PIXELS", help="Fade the edge this far to each side.")
@click.option("--invert", is_flag=True, help="Mask everything else.")
@click.option(
    "-o",
    "--output",
    metavar="OUT",
    help="A folder, or a file whose extension picks the format.  [default: beside the source]",
)
@click.option(
    "--format", "format_name", type=click.Choice(list(_SUFFIXES), case_sensitive=False), help="[default: png]"
)
@click.option("--bit-depth", type=int, metavar="BITS", help="8 or 16.  [default: 8 for PNG, 16 for TIFF]")
@click.option("--for-darktable", is_flag=True, help="Write the mask unrotated, for darktable's external raster masks.")
@click.option("--cutout", type=_FILE, metavar="FILE", help="Also write the photo with the mask as its transparency.")
@click.option("--overlay", type=_FILE, metavar="FILE", help="Also write a picture of the mask over the photo.")
@click.option("--overwrite", is_flag=True, help="Replace a file that is in the way, unless it is the source.")
@click.option(
    "--model", metavar="ID|PATH", help="An installed id, a .dtmodel or a model folder.  [default: the active one]"
)
@provider_option
@threads_option
@json_option
def command(source: Path, *, as_json: bool, **options: Any) -> None:
    """Write a mask of the object under a point or in a box.

    INPUT is a photo or a raw file, and photo.jpg gives photo_mask.png. Coordinates are pixels from the top left of the
    photo as it is displayed.

    \b
    Examples:
      metol mask photo.jpg --point 820,410
      metol mask photo.jpg --box 300,120,1400,900 --exclude 500,850 --cutout dog.png
    """
    from metol.tasks.mask.finish import Finish
    from metol.tasks.mask.prompts import Prompts
    from metol.tasks.mask.scene import load_photo

    # Whatever is wrong with the request shows before a download or the encoder.
    prompts = options["points"], options["exclude"], options["box"]
    if not (options["points"] or options["box"]):
        raise UsageError("say what to mask: --point X,Y on the object, or --box X0,Y0,X1,Y1 around it")
    finish = vars(Finish(options["feather"], options["invert"], options["threshold"]))
    targets = _targets(source, options)
    photo = load_photo(source)
    try:
        Prompts().extended(*prompts, (photo.width, photo.height))
    except UsageError as error:
        raise UsageError(f"{source}: {error}") from None

    with _masker(options["model"], options["provider"], options["threads"]) as masker:
        if options["box"] and not masker.takes_boxes:
            raise UsageError("a SegNext model takes no box; use --point")
        _make_folders(targets)
        selection = masker.open(photo)
        selection.add(*prompts)
    if number := options["candidate"]:
        if number > len(selection.scores):
            raise UsageError(f"there is no candidate {number}: this model offers {len(selection.scores)}")
        selection.choose(number - 1)
    number = (selection.chosen or 0) + 1
    if not as_json:
        scores = ", ".join(f"{score:.2f}" for score in selection.scores)
        click.echo(f"{source}: candidate {number} (scores {scores}), on {masker.provider}", err=True)
    if not selection.mask(256, threshold=options["threshold"]).any():
        click.echo(f"{source}: the model found nothing there; try another point or a box", err=True)

    selection.save(targets["mask"], bit_depth=options["bit_depth"], for_darktable=options["for_darktable"], **finish)
    for kind, save in (("cutout", selection.save_cutout), ("overlay", selection.save_overlay)):
        if kind in targets:
            save(targets[kind], **finish)
    paths = {kind: str(path) for kind, path in targets.items()}
    report = {"source": str(source), "width": photo.width, "height": photo.height, "provider": masker.provider}
    report |= {"candidate": number, "scores": selection.scores, **paths}
    click.echo(json.dumps(report, indent=2) if as_json else "\n".join(paths.values()))


def _targets(source: Path, options: dict[str, Any]) -> dict[str, Path]:
    from metol.batch.naming import Names
    from metol.tasks.mask.saving import CutoutFile, MaskFile, OverlayFile

    wanted = {
        "mask": MaskFile(_mask_path(source, options["output"], options["format_name"]), options["bit_depth"]).path
    }
    for kind, file in (("cutout", CutoutFile), ("overlay", OverlayFile)):
        if options[kind]:
            wanted[kind] = file(options[kind]).path
    names = Names([source], overwrite=options["overwrite"])
    return {kind: names.take_free(path, tell=True) for kind, path in wanted.items()}


def _mask_path(source: Path, output: str | None, format_name: str | None) -> Path:
    from metol.batch.naming import result_name

    target, suffixes = Path(output or source.parent), _SUFFIXES[format_name or "png"]
    if not output or output.endswith(("/", "\\")) or not target.suffix or target.is_dir():
        return target / result_name(source, "_mask", suffixes[0])
    if format_name and target.suffix.lower() not in suffixes:
        raise UsageError(f"{target}: the extension does not agree with the format {format_name}")
    return target


def _make_folders(targets: dict[str, Path]) -> None:
    for path in targets.values():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise PhotoError(f"{path.parent}: cannot be made as a folder: {error.strerror}") from error


def _masker(model: str | None, provider: str | None, threads: int | None) -> "Masker":
    from metol.cli.downloads import download_progress, megabytes
    from metol.store.catalogue import CATALOGUE
    from metol.store.resolve import ModelNotInstalled
    from metol.store.settings import load_settings
    from metol.tasks.mask.masker import Masker

    try:
        return Masker(model, provider=provider, threads=threads)
    except ModelNotInstalled as missing:
        entry = CATALOGUE[missing.model_id]
        question = f"{entry.id} is not installed. Download it now ({megabytes(entry.size or 0)}, {entry.licence})?"
        can_offer = entry.task == "mask" and _in_terminal() and load_settings().downloads
        if not (can_offer and click.confirm(question, default=True, err=True)):
            raise
    from metol.store.installing import install_model

    with download_progress(entry.id) as progress:
        install_model(entry.id, progress=progress)
    return Masker(model, provider=provider, threads=threads)


def _in_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
