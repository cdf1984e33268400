"""The FastAPI app."""

import asyncio
import multiprocessing
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import ModuleType

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from . import streams
from .declarations import Server
from .errors import SettingError
from .logs import configure_logging
from .production.process import allow_many_connections
from .service import Service
from .settings import Settings
from .transports.drain import Drain, running_server
from .transports.http import Endpoint

PATH = "/mcp"
HEALTH = "/healthz"
READINESS = "/readyz"
# uvicorn replaces a worker that exits with any other status, without end.
_WORKER_CANNOT_START = 3


class McpApp(FastAPI):
    """Add middleware and routes to it, or mount it in another app, as with any FastAPI app."""

    def __init__(self, service: Service) -> None:
        server = service.server
        super().__init__(
            title=server.title or server.name,
            version=server.version,
            openapi_url=None,
            lifespan=self.lifespan,
            # FastAPI's own spans would repeat the service's, with the query string in them.
            telemetry={"auto_configure": False, "exclude": _is_own_route},
        )
        self.service = service
        self._endpoint = Endpoint(service)
        self._drain: Drain | None = None
        self.metadata_routes = self._endpoint.identities.routes()
        """OAuth's well-known routes, for an app that mounts this one to serve at its root too."""
        self.router.routes += self.metadata_routes
        self.router.routes += [Route(PATH, self._endpoint), Route(HEALTH, _health), Route(READINESS, self._readiness)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Where nothing runs `lifespan`, as in a mounted app, the first request starts it.
        if self._drain is None and scope["type"] != "lifespan":
            self._start(mounted=True)
        # The router and its error wrappers are a large share of a small call, and do nothing for this endpoint.
        if scope["type"] == "http" and scope["path"] == PATH and not self.user_middleware:
            await self._endpoint(scope, receive, send)
        else:
            await super().__call__(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, _app: object = None) -> AsyncIterator[None]:
        """An app that mounts this one can run it too, to take up tasks before the first request."""
        self._start(mounted=False)
        try:
            yield
        finally:
            await self.close()

    async def close(self) -> None:
        await self.service.close()
        await self._endpoint.identities.close()
        # uvicorn ends its process with a signal, and a worker ends with os._exit(): neither runs `atexit`.
        if streams.writers:
            await asyncio.to_thread(streams.flush)

    def _start(self, *, mounted: bool) -> None:
        allow_many_connections()
        # In a program that is no server, such as a script with a test client, stdout may carry results.
        streams.unblock(stdout=running_server() is not None)
        self._drain = Drain(self.service, self.close if mounted else None)
        self._drain.install()
        self.service.start()

    async def _readiness(self, _request: Request) -> JSONResponse:
        """Asks neither the store nor the API: all replicas share those, and would leave the balancer together."""
        if self._drain and self._drain.begun:
            return JSONResponse({"status": "draining"}, 503)
        return JSONResponse({"status": "ready"})


def create_app(server: Server, handlers: ModuleType | None = None, settings: Settings | None = None) -> McpApp:
    """Settings come from the environment, where a bad one ends the process. With `settings`, raises SettingError."""
    if settings is None:
        try:
            return create_app(server, handlers, Settings.read(os.environ))
        except SettingError as error:
            print(f"{server.name}: {error}", file=sys.stderr)
            sys.exit(_WORKER_CANNOT_START if multiprocessing.parent_process() else 1)
    configure_logging(settings)
    app = McpApp(Service(server, settings, handlers))
    if settings.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.allowed_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["mcp-session-id", "www-authenticate", "retry-after"],
        )
    return app


async def _health(_request: Request) -> JSONResponse:
    return JSONResponse({"status": "ok"})


def _is_own_route(scope: Scope) -> bool:
    return scope["path"].removeprefix(scope.get("root_path", "")) in (PATH, HEALTH, READINESS)
