"""Converts an operation's request body to tool arguments and a runtime Body."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from msgspec.structs import replace

from ..diagnostics import Findings
from ..loader.node import Node
from ..model import OperationSource
from ..runtime.declarations import BinaryBody, Body, Field, FormBody, JsonBody, MultipartBody, Schema, TextBody, XmlBody
from ..runtime.schemas.walk import HEADER_KEYWORD
from ..runtime.upstream.encoding.styles import essence
from .constraints import convert_limits
from .media import Kind, kind_of, media_entries, rank_media_types
from .merging import MergedSchema, SchemaMerger
from .names import argument_names, sanitize_name
from .parameters import DeclaredParameter, argument_schema, serialization, styled_field
from .prose import join_paragraphs, plain_text
from .schemas import SchemaConverter, with_keywords
from .values import UncallableOperation, boolean, string, strings

_FILE: Schema = {"type": "string", "contentEncoding": "base64"}

_JSON = "application/json"
_POSITIONAL = ("prefixEncoding", "itemEncoding")
_FOR_WILDCARD = {Kind.JSON: _JSON, Kind.MULTIPART: "multipart/form-data", Kind.XML: "application/xml"}

_CLASSES: dict[Kind, type[Body]] = {
    Kind.JSON: JsonBody,
    Kind.JSON_LINES: JsonBody,
    Kind.FORM: FormBody,
    Kind.MULTIPART: MultipartBody,
    Kind.XML: XmlBody,
    Kind.TEXT: TextBody,
    Kind.BINARY: BinaryBody,
}
_FORMS = (Kind.FORM, Kind.MULTIPART)


@dataclass(frozen=True)
class _BodySpec:
    """A request body as the document declares it, for the chosen media type."""

    media_type: str
    kind: Kind
    """The serialization format. The schema decides it if the media type is ambiguous."""
    schema: Node
    encoding: Node
    required: bool
    description: str


@dataclass(frozen=True)
class _Property:
    """One property of a request body."""

    field: Field
    schema: Schema
    required: bool = False
    mcp_header: Node | None = None
    """The `x-mcp-header` node."""
    dependencies: Sequence[str] = ()
    """The properties that are required if this one is present."""


@dataclass(frozen=True)
class BodyArguments:
    """A runtime Body and the tool arguments that fill it."""

    body: Body | None = None
    properties: dict[str, Schema] = field(default_factory=dict)
    required: Sequence[str] = ()
    keywords: Schema = field(default_factory=dict)
    """Other keywords for the top level of the tool's input schema."""
    description: str = ""
    """The description of a flattened body, which has no argument to carry it."""
    rules: Sequence[Schema] = ()
    """The constraints on a flattened body as a whole. MCP hosts reject most of these keywords at the top level."""
    mcp_headers: dict[str, Node] = field(default_factory=dict)


