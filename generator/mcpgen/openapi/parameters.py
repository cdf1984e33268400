"""Keeps `x-mcp-header` on the arguments where MCP allows it. Clients drop a tool that has it anywhere else."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..diagnostics import Findings, Place
from ..loader.node import Node
from ..model import OperationSource
from ..runtime.declarations import (
    CookieParam,
    Field,
    HeaderParam,
    Parameter,
    PathParam,
    QueryParam,
    QueryStringParam,
    Schema,
    Style,
)
from ..runtime.schemas.walk import MIRROR
from ..runtime.text import squash
from ..runtime.upstream.encoding.styles import DELIMITERS
from .constraints import short_examples
from .media import media_entries
from .operations import TOKEN
from .prose import joined, prose
from .schemas import Schemas
from .values import Uncallable, string, truth, types_of

_BRACES = r"\{((?:[^{}]|\{[0-9,]*\})*)\}"
_PLACEHOLDER = re.compile(_BRACES)
_QUERY_TEMPLATE = re.compile(r"\{[?&]([^{}]*)\}")
_PARTS = re.compile(r"(?P<path>(?:\{[^{}]*\}|[^?#])*)(?:\?(?P<query>[^#]*))?(?:#.*)?", re.DOTALL)
# {+path} and {path*} are RFC 6570's, {proxy+} is Amazon's, {name=a/*} Google's; {*path} and {id:\d+} are routers'.
_DECORATED = re.compile(r"\s*(?P<before>\+|\*{0,2})(?P<name>[^:=]*?)(?P<after>[+*?]?|\.\.\.)(?P<rule>[:=].*)?\s*")
_MANY_SEGMENTS = re.compile(r"=.*(/|\*\*).*|:\s*(path|\.[*+])")

_CLASSES: dict[str, type[Parameter]] = {
    each.location: each for each in (PathParam, QueryParam, QueryStringParam, HeaderParam, CookieParam)
}
_LOCATIONS = {name: name for name in (*_CLASSES, "body")} | {"formdata": "formData", "form": "formData"}
_QUERY_STYLES: tuple[Style, ...] = ("form", "spaceDelimited", "pipeDelimited", "tabDelimited", "deepObject")
_STYLES: dict[str, tuple[Style, ...]] = {
    "path": ("simple", "label", "matrix"),
    "query": _QUERY_STYLES,
    "formData": _QUERY_STYLES,
    "header": ("simple",),
    "cookie": ("form", "cookie"),
}
"""The default comes first."""
_DELIMITED: dict[str, Style] = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}
_SET_BY_CLIENT = frozenset(
    {"accept", "accept-encoding", "connection", "content-length", "content-type", "host", "transfer-encoding"}
)

_TYPES = ({"string"}, {"integer"}, {"boolean"})


@dataclass(frozen=True)
class Route:
    path: str
    """With plain `{name}` placeholders."""
    placeholders: dict[str, bool]
    """For each name, whether its value may span segments."""
    fixed: tuple[str, ...]
    """The pairs of a query string in the key."""
    query: dict[str, str]
    """The placeholder of each query parameter that the key holds."""


def read_route(key: str, declared: Collection[str], place: Place, findings: Findings) -> Route:
    """`declared` holds the names of the path parameters."""
    query = {name.rstrip("*"): name.rstrip("*") for names in _QUERY_TEMPLATE.findall(key) for name in names.split(",")}
    parts = _PARTS.fullmatch(re.sub(r"\{(\{[^{}]*\})\}", r"\1", _QUERY_TEMPLATE.sub("", key.strip())))
    assert parts
    fixed = []
    for pair in filter(None, (parts["query"] or "").split("&")):
        name, _, value = pair.partition("=")
        if placeholder := _PLACEHOLDER.fullmatch(value):
            query[name] = placeholder[1]
        else:
            fixed.append(pair)

    placeholders: dict[str, bool] = {}

    def plain(match: re.Match[str]) -> str:
        name, spans = _undecorated(match[1], declared)
        placeholders[name] = spans
        return f"{{{name}}}"

    path = _PLACEHOLDER.sub(plain, _with_braces(parts["path"], declared))
    if "" in placeholders or re.search(r"[{}\x00-\x1f]", _PLACEHOLDER.sub("", path) + "".join(fixed)):
        raise Uncallable(place, "bad-path", "the path has a stray brace or a control character", "correct the path")
    if re.match(r"[a-z]+://", path):
        raise Uncallable(place, "bad-path", "the path is a whole URL", "move its host to the operation's servers")
    path = path if path.startswith("/") else f"/{path}"
    if query or path != re.split("[?#]", key)[0]:
        findings.repaired(place, "odd-path", f"this is no plain path; it is read as {path}", "write it that way")
    return Route(path, placeholders, tuple(fixed), query)


def _with_braces(path: str, declared: Collection[str]) -> str:
    """Respell `:id` and `<int:id>` where a parameter of that name has no other place."""

    def respelled(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        return f"{{{name}}}" if name in declared and f"{{{name}}}" not in path else match[0]

    return re.sub(r"(?<=/):(\w+)|<(?:\w+:)?(\w+)>", respelled, path)


def _undecorated(text: str, declared: Collection[str]) -> tuple[str, bool]:
    parts = _DECORATED.fullmatch(text)
    if not parts or (text in declared and not text.endswith("+")):
        return text, False
    spans = parts["before"] or parts["after"] not in ("", "?") or _MANY_SEGMENTS.fullmatch(parts["rule"] or "")
    return text if text in declared else parts["name"], bool(spans)


class Declared(Struct, frozen=True):
    name: str
    location: str
    node: Node
    """Empty for a placeholder that the document does not declare."""
    required: bool = False
    spans_segments: bool = False

    @property
    def key(self) -> tuple[str, str]:
        return identity(self.location, self.name)

    @property
    def in_body(self) -> bool:
        return self.location in ("body", "formData")

    @property
    def schema(self) -> Node:
        """Swagger 2.0 writes the schema's keywords on the parameter itself."""
        if content := _content(self.node):
            return content[1]["schema"]
        return self.node["schema"] if isinstance(self.node["schema"].value, dict) else self.node


