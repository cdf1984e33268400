"""Limits the rate of each caller's calls: per process, or across replicas if the store has counters."""

import asyncio
import math
import time
from collections import OrderedDict
from dataclasses import dataclass, field

from ..errors import RATE_LIMITED, RpcError
from ..protocol.request import Channel
from ..settings import Rate
from ..store.base import Counters, Store, StoreError

_STORE_TIMEOUT = 0.5
_RETRY_SECONDS = 0.5


@dataclass(slots=True)
class _Quota:
    """The calls that this process has reserved from the shared counter for one caller."""

    calls: int = 0
    end: float = 0
    exhausted: bool = False
    """Whether the shared counter has reached the limit for the window that lasts until `end`."""
    waiting: int = 0
    refill: asyncio.Task[None] | None = None


@dataclass(slots=True)
class _Window:
    """One caller's current window in this process."""

    end: float
    calls: int = 0
    quota: _Quota = field(default_factory=_Quota)


class RateLimit:
    """A fixed-window rate limiter. A caller's window starts with its first call."""

    def __init__(self, rate: Rate, store: Store) -> None:
        self._rate = rate
        self._shared = _SharedLimit(rate, store) if isinstance(store, Counters) else None
        self._windows = OrderedDict[str, _Window]()
        """The windows, oldest first. A plain dict is slow to find its first key after many deletions."""

    async def count(self, channel: Channel) -> None:
        """Count one call. Raises RpcError if the caller is over the limit."""
        key, now = channel.address or channel.caller.account, time.monotonic()
        if (window := self._windows.get(key)) is None or window.end <= now:
            self._evict_expired(now)
            window = self._windows[key] = _Window(now + self._rate.seconds)
        if self._shared is None or (wait := await self._shared.acquire(key, window.quota)) is None:
            wait = window.end - now if window.calls >= self._rate.calls else 0
        if wait:
            raise self._limit_error(math.ceil(wait))
        window.calls += 1

    def _evict_expired(self, now: float) -> None:
        while self._windows and self._windows[oldest := next(iter(self._windows))].end <= now:
            del self._windows[oldest]

    def _limit_error(self, wait: int) -> RpcError:
        message = f"Over the limit of {self._rate.calls} calls in {self._rate.seconds} s (MCP_RATE_LIMIT)."
        return RpcError(RATE_LIMITED, f"{message} Try again in {wait} s.", None, {"retry-after": str(wait)})


class _SharedLimit:
    """A limit across replicas. Each reserves calls in batches, so most calls do not wait for the store."""

    def __init__(self, rate: Rate, counters: Counters) -> None:
        self._rate = rate
        self._counters = counters
        self._down = False
        self._next_try = 0.0

    async def acquire(self, key: str, quota: _Quota) -> float | None:
        """Take one call from `quota` and return 0, or return the seconds to wait. Returns None if the store is down."""
        while True:
            if (left := quota.end - time.monotonic()) > 0:
                if quota.calls:
                    quota.calls -= 1
                    return 0
                if quota.exhausted:
                    return left
            if self._down:
                self._probe(key, quota)
                return None
            await self._wait_for_refill(key, quota)

    def _probe(self, key: str, quota: _Quota) -> None:
        """Check in the background whether the store has recovered."""
        if not quota.refill and (now := time.monotonic()) >= self._next_try:
            self._next_try = now + _RETRY_SECONDS
            quota.refill = asyncio.create_task(self._refill(key, quota))

    async def _wait_for_refill(self, key: str, quota: _Quota) -> None:
        quota.refill = refill = quota.refill or asyncio.create_task(self._refill(key, quota))
        quota.waiting += 1
        try:
            await asyncio.wait([refill], timeout=_STORE_TIMEOUT)
        finally:
            quota.waiting -= 1
        self._down |= not refill.done()

    async def _refill(self, key: str, quota: _Quota) -> None:
        limit = self._rate.calls
        amount = max(1, limit // 100, quota.waiting)
        try:
            total, left = await self._counters.add(f"rate:{key}", amount, self._rate.seconds)
        except StoreError:
            self._down = True
        else:
            self._down = False
            quota.calls = max(0, min(total, limit) - (total - amount))
            quota.end, quota.exhausted = time.monotonic() + left, total >= limit
        finally:
            quota.refill = None
