"""Tasks in the store: sealed, and changed only by compare-and-set, so that any process may try any transition."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, Self, TypeAlias, TypeVar

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from ..caller import Caller
from ..content import ToolResult, error_result, without_empty
from ..declarations import JsonObject
from ..elicitation import questions
from ..elicitation.dialogue import ANSWER_SECONDS, Record
from ..errors import INTERNAL_ERROR, INVALID_PARAMS, RpcError
from ..json_codec import decode, encode
from ..store.base import Store, StoreError
from ..store.vault import Vault
from ..upstream.messages import UpstreamRequest

Status: TypeAlias = Literal["working", "input_required", "completed", "failed", "cancelled"]
Outcome: TypeAlias = ToolResult | RpcError | Record
"""How a turn ends: with a result, a protocol error, or questions."""

POLL_INTERVAL_MS = 500

PARTLY_DONE = "Some of its work may have been done; check the effect before calling again."

T = TypeVar("T")


class TaskInput(Struct, frozen=True):
    """What was asked for. It never changes and may be large, so it is stored apart from the task."""

    arguments: JsonObject
    caller: Caller
    capabilities: JsonObject
    trace: dict[str, str]


class Task(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    tool: str
    caller: str
    queue: str
    account: str = ""
    """The account under which its questions were answered and its calls made. Empty in a task stored by 0.1.0."""
    epoch: str = ""
    """The store's, when the task was made."""
    authorized_until: float | None = None
    """When the token in its order expires."""
    created: float
    updated: float
    ttl: float
    status: Status = "working"
    message: str = ""
    turn: int = 0
    """How often it has stopped to ask."""
    worker: str | None = None
    """Names the one run that may end this turn."""
    pulse: int = 0
    """Rises for as long as that run lives."""
    record: Record | None = None
    """Present between turns."""
    poll: UpstreamRequest | None = None
    """How to ask after the API's job, once the API has accepted it."""
    outcome: Raw = Raw(b"null")

    @property
    def ticket(self) -> str:
        """What stands in the queue for the coming turn."""
        return f"{self.id}:{self.turn}"

    @property
    def ended(self) -> bool:
        return self.status not in ("working", "input_required")

    @property
    def waiting(self) -> bool:
        return self.status == "working" and self.worker is None

    def describe(self) -> JsonObject:
        view = {
            "taskId": self.id,
            "status": self.status,
            "createdAt": _timestamp(self.created),
            "lastUpdatedAt": _timestamp(self.updated),
            "ttlMs": max(1, round(self.ttl * 1000)),
            "pollIntervalMs": POLL_INTERVAL_MS,
        }
        details: dict[str, JsonObject] = {
            "input_required": {"inputRequests": self.record and self.record.asked},
            "completed": {"result": self.outcome},
            "failed": {"error": self.outcome},
        }
        return view | without_empty(statusMessage=self.message) | details.get(self.status, {})

    def claimed(self, worker: str) -> Self | None:
        return replace(self, worker=worker, record=None) if self.waiting else None

    def renewed(self, message: str, poll: UpstreamRequest | None) -> Self:
        updated = self.updated if message == self.message else time.time()
        return replace(self, pulse=self.pulse + 1, message=message, poll=poll, updated=updated)

    def settled(self, outcome: Outcome) -> Self:
        if isinstance(outcome, Record):
            return replace(self._moved("input_required"), record=outcome, turn=self.turn + 1)
        if isinstance(outcome, RpcError):
            return replace(self._moved("failed", outcome.message), outcome=Raw(encode(outcome.as_json())))
        result = replace(outcome, result_type="complete")
        return replace(self._moved("completed"), outcome=Raw(encode(result)))

    def cut_off(self) -> Self:
        """Its run is gone. Polling only reads, so another may go on with that; nothing else is run again."""
        if self.poll:
            return replace(self, worker=None)
        message = f"The server stopped while this task was running, and it was not run again. {PARTLY_DONE}"
        return self.settled(RpcError(INTERNAL_ERROR, message))

    def in_doubt(self) -> Self:
        """The store may have forgotten that this turn was run."""
        message = f"The server's store may have lost changes in a restart, so this task did not go on. {PARTLY_DONE}"
        return self.settled(RpcError(INTERNAL_ERROR, message))

    def cancelled(self) -> Self | None:
        if self.ended:
            return None
        if self.poll:
            return self._moved(
                "cancelled", "Cancelled. The job that the API accepted is no longer watched, and goes on."
            )
        if self.worker:
            return self._moved("cancelled", f"Cancelled. {PARTLY_DONE}")
        return self._moved("cancelled", f"Cancelled.{self._caution}" if self.turn else "Cancelled before it began.")

    def answered(self, responses: JsonObject) -> Self | None:
        """An answer is kept for good, so its key is never put again. Keys that are not out are ignored."""
        if self.status != "input_required" or (record := self.record) is None:
            return None
        if not (given := {key: responses[key] for key in record.asked if key in responses}):
            return None
        for key, response in given.items():
            if not questions.is_answer(record.asked[key], response):
                raise RpcError(INVALID_PARAMS, f'inputResponses["{key}"] does not answer its request.')
        # Only a confirmation shortens the usual wait. Other questions last as long as the task.
        if record.seconds < min(ANSWER_SECONDS, time.time() - self.updated):
            return self.settled(error_result(f"The confirmation expired, and the call did not go on.{self._caution}"))
        asked = {key: question for key, question in record.asked.items() if key not in given}
        record = replace(record, answers=record.answers | given, asked=asked)
        return replace(self if asked else self._moved("working"), record=record)

    @property
    def _caution(self) -> str:
        return self.record.caution if self.record else ""

    def _moved(self, status: Status, message: str = "") -> Self:
        return replace(self, status=status, message=message, updated=time.time(), worker=None, record=None, poll=None)


