"""Small values that fit a schema. Each depends on its schema and its name alone."""

import math
import re
import string
import warnings
import zlib
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from random import Random
from typing import Any, NamedTuple

import jsonschema_rs
import msgspec
from rstr.xeger import Xeger

from ..openapi.values import JSON_TYPES
from ..runtime.declarations import Json, JsonObject, Schema
from ..runtime.schemas.walk import included

_REPEATS = (3, 1, 8, 0, 20, 64)
_ROUNDS = 4
_MOST_REPEATED = 2000
_READABLE = (string.ascii_lowercase, string.digits[1:], string.ascii_uppercase, "0-_.")
# What ECMA-262 has and Python lacks. A member stands in for each Unicode class.
_RESPELLED = ((r"\\p\{N\w*\}", "1"), (r"\\p\{Lu\}", "A"), (r"\\p\{[^}]*\}", "a"), (r"\(\?<(?=\w)", "(?P<"))

LONGEST_TEXT = 2000

_RULES = frozenset(
    """minLength maxLength pattern minimum maximum exclusiveMinimum exclusiveMaximum multipleOf enum const
    not""".split()  # noqa: SIM905
)
_FORMATS = {
    "date": "2024-05-17",
    "date-time": "2024-05-17T09:30:00+02:00",
    "time": "09:30:00Z",
    "duration": "PT30M",
    "email": "ada@example.com",
    "hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uri": "https://example.com/a?b=c",
    "url": "https://example.com/a?b=c",
    "int32": "42",
    "int64": "42",
    "uint64": "42",
    "decimal": "4.25",
}
_TYPES = {"string": (str,), "integer": (int,), "number": (int, float), "boolean": (bool,)}

_DEPTHS = (2, 4, 8, 16, 32)
"""Tried in turn, so that a recursive schema ends at its first chance."""
_MOST_VALUES = 1000
_MOST_ALTERNATIVES = 12
_MOST_TRIES = 5000
_IMPLIED = {"properties": "object", "required": "object", "items": "array", "minimum": "number", "maximum": "number"}
_STRICTER = {"minimum": max, "minLength": max, "minItems": max, "maximum": min, "maxLength": min, "maxItems": min}


class _Steady(Random):
    """Takes turns through the readable choices, where the library would draw lots."""

    def __init__(self, repeats: int, round: int) -> None:
        self._repeats, self._round = repeats, round
        self._characters = self._repeated = 0

    def randint(self, a: int, b: int) -> int:
        count = max(a, min(b, self._repeats))
        self._repeated += count
        if self._repeated > _MOST_REPEATED:
            raise OverflowError
        return count

    def choice(self, seq: Any) -> Any:
        if not isinstance(seq[0], str):
            return seq[self._round % len(seq)]
        # The library lists a negated class in hash order, so the order in which characters come must not count.
        offered, turn = set(seq), self._characters
        classes = [found for each in _READABLE if (found := [x for x in each if x in offered])] or [sorted(offered)]
        # Later rounds mix the classes, as a password's pattern asks.
        characters = classes[turn % len(classes) if self._round > 1 else 0]
        self._characters += 1
        return characters[turn % len(characters)]


def matching(pattern: str, shortest: int) -> Iterator[str]:
    """Candidates only: a lookahead is not obeyed, so the caller checks each."""
    for spelling, stand_in in _RESPELLED:
        pattern = re.sub(spelling, stand_in, pattern)
    for round in range(_ROUNDS):
        for repeats in (shortest, *_REPEATS) if shortest else _REPEATS:
            if (text := _attempt(pattern, repeats, round)) is not None:
                yield text


@lru_cache(4096)
def _attempt(pattern: str, repeats: int, round: int) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return Xeger(_Steady(repeats, round), star_plus_limit=repeats).xeger(pattern)
    except (re.error, LookupError, OverflowError):
        return None


class Place(Enum):
    """Where a value travels: what a string may hold there, and an ending that shows how it was escaped."""

    BODY = r"(?s).*", ""
    PATH = r"(?!.*(\.\.|//|/\.))[^\s/.;\\%][^\x00-\x1f\\%]*", " a/b&é"
    QUERY = r"(?s).+", " a/b&é"
    HEADER = r"[!-:<-~]([ -:<-~]*[!-:<-~])?", " a/b"

    def __init__(self, allowed: str, awkward: str) -> None:
        self.allows = re.compile(allowed).fullmatch
        self.awkward = awkward


