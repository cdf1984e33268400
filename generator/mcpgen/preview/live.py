"""Keeps the running server in step with its spec."""

import asyncio
import logging
import signal
import stat
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, Self, TypeAlias

import uvicorn
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.lifespan.on import LifespanOn

from ..compiler import Build
from ..diagnostics import Finding, Place, Severity, SpecError
from ..emit.templates import files_under
from ..loader.locations import Address
from ..runtime.app import McpApp
from ..runtime.declarations import Server
from ..runtime.errors import UNAVAILABLE, RpcError, SettingError
from ..runtime.protocol import jsonrpc
from ..runtime.server.service import Service
from ..runtime.settings import Settings
from ..runtime.upstream.base_urls import BaseUrls
from ..runtime.upstream.variables import URL, in_effect
from .package import Package

Stamp: TypeAlias = tuple[int, int, int] | None

_POLL_SECONDS = 0.2

# RFC 2606 keeps this name from ever resolving.
_STAND_IN_URL = "https://upstream.invalid"
_HIDDEN_SERVICE = "app.py keeps the result of create_app() under no name, so this page cannot run tools. /mcp works."

log = logging.getLogger("mcp")


class Watch:
    """Polls by path, which survives editors that replace a file, and works on mounted and shared folders."""

    def __init__(self, templates: Path | None) -> None:
        self._folders = [templates] if templates else []
        self._inputs: dict[Path, Stamp] = {}
        self._template_stamps = _stamp_folders(self._folders)

    def add(self, uri: str) -> None:
        """Call this before the file is read, so that an edit made during the build counts as a change."""
        if (address := Address.of(uri)).remote:
            return
        self._inputs[address.path] = _stamp(address.path)
        if self._inputs[address.path] is None:
            # A manifest's folder of templates, or what may become that.
            self._folders.append(address.path)
            self._template_stamps |= _stamp_folders([address.path])

    async def changed(self) -> None:
        """Returns once something has changed and the writing has stopped."""
        built = before = self._inputs, self._template_stamps
        while (now := self._look()) == built or now != before:
            before = now
            await asyncio.sleep(_POLL_SECONDS)

    def _look(self) -> tuple[dict[Path, Stamp], dict[Path, Stamp]]:
        return {path: _stamp(path) for path in self._inputs}, _stamp_folders(self._folders)


def _stamp_folders(folders: list[Path]) -> dict[Path, Stamp]:
    try:
        return {path: _stamp(path) for folder in folders for path in files_under(folder).values()}
    except (OSError, ValueError):
        # A folder went away while it was being listed.
        return {}


