"""The interface of a store, and its errors."""

import logging
from typing import NamedTuple, Protocol, runtime_checkable

from ..errors import UNAVAILABLE, RpcError

log = logging.getLogger("mcp.store")

PUBLISHED_TTL = 300
"""The seconds for which a published item is kept for readers."""


class StoreError(RpcError):
    """The store is unavailable. The cause is only logged, since it may include the store's address."""

    def __init__(self) -> None:
        super().__init__(UNAVAILABLE, "This needs the server's store (MCP_STORE), which is unavailable. Try later.")


class Outage:
    """An outage tracker that logs the first failure and the recovery, instead of every failed call."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._ongoing = False

    def failed(self, error: Exception) -> StoreError:
        """Record a failure, and return the error to raise."""
        if not self._ongoing:
            log.error("The store at %s failed: %s", self._address, str(error) or "it did not answer in time")
        self._ongoing = True
        return StoreError()

    def end(self) -> None:
        """Record a success."""
        if self._ongoing:
            log.warning("The store at %s works again", self._address)
        self._ongoing = False


class PublishedItems(NamedTuple):
    """A batch of published items, and the cursor to read on from."""

    cursor: str
    items: list[bytes]


class Store(Protocol):
    """A key-value store with expiry and publish/subscribe.

    Each method is atomic across all processes that share the store, and raises StoreError if it is unavailable.
    """

    async def get(self, key: str) -> bytes | None: ...

    async def put(self, key: str, value: bytes, ttl: float) -> None: ...

    async def setdefault(self, key: str, value: bytes) -> bytes:
        """Store `value` with no expiry unless the key exists, and return the key's value."""

    async def swap(self, key: str, value: bytes) -> bytes | None:
        """Replace a value, keeping its expiry, and return the old one. Does nothing if the key is absent."""

    async def replace(self, key: str, old: bytes, new: bytes) -> bool:
        """Compare and set: replace a value if it equals `old`, keeping its expiry. Returns whether it did."""

    async def epoch(self) -> str:
        """Return an id that changes whenever the store may have lost writes, as in a restart or a failover."""

    async def publish(self, item: bytes) -> None:
        """Append an item for every process to read."""

    async def read_published(self, cursor: str | None) -> PublishedItems:
        """Return the items published after `cursor`. If it is None, return only the current cursor."""

    async def close(self) -> None: ...


@runtime_checkable
class Counters(Protocol):
    """Atomic counters, offered by a store that is fast enough for rate limiting."""

    async def add(self, key: str, amount: int, ttl: float) -> tuple[int, float]:
        """Increment a counter, and return its total and its seconds to expiry. `ttl` runs from its creation."""