class BodyConverter:
    """A converter of request bodies to tool arguments."""

    def __init__(self, schemas: SchemaConverter, findings: Findings) -> None:
        self._schemas = schemas
        self._merger = schemas.merger
        self._findings = findings

    def lower(self, origin: OperationSource, declared: Sequence[DeclaredParameter], taken: Set[str]) -> BodyArguments:
        """Convert an operation's body. `taken` holds the names and argument names of its other parameters."""
        request = origin.operation["requestBody"].follow()
        if request.value and (spec := _read_request_body(request, self._merger, self._findings)):
            return self._lower(spec, taken)
        parts = [each for each in declared if each.in_body]
        bodies = [each for each in parts if each.location == "body"]
        if len(parts) == len(bodies) == 1:
            return self._lower(_read_body_parameter(origin, bodies[0], self._merger), taken)
        if bodies:
            message = "the operation has several bodies; treating each as one property of the body"
            self._findings.repaired(bodies[0].node.place, "several-bodies", message, "declare one body")
        return self._form_data(origin, parts, taken) if parts else BodyArguments()

    def _lower(self, spec: _BodySpec, taken: Set[str]) -> BodyArguments:
        merged, kind = self._merger.merge(spec.schema), spec.kind
        body = _CLASSES[kind](media_type=spec.media_type, required=spec.required)
        if kind in (Kind.TEXT, Kind.BINARY):
            return _as_one_argument(body, self._string_schema(spec, merged), taken, description=spec.description)
        if kind is Kind.MULTIPART and merged.types and "object" not in merged.types:
            return _flatten(body, [self._unnamed_file_part(merged)], taken, {}, spec.description)
        if kind is Kind.XML:
            body = replace(body, layout=_xml_layout(merged, self._merger))
        if merged.is_empty_object:
            return BodyArguments(body if spec.required else None)
        properties = self._properties(merged, spec)
        plain = (
            merged.types == ["object"]
            and self._schemas.visible_properties(merged)
            and not self._schemas.choices(merged)
        )
        if plain and not _has_name_clash(properties, taken):
            others = self._schemas.other_properties(merged)
            return _flatten(body, properties, taken, others, spec.description, self._rules(merged))
        has_files = any(each.field.file for each in properties)
        schema = _object_schema(properties) if has_files else self._schemas.convert(spec.schema)
        schema = {"type": "object"} | schema if kind in _FORMS and merged.is_leaf else schema
        return _as_one_argument(body, schema, taken, properties, spec.description)

    def _rules(self, merged: MergedSchema) -> list[Schema]:
        counts = convert_limits(merged, ["object"], self._findings)
        return [*([counts] if counts else []), *self._schemas.conditions(merged)]

    def _string_schema(self, spec: _BodySpec, merged: MergedSchema) -> Schema:
        schema = self._schemas.convert(spec.schema) if merged.types and merged.is_leaf else {"type": "string"}
        if spec.kind is Kind.BINARY:
            return _file_schema(schema.get("description", ""))
        # The argument is the text itself, whatever the schema says of its bytes.
        schema = {key: value for key, value in schema.items() if (key, value) != ("format", "binary")}
        media_type = essence(spec.media_type)
        return (
            schema if media_type == "text/plain" else with_keywords(schema, {"description": f"Sent as {media_type}."})
        )

    def _unnamed_file_part(self, merged: MergedSchema) -> _Property:
        message = 'the multipart body does not name its parts; it is sent as files in a part called "file"'
        self._findings.repaired(merged.node.place, "bad-body", message, "make it an object with a property for each")
        many = merged.types == ["array"]
        return _Property(Field("file", file=True), _file_schema(one=not many, many=many), required=True)

    def _properties(self, merged: MergedSchema, spec: _BodySpec) -> list[_Property]:
        """Convert the body's properties, including those of its alternatives, whose encodings are needed too."""
        required, dependencies = set(self._schemas.required(merged)), self._schemas.dependent_required(merged)
        variants = self._merger.variants(merged)
        properties = []
        for name, nodes in {
            key: each for one in variants for key, each in self._schemas.visible_properties(one).items()
        }.items():
            inner, schema, field = self._merger.merge(*nodes), self._schemas.convert(*nodes), Field(name)
            if spec.kind is Kind.MULTIPART:
                description, content_type = plain_text(inner["description"].value), spec.encoding[name]["contentType"]
                if file := _file_part(inner, self._merger, description, string(content_type)):
                    schema, field = file, Field(name, file=True)
            if spec.kind in _FORMS:
                field = self._apply_encoding(field, inner, spec.encoding[name])
            properties.append(
                _Property(field, schema, name in required, inner[HEADER_KEYWORD], dependencies.get(name, ()))
            )
        unknown = [] if merged.choices else [name for name in merged.required if name not in merged.properties]
        return properties + [_Property(Field(name), {}) for name in unknown]

    def _apply_encoding(self, field: Field, merged: MergedSchema, encoding: Node) -> Field:
        if not field.file and (styled := styled_field(field.name, encoding, self._findings)):
            return styled
        content = self._merger.merge(merged["items"]) if merged.types == ["array"] else merged
        allowed = rank_media_types((string(encoding["contentType"]) or string(content["contentMediaType"])).split(","))
        # A file's own bytes decide among several types.
        allowed = allowed if field.file else [each for each in allowed if "*" not in each][:1]
        if allowed and kind_of(allowed[0]) is Kind.XML and not (field.file or content.is_leaf):
            field = replace(field, layout=_xml_layout(content, self._merger, field.name))
        return replace(field, media_type=", ".join(allowed) or None)

    def _form_data(
        self, origin: OperationSource, declared: Sequence[DeclaredParameter], taken: Set[str]
    ) -> BodyArguments:
        """Convert Swagger 2.0's `formData` parameters, or several `body` parameters, to one body."""
        properties = list({each.name: self._form_property(each) for each in declared}.values())
        required, kinds = any(each.required for each in properties), set(map(kind_of, _consumes(origin)))
        body: Body = FormBody(required=required)
        if any(each.field.file for each in properties) or (Kind.MULTIPART in kinds and Kind.FORM not in kinds):
            body = MultipartBody(required=required)
        elif all(each.location == "body" for each in declared) and Kind.FORM not in kinds:
            body = JsonBody(required=required)
        if _has_name_clash(properties, taken):
            return _as_one_argument(
                body, _object_schema(properties) | {"additionalProperties": False}, taken, properties
            )
        return _flatten(body, properties, taken, {})

    def _form_property(self, declared: DeclaredParameter) -> _Property:
        schema, merged = argument_schema(declared, self._schemas), self._merger.merge(declared.schema)
        field = Field(declared.name)
        if file := _file_part(merged, self._merger, schema.get("description", "")):
            schema, field = file, replace(field, file=True)
        elif declared.node["type"].value == "array":
            style, explode = serialization(declared.node, "formData", self._findings)
            field = replace(field, style=style, explode=explode)
        return _Property(field, schema, declared.required, merged[HEADER_KEYWORD])


