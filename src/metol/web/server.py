"""The page's HTTP server, which listens on loopback only."""

import logging
import os
import secrets
import socket
from pathlib import Path
from urllib.parse import urlencode

import uvicorn

from metol.errors import MetolError
from metol.web.app import make_app
from metol.web.folder import Folder
from metol.web.guard import RequestGuard
from metol.web.state import AppState

_LOOPBACK = "127.0.0.1"
_GRACE_SECONDS = 2


class PageServer:
    """Binds its socket when it is made, and answers requests once it runs."""

    def __init__(self, place: Path, port: int = 0, *, provider: str | None = None, threads: int | None = None) -> None:
        """`place` is a folder, or a photo to start with."""
        folder = Folder(place if place.is_dir() else place.parent)
        try:
            self._socket = socket.create_server((_LOOPBACK, port))
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise MetolError(f"cannot listen on port {port}: {cause}; choose another with --port") from None
        # asyncio leaves Nagle's algorithm on for a socket like this, which holds each small answer back for 40 ms.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port, token = self._socket.getsockname()[1], secrets.token_urlsafe(24)
        # The token is part of the path. A cookie would also be sent to every other port of this machine.
        self.address = f"http://{_LOOPBACK}:{port}/{token}/"
        if not place.is_dir():
            self.address += "#" + urlencode({"view": "restore", "photo": folder.id_of(folder.root / place.name)})
        self._state = AppState(folder, provider, threads)
        config = uvicorn.Config(
            RequestGuard(make_app(self._state), port, token),
            log_level="warning",
            access_log=False,
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        self._server = uvicorn.Server(config)

    def warm_up(self) -> None:
        """Use the time that a browser takes to start."""
        self._state.reader.warm_up()

    def run(self) -> None:
        """Serve until `stop` or a signal."""
        log = logging.getLogger("uvicorn.error")
        log.addFilter(self._is_serving)
        try:
            self._server.run([self._socket])
        finally:
            self._state.close()  # A second Ctrl-C skips the app's own shutdown.
            log.removeFilter(self._is_serving)

    def stop(self) -> None:
        self._server.should_exit = True

    def _is_serving(self, record: logging.LogRecord) -> bool:
        """Requests that are cut off by stopping are no errors, and need no traceback."""
        return not self._server.should_exit
