"""Lowers an `http:` tool, by way of the OpenAPI operation that says the same."""

import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from ..diagnostics import Findings
from ..loader.node import Node, Steps
from ..model import OperationSource
from ..openapi.values import JSON_TYPES
from ..runtime.declarations import BinaryBody, Json, JsonObject, Operation, Schema, TextBody
from ..runtime.schemas.walk import inline_ref
from .format import ArgumentEntry, Location, RequestLine, ToolEntry
from .inputs import declared_properties, with_required, written_input
from .mistakes import check_name, misplaced, unknown
from .reshape import PLACEMENT_KEYS, closed, renamed, withheld, without
from .schemes import described

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_WITHOUT_BODY = ("GET", "HEAD", "DELETE", "OPTIONS", "TRACE")
_OBJECT_TYPES = re.compile(r"json|xml|x-www-form-urlencoded|^multipart/")
_STYLES = {
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form",),
    "body": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
}

_WHOLE = "the body"
"""Stands for the whole body until it gets its name. No argument is called that."""
_WAYS_OUT = {
    "header": "the server writes this header itself; a credential belongs under the API's auth",
    "body": "where a parameter shares a name with the body, make the whole body one argument and name it in body",
}


@dataclass(frozen=True)
class Placed:
    name: str
    wire: str
    location: Location
    schema: Schema
    required: bool
    entry: ArgumentEntry

    @property
    def encoding(self) -> JsonObject:
        keys = {"style": self.entry.style, "explode": self.entry.explode, "allowReserved": self.entry.allow_reserved}
        return {key: value for key, value in keys.items() if value is not None}


@dataclass(frozen=True)
class Placement:
    line: RequestLine
    arguments: list[Placed]
    whole: Placed | None
    """The argument that is the whole body."""
    open: bool
    """Arguments that the schema does not name are properties of the body."""

    @property
    def parameters(self) -> list[Placed]:
        return [each for each in self.arguments if each.location != "body"]

    @property
    def fields(self) -> list[Placed]:
        return [each for each in self.arguments if each.location == "body"]


def place(entry: ToolEntry, line: RequestLine, schema: Schema, findings: Findings) -> Placement | None:
    """None unless each argument has a place of its own, and each placeholder an argument."""
    arguments, faults = list(_arguments(entry, line, schema, findings)), Findings()
    _check_path(arguments, entry.at["http"], line, faults)
    _check_places(arguments, faults)
    whole = _whole_body(arguments, entry, faults)
    findings.extend(faults)
    is_open = schema.get("additionalProperties") is not False and line.method not in _WITHOUT_BODY
    return None if any(faults) else Placement(*_path_apart(line, arguments), whole, is_open)


def _arguments(entry: ToolEntry, line: RequestLine, schema: Schema, findings: Findings) -> Iterator[Placed]:
    properties = declared_properties(schema)
    if entry.input is not None:
        properties = {name: _outline(each, schema.get("$defs", {})) for name, each in properties.items()}
        _check_beside_input(entry, properties, findings)
    for name, value in entry.fixed.items():
        properties.setdefault(name, {"type": JSON_TYPES[type(value)]} if value is not None else {})
    holes = _PLACEHOLDER.findall(line.target.partition("?")[0])
    for name, each in properties.items():
        said = entry.args.get(name) or ArgumentEntry(
            at=entry.at["fixed"][name] if name in entry.fixed else entry.at["input"]
        )
        if entry.input is None and name not in entry.fixed:
            check_name(name, "an argument", said.at, findings, ", and give its name on the wire under from")
        wire = said.source or name
        usual: Location = "query" if line.method in _WITHOUT_BODY and name != entry.body else "body"
        location = said.location or ("path" if wire in holes else usual)
        yield Placed(name, wire, location, each, location == "path" or name in schema.get("required", ()), said)


def _check_beside_input(entry: ToolEntry, properties: JsonObject, findings: Findings) -> None:
    for name, argument in entry.args.items():
        if name not in properties and name not in entry.fixed:
            unknown(findings, argument.at, "argument", name, properties, "add it to the input's properties")
        misplaced(findings, argument, argument.given - {"from", *PLACEMENT_KEYS}, "beside input")
    for name in sorted(entry.fixed.keys() & properties.keys()):
        message = f'"{name}" is fixed, but input offers it to the caller'
        findings.error(entry.at["fixed"][name].place, "name-clash", message, "keep it in one place")