def _consumes(origin: OperationSource) -> list[str]:
    """Return the media types of Swagger 2.0's `consumes`, best first."""
    return rank_media_types(strings(origin.operation["consumes"]) or strings(origin.root["consumes"]))


def _read_request_body(request: Node, merger: SchemaMerger, findings: Findings) -> _BodySpec | None:
    """Read OpenAPI 3's `requestBody`, or return None if it is empty. Raises UncallableOperation."""
    if not isinstance(request.value, dict):
        raise UncallableOperation(request.place, "bad-body", "the request body is not a mapping", 'give it a "content"')
    offered = media_entries(request["content"])
    if not offered:
        if not (request["content"].value or boolean(request["required"].value) or "schema" in request):
            return None
        message = "the request body names no valid media type; it is sent as JSON"
        findings.repaired(request.place, "bad-media-type", message, 'name one under "content"')
        offered = {_JSON: next((each for _, each in request["content"].items()), request)}
    schemas = {media_type: _schema(media) for media_type, media in offered.items()}
    media_type = _choose_media_type(schemas, merger)
    if kind_of(media_type) is Kind.MULTIPART and any(key in offered[media_type] for key in _POSITIONAL):
        message = "multipart bodies whose parts have positions instead of names are not supported"
        raise UncallableOperation(offered[media_type].place, "bad-body", message, "name the parts, or write a handler")
    return _body_spec(request, media_type, schemas[media_type], offered[media_type]["encoding"], merger)


def _read_body_parameter(origin: OperationSource, declared: DeclaredParameter, merger: SchemaMerger) -> _BodySpec:
    """Read Swagger 2.0's `in: body` parameter."""
    media_type = _choose_media_type(dict.fromkeys(_consumes(origin) or [_JSON], declared.schema), merger)
    return _body_spec(declared.node, media_type, declared.schema, declared.node["encoding"], merger)


def _schema(media: Node) -> Node:
    if "itemSchema" in media and "schema" not in media:
        return Node({"type": "array", "items": media["itemSchema"].value}, media.document, media["schema"].steps)
    return media["schema"]


def _choose_media_type(offered: Mapping[str, Node], merger: SchemaMerger) -> str:
    """Choose the first media type, unless only a later one has a schema or can carry the body's files."""
    for media_type, schema in offered.items():
        if kind_of(media_type) is Kind.MULTIPART and _has_files(merger.merge(schema), merger):
            return media_type
        if kind_of(media_type) is Kind.BINARY and all(_is_file(merger.merge(each)) for each in offered.values()):
            return media_type
    return next((media_type for media_type, schema in offered.items() if schema.value), next(iter(offered)))