def identity(location: str, name: str) -> tuple[str, str]:
    return location, name.lower() if location == "header" else name


def _content(parameter: Node) -> tuple[str, Node] | None:
    return next(iter(media_entries(parameter["content"]).items()), None) if "content" in parameter else None


def collect(origin: OperationSource, findings: Findings) -> tuple[str, list[Declared]]:
    """The path to call, and the parameters that fill it and the rest of the request."""
    own = _declared_by(origin.operation, origin, findings)
    # A body's name is never sent, so an operation's body replaces its path's whatever they are called.
    has_body = any(location == "body" for location, _ in own)
    shared = _declared_by(origin.path_item, origin, findings)
    found = {key: each for key, each in shared.items() if not (has_body and each.location == "body")} | own
    in_path = [name for location, name in found if location == "path"]
    route = read_route(origin.path, in_path, origin.operation.place, findings)
    fixed = _fit_query(route, found, origin)
    others = [each for each in found.values() if each.location != "path"]
    path = f"{route.path}?{'&'.join(fixed)}" if fixed else route.path
    return path, [*_fit_path(route, found, origin, findings), *others]


def _declared_by(owner: Node, origin: OperationSource, findings: Findings) -> dict[tuple[str, str], Declared]:
    found: dict[tuple[str, str], Declared] = {}
    for node in _listed(owner["parameters"]):
        if declared := _declared(node, origin, findings):
            if declared.key in found:
                message = f'"{declared.name}" is declared twice; the last one is used'
                findings.repaired(node.place, "duplicate-parameter", message, "remove one")
            found[declared.key] = declared
    return found


def _listed(node: Node) -> list[Node]:
    node = node.follow()
    if not node.value or isinstance(node.value, list):
        return [each.follow() for each in node.elements() if each.value]
    if "in" in node:
        return [node]
    raise Uncallable(node.place, "bad-parameter", '"parameters" is not a list', "list the parameters")


def _declared(node: Node, origin: OperationSource, findings: Findings) -> Declared | None:
    name, written = string(node["name"]), string(node["in"])
    location, required = _LOCATIONS.get(written.lower()), truth(node["required"].value)
    if name and not written:
        location = "path" if f"{{{name}}}" in origin.path else "query"
        findings.repaired(node.place, "bad-parameter", f'"{name}" has no "in"; it goes in the {location}', 'add "in"')
    if location in ("header", "cookie") and not TOKEN.fullmatch(name := name.strip()):
        cause = f'"{name}" cannot be the name of a {location}'
    elif location == "header" and name.lower() in _SET_BY_CLIENT:
        # Only OpenAPI 3 ignores an Accept parameter. Without the argument, "produces" gives the header.
        return Declared(name, location, node) if name.lower() == "accept" and "swagger" in origin.root else None
    elif location and (name or location in ("body", "querystring")):
        return Declared(name or location, location, node, required or location == "path")
    else:
        cause = f'"{written}" is no place for a parameter' if name else "a parameter has no name"
    if required:
        raise Uncallable(node.place, "bad-parameter", cause, 'correct its "name" and "in"')
    findings.repaired(node.place, "bad-parameter", f"{cause}; it is left out", 'correct its "name" and "in"')
    return None


