"""The `metol` command. A subcommand's module loads only when it is asked for."""

import atexit
import gc
import glob
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import click

from metol import __version__
from metol.cli.options import TEXT_OR_PATH
from metol.cli.printing import echo_problem, echoing_warnings, encode_streams_as_names, open_closed_streams, printable
from metol.errors import MetolError, UsageError, cause_of

_FAILED, _WRONG_USAGE, _INTERRUPTED = 1, 2, 130
# Each is `command` in the module of its name under `commands`. The registry's tasks come before them.
_COMMANDS = ("mask", "darktable", "ui", "models", "config", "run", "inspect", "convert", "bench", "providers")


class _Metol(click.Group):
    def main(self, args: Sequence[str] | None = None, *others: Any, **options: Any) -> Any:
        if args is None:
            # Otherwise Python spends a tenth of a second collecting garbage as it exits.
            atexit.register(gc.freeze)
            # NumPy's idle threads would spin for 2^28 cycles, on cores that the decoder and the kernels need.
            os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
        if args is None and sys.platform == "win32":
            # Its shells leave wildcards to the program. Click would also take `p[1].jpg` and `$name.jpg` for patterns.
            args = [name for argument in sys.argv[1:] for name in expanded(argument)]
        return super().main(args, *others, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        from metol.tasks.registry import command_tasks

        return [*command_tasks(), *_COMMANDS]

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name in _COMMANDS:
            return cast(click.Command, import_module(f"metol.cli.commands.{name}").command)
        from metol.cli.task_command import task_command
        from metol.tasks.registry import command_tasks

        if name not in command_tasks() and not ctx.resilient_parsing:
            raise click.NoSuchCommand(name, possibilities=self.list_commands(ctx), ctx=ctx)
        return task_command(command_tasks()[name]) if name in command_tasks() else None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        open_closed_streams()
        encode_streams_as_names()
        with _ending_in_one_line():  # This is where --help and --version print.
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        with _ending_in_one_line(), echoing_warnings():
            return super().invoke(ctx)


def expanded(argument: str) -> list[str]:
    """What a Unix shell would make of `~`, `*` and `?`. No name on Windows can hold the last two."""
    if re.match(r"~($|[/\\])", argument):
        argument = str(Path.home()) + argument[1:]
    drive, pattern = os.path.splitdrive(argument)
    if not re.search(r"[*?]", pattern):
        return [argument]
    return sorted(glob.glob(drive + pattern.replace("[", "[[]"), recursive=True)) or [argument]  # noqa: PTH207


@contextmanager
def _ending_in_one_line() -> Iterator[None]:
    try:
        yield
        return
    except BrokenPipeError:
        raise  # The reader has seen enough, and click ends quietly.
    except click.ClickException as error:
        if not isinstance(error, click.exceptions.NoArgsIsHelpError):
            error.message = printable(error.message)  # type: ignore[misc]
        raise
    except MetolError as error:
        problem = " ".join(str(error).splitlines())
        status = _WRONG_USAGE if isinstance(error, UsageError) else _FAILED
    except OSError as error:
        place = "standard output" if _close_output_if_stuck() else error.filename or "cannot go on"
        problem, status = f"{place}: {cause_of(error)}", _FAILED
    except MemoryError:
        problem, status = "there is not enough memory", _FAILED
    except KeyboardInterrupt as interrupt:
        problem, status = "; ".join(["stopped", *interrupt.args]), _INTERRUPTED
    echo_problem(problem)
    sys.exit(status)


def _close_output_if_stuck() -> bool:
    """Python would try the unwritten text again as it exits, complain, and change the exit status."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            sys.stdout.close()
        return True
    return False


@click.group(cls=_Metol, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="metol")
@click.option(
    "--models-path",
    "folders",
    multiple=True,
    metavar="FOLDER",
    type=TEXT_OR_PATH,
    help="Look for models in this folder first. Repeatable.",
)
def main(folders: tuple[str, ...]) -> None:
    """Denoise, upscale and mask photos with neural networks, on this machine.

    \b
    Example:
      metol denoise photo.jpg
    """
    if folders:
        from metol.store.discovery import search_first

        search_first(folders)
