"""The arguments with which a tool is called, checked against its schema."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from jsonschema_rs import validator_for

from ..runtime.declarations import (
    Field,
    FormBody,
    Json,
    JsonBody,
    JsonObject,
    MultipartBody,
    Operation,
    Parameter,
    Schema,
    Tool,
)
from ..runtime.schemas.walk import standalone
from .samples import Place, Samples, Scalars, Wish, given, kinds
from .serializer import is_form

_VARIANTS = 4
_SOME, _ALL = 2, 200
_PLACES = {"path": Place.PATH, "query": Place.QUERY, "querystring": Place.QUERY}

Check = Callable[[JsonObject], bool]


class NoArguments(Exception):
    """The message says what stands in the way."""


@dataclass(frozen=True)
class Arguments:
    fewest: JsonObject
    every: JsonObject
    """With each optional argument that can join, and with values that show how they were escaped."""
    refused: tuple[tuple[str, JsonObject], ...]
    """The name of an argument, and a call in which it is at fault."""
    lacking: tuple[str, ...]
    """Those of `fewest` that were made up, as the spec offers no value."""
    offered: JsonObject
    """The spec's values for the others."""


class ArgumentMaker:
    def __init__(self, tools: Iterable[Tool], definitions: Mapping[str, Schema]) -> None:
        """`tools` come from OpenAPI documents. They share a validator, so that no definition compiles twice."""
        self._definitions = definitions
        self._scalars = Scalars()
        self._samples = Samples(definitions, self._scalars)
        self._inputs = {tool.name: tool.input for tool in tools if not tool.exact_input}
        try:
            self._is_valid = _validator({"$defs": dict(definitions), "properties": self._inputs})
        except NoArguments:
            self._inputs = {}

    def make(self, tool: Tool) -> Arguments:
        """Raises NoArguments."""
        if self._inputs.get(tool.name) is tool.input:
            return _Maker(tool, self._samples, lambda arguments: self._is_valid({tool.name: arguments})).make()
        schema = standalone(tool.input, self._definitions)
        return _Maker(tool, Samples(schema.get("$defs", {}), self._scalars, schema), _validator(schema)).make()


def _validator(schema: Schema) -> Check:
    try:
        return validator_for(schema, validate_formats=False, offline=True).is_valid
    except ValueError as error:
        raise NoArguments(f"its schema is faulty: {str(error).splitlines()[0][:200]}") from None


class _Maker:
    def __init__(self, tool: Tool, samples: Samples, is_valid: Check) -> None:
        self._tool = tool
        self._samples = samples
        self._is_valid = is_valid
        self._root = samples.flat(tool.input) or {}
        parameters = tool.parameters if isinstance(tool, Operation) else ()
        self._body = body = tool.body if isinstance(tool, Operation) else None
        self._places = {each.key: _PLACES.get(each.location, Place.HEADER) for each in parameters}
        self._elsewhere = Place.QUERY if isinstance(body, FormBody | MultipartBody) else Place.BODY
        slots: tuple[Parameter | Field, ...] = (*parameters, *(body.fields if body else ()))
        self._spread = {each.key for each in slots if each.explode and each.style not in (None, "deepObject")}
        self._names = {each.name for each in slots}
        self._forms = {each.key for each in parameters if each.location == "querystring" and is_form(each.media_type)}
        if isinstance(body, FormBody | MultipartBody) and body.whole:
            self._forms.add(body.whole)

    def make(self) -> Arguments:
        schema, fewest = self._fewest()
        properties = schema.get("properties", {})
        offered: JsonObject = {}
        for name in fewest:
            values = given(self._samples.flat(properties.get(name, {})) or {})
            offered |= next(({name: each} for each in values if self._is_valid(fewest | {name: each})), {})
        lacking = tuple(name for name in fewest if name not in offered)
        return Arguments(fewest, self._every(schema, fewest), tuple(self._refused(schema, fewest)), lacking, offered)

    def _fewest(self) -> tuple[Schema, JsonObject]:
        """The first alternative of the input for which arguments can be made, and those."""
        obstacle = "none that were tried fit its schema"
        for variant in range(_VARIANTS):
            for schema in self._samples.branches(self._root) or [self._root]:
                properties, required = schema.get("properties", {}), [*schema.get("required", ()), *self._tool.ask]
                required += [other for name in required for other in schema.get("dependentRequired", {}).get(name, ())]
                spare = [name for name in properties if name not in required]
                required += spare[: max(0, schema.get("minProperties", 0) - len(required))]
                made = {name: self._value(name, properties.get(name, {}), False, variant) for name in required}
                if missing := [name for name, value in made.items() if value is None]:
                    obstacle = f'no small value was found for "{missing[0]}"'
                elif self._is_valid(arguments := {name: each[0] for name, each in made.items() if each}):
                    return schema, arguments
        raise NoArguments(obstacle)

    def _every(self, schema: Schema, fewest: JsonObject) -> JsonObject:
        properties = schema.get("properties", {})
        if self._body and self._body.open:
            properties = properties | {"undeclared": schema.get("additionalProperties", {})}
        made = {name: self._value(name, each, True, 0) for name, each in properties.items()}
        wished = {name: each[0] for name, each in made.items() if each and each[0] is not None}
        if self._is_valid(arguments := fewest | wished):
            return arguments
        arguments = fewest
        for name in wished:
            others = (self._value(name, properties[name], False, variant) for variant in range(_VARIANTS))
            values = (wished[name], *(each[0] for each in others if each and each[0] is not None))
            arguments = next(filter(self._is_valid, (arguments | {name: each} for each in values)), arguments)
        return arguments

    def _value(self, name: str, schema: Json, rich: bool, variant: int) -> tuple[Json] | None:
        place = self._places.get(name, self._elsewhere)
        is_whole = self._body is not None and self._body.whole == name
        extra = _ALL if is_whole and not isinstance(self._body, JsonBody) else _SOME
        # Outside JSON an empty object is not sent at all.
        extra = extra if rich else int(place is not Place.BODY)
        sample = self._samples.make(schema, Wish(name, place, rich and place is not Place.BODY), extra, variant)
        if sample is None or not self._can_travel(name, sample.value, place):
            return None
        value = sample.value
        if isinstance(value, dict) and name in self._spread:
            # Spread out, such a key would pass for another parameter, and the server refuses that.
            value = {key: each for key, each in value.items() if key == name or key not in self._names}
        return (value,)

    def _can_travel(self, name: str, value: Json, place: Place) -> bool:
        """A schema may allow what its place has no spelling for."""
        if name in self._forms:
            return isinstance(value, dict)
        members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
        if place is Place.PATH:
            return any(each not in (None, "") for each in members)
        takes_null = self._body is None or isinstance(self._body, JsonBody)
        return value is not None or (place is Place.BODY and takes_null)

    def _refused(self, schema: Schema, fewest: JsonObject) -> Iterator[tuple[str, JsonObject]]:
        for name in [name for name in self._root.get("required", ()) if name not in self._tool.ask][:1]:
            yield name, {key: value for key, value in fewest.items() if key != name}
        properties = schema.get("properties", {})
        for name in (*fewest, *properties):
            flat = self._samples.flat(properties.get(name, {})) or {}
            wrong = "none of these" if "enum" in flat else ["wrong type"] if "string" in kinds(flat) else "wrong type"
            if "x-mcp-header" not in flat and not self._is_valid(fewest | {name: wrong}):
                yield name, fewest | {name: wrong}
                break
