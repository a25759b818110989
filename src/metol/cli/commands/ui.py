"""`metol ui`"""

import contextlib
import threading
from importlib.util import find_spec
from pathlib import Path

import click

from metol.base.extras import how_to_get
from metol.cli.options import UserPath, number, provider_option, threads_option
from metol.cli.printing import echo_line, echo_note
from metol.errors import MetolError


@click.command("ui")
@click.argument("folder", default=".", type=UserPath(exists=True, path_type=Path))
@click.option("--port", type=number(int, 0, 65535), default=0, metavar="N", help="[default: any free port]")
@click.option("--no-browser", is_flag=True, help="Only print the page's address.")
@provider_option
@threads_option
def command(folder: Path, port: int, no_browser: bool, provider: str | None, threads: int | None) -> None:
    """Open a page to compare, mask and manage models.

    The page shows the photos in FOLDER, by default the current one, and is served to this machine only. Name a photo
    instead to start with it. Ctrl-C stops it.

    \b
    Example:
      metol ui wedding/
    """
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise MetolError(f"the page needs FastAPI and uvicorn; {how_to_get('web')}")
    import webbrowser

    from metol.web.redirect import redirect_to
    from metol.web.server import PageServer

    server = PageServer(folder, port, provider=provider, threads=threads)
    echo_line(server.address)
    echo_note("Anyone on this machine who has this address can use the page. Ctrl-C stops it.")
    with contextlib.ExitStack() as stack, contextlib.suppress(KeyboardInterrupt):
        if not no_browser:
            redirect = stack.enter_context(redirect_to(server.address))
            # Some browsers return only when they are closed.
            threading.Thread(target=webbrowser.open, args=(redirect,), daemon=True).start()
        server.warm_up()
        server.run()
