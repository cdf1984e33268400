"""Runs tasks from the queue inside the server's process, a bounded number at a time."""

import asyncio
import contextvars
import itertools
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from ..declarations import Tool
from ..rounds.account import account_digest
from ..running.runner import Runner
from ..settings import Settings
from ..store.base import StoreError
from .ledger import Ledger
from .queue import Queue
from .recovery import Recovery, current, hand_on
from .run import Run

log = logging.getLogger("mcp.tasks")

MAX_POLLING = 1000
"""Runs that only wait for an API's job do not count against MCP_TASK_CONCURRENCY, but against this."""

_IDLE_SECONDS = 0.5
_LAST_WRITE_SECONDS = 2
_SWEEPS_PER_PURGE = 8


class Workers:
    def __init__(
        self, tools: Mapping[str, Tool], runner: Runner, ledger: Ledger, queue: Queue, settings: Settings
    ) -> None:
        self._tools = tools
        self._runner = runner
        self._ledger = ledger
        self._queue = queue
        self._settings = settings
        self._account = account_digest(settings)
        self._runs: dict[asyncio.Task[None], Run] = {}
        self._loops: list[asyncio.Task[None]] = []
        self._wake = asyncio.Event()
        self._deadline: float | None = None

    def start(self) -> None:
        """Does nothing while they are at work."""
        if self._deadline is None and (not self._loops or self._loops[0].done()):
            self._wake = asyncio.Event()
            # An empty context, or they would carry that of the request which happened to start them.
            self._loops = [
                asyncio.create_task(loop, context=contextvars.Context()) for loop in (self._feed(), self._recover())
            ]

    def nudge(self) -> None:
        """There is work, or room for it. What other processes enqueue is found by looking."""
        self._wake.set()

    def interrupt(self, id: str) -> None:
        """Spare a run in this process the wait to find that its task was cancelled."""
        for run in self._runs.values():
            if run.task.id == id:
                run.stop()

    def wind_down(self, spent: float = 0) -> None:
        """Take no more, and hand on the jobs that are only being polled. `spent` is gone of the time to finish."""
        self._deadline = self._deadline or time.monotonic() + self._settings.drain_timeout - spent
        self._rebalance()

    async def close(self) -> None:
        self.wind_down()
        assert self._deadline
        if self._loops:
            feed, recover = self._loops
            recover.cancel()
            await asyncio.wait([feed], timeout=_LAST_WRITE_SECONDS)
        if self._runs:
            await asyncio.wait(self._runs, timeout=max(0, self._deadline - time.monotonic()))
        for run in self._runs.values():
            run.stop()
        if self._runs:
            await asyncio.wait(self._runs, timeout=_LAST_WRITE_SECONDS)
        for each in (*self._loops, *self._runs):
            each.cancel()
        # An app may be started again, as tests do.
        self._loops, self._deadline = [], None

    async def _feed(self) -> None:
        while self._deadline is None:
            self._wake.clear()
            with _survived():
                if self._has_room() and self._queue.exists and (ticket := await self._queue.take()):
                    await self._begin(ticket)
                    continue
            with suppress(TimeoutError):
                async with asyncio.timeout(_IDLE_SECONDS):
                    await self._wake.wait()

    async def _recover(self) -> None:
        recovery = Recovery(self._ledger, self._queue, self._settings.task_lease)
        for sweep in itertools.count():
            with _survived():
                if self._queue.exists:
                    await recovery.sweep()
                    if sweep % _SWEEPS_PER_PURGE == 0:
                        await self._queue.purge_others()
            await asyncio.sleep(self._settings.task_lease / 4)

    def _has_room(self) -> bool:
        polling = sum(run.poll is not None for run in self._runs.values())
        return len(self._runs) - polling < self._settings.task_concurrency and polling < MAX_POLLING

    async def _begin(self, ticket: str) -> None:
        if (task := await current(ticket, self._ledger, self._queue)) is None or not task.waiting:
            return
        if self._deadline is not None:
            await self._queue.offer(ticket)
            return
        if not task.account and task.queue == self._queue.name:
            task = replace(task, account=self._account)
        run = Run(task, self._ledger, self._account, self._settings.task_lease, self._rebalance)
        self._runs[turn := asyncio.create_task(self._see_through(run, ticket))] = run
        turn.add_done_callback(self._forget)

    async def _see_through(self, run: Run, ticket: str) -> None:
        with _survived():
            if task := await run.take_turn(self._runner, self._tools.get(run.task.tool)):
                await hand_on(ticket, task, self._queue)

    def _forget(self, turn: asyncio.Task[None]) -> None:
        del self._runs[turn]
        self.nudge()

    def _rebalance(self) -> None:
        if self._deadline is not None:
            for run in self._runs.values():
                if run.poll:
                    run.stop()
        self.nudge()


@contextmanager
def _survived() -> Iterator[None]:
    """Whatever fails, the ticket stays on file for recovery. The store logs its own faults."""
    try:
        yield
    except StoreError:
        pass
    except Exception:
        log.exception("The task workers met a fault")
