"""What clients see of tasks: a `tools/call` that answers with one, `tasks/get`, `tasks/update` and `tasks/cancel`."""

import re
import secrets
import time
from collections.abc import Awaitable, Callable
from functools import partial

from ..auth.scopes import require_scopes
from ..content import ToolResult
from ..declarations import JsonObject, Server, Tool
from ..elicitation.dialogue import CallContext
from ..elicitation.request_state import account_digest
from ..errors import INVALID_PARAMS, MISSING_CAPABILITY, UNAVAILABLE, RpcError, ToolError
from ..execution.executor import Executor
from ..observability import tracing
from ..protocol.request import PREFIX, TASKS, RpcRequest
from ..settings import Settings
from ..store.base import Store, StoreError
from ..store.vault import Vault
from .queue import Queue, queue_name
from .task import Task, TaskInput, TaskStore
from .workers import Workers

_ID = re.compile(r"[0-9a-f]{48}")


class Tasks:
    def __init__(
        self,
        server: Server,
        settings: Settings,
        executor: Executor,
        vault: Vault,
        store: Store,
        targets: tuple[str, ...],
    ) -> None:
        self._settings = settings
        self._executor = executor
        self._tools = {tool.name: tool for tool in server.tools if tool.task}
        self._account = account_digest(settings)
        self._ledger = TaskStore(vault, store)
        self._queue = Queue(queue_name(server, targets, settings), store)
        self.workers = Workers(self._tools, executor, self._ledger, self._queue, settings)
        self.methods = {"tasks/get": self.get, "tasks/update": self.update, "tasks/cancel": self.cancel}

    def work(
        self, tool: Tool, arguments: JsonObject, request: RpcRequest
    ) -> Callable[[CallContext], Awaitable[ToolResult | JsonObject]]:
        """What a call of a task tool does: start a task, or for a client without the extension, run the tool."""
        if _declares(request):
            return partial(self._accept, tool, arguments)
        if tool.only_as_task:
            refusal = _undeclared(tool.name)
            # The 2025 revisions have no code for this.
            raise refusal if request.modern else ToolError(refusal.message)
        return partial(self._executor.execute, tool, arguments, request.channel.caller)

    async def get(self, request: RpcRequest) -> JsonObject:
        task = await self._find(request)
        if task.status == "working" and task.queue != self._queue.name:
            # The tools or credentials have changed since. That its caller asks here shows it is this server's still.
            await self._queue.file(task.ticket)
        return task.describe()

    async def update(self, request: RpcRequest) -> JsonObject:
        task, responses = await self._find(request), request.mapping("inputResponses")
        if task.answered(responses) is None:
            return {}
        await self._queue.file(task.ticket)
        answered = await self._ledger.change(
            task.id, lambda now: now.answered(responses) if now.turn == task.turn else None
        )
        if answered and answered.waiting:
            await self._offer(answered)
        return {}

    async def cancel(self, request: RpcRequest) -> JsonObject:
        task = await self._find(request)
        await self._ledger.change(task.id, Task.cancelled)
        self.workers.interrupt(task.id)
        return {}

    async def close(self) -> None:
        await self.workers.close()
        await self._queue.close()

    async def _accept(self, tool: Tool, arguments: JsonObject, call: CallContext) -> JsonObject:
        job = await self._executor.validate(tool, arguments, call)
        await self._executor.confirm(job, call)
        if self._queue.exists and await self._queue.length() >= self._settings.task_backlog:
            message = "Too many tasks are waiting (MCP_TASK_BACKLOG), so this one was not taken. Try later."
            raise RpcError(UNAVAILABLE, message, None, {"retry-after": "5"})
        now = time.time()
        task = Task(
            id=secrets.token_hex(24),
            tool=tool.name,
            caller=call.caller.id,
            queue=self._queue.name,
            account=self._account,
            epoch=await self._ledger.epoch(),
            authorized_until=call.caller.expires,
            created=now,
            updated=now,
            ttl=self._settings.task_ttl,
        )
        order = TaskInput(job.all_arguments, call.caller, call.dialogue.capabilities, dict(tracing.current.get()))
        await self._ledger.create(task, order)
        try:
            await self._queue.file(task.ticket)
        except StoreError:
            # The ticket may have got there all the same, and a call that was refused must not run.
            await self._ledger.change(task.id, Task.cancelled)
            raise
        await self._offer(task)
        return task.describe() | {"resultType": "task"}

    async def _offer(self, task: Task) -> None:
        await self._queue.offer(task.ticket)
        self.workers.start()
        self.workers.nudge()

    async def _find(self, request: RpcRequest) -> Task:
        if not _declares(request):
            raise _undeclared(request.method)
        id, caller = request.text("taskId"), request.channel.caller
        task = await self._ledger.task(id) if _ID.fullmatch(id) else None
        # Another caller's task is refused in the same words, which gives away nothing.
        if task is None or task.caller != caller.id:
            raise RpcError(INVALID_PARAMS, "There is no such task. It may have expired.")
        if tool := self._tools.get(task.tool):
            require_scopes(caller, tool.scopes)
        await self._ledger.reauthorize(task, caller)
        self.workers.start()
        return task


def _declares(request: RpcRequest) -> bool:
    extensions = request.modern and request.meta[PREFIX + "clientCapabilities"].get("extensions")
    return isinstance(extensions, dict) and isinstance(extensions.get(TASKS), dict)


def _undeclared(subject: str) -> RpcError:
    message = f"{subject} needs a client that declares the extension {TASKS}."
    return RpcError(MISSING_CAPABILITY, message, {"requiredCapabilities": {"extensions": {TASKS: {}}}})
