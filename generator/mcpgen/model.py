"""What lowering hands to the later stages, whichever kind of file it read."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from msgspec import UNSET

from .loader.node import Node
from .runtime.declarations import File, Json, JsonObject, Server, Tool


@dataclass(frozen=True)
class Origin:
    """Where an operation stands in its OpenAPI document."""

    root: Node
    path: str
    method: str
    path_item: Node
    operation: Node


@dataclass(frozen=True)
class Example:
    """A manifest's `examples` entry, which becomes a generated test."""

    tool: str
    arguments: JsonObject
    request: str | None = None
    """The method and target that the API must see, such as `GET /orders?limit=5`."""
    body: Json = UNSET
    reply: Json = UNSET
    result: Json = UNSET


@dataclass(frozen=True)
class ValueType:
    """What a document says of a JSON value. Its parts are made on demand, since schemas are large and recursive."""

    types: frozenset[str] = frozenset()
    """The JSON types but null. Empty where the document does not say."""
    fields: Mapping[str, Callable[[], "ValueType"]] = field(default_factory=dict)
    others: Callable[[], "ValueType"] | None = None
    """The type of fields besides `fields`, where an object has any."""
    item: Callable[[], "ValueType"] = field(default=lambda: UNKNOWN)
    enum: tuple[Json, ...] | None = None
    path: str | None = None
    """Where it stands in the reply, such as `orders[].id`. None for a value that an expression made."""
    schemas: frozenset[object] = frozenset()
    """Identifies the schemas that it comes from."""

    def itself(self) -> "ValueType":
        return self


UNKNOWN: ValueType = ValueType()


def union(alternatives: Sequence[ValueType]) -> ValueType:
    """The type of a value that is any one of the alternatives."""
    if not alternatives or not all(each.types for each in alternatives):
        return UNKNOWN
    if len(alternatives) == 1:
        return alternatives[0]

    def joined(parts: list[Callable[[], ValueType]]) -> Callable[[], ValueType]:
        return lambda: union([each() for each in parts])

    names = dict.fromkeys(name for each in alternatives for name in each.fields)
    others = [each.others for each in alternatives if each.others]
    enums = [each.enum for each in alternatives]
    return ValueType(
        types=frozenset().union(*(each.types for each in alternatives)),
        fields={name: joined([each.fields[name] for each in alternatives if name in each.fields]) for name in names},
        others=joined(others) if others else None,
        item=joined([each.item for each in alternatives if "array" in each.types]),
        enum=None if None in enums else tuple(value for each in enums for value in each or ()),
        path=alternatives[0].path,
        schemas=frozenset().union(*(each.schemas for each in alternatives)),
    )


class Mismatch(NamedTuple):
    key: str
    """The manifest's key, such as `pick`, or the tool that a handler calls."""
    message: str


class Read(NamedTuple):
    value: ValueType
    whole: bool = False
    """Its fields are used too, at any depth."""
    names: frozenset[str] | None = None
    """With `whole`, the only fields that can be in use."""


class Call(NamedTuple):
    tool: Tool
    given: frozenset[str]
    """The arguments that it has."""
    computed: frozenset[str] | None
    """The arguments whose values are known only at run time. None where that may be any."""


@dataclass
class Usage:
    """What a tool, a resource or a prompt of a manifest takes from the APIs behind it."""

    mismatches: list[Mismatch] = field(default_factory=list)
    assumptions: dict[tuple[str, str], bool] = field(default_factory=dict)
    """Whether the document bears out what a manifest may state without it, by key and what to say once it does not."""
    reads: dict[tuple[str, str], Read] = field(default_factory=dict)
    """By key, and by the expression and field that tell its reads apart."""
    calls: list[Call] = field(default_factory=list)
    reply: ValueType = UNKNOWN
    """The reply that `pick` gets."""


def file_name(root: Node) -> str:
    return posixpath.basename(unquote(urlsplit(root.document.uri).path))


@dataclass(frozen=True)
class Project:
    server: Server
    """Its name is a Python identifier that shadows nothing the server imports; its tools are sorted by name."""
    source: str
    """The spec's file name, without folders."""
    inputs: tuple[str, ...] = ()
    """The URI of every file that was read."""
    origins: Mapping[str, Origin] = field(default_factory=dict)
    """By tool name, for the tools that come from an OpenAPI document."""
    from_manifest: bool = False
    examples: tuple[Example, ...] = ()
    handlers: File | None = None
    """The handlers module as its author wrote it, importing from `mcpgen.runtime`."""
    scaffold: str | None = None
    """The path at which a build creates `handlers`, where that file does not exist yet."""
    dependencies: tuple[str, ...] = ()
    templates: Path | None = None
    """The folder of templates that the manifest names."""
    usages: dict[tuple[str, str], Usage] = field(default_factory=dict, compare=False, repr=False)
    """By `tool`, `resource` or `prompt`, and its name or URI."""
