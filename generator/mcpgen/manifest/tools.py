"""Lowers the entries under `tools`."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

from msgspec import UNSET
from msgspec.structs import replace

from ..diagnostics import Findings
from ..loader.node import Node
from ..model import Example, OperationSource
from ..runtime.declarations import Confirm, Handler, Hints, Operation, Paginate, Schema, Tool
from ..runtime.errors import ToolError
from ..runtime.hints import actions_in, hints_for
from ..runtime.schemas.validation import Validators
from ..runtime.text import placeholders
from .apis import Apis, Raw, Source
from .format import ConfirmEntry, PaginateEntry, PollEntry, RequestLine, ToolEntry
from .http_tools import lower_http
from .inputs import declared_properties, is_sound, with_mirrors, with_questions, written_input
from .mistakes import check_name, misplaced, one_of, unknown
from .reshape import PLACEMENT_KEYS, reshaped, spellings, without

_ARGUMENT_KINDS: tuple[Literal["cursor", "page", "offset"], ...] = ("cursor", "page", "offset")

ToolT = TypeVar("ToolT", bound=Tool)

_HTTP_KEYS = ("content_type", "body", "accept")
_REQUEST_KEYS = ("api", "fixed", "result", "idempotency_header", "paginate", "hidden")
_FOREIGN_KEYS = {
    "operation": (*_HTTP_KEYS, "input", "stateless_answers"),
    "http": ("omit", "stateless_answers"),
    "handler": (*_HTTP_KEYS, *_REQUEST_KEYS, "omit"),
}


def with_fixed_actions(tool: Operation) -> Hints:
    """Add the caution that a fixed value such as `action: delete` calls for."""
    hints = hints_for(tool.method, actions_in(tool.fixed))
    return hints if hints.destructive or (tool.hints.read_only and not hints.read_only) else tool.hints


def annotated(hints: Hints, entry: ToolEntry, findings: Findings) -> Hints:
    if (said := entry.annotations) is None:
        return hints
    if said.read_only and said.destructive:
        message = "a tool cannot be both read_only and destructive"
        findings.error(said.at.place, "conflicting-keys", message, "keep one of them")
    if said.read_only:
        hints = replace(hints, destructive=False, idempotent=True)
    elif said.destructive and hints.read_only:
        hints = replace(hints, read_only=False, idempotent=False)
    elif said.read_only is False and hints.read_only:
        hints = replace(hints, idempotent=False)
    stated = {name: value for name in Hints.__struct_fields__ if (value := getattr(said, name)) is not None}
    return replace(hints, **stated)


def confirmation(entry: ToolEntry, hints: Hints, arguments: Collection[str], findings: Findings) -> Confirm | None:
    if not isinstance(said := entry.confirm, ConfirmEntry):
        return Confirm() if (hints.destructive if said is None else said) else None
    check_placeholders(said.message, said.at["message"], arguments, findings)
    return Confirm(message=said.message, expires=said.expires or Confirm().expires)


def check_placeholders(text: str, at: Node, arguments: Collection[str], findings: Findings) -> None:
    for name in placeholders(text):
        if name not in arguments:
            unknown(findings, at, "placeholder", name, arguments, "double the braces to keep them as text")


def paging(tool: Operation, entry: ToolEntry, names: Mapping[str, str], findings: Findings) -> Paginate | None:
    """`names` holds the new name of each renamed argument."""
    known = {**names, **spellings(tool)}
    if entry.paginate is None:
        return _kept(tool, names)
    said = entry.paginate
    if not isinstance(said, PaginateEntry):
        said = PaginateEntry(at=entry.at["paginate"], given=frozenset({"link"}), link=True)
    if not tool.hints.read_only:
        help = "if the request changes nothing, add annotations: {read_only: true}"
        findings.error(said.at.place, "bad-paging", "each page repeats the request, which only a read may do", help)
    chosen = one_of(findings, said, (*_ARGUMENT_KINDS, "link"))
    paginate = Paginate(kind="link", next=said.next, items=said.items, max_pages=said.max_pages)
    for kind in _ARGUMENT_KINDS:
        if kind == chosen:
            if (name := getattr(said, kind)) not in known:
                unknown(findings, said.at[kind], "argument", name, tool.input.get("properties", {}))
            if kind == "cursor" and "next" not in said.given:
                help = "add next, the JMESPath to the next cursor in the reply"
                findings.error(said.at.place, "missing-key", '"next" is missing', help)
            return replace(paginate, kind=kind, argument=known.get(name))
    return paginate


def _kept(tool: Operation, names: Mapping[str, str]) -> Paginate | None:
    """The paging that the operation came with, as long as a caller can still turn the page."""
    if not tool.paginate or not tool.paginate.argument:
        return tool.paginate
    argument = names.get(tool.paginate.argument, tool.paginate.argument)
    return replace(tool.paginate, argument=argument) if argument in tool.input.get("properties", {}) else None


def lower_examples(
    tool: Tool, entry: ToolEntry, definitions: Mapping[str, Schema], findings: Findings
) -> Iterator[Example]:
    if entry.hidden:
        misplaced(findings, entry, ["examples"], "on a hidden tool, which no test can call")
    validators = Validators(definitions)
    for example in entry.examples:
        try:
            validators.check(tool, example.arguments)
        except ToolError as error:
            message = f"{tool.name} would refuse this example: {' '.join(str(error).split())}"
            findings.error(example.at["arguments"].place, "bad-example", message)
        values = {key: getattr(example, key) if key in example.given else UNSET for key in ("body", "reply", "result")}
        yield Example(tool.name, example.arguments, str(example.request) if example.request else None, **values)


@dataclass(frozen=True)
class Draft:
    """A tool as its operation, request or handler gives it, before the rest of its entry applies."""

    entry: ToolEntry
    tool: Tool
    source: Source | None = None
    raw: Raw | None = None
    origin: OperationSource | None = None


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
