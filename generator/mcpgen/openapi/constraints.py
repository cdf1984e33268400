"""Carries over `not`, `if` and their like, but only word for word.

Other schemas are loosened where the document may be wrong. Under a negation, that would refuse good values.
"""

import math
import re
from collections.abc import Set
from contextlib import suppress
from functools import lru_cache

import jsonschema_rs
import msgspec
import regress

from ..diagnostics import Findings
from ..loader.node import Node
from ..runtime.declarations import Json, Schema
from ..runtime.schemas.walk import children
from ..runtime.text import squash
from .merging import BOUNDS, CONDITIONS, Shape, Shapes
from .prose import joined, prose
from .values import JSON_TYPES, SPELLED, truth, type_keyword

_SLASHED = re.compile(r"/(.+)/([gimsuxy]*)", re.DOTALL)
_PIECE = re.compile(r"\\[pPu]\{[^{}]*\}|\\.|\[\^?(?:\\.|[^\]\\])*\]|\{[0-9]+(?:,[0-9]*)?\}|\(\?P<|.", re.DOTALL)
_RESPELLED = {r"\A": "^", r"\Z": "$", r"\z": "$", "(?P<": "(?<", "{": r"\{", "}": r"\}", "]": r"\]"}
_SYNTAX = frozenset(r"^$\.*+?()[]{}|/")
# Flags inside a pattern are too new for most hosts. POSIX classes and set operators read differently in each engine.
_UNPORTABLE = re.compile(r"\(\?[a-z-]+[:)]|\[:[a-z]+:\]|&&|\{,[0-9]+\}")

_MAX_EXAMPLE_BYTES = 120
_COUNTS = {
    "string": ("minLength", "maxLength"),
    "array": ("minItems", "maxItems"),
    "object": ("minProperties", "maxProperties"),
}
LIMITS = frozenset({*BOUNDS, *BOUNDS.values(), "multipleOf", *(key for pair in _COUNTS.values() for key in pair)})

_MOST_SCHEMAS = 64
_COMPANIONS = {"if": ("then", "else"), "contains": ("minContains", "maxContains")}
_VALUES = LIMITS | {"type", "enum", "const", "required", "dependentRequired", "uniqueItems", *_COMPANIONS["contains"]}
_ONE = frozenset({"not", "if", "then", "else", "contains", "propertyNames", "items", "additionalProperties"})
_LISTED = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
_NAMED = frozenset({"properties", "dependentSchemas"})
_REMARKS = frozenset({"title", "description", "$comment", "default", "example", "examples", "deprecated"})


@lru_cache(maxsize=4096)
def portable(pattern: str) -> str | None:
    """None where no spelling is sure to mean what the author meant."""
    if (slashed := _SLASHED.fullmatch(pattern)) and (slashed[1].startswith("^") or not slashed[1][0].isalnum()):
        if set(slashed[2]) - set("gu"):
            return None
        pattern = slashed[1]
    if _UNPORTABLE.search(pattern):
        return None
    pattern = "".join(map(_respelled, _PIECE.findall(pattern)))
    try:
        regress.Regex(pattern, "u")
        jsonschema_rs.Draft202012Validator({"pattern": pattern})
    except (regress.RegressError, ValueError):
        return None
    return pattern


def _respelled(piece: str) -> str:
    if piece.startswith("[") and len(piece) > 1:
        inside = re.sub(r"\\.", lambda escape: escape[0] if escape[0] == r"\-" else _unescaped(escape[0]), piece)
        # Other dialects read the hyphen of [\w-.] as itself.
        return re.sub(r"(?<=\\[wds])-(?!\]$)|(?<![\\\[^])-(?=\\[wds])", r"\\-", inside)
    return _RESPELLED.get(piece) or _unescaped(piece)


def _unescaped(piece: str) -> str:
    needless = len(piece) == 2 and piece[0] == "\\" and not piece[1].isalnum() and piece[1] not in _SYNTAX
    return piece[1] if needless else piece


def annotations(shape: Shape, types: list[str]) -> Schema:
    values = shape.values
    schema: Schema = {}
    description, title = prose(values.get("description")), prose(values.get("title"))
    # A title of one word, or one that spells out the property's name, was made by a code generator.
    if " " in title and squash(title) != squash(str(shape.node.steps[-1:])):
        description = joined(title, description)
    if description:
        schema["description"] = description
    if "default" in values and (default := _as_type(values["default"], types)) is not None:
        schema["default"] = default
    if "enum" not in values and (examples := short_examples(_examples(shape), types)):
        schema["examples"] = examples
    if shape.says("deprecated"):
        schema["deprecated"] = True
    return schema


def _examples(shape: Shape) -> list[Json]:
    listed = shape.values.get("examples")
    return listed if isinstance(listed, list) else [shape.values.get("example")]