class Wish(NamedTuple):
    name: str
    """Of the argument or property. Values are made from it, so that two that are swapped show."""
    place: Place = Place.BODY
    awkward: bool = False
    nth: int = 0
    """Values that differ only in this differ from each other, where the schema allows."""


class Scalars:
    def __init__(self) -> None:
        self._checks: dict[bytes, Callable[[Json], bool]] = {}

    def make(self, schema: Schema, kind: str, wish: Wish) -> Json:
        """None where no value is found."""
        fits, types, found = self._check(schema), _TYPES[kind], []
        for value in _candidates(schema, kind, wish):
            value = whole(value)
            if type(value) in types and (kind != "string" or wish.place.allows(value)) and fits(value):
                if value not in found:
                    found.append(value)
                if len(found) > wish.nth:
                    break
        return found[-1] if found else None

    def _check(self, schema: Schema) -> Callable[[Json], bool]:
        if _RULES.isdisjoint(schema):
            return lambda value: True
        rules = {keyword: value for keyword, value in schema.items() if keyword in _RULES}
        key = msgspec.json.encode(rules)
        if key not in self._checks:
            try:
                self._checks[key] = jsonschema_rs.Draft202012Validator(rules, offline=True).is_valid
            except ValueError:
                # A `not` may refer to a definition. The check of the whole call still covers it.
                self._checks[key] = lambda value: True
        return self._checks[key]


def whole(value: Json) -> Json:
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def given(schema: Schema) -> list[Json]:
    """The values that the spec itself offers."""
    return [*schema.get("examples", ()), *([schema["default"]] if "default" in schema else ()), *listed_values(schema)]


def listed_values(schema: Schema) -> list[Json]:
    return [schema["const"]] if "const" in schema else schema.get("enum", [])


def _candidates(schema: Schema, kind: str, wish: Wish) -> Iterator[Json]:
    if listed := listed_values(schema):
        # A server that sent the default in place of the argument must not pass.
        yield from (each for each in listed if each != schema.get("default"))
        yield from listed
    elif kind == "boolean":
        first = not schema["default"] if "default" in schema else _seed(wish.name) % 3 > 0
        yield from (first, not first)
    elif kind == "string":
        yield from _strings(schema, wish)
    else:
        yield from (each for each in schema.get("examples", ()) if "e" not in repr(each))
        yield from _numbers(schema, kind, wish)


