"""The manifest format as a JSON Schema, for editors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cache
from types import NoneType
from typing import Annotated, Any, Literal, Protocol, get_args, get_origin, get_type_hints

from ..diagnostics import Findings
from ..loader.node import Node
from ..runtime.declarations import Json, Schema
from .format import Entry, Manifest, Syntax
from .mistakes import nearest, shown, suggesting, unknown

REFUSED: Any = object()
"""What a value decodes to once its fault has been reported."""

# YAML 1.2 reads these as text, but their authors mean what YAML 1.1 did.
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

# What other formats call a key, which no likeness of spelling would find.
_SYNONYMS = {
    **dict.fromkeys(("arguments", "parameters", "params"), ("args",)),
    "description": ("instructions",),
    "function": ("handler",),
    "inputSchema": ("input",),
    "outputSchema": ("output",),
    "spec": ("openapi",),
    "template": ("text", "uri"),
    "url": ("base_url", "uri"),
}


class Shape(Protocol):
    @property
    def expected(self) -> str:
        """The shape in words, to follow "must be"."""

    def fits(self, value: Json) -> bool:
        """Whether the value is of this kind, though perhaps a faulty one."""

    def read(self, node: Node, findings: Findings) -> Any:
        """Decode a value that fits."""

    def schema(self, definitions: dict[str, Schema]) -> Schema: ...


def decode(shape: Shape, node: Node, findings: Findings) -> Any:
    if shape.fits(node.value):
        return shape.read(node, findings)
    braced = isinstance(node.value, dict) and list(node.value.values()) == [None]
    return _refuse(node, findings, shape.expected, "put text that starts with { in quotes" if braced else "")


def _refuse(node: Node, findings: Findings, expected: str, help: str = "") -> Any:
    label = next((step for step in reversed(node.steps) if isinstance(step, str)), "the manifest")
    findings.error(node.place, "wrong-value", f"{label} must be {expected}, not {shown(node.value)}", help)
    return REFUSED


class Anything:
    expected = "a value"

    def fits(self, value: Json) -> bool:
        return True

    def read(self, node: Node, findings: Findings) -> Json:
        return node.value

    def schema(self, definitions: dict[str, Schema]) -> Schema:
        return {}


class Boolean:
    expected = "true or false"

    def fits(self, value: Json) -> bool:
        return isinstance(value, bool | str) and str(value).lower() in _BOOLEANS

    def read(self, node: Node, findings: Findings) -> bool:
        return _BOOLEANS[str(node.value).lower()]

    def schema(self, definitions: dict[str, Schema]) -> Schema:
        return {"type": "boolean"}


@dataclass(frozen=True)
class Text:
    """Text, or a number that stands for its digits."""

    syntax: Syntax
    expected: str = "text"

    def fits(self, value: Json) -> bool:
        return isinstance(value, str | int | float) and not isinstance(value, bool)

    def read(self, node: Node, findings: Findings) -> Any:
        try:
            return self.syntax.parse(str(node.value))
        except ValueError as error:
            return _refuse(node, findings, str(error))

    def schema(self, definitions: dict[str, Schema]) -> Schema:
        return {"type": ["string", "number"]}


@dataclass(frozen=True)
class Choice:
    words: Sequence[str]

    @property
    def expected(self) -> str:
        return f"one of {', '.join(self.words)}" if len(self.words) > 1 else self.words[0]

    def fits(self, value: Json) -> bool:
        return isinstance(value, str)

    def read(self, node: Node, findings: Findings) -> Any:
        if word := next((each for each in self.words if each.lower() == node.value.lower()), None):
            return word
        return _refuse(node, findings, self.expected, suggesting(nearest(node.value, self.words)))

    def schema(self, definitions: dict[str, Schema]) -> Schema:
        return {"enum": list(self.words)}


@dataclass(frozen=True)
class Either:
    shapes: Sequence[Shape]

    @property
    def expected(self) -> str:
        return ", or ".join(each.expected for each in self.shapes)

    def fits(self, value: Json) -> bool:
        return any(each.fits(value) for each in self.shapes)

    def read(self, node: Node, findings: Findings) -> Any:
        return next(each for each in self.shapes if each.fits(node.value)).read(node, findings)

    def schema(self, definitions: dict[str, Schema]) -> Schema:
        return {"anyOf": [each.schema(definitions) for each in self.shapes]}


@dataclass(frozen=True)
class Many:
    """A list, or its only item."""

    item: Shape
    expected = "a list"

    def fits(self, value: Json) -> bool:
        return isinstance(value, list) or self.item.fits(value)

    def read(self, node: Node, findings: Findings) -> tuple[Any, ...]:
        items = (decode(self.item, each, findings) for each in listed(node))
        return tuple(each for each in items if each is not REFUSED)

    def schema(self, definitions: dict[str, Schema]) -> Schema:
        item = self.item.schema(definitions)
        return {"anyOf": [{"type": "array", "items": item}, item]}


def listed(node: Node) -> Iterator[Node]:
    """The items of a value whose shape is `Many`."""
    return node.elements() if isinstance(node.value, list) else iter([] if node.value is None else [node])


@dataclass(frozen=True)
class Named:
    item: Shape
    expected = "a mapping by name"

    def fits(self, value: Json) -> bool:
        return isinstance(value, dict)

    def read(self, node: Node, findings: Findings) -> dict[str, Any]:
        items = ((name, decode(self.item, each, findings)) for name, each in node.items())
        return {name: each for name, each in items if each is not REFUSED}

    def schema(self, definitions: dict[str, Schema]) -> Schema:
        item = self.item.schema(definitions)
        return {"type": "object"} | ({"additionalProperties": item} if item else {})


@dataclass(frozen=True)
class Key:
    attribute: str
    shape: Shape
    description: str
    required: bool


class Record:
    """A mapping with the keys of an `Entry` class. Keys that start with `x-` are the author's own."""

    expected = "a mapping"

    def __init__(self, entry: type[Entry]) -> None:
        self.entry = entry
        hints = get_type_hints(entry, include_extras=True)
        self.keys = {
            meta["name"] or each.name: Key(each.name, shape_of(hints[each.name]), meta["description"], meta["required"])
            for each in fields(entry)
            if (meta := each.metadata)
        }

    def fits(self, value: Json) -> bool:
        if value is None or isinstance(value, dict):
            return True
        return bool(self.entry.shorthand) and self._shorthand().fits(value)

    def _shorthand(self) -> Shape:
        key = self.keys.get(self.entry.shorthand)
        return key.shape if key else shape_of(str)

    def read(self, node: Node, findings: Findings) -> Entry:
        bare = node.value is not None and not isinstance(node.value, dict)
        given = {self.entry.shorthand: node} if bare else dict(self._spelled(node, findings))
        values, rest = {}, {}
        for name, each in given.items():
            if (key := self.keys.get(name)) is None:
                rest[name] = each.value
            elif each.value is not None and (value := decode(key.shape, each, findings)) is not REFUSED:
                values[key.attribute] = value
        for name, key in self.keys.items():
            if key.required and (name not in given or given[name].value in (None, "")):
                findings.error(node.place, "missing-key", f'"{name}" is missing', f"add {name}. {key.description}")
        return self.entry(at=node, given=frozenset(given), rest=rest, **values)

    def _spelled(self, node: Node, findings: Findings) -> Iterator[tuple[str, Node]]:
        """A misspelled key is reported and then read as the one that was meant, so that one slip is one error."""
        known = [*self.keys, *self.entry.passes]
        for name, each in node.items():
            if name in known or name.startswith("x-"):
                yield name, each
                continue
            meant = next((word for word in _SYNONYMS.get(name, ()) if word in known), None) or nearest(name, known)
            unknown(findings, each, "key", name, known, meant=meant)
            if meant and meant in self.keys and meant not in node and self.keys[meant].shape.fits(each.value):
                yield meant, each

    def schema(self, definitions: dict[str, Schema]) -> Schema:
        name = self.entry.__name__.removesuffix("Entry")
        if name not in definitions:
            keys = {
                name: {"description": key.description} | key.shape.schema(definitions)
                for name, key in self.keys.items()
            }
            required = [name for name, key in self.keys.items() if key.required]
            definitions[name] = {
                "type": "object" if required else ["object", "null"],
                "properties": keys | {each: {} for each in self.entry.passes},
                "patternProperties": {"^x-": {}},
                "additionalProperties": False,
            } | ({"required": required} if required else {})
        reference = {"$ref": f"#/$defs/{name}"}
        return {"anyOf": [reference, self._shorthand().schema(definitions)]} if self.entry.shorthand else reference


@cache
def shape_of(annotation: Any) -> Shape:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is None:
        plain: dict[Any, Shape] = {Any: Anything(), bool: Boolean(), str: Text(Syntax(str))}
        return plain.get(annotation) or Record(annotation)
    if origin is Annotated:
        return Text(parts[1], {int: "a whole number", float: "a duration such as 30s"}.get(parts[0], "text"))
    if origin is Literal:
        return Choice(parts)
    if origin is tuple:
        return Many(shape_of(parts[0]))
    if origin is dict:
        return Named(shape_of(parts[1]))
    shapes = [shape_of(each) for each in parts if each is not NoneType]
    return Either(shapes) if len(shapes) > 1 else shapes[0]


def json_schema() -> Schema:
    definitions: dict[str, Schema] = {}
    shape_of(Manifest).schema(definitions)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "mcpgen manifest",
        **definitions.pop("Manifest"),
        "$defs": dict(sorted(definitions.items())),
    }
