"""Reads what an operation's successful responses look like."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

from ..diagnostics import Findings
from ..loader.node import BrokenRef, Node
from ..model import UNKNOWN, OperationSource, ValueType, union
from ..runtime.text import IDENTIFIERS, kind, words
from .media import Kind, kind_of, media_entries, ranked
from .merging import Components, Shape, Shapes
from .values import JSON_TYPES, strings

_MOST_KINDS = 8
_MOST_SCHEMAS = 80
_DEEPEST = 2

# Words that say how a thing is wrapped or shown, not what it is.
_WRAPPING = frozenset(
    map(
        kind,
        words(
            "base basic brief by collection compact content data detail dto element entity entry full info item json "
            "list mini minimal model nested node object page paged paginated paging payload record representation "
            "resource response result schema short simple simplified summary type value view with"
        ),
    )
)

_MANY_FIELDS = 20
_MORE_FIELDS = (
    "patternProperties",
    "if",
    "dependentSchemas",
    "unevaluatedProperties",
    "x-kubernetes-preserve-unknown-fields",
)


def returned_kinds(reply: Node) -> tuple[str, ...]:
    """One noun for each object with an id near the top of this schema, the outermost first."""
    found: dict[str, str] = {}
    waiting = deque([(reply, "", 0)])
    for _ in range(_MOST_SCHEMAS):
        if not waiting or len(found) == _MOST_KINDS:
            break
        node, noun, depth = waiting.popleft()
        try:
            schema = node.follow()
        except BrokenRef:
            continue
        if schema is not node and schema.steps:
            noun = _noun(str(schema.steps[-1])) or noun
        if noun and _has_id(schema, noun):
            found.setdefault(kind(noun), noun)
        waiting.extend(_inner(schema, noun, depth))
    return tuple(found.values())


def _noun(name: str) -> str:
    return next((word for word in reversed(words(name)) if word.isalpha() and kind(word) not in _WRAPPING), "")


def _has_id(schema: Node, noun: str) -> bool:
    properties = schema["properties"].value
    own = {prefix + ending for ending in ("id", "uid", "uuid", "sid") for prefix in (noun, f"{noun}_")}
    return isinstance(properties, dict) and any(key in IDENTIFIERS or key.lower() in own for key in properties)


def _inner(schema: Node, noun: str, depth: int) -> Iterator[tuple[Node, str, int]]:
    if "items" in schema:
        yield schema["items"], noun, depth
    for keyword in ("allOf", "anyOf", "oneOf"):
        yield from ((member, noun, depth) for member in schema[keyword].elements())
    if depth < _DEEPEST:
        for name, each in schema["properties"].items():
            if any(key in each for key in ("$ref", "properties", "items", "allOf", "anyOf", "oneOf")):
                own = _noun(name)
                yield each, own or noun, depth + bool(own)


@dataclass(frozen=True)
class Success:
    accept: str | None
    schema: Node | None
    """Of the first JSON reply."""
    headers: frozenset[str]
    """In lower case."""
    schemas: tuple[Node, ...] = ()
    """Of every JSON reply."""


def read_success(origin: OperationSource) -> Success:
    """A flaw in a response costs nothing, since any reply gets through."""
    responses = dict(origin.operation["responses"].items())
    statuses = sorted(status for status in responses if status.startswith("2")) or ["default"] * (
        "default" in responses
    )
    produces = strings(origin.operation["produces"]) or strings(origin.root["produces"])
    offered: list[str] = []
    schemas: list[Node] = []
    headers: set[str] = set()
    for status in statuses:
        with suppress(BrokenRef):
            response = responses[status].follow()
            headers.update(name.lower() for name, _ in response["headers"].items())
            content = media_entries(response["content"])
            if not content and "schema" in response:
                content = dict.fromkeys(produces or ["*/*"], response)
            offered += content
            schemas += [media["schema"] for key, media in content.items() if _may_be_json(key)]
    schema = next((each for each in schemas if each.value), None)
    if schema and schema["type"].value == "file":
        return Success(None, None, frozenset(headers))
    return Success(_accept(ranked(offered or produces)), schema, frozenset(headers), tuple(schemas))


def _may_be_json(media_type: str) -> bool:
    return kind_of(media_type) in (Kind.JSON, Kind.ANY)


def _accept(offered: list[str]) -> str | None:
    """JSON alone where it is offered, since some APIs take the last or the first type of a list."""
    offered = [each for each in offered if "/problem+" not in each]
    concrete = [each for each in offered if "*" not in each]
    if concrete and kind_of(concrete[0]) is Kind.JSON:
        return concrete[0]
    if not offered or any(map(_may_be_json, offered)):
        return None
    return ", ".join(offered)


class ReplyTypes:
    """The types of documented replies. An object has the fields that it lists, unless its schema provides for more."""

    def __init__(self) -> None:
        self._shapes: dict[object, Shapes] = {}

    def of(self, origin: OperationSource) -> ValueType:
        root = origin.root
        if (shapes := self._shapes.get(id(root))) is None:
            shapes = self._shapes[id(root)] = Shapes(root, Components(root), Findings())
        return union([_value_type(shapes, "", each) for each in read_success(origin).schemas])


def _value_type(shapes: Shapes, path: str, *nodes: Node) -> ValueType:
    shape = shapes.of(*nodes)
    alternatives = list(_alternatives(shapes, shape, set()))
    # The alternatives of an object with fields often only say which of them are required.
    alternatives = [each for each in alternatives if each.types or not (shape.types and each.required)]
    own = [shape] if shape.properties or shape.items or not alternatives else []
    value = union([_plain_type(shapes, path, each, shape.types) for each in (*own, *alternatives)])
    return value if value.types else replace(value, path=path)


def _alternatives(shapes: Shapes, shape: Shape, seen: set[object]) -> Iterator[Shape]:
    for node in (each for group in shape.choices for each in group):
        if node.identity not in seen:
            seen.add(node.identity)
            if (each := shapes.of(node)).properties or not each.choices:
                yield each
            yield from _alternatives(shapes, each, seen)


def _plain_type(shapes: Shapes, path: str, shape: Shape, inherited: list[str]) -> ValueType:
    """The type of a schema without its alternatives."""
    values, prefix = shape.values, f"{path}." if path else ""
    enum = [values["const"]] if "const" in values else values.get("enum")
    enum = enum if isinstance(enum, list) and enum else None
    implied = {JSON_TYPES[type(each)] for each in enum or () if each is not None and type(each) in JSON_TYPES}
    if (
        not (types := {*(shape.types or inherited or implied), *["object"] * bool(shape.properties)})
        or shape.incomplete
    ):
        return UNKNOWN
    fields = dict.fromkeys(shape.required if "object" in types else (), ()) | shape.properties
    is_reference = shape.targets and shape.node.value == {"$ref": shape.node["$ref"].value}
    others = None
    if isinstance(values.get("additionalProperties"), dict) and not shape.properties:
        others = partial(_value_type, shapes, f"{prefix}*", shape["additionalProperties"])
    elif "object" in types and _has_more_fields(shape):
        others = partial(ValueType)
    return ValueType(
        types=frozenset(types),
        fields={
            name: cache(partial(_value_type, shapes, prefix + name, *nodes)) if nodes else UNKNOWN.itself
            for name, nodes in fields.items()
        },
        others=others,
        item=partial(_value_type, shapes, f"{path}[]", *shape.items)
        if shape.items and "prefixItems" not in values
        else UNKNOWN.itself,
        enum=None if enum is None or values.get("x-extensible-enum") else tuple(enum),
        path=path,
        schemas=frozenset({(shape.targets[0] if is_reference else shape.node).identity}),
    )


def _has_more_fields(shape: Shape) -> bool:
    values = shape.values
    if not shape.properties or values.get("additionalProperties", False) is not False:
        return not shape.is_empty_object
    # A base with a discriminator stands for all the schemas that extend it.
    base = shape.owners.get("discriminator")
    if base and not shape.choices and all(name in base["properties"] for name in shape.properties):
        return True
    return any(values.get(keyword) for keyword in _MORE_FIELDS)


def lists_in(shape: Shape, shapes: Shapes) -> list[str]:
    """The properties that hold an array of objects."""
    inner = {name: shapes.of(*nodes) for name, nodes in shape.properties.items()}
    return [name for name, each in inner.items() if "array" in each.types and not shapes.of(each["items"]).is_leaf]


def is_large(shape: Shape, shapes: Shapes) -> bool:
    return "array" in shape.types or len(shape.properties) >= _MANY_FIELDS or bool(lists_in(shape, shapes))
