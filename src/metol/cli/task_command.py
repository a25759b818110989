"""Makes a task's command from its spec. Each option has the name of the Python keyword."""

from dataclasses import replace
from functools import partial
from typing import Any

import click
from click.core import ParameterSource

from metol.base.files import user_path
from metol.cli.options import (
    PATH,
    TEXT_OR_PATH,
    Decorator,
    assume_camera_option,
    completing,
    json_option,
    number,
    output_option,
    overwrite_option,
    pixels,
    precision_option,
    provider_option,
    threads_option,
    together,
)
from metol.errors import UsageError
from metol.store.presets import read_presets
from metol.tasks.spec import Option, TaskSpec

_SHARED_OPTIONS = (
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
        shell_complete=completing(lambda: ("tiff", "png", "jpeg", "webp", "same")),
        help="tiff, png, jpeg, webp, or same as each source.  [default: tiff]",
    ),
    click.option("--bit-depth", type=int, metavar="BITS", help="8, 16, or 32 for float TIFF.  [default: 16 for TIFF]"),
    click.option("--quality", type=number(int, 1, 100), metavar="1..100", help="Of a JPEG or WebP.  [default: 95]"),
    click.option(
        "--max-megapixels",
        type=number(float, 0),
        metavar="N",
        help="Refuse larger photos before decoding them.  [default: 1074]",
    ),
    click.option(
        "--assume-profile",
        metavar="NAME|FILE",
        type=TEXT_OR_PATH,
        help="For photos with no profile or a damaged one: srgb, adobe-rgb, display-p3, prophoto-rgb or an ICC file.",
    ),
    assume_camera_option,
    click.option("-r", "--recursive", is_flag=True, help="Take subfolders too, and mirror them under OUT."),
    overwrite_option,
    click.option("--only", type=click.Choice(["raw", "photos"]), help="Take only raw files, or only developed photos."),
    click.option("--prefer-raw", is_flag=True, help="Of a shot that is there as RAW+JPEG, take only the raw."),
    click.option("--min-iso", type=number(int, 0), metavar="ISO", help="Skip photos below this ISO."),
    click.option(
        "--min-rating", type=number(int, -1, 5), metavar="STARS", help="Skip photos with fewer stars. Rejected is -1."
    ),
    click.option("--dry-run", is_flag=True, help="Say what would be done, and write nothing."),
    click.option("--cluster", metavar="ADDRESS", help="Run on the workers of this Dask scheduler."),
    provider_option,
    threads_option,
    precision_option,
    json_option,
)
_RAW_OPTIONS = (
    click.option("--uncompressed", "compress", flag_value=False, default=True, help="Write DNGs without compression."),
    click.option(
        "--no-edits",
        "edits",
        flag_value=False,
        default=True,
        help="Leave a raw's Lightroom and darktable edits, and its sidecar's turn and time, behind.",
    ),
)
_PRESET_OPTION = click.option(
    "--preset",
    metavar="NAME",
    shell_complete=completing(read_presets),
    help="Start from these saved options; see `metol config presets`. Others that are given come first.",
)
# Giving one of these sets the preset's other aside, since they exclude each other.
_RIVALS = {"scale": "size", "size": "scale", "prefer_raw": "only", "format": "output file"}


def task_command(task: TaskSpec) -> click.Command:
    def run(**values: Any) -> None:
        from metol.batch.recipe import FirstStep
        from metol.batch.run import run_batch
        from metol.cli.batch_display import run_displayed

        if (preset := values.pop("preset", None)) is not None:
            values |= _from_preset(preset, task, values)
        options = task.options(**{name: values.pop(name) for name in task.options.described()})
        if earlier := task.follows:
            given = {name: values.pop(name) for name in earlier.options.described()}
            model = values.pop(f"{earlier.name}_model")
            first = task.first_options(values.pop(earlier.name), model, given)
            values["first"] = first and FirstStep(first, model)
        run_displayed(partial(run_batch, task, options), **values)

    own = [_flag(name, option) for name, option in task.options.described().items()]
    own += _first_step_flags(task.follows) if task.follows else []
    own += [] if task.map_bits else [_PRESET_OPTION]
    flags = together([*own, *(_RAW_OPTIONS if task.raw else ()), *_SHARED_OPTIONS])
    command = click.command(task.name, help=task.help)(flags(run))
    if task.map_bits:
        helps = {
            "format": "png, tiff, jpeg or webp.  [default: png]",
            "bit_depth": "8, 16, or 32 for float TIFF.  [default: 16 if it can]",
        }
        for parameter in command.params:
            if isinstance(parameter, click.Option):
                parameter.help = helps.get(parameter.name or "", parameter.help)
    return command


def _from_preset(name: str, task: TaskSpec, values: dict[str, Any]) -> dict[str, Any]:
    """The arguments for the batch that the preset has, and that the command line does not."""
    from metol.batch.finding import destination
    from metol.store.resolve import resolve_model
    from metol.store.settings import load_settings
    from metol.tasks.presets import Preset

    if (preset := Preset.named(name)).task is not task:
        raise UsageError(f"the preset {name} is for `metol {preset.task.name}`")
    source_of = click.get_current_context().get_parameter_source
    given = {key for key in values if source_of(key) is ParameterSource.COMMANDLINE}
    if destination(values["output"], [user_path(each) for each in values["inputs"]])[0]:
        given.add("output file")
    taken = {key: value for key, value in preset.values.items() if given.isdisjoint({key, _RIVALS.get(key)})}
    if not given.isdisjoint({"format", "output file"}):
        taken.pop("quality", None)  # It was meant for the preset's format.
    settings = load_settings(values["provider"], values["threads"], values["precision"])
    for model_task, model in preset.models.items():
        resolve_model(model, model_task, settings)
    return taken | {"settings": replace(settings, active={**settings.active, **preset.models})}


def _first_step_flags(task: TaskSpec) -> list[Decorator]:
    switch = f"--{task.name}"
    return [
        click.option(switch, is_flag=True, help=f"{task.title} first, in the same pass."),
        click.option(f"{switch}-model", metavar="ID|PATH", type=TEXT_OR_PATH, help=f"The model for {switch}."),
        *(
            _flag(name, replace(option, help=f"With {switch}. {option.help}"))
            for name, option in task.options.described().items()
        ),
    ]


def _flag(name: str, option: Option) -> Decorator:
    details: dict[str, Any] = {"type": PATH, "metavar": "FILE", "help": option.help}
    if option.choices:
        details |= {"type": click.Choice(option.choices), "metavar": None}
    elif option.most:
        details |= {"type": number(float, option.least, option.most), "metavar": option.metavar or f"0..{option.most}"}
    elif option.metavar:
        details |= {"type": str, "metavar": option.metavar}
    if option.default is not None:
        details |= {"default": option.default, "help": f"{option.help}  [default: {option.default}]"}
    return click.option(f"--{name.replace('_', '-')}", **details)
