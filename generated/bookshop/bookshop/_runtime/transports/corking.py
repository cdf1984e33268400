"""uvicorn's HTTP protocol, with a reply's head and body in one packet.

uvicorn writes them apart, which costs a second system call here and often a second wake-up in the client.
"""

import asyncio
from typing import Any, cast

from .limits import LimitedProtocol


class CorkedProtocol(LimitedProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, Corked(transport)))


class Corked:
    """A transport that holds a write back until the next one, or else until the loop's next turn."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._soon = asyncio.get_running_loop().call_soon
        self._held = b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not data:
            self._flush()
        elif held := self._held:
            self._held = b""
            self._transport.writelines((held, data))
        else:
            self._held = data
            self._soon(self._flush)

    def write_eof(self) -> None:
        self._flush()
        self._transport.write_eof()

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        if held := self._held:
            self._held = b""
            if not self.is_closing():
                self._transport.write(held)
