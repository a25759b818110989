"""Middleware that checks each request's host, origin, token and size, and adds security headers."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from metol.web.answers import as_json, refusal

MAX_UPLOAD_BYTES = 512 << 20
MAX_REQUEST_BYTES = 16 << 20
UPLOAD_PATH = "/api/upload"

_RESTRICTIONS = {
    # With Trusted Types, the browser itself refuses to read any string as markup.
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    # With "no-referrer", browsers would give the page's own requests an Origin of "null".
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class RequestGuard:
    """Serves `app` under `/<token>/`."""

    def __init__(self, app: ASGIApp, port: int, token: str) -> None:
        self._app, self._token = app, token
        names = ("127.0.0.1", "localhost")
        self._hosts = {f"{name}:{port}" for name in names} | (set(names) if port == 80 else set())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return

        async def send_restricted(message: Message) -> None:
            if message["type"] == "http.response.start":
                # The page's own files can be kept, since their address changes with each launch. Photos never are.
                caching = "no-store" if "/api/" in scope["path"] else "max-age=600"
                MutableHeaders(scope=message).update(_RESTRICTIONS | {"Cache-Control": caching})
            await send(message)

        headers = Headers(scope=scope)
        token, slash, rest = scope["path"].removeprefix("/").partition("/")
        limit = MAX_UPLOAD_BYTES if slash + rest == UPLOAD_PATH else MAX_REQUEST_BYTES
        app = self._app
        if objection := self._objection(headers, token):
            app = as_json({"error": objection, "is_shut_out": True}, 403)
        elif int(headers.get("content-length", 0)) > limit:
            app = refusal(413, _too_large(limit))
        elif not slash:
            app = RedirectResponse(f"/{self._token}/")
        await app({**scope, "root_path": f"/{self._token}"}, _limited(receive, limit), send_restricted)

    def _objection(self, headers: Headers, token: str) -> str | None:
        hosts = [host.lower() for host in headers.getlist("host")]
        if len(hosts) != 1 or hosts[0] not in self._hosts:
            return "this page answers only under its own host name"
        if any(origin != f"http://{hosts[0]}" for origin in headers.getlist("origin")):
            return "requests from other sites are refused"
        if not secrets.compare_digest(token.encode(errors="replace"), self._token.encode()):
            return "the token is missing or out of date; open the address that `metol ui` printed"
        return None


def _limited(receive: Receive, limit: int) -> Receive:
    """A body need not declare its length, so it is counted as well."""
    received = 0

    async def counting() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise HTTPException(413, _too_large(limit))
        return message

    return counting


def _too_large(limit: int) -> str:
    return f"that is more than the limit of {limit / 2**20:g} MiB"