def _seed(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace"))


def _strings(schema: Schema, wish: Wish) -> Iterator[Json]:
    word, format = re.sub(r"[^A-Za-z0-9_-]+", "", wish.name)[:40] or "text", schema.get("format")
    words = [word, *(f"{word}-{n + 2}" for n in range(wish.nth))]
    if schema.get("contentEncoding") == "base64" or format in ("byte", "binary"):
        yield from (b64encode(f"bytes of {each}".encode()).decode() for each in words)
    if wish.awkward and not format:
        yield word + wish.place.awkward
    yield from (each for each in schema.get("examples", ()) if isinstance(each, str) and each.strip())
    if format == "uuid":
        yield from (f"{_seed(each):08x}-0000-4000-8000-000000000000" for each in words)
    elif format in _FORMATS:
        yield _FORMATS[format]
    shortest, longest = schema.get("minLength", 0), schema.get("maxLength")
    if shortest <= LONGEST_TEXT:
        yield from (each.ljust(shortest, "x")[-longest if longest else 0 :] for each in words)
        yield schema.get("default")
        if "pattern" in schema:
            for text in matching(schema["pattern"], shortest):
                yield from (text, text.ljust(shortest, "x"))
        yield ""


def _numbers(schema: Schema, kind: str, wish: Wish) -> Iterator[float]:
    usual = 2 + _seed(wish.name) % 97
    low = schema.get("minimum", schema.get("exclusiveMinimum"))
    high = schema.get("maximum", schema.get("exclusiveMaximum"))
    step = schema.get("multipleOf", 1)
    fraction = 0.5 if kind == "number" and "multipleOf" not in schema else 0
    turns = range(wish.nth + 2)
    yield from (usual * step + n * step + fraction for n in turns)
    # A bound too large for a float can still be the value itself.
    with suppress(OverflowError):
        if low is not None:
            yield from (round((math.floor(low / step) + n + 1) * step, 9) for n in turns)
        if high is not None:
            yield from (round((math.ceil(high / step) - n - 1) * step, 9) for n in turns)
        if low is not None and high is not None:
            yield low / 2 + high / 2
    yield from (bound for bound in (low, high) if bound is not None)


class _Exhausted(Exception):
    """Alternatives within alternatives multiply, and the search for one value has gone on too long."""


class Sample(NamedTuple):
    value: Json
    size: int = 1


class Samples:
    """`extra` is how many optional properties an object gets, and `variant` the alternative to try first."""

    def __init__(self, definitions: Mapping[str, Schema], scalars: Scalars, root: Schema | None = None) -> None:
        self._definitions = definitions
        self._scalars = scalars
        self._root = root
        self._tries = 0
        # Keyed by identity, so each entry keeps its schema alive.
        self._flat: dict[int, tuple[Json, Schema | None]] = {}
        self._branches: dict[int, list[Schema]] = {}
        self._made: dict[tuple[object, ...], Sample | None] = {}

    def make(self, schema: Json, wish: Wish, extra: int = 0, variant: int = 0) -> Sample | None:
        # Documents repeat the same parameters in many operations, so these are known by content, not identity.
        key = (msgspec.json.encode(schema), wish, extra, variant)
        if key not in self._made:
            attempts = (self._make(schema, wish, extra, variant, depth) for depth in _DEPTHS)
            self._tries, self._made[key] = 0, None
            with suppress(_Exhausted):
                self._made[key] = next(filter(None, attempts), None)
        return self._made[key]

    def flat(self, schema: Json) -> Schema | None:
        """With `$ref` and `allOf` merged in. None for a schema that nothing fits."""
        if isinstance(schema, dict) and "$ref" not in schema and "allOf" not in schema:
            return schema
        if id(schema) not in self._flat:
            # A schema that includes itself adds nothing the second time.
            self._flat[id(schema)] = schema, {}
            self._flat[id(schema)] = schema, self._flattened(schema)
        return self._flat[id(schema)][1]

    def branches(self, schema: Schema) -> list[Schema]:
        """A schema for each of its first alternatives, or none where it has no alternatives."""
        if "anyOf" not in schema and "oneOf" not in schema:
            return []
        if id(schema) not in self._branches:
            keyword = "anyOf" if "anyOf" in schema else "oneOf"
            rest = {key: value for key, value in schema.items() if key != keyword}
            members = (self.flat(each) for each in schema[keyword][:_MOST_ALTERNATIVES])
            merged = [_merged(rest, each) if rest else each for each in members if each is not None]
            self._branches[id(schema)] = sorted(merged, key=lambda each: each.get("type") == "null")
        return self._branches[id(schema)]

    def _flattened(self, schema: Json) -> Schema | None:
        if not isinstance(schema, dict):
            return {} if schema else None
        parts = [each for each in included(schema, self._definitions, ["allOf"], self._root) if each is not None]
        merged = {key: value for key, value in schema.items() if key not in ("$ref", "allOf")}
        for part in map(self.flat, parts):
            if part is None:
                return None
            merged = _merged(part, merged) if merged else part
        return merged

    def _make(self, schema: Json, wish: Wish, extra: int, variant: int, depth: int) -> Sample | None:
        if depth < 0 or (flat := self.flat(schema)) is None:
            return None
        key = (id(flat), wish, extra, variant, depth)
        if key not in self._made:
            self._tries += 1
            if self._tries > _MOST_TRIES:
                raise _Exhausted
            self._flat.setdefault(id(flat), (flat, flat))
            found = next(filter(None, self._candidates(flat, wish, extra, variant, depth)), None)
            self._made[key] = found if found and found.size <= _MOST_VALUES else None
        return self._made[key]

    def _candidates(self, schema: Schema, wish: Wish, extra: int, variant: int, depth: int) -> Iterator[Sample | None]:
        if branches := self.branches(schema):
            start = variant % len(branches)
            for branch in branches[start:] + branches[:start]:
                # Null says the least about a request, so it waits until nothing deeper can fit.
                if branch.get("type") != "null" or depth > _DEPTHS[0] or not extra:
                    yield self._make(branch, wish, extra, variant, depth - bool(self.branches(branch)))
            return
        listed = listed_values(schema)
        for kind in kinds(schema):
            if kind == "null":
                yield Sample(None)
            elif kind not in ("object", "array"):
                value = self._scalars.make(schema, kind, wish)
                yield None if value is None else Sample(value)
            elif listed:
                yield from (Sample(whole(each)) for each in listed if JSON_TYPES.get(type(each)) == kind)
            else:
                yield (self._object if kind == "object" else self._array)(schema, wish, extra, variant, depth - 1)

    def _array(self, schema: Schema, wish: Wish, extra: int, variant: int, depth: int) -> Sample | None:
        leading, rest, fewest = schema.get("prefixItems", []), schema.get("items", {}), schema.get("minItems", 0)
        if fewest >= _MOST_VALUES:
            return None
        wanted = len(leading) or (2 if wish.awkward else 1)
        items: list[Json] = []
        size = 1
        for index in range(min(max(fewest, wanted), schema.get("maxItems", _MOST_VALUES))):
            member = leading[index] if index < len(leading) else schema.get("contains", rest)
            nth = wish.nth + (index if schema.get("uniqueItems") else index % 2)
            item = self._make(member, wish._replace(nth=nth), extra, variant, depth)
            if item is None or (index >= fewest and item.value in items):
                break
            items.append(item.value)
            size += item.size
        return Sample(items, size) if len(items) >= fewest else None

    def _object(self, schema: Schema, wish: Wish, extra: int, variant: int, depth: int) -> Sample | None:
        properties, others = schema.get("properties", {}), schema.get("additionalProperties", True)
        made: dict[str, Sample] = {}

        def add(name: str, member: Json) -> bool:
            # Below the first level, an optional property is only there to keep its object from being empty.
            inner = wish._replace(name=name, awkward=wish.awkward and extra > 1)
            if (sample := self._make(member, inner, int(extra > 1), variant, depth)) is not None:
                made[name] = sample
            return sample is not None

        if not all(add(name, properties.get(name, others)) for name in schema.get("required", ())):
            return None
        fewest = schema.get("minProperties", 0)
        wanted = min(max(fewest, len(made) + extra if extra > 1 else extra), schema.get("maxProperties", _MOST_VALUES))
        for name, member in properties.items() or _free_properties(schema, max(fewest, 1)):
            if len(made) >= wanted:
                break
            if name not in made and add(name, member) and made[name].value is None:
                del made[name]
        needed = [other for name in made for other in schema.get("dependentRequired", {}).get(name, ())]
        if len(made) < fewest or not all(add(name, properties.get(name, others)) for name in needed):
            return None
        value: JsonObject = {name: each.value for name, each in made.items()}
        return Sample(value, 1 + sum(each.size for each in made.values()))


def kinds(schema: Schema) -> list[str]:
    """The types that a value may have, with null last."""
    declared = schema.get("type")
    if isinstance(declared, str):
        return [declared]
    if declared is None:
        declared = [JSON_TYPES.get(type(each), "null") for each in listed_values(schema)]
        declared = declared or [kind for keyword, kind in _IMPLIED.items() if keyword in schema] or ["string"]
    return sorted(dict.fromkeys(declared), key="null".__eq__)


def _free_properties(schema: Schema, count: int) -> Iterator[tuple[str, Json]]:
    for pattern, member in schema.get("patternProperties", {}).items():
        yield from ((name, member) for name in matching(pattern, 0))
    for index in range(min(count, _MOST_VALUES)):
        yield f"key{index + 1}", schema.get("additionalProperties", True)


def _merged(first: Schema, second: Schema) -> Schema:
    """Close to what fits both. Where two keywords cannot be joined, the second holds."""
    merged = first | second
    for keyword in first.keys() & second.keys():
        a, b = first[keyword], second[keyword]
        if keyword == "properties":
            merged[keyword] = a | b | {name: {"allOf": [a[name], b[name]]} for name in a if name in b}
        elif keyword == "required":
            merged[keyword] = list(dict.fromkeys([*a, *b]))
        elif keyword == "items":
            merged[keyword] = {"allOf": [a, b]}
        elif keyword == "enum":
            merged[keyword] = [each for each in a if each in b] or b
        elif keyword == "type":
            merged[keyword] = [each for each in kinds(first) if each in kinds(second)] or min(a, b, key=str)
        elif keyword in ("anyOf", "oneOf"):
            merged[keyword] = [{"allOf": [x, y]} for x in a[:4] for y in b[:3]]
        elif keyword in _STRICTER:
            merged[keyword] = _STRICTER[keyword](a, b)
    return merged