def id_of(ticket: str) -> str:
    return ticket.partition(":")[0]


def is_spent(ticket: str, task: Task) -> bool:
    """A ticket for a turn still to come is not: it is filed before the answer that starts that turn is stored."""
    return task.ended or int(ticket.partition(":")[2]) < task.turn


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


Transition: TypeAlias = Callable[[Task], Task | None]


class TaskStore:
    def __init__(self, vault: Vault, store: Store) -> None:
        self._vault = vault
        self._store = store

    async def create(self, task: Task, order: TaskInput) -> None:
        for key, value in ((f"order:{task.id}", order), (f"task:{task.id}", task)):
            await self._store.put(key, await self._seal(key, value), task.ttl)

    async def task(self, id: str) -> Task | None:
        """None if it has expired, or was sealed by another server or with a key that this one lacks."""
        return await self._open(key := f"task:{id}", await self._store.get(key), Task)

    async def order(self, id: str) -> TaskInput | None:
        return await self._open(key := f"order:{id}", await self._store.get(key), TaskInput)

    async def epoch(self) -> str:
        return await self._store.epoch()

    async def reauthorize(self, task: Task, caller: Caller) -> None:
        """A task may outlast the token that it was made with, so it takes over each later one that its caller shows."""
        if task.ended or not caller.upstream or (caller.expires or 0) <= (task.authorized_until or 0):
            return
        sealed = await self._store.get(key := f"order:{task.id}")
        if not (sealed and (order := await self._open(key, sealed, TaskInput))):
            return
        if await self._store.replace(key, sealed, await self._seal(key, replace(order, caller=caller))):
            await self.change(task.id, lambda now: replace(now, authorized_until=caller.expires))

    async def holds(self, id: str) -> bool:
        return await self._store.get(f"task:{id}") is not None

    async def change(self, id: str, transition: Transition) -> Task | None:
        """The task after `transition`, or None where it is gone or the transition does not apply."""
        key = f"task:{id}"
        while True:
            sealed = await self._store.get(key)
            if not (sealed and (task := await self._open(key, sealed, Task)) and (task := transition(task))):
                return None
            if await self._store.replace(key, sealed, await self._seal(key, task)):
                break
        if task.ended:
            # The order may hold the caller's credential. Failing this, it expires with the task.
            with suppress(StoreError):
                await self._store.swap(f"order:{id}", b"")
        return task

    async def _seal(self, key: str, value: Task | TaskInput) -> bytes:
        return await self._vault.encrypt(encode(value), key)

    async def _open(self, key: str, sealed: bytes | None, kind: type[T]) -> T | None:
        data = sealed and await self._vault.decrypt(sealed, key)
        return msgspec.json.Decoder(kind, float_hook=decode).decode(data) if data else None
