"""The Valkey or Redis store, for processes on several machines."""

import asyncio
import math
import re
from collections.abc import Awaitable
from typing import Any
from urllib.parse import parse_qs, urlsplit

from redis.asyncio import BlockingConnectionPool, Redis
from redis.exceptions import RedisError

from ..errors import SettingError
from .base import PUBLISHED_TTL, Outage, PublishedItems

_TIMEOUT = 2
_MAX_CONNECTIONS = 32
_MAX_PUBLISHED = 10_000
# redis-py's other options would have it repeat commands, decode replies or size its pools.
_OPTION = re.compile(r"ssl_\w+|socket_\w+|db|protocol|client_name|health_check_interval")
_REPLACE = "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('SET', KEYS[1], ARGV[2], 'KEEPTTL') end"


class ValkeyStore:
    """A `Store` with `Counters` in Valkey or Redis. Commands have a short timeout and are never retried.

    Raises SettingError for an invalid URL.
    """

    def __init__(self, url: str, server_name: str) -> None:
        self.url = url
        """The URL in redis-py's form. It may hold a password."""
        self._prefix = f"mcp:{server_name}:"
        self._stream_key = self._prefix + "news"
        self._client = Redis.from_pool(_create_pool(url))
        self._outage = Outage(urlsplit(url).netloc.rpartition("@")[2])

    async def get(self, key: str) -> bytes | None:
        value: bytes | None = await self._run(self._client.get(self._prefix + key))
        return value

    async def put(self, key: str, value: bytes, ttl: float) -> None:
        await self._run(self._client.set(self._prefix + key, value, px=_milliseconds(ttl)))

    async def setdefault(self, key: str, value: bytes) -> bytes:
        return await self._run(self._client.set(self._prefix + key, value, nx=True, get=True)) or value

    async def swap(self, key: str, value: bytes) -> bytes | None:
        old: bytes | None = await self._run(
            self._client.set(self._prefix + key, value, xx=True, keepttl=True, get=True)
        )
        return old

    async def replace(self, key: str, old: bytes, new: bytes) -> bool:
        return bool(await self._run(self._client.eval(_REPLACE, 1, self._prefix + key, old, new)))

    async def epoch(self) -> str:
        """Return the server's run id, or "" if it uses an append-only file and has not failed over.

        Only the append-only file keeps every write across a restart: a snapshot is older, and a replica may lag.
        """
        info = await self._run(self._client.info("server", "persistence", "replication"))
        promoted = info.get("second_repl_offset", -1) != -1
        return "" if info.get("aof_enabled") and not promoted else str(info.get("run_id"))

    async def add(self, key: str, amount: int, ttl: float) -> tuple[int, float]:
        key, pipeline = self._prefix + key, self._client.pipeline()
        pipeline.incrby(key, amount)
        pipeline.pexpire(key, _milliseconds(ttl), nx=True)
        pipeline.pttl(key)
        total, _, left = await self._run(pipeline.execute())
        return total, left / 1000

    async def publish(self, item: bytes) -> None:
        pipeline = self._client.pipeline()
        pipeline.xadd(self._stream_key, {"item": item}, maxlen=_MAX_PUBLISHED)
        pipeline.expire(self._stream_key, PUBLISHED_TTL)
        await self._run(pipeline.execute())

    async def read_published(self, cursor: str | None) -> PublishedItems:
        if cursor is None:
            last = await self._run(self._client.xrevrange(self._stream_key, count=1))
            return PublishedItems(last[0][0].decode() if last else "0", [])
        entries = await self._run(self._client.xrange(self._stream_key, f"({cursor}"))
        return PublishedItems(
            entries[-1][0].decode() if entries else cursor, [fields[b"item"] for _, fields in entries]
        )

    async def close(self) -> None:
        await self._client.aclose()

    async def _run(self, work: Awaitable[Any]) -> Any:
        try:
            async with asyncio.timeout(_TIMEOUT):
                result = await work
        except (RedisError, OSError) as error:
            raise self._outage.failed(error) from None
        self._outage.end()
        return result


def _create_pool(url: str) -> BlockingConnectionPool:
    try:
        # An unescaped "/", "?" or "#" in a password would turn part of it into the host, which is logged.
        parts = urlsplit(url)
        if not parts.hostname or parts.fragment or "@" in parts.query or not re.fullmatch(r"/?[0-9]*", parts.path):
            raise ValueError
        if not all(map(_OPTION.fullmatch, parse_qs(parts.query))):
            raise ValueError
        pool = BlockingConnectionPool.from_url(url, max_connections=_MAX_CONNECTIONS)
        # This connects to nothing, and finds the query options that do not exist.
        pool.connection_class(**pool.connection_kwargs)
    except (ValueError, TypeError, RedisError):
        raise SettingError(
            "MCP_STORE must have the form redis://USER:PASSWORD@HOST:PORT/DATABASE, with the password percent-encoded"
            " and no options but redis-py's ssl_*, socket_*, db, protocol, client_name and health_check_interval"
        ) from None
    return pool


def _milliseconds(seconds: float) -> int:
    return max(1, math.ceil(seconds * 1000))
