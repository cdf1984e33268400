"""The FastAPI app."""

import asyncio
import multiprocessing
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property, partial
from types import MethodType, ModuleType
from typing import cast

from fastapi import FastAPI
from fastapi.routing import APIRoute
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Match, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from . import streams
from .declarations import Server
from .errors import SettingError
from .observability.logs import configure_logging
from .server.dependencies import Dependencies, DependencyRunner, enclosing_dependencies, proceed
from .server.http import Endpoint
from .server.process import allow_many_connections
from .server.service import Service
from .server.shutdown import Drain, running_server
from .settings import Settings

PATH = "/mcp"
HEALTH = "/healthz"
READINESS = "/readyz"
# uvicorn replaces a worker that exits with any other status, without end.
_WORKER_CANNOT_START = 3


class McpApp(FastAPI):
    """Add middleware, dependencies and routes to it, mount it or include its router, as with any FastAPI app.

    Dependencies guard /mcp alone. Probes and OAuth discovery come without credentials.
    """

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
        self._dependencies = DependencyRunner(service.settings, self._endpoint.bodies)
        self._drain: Drain | None = None
        self._lifespans = 0
        self.metadata_routes = self._endpoint.identities.routes()
        """OAuth's well-known routes, for an app that mounts this one to serve at its root too."""
        self._route = _McpRoute(PATH, self._mcp, methods=["POST", "GET", "DELETE", "OPTIONS"], include_in_schema=False)
        self.router.routes += self.metadata_routes
        self.router.routes += [self._route, Route(HEALTH, _health), Route(READINESS, self._readiness)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Where nothing runs `lifespan`, as in a mounted app, the first request starts it.
        if self._drain is None and scope["type"] != "lifespan":
            self._start(mounted=True)
        app: ASGIApp
        exact = scope["type"] == "http" and scope["path"] == PATH
        # The router and its error wrappers are a large share of a small call, and do nothing for this endpoint.
        if exact and not self.user_middleware and not self.router.dependencies:
            app = self._endpoint
        else:
            app = super().__call__
        # FastAPI skips an app's dependencies for whatever is mounted in it, which would leave /mcp open.
        if "router" in scope and (exact or self._route.matches(scope)[0] is not Match.NONE):
            await self._dependencies.run(enclosing_dependencies(scope), app, scope, receive, send)
        else:
            await app(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, _app: object = None) -> AsyncIterator[None]:
        """An app that mounts this one can run it too, to take up tasks before the first request."""
        # An app that includes the router runs this already, and may also name it as its own lifespan.
        if not self._lifespans:
            self._start(mounted=False)
        self._lifespans += 1
        try:
            yield
        finally:
            self._lifespans -= 1
            if not self._lifespans:
                await self.close()

    async def close(self) -> None:
        await self.service.close()
        await self._endpoint.identities.close()
        # uvicorn ends its process with a signal, and a worker ends with os._exit(): neither runs `atexit`.
        if streams.writers:
            await asyncio.to_thread(streams.flush)

    def _start(self, *, mounted: bool) -> None:
        allow_many_connections()
        server = running_server()
        # In a program that is no server, such as a script with a test client, stdout may carry results.
        streams.unblock(stdout=server is not None)
        if server:
            from .server.connections import limit_connections

            limit_connections(server, self.service.settings.request_timeout)
        self._drain = Drain(self.service, self.close if mounted else None)
        self._drain.install()
        self.service.start()

    async def _mcp(self, request: Request, response: Response) -> Response:
        return await proceed(request, response)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve /mcp behind this app's dependencies, which are looked up each time since the list may grow."""
        dependencies = Dependencies(self.router.dependencies, (scope.get("app"), self))
        await self._dependencies.run(dependencies, self._endpoint, scope, receive, send)

    async def _serve_included(self, route: "_McpRoute", scope: Scope, receive: Receive, send: Send) -> None:
        """Serve /mcp in an app that includes the router: its dependencies run first, then all that guards it here."""
        if self._drain is None:
            self._start(mounted=True)
        context = scope.get("fastapi", {}).get("effective_route_context")
        applied = (context if getattr(context, "original_route", None) is route else route).dependencies
        others = enclosing_dependencies(scope, skip=[*applied, *self.router.dependencies])
        rest = partial(self._dependencies.run, others, self._behind_middleware)
        await self._dependencies.run_route(partial(APIRoute.handle, route), rest, scope, receive, send)

    @cached_property
    def _behind_middleware(self) -> ASGIApp:
        app: ASGIApp = self._serve
        for middleware, args, kwargs in reversed(self.user_middleware):
            app = middleware(app, *args, **kwargs)
        return app

    async def _readiness(self, _request: Request) -> JSONResponse:
        """Asks neither the store nor the API: all replicas share those, and would leave the balancer together."""
        if self._drain and self._drain.begun:
            return JSONResponse({"status": "draining"}, 503)
        return JSONResponse({"status": "ready"})


class _McpRoute(APIRoute):
    """An APIRoute, since `include_router` gives its dependencies to no other kind of route."""

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Older versions of FastAPI copy an included route, and keep only its constructor's arguments.
        app = cast(McpApp, cast(MethodType, self.endpoint).__self__)
        if scope.get("app") is app:
            await app._serve(scope, receive, send)
        else:
            await app._serve_included(self, scope, receive, send)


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