def _body_spec(owner: Node, media_type: str, schema: Node, encoding: Node, merger: SchemaMerger) -> _BodySpec:
    media_type, kind = _resolve_media_type(media_type, merger.merge(schema))
    return _BodySpec(
        media_type, kind, schema, encoding, boolean(owner["required"].value), plain_text(owner["description"].value)
    )


def _resolve_media_type(media_type: str, merged: MergedSchema) -> tuple[str, Kind]:
    """Resolve a wildcard media type, and choose the serialization format for the schema."""
    kind = kind_of(media_type)
    if kind is Kind.ANY:
        return ("application/octet-stream", Kind.BINARY) if _is_file(merged) else (_JSON, Kind.JSON)
    if "*" in media_type:
        media_type = _FOR_WILDCARD.get(kind, media_type)
    if merged.is_leaf and (kind is Kind.XML or (kind is Kind.FORM and merged.types)):
        return media_type, Kind.TEXT
    # JSON is YAML too, and is what an API means that declares an object as plain text.
    if merged.properties and kind in (Kind.TEXT, Kind.BINARY) and essence(media_type).endswith(("yaml", "/plain")):
        return media_type, Kind.JSON
    return media_type, kind


def _has_name_clash(properties: Sequence[_Property], taken: Set[str]) -> bool:
    return any(each.field.name in taken or sanitize_name(each.field.name) in taken for each in properties)


def _object_schema(properties: Sequence[_Property]) -> Schema:
    schema: Schema = {"type": "object", "properties": {each.field.name: each.schema for each in properties}}
    required = [each.field.name for each in properties if each.required]
    return schema | {"required": required} if required else schema


def _as_one_argument(
    body: Body, schema: Schema, taken: Set[str], properties: Sequence[_Property] = (), description: str = ""
) -> BodyArguments:
    """Expose the body as one argument, named `body` if that name is free."""
    name = "body"
    while name in taken:
        name = f"request_{name}"
    if description:
        schema = schema | {"description": join_paragraphs(description, schema.get("description", ""))}
    fields = tuple(each.field for each in properties if each.field != Field(each.field.name))
    return BodyArguments(replace(body, whole=name, fields=fields), {name: schema}, [name] if body.required else [])


def _flatten(
    body: Body,
    properties: Sequence[_Property],
    taken: Set[str],
    others: Schema,
    description: str = "",
    rules: Sequence[Schema] = (),
) -> BodyArguments:
    """Expose each property of the body as an argument. `others` holds the keywords for undeclared properties."""
    names = argument_names([(each.field.name, "body") for each in properties], taken)
    named = dict(zip(names, properties, strict=True))
    fields = tuple(
        replace(each.field, argument="" if name == each.field.name else name) for name, each in named.items()
    )
    is_open = bool(others.get("additionalProperties") or others.get("patternProperties"))
    keywords = {"additionalProperties": True} | others if is_open else {}
    required = [name for name, each in named.items() if each.required]
    if dependencies := _dependent_required(named, () if body.required else required):
        keywords |= {"dependentRequired": dependencies}
    return BodyArguments(
        body=replace(body, fields=fields, open=is_open),
        properties={name: each.schema for name, each in named.items()},
        required=required if body.required else (),
        keywords=keywords,
        description=description,
        rules=rules,
        mcp_headers={name: each.mcp_header for name, each in named.items() if each.mcp_header},
    )


def _dependent_required(named: Mapping[str, _Property], with_any: Sequence[str]) -> dict[str, list[str]]:
    """Build `dependentRequired` for a body's arguments. Giving any of them requires all those in `with_any`."""
    arguments = {each.field.name: name for name, each in named.items()}
    dependencies = {}
    for name, each in named.items():
        wanted = dict.fromkeys([*with_any, *(arguments[other] for other in each.dependencies if other in arguments)])
        if others := [other for other in wanted if other != name]:
            dependencies[name] = others
    return dependencies


