"""Reduces a JSON Schema to a normal form that does not depend on how it is split over `$ref` and `allOf`."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, reduce
from typing import TypeAlias

from ..openapi.values import JSON_TYPES
from ..runtime.declarations import Json, Schema
from ..runtime.schemas.walk import breadth_first, included_schemas

Subschema: TypeAlias = Schema | bool

TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_ONLY = {name: {"type": name} for name in TYPES}
_NOTHING: Schema = {"type": []}
_CONDITIONS = (
    *("not", "if", "then", "else", "contains", "propertyNames", "unevaluatedProperties", "unevaluatedItems"),
    *("prefixItems", "patternProperties", "dependentSchemas"),
)
_KEYED_CONDITIONS = ("patternProperties", "dependentSchemas")
# Alternatives multiply, so beyond this many in one schema they are compared as conditions.
_MAX_CHOICES = 3


def canonical_json(value: Json) -> str:
    """Serialize a value to JSON with sorted keys, writing a whole float as an integer."""
    is_integer = isinstance(value, float) and value.is_integer()
    return json.dumps(int(value) if is_integer else value, sort_keys=True, ensure_ascii=False)


class Scope:
    """The definitions that `$ref`s resolve to. It caches each NormalForm, so a recursive schema is a finite graph."""

    def __init__(self, definitions: Mapping[str, Schema], root: Schema | None = None) -> None:
        self._root = root or {}
        self._definitions = {**definitions, **self._root.get("$defs", {})}
        self._cache: dict[tuple[frozenset[int], frozenset[int]], NormalForm] = {}

    def normalize(self, schemas: Iterable[Subschema], decided: frozenset[int] = frozenset()) -> "NormalForm":
        """Return the intersection of `schemas`, with `$ref` and `allOf` flattened.

        `decided` holds the ids of the `anyOf` and `oneOf` lists of which one subschema is already among `schemas`.
        """
        parts = breadth_first(map(_without_false, schemas), self._included)
        kept = {id(part): part for part in parts if part.keys() - {"$ref", "allOf"}}
        return self._cache.setdefault((frozenset(kept), decided), NormalForm(tuple(kept.values()), self, decided))

    def _included(self, schema: Schema) -> Iterator[Json]:
        return map(_without_false, included_schemas(schema, self._definitions, ["allOf"], self._root))


def _without_false(schema: Json) -> Json:
    return _NOTHING if schema is False else schema


class NormalForm:
    """A schema flattened into a list of itself and its `allOf` and `$ref` subschemas, which must all match."""

    def __init__(self, parts: tuple[Schema, ...], scope: Scope, decided: frozenset[int]) -> None:
        self.parts = parts
        self.scope = scope
        self.decided = decided

    def keyword_values(self, keyword: str) -> list[Json]:
        """Return every value of the keyword in the schema and in its `allOf` and `$ref` subschemas."""
        return [part[keyword] for part in self.parts if keyword in part]

    def is_identical(self, other: "NormalForm") -> bool:
        """Return whether two schemas are written identically, with no `$ref`. Compares text, as True == 1 in Python."""
        text = repr(self.parts)
        return not self.decided and not other.decided and "'$ref'" not in text and text == repr(other.parts)

    @cached_property
    def keywords(self) -> frozenset[str]:
        return frozenset().union(*self.parts)

    @cached_property
    def values(self) -> frozenset[str] | None:
        """The values that `enum` and `const` allow, as JSON text. None if there is no such keyword."""
        lists = self.keyword_values("enum") + [[value] for value in self.keyword_values("const")]
        return reduce(frozenset.__and__, (frozenset(map(canonical_json, each)) for each in lists)) if lists else None

    @cached_property
    def types(self) -> frozenset[str]:
        """The allowed types. `number` implies `integer`."""
        lists = [[each] if isinstance(each, str) else each for each in self.keyword_values("type")]
        if self.values is not None:
            lists.append([JSON_TYPES.get(type(json.loads(value)), "null") for value in self.values])
        return frozenset(TYPES).intersection(*([*each, "integer"] if "number" in each else each for each in lists))

    @cached_property
    def type_names(self) -> list[str]:
        return [name for name in TYPES if name in self.types and (name != "integer" or "number" not in self.types)]

    @cached_property
    def required(self) -> frozenset[str]:
        return frozenset().union(*self.keyword_values("required"))

    @cached_property
    def properties(self) -> dict[str, "NormalForm"]:
        names = frozenset().union(*self.keyword_values("properties"))
        return {
            name: self.scope.normalize(_property_schema(part, name) for part in self.parts) for name in sorted(names)
        }

    @cached_property
    def other_properties(self) -> "NormalForm":
        return self.scope.normalize(self.keyword_values("additionalProperties"))

    @cached_property
    def items(self) -> "NormalForm":
        return self.scope.normalize(self.keyword_values("items"))

    @cached_property
    def choice(self) -> tuple[str, list[Subschema]] | None:
        """The first `anyOf` or `oneOf` not yet split into branches, as its keyword and subschemas."""
        return next(iter(self._choices), None) if len(self._choices) + len(self.decided) <= _MAX_CHOICES else None

    @property
    def exclusive(self) -> bool:
        return self.choice is not None and self.choice[0] == "oneOf"

    @cached_property
    def _choices(self) -> list[tuple[str, list[Subschema]]]:
        found = [(keyword, branches) for keyword in ("anyOf", "oneOf") for branches in self.keyword_values(keyword)]
        return [(keyword, branches) for keyword, branches in found if id(branches) not in self.decided]

    @cached_property
    def branches(self) -> list["NormalForm"]:
        """The schema combined with each branch of its first unsplit `anyOf` or `oneOf`, or itself if it has none."""
        if self.choice is None:
            return [self]
        _, branches = self.choice
        return [self.scope.normalize([branch, *self.parts], self.decided | {id(branches)}) for branch in branches]

    def by_type(self) -> list["NormalForm"]:
        """Split the schema into one for each type, so that `type: [a, b]` can be compared with `anyOf`."""
        if len(self.type_names) < 2 or "type" not in self.keywords:
            return [self]
        return [self.scope.normalize([*self.parts, _ONLY[name]], self.decided) for name in self.type_names]

    @cached_property
    def conditions(self) -> dict[str, list["NormalForm"]]:
        """The subschemas whose change may accept either more or fewer values, keyed like `not` or `prefixItems 0`."""
        stated = [
            (keyword, value)
            for keyword in _CONDITIONS
            if keyword in self.keywords
            for value in self.keyword_values(keyword)
        ]
        found: dict[str, list[NormalForm]] = {}
        for keyword, value in stated + ([] if self.choice else self._choices):
            for name, schema in _subschemas(keyword, value):
                found.setdefault(name, []).append(self.scope.normalize([schema]))
        return found

    def excludes(self, other: "NormalForm") -> bool:
        """Return whether no value can match both schemas, judging by types, enums and discriminating properties."""
        if self._values_differ(other):
            return True
        discriminators = (self.required | other.required) & self.properties.keys() & other.properties.keys()
        return self.types & other.types == {"object"} and any(
            self.properties[name]._values_differ(other.properties[name]) for name in discriminators
        )

    def _values_differ(self, other: "NormalForm") -> bool:
        disjoint = self.values is not None and other.values is not None and self.values.isdisjoint(other.values)
        return disjoint or self.types.isdisjoint(other.types)


def _property_schema(part: Schema, name: str) -> Subschema:
    otherwise = True if "patternProperties" in part else part.get("additionalProperties", True)
    member: Subschema = part.get("properties", {}).get(name, otherwise)
    return member


def _subschemas(keyword: str, value: Json) -> Iterator[tuple[str, Subschema]]:
    if isinstance(value, list):
        yield from ((f"{keyword} {index}", schema) for index, schema in enumerate(value))
    elif keyword in _KEYED_CONDITIONS:
        yield from ((f"{keyword} {key}", schema) for key, schema in value.items())
    else:
        yield keyword, value
