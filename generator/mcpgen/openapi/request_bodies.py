"""Lowers whichever kind of body an operation declares."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from msgspec.structs import replace

from ..diagnostics import Findings
from ..loader.node import Node
from ..model import OperationSource
from ..runtime.declarations import BinaryBody, Body, Field, FormBody, JsonBody, MultipartBody, Schema, TextBody, XmlBody
from ..runtime.schemas.walk import MIRROR
from ..runtime.upstream.encoding.styles import essence
from .constraints import limits
from .media import Kind, kind_of, media_entries, ranked
from .merging import Shape, Shapes
from .names import argument_names, cleaned
from .parameters import Declared, argument_schema, serialization, styled_field
from .prose import joined, prose
from .schemas import Schemas, with_keywords
from .values import Uncallable, string, strings, truth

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


def is_file(shape: Shape) -> bool:
    """Content that is said to be base64 travels as that text, so it is no file."""
    values = shape.values
    if str(values.get("type")).lower() == "file" or values.get("format") in ("binary", "file"):
        return shape.types != ["array"]
    if "contentMediaType" not in values:
        return False
    media_type = string(shape["contentMediaType"]) or "text/plain"
    return _is_raw(shape) and kind_of(media_type) is not Kind.JSON and essence(media_type) != "text/plain"


def _is_raw(shape: Shape) -> bool:
    encoded = shape.values.get("contentEncoding", "binary") != "binary" or "format" in shape.values
    listed = "enum" in shape.values or "const" in shape.values
    return shape.is_leaf and shape.types in ([], ["string"]) and not encoded and not listed


def file_schema(description: str = "", *, one: bool = True, many: bool = False) -> Schema:
    several: Schema = {"type": "array", "items": _FILE}
    schema = {"anyOf": [_FILE, several]} if one and many else several if many else _FILE
    return schema | {
        "description": joined(description, "File content as base64, or a data: URL that gives its type too.")
    }


def file_part(shape: Shape, shapes: Shapes, description: str = "", content_type: str = "") -> Schema | None:
    """The schema of a part that is a file or several, or else None. `content_type` is from its `encoding`."""

    def holds_bytes(part: Shape) -> bool:
        if content_type:
            return is_file(part) or (_is_raw(part) and kind_of(content_type.split(",")[0]) is Kind.BINARY)
        # Since 3.1, a part with no type is application/octet-stream.
        return is_file(part) or (shapes.since_3_1 and not shape.choices and _is_raw(part) and not part.types)

    variants = shapes.variants(shape)
    one = any(map(holds_bytes, variants))
    many = any(each.types == ["array"] and holds_bytes(shapes.of(each["items"])) for each in variants)
    return file_schema(description, one=one, many=many) if one or many else None


def holds_files(shape: Shape, shapes: Shapes) -> bool:
    """Only what is plainly a file counts, since this takes a body away from JSON."""
    parts = (nodes for each in shapes.variants(shape) for nodes in each.properties.values())
    return any(file_part(shapes.of(*nodes), shapes, content_type="text/plain") for nodes in parts)


def xml_layout(shape: Shape, shapes: Shapes, name: str = "root") -> Schema:
    """`name` is for a root that has none. Shared and recursive schemas stand under the layout's own `$defs`."""
    keys: dict[object, str] = {}
    waiting: list[tuple[str, Shape]] = []

    def child(nodes: tuple[Node, ...]) -> Schema:
        inner = shapes.of(*nodes)
        if inner.is_leaf:
            return outline(inner)
        identity = tuple(node.identity for node in nodes)
        if identity not in keys:
            keys[identity] = str(len(keys))
            waiting.append((keys[identity], inner))
        return {"$ref": f"#/$defs/{keys[identity]}"}

    def outline(shape: Shape) -> Schema:
        layout: Schema = {"xml": xml} if (xml := _xml_object(shape["xml"])) else {}
        members = shapes.variants(shape)
        if properties := {name: child(nodes) for each in members for name, nodes in each.properties.items()}:
            layout["properties"] = properties
        if "array" in shape.types:
            layout |= {"type": "array", "items": child((shape["items"],))}
        return layout

    root = outline(shape)
    named = [step for target in shape.targets[:1] for step in target.steps[-1:]]
    root["xml"] = {"name": str(named[0]) if named else name} | root.get("xml", {})
    definitions = {key: outline(inner) for key, inner in waiting}
    return root | {"$defs": definitions} if definitions else root


