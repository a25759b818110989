"""The `metol` command. A subcommand's module loads only when it is asked for."""

from importlib import import_module

import click

from metol import __version__
from metol.cli.models_path import models_path_option
from metol.errors import MetolError, UsageError

# Each is `command` in the module of its name.
_COMMANDS = (
    "denoise",
    "upscale",
    "mask",
    "darktable",
    "ui",
    "models",
    "config",
    "run",
    "inspect",
    "convert",
    "bench",
    "providers",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"metol.cli.{cmd_name}").command if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except MetolError as error:
            click.echo(f"metol: {' '.join(str(error).splitlines())}", err=True)
            ctx.exit(2 if isinstance(error, UsageError) else 1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="metol")
@models_path_option
def main() -> None:
    """Denoise, upscale and mask photos with neural networks, on this machine.

    \b
    Example:
      metol denoise photo.jpg
    """
