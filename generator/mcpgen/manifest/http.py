"""Lowers an `http:` tool, by way of the OpenAPI operation that says the same."""

from msgspec.structs import replace

from ..findings import Findings
from ..model import Origin
from ..read.node import Node, Steps
from ..runtime.declarations import BinaryBody, JsonObject, Operation, TextBody
from .arguments import written_input
from .format import ToolEntry
from .placement import Placed, Placement, place
from .reshape import closed, renamed, withheld, without
from .schemas import with_required
from .syntax import RequestLine
from .synthetic import described

_WHOLE = "the body"
"""Stands for the whole body until it gets its name. No argument is called that."""
_WAYS_OUT = {
    "header": "the server writes this header itself; a credential belongs under the API's auth",
    "body": "where a parameter shares a name with the body, make the whole body one argument and name it in body",
}


def lower_http(name: str, entry: ToolEntry, line: RequestLine, findings: Findings) -> tuple[Operation, Origin] | None:
    schema = written_input(entry, findings)
    if (placement := place(entry, line, schema, findings)) is None:
        return None
    lowered, origin = _lower(name, entry, placement, findings)
    if lowered is None or (tool := _named(lowered, placement, findings)) is None:
        return None
    tool = replace(_as_written(tool, placement), name=name, accept=entry.accept)
    offered = withheld(tool, entry, {}, findings)
    return closed(offered, tool) if entry.input is None else replace(offered, input=schema, exact_input=True), origin


def _lower(name: str, entry: ToolEntry, placement: Placement, findings: Findings) -> tuple[Operation | None, Origin]:
    operation: JsonObject = {
        "operationId": name,
        "description": entry.description,
        "parameters": list(map(_parameter, placement.parameters)),
        "responses": {"200": {"description": "", "content": {entry.accept: {}}}},
    }
    if placement.fields or placement.open:
        required = placement.whole is None or placement.whole.required
        operation["requestBody"] = {"required": required, "content": {entry.content_type: _media(placement)}}
    path, method = placement.line.target, placement.line.method.lower()
    sources: dict[Steps, Node] = {("paths", path, method, "requestBody"): entry.at["args" if entry.args else "http"]}
    for index, each in enumerate(placement.parameters):
        sources["paths", path, method, "parameters", index] = each.entry.at
    with described({"paths": {path: {method: operation}}}, entry.at["http"], sources, findings) as description:
        (only,) = description.entries
        return description.lower(only), only.origin


def _parameter(argument: Placed) -> JsonObject:
    place = {"name": argument.wire, "in": argument.location, "required": argument.required}
    return place | argument.encoding | {"schema": argument.schema}


def _media(placement: Placement) -> JsonObject:
    if placement.whole:
        return {"schema": placement.whole.schema}
    schema = {
        "type": "object",
        "properties": {each.wire: each.schema for each in placement.fields},
        "required": [each.wire for each in placement.fields if each.required],
        "additionalProperties": placement.open,
    }
    encoding = {each.wire: each.encoding for each in placement.fields if each.encoding}
    return {"schema": schema} | ({"encoding": encoding} if encoding else {})


def _named(operation: Operation, placement: Placement, findings: Findings) -> Operation | None:
    """The operation with the manifest's names for its arguments."""
    arguments, whole = placement.arguments, placement.whole
    keys: dict[tuple[str, str], str] = {(each.location, each.name): each.key for each in operation.parameters}
    if whole:
        operation = _in_one_piece(operation, whole)
    body = operation.body
    if body and not placement.fields:
        # An open object with no named property is lowered as one argument, but here all arguments are its properties.
        operation = replace(operation, body=replace(body, whole=None, open=True))
    elif body and not body.whole:
        keys |= {("body", each.name): each.key for each in body.fields}
    elif body and body.whole and whole:
        keys["body", whole.wire] = body.whole
    lost = [each for each in arguments if (each.location, each.wire) not in keys]
    for each in lost:
        message = f'"{each.name}" cannot be sent as {each.wire} in the {each.location}'
        findings.error(each.entry.at.place, "bad-argument", message, _WAYS_OUT.get(each.location, ""))
    return None if lost else renamed(operation, {keys[each.location, each.wire]: each.name for each in arguments})


def _in_one_piece(operation: Operation, whole: Placed) -> Operation:
    """Undoes the flattening of an object body."""
    body = operation.body
    if body is None or body.whole:
        return operation
    outside = without(operation, [each.key for each in body.fields]).input
    schema = {"type": "object", "properties": outside["properties"] | {_WHOLE: whole.schema}}
    required = [*outside.get("required", ()), *[_WHOLE] * whole.required]
    fields = tuple(replace(each, argument="") for each in body.fields)
    return replace(
        operation,
        body=replace(body, whole=_WHOLE, fields=fields, open=False),
        input=with_required(schema, required) | {"additionalProperties": False},
    )


def _as_written(tool: Operation, placement: Placement) -> Operation:
    """The author's schemas need none of the care that a spec's get, but for files and text, which are strings."""
    body = tool.body
    strings = {each.key for each in body.fields if each.file} if body else set()
    if body and body.whole and (isinstance(body, TextBody | BinaryBody) or strings):
        strings = {body.whole}
    lowered = tool.input["properties"]
    properties = {
        each.name: lowered[each.name] if each.name in strings else each.schema for each in placement.arguments
    }
    return replace(tool, input=tool.input | {"properties": properties})
