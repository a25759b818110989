"""The option that puts a folder of models at the head of the search."""

import click


def _search_first(context: click.Context, parameter: click.Parameter, folders: tuple[str, ...]) -> None:
    if folders:
        from metol.store.discovery import search_first

        search_first(folders)


models_path_option = click.option(
    "--models-path",
    multiple=True,
    metavar="FOLDER",
    type=click.Path(readable=False),
    expose_value=False,
    callback=_search_first,
    help="Look for models in this folder first. May be repeated.",
)
