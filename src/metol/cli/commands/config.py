"""`metol config`"""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from metol.cli.commands import presets
from metol.cli.options import json_option
from metol.cli.printing import echo_json, echo_path
from metol.store.settings import FORMAT_VERSION, load_settings, settings_file

_SWITCHES = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}


@click.group("config", invoke_without_command=True)
@json_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """Show or change the settings.

    \b
    Settings:
      enabled          false stops every task
      downloads        false forbids all use of the network
      provider         the default for --provider
      threads          the default for --threads
      precision        the default for --precision
      device_ids.NAME  which device a provider uses, such as device_ids.cuda
      paths            folders of models, searched first
      repositories     other sources of models, each as owner/name
      mirror           an address that stands in for GitHub
      active.TASK      the model that a task uses

    \b
    Example:
      metol config set threads 4
    """
    if context.invoked_subcommand:
        return
    values = _values()
    if as_json:
        echo_json({"version": FORMAT_VERSION, **values})
        return
    import tomlkit

    click.echo(f"# {settings_file()}\n{tomlkit.dumps(values)}", nl=False)


command.add_command(presets.command)


@command.command("get")
@click.argument("key")
@json_option
def get(key: str, as_json: bool) -> None:
    """Print one setting, or its default.

    \b
    Example:
      metol config get provider
    """
    from metol.store.settings_editing import split_key

    name, entry = split_key(key)
    value = _values()[name]
    value = value.get(entry) if entry else value
    if as_json or isinstance(value, bool | dict):
        click.echo(json.dumps(value))
    else:
        click.echo("\n".join(value) if isinstance(value, tuple) else value)


# Unknown options are values here, so that -1 gets a message about the setting.
@command.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("key")
@click.argument("values", nargs=-1, required=True, metavar="VALUE...")
def set_(key: str, values: tuple[str, ...]) -> None:
    """Change a setting. `paths` and `repositories` take several values, which replace the old ones.

    \b
    Example:
      metol config set paths ~/models /mnt/shared/models
    """
    from metol.store.settings_editing import set_setting, split_key

    name, entry = split_key(key)
    if name == "active" and entry and len(values) == 1:
        from metol.store.install.managing import use_model

        use_model(values[0], load_settings(), entry)
    else:
        set_setting(key, _typed(name, values))


@command.command("unset")
@click.argument("key")
def unset(key: str) -> None:
    """Give a setting its default again.

    \b
    Example:
      metol config unset threads
    """
    from metol.store.settings_editing import unset_setting

    unset_setting(key)


@command.command("path")
def path() -> None:
    """Print where the settings file is.

    \b
    Example:
      metol config path
    """
    echo_path(settings_file())


def _values() -> dict[str, Any]:
    """As the file spells them, in which 0 threads means all cores."""
    settings = load_settings()
    return asdict(settings) | {"threads": settings.threads or 0}


def _typed(name: str, values: tuple[str, ...]) -> Any:
    if name == "paths":
        return [text if text.startswith("~") else str(Path(text).absolute()) for text in values if text]
    text = " ".join(values)
    if name == "repositories":
        return text.replace(",", " ").split()
    if name in ("enabled", "downloads"):
        return _SWITCHES.get(text.lower(), text)
    return int(text) if re.fullmatch(r"-?[0-9]{1,9}", text) else text