def _xml_object(node: Node) -> Schema:
    texts = {key: text for key in ("name", "namespace", "prefix", "nodeType") if (text := string(node[key]))}
    return texts | {key: True for key in ("attribute", "wrapped") if truth(node[key].value)}


@dataclass(frozen=True)
class Offer:
    media_type: str
    kind: Kind
    """How the value is written, which its schema decides where the media type leaves room."""
    schema: Node
    encoding: Node
    required: bool
    description: str


def consumed(origin: OperationSource) -> list[str]:
    return ranked(strings(origin.operation["consumes"]) or strings(origin.root["consumes"]))


def request_body(request: Node, shapes: Shapes, findings: Findings) -> Offer | None:
    """From OpenAPI 3's `requestBody`."""
    if not isinstance(request.value, dict):
        raise Uncallable(request.place, "bad-body", "the request body is not a mapping", 'give it a "content"')
    offered = media_entries(request["content"])
    if not offered:
        if not (request["content"].value or truth(request["required"].value) or "schema" in request):
            return None
        message = "the request body names no valid media type; it is sent as JSON"
        findings.repaired(request.place, "bad-media-type", message, 'name one under "content"')
        offered = {_JSON: next((each for _, each in request["content"].items()), request)}
    schemas = {media_type: _schema(media) for media_type, media in offered.items()}
    media_type = _best(schemas, shapes)
    if kind_of(media_type) is Kind.MULTIPART and any(key in offered[media_type] for key in _POSITIONAL):
        message = "multipart bodies whose parts have positions instead of names are not supported"
        raise Uncallable(offered[media_type].place, "bad-body", message, "name the parts, or write a handler")
    return _offer(request, media_type, schemas[media_type], offered[media_type]["encoding"], shapes)


def body_parameter(origin: OperationSource, declared: Declared, shapes: Shapes) -> Offer:
    """From Swagger 2.0's parameter `in: body`."""
    media_type = _best(dict.fromkeys(consumed(origin) or [_JSON], declared.schema), shapes)
    return _offer(declared.node, media_type, declared.schema, declared.node["encoding"], shapes)


def _schema(media: Node) -> Node:
    if "itemSchema" in media and "schema" not in media:
        return Node({"type": "array", "items": media["itemSchema"].value}, media.document, media["schema"].steps)
    return media["schema"]


def _best(offered: Mapping[str, Node], shapes: Shapes) -> str:
    """The first, unless only another one has a schema, or can carry the files that the body holds."""
    for media_type, schema in offered.items():
        if kind_of(media_type) is Kind.MULTIPART and holds_files(shapes.of(schema), shapes):
            return media_type
        if kind_of(media_type) is Kind.BINARY and all(is_file(shapes.of(each)) for each in offered.values()):
            return media_type
    return next((media_type for media_type, schema in offered.items() if schema.value), next(iter(offered)))


def _offer(owner: Node, media_type: str, schema: Node, encoding: Node, shapes: Shapes) -> Offer:
    media_type, kind = _concrete(media_type, shapes.of(schema))
    return Offer(media_type, kind, schema, encoding, truth(owner["required"].value), prose(owner["description"].value))


def _concrete(media_type: str, shape: Shape) -> tuple[str, Kind]:
    kind = kind_of(media_type)
    if kind is Kind.ANY:
        return ("application/octet-stream", Kind.BINARY) if is_file(shape) else (_JSON, Kind.JSON)
    if "*" in media_type:
        media_type = _FOR_WILDCARD.get(kind, media_type)
    if shape.is_leaf and (kind is Kind.XML or (kind is Kind.FORM and shape.types)):
        return media_type, Kind.TEXT
    # JSON is YAML too, and is what an API means that declares an object as plain text.
    if shape.properties and kind in (Kind.TEXT, Kind.BINARY) and essence(media_type).endswith(("yaml", "/plain")):
        return media_type, Kind.JSON
    return media_type, kind


@dataclass(frozen=True)
class Property:
    field: Field
    schema: Schema
    required: bool = False
    mark: Node | None = None
    """Its `x-mcp-header`."""
    needs: Sequence[str] = ()
    """The properties that must come with it."""


@dataclass(frozen=True)
class BodyArguments:
    body: Body | None = None
    properties: dict[str, Schema] = field(default_factory=dict)
    required: Sequence[str] = ()
    keywords: Schema = field(default_factory=dict)
    """Others for the top level of the tool's input."""
    description: str = ""
    """What the document says of a body that has no argument of its own."""
    rules: Sequence[Schema] = ()
    """What such a body must fit as a whole. Hosts refuse most of these keywords at the top level."""
    marks: dict[str, Node] = field(default_factory=dict)