def _stamp(path: Path) -> Stamp:
    """None for what is missing, and for a pipe, which cannot be read again."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return (status.st_ino, status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None


class Edition:
    """An ASGI app. Raises SpecError if the build does not load, and SettingError."""

    def __init__(self, built: Build, package: Package, settings: Settings) -> None:
        self.built = built
        self.missing_urls = _missing_urls(built.project.server, settings)
        """What to set, by variable. With any, every request is refused."""
        self._app, service = self._refusing() if self.missing_urls else _load(built, package)
        self.obstacle = "" if service else self._advice or _HIDDEN_SERVICE
        """Why the page cannot run tools. `service` then only describes them."""
        stand_ins = {**settings.environ, **dict.fromkeys(self.missing_urls, _STAND_IN_URL)}
        self.service = service or Service(built.project.server, replace(settings, environ=stand_ins))
        self._lifespan = LifespanOn(uvicorn.Config(self._app, log_config=None, ws="none", proxy_headers=False))
        self._requests = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["state"] = self._lifespan.state.copy()
        with self:
            await self._app(scope, receive, send)

    def __enter__(self) -> Self:
        """Keeps this edition running until the block ends, even if a newer one takes over."""
        self._requests += 1
        return self

    def __exit__(self, *error: object) -> None:
        self._requests -= 1

    async def start(self) -> None:
        """Raises SpecError."""
        if self.missing_urls:
            return
        await self._lifespan.startup()
        if self._lifespan.should_exit:
            place = Place(f"{self.built.project.server.name}/app.py")
            raise SpecError.at(place, "does-not-load", "the app's startup failed", "see the log")

    async def retire(self) -> None:
        """Stop, once the calls under way have ended."""
        self.service.wind_down()
        with suppress(TimeoutError):
            async with asyncio.timeout(self.service.settings.drain_timeout):
                while self._requests:
                    await asyncio.sleep(0.05)
        if not self.missing_urls:
            await self._lifespan.shutdown()

    @property
    def _advice(self) -> str:
        return " ".join(f"{each}." for each in self.missing_urls.values())

    def _refusing(self) -> tuple[ASGIApp, None]:
        refusal = RpcError(UNAVAILABLE, f"This server has not started. {self._advice}")
        return Response(jsonrpc.failure(None, refusal), refusal.status, media_type="application/json"), None


def _load(built: Build, package: Package) -> tuple[ASGIApp, Service | None]:
    """A template may have wrapped the app in middleware, or mounted it in another."""
    module = package.load(built, "app")
    for each in (module.app, *vars(module).values()):
        while not isinstance(each, McpApp) and (inner := getattr(each, "__dict__", {}).get("app")):
            each = inner
        if isinstance(each, McpApp):
            return module.app, each.service
    return module.app, None


def _missing_urls(server: Server, settings: Settings) -> dict[str, str]:
    missing = {}
    for api in server.apis:
        try:
            BaseUrls(server, api, settings.environ)
        except SettingError as error:
            missing[in_effect(URL, api, settings.environ)] = str(error)
    return missing


class Builder(Protocol):
    def __call__(self, *, on_input: Callable[[str], None]) -> Build: ...


class Live:
    """Builds at once, and raises SpecError or SettingError if that fails. Later failures keep the last good edition."""

    def __init__(self, builder: Builder, templates: Path | None, settings: Settings) -> None:
        self._builder, self._templates, self.settings = builder, templates, settings
        self._package = Package()
        self._watch = Watch(templates)
        self._signal_handlers: dict[int, Any] = {}
        self._retiring: set[asyncio.Task[None]] = set()
        self.edition = Edition(self._build(), self._package, settings)
        self.failure: tuple[Finding, ...] = ()
        """The findings of the latest build, if it failed."""
        self.revision = 0
        """Counts the builds that have ended, well or not."""
        self.building = False

    @asynccontextmanager
    async def running(self, report: Callable[[], None]) -> AsyncIterator[None]:
        """`report` is called after each rebuild."""
        self._signal_handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        await self.edition.start()
        follower = asyncio.create_task(self._follow(report))
        try:
            yield
        finally:
            follower.cancel()
            with suppress(asyncio.CancelledError):
                await follower
            await asyncio.gather(self.edition.retire(), *self._retiring)

    def _build(self) -> Build:
        self._watch = Watch(self._templates)
        built = self._builder(on_input=self._watch.add)
        if built.project.scaffold:
            self._watch.add(built.project.scaffold)
        return built

    async def _follow(self, report: Callable[[], None]) -> None:
        while True:
            await self._watch.changed()
            self.building = True
            self.failure = await self._rebuild()
            self.building, self.revision = False, self.revision + 1
            report()

    async def _rebuild(self) -> tuple[Finding, ...]:
        try:
            await self._take_over(Edition(await asyncio.to_thread(self._build), self._package, self.settings))
        except SpecError as error:
            return error.findings
        except SettingError as error:
            return self._blamed_on_spec("bad-setting", str(error), "undo the edit, or set it and start again")
        except Exception as error:
            log.exception("The build failed")
            return self._blamed_on_spec("build-failed", f"the build failed: {error}", "see the log")
        return ()

    async def _take_over(self, edition: Edition) -> None:
        if edition.missing_urls and not self.edition.missing_urls:
            raise SettingError("; ".join(edition.missing_urls.values()))
        # An app hooks in ahead of the handlers that it finds, which would keep every edition before it alive.
        for number, handler in self._signal_handlers.items():
            signal.signal(number, handler)
        await edition.start()
        self._retiring.add(task := asyncio.create_task(self.edition.retire()))
        task.add_done_callback(self._retiring.discard)
        self.edition = edition

    def _blamed_on_spec(self, code: str, message: str, help: str) -> tuple[Finding, ...]:
        return (Finding(Severity.ERROR, code, message, Place(self.edition.built.project.source), help),)