def _undeclared(name: str, location: str, origin: OperationSource) -> Declared:
    node = Node({"type": "string"}, origin.operation.document, (*origin.operation.steps, "parameters", name))
    return Declared(name, location, node, required=location == "path")


def _fit_query(route: Route, found: dict[tuple[str, str], Declared], origin: OperationSource) -> list[str]:
    """Leave each name of the key's query string either a parameter or a fixed pair, and give the pairs."""
    for name, placeholder in route.query.items():
        misplaced = None if placeholder in route.placeholders else found.pop(("path", placeholder), None)
        declared = found.get(("query", name)) or misplaced or found.pop(("query", placeholder), None)
        found["query", name] = replace(declared or _undeclared(name, "query", origin), name=name, location="query")
    fixed = []
    for pair in route.fixed:
        key = ("query", pair.partition("=")[0])
        if key not in found or not (found[key].required or pair.endswith("=")):
            found.pop(key, None)
            fixed.append(pair)
    return fixed


def _fit_path(
    route: Route, found: dict[tuple[str, str], Declared], origin: OperationSource, findings: Findings
) -> list[Declared]:
    spare = [each for each in found.values() if each.location == "path" and each.name not in route.placeholders]
    missing = [name for name in route.placeholders if ("path", name) not in found]
    fitted = []
    for name, spans in route.placeholders.items():
        declared = found.get(("path", name))
        if declared is None:
            alike = [each for each in spare if squash(each.name) == squash(name) or len(spare) == len(missing) == 1]
            declared = alike[0] if alike else _undeclared(name, "path", origin)
            spare = [each for each in spare if each is not declared]
            outcome = f'"{declared.name}" is taken to mean it' if alike else "it takes any string"
            message = f"no path parameter is declared for {{{name}}}; {outcome}"
            findings.repaired(origin.operation.place, "undeclared-placeholder", message, f'declare "{name}"')
        elif not truth(declared.node["required"].value):
            message = f'path parameter "{name}" is not marked required; it is all the same'
            findings.repaired(declared.node.place, "optional-path-parameter", message, 'add "required: true"')
        fitted.append(replace(declared, name=name, spans_segments=spans))
    for each in spare:
        message = f'path parameter "{each.name}" is not in the path; it is left out'
        help = f"remove it, or add {{{each.name}}} to the path"
        findings.repaired(each.node["name"].place, "unused-path-parameter", message, help)
    return fitted


def lower_parameter(declared: Declared, argument: str, origin: OperationSource, findings: Findings) -> Parameter:
    node, options = declared.node, dict[str, Any]()
    if content := _content(node):
        options["media_type"] = content[0]
        if declared.location == "querystring":
            styled = (styled_field(name, each, findings) for name, each in content[1]["encoding"].items())
            options["fields"] = tuple(filter(None, styled))
    elif declared.location == "querystring":
        options["media_type"] = "application/x-www-form-urlencoded"
    else:
        options["style"], options["explode"] = serialization(node, declared.location, findings)
        options["allow_reserved"] = _allows_reserved(declared, origin, findings)
        options["inner_delimiters"] = _inner_delimiters(node["items"])
    return _CLASSES[declared.location](declared.name, "" if argument == declared.name else argument, **options)


def styled_field(name: str, encoding: Node, findings: Findings) -> Field | None:
    """None where the `encoding` entry asks for no style."""
    if not any(key in encoding for key in ("style", "explode", "allowReserved")):
        return None
    style, explode = serialization(encoding, "formData", findings)
    return Field(name, style=style, explode=explode, allow_reserved=truth(encoding["allowReserved"].value))


def _inner_delimiters(items: Node) -> str:
    delimiters = ""
    while items["type"].value == "array":
        delimiters += DELIMITERS.get(_DELIMITED.get(string(items["collectionFormat"]), ""), ",")
        items = items["items"]
    return delimiters


