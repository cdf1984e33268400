"""Walks JSON Schemas: their subschemas, and what they include through `$ref`, `allOf`, `anyOf` and `oneOf`."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias
from urllib.parse import unquote

from ..declarations import Json, Schema, Tool

Definitions: TypeAlias = Mapping[str, Schema]

DEFS = "#/$defs/"
MIRROR = "x-mcp-header"

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_ONE = frozenset(
    {
        "additionalProperties",
        "contains",
        "contentSchema",
        "else",
        "if",
        "items",
        "not",
        "propertyNames",
        "then",
        "unevaluatedItems",
        "unevaluatedProperties",
    }
)
_LISTED = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
_NAMED = frozenset({"$defs", "dependentSchemas", "patternProperties", "properties"})
_NESTING = _ONE | _LISTED | _NAMED


class Mirror(NamedTuple):
    """An argument that also travels as the header `Mcp-Param-{header}`."""

    path: tuple[str, ...]
    header: str


def children(schema: Schema) -> list[Schema]:
    """The schemas directly inside this one, but for `true` and `false`."""
    if _NESTING.isdisjoint(schema):
        return []
    inside: list[Json] = []
    for keyword, value in schema.items():
        if keyword in _NAMED and isinstance(value, dict):
            inside += value.values()
        elif keyword in _LISTED and isinstance(value, list):
            inside += value
        elif keyword in _ONE:
            inside.append(value)
    return [each for each in inside if isinstance(each, dict)]


def with_children(schema: Schema, change: Callable[[Schema], Json]) -> Schema:
    """A copy in which `change` has replaced each of `children(schema)`."""

    def changed(value: Json) -> Json:
        return change(value) if isinstance(value, dict) else value

    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _NAMED and isinstance(value, dict):
            copy[keyword] = {name: changed(each) for name, each in value.items()}
        elif keyword in _LISTED and isinstance(value, list):
            copy[keyword] = [changed(each) for each in value]
        elif keyword in _ONE:
            copy[keyword] = changed(value)
    return copy


def ref_steps(schema: Schema) -> list[str]:
    """The name of the definition that the schema's `$ref` points into, then any further steps. Empty if it has none."""
    ref = schema.get("$ref")
    if not isinstance(ref, str) or not ref.startswith(DEFS):
        return []
    return pointer_steps(ref)[1:]


def pointer_steps(ref: str) -> list[str]:
    """Those of a `$ref` within one document, such as `#/$defs/a~1b`."""
    return [step.replace("~1", "/").replace("~0", "~") for step in unquote(ref).split("/")[1:]]


def descend(value: Json, steps: Iterable[str | int]) -> Json:
    """What lies at the end of a JSON Pointer's steps, or None."""
    try:
        for step in steps:
            value = value[int(step) if isinstance(value, list) else str(step)]
    except (LookupError, TypeError, ValueError):
        return None
    return value


def resolve(schema: Schema, definitions: Definitions, root: Schema | None = None) -> Json:
    """Return the target of the schema's `$ref`, or None. A pointer outside `#/$defs/` is looked up in `root`."""
    if steps := ref_steps(schema):
        return descend(definitions, steps)
    ref = schema.get("$ref")
    return descend(root, pointer_steps(ref)) if isinstance(ref, str) and ref.partition("/")[0] == "#" else None


def included(
    schema: Schema, definitions: Definitions, keywords: Iterable[str] = _COMBINATORS, root: Schema | None = None
) -> list[Json]:
    """Return the target of the schema's `$ref` (None if it is broken), then the members of each of `keywords`."""
    target = [resolve(schema, definitions, root)] if "$ref" in schema else []
    return target + [each for keyword in keywords for each in schema.get(keyword, ())]


def non_null(schema: Schema, keywords: Iterable[str] = ("anyOf", "oneOf")) -> list[Json]:
    """Return the members of each of `keywords`, except for the schema of null."""
    return [each for keyword in keywords for each in schema.get(keyword, ()) if each != {"type": "null"}]


def breadth_first(schemas: Iterable[Json], successors: Callable[[Schema], Iterable[Json]]) -> Iterator[Schema]:
    """Yield the schemas and all that they reach, nearest first and once each. Boolean schemas are skipped."""
    queue, seen = list(schemas), set()
    for schema in queue:
        if isinstance(schema, dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            queue += successors(schema)


def layers(schemas: Iterable[Json], definitions: Definitions) -> list[Schema]:
    """Return the schemas and all that they include in post-order, so that a later one overrides an earlier one."""
    seen: set[int] = set()

    def walk(members: Iterable[Json]) -> Iterator[Schema]:
        for schema in members:
            if isinstance(schema, dict) and id(schema) not in seen:
                seen.add(id(schema))
                yield from walk(included(schema, definitions))
                yield schema

    return list(walk(schemas))


def inline_ref(schema: Json, definitions: Definitions) -> Schema:
    """Replace the schema's `$ref` with the keywords of its target. Its own keywords win, and a broken `$ref` stays."""
    merged: Schema = {}
    for each in breadth_first([schema], lambda each: included(each, definitions, ())):
        merged.pop("$ref", None)
        merged = each | merged
    return merged


def flatten(schema: Json, definitions: Definitions) -> Schema:
    """Merge a schema with its `$ref`, its `allOf`, and its alternative if only one is not null. The nearest wins."""

    def successors(each: Schema) -> list[Json]:
        alternatives = non_null(each)
        return included(each, definitions, ["allOf"]) + (alternatives if len(alternatives) == 1 else [])

    merged: Schema = {}
    for each in breadth_first([schema], successors):
        merged = each | merged
    return merged


def references(schema: Schema, definitions: Definitions, known: Container[str] = ()) -> Iterator[str]:
    """The name of each definition that the schema reaches, without going through the `known` ones."""
    seen: set[str] = set()
    waiting = [schema]
    while waiting:
        each = waiting.pop()
        waiting.extend(children(each))
        for name in ref_steps(each)[:1] if "$ref" in each else ():
            if name not in seen and name not in known and name in definitions:
                seen.add(name)
                yield name
                if isinstance(definitions[name], dict):
                    waiting.append(definitions[name])


def standalone(schema: Schema, definitions: Definitions) -> Schema:
    """The schema with every definition that it reaches in its own `$defs`."""
    own = schema.get("$defs", {})
    reached = {name: definitions[name] for name in sorted(references(schema, definitions, own))}
    return {**schema, "$defs": own | reached} if reached else schema


def mirrored(tool: Tool) -> tuple[Mirror, ...]:
    return tuple(_mirrors(tool.input, ()))


def _mirrors(schema: Schema, path: tuple[str, ...]) -> Iterator[Mirror]:
    for name, each in schema.get("properties", {}).items():
        if isinstance(each, dict):
            if MIRROR in each:
                yield Mirror((*path, name), each[MIRROR])
            if "properties" in each:
                yield from _mirrors(each, (*path, name))


def argument_schema(tool: Tool, name: str, definitions: Definitions) -> Schema:
    """Return the flattened schema of one of a tool's arguments."""
    return flatten(tool.input.get("properties", {}).get(name), {**definitions, **tool.input.get("$defs", {})})
