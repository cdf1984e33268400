"""A self-contained sketch of a schema, down to some depth. It accepts every value that the schema accepts."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ..declarations import Json, Schema
from ..text import clip_json, first_sentence, json_size, series
from .walk import MIRROR, Definitions, breadth_first, included

# These hold whatever is left out beside them. `not`, `if`, `unevaluatedProperties` and their like do not, so they go.
_INDEPENDENT = frozenset(
    {
        "const",
        "contentEncoding",
        "contentMediaType",
        "default",
        "deprecated",
        "enum",
        "exclusiveMaximum",
        "exclusiveMinimum",
        "format",
        "maxItems",
        "maxLength",
        "maxProperties",
        "maximum",
        "minItems",
        "minLength",
        "minProperties",
        "minimum",
        "multipleOf",
        "pattern",
        "required",
        "type",
        "uniqueItems",
        MIRROR,
    }
)
_STRUCTURAL = frozenset({"additionalProperties", "allOf", "anyOf", "items", "oneOf", "properties"})
_LONGEST_CHAIN = 8
_NODE_BYTES = 12


class Detail(NamedTuple):
    depth: int
    """Levels of properties."""
    value: int
    """Bytes of one keyword's value, such as an enum."""
    prose: int = 0
    """Characters of each nested description."""


_LEAST = Detail(0, 300)
_DETAILS = (Detail(1, 300), Detail(2, 300), Detail(3, 600), Detail(6, 2000), Detail(6, 2000, prose=120))


class _TooLarge(Exception):
    pass


def outlines(schema: Schema, definitions: Definitions, budget: int) -> Iterator[Schema]:
    """Ever fuller outlines. The first is given whatever its size; the series ends once they outgrow the budget."""
    least = _Outliner(definitions, _LEAST, budget)
    try:
        yield least.outline(schema, 0)
    except _TooLarge:
        yield _Outliner(definitions, _LEAST, _NODE_BYTES).bare(schema)
    with suppress(_TooLarge):
        for detail in _DETAILS:
            yield _Outliner(definitions, detail, budget).outline(schema, detail.depth)


def fullest_outline(schema: Schema, definitions: Definitions, budget: int) -> Schema:
    least, *fuller = outlines(schema, definitions, budget)
    return next((each for each in reversed(fuller) if json_size(each) <= budget), least)


class _Outliner:
    def __init__(self, definitions: Definitions, detail: Detail, budget: int) -> None:
        self._definitions = definitions
        self._detail = detail
        self._nodes_left = budget // _NODE_BYTES

    def bare(self, schema: Schema) -> Schema:
        """The keywords that need no other schema."""
        result = {key: value for key, value in schema.items() if key in _INDEPENDENT}
        for key in [key for key, value in result.items() if json_size(value) > self._detail.value]:
            value = result.pop(key)
            if key == "enum":
                result["description"] = (
                    f"One of {series([clip_json(each) for each in value], self._detail.value // 2)}."
                )
        return result

    def outline(self, schema: Json, depth: int, chain: int = 0) -> Schema:
        """`chain` counts the steps since the last property, which a schema can take without end."""
        if not isinstance(schema, dict) or chain > _LONGEST_CHAIN:
            return {}
        self._nodes_left -= 1
        if self._nodes_left < 0:
            raise _TooLarge
        result = self.bare(schema)
        if depth and "properties" in schema:
            result["properties"] = {name: self._property(each, depth) for name, each in schema["properties"].items()}
        if "items" in schema and "prefixItems" not in schema:
            result["items"] = self.outline(schema["items"], depth, chain + 1)
        if depth and "additionalProperties" in schema and "patternProperties" not in schema:
            others = schema["additionalProperties"]
            result["additionalProperties"] = others and self.outline(others, depth - 1)
        if not depth:
            result.pop("required", None)
        for part in self._parts(schema, depth, chain + 1):
            result = _both(result, part)
        return result

    def _property(self, schema: Json, depth: int) -> Schema:
        result = self.outline(schema, depth - 1)
        if self._detail.prose and isinstance(schema, dict) and (text := description(schema, self._definitions)):
            result["description"] = (
                f"{first_sentence(text, self._detail.prose)} {result.get('description', '')}".strip()
            )
        return result

    def _parts(self, schema: Schema, depth: int, chain: int) -> Iterator[Schema]:
        """Outlines of the other schemas that a value must fit."""
        for member in included(schema, self._definitions, ["allOf"]):
            yield self.outline(member, depth, chain)
        # Outlines of distinct alternatives may overlap, which oneOf would refuse.
        for keyword in ("anyOf", "oneOf"):
            if keyword in schema:
                yield _either([self.outline(each, depth, chain) for each in schema[keyword]])


def description(schema: Schema, definitions: Definitions) -> str:
    """Return the schema's description, or else that of the first schema that it includes."""
    chain = breadth_first([schema], lambda each: included(each, definitions)[:1])
    return next((str(each["description"]) for each in chain if "description" in each), "")


def _either(alternatives: list[Schema]) -> Schema:
    flat = [each for one in alternatives for each in (one["anyOf"] if one.keys() == {"anyOf"} else [one])]
    distinct = list({repr(each): each for each in flat}.values())
    if not distinct or {} in distinct:
        return {}
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _both(first: Schema, second: Schema) -> Schema:
    if _STRUCTURAL.isdisjoint(first) or _STRUCTURAL.isdisjoint(second):
        required = [*first.get("required", ()), *second.get("required", ())]
        return second | first | ({"required": list(dict.fromkeys(required))} if required else {})
    return first | {"allOf": [*first.get("allOf", ()), second]}