def _outline(schema: Json, definitions: JsonObject, depth: int = 2) -> Schema:
    """As much of a part of `input` as decides how a value is sent. The caller's arguments meet the whole of it."""
    schema = inline_ref(schema, definitions)
    kept = {key: schema[key] for key in ("type", "format", "contentEncoding", "contentMediaType") if key in schema}
    return kept | ({"items": _outline(schema["items"], definitions, depth - 1)} if "items" in schema and depth else {})


def _check_path(arguments: list[Placed], at: Node, line: RequestLine, findings: Findings) -> None:
    path, _, query = line.target.partition("?")
    holes = _PLACEHOLDER.findall(path)
    wires = {each.wire for each in arguments if each.location == "path"}
    spare = {each.wire for each in arguments} - set(holes)
    for hole in holes:
        if hole not in wires:
            unknown(findings, at, "placeholder", hole, spare, "add it to args")
    if re.search(r"[{}]", _PLACEHOLDER.sub("", path) + query):
        help = "a placeholder belongs in the path; name query parameters under args"
        findings.error(at.place, "wrong-value", "these braces are not a placeholder of the path", help)
    for each in arguments:
        if each.location == "path" and each.wire not in holes:
            unknown(findings, each.entry.at, "placeholder", each.wire, holes, f"add {{{each.wire}}} to the path")
        elif {f":{each.wire}", f"<{each.wire}>"} & set(path.split("/")):
            message = f'"{each.wire}" looks like a placeholder, but would be sent as it stands'
            findings.error(at.place, "wrong-value", message, f"write {{{each.wire}}}")


def _check_places(arguments: list[Placed], findings: Findings) -> None:
    places: dict[tuple[str, str], str] = {}
    for each in arguments:
        at, styles = each.entry.at, _STYLES[each.location]
        if each.entry.style not in (None, *styles):
            message = f"{each.entry.style} is not a style of the {each.location}"
            findings.error(at["style"].place, "wrong-value", message, f"choose from {', '.join(styles)}")
        if (other := places.setdefault((each.location, each.wire), each.name)) != each.name:
            findings.error(at.place, "name-clash", f'"{other}" is already sent as {each.wire}', "keep one of the two")


def _whole_body(arguments: list[Placed], entry: ToolEntry, findings: Findings) -> Placed | None:
    fields = {each.name: each for each in arguments if each.location == "body"}
    if entry.body and entry.body not in fields:
        unknown(findings, entry.at["body"], "argument", entry.body, fields, "add it to args")
        return None
    if not fields or (not entry.body and _OBJECT_TYPES.search(entry.content_type)):
        return None
    whole = fields.pop(entry.body or next(iter(fields)))
    for each in fields.values():
        message = f'"{each.name}" cannot be in the body, all of which is "{whole.name}"'
        findings.error(each.entry.at.place, "name-clash", message, "add in: query, or in: header")
    return whole


def _path_apart(line: RequestLine, arguments: list[Placed]) -> tuple[RequestLine, list[Placed]]:
    """A body is not flattened beside a parameter that shares a name with it, and a placeholder's name is never sent."""
    in_body = {each.wire for each in arguments if each.location == "body"}
    apart = []
    for each in arguments:
        if each.location == "path" and each.wire in in_body:
            line = line._replace(target=line.target.replace(f"{{{each.wire}}}", f"{{{each.wire}_path}}"))
            each = dataclasses.replace(each, wire=f"{each.wire}_path")
        apart.append(each)
    return line, apart


def lower_http(
    name: str, entry: ToolEntry, line: RequestLine, findings: Findings
) -> tuple[Operation, OperationSource] | None:
    schema = written_input(entry, findings)
    if (placement := place(entry, line, schema, findings)) is None:
        return None
    lowered, origin = _lower(name, entry, placement, findings)
    if lowered is None or (tool := _named(lowered, placement, findings)) is None:
        return None
    tool = replace(_as_written(tool, placement), name=name, accept=entry.accept)
    offered = withheld(tool, entry, {}, findings)
    return closed(offered, tool) if entry.input is None else replace(offered, input=schema, exact_input=True), origin


def _lower(
    name: str, entry: ToolEntry, placement: Placement, findings: Findings
) -> tuple[Operation | None, OperationSource]:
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