def collides(properties: Sequence[Property], taken: Set[str]) -> bool:
    return any(each.field.name in taken or cleaned(each.field.name) in taken for each in properties)


def object_of(properties: Sequence[Property]) -> Schema:
    schema: Schema = {"type": "object", "properties": {each.field.name: each.schema for each in properties}}
    required = [each.field.name for each in properties if each.required]
    return schema | {"required": required} if required else schema


def whole(
    body: Body, schema: Schema, taken: Set[str], properties: Sequence[Property] = (), description: str = ""
) -> BodyArguments:
    name = "body"
    while name in taken:
        name = f"request_{name}"
    if description:
        schema = schema | {"description": joined(description, schema.get("description", ""))}
    fields = tuple(each.field for each in properties if each.field != Field(each.field.name))
    return BodyArguments(replace(body, whole=name, fields=fields), {name: schema}, [name] if body.required else [])


def flattened(
    body: Body,
    properties: Sequence[Property],
    taken: Set[str],
    others: Schema,
    description: str = "",
    rules: Sequence[Schema] = (),
) -> BodyArguments:
    """`others` holds the keywords about properties that the body does not name."""
    names = argument_names([(each.field.name, "body") for each in properties], taken)
    named = dict(zip(names, properties, strict=True))
    fields = tuple(
        replace(each.field, argument="" if name == each.field.name else name) for name, each in named.items()
    )
    is_open = bool(others.get("additionalProperties") or others.get("patternProperties"))
    keywords = {"additionalProperties": True} | others if is_open else {}
    required = [name for name, each in named.items() if each.required]
    if needs := _needs(named, () if body.required else required):
        keywords |= {"dependentRequired": needs}
    return BodyArguments(
        body=replace(body, fields=fields, open=is_open),
        properties={name: each.schema for name, each in named.items()},
        required=required if body.required else (),
        keywords=keywords,
        description=description,
        rules=rules,
        marks={name: each.mark for name, each in named.items() if each.mark},
    )


def _needs(named: Mapping[str, Property], with_any: Sequence[str]) -> dict[str, list[str]]:
    """The other arguments that each one needs. An optional body's required properties come `with_any`."""
    arguments = {each.field.name: name for name, each in named.items()}
    needs = {}
    for name, each in named.items():
        wanted = dict.fromkeys([*with_any, *(arguments[other] for other in each.needs if other in arguments)])
        if others := [other for other in wanted if other != name]:
            needs[name] = others
    return needs


