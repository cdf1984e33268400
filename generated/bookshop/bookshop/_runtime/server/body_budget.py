"""Bounds the memory that the large request bodies of one process take together."""

import asyncio

MAX_BUFFERED = 64 << 20
SMALL_BODY = 256 << 10
"""A body up to this size never waits for memory. uvicorn buffers as much for each connection anyway."""


class BodyBudget:
    """A memory budget for large request bodies, whose readers wait while it is used up.

    Only bytes that have arrived count, so that a Content-Length cannot reserve anything. One body at a time may go over
    the budget, since bodies that are each half read would otherwise wait for each other.
    """

    def __init__(self) -> None:
        self._sizes: dict[object, int] = {}
        self._total = 0
        self._over: object = None
        self._released = asyncio.Event()

    async def reserve(self, holder: object, size: int) -> None:
        """Record that `holder` has read `size` bytes in all, and return once it may read more."""
        self._total += size - self._sizes.get(holder, 0)
        self._sizes[holder] = size
        while self._total > MAX_BUFFERED and self._over is not holder:
            if self._over is None:
                self._over = holder
            else:
                await self._released.wait()

    def release(self, holder: object) -> None:
        if holder in self._sizes:
            self._total -= self._sizes.pop(holder)
            if self._over is holder:
                self._over = None
            self._released.set()
            self._released = asyncio.Event()
