"""Runs tools, for clients and for handlers alike."""

from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from types import ModuleType
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from ..auth.scopes import require_scopes
from ..caller import Caller
from ..content import Block, ToolResult, text
from ..declarations import Handler, Json, JsonObject, Operation, Poll, Server, Tool
from ..elicitation import confirmation
from ..elicitation.dialogue import CallContext
from ..errors import ToolError
from ..handler import AdhocRequest, Context
from ..json_codec import decode_for_handler, encode
from ..masking import mask_text, mask_value, refuse_redacted, request_secrets
from ..observability import audit
from ..offload import compute, is_heavy, leave_loop
from ..paging.page_arguments import PAGE
from ..paging.pager import Pager
from ..results.formatting import (
    apply_pick,
    as_payload,
    format_result,
    handler_result,
    masked_result,
    raw_value,
    with_notes,
)
from ..results.output_schema import OutputSchemas
from ..results.payload import Payload
from ..results.reply import Page, cause_of, describe_empty_reply, describe_unusable_reply, status_notes
from ..results.selection import SELECT, parse_selection
from ..results.truncation import TruncationHints
from ..schemas.validation import ArgumentValidator, Validators, without_omitted
from ..settings import Settings
from ..store.vault import Vault
from ..text import to_text
from ..upstream.display import with_fixed_hidden
from ..upstream.encoding.bodies import as_typed
from ..upstream.encoding.builder import RequestBuilder
from ..upstream.messages import Reply, UpstreamRequest
from ..upstream.sender import Upstreams
from .handlers import HandlerFunctions, adhoc_operation, handler_errors

if TYPE_CHECKING:
    from ..results.expressions import Selection
    from .polling import Polling


async def whole_payload(pager: Pager, operation: Operation, page: Page, caller: Caller) -> Payload | None:
    """Gather a reply's pages and apply `pick`, for a handler or a resource.

    A later page that fails raises like the first, since a value has no place to say that it is incomplete.
    """
    try:
        gathered = await pager.gather_all(operation, caller, page)
        payload = gathered.payload and await compute(apply_pick, operation, gathered.payload)
    except Exception as error:
        raise ToolError(describe_unusable_reply(operation, page.reply, cause_of(error))) from None
    if gathered.failure:
        raise gathered.failure
    return payload


async def page_result(
    pager: Pager,
    settings: Settings,
    operation: Operation,
    page: Page,
    caller: Caller,
    selection: "Selection | None",
) -> ToolResult:
    """Make a result of a successful reply, with the pages after it. A fault here does not hide that it succeeded."""
    reply = page.reply
    try:
        gathered = await pager.gather(operation, caller, page)
        notes = [mask_text(reply.secrets, note) for note in gathered.notes]
        if gathered.payload is None:
            return with_notes(ToolResult([text(describe_empty_reply(operation, reply))]), notes)
        reads = operation.hints.read_only or gathered.repeatable
        expression, chosen = (
            selection.expression if selection else None,
            gathered.page and mask_value(reply.secrets, gathered.page),
        )
        recourse = TruncationHints(reads, not reads, expression, gathered.cursor, chosen)
        result = await compute(
            format_result, settings, operation, reply.secrets, gathered.payload, selection, recourse, notes
        )
    except Exception as error:
        result = _unshown(operation, reply, cause_of(error))
    return with_notes(result, status_notes(reply))


def _unshown(operation: Operation, reply: Reply, cause: str) -> ToolResult:
    # After a write, an error flag would have a model send it again.
    return ToolResult([text(describe_unusable_reply(operation, reply, cause))], is_error=operation.hints.read_only)


class PreparedCall(Struct):
    """A call that has passed validation."""

    tool: Tool
    arguments: JsonObject
    request: UpstreamRequest | None = None
    selection: str | None = None
    page: Json = None
    """The caller's `mcp_page`."""