def _allows_reserved(declared: Declared, origin: OperationSource, findings: Findings) -> bool:
    if declared.location == "header":
        return False
    if declared.spans_segments or truth(declared.node["x-ms-skip-url-encoding"].value):
        return True
    flag = declared.node["allowReserved"]
    if truth(flag.value) and declared.location != "query" and not string(origin.root["openapi"]).startswith("3.2"):
        message = "before OpenAPI 3.2, allowReserved applies only in the query; this value is percent-encoded"
        help = f"for a value that holds slashes, write {{+{declared.name}}} in the path"
        findings.warning(flag.place, "ignored-allow-reserved", message, help if declared.location == "path" else "")
        return False
    return truth(flag.value)


def serialization(node: Node, location: str, findings: Findings) -> tuple[Style, bool]:
    """The style and explode of a parameter or an `encoding` entry."""
    styles, written = _STYLES[location], string(node["style"])
    if not written and "explode" not in node and ("collectionFormat" in node or node["type"].value == "array"):
        collection = string(node["collectionFormat"])
        return _DELIMITED.get(collection, styles[0]), collection in ("multi", "brackets") and styles[0] == "form"
    style = next((each for each in styles if each.lower() == written.lower()), styles[0])
    if written and style.lower() != written.lower():
        message = f'"{written}" is not a style for this place; "{style}" is used'
        findings.repaired(node["style"].place, "bad-style", message, f"use one of {', '.join(styles)}")
    # A query parameter said to be "simple" is meant to be joined by commas.
    exploded = style in ("form", "cookie", "deepObject") and written != "simple"
    return style, truth(node["explode"].value, default=exploded)


def argument_schema(declared: Declared, schemas: Schemas) -> Schema:
    node = declared.node
    schema = dict(schemas.convert(declared.schema))
    inner = schema.pop("description", "")
    inner = "" if squash(inner) == squash(declared.name) else inner
    if description := joined(prose(node["description"].value), inner):
        schema["description"] = description
    examples = [node["example"], node["x-example"], *(each["value"] for _, each in node["examples"].items())]
    shown = short_examples([each.value for each in examples if each.value is not None], types_of(schema))
    if shown and "enum" not in schema:
        schema["examples"] = shown
    if truth(node["deprecated"].value):
        schema["deprecated"] = True
    return schema


def mirror_mark(declared: Declared, schemas: Schemas) -> Node:
    """`x-mcp-header` may stand on the parameter or on its schema."""
    return declared.node[MIRROR] if MIRROR in declared.node else schemas.shapes.of(declared.schema)[MIRROR]


class Argument(NamedTuple):
    schema: Schema
    mark: Node
    """Its `x-mcp-header`, which is empty for most."""
    parameter: Parameter


class Arguments:
    """Generated documents repeat the same filters in hundreds of operations."""

    def __init__(self, schemas: Schemas, findings: Findings) -> None:
        self._schemas = schemas
        self._findings = findings
        self._shared: dict[tuple[object, ...], Argument | None] = {}
        """None where the place matters: to a finding, a `$ref` or the name of a definition."""

    def lower(self, declared: Declared, name: str, origin: OperationSource) -> Argument:
        written = msgspec.json.encode(declared.node.value)
        key = (written, name, declared.name, declared.location, declared.spans_segments)
        if shared := self._shared.get(key):
            return shared
        before = self._findings.count
        argument = Argument(
            argument_schema(declared, self._schemas),
            mirror_mark(declared, self._schemas),
            lower_parameter(declared, name, origin, self._findings),
        )
        refers = b'"$ref"' in written + msgspec.json.encode(argument.schema)
        placed = refers or argument.mark.value is not None or self._findings.count > before
        self._shared.setdefault(key, None if placed else argument)
        return argument


def with_mirrors(properties: dict[str, Schema], marks: Mapping[str, Node], findings: Findings) -> dict[str, Schema]:
    """`marks` holds each argument's `x-mcp-header`, which is empty for most."""
    marked = {name: node for name, node in marks.items() if node.value is not None}
    uses = Counter(str(node.value).lower() for node in marked.values())
    mirrored = {}
    for name, node in marked.items():
        types = set(types_of(properties[name])) - {"null"}
        if not isinstance(node.value, str) or not TOKEN.fullmatch(node.value):
            cause = "is not a header's name"
        elif uses[node.value.lower()] > 1:
            cause = "is given to several arguments"
        elif types not in _TYPES:
            cause = "stands on an argument that is no string, integer or boolean"
        else:
            mirrored[name] = properties[name] | {"type": types.pop(), MIRROR: node.value}
            continue
        findings.repaired(node.place, "bad-mirror", f"this {MIRROR} {cause}, and is ignored", "correct or remove it")
    return properties | mirrored