def short_examples(examples: list[Json], types: list[str]) -> list[Json]:
    """The first example, if it is short and shows more than the type does."""
    for example in examples[:1]:
        value = _as_type(example, types)
        if isinstance(value, str | list | dict) and value and value != "string":
            text = msgspec.json.encode(value)
            # Authors use $ref here, where it is only data, and a host that follows it finds nothing.
            return [value] if len(text) <= _MAX_EXAMPLE_BYTES and b'"$ref":' not in text else []
    return []


def declared_types(shape: Shape, findings: Findings) -> list[str]:
    types, declared = shape.types, shape.values.get("type")
    if declared is not None and not isinstance(declared, list) and declared not in (*types, "null", "file"):
        known = isinstance(declared, str) and declared.lower() in SPELLED
        outcome = f'it is read as "{types[0]}"' if known and types else "it is ignored"
        message = f"this is not a type of JSON Schema; {outcome}"
        findings.repaired(shape["type"].place, "bad-type", message, f"use one of {', '.join(JSON_TYPES.values())}")
    for keyword, implied, present in (
        ("items", "array", bool(shape.values.get("items"))),
        ("properties", "object", bool(shape.properties)),
    ):
        if present and implied not in types:
            message = f'"{keyword}" contradicts the type; an {implied} is taken too'
            findings.repaired(shape["type"].place, "bad-type", message, f"use type: {implied}, or remove {keyword}")
            types = [*types, implied]
    return types


def constraints(shape: Shape, types: list[str], findings: Findings) -> Schema:
    """May widen `type`."""
    values = shape.values
    schema: Schema = {}
    for keyword in ("format", "contentEncoding", "contentMediaType"):
        if isinstance(values.get(keyword), str) and values[keyword]:
            schema[keyword] = values[keyword]
    if ("enum" in values or "const" in values) and (allowed := enumeration(shape, types, findings)):
        return schema | allowed
    if not LIMITS.isdisjoint(values):
        schema |= limits(shape, types, findings)
    if "pattern" in values and (not types or "string" in types):
        schema |= _pattern(shape, findings)
    if "array" in types and shape.says("uniqueItems"):
        schema["uniqueItems"] = True
    return schema


def item_choices(shape: Shape) -> list[Json]:
    """An `enum` that stands on an array, but lists what its items may be."""
    listed = shape.values.get("enum")
    if shape.types == ["array"] and isinstance(listed, list) and not any(isinstance(each, list) for each in listed):
        return listed
    return []


def enumeration(shape: Shape, types: list[str], findings: Findings) -> Schema:
    keyword = "const" if "const" in shape.values else "enum"
    listed = [shape.values["const"]] if keyword == "const" else shape.values["enum"]
    if not isinstance(listed, list) or not listed:
        findings.repaired(shape[keyword].place, "bad-enum", "this lists no values, and is ignored", "list some")
        return {}
    if item_choices(shape):
        findings.repaired(shape[keyword].place, "bad-enum", "this is read as the enum of the items", "move it there")
        return {}
    misfits = [value for value in listed if value is not None and not _fits(value, types)]
    if misfits:
        message = f"some values are not of type {' or '.join(types)}; both types are taken"
        findings.repaired(shape[keyword].place, "bad-enum", message, "change the type or the values")
    schema = allowing(listed, types)
    return {"const": listed[0]} if keyword == "const" and not misfits else schema


def allowing(listed: list[Json], types: list[str]) -> Schema:
    """Takes each value both as it is listed and as `types` would have it."""
    misfits = [value for value in listed if value is not None and not _fits(value, types)]
    converted = [_as_type(value, types) for value in misfits]
    widened = [*types, *(JSON_TYPES[type(value)] for value in misfits), *(["null"] if None in listed else [])]
    schema: Schema = {"type": type_keyword(widened)} if types else {}
    if None in converted:
        return schema | {"examples": listed}
    return schema | {"enum": list({repr(value): value for value in (*converted, *listed)}.values())}


def _fits(value: Json, types: list[str]) -> bool:
    kind = "integer" if isinstance(value, float) and value.is_integer() else JSON_TYPES.get(type(value))
    return not types or kind in types or (kind == "integer" and "number" in types)


def _as_type(value: Json, types: list[str]) -> Json:
    """The value with quotes added or removed so that it has one of `types`, or None."""
    if value is None or _fits(value, types):
        return value
    if isinstance(value, str):
        with suppress(msgspec.DecodeError):
            if _fits(unquoted := msgspec.json.decode(value), types):
                return unquoted
    elif "string" in types and isinstance(value, int | float):
        return msgspec.json.encode(value).decode()
    return None


def limits(shape: Shape, types: list[str], findings: Findings) -> Schema:
    schema: Schema = {}
    for kind, pair in _COUNTS.items():
        if not types or kind in types:
            counts = {key: int(number) for key in pair if (number := _number(shape, key, findings)) is not None}
            # Generators write 0 and -1 for "no limit".
            schema |= _ordered({key: count for key, count in counts.items() if count > 0}, shape, findings)
    if not types or "integer" in types or "number" in types:
        schema |= _ordered(_bounds(shape, findings), shape, findings)
        if (step := _number(shape, "multipleOf", findings)) and step > 0:
            schema["multipleOf"] = step
    return schema


