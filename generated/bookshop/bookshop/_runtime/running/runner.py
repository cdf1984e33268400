"""Runs tools, for clients and for handlers alike."""

from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from types import ModuleType
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from ..access.scopes import require_scopes
from ..caller import Caller
from ..catalog.validation import ArgumentValidator, Validators, without_omitted
from ..content import Block, ToolResult, text
from ..declarations import Handler, Json, JsonObject, Operation, Poll, Server, Tool
from ..handler import AdhocRequest, Context
from ..json_codec import decode_for_handler, encode
from ..masking import refuse_redacted, request_secrets
from ..offload import compute, is_heavy, leave_loop
from ..placeholders import spelled
from ..production import audit
from ..results import select
from ..results.output import OutputSchemas
from ..results.pages import PAGE, Pager
from ..results.run import page_result
from ..results.values import as_payload, handler_result, masked_result, raw_value, whole_payload
from ..rounds.call import Call
from ..settings import Settings
from ..upstream.builder import RequestBuilder
from ..upstream.display import with_fixed_hidden
from ..upstream.integers import as_typed
from ..upstream.messages import Request
from ..upstream.upstreams import Upstreams
from ..vault import Vault
from . import consent
from .adhoc import adhoc_operation
from .functions import Functions, reported

if TYPE_CHECKING:
    from .polling import Polling


class Job(Struct):
    """A call that has passed validation."""

    tool: Tool
    arguments: JsonObject
    request: Request | None = None
    selection: str | None = None
    page: Json = None
    """The caller's `mcp_page`."""