def _is_file(merged: MergedSchema) -> bool:
    """Return whether a schema describes a file. Content declared as base64 is sent as text, so it is not one."""
    values = merged.values
    if str(values.get("type")).lower() == "file" or values.get("format") in ("binary", "file"):
        return merged.types != ["array"]
    if "contentMediaType" not in values:
        return False
    media_type = string(merged["contentMediaType"]) or "text/plain"
    return _is_raw(merged) and kind_of(media_type) is not Kind.JSON and essence(media_type) != "text/plain"


def _is_raw(merged: MergedSchema) -> bool:
    encoded = merged.values.get("contentEncoding", "binary") != "binary" or "format" in merged.values
    listed = "enum" in merged.values or "const" in merged.values
    return merged.is_leaf and merged.types in ([], ["string"]) and not encoded and not listed


def _file_schema(description: str = "", *, one: bool = True, many: bool = False) -> Schema:
    """Return the schema of an argument that holds one file, several, or either."""
    several: Schema = {"type": "array", "items": _FILE}
    schema = {"anyOf": [_FILE, several]} if one and many else several if many else _FILE
    return schema | {
        "description": join_paragraphs(description, "File content as base64, or a data: URL that gives its type too.")
    }


def _file_part(
    merged: MergedSchema, merger: SchemaMerger, description: str = "", content_type: str = ""
) -> Schema | None:
    """Return the schema of a part that holds files, or else None. `content_type` is from the part's `encoding`."""

    def holds_bytes(part: MergedSchema) -> bool:
        if content_type:
            return _is_file(part) or (_is_raw(part) and kind_of(content_type.split(",")[0]) is Kind.BINARY)
        # Since 3.1, a part with no type is application/octet-stream.
        return _is_file(part) or (merger.since_3_1 and not merged.choices and _is_raw(part) and not part.types)

    variants = merger.variants(merged)
    one = any(map(holds_bytes, variants))
    many = any(each.types == ["array"] and holds_bytes(merger.merge(each["items"])) for each in variants)
    return _file_schema(description, one=one, many=many) if one or many else None


def _has_files(merged: MergedSchema, merger: SchemaMerger) -> bool:
    """Return whether a body has a property that is explicitly a file.

    An untyped property does not count, because a file makes multipart win over JSON.
    """
    parts = (nodes for each in merger.variants(merged) for nodes in each.properties.values())
    return any(_file_part(merger.merge(*nodes), merger, content_type="text/plain") for nodes in parts)


def _xml_layout(merged: MergedSchema, merger: SchemaMerger, name: str = "root") -> Schema:
    """Reduce a schema to what XML serialization needs: its `xml` objects, properties and items.

    `name` is the default name of the root element. Nested schemas go under the layout's own `$defs`.
    """
    keys: dict[object, str] = {}
    queue: list[tuple[str, MergedSchema]] = []

    def child(nodes: tuple[Node, ...]) -> Schema:
        inner = merger.merge(*nodes)
        if inner.is_leaf:
            return outline(inner)
        identity = tuple(node.identity for node in nodes)
        if identity not in keys:
            keys[identity] = str(len(keys))
            queue.append((keys[identity], inner))
        return {"$ref": f"#/$defs/{keys[identity]}"}

    def outline(merged: MergedSchema) -> Schema:
        layout: Schema = {"xml": xml} if (xml := _xml_object(merged["xml"])) else {}
        members = merger.variants(merged)
        if properties := {name: child(nodes) for each in members for name, nodes in each.properties.items()}:
            layout["properties"] = properties
        if "array" in merged.types:
            layout |= {"type": "array", "items": child((merged["items"],))}
        return layout

    root = outline(merged)
    named = [step for target in merged.targets[:1] for step in target.steps[-1:]]
    root["xml"] = {"name": str(named[0]) if named else name} | root.get("xml", {})
    definitions = {key: outline(inner) for key, inner in queue}
    return root | {"$defs": definitions} if definitions else root


def _xml_object(node: Node) -> Schema:
    texts = {key: text for key in ("name", "namespace", "prefix", "nodeType") if (text := string(node[key]))}
    return texts | {key: True for key in ("attribute", "wrapped") if boolean(node[key].value)}
