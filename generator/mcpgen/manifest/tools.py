"""Lowers the entries under `tools`."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace

from ..findings import Findings
from ..model import Origin
from ..runtime.declarations import Handler, Operation, Schema, Tool
from .apis import Apis, Raw, Source
from .arguments import declared_properties, with_mirrors, with_questions, written_input
from .behaviour import annotated, confirmation, paging, with_fixed_actions
from .format import PollEntry, ToolEntry
from .http import lower_http
from .mistakes import misplaced, one_of
from .names import check_name
from .reshape import PLACEMENT_KEYS, reshaped, without
from .schemas import is_sound
from .syntax import RequestLine

ToolT = TypeVar("ToolT", bound=Tool)

_HTTP_KEYS = ("content_type", "body", "accept")
_REQUEST_KEYS = ("api", "fixed", "result", "idempotency_header", "paginate", "hidden")
_FOREIGN_KEYS = {
    "operation": (*_HTTP_KEYS, "input", "stateless_answers"),
    "http": ("omit", "stateless_answers"),
    "handler": (*_HTTP_KEYS, *_REQUEST_KEYS, "omit"),
}


@dataclass(frozen=True)
class Draft:
    """A tool as its operation, request or handler gives it, before the rest of its entry applies."""

    entry: ToolEntry
    tool: Tool
    source: Source | None = None
    raw: Raw | None = None
    origin: Origin | None = None


def draft(name: str, entry: ToolEntry, apis: Apis, findings: Findings) -> Draft | None:
    check_name(name, "a tool", entry.at, findings)
    kind = one_of(findings, entry, tuple(_FOREIGN_KEYS))
    if kind is None:
        return None
    misplaced(findings, entry, _FOREIGN_KEYS[kind], f"on a tool with {kind}")
    if kind == "operation":
        found = _from_operation(name, entry, apis, findings)
    elif entry.http:
        found = _from_request(name, entry, entry.http, apis, findings)
    else:
        found = _from_handler(name, entry, findings)
    if found and entry.output is True:
        return dataclasses.replace(found, tool=replace(found.tool, output=_reply_schema(found, apis, findings)))
    return found


def _reply_schema(draft: Draft, apis: Apis, findings: Findings) -> Schema | None:
    """The result of a polled job is its last report."""
    entry, raw = draft.entry, draft.raw
    if isinstance(entry.task, PollEntry):
        sources = apis.nearest_with(entry.task.poll, draft.source)
        raw = next((each.index[entry.task.poll] for each in sources if entry.task.poll in each.index), None)
    if raw is None:
        message = "there is no OpenAPI reply to take output from"
    elif entry.result:
        message = "the OpenAPI reply does not describe what pick makes of it"
    elif (schema := raw.description.output_schema(raw.entry)) is None:
        message = f"the document has no schema for the reply of {raw.route}"
    else:
        return schema
    findings.error(entry.at["output"].place, "wrong-value", message, "write the result's schema, or leave output out")
    return None


def _from_operation(name: str, entry: ToolEntry, apis: Apis, findings: Findings) -> Draft | None:
    at = entry.at["operation"]
    raw = apis.find(entry.operation, apis.candidates(entry.api, entry.at), at)
    if raw is None or (operation := apis.needed(raw, at.place)) is None:
        return None
    for argument, said in entry.args.items():
        if said.source:
            check_name(argument, "an argument", said.at, findings)
    return Draft(entry, replace(operation, name=name), raw.source, raw, raw.entry.origin)


def _from_request(name: str, entry: ToolEntry, line: RequestLine, apis: Apis, findings: Findings) -> Draft | None:
    source, line = apis.addressed(line, entry)
    lowered = lower_http(name, entry, line, findings)
    if source is None or lowered is None:
        return None
    return Draft(
        entry, apis.placed(replace(lowered[0], security=source.usual_security), source), source, origin=lowered[1]
    )


def _from_handler(name: str, entry: ToolEntry, findings: Findings) -> Draft:
    if entry.input is not None:
        misplaced(findings, entry, ["args"], "beside input")
    for argument, said in entry.args.items():
        check_name(argument, "an argument", said.at, findings)
        misplaced(findings, said, ("from", *PLACEMENT_KEYS), "on a tool with handler")
    handler = Handler(
        name=name,
        function=entry.handler,
        input=written_input(entry, findings),
        exact_input=entry.input is not None,
        stateless_answers=entry.stateless_answers,
    )
    return Draft(entry, handler)


def finished(draft: Draft, definitions: Mapping[str, Schema], findings: Findings) -> Tool:
    entry, tool = draft.entry, draft.tool
    if not isinstance(tool, Operation):
        return _described(tool, entry, definitions, findings)
    names: dict[str, str] = {}
    if draft.raw:
        tool, names = reshaped(tool, entry, definitions, findings)
    tool = _described(tool, entry, definitions, findings)
    if header := entry.idempotency_header:
        # A parameter of that name would make the model invent the key.
        taken = [
            each.key for each in tool.parameters if (each.location, each.name.lower()) == ("header", header.lower())
        ]
        tool = without(tool, [key for key in taken if key not in entry.args and key not in tool.fixed])
    return replace(
        tool,
        idempotency_header=entry.idempotency_header or tool.idempotency_header,
        pick=entry.result.pick if entry.result else None,
        paginate=paging(tool, entry, names, findings),
        large_reply=tool.large_reply and not entry.result and tool.output is None,
    )


def _described(tool: ToolT, entry: ToolEntry, definitions: Mapping[str, Schema], findings: Findings) -> ToolT:
    """What all three kinds of tool have in common."""
    schema = with_mirrors(with_questions(tool.input, entry, definitions, findings), entry, definitions, findings)
    hints = annotated(with_fixed_actions(tool) if isinstance(tool, Operation) else tool.hints, entry, findings)
    output = tool.output
    if isinstance(entry.output, dict) and is_sound(entry.output, entry.at["output"], findings):
        output = _loosened(entry.output) if isinstance(tool, Operation) else entry.output
    return replace(
        tool,
        title=entry.title or tool.title,
        description=entry.description.strip() or tool.description,
        tag=entry.tag or tool.tag,
        hints=hints,
        confirm=confirmation(entry, hints, declared_properties(schema), findings),
        ask=entry.ask,
        scopes=entry.scopes,
        task=bool(entry.task),
        only_as_task=entry.task.required if isinstance(entry.task, PollEntry) else entry.task == "required",
        pinned=not entry.hidden,
        input=schema,
        output=output,
    )


def _loosened(output: Schema) -> Schema:
    """An API may leave out anything, and a result that cannot be made to fit would have to be flagged as an error."""
    return {
        keyword: value for keyword, value in output.items() if keyword not in ("required", "minProperties", "minItems")
    }