def _bounds(shape: Shape, findings: Findings) -> Schema:
    bounds: Schema = {}
    for inclusive, exclusive in BOUNDS.items():
        flag = shape.values.get(exclusive)
        is_flag = isinstance(flag, bool) or flag in ("true", "false")
        if not is_flag and (number := _number(shape, exclusive, findings)) is not None:
            bounds[exclusive] = number
        if (number := _number(shape, inclusive, findings)) is not None:
            bounds[exclusive if is_flag and truth(flag) else inclusive] = number
    return bounds


def _ordered(ends: Schema, shape: Shape, findings: Findings) -> Schema:
    lower = [key for key in ends if "min" in key.lower()]
    for low, high in ((low, high) for low in lower for high in ends if high not in lower):
        if ends[low] > ends[high] or (ends[low] == ends[high] and "exclusive" in low + high):
            message = f"no value satisfies both {low} and {high}; both are ignored"
            findings.repaired(shape[low].place, "empty-range", message, "correct one of them")
            return {}
    return ends


def _number(shape: Shape, keyword: str, findings: Findings) -> int | float | None:
    if keyword not in shape.values:
        return None
    number: int | float | None = _as_type(shape.values[keyword], ["number"])
    if number is None:
        findings.repaired(shape[keyword].place, "bad-keyword", f"{keyword} is no number, and is ignored", "give one")
    return None if isinstance(number, float) and not math.isfinite(number) else number


def _pattern(shape: Shape, findings: Findings) -> Schema:
    written = shape.values["pattern"]
    if isinstance(written, str) and (pattern := portable(written)) is not None:
        return {"pattern": pattern} if pattern else {}
    message = "this pattern is not one that JavaScript and the validator both read; it is shown but not checked"
    findings.repaired(shape["pattern"].place, "bad-pattern", message, "write it as an ECMA-262 pattern, with no flags")
    return {"description": f"Pattern: {written}"} if isinstance(written, str) else {}


class _Inexact(Exception):
    """Why a condition cannot be kept."""


def conditions(shape: Shape, hidden: Set[str], shapes: Shapes, findings: Findings) -> list[Schema]:
    """`hidden` are the properties that a caller cannot give."""
    kept = []
    for owner in shape.conditioned:
        for keyword in filter(owner.__contains__, CONDITIONS):
            try:
                condition = _Copier(shapes, hidden).condition(owner, keyword)
            except _Inexact as cause:
                message = f'"{keyword}" {cause}; it is left for the API to check'
                findings.warning(owner[keyword].place, "unchecked-rule", message, "state the rule in a description")
            else:
                if condition != {"propertyNames": {"type": "string"}}:
                    kept.append(condition)
    return kept


def with_conditions(schema: Schema, added: list[Schema]) -> Schema:
    for condition in added:
        fits = schema.keys().isdisjoint(condition)
        schema = schema | (condition if fits else {"allOf": [*schema.get("allOf", ()), condition]})
    return schema


class _Copier:
    def __init__(self, shapes: Shapes, hidden: Set[str]) -> None:
        self._shapes = shapes
        self._hidden = hidden
        self._room = _MOST_SCHEMAS

    def condition(self, owner: Node, keyword: str) -> Schema:
        keywords = (keyword, *_COMPANIONS.get(keyword, ()))
        condition = {each: self._value(each, owner[each]) for each in keywords if each in owner}
        if not jsonschema_rs.meta.is_valid(condition):
            raise _Inexact("is not valid JSON Schema 2020-12")
        self._refuse_hidden(condition)
        return condition

    def _schema(self, node: Node) -> Json:
        self._room -= 1
        if self._room < 0:
            raise _Inexact("is too large, or refers to itself")
        if not isinstance(node.value, dict):
            return node.value
        own = {
            keyword: self._value(keyword, each)
            for keyword, each in node.items()
            if keyword not in _REMARKS and keyword != "$ref" and not keyword.startswith("x-")
        }
        if "$ref" not in node:
            return own
        if (target := self._shapes.target(node)) is None:
            raise _Inexact("holds a broken $ref")
        return {"allOf": [self._schema(target), own]} if own else self._schema(target)

    def _value(self, keyword: str, node: Node) -> Json:
        if keyword in _ONE:
            return self._schema(node)
        if keyword in _LISTED:
            return [self._schema(each) for each in node.elements()]
        if keyword in _NAMED and isinstance(node.value, dict):
            return {name: self._schema(each) for name, each in node.items()}
        if keyword == "pattern" and isinstance(node.value, str) and (pattern := portable(node.value)) is not None:
            return pattern
        if keyword in _VALUES:
            return node.value
        raise _Inexact(f'holds a "{keyword}" that cannot be checked exactly')

    def _refuse_hidden(self, schema: Schema) -> None:
        if name := next((name for name in schema.get("required", ()) if name in self._hidden), None):
            raise _Inexact(f'speaks of "{name}", which is never sent')
        for each in children(schema):
            self._refuse_hidden(each)
