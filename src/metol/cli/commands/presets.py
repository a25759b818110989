"""`metol config presets`"""

import shlex

import click

from metol.cli.printing import echo_line
from metol.errors import SettingsError, UsageError
from metol.store.presets import read_presets, remove_preset, write_preset


@click.group("presets", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """List, save or remove the named sets of options that --preset and the page share.

    \b
    Example:
      metol config presets
    """
    if context.invoked_subcommand:
        return
    from metol.tasks.presets import Preset

    for name in read_presets():
        try:
            preset = Preset.named(name)
        except SettingsError as error:
            echo_line(str(error))
            continue
        words = [preset.task.name]
        for key, value in preset.values.items():
            words += [f"--{key.replace('_', '-')}", *([] if value is True else [str(value)])]
        echo_line(f"{name}: {shlex.join(words + [word for id in preset.models.values() for word in ('--model', id)])}")


@command.command("save", context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("task")
@click.option("--model", "models", metavar="ID", multiple=True, help="An installed model. Repeat it for other kinds.")
@click.argument("options", nargs=-1, type=click.UNPROCESSED, metavar="[OPTION...]")
def save(name: str, task: str, models: tuple[str, ...], options: tuple[str, ...]) -> None:
    """Save a task's options under a name, in place of any preset that has it.

    \b
    Example:
      metol config presets save print upscale --denoise --grain 20 --size 4x6in --format jpeg
    """
    from metol.cli.task_command import task_command
    from metol.store.discovery import find_model
    from metol.store.resolve import not_installed
    from metol.store.settings import load_settings
    from metol.tasks.presets import Preset, preset_keys
    from metol.tasks.registry import batch_tasks

    if (spec := batch_tasks().get(task)) is None:
        raise UsageError(f"a preset is for {' or '.join(batch_tasks())}, not for {task}")
    taken = [parameter for parameter in task_command(spec).params if parameter.name in preset_keys(spec)]
    try:
        values = click.Command(task, params=taken).make_context(task, list(options)).params
    except click.NoSuchOption as error:
        flags = " ".join(parameter.opts[-1] for parameter in taken)
        raise UsageError(f"a preset cannot hold {error.option_name}, only --model {flags}") from None
    if spec.follows:
        spec.first_options(values[spec.follows.name], None, {key: values[key] for key in spec.follows.controls})
    settings, by_task = load_settings(), {}
    for model in models:
        if (found := find_model(model, settings)) is None:
            raise not_installed(model, settings)
        by_task[found.package.manifest.task] = model
    format = _plain_format(values["format"], values["quality"])
    preset = Preset.of(values | {"task": task, "models": by_task, "format": format})
    if idle := set(models) - set(preset.models.values()):
        raise UsageError(f"{min(idle)} is not a model that this preset would use")
    write_preset(name, preset.as_dict())


@command.command("remove")
@click.argument("name")
def remove(name: str) -> None:
    """Remove a preset.

    \b
    Examples:
      metol config presets save night denoise --grain 30
      metol config presets remove night
    """
    remove_preset(name)


def _plain_format(name: str | None, quality: int | None) -> str | None:
    """The commands also take other spellings, such as JPG."""
    from metol.imaging.output import OutputFormat

    plain = "same" if str(name).lower() == "same" else OutputFormat.named(name, None, quality=quality).name
    return name and plain
