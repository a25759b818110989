"""Options that several commands share. Each is None when not given, so that the user's setting applies."""

from collections.abc import Callable, Iterable

import click

from metol.errors import UsageError

# Text that may be a path. Nothing is checked here, but the shell completes it as one.
ANY_PATH = click.Path(readable=False)


def completing(words: Callable[[], Iterable[str]]) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    return lambda context, parameter, start: [word for word in words() if word.startswith(start)]


def _provider_names() -> Iterable[str]:
    from metol.runtime.providers.table import PROVIDER_NAMES

    return PROVIDER_NAMES


def _known_provider(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    from metol.runtime.providers.table import canonical_name

    try:
        return canonical_name(text)
    except UsageError as error:
        raise click.BadParameter(str(error)) from error


provider_option = click.option(
    "--provider",
    metavar="NAME",
    callback=_known_provider,
    shell_complete=completing(_provider_names),
    help="What computes: auto, native, cpu, or an accelerator from `metol providers`.  [default: the setting, or auto]",
)
threads_option = click.option(
    "--threads", type=click.IntRange(1, 1024), metavar="N", help="CPU threads.  [default: the setting, or all cores]"
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
