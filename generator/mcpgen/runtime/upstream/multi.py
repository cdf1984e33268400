"""Runs libcurl's transfers on the event loop.

PycURL's AsyncCurlMulti does the same, but sets a timer and several callbacks for every transfer. Here the transfers of
one turn of the loop share them.
"""

import asyncio
from contextlib import suppress
from typing import Any, TypeAlias

import pycurl  # type: ignore[import-untyped]

Handle: TypeAlias = Any
Failure: TypeAlias = tuple[int, str]
"""libcurl's code and message."""


class Multi:
    def __init__(self, idle_connections: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._outcomes: dict[Handle, asyncio.Future[Failure | None]] = {}
        self._watched: dict[int, int] = {}
        self._turn: asyncio.Handle | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_MAXCONNECTS, idle_connections)
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._watch)

    def start(self, handle: Handle) -> asyncio.Future[Failure | None]:
        self._multi.add_handle(handle)
        self._wake()
        outcome = self._outcomes[handle] = self._loop.create_future()
        return outcome

    def abort(self, handle: Handle) -> None:
        """Closes the connection of a transfer that is under way."""
        if outcome := self._outcomes.pop(handle, None):
            self._multi.remove_handle(handle)
            outcome.cancel()
            self._wake()

    def resume(self, handle: Handle) -> None:
        """Go on with a transfer that its write callback paused."""
        if handle in self._outcomes:
            # A failure here shows in the transfer's outcome too.
            with suppress(pycurl.error):
                handle.pause(pycurl.PAUSE_CONT)
            self._wake()

    def close(self) -> None:
        for handle in list(self._outcomes):
            self.abort(handle)
        self._multi.close()
        for socket in list(self._watched):
            self._watch(pycurl.POLL_REMOVE, socket)
        for pending in filter(None, (self._turn, self._timer)):
            pending.cancel()

    def _watch(self, events: int, socket: int, *_unused: object) -> None:
        """POLL_REMOVE has neither of the two bits."""
        changed = events ^ self._watched.pop(socket, 0)
        if events != pycurl.POLL_REMOVE:
            self._watched[socket] = events
        if changed & pycurl.POLL_IN:
            if events & pycurl.POLL_IN:
                self._loop.add_reader(socket, self._on_ready, socket, pycurl.CSELECT_IN)
            else:
                self._loop.remove_reader(socket)
        if changed & pycurl.POLL_OUT:
            if events & pycurl.POLL_OUT:
                self._loop.add_writer(socket, self._on_ready, socket, pycurl.CSELECT_OUT)
            else:
                self._loop.remove_writer(socket)

    def _on_ready(self, socket: int, event: int) -> None:
        self._act(socket, event)
        self._wake()

    def _wake(self) -> None:
        self._turn = self._turn or self._loop.call_soon(self._take_turn)

    def _take_turn(self) -> None:
        self._turn = None
        self._act(pycurl.SOCKET_TIMEOUT, 0)
        _, succeeded, failed = self._multi.info_read()
        for handle in succeeded:
            self._finish(handle, None)
        for handle, code, message in failed:
            self._finish(handle, (code, message))
        if self._timer:
            self._timer.cancel()
        milliseconds = self._multi.timeout()
        self._timer = self._loop.call_later(milliseconds / 1000, self._wake) if milliseconds >= 0 else None

    def _act(self, socket: int, event: int) -> None:
        try:
            self._multi.socket_action(socket, event)
        except pycurl.error:
            # Once `_watch` has failed, libcurl neither runs nor times out the transfers that it holds.
            for handle in list(self._outcomes):
                self._finish(handle, (pycurl.E_ABORTED_BY_CALLBACK, ""))

    def _finish(self, handle: Handle, failure: Failure | None) -> None:
        self._multi.remove_handle(handle)
        if not (outcome := self._outcomes.pop(handle)).done():
            outcome.set_result(failure)
