"""The ASGI app of `mcpgen serve`: the page, and behind it the server's current edition."""

import mimetypes
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..runtime.auth.authenticator import SourcePolicy, serves_others
from ..runtime.errors import RpcError
from ..runtime.settings import Settings
from .api import Api
from .live import Live

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' data:",
    "media-src data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}

PAGE = "/preview/"


def new_key(settings: Settings) -> str:
    """Where /mcp asks for a token, the page must not be a way around that for the machine's other users."""
    return secrets.token_urlsafe(24) if serves_others(replace(settings, allow_anonymous=False)) else ""


class Guard:
    """A GET gives only the page's own files. All else is a POST, to which a browser adds the true Origin."""

    def __init__(self, app: ASGIApp, key: str) -> None:
        self._app = app
        self._key = key
        # The gate of a server with no settings, whatever this one's are.
        self._gate = SourcePolicy(Settings())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_hardened(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(scope)
        await (PlainTextResponse(refusal, 403) if refusal else self._app)(scope, receive, send_hardened)

    def _refusal(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        try:
            self._gate.check_source(scope["client"][0], dict(scope["headers"]))
        except RpcError:
            return "The preview answers only its own machine, at a loopback address."
        if scope["method"] in ("GET", "HEAD"):
            return None
        if headers.get("origin") != f"http://{headers['host']}":
            return "The preview takes requests only from its own page."
        if self._key and not secrets.compare_digest(headers.get("preview-key", "").encode(), self._key.encode()):
            return "This server has authentication. Open the address that mcpgen serve printed, with its key."
        return None


class Site:
    """`started` is called with the page's path and query once it is served, and `rebuilt` after each rebuild."""

    def __init__(self, live: Live, started: Callable[[str], None], rebuilt: Callable[[], None]) -> None:
        self._live, self._started, self._rebuilt = live, started, rebuilt
        self._key = new_key(live.settings)
        # Windows takes this type from the registry, where it is often one that browsers refuse for a module.
        mimetypes.add_type("text/javascript", ".js")
        routes = [
            Route("/", lambda _: RedirectResponse(PAGE)),
            Route(PAGE + "api/{method}", Api(live).answer, methods=["POST"]),
            Mount(PAGE, StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
        ]
        self._own = Starlette(routes=routes, lifespan=self._lifespan)
        self._page = Guard(self._own, self._key)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._own(scope, receive, send)
        elif scope["path"] == "/" or f"{scope['path']}/".startswith(PAGE):
            await self._page(scope, receive, send)
        else:
            await self._live.edition(scope, receive, send)

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        async with self._live.running(self._rebuilt):
            self._started(f"{PAGE}?key={self._key}" if self._key else PAGE)
            yield
