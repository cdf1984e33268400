"""Checks a call's arguments against the tool's whole schema."""

from collections.abc import Collection

from ..declarations import JsonBody, JsonObject, Operation, Schema, Tool
from ..errors import ToolError
from ..prose import clip
from ..schemas import Definitions, standalone
from ..validator import SchemaValidator
from .problems import explain


class ArgumentValidator:
    """Validates the arguments of one tool."""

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
            raise ToolError(explain(tool.name, validator.schema, validator.errors(arguments)))
        except (ValueError, TypeError, RecursionError) as error:
            raise ToolError(f"The arguments of {tool.name} cannot be checked: {clip(str(error), 200)}.") from None


class Validators:
    """One validator a tool, compiled on first use."""

    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._compiled: dict[str, ArgumentValidator] = {}

    def of(self, tool: Tool) -> ArgumentValidator:
        validator = self._compiled.get(tool.name)
        # An internal operation may share its name with a tool.
        if validator is None or validator.tool is not tool:
            validator = self._compiled[tool.name] = ArgumentValidator(tool, standalone(tool.input, self._definitions))
        return validator

    def check(self, tool: Tool, arguments: JsonObject, pending: Collection[str] = ()) -> JsonObject:
        """Validate arguments, and give them without the nulls that mean "left out"."""
        self.of(tool).check(arguments := without_omitted(tool, arguments), pending)
        return arguments


def without_omitted(tool: Tool, arguments: JsonObject) -> JsonObject:
    """Drop the nulls that mean "left out"."""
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
            "the server must be rebuilt from a mended spec."
        ) from None
