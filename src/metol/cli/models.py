"""`metol models`: list, install, choose, update, remove, pack and convert models."""

import shlex
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from metol.cli.columns import echo_columns, echo_json, echo_line
from metol.cli.downloads import download_progress, megabytes
from metol.cli.models_path import models_path_option
from metol.cli.options import ANY_PATH, json_option

if TYPE_CHECKING:
    from metol.store.listing import ModelInfo

_PLACES = {"user": "your folder", "darktable": "darktable's", "built-in": "built in"}


@click.group("models")
def command() -> None:
    """List, install, choose, update, remove, pack and convert models.

    \b
    Example:
      metol models install denoise-nind
      metol models use denoise-nind
    """


@command.command("list")
@click.option("--check", is_flag=True, help="Ask the repositories for new versions. Without it, no network is used.")
@models_path_option
@json_option
@click.pass_context
def list_(context: click.Context, check: bool, as_json: bool) -> None:
    """Show the installed models and those on offer.

    \b
    Example:
      metol models list --check
    """
    from metol.store.listing import list_models

    listing = list_models(check=check)
    problems = listing.problems + listing.failed_checks
    if as_json:
        echo_json({"version": 1, "models": list(map(asdict, listing.models)), "problems": problems})
    else:
        echo_columns([("ID", "TASK", "VERSION", "SIZE", "LICENCE", "STATE"), *map(_row, listing.models)], right={3})
    for problem in problems:
        click.echo(f"metol: {problem}", err=True)
    context.exit(1 if listing.failed_checks else 0)


@command.command("install")
@click.argument("source", type=ANY_PATH)
@click.option("--sha256", metavar="HEX", help="The digest that an address or a file must have.")
@click.option("--repository", metavar="OWNER/NAME", help="Take an id from this repository, not its usual source.")
def install(source: str, sha256: str | None, repository: str | None) -> None:
    """Install an id from the list, a .dtmodel (zip or tar), a model folder or an address.

    \b
    Examples:
      metol models install denoise-nind
      metol models install ~/Downloads/upscale-span.dtmodel
    """
    from metol.store.installing import install_model
    from metol.store.managing import is_active

    with download_progress("downloading") as progress:
        package = install_model(source, sha256=sha256, repository=repository, progress=progress)
    manifest = package.manifest
    echo_line(f"installed {manifest.id} {manifest.version} in {package.path}")
    if not is_active(manifest):
        click.echo(f"to make it the default: metol models use {shlex.quote(manifest.id)}", err=True)


@command.command("use")
@click.argument("model_id", metavar="ID")
@click.option("--task", help="Needed only if the manifest names no task.")
def use(model_id: str, task: str | None) -> None:
    """Make a model the one that its task uses when --model is not given.

    \b
    Example:
      metol models use denoise-nind
    """
    from metol.store.managing import use_model

    echo_line(f"{use_model(model_id, task)} now uses {model_id}")


@command.command("update")
@click.argument("model_ids", nargs=-1, metavar="[ID]...")
@click.pass_context
def update(context: click.Context, model_ids: tuple[str, ...]) -> None:
    """Update some or all downloaded models, each from the repository that supplied it.

    \b
    Example:
      metol models update
    """
    from metol.store.managing import update_models

    with download_progress("downloading") as progress:
        updates = update_models(model_ids, progress=progress)
    for result in updates:
        if result.outcome == "failed":
            click.echo(f"metol: {result.message}", err=True)
        else:
            echo_line(result.message)
    if not updates:
        click.echo("nothing to update")
    context.exit(1 if any(result.outcome == "failed" for result in updates) else 0)


@command.command("remove")
@click.argument("model_ids", nargs=-1, required=True, metavar="ID...")
def remove(model_ids: tuple[str, ...]) -> None:
    """Delete models from Metol's own folder.

    \b
    Example:
      metol models remove denoise-nind
    """
    from metol.store.managing import remove_model

    for model_id in model_ids:
        remove_model(model_id)
        click.echo(f"removed {model_id}")


def _package_options(function: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option(
            "-o",
            "--output",
            type=click.Path(readable=False, path_type=Path),
            metavar="OUT",
            help="A .dtmodel or a folder.  [default: here]",
        ),
        click.option("--id", metavar="ID", help="The new model's id.  [default: the file's name]"),
        click.option("--task", type=click.Choice(["denoise", "rawdenoise", "upscale"]), help="What the model does."),
        click.option("--licence", "--license", metavar="TEXT", help="The licence of the weights."),
        click.option(
            "--tile-size", type=click.IntRange(160, 4096), metavar="N", help="Side of a tile.  [default: 512; 4×: 256]"
        ),
    ]
    for option in reversed(options):
        function = option(function)
    return function


@command.command("pack")
@click.argument("model", type=ANY_PATH)
@_package_options
def pack(model: str, output: Path | None, **description: Any) -> None:
    """Check a model and write a .dtmodel that darktable can install.

    MODEL is an installed id, a model folder, or an ONNX file with --task.

    \b
    Examples:
      metol models pack denoise-metol
      metol models pack network.onnx --task denoise --id denoise-mine
    """
    from metol.store.packing import Description, pack_model

    click.echo(pack_model(model, output, Description(**description)))


@command.command("convert")
@click.argument(
    "checkpoints", nargs=-1, required=True, type=click.Path(readable=False, path_type=Path), metavar="CHECKPOINT..."
)
@_package_options
def convert(checkpoints: tuple[Path, ...], output: Path | None, **description: Any) -> None:
    """Turn a .pth or .safetensors checkpoint into a .dtmodel. Needs the `convert` extra.

    An upscaler's 2× and 4× checkpoints can go into one package.

    \b
    Example:
      metol models convert RealESRGAN_x4plus.pth --id upscale-esrgan
    """
    from metol.store.converting import convert_checkpoints
    from metol.store.packing import Description

    result = convert_checkpoints(checkpoints, output, Description(**description))
    agreement = f"agrees with PyTorch to {result.agreement_db:.0f} dB"
    click.echo(f"{result.architecture}, for {result.task}: the export {agreement}", err=True)
    click.echo(result.path)


def _row(model: "ModelInfo") -> tuple[str, ...]:
    state: str = _PLACES.get(model.place or "", "installed") if model.state == "installed" else model.state
    if model.state == "update available":
        state += f" ({model.latest_version})"
    elif model.state == "update required":
        state += f" ({model.minimum_version} or later)"
    version = model.version or model.latest_version or (f"{model.minimum_version}+" if model.minimum_version else "")
    size = megabytes(model.size) if model.size else ""
    return model.id, model.task, version, size, model.licence[:24], f"{state}, active" if model.active else state
