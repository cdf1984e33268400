"""Stops serving HTTP on SIGTERM in an order that drops no request, whoever started the app."""

import asyncio
import inspect
import logging
import signal
import socket
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial, wraps
from types import FrameType
from typing import TYPE_CHECKING

from .service import Service

if TYPE_CHECKING:
    import uvicorn

log = logging.getLogger("mcp")

_LINGER_SECONDS = 2


def running_server() -> "uvicorn.Server | None":
    """Find the uvicorn server that runs this thread's event loop, by the signal handler that it has installed."""
    module = sys.modules.get("uvicorn")
    if module is None or threading.current_thread() is not threading.main_thread():
        return None
    handler = inspect.unwrap(found) if callable(found := signal.getsignal(signal.SIGTERM)) else None
    owner = getattr(handler, "__self__", None)
    return owner if isinstance(owner, module.Server) else None


class Drain:
    """Steps in ahead of the ASGI server's signal handlers, since ASGI tells an app only after the last request."""

    def __init__(self, service: Service, close: Callable[[], Awaitable[None]] | None) -> None:
        """`close` is for an app that gets no lifespan events, to be called after the last request."""
        self._service = service
        self._close = close
        self._task: asyncio.Task[None] | None = None

    @property
    def begun(self) -> bool:
        return self._task is not None

    def install(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._intercept(signal.SIGTERM, self._begin)
            self._intercept(signal.SIGINT, self._hurry)

    def _intercept(self, number: int, react: Callable[[Callable[[], None], object], None]) -> None:
        loop, previous = asyncio.get_running_loop(), signal.getsignal(number)
        if not callable(previous) or previous is signal.default_int_handler:
            return

        @wraps(previous)
        def handle(number: int, frame: FrameType | None) -> None:
            if loop.is_running():
                loop.call_soon_threadsafe(react, partial(previous, number, None), getattr(previous, "__self__", None))
            else:
                previous(number, frame)

        signal.signal(number, handle)

    def _hurry(self, stop: Callable[[], None], _owner: object) -> None:
        """Someone at a terminal has no load balancer to wait for."""
        self._service.wind_down()
        stop()

    def _begin(self, stop: Callable[[], None], owner: object) -> None:
        if self._task is None:
            self._task = asyncio.create_task(self._drain(owner))
            self._task.add_done_callback(lambda _: stop())

    async def _drain(self, owner: object) -> None:
        import uvicorn

        settings = self._service.settings
        log.info("Draining: calls under way have %g s to finish", settings.drain_delay + settings.drain_timeout)
        await asyncio.sleep(settings.drain_delay)
        start, patience = time.monotonic(), settings.drain_timeout / 2
        # A 2025 client sends its answer as a new request, and this may be the only process to take it.
        if questions := self._service.questions:
            await asyncio.wait(questions, timeout=patience)
        if isinstance(owner, uvicorn.Server):
            await _retire(owner, start + settings.drain_timeout - time.monotonic())
            if self._close:
                owner.server_state.tasks.add(closing := asyncio.create_task(_close_last(owner, self._close)))
                closing.add_done_callback(owner.server_state.tasks.discard)
        self._service.wind_down(patience, spent=time.monotonic() - start)


async def _close_last(server: "uvicorn.Server", close: Callable[[], Awaitable[None]]) -> None:
    """Runs as one of the requests that uvicorn waits for."""
    while server.server_state.connections or len(server.server_state.tasks) > 1:
        await asyncio.sleep(0.05)
    await close()


async def _retire(server: "uvicorn.Server", seconds: float) -> None:
    """Close the port first, and idle connections later.

    A proxy takes a refused connection to another replica, but cannot repeat a POST that it has sent. uvicorn's own
    order would lose those that are on their way as it closes a kept-alive connection. In its lame duck period it
    answers them, with `Connection: close`.
    """
    await _close_port(server)
    # The connections accepted last are not on uvicorn's books yet.
    await asyncio.sleep(0.01)
    config, linger = server.config, _LINGER_SECONDS if server.server_state.connections else 0
    config.timeout_lame_duck = config.timeout_lame_duck or linger
    config.timeout_graceful_shutdown = config.timeout_graceful_shutdown or max(1, round(seconds - linger))


async def _close_port(server: "uvicorn.Server") -> None:
    """Closing a port resets the connections that wait to be accepted, so those are taken first."""
    ports = [port.dup() for listener in server.servers for port in listener.sockets]
    for listener in server.servers:
        listener.close()
    protocol_class: Callable[..., asyncio.Protocol] = server.config.http_protocol_class
    protocol = partial(
        protocol_class, config=server.config, server_state=server.server_state, app_state=server.lifespan.state
    )
    adopt = partial(asyncio.get_running_loop().connect_accepted_socket, protocol, ssl=server.config.ssl)
    await asyncio.gather(*(adopt(each) for port in ports for each in _last_arrivals(port)), return_exceptions=True)


def _last_arrivals(port: socket.socket) -> list[socket.socket]:
    arrivals = []
    with suppress(OSError), port:
        port.setblocking(False)
        while True:
            arrivals.append(port.accept()[0])
    return arrivals
