"""Limits each caller's calls: in this process, and across replicas where the store can count."""

import asyncio
import math
import time
from collections import OrderedDict
from dataclasses import dataclass, field

from ..errors import RATE_LIMITED, RpcError
from ..protocol.request import Channel
from ..settings import Rate
from ..store.base import Counters, Store, StoreError

_PATIENCE_SECONDS = 0.5
_RETRY_SECONDS = 0.5


@dataclass(slots=True)
class Allowance:
    """What this process has drawn for one caller."""

    calls: int = 0
    end: float = 0
    last: bool = False
    """There is no more to draw before `end`."""
    waiting: int = 0
    draw: asyncio.Task[None] | None = None


class SharedAllowances:
    def __init__(self, rate: Rate, counters: Counters) -> None:
        self._rate = rate
        self._counters = counters
        self._down = False
        self._next_try = 0.0

    async def take(self, who: str, share: Allowance) -> float | None:
        """The seconds until `who` may call, which is 0 for now. None if the store cannot say."""
        while True:
            if (left := share.end - time.monotonic()) > 0:
                if share.calls:
                    share.calls -= 1
                    return 0
                if share.last:
                    return left
            if self._down:
                self._probe(who, share)
                return None
            await self._wait_for_more(who, share)

    def _probe(self, who: str, share: Allowance) -> None:
        """Find out whether the store is back, with no call waiting for the answer."""
        if not share.draw and (now := time.monotonic()) >= self._next_try:
            self._next_try = now + _RETRY_SECONDS
            share.draw = asyncio.create_task(self._draw(who, share))

    async def _wait_for_more(self, who: str, share: Allowance) -> None:
        share.draw = draw = share.draw or asyncio.create_task(self._draw(who, share))
        share.waiting += 1
        try:
            await asyncio.wait([draw], timeout=_PATIENCE_SECONDS)
        finally:
            share.waiting -= 1
        self._down |= not draw.done()

    async def _draw(self, who: str, share: Allowance) -> None:
        limit = self._rate.calls
        amount = max(1, limit // 100, share.waiting)
        try:
            total, left = await self._counters.add(f"rate:{who}", amount, self._rate.seconds)
        except StoreError:
            self._down = True
        else:
            self._down = False
            share.calls = max(0, min(total, limit) - (total - amount))
            share.end, share.last = time.monotonic() + left, total >= limit
        finally:
            share.draw = None


@dataclass(slots=True)
class _Window:
    end: float
    calls: int = 0
    share: Allowance = field(default_factory=Allowance)


class RateLimit:
    """A caller's window opens with its first call."""

    def __init__(self, rate: Rate, store: Store) -> None:
        self._rate = rate
        self._shares = SharedAllowances(rate, store) if isinstance(store, Counters) else None
        self._windows = OrderedDict[str, _Window]()
        """Oldest first. To find a plain dict's first key takes time for each one that was deleted before it."""

    async def count(self, channel: Channel) -> None:
        who, now = channel.address or channel.caller.account, time.monotonic()
        if (window := self._windows.get(who)) is None or window.end <= now:
            self._forget(now)
            window = self._windows[who] = _Window(now + self._rate.seconds)
        if self._shares is None or (wait := await self._shares.take(who, window.share)) is None:
            wait = window.end - now if window.calls >= self._rate.calls else 0
        if wait:
            raise self._refusal(math.ceil(wait))
        window.calls += 1

    def _forget(self, now: float) -> None:
        while self._windows and self._windows[oldest := next(iter(self._windows))].end <= now:
            del self._windows[oldest]

    def _refusal(self, wait: int) -> RpcError:
        message = f"Over the limit of {self._rate.calls} calls in {self._rate.seconds} s (MCP_RATE_LIMIT)."
        return RpcError(RATE_LIMITED, f"{message} Try again in {wait} s.", None, {"retry-after": str(wait)})
