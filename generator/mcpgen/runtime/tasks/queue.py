"""The queue: huey's storage for SQLite or Valkey. It carries tickets, which are plain text, and never a pickle.

A dequeue from huey's SQLite storage cannot be acknowledged or undone. So each ticket is also on file in huey's
key-value data until its turn is over, where recovery finds those that a dead process took with it.
"""

import asyncio
import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from huey.storage import BaseStorage, RedisStorage, SqliteStorage  # type: ignore[import-untyped, import-not-found, unused-ignore]

from ..declarations import Server
from ..settings import Settings
from ..store.base import Outage, Store, StoreError
from ..store.sqlite import SqliteStore
from ..upstream.variables import CALLER_HEADER, HEADERS
from ..vault import digest

T = TypeVar("T")

_TIMEOUT = 3
# What decides as whom a process calls the API.
_CREDENTIALS = ("MCP_AUTH_", HEADERS, "MCP_UPSTREAM_CERT", CALLER_HEADER, "MCP_EXCHANGE_")


def queue_name(server: Server, targets: Sequence[str], settings: Settings) -> str:
    """The same only for processes that would run a task alike: same tools, APIs, credentials and caution."""
    credentials = {name: value for name, value in settings.environ.items() if name.startswith(_CREDENTIALS)}
    tools = [tool.name for tool in server.tools if tool.task]
    identity = digest([server.name, targets, tools, credentials, settings.confirm])
    # Slow to compute, since the name can be read in the store and a credential may be a password.
    return "tasks_" + hashlib.scrypt(identity.encode(), salt=server.name.encode(), n=4096, r=8, p=1, dklen=12).hex()


class Queue:
    """Raises StoreError."""

    def __init__(self, name: str, store: Store) -> None:
        self.name = name
        self._store = store
        self._storage: BaseStorage | None = None
        self._outage = Outage("the task queue")
        # huey's calls block.
        self._thread = ThreadPoolExecutor(1, "queue")

    @property
    def exists(self) -> bool:
        """False while nothing has needed the SQLite file, which looking for work must not create."""
        return not isinstance(self._store, SqliteStore) or self._store.path.exists()

    async def file(self, ticket: str) -> None:
        """From here on the turn will be run, whichever process dies."""
        await self._run(lambda storage: storage.put_data(ticket, b""))

    async def offer(self, ticket: str) -> None:
        """Enqueue a ticket that is on file. Should that fail, recovery does it later."""
        with suppress(StoreError):
            await self._run(lambda storage: storage.enqueue(ticket.encode()))

    async def take(self) -> str | None:
        data = await self._run(lambda storage: storage.dequeue())
        return data and str(data, "ascii")

    async def discard(self, ticket: str) -> None:
        await self._run(lambda storage: storage.delete_data(ticket))

    async def length(self) -> int:
        return await self._run(lambda storage: int(storage.queue_size()))

    async def taken(self) -> set[str]:
        """The tickets that are on file and not in the queue."""

        def read(storage: BaseStorage) -> set[str]:
            filed = set(storage.result_items())
            return filed and filed - {str(data, "ascii") for data in storage.enqueued_items()}

        return await self._run(read)

    async def close(self) -> None:
        if storage := self._storage:
            self._storage = None
            self._thread.submit(storage.pool.disconnect if isinstance(storage, RedisStorage) else storage.close)

    async def _run(self, work: Callable[[BaseStorage], T]) -> T:
        def call() -> T:
            self._storage = self._storage or self._connect()
            return work(self._storage)

        if self._storage is None:
            # The store goes first, as it refuses a file of another format, to which huey would add its tables.
            await self._store.get(self.name)
        try:
            # The connection's own timeout would not cover the wait for the thread.
            async with asyncio.timeout(_TIMEOUT):
                value = await asyncio.wrap_future(self._thread.submit(call))
        except Exception as error:
            raise self._outage.failed(error) from None
        self._outage.end()
        return value

    def _connect(self) -> BaseStorage:
        if isinstance(self._store, SqliteStore):
            return SqliteStorage(self.name, self._store.path, timeout=_TIMEOUT)
        from redis import ConnectionPool

        from ..store.valkey import ValkeyStore

        assert isinstance(self._store, ValkeyStore)
        pool = ConnectionPool.from_url(self._store.url, socket_timeout=_TIMEOUT, socket_connect_timeout=_TIMEOUT)
        return RedisStorage(self.name, blocking=False, connection_pool=pool)