class Bodies:
    def __init__(self, schemas: Schemas, findings: Findings) -> None:
        self._schemas = schemas
        self._shapes = schemas.shapes
        self._findings = findings

    def lower(self, origin: OperationSource, declared: Sequence[Declared], taken: Set[str]) -> BodyArguments:
        """`taken` holds the wire names and the argument names of the other parameters."""
        request = origin.operation["requestBody"].follow()
        if request.value and (offer := request_body(request, self._shapes, self._findings)):
            return self._lower(offer, taken)
        parts = [each for each in declared if each.in_body]
        bodies = [each for each in parts if each.location == "body"]
        if len(parts) == len(bodies) == 1:
            return self._lower(body_parameter(origin, bodies[0], self._shapes), taken)
        if bodies:
            message = "the operation has several bodies; each is taken as one property of the body"
            self._findings.repaired(bodies[0].node.place, "several-bodies", message, "declare one body")
        return self._form_data(origin, parts, taken) if parts else BodyArguments()

    def _lower(self, offer: Offer, taken: Set[str]) -> BodyArguments:
        shape, kind = self._shapes.of(offer.schema), offer.kind
        body = _CLASSES[kind](media_type=offer.media_type, required=offer.required)
        if kind in (Kind.TEXT, Kind.BINARY):
            return whole(body, self._string_schema(offer, shape), taken, description=offer.description)
        if kind is Kind.MULTIPART and shape.types and "object" not in shape.types:
            return flattened(body, [self._nameless_file(shape)], taken, {}, offer.description)
        if kind is Kind.XML:
            body = replace(body, layout=xml_layout(shape, self._shapes))
        if shape.is_empty_object:
            return BodyArguments(body if offer.required else None)
        properties = self._properties(shape, offer)
        plain = shape.types == ["object"] and self._schemas.visible(shape) and not self._schemas.choices(shape)
        if plain and not collides(properties, taken):
            others = self._schemas.other_properties(shape)
            return flattened(body, properties, taken, others, offer.description, self._rules(shape))
        has_files = any(each.field.file for each in properties)
        schema = object_of(properties) if has_files else self._schemas.convert(offer.schema)
        schema = {"type": "object"} | schema if kind in _FORMS and shape.is_leaf else schema
        return whole(body, schema, taken, properties, offer.description)

    def _rules(self, shape: Shape) -> list[Schema]:
        counts = limits(shape, ["object"], self._findings)
        return [*([counts] if counts else []), *self._schemas.conditions(shape)]

    def _string_schema(self, offer: Offer, shape: Shape) -> Schema:
        schema = self._schemas.convert(offer.schema) if shape.types and shape.is_leaf else {"type": "string"}
        if offer.kind is Kind.BINARY:
            return file_schema(schema.get("description", ""))
        # The argument is the text itself, whatever the schema says of its bytes.
        schema = {key: value for key, value in schema.items() if (key, value) != ("format", "binary")}
        media_type = essence(offer.media_type)
        return (
            schema if media_type == "text/plain" else with_keywords(schema, {"description": f"Sent as {media_type}."})
        )

    def _nameless_file(self, shape: Shape) -> Property:
        message = 'the multipart body does not name its parts; it is sent as files in a part called "file"'
        self._findings.repaired(shape.node.place, "bad-body", message, "make it an object with a property for each")
        many = shape.types == ["array"]
        return Property(Field("file", file=True), file_schema(one=not many, many=many), required=True)

    def _properties(self, shape: Shape, offer: Offer) -> list[Property]:
        """Those of the body's alternatives too, for the sake of their encodings."""
        required, needs = set(self._schemas.required(shape)), self._schemas.dependent(shape)
        variants = self._shapes.variants(shape)
        properties = []
        for name, nodes in {key: each for one in variants for key, each in self._schemas.visible(one).items()}.items():
            inner, schema, field = self._shapes.of(*nodes), self._schemas.convert(*nodes), Field(name)
            if offer.kind is Kind.MULTIPART:
                description, content_type = prose(inner["description"].value), offer.encoding[name]["contentType"]
                if file := file_part(inner, self._shapes, description, string(content_type)):
                    schema, field = file, Field(name, file=True)
            if offer.kind in _FORMS:
                field = self._encoded(field, inner, offer.encoding[name])
            properties.append(Property(field, schema, name in required, inner[MIRROR], needs.get(name, ())))
        unknown = [] if shape.choices else [name for name in shape.required if name not in shape.properties]
        return properties + [Property(Field(name), {}) for name in unknown]

    def _encoded(self, field: Field, shape: Shape, encoding: Node) -> Field:
        if not field.file and (styled := styled_field(field.name, encoding, self._findings)):
            return styled
        content = self._shapes.of(shape["items"]) if shape.types == ["array"] else shape
        allowed = ranked((string(encoding["contentType"]) or string(content["contentMediaType"])).split(","))
        # A file's own bytes decide among several types.
        allowed = allowed if field.file else [each for each in allowed if "*" not in each][:1]
        if allowed and kind_of(allowed[0]) is Kind.XML and not (field.file or content.is_leaf):
            field = replace(field, layout=xml_layout(content, self._shapes, field.name))
        return replace(field, media_type=", ".join(allowed) or None)

    def _form_data(self, origin: OperationSource, declared: Sequence[Declared], taken: Set[str]) -> BodyArguments:
        """Swagger 2.0 declares each property of a form as a parameter."""
        properties = list({each.name: self._form_property(each) for each in declared}.values())
        required, kinds = any(each.required for each in properties), set(map(kind_of, consumed(origin)))
        body: Body = FormBody(required=required)
        if any(each.field.file for each in properties) or (Kind.MULTIPART in kinds and Kind.FORM not in kinds):
            body = MultipartBody(required=required)
        elif all(each.location == "body" for each in declared) and Kind.FORM not in kinds:
            body = JsonBody(required=required)
        if collides(properties, taken):
            return whole(body, object_of(properties) | {"additionalProperties": False}, taken, properties)
        return flattened(body, properties, taken, {})

    def _form_property(self, declared: Declared) -> Property:
        schema, shape = argument_schema(declared, self._schemas), self._shapes.of(declared.schema)
        field = Field(declared.name)
        if file := file_part(shape, self._shapes, schema.get("description", "")):
            schema, field = file, replace(field, file=True)
        elif declared.node["type"].value == "array":
            style, explode = serialization(declared.node, "formData", self._findings)
            field = replace(field, style=style, explode=explode)
        return Property(field, schema, declared.required, shape[MIRROR])
