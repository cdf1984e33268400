"""A JSON Schema reduced to what it asks of a value, however it was spread over `$ref` and `allOf`."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, reduce
from typing import TypeAlias

from ..openapi.values import JSON_TYPES
from ..runtime.declarations import Json, Schema
from ..runtime.schemas.walk import breadth_first, included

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
_MOST_CHOICES = 3


def canonical(value: Json) -> str:
    whole = isinstance(value, float) and value.is_integer()
    return json.dumps(int(value) if whole else value, sort_keys=True, ensure_ascii=False)


class Scope:
    """Where `$ref`s lead. It makes each shape once, so a recursive schema is a finite graph."""

    def __init__(self, definitions: Mapping[str, Schema], root: Schema | None = None) -> None:
        self._root = root or {}
        self._definitions = {**definitions, **self._root.get("$defs", {})}
        self._shapes: dict[tuple[frozenset[int], frozenset[int]], Shape] = {}

    def shape(self, schemas: Iterable[Subschema], decided: frozenset[int] = frozenset()) -> "Shape":
        """All of `schemas` at once. `decided` holds the ids of the choices for which a branch is among them."""
        parts = breadth_first(map(_without_false, schemas), self._included)
        kept = {id(part): part for part in parts if part.keys() - {"$ref", "allOf"}}
        return self._shapes.setdefault((frozenset(kept), decided), Shape(tuple(kept.values()), self, decided))

    def _included(self, schema: Schema) -> Iterator[Json]:
        return map(_without_false, included(schema, self._definitions, ["allOf"], self._root))


def _without_false(schema: Json) -> Json:
    return _NOTHING if schema is False else schema


class Shape:
    """Accepts what each of its parts accepts."""

    def __init__(self, parts: tuple[Schema, ...], scope: Scope, decided: frozenset[int]) -> None:
        self.parts = parts
        self.scope = scope
        self.decided = decided

    def stated(self, keyword: str) -> list[Json]:
        return [part[keyword] for part in self.parts if keyword in part]

    def repeats(self, other: "Shape") -> bool:
        """Both are written alike and refer to nothing. Text is compared, because to Python True equals 1."""
        text = repr(self.parts)
        return not self.decided and not other.decided and "'$ref'" not in text and text == repr(other.parts)

    @cached_property
    def keywords(self) -> frozenset[str]:
        return frozenset().union(*self.parts)

    @cached_property
    def values(self) -> frozenset[str] | None:
        """As JSON text. None where any value will do."""
        lists = self.stated("enum") + [[value] for value in self.stated("const")]
        return reduce(frozenset.__and__, (frozenset(map(canonical, each)) for each in lists)) if lists else None

    @cached_property
    def types(self) -> frozenset[str]:
        """With `integer` wherever there is `number`."""
        lists = [[each] if isinstance(each, str) else each for each in self.stated("type")]
        if self.values is not None:
            lists.append([JSON_TYPES.get(type(json.loads(value)), "null") for value in self.values])
        return frozenset(TYPES).intersection(*([*each, "integer"] if "number" in each else each for each in lists))

    @cached_property
    def type_names(self) -> list[str]:
        return [name for name in TYPES if name in self.types and (name != "integer" or "number" not in self.types)]

    @cached_property
    def required(self) -> frozenset[str]:
        return frozenset().union(*self.stated("required"))

    @cached_property
    def properties(self) -> dict[str, "Shape"]:
        names = frozenset().union(*self.stated("properties"))
        return {name: self.scope.shape(_member(part, name) for part in self.parts) for name in sorted(names)}

    @cached_property
    def other_properties(self) -> "Shape":
        return self.scope.shape(self.stated("additionalProperties"))

    @cached_property
    def items(self) -> "Shape":
        return self.scope.shape(self.stated("items"))

    @cached_property
    def choice(self) -> tuple[str, list[Subschema]] | None:
        """The next `anyOf` or `oneOf` to take a branch of."""
        return next(iter(self._choices), None) if len(self._choices) + len(self.decided) <= _MOST_CHOICES else None

    @property
    def exclusive(self) -> bool:
        return self.choice is not None and self.choice[0] == "oneOf"

    @cached_property
    def _choices(self) -> list[tuple[str, list[Subschema]]]:
        found = [(keyword, branches) for keyword in ("anyOf", "oneOf") for branches in self.stated(keyword)]
        return [(keyword, branches) for keyword, branches in found if id(branches) not in self.decided]

    @cached_property
    def branches(self) -> list["Shape"]:
        if self.choice is None:
            return [self]
        _, branches = self.choice
        return [self.scope.shape([branch, *self.parts], self.decided | {id(branches)}) for branch in branches]

    def by_type(self) -> list["Shape"]:
        """One shape for each type that is named, so that `type: [a, b]` compares with `anyOf`."""
        if len(self.type_names) < 2 or "type" not in self.keywords:
            return [self]
        return [self.scope.shape([*self.parts, _ONLY[name]], self.decided) for name in self.type_names]

    @cached_property
    def conditions(self) -> dict[str, list["Shape"]]:
        """The subschemas in which a change may work either way, by a name such as `not` or `prefixItems 0`."""
        stated = [
            (keyword, value) for keyword in _CONDITIONS if keyword in self.keywords for value in self.stated(keyword)
        ]
        found: dict[str, list[Shape]] = {}
        for keyword, value in stated + ([] if self.choice else self._choices):
            for name, schema in _subschemas(keyword, value):
                found.setdefault(name, []).append(self.scope.shape([schema]))
        return found

    def excludes(self, other: "Shape") -> bool:
        """No value fits both, as is plain from their types, their values or a property that tells them apart."""
        if self._values_differ(other):
            return True
        telling = (self.required | other.required) & self.properties.keys() & other.properties.keys()
        return self.types & other.types == {"object"} and any(
            self.properties[name]._values_differ(other.properties[name]) for name in telling
        )

    def _values_differ(self, other: "Shape") -> bool:
        listed = self.values is not None and other.values is not None and self.values.isdisjoint(other.values)
        return listed or self.types.isdisjoint(other.types)


def _member(part: Schema, name: str) -> Subschema:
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
