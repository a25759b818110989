"""Options that several commands share. Each is None when not given, so that the user's setting applies."""

import click

from metol.errors import UsageError


def _known_provider(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    from metol.runtime.providers import canonical_name

    try:
        return canonical_name(text)
    except UsageError as error:
        raise click.BadParameter(str(error)) from error


provider_option = click.option(
    "--provider",
    metavar="NAME",
    callback=_known_provider,
    help="What computes: auto, native, cpu, or an accelerator from `metol providers`.  [default: the setting, or auto]",
)
threads_option = click.option(
    "--threads", type=click.IntRange(1, 1024), metavar="N", help="CPU threads.  [default: the setting, or all cores]"
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