class Runner:
    def __init__(
        self,
        server: Server,
        settings: Settings,
        handlers: ModuleType | None,
        upstreams: Upstreams,
        vault: Vault,
        announce: Callable[[str], Awaitable[None]],
    ) -> None:
        self._server = server
        self._settings = settings
        self._upstreams = upstreams
        self.pager = Pager(upstreams, vault, settings)
        self._validators = Validators(server.definitions)
        self._outputs = OutputSchemas(server.definitions)
        self._functions = Functions(handlers)
        self.internal = {operation.name: operation for operation in server.internal}
        self._callable: dict[str, Tool] = {**self.internal, **{tool.name: tool for tool in server.tools}}
        # The rest of what a handler's Context needs.
        self.vault = vault
        self.confirms = settings.confirm
        self.announce = announce

    def never_asks(self, tool: Tool) -> bool:
        return isinstance(tool, Operation) and not tool.ask and not (tool.confirm and self.confirms)

    async def check(self, tool: Tool, arguments: JsonObject) -> Job:
        """Validate a call and build its request, sending nothing. Raises ToolError."""
        validator = self._validators.of(tool)
        if not isinstance(tool, Operation):
            assert isinstance(tool, Handler)
            arguments = await compute(_handler_arguments, validator, arguments)
            self._functions.check(tool, arguments)
            return Job(tool, arguments)
        selection = page = None
        if select.SELECT in arguments and select.SELECT not in tool.input.get("properties", ()):
            arguments = dict(arguments)
            select.check(selection := arguments.pop(select.SELECT))
        if PAGE in arguments and PAGE not in tool.input.get("properties", ()):
            arguments = dict(arguments)
            page = arguments.pop(PAGE)
        arguments = without_omitted(tool, arguments)
        request = await compute(_build_request, validator, self._upstreams.builder(tool), arguments)
        return Job(tool, arguments, request, selection, page)

    async def prepare(self, tool: Tool, arguments: JsonObject, call: Call) -> Job:
        """Check the arguments, and ask the tool's questions. Raises InputRequired until they are answered."""
        if pending := [name for name in tool.ask if arguments.get(name) is None]:
            given = {name: value for name, value in arguments.items() if name not in (*pending, select.SELECT, PAGE)}
            await compute(self._validators.of(tool).check, without_omitted(tool, given), pending)
            arguments = arguments | await consent.ask_for(tool, pending, self._server.definitions, call.dialogue)
        job = await self.check(tool, arguments)
        await self._confirm(job, call)
        return job

    async def describe(self, job: Job, caller: Caller, *, show_fixed: bool = False) -> str:
        """Say what a job will do, for a person to read, with credentials and a manifest's fixed values masked."""
        tool, request = job.tool, job.request
        if not (isinstance(tool, Operation) and request):
            return f"{tool.name} {encode(job.arguments).decode()}"
        if tool.fixed and not show_fixed:
            request = await compute(
                _build_request, None, self._upstreams.builder(with_fixed_hidden(tool)), job.arguments
            )
        return await compute(self._upstreams.describer(tool, caller), request)

    async def send(self, job: Job, caller: Caller) -> ToolResult:
        tool, request = job.tool, job.request
        assert isinstance(tool, Operation) and request
        page = await self.pager.first(tool, caller, job.arguments, request, job.page)
        result = await page_result(self.pager, self._settings, tool, page, caller, select.check(job.selection))
        return await self._outputs.fit(tool, result) if tool.output else result

    async def run(self, tool: Tool, arguments: JsonObject, call: Call) -> ToolResult:
        return await self.perform(await self.prepare(tool, arguments, call), call)

    async def perform(self, job: Job, call: Call) -> ToolResult:
        request_secrets.set(partial(self._upstreams.secrets, call.caller))
        if not isinstance(job.tool, Handler):
            return await (self._follow(job, call) if isinstance(job.tool.task, Poll) else self.send(job, call.caller))
        call.confirmed = job.tool.confirm is not None
        if job.tool.stateless_answers:
            call.dialogue.take_unsolicited()
        with audit.handler_run(job.tool, call.caller) as line:
            value = await self.invoke(job.tool.function, job.arguments, call)
            with reported(job.tool.function):
                result = await self._outputs.fit(job.tool, await self._result(value, job.tool, call.caller))
            line["outcome"] = "error" if result.is_error else "ok"
            return result

    async def invoke(self, function: str, arguments: JsonObject, call: Call) -> Json:
        """Run a handler on behalf of a client."""
        journal = call.dialogue.journal
        journal.given.append(arguments)
        request_secrets.set(partial(self._upstreams.secrets, call.caller))
        value = await self._functions.call(function, Context(self, call), arguments, journal)
        journal.check_values(value)
        return value

    async def call(self, name: str, arguments: JsonObject, call: Call) -> Json:
        if (tool := self._callable.get(name)) is None:
            raise LookupError(f"there is no tool or operation called {name!r}")
        require_scopes(call.caller, tool.scopes)
        job = await self.prepare(tool, arguments, call)
        if not isinstance(tool, Handler):
            return await self._step(job, call)
        inner = msgspec.structs.replace(call, confirmed=call.confirmed or tool.confirm is not None)
        return await self._functions.call(tool.function, Context(self, inner), job.arguments, call.dialogue.journal)

    async def request(self, api: str, request: AdhocRequest, call: Call) -> Json:
        names = [each.name for each in self._server.apis]
        if api not in names and (api or len(names) != 1):
            raise LookupError(f"api= must be one of the manifest's APIs: {', '.join(names) or 'it has none'}")
        operation, arguments = adhoc_operation(api if len(names) > 1 else "", request)
        built = await compute(_build_request, None, self._upstreams.builder(operation), arguments)
        job = Job(operation, arguments, built)
        await self._confirm(job, call)
        return await self._step(job, call)

    async def once(self, function: partial[Json], call: Call) -> Json:
        name = getattr(function.func, "__name__", type(function.func).__name__)
        if name == "<lambda>":
            name = f"the function at line {function.func.__code__.co_firstlineno}"

        async def action() -> Json:
            # A later round could not raise the function's own exception, so no round does.
            with reported(name):
                return await self._functions.run(function)

        given = (function.args, function.keywords)
        try:
            inputs = msgspec.to_builtins(given, enc_hook=repr, str_keys=True, order="deterministic")
        except (TypeError, ValueError, RecursionError):
            inputs = repr(given)
        return await call.dialogue.journal.step(name, inputs, action, writes=True, legacy=repr(given))

    async def _confirm(self, job: Job, call: Call) -> None:
        label = job.tool.name or job.tool.title
        if job.tool.confirm and self.confirms and not call.confirmed and not call.dialogue.journal.is_covered(label):
            request = await self.describe(job, call.caller)
            await consent.obtain(job.tool.confirm, label, job.arguments, request, call.dialogue)

    @cached_property
    def _polling(self) -> "Polling":
        from .polling import Polling

        return Polling(self._upstreams, self.internal, self._settings.task_ttl)

    async def _follow(self, job: Job, call: Call) -> ToolResult:
        tool, caller = job.tool, call.caller
        assert isinstance(tool, Operation) and job.request
        shown, page = await self._polling.last_page(tool, job.arguments, job.request, caller, call)
        result = await page_result(self.pager, self._settings, shown, page, caller, select.check(job.selection))
        return await self._outputs.fit(tool, result)

    async def _raw_value(self, job: Job, caller: Caller) -> Json:
        """Send a job's request for a handler, and give the reply as the journal keeps it."""
        tool, request = job.tool, job.request
        assert isinstance(tool, Operation) and request
        if isinstance(tool.task, Poll):
            tool, page = await self._polling.last_page(tool, job.arguments, request, caller)
        else:
            page = await self.pager.first(tool, caller, job.arguments, request, job.page)
        return raw_value(await whole_payload(self.pager, tool, page, caller))

    async def _step(self, job: Job, call: Call) -> Json:
        tool = job.tool
        assert isinstance(tool, Operation) and job.request
        action = partial(self._raw_value, job, call.caller)
        writes = not tool.hints.read_only
        name = tool.name or f"{tool.api} {tool.title}".lstrip()
        return await call.dialogue.journal.step(name, job.arguments, action, writes=writes)

    async def _result(self, value: Json, tool: Handler, caller: Caller) -> ToolResult:
        """Make a result of what a handler returned. Encoding it here makes a bad value the handler's fault."""
        if value is None:
            return ToolResult([text("Done, with no content.")])
        if isinstance(value, Block):
            value = ToolResult([value])
        elif isinstance(value, list | tuple) and any(isinstance(item, Block) for item in value):
            value = ToolResult([item if isinstance(item, Block) else text(spelled(item)) for item in value])
        secrets = self._upstreams.secrets(caller)
        if isinstance(value, ToolResult):
            return await compute(masked_result, value, secrets)
        return await compute(handler_result, as_payload(value), self._settings, secrets, not tool.hints.read_only)


def _build_request(validator: ArgumentValidator | None, builder: RequestBuilder, arguments: JsonObject) -> Request:
    if validator:
        validator.check(arguments)
    elif is_heavy(encode(arguments)):
        leave_loop()
    return builder.build(arguments)


def _handler_arguments(validator: ArgumentValidator, arguments: JsonObject) -> JsonObject:
    """Validate a handler's arguments, and give them as the Python values that it expects."""
    tool = validator.tool
    validator.check(arguments)
    data = encode(arguments)
    if not tool.hints.read_only:
        refuse_redacted(data)
    # JSON Schema counts 2.0 as an integer, and some models write it so. Python's `range` and indices do not.
    typed: JsonObject = as_typed(decode_for_handler(data), [tool.input], tool.input.get("$defs", {}))
    return typed
