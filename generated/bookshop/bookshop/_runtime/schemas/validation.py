"""Validates values against JSON Schemas, and a call's arguments against the tool's complete input schema."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

import msgspec
from jsonschema_rs import FancyRegexOptions, ValidationError, validator_for

from ..declarations import Json, JsonBody, JsonObject, Operation, Schema, Tool
from ..errors import ToolError
from ..json_codec import ExactFloat
from ..offload import HEAVY_VALUES, is_heavy, leave_loop
from ..text import clip
from .error_messages import format_errors
from .walk import Definitions, bundle_definitions, children, included_schemas, with_children

_PATTERNS = FancyRegexOptions(backtrack_limit=100_000)
_BACKTRACKS = re.compile(r"\(\?<?[=!]|\\[1-9kbB]")
_MAX_SUPERLINEAR_ON_LOOP = 4096
# Each error holds a copy of the value that it is about, so listing them costs subschemas times bytes.
_MAX_SUBSCHEMAS, _MAX_COPIED = 5000, 64 << 20
_MAX_SUBSCHEMAS_ON_LOOP, _MAX_COPIED_ON_LOOP = 500, 256 << 10


class SchemaValidator:
    """A compiled validator for a standalone schema. Creating one raises ValueError if the schema is invalid."""

    def __init__(self, schema: Schema, formats: bool = False) -> None:
        self.schema = schema
        self._formats = formats
        self._compiled = validator_for(schema, validate_formats=formats, offline=True, pattern_options=_PATTERNS)
        self._superlinear = _is_superlinear(schema)

    def __reduce__(self) -> tuple[type, tuple[Schema, bool]]:
        return SchemaValidator, (self.schema, self._formats)

    def is_valid(self, value: Json) -> bool:
        return self._compiled.is_valid(self._instance(value)[0])

    def errors(self, value: Json) -> Iterable[ValidationError]:
        """Return every error, or only the first if listing them all could take minutes."""
        value, size = self._instance(value)
        count = sum(1 for _ in islice(self._applications(self.schema, value), _MAX_SUBSCHEMAS + 1))
        if count <= min(_MAX_SUBSCHEMAS, _MAX_COPIED // size):
            if count > min(_MAX_SUBSCHEMAS_ON_LOOP, _MAX_COPIED_ON_LOOP // size):
                leave_loop()
            return self._compiled.iter_errors(value)
        try:
            SchemaValidator(_with_opaque_unions(self.schema), self._formats)._compiled.validate(value)
        except ValidationError as error:
            return [error]
        return []

    def _instance(self, value: Json) -> tuple[Json, int]:
        """Return a value with plain floats for jsonschema_rs, and its size. A large one moves to a worker process."""
        rounded = 0

        def round_off(number: object) -> float:
            nonlocal rounded
            if (rounded := rounded + 1) == HEAVY_VALUES:
                leave_loop()
            if not isinstance(number, ExactFloat):
                raise TypeError(f"a value of type {type(number).__name__} is not JSON")
            return float(number)

        data = msgspec.json.encode(value, enc_hook=round_off)
        if len(data) > _MAX_SUPERLINEAR_ON_LOOP and (self._superlinear or is_heavy(data)):
            leave_loop()
        return msgspec.json.decode(data) if rounded else value, len(data)

    def _applications(self, schema: Json, value: Json) -> Iterator[None]:
        """Yield once for each subschema that applies to each part of a value: exponentially often, at worst."""
        definitions, pending = self.schema.get("$defs", {}), [(schema, value)]
        while pending:
            schema, value = pending.pop()
            if not isinstance(schema, dict):
                continue
            yield None
            applied = (*included_schemas(schema, definitions, root=self.schema), schema.get("then"), schema.get("else"))
            pending += ((each, value) for each in applied)
            if isinstance(value, dict):
                named, others = schema.get("properties", {}), schema.get("additionalProperties")
                for key, member in value.items():
                    applied = (named.get(key, others), *schema.get("patternProperties", {}).values())
                    pending += ((each, member) for each in applied if each)
            elif isinstance(value, list):
                pending += zip(schema.get("prefixItems", ()), value, strict=False)
                if items := schema.get("items"):
                    pending += ((items, item) for item in value[:_MAX_SUBSCHEMAS])


def _is_superlinear(schema: Schema) -> bool:
    """Tell whether a schema has a keyword whose cost can grow faster than its input."""
    pending = [schema]
    while pending:
        pending += children(each := pending.pop())
        patterns = (each.get("pattern", ""), *each.get("patternProperties", ()))
        if each.get("uniqueItems") or any(map(_BACKTRACKS.search, patterns)):
            return True
        if "unevaluatedProperties" in each or "unevaluatedItems" in each:
            return True
    return False


def _with_opaque_unions(schema: Schema) -> Schema:
    """Rewrite a schema so that each union fails as one error, without the errors of its alternatives."""
    result = with_children(schema, _with_opaque_unions)
    unions = [{"if": {key: result.pop(key)}, "else": False} for key in ("anyOf", "oneOf") if key in result]
    return result | {"allOf": [*result.get("allOf", ()), *unions]} if unions else result


class ArgumentValidator:
    """A validator for the arguments of one tool."""

    def __init__(self, tool: Tool, schema: Schema) -> None:
        self.tool = tool
        self._validator = _compile(tool, schema)

    def check(self, arguments: JsonObject, pending: Collection[str] = ()) -> None:
        """Raise ToolError unless the arguments are valid. Those named in `pending` may be absent."""
        tool, validator = self.tool, self._validator
        try:
            if validator.is_valid(arguments):
                return
            schema = validator.schema
            if absent := [name for name in pending if name not in arguments and name in schema.get("required", ())]:
                required = [name for name in schema["required"] if name not in absent]
                if (validator := _compile(tool, schema | {"required": required})).is_valid(arguments):
                    return
            raise ToolError(format_errors(tool.name, validator.schema, validator.errors(arguments)))
        except (ValueError, TypeError, RecursionError) as error:
            raise ToolError(f"The arguments of {tool.name} cannot be checked: {clip(str(error), 200)}.") from None


class Validators:
    """A cache of argument validators, each compiled on first use."""

    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._compiled: dict[str, ArgumentValidator] = {}

    def for_tool(self, tool: Tool) -> ArgumentValidator:
        """Return the validator for a tool."""
        validator = self._compiled.get(tool.name)
        # An internal operation may share its name with a tool.
        if validator is None or validator.tool is not tool:
            validator = self._compiled[tool.name] = ArgumentValidator(
                tool, bundle_definitions(tool.input, self._definitions)
            )
        return validator

    def check(self, tool: Tool, arguments: JsonObject, pending: Collection[str] = ()) -> JsonObject:
        """Validate arguments, and return them without the nulls that mean "omitted"."""
        self.for_tool(tool).check(arguments := without_omitted(tool, arguments), pending)
        return arguments


def without_omitted(tool: Tool, arguments: JsonObject) -> JsonObject:
    """Drop the null arguments that mean "omitted"."""
    if not isinstance(tool, Operation) or None not in arguments.values():
        return arguments
    # Only JSON can send a null. A name that the tool does not have stays, to be reported.
    in_body = () if isinstance(tool.body, JsonBody) else tool.input.get("properties", ())
    arguments = arguments.copy()
    for key in (*(parameter.key for parameter in tool.parameters), *in_body):
        if arguments.get(key) is None:
            arguments.pop(key, None)
    return arguments


def _compile(tool: Tool, schema: Schema) -> SchemaValidator:
    try:
        return SchemaValidator(schema)
    except ValueError as error:
        cause = clip(str(error).partition("\n")[0], 200)
        raise ToolError(
            f"{tool.name} cannot run, as its input schema is faulty: {cause}. Other arguments will not help: "
            "the server must be rebuilt from a corrected spec."
        ) from None