class Executor:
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
        self._functions = HandlerFunctions(handlers)
        self.internal = {operation.name: operation for operation in server.internal}
        self._callable: dict[str, Tool] = {**self.internal, **{tool.name: tool for tool in server.tools}}
        # The rest of what a handler's Context needs.
        self.vault = vault
        self.confirms = settings.confirm
        self.announce = announce

    def never_asks(self, tool: Tool) -> bool:
        return isinstance(tool, Operation) and not tool.ask and not (tool.confirm and self.confirms)

    async def check(self, tool: Tool, arguments: JsonObject) -> PreparedCall:
        """Validate a call and build its request, sending nothing. Raises ToolError."""
        validator = self._validators.of(tool)
        if not isinstance(tool, Operation):
            assert isinstance(tool, Handler)
            arguments = await compute(_handler_arguments, validator, arguments)
            self._functions.check(tool, arguments)
            return PreparedCall(tool, arguments)
        selection = page = None
        if SELECT in arguments and SELECT not in tool.input.get("properties", ()):
            arguments = dict(arguments)
            parse_selection(selection := arguments.pop(SELECT))
        if PAGE in arguments and PAGE not in tool.input.get("properties", ()):
            arguments = dict(arguments)
            page = arguments.pop(PAGE)
        arguments = without_omitted(tool, arguments)
        request = await compute(_build_request, validator, self._upstreams.builder(tool), arguments)
        return PreparedCall(tool, arguments, request, selection, page)

    async def prepare(self, tool: Tool, arguments: JsonObject, call: CallContext) -> PreparedCall:
        """Check the arguments, and ask the tool's questions. Raises InputRequired until they are answered."""
        if pending := [name for name in tool.ask if arguments.get(name) is None]:
            given = {name: value for name, value in arguments.items() if name not in (*pending, SELECT, PAGE)}
            await compute(self._validators.of(tool).check, without_omitted(tool, given), pending)
            arguments = arguments | await confirmation.ask_for_arguments(
                tool, pending, self._server.definitions, call.dialogue
            )
        job = await self.check(tool, arguments)
        await self._confirm(job, call)
        return job

    async def describe(self, job: PreparedCall, caller: Caller, *, show_fixed: bool = False) -> str:
        """Say what a job will do, for a person to read, with credentials and a manifest's fixed values masked."""
        tool, request = job.tool, job.request
        if not (isinstance(tool, Operation) and request):
            return f"{tool.name} {encode(job.arguments).decode()}"
        if tool.fixed and not show_fixed:
            request = await compute(
                _build_request, None, self._upstreams.builder(with_fixed_hidden(tool)), job.arguments
            )
        return await compute(self._upstreams.describer(tool, caller), request)

    async def send(self, job: PreparedCall, caller: Caller) -> ToolResult:
        tool, request = job.tool, job.request
        assert isinstance(tool, Operation) and request
        page = await self.pager.first(tool, caller, job.arguments, request, job.page)
        result = await page_result(self.pager, self._settings, tool, page, caller, parse_selection(job.selection))
        return await self._outputs.fit(tool, result) if tool.output else result

    async def run(self, tool: Tool, arguments: JsonObject, call: CallContext) -> ToolResult:
        return await self.perform(await self.prepare(tool, arguments, call), call)

    async def perform(self, job: PreparedCall, call: CallContext) -> ToolResult:
        request_secrets.set(partial(self._upstreams.secrets, call.caller))
        if not isinstance(job.tool, Handler):
            return await (self._follow(job, call) if isinstance(job.tool.task, Poll) else self.send(job, call.caller))
        call.confirmed = job.tool.confirm is not None
        if job.tool.stateless_answers:
            call.dialogue.take_unsolicited()
        with audit.handler_run(job.tool, call.caller) as line:
            value = await self.invoke(job.tool.function, job.arguments, call)
            with handler_errors(job.tool.function):
                result = await self._outputs.fit(job.tool, await self._result(value, job.tool, call.caller))
            line["outcome"] = "error" if result.is_error else "ok"
            return result

    async def invoke(self, function: str, arguments: JsonObject, call: CallContext) -> Json:
        """Run a handler on behalf of a client."""
        journal = call.dialogue.journal
        journal.given.append(arguments)
        request_secrets.set(partial(self._upstreams.secrets, call.caller))
        value = await self._functions.call(function, Context(self, call), arguments, journal)
        journal.check_values(value)
        return value

    async def call(self, name: str, arguments: JsonObject, call: CallContext) -> Json:
        if (tool := self._callable.get(name)) is None:
            raise LookupError(f"there is no tool or operation called {name!r}")
        require_scopes(call.caller, tool.scopes)
        job = await self.prepare(tool, arguments, call)
        if not isinstance(tool, Handler):
            return await self._step(job, call)
        inner = msgspec.structs.replace(call, confirmed=call.confirmed or tool.confirm is not None)
        return await self._functions.call(tool.function, Context(self, inner), job.arguments, call.dialogue.journal)

    async def request(self, api: str, request: AdhocRequest, call: CallContext) -> Json:
        names = [each.name for each in self._server.apis]
        if api not in names and (api or len(names) != 1):
            raise LookupError(f"api= must be one of the manifest's APIs: {', '.join(names) or 'it has none'}")
        operation, arguments = adhoc_operation(api if len(names) > 1 else "", request)
        built = await compute(_build_request, None, self._upstreams.builder(operation), arguments)
        job = PreparedCall(operation, arguments, built)
        await self._confirm(job, call)
        return await self._step(job, call)

    async def once(self, function: partial[Json], call: CallContext) -> Json:
        name = getattr(function.func, "__name__", type(function.func).__name__)
        if name == "<lambda>":
            name = f"the function at line {function.func.__code__.co_firstlineno}"

        async def action() -> Json:
            # A later round could not raise the function's own exception, so no round does.
            with handler_errors(name):
                return await self._functions.run(function)

        given = (function.args, function.keywords)
        try:
            inputs = msgspec.to_builtins(given, enc_hook=repr, str_keys=True, order="deterministic")
        except (TypeError, ValueError, RecursionError):
            inputs = repr(given)
        return await call.dialogue.journal.step(name, inputs, action, writes=True, legacy=repr(given))

    async def _confirm(self, job: PreparedCall, call: CallContext) -> None:
        label = job.tool.name or job.tool.title
        if job.tool.confirm and self.confirms and not call.confirmed and not call.dialogue.journal.is_covered(label):
            request = await self.describe(job, call.caller)
            await confirmation.require_confirmation(job.tool.confirm, label, job.arguments, request, call.dialogue)

    @cached_property
    def _polling(self) -> "Polling":
        from .polling import Polling

        return Polling(self._upstreams, self.internal, self._settings.task_ttl)

    async def _follow(self, job: PreparedCall, call: CallContext) -> ToolResult:
        tool, caller = job.tool, call.caller
        assert isinstance(tool, Operation) and job.request
        shown, page = await self._polling.last_page(tool, job.arguments, job.request, caller, call)
        result = await page_result(self.pager, self._settings, shown, page, caller, parse_selection(job.selection))
        return await self._outputs.fit(tool, result)

    async def _raw_value(self, job: PreparedCall, caller: Caller) -> Json:
        """Send a job's request for a handler, and give the reply as the journal keeps it."""
        tool, request = job.tool, job.request
        assert isinstance(tool, Operation) and request
        if isinstance(tool.task, Poll):
            tool, page = await self._polling.last_page(tool, job.arguments, request, caller)
        else:
            page = await self.pager.first(tool, caller, job.arguments, request, job.page)
        return raw_value(await whole_payload(self.pager, tool, page, caller))

    async def _step(self, job: PreparedCall, call: CallContext) -> Json:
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
            value = ToolResult([item if isinstance(item, Block) else text(to_text(item)) for item in value])
        secrets = self._upstreams.secrets(caller)
        if isinstance(value, ToolResult):
            return await compute(masked_result, value, secrets)
        return await compute(handler_result, as_payload(value), self._settings, secrets, not tool.hints.read_only)


def _build_request(
    validator: ArgumentValidator | None, builder: RequestBuilder, arguments: JsonObject
) -> UpstreamRequest:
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
