"""Runs tasks from the queue inside the server's process, a bounded number at a time."""

import asyncio
import contextvars
import itertools
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from ..caller import UpstreamAuth
from ..content import error_result
from ..declarations import JsonObject, Tool
from ..elicitation import questions
from ..elicitation.confirmation import abridge
from ..elicitation.dialogue import ANSWER_SECONDS, CallContext, Dialogue, Record, naming_writes
from ..elicitation.request_state import account_digest
from ..errors import INTERNAL_ERROR, RpcError, ToolError, internal_error
from ..execution.executor import Executor, PreparedCall
from ..json_codec import encode
from ..observability import tracing
from ..results.payload import without_surrogates
from ..settings import Settings
from ..store.base import StoreError
from ..store.vault import digest
from ..upstream.messages import UpstreamRequest
from .queue import Queue, Recovery, current, hand_on
from .task import PARTLY_DONE, Outcome, Task, TaskInput, TaskStore, Transition

T = TypeVar("T")
log = logging.getLogger("mcp.tasks")

_LOOK_SECONDS = 0.25
_LOOK_SECONDS_WHILE_POLLING = 1
_MAX_MESSAGE = 1000

MAX_POLLING = 1000
"""Runs that only wait for an API's job do not count against MCP_TASK_CONCURRENCY, but against this."""

_IDLE_SECONDS = 0.5
_LAST_WRITE_SECONDS = 2
_SWEEPS_PER_PURGE = 8


class TaskRun:
    def __init__(
        self, task: Task, ledger: TaskStore, account: str, lease: float, on_polling: Callable[[], None]
    ) -> None:
        self.task = task
        self.poll = task.poll
        self._ledger = ledger
        self._account = account
        self._task_account = task.account
        self._on_polling = on_polling
        self._name = secrets.token_hex(8)
        self._message = task.message
        self._standings: dict[str, UpstreamAuth] = {}
        """The caller's at each API, which the work reads anew for every request."""
        self._authorized_until = task.authorized_until
        self._renew_every = lease / 4
        self._renewed = time.monotonic()
        self._stopped = asyncio.get_running_loop().create_future()

    def stop(self) -> None:
        if not self._stopped.done():
            self._stopped.set_result(None)

    async def take_turn(self, executor: Executor, tool: Tool | None) -> Task | None:
        """The task as this run left it. None where it was another's to run, or was cancelled or expired meanwhile."""
        order = await self._ledger.order(self.task.id)
        if not await self._patiently(partial(self._ledger.change, self.task.id, self._claim)):
            return None
        # Read after the claim, so that no restart can come between the two unseen. Polling is safe to repeat.
        if not self.poll and await self._patiently(self._ledger.epoch) != self.task.epoch:
            return await self._conclude(Task.in_doubt)
        if tool is None or order is None:
            lacking = "tool" if tool is None else "arguments"
            lost = RpcError(INTERNAL_ERROR, f"The server no longer has this task's {lacking}, so it did not go on.")
            return await self._conclude(lambda task: task.settled(lost))
        with tracing.use_trace_context(order.trace):
            work = asyncio.create_task(self._perform(executor, tool, order))
        try:
            while not work.done() and not self._stopped.done() and await self._watch(work):
                pass
        finally:
            work.cancel()
        if work.done() and not work.cancelled():
            return await self._conclude(lambda task: replace(task.settled(work.result()), account=self._task_account))
        return await self._conclude(lambda task: task.renewed(self._message, self.poll).cut_off())

    def _claim(self, task: Task) -> Task | None:
        # Another run may have had this very turn, and have handed on its polling, since the task was read.
        self.poll = task.poll
        if task.worker == self._name:
            # The store took an earlier attempt, and its reply was lost.
            return task
        return task.claimed(self._name) if task.turn == self.task.turn else None

    async def _perform(self, executor: Executor, tool: Tool, order: TaskInput) -> Outcome:
        record = self.task.record or Record()
        self._standings.update(order.caller.upstream or {})
        caller = replace(order.caller, upstream=self._standings)
        try:
            with naming_writes(record):
                job = await executor.validate(tool, order.arguments)
                if question := await self._account_question(executor, job, order, record):
                    return replace(record, asked=question, seconds=ANSWER_SECONDS)
            self._task_account = self._account
            dialogue = Dialogue(record, order.capabilities, {})
            call = CallContext(caller, dialogue, self._report, poll=self.poll, keep_poll=self._keep_poll)
            outcome = await dialogue.run(partial(executor.run, job, caller, call)) or record
            # What cannot be stored must fail here, as the task's own fault.
            with naming_writes(record):
                encode(outcome)
        except ToolError as error:
            return error_result(without_surrogates(str(error)))
        except RpcError as error:
            return error
        except Exception:
            log.exception("A task of %s failed", tool.name)
            message = internal_error().message
            return RpcError(INTERNAL_ERROR, message if tool.hints.read_only else f"{message} {PARTLY_DONE}")
        return outcome

    async def _account_question(
        self, executor: Executor, job: PreparedCall, order: TaskInput, record: Record
    ) -> JsonObject | None:
        """Return the confirmation needed to go on under other credentials, if any. Raises ToolError.

        A rotated key cannot be told from another account's, so the user decides whether what was agreed still holds.
        """
        changed = "The server's credentials for the API have changed since this task began"
        refusal = ToolError(f"{changed}, and the user did not confirm that it should go on.")
        account = digest([self.task.id, self._account])[:16]
        this_turn, next_turn = (f"confirm-account-{self.task.turn + n}-" for n in (0, 1))
        answers = {key: answer for key, answer in record.answers.items() if key.startswith(this_turn)}
        if not all(map(questions.confirmed, answers.values())):
            raise refusal
        if self._task_account == self._account or self.poll or this_turn + account in answers:
            return None
        request = abridge(await executor.describe(job, order.caller))
        message = f"{changed}, so it may now act on another account. Go on?\n\n{request}"
        question = questions.confirmation(message.rstrip())
        if questions.missing_capability(question, order.capabilities) is None:
            return {next_turn + account: question} if self.task.turn or job.tool.confirm else None
        if self.task.turn:
            raise refusal
        return None

    async def _report(self, done: float, total: float | None, message: str | None) -> None:
        counted = f"{done:.10g}" if total is None else f"{done:.10g} of {total:.10g}"
        words = without_surrogates((message or "")[:_MAX_MESSAGE])
        self._message = f"{words} ({counted})" if words and total is not None else words or counted

    async def _keep_poll(self, request: UpstreamRequest) -> None:
        self.poll = request
        with suppress(StoreError):
            await self._renew()
        self._on_polling()

    async def _watch(self, work: asyncio.Task[Outcome]) -> bool:
        """Wait a moment, and say whether the task is still this run's. With the store down, the work goes on."""
        pause = min(_LOOK_SECONDS_WHILE_POLLING if self.poll else _LOOK_SECONDS, self._renew_every)
        if (await asyncio.wait([work, self._stopped], timeout=pause, return_when=asyncio.FIRST_COMPLETED))[0]:
            return True
        with suppress(StoreError):
            if self._message != self.task.message or time.monotonic() - self._renewed >= self._renew_every:
                task = await self._renew()
            else:
                task = await self._ledger.task(self.task.id)
            if task is None or task.worker != self._name:
                return False
            if task.authorized_until != self._authorized_until and (order := await self._ledger.order(task.id)):
                self._standings.update(order.caller.upstream or {})
                self._authorized_until = task.authorized_until
        return True

    async def _renew(self) -> Task | None:
        if task := await self._change(lambda task: task.renewed(self._message, self.poll)):
            self.task, self._renewed = task, time.monotonic()
        return task

    async def _conclude(self, transition: Transition) -> Task | None:
        return await self._patiently(partial(self._change, transition))

    async def _patiently(self, step: Callable[[], Awaitable[T]]) -> T:
        """No other run can make up for a step of this one, so it waits for the store as long as this process lives."""
        while True:
            try:
                return await step()
            except StoreError:
                if self._stopped.done():
                    raise
                await asyncio.wait([self._stopped], timeout=min(1, self._renew_every))

    async def _change(self, transition: Transition) -> Task | None:
        return await self._ledger.change(
            self.task.id, lambda task: transition(task) if task.worker == self._name else None
        )


class Workers:
    def __init__(
        self, tools: Mapping[str, Tool], executor: Executor, ledger: TaskStore, queue: Queue, settings: Settings
    ) -> None:
        self._tools = tools
        self._executor = executor
        self._ledger = ledger
        self._queue = queue
        self._settings = settings
        self._account = account_digest(settings)
        self._runs: dict[asyncio.Task[None], TaskRun] = {}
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
        run = TaskRun(task, self._ledger, self._account, self._settings.task_lease, self._rebalance)
        self._runs[turn := asyncio.create_task(self._see_through(run, ticket))] = run
        turn.add_done_callback(self._forget)

    async def _see_through(self, run: TaskRun, ticket: str) -> None:
        with _survived():
            if task := await run.take_turn(self._executor, self._tools.get(run.task.tool)):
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
