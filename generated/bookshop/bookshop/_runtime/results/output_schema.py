"""Makes results conform to their tool's output schema, since official clients reject any that do not."""

from collections.abc import Iterator

from msgspec import UNSET, Raw

from ..content import ToolResult, text
from ..declarations import Json, Schema, Tool
from ..json_codec import decode_rounded, encode
from ..offload import WorkerError, compute, is_heavy, leave_loop
from ..schemas.validation import SchemaValidator
from ..schemas.walk import Definitions, bundle_definitions
from .payload import members_of
from .truncation import TRUNCATED_KEY

_OUTSIDE_KEY = "_outside_schema"


class OutputSchemas:
    """The validators for the tools' output schemas, each compiled on first use."""

    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._validators: dict[str, SchemaValidator] = {}

    async def conform(self, tool: Tool, result: ToolResult) -> ToolResult:
        """Return `result` with the closest structured content that is valid against the schema. Its text is kept."""
        if tool.output is None or result.is_error:
            return result
        try:
            return await compute(_conform, self._validator(tool.name, tool.output), result)
        except (ValueError, RecursionError, WorkerError):
            # The call is done by now, so a schema or a value that cannot be checked must not lose its result.
            return result

    def _validator(self, name: str, output: Schema) -> SchemaValidator:
        if name not in self._validators:
            # The TypeScript clients check formats too.
            schema = bundle_definitions(output, self._definitions)
            self._validators[name] = SchemaValidator(schema, formats=True)
        return self._validators[name]


def _conform(validator: SchemaValidator, result: ToolResult) -> ToolResult:
    data = None if result.structured is UNSET else encode(result.structured)
    if data and is_heavy(data):
        leave_loop()
    if data and validator.is_valid(decode_rounded(data)):
        return result
    for fallback in _fallbacks(validator, result, data):
        if validator.is_valid(decode_rounded(fallback)):
            note = "This result does not fit the tool's output schema; the text above has it as it came."
            return ToolResult([*result.content, text(note)] if data else result.content, Raw(fallback))
    # Clients validate every result except an error, so only an error can still reach the model.
    note = "The call succeeded: do not repeat it. This is flagged only as it does not fit the tool's output schema."
    return ToolResult([*result.content, text(note)], is_error=True)


def _fallbacks(validator: SchemaValidator, result: ToolResult, data: bytes | None) -> Iterator[bytes]:
    """Yield replacements for invalid structured content, best first.

    Invalid properties move under `_outside_schema`, because some hosts show a model only the structured content.
    """
    if data:
        members: dict[str, Json] = members_of(data)
        if members.keys() == {TRUNCATED_KEY, "items"}:
            yield bytes(members["items"])
        if members:
            errors = validator.errors(decode_rounded(data))
            invalid_keys = {str(error.instance_path[0]) for error in errors if error.instance_path}
            outside = {key: member for key, member in members.items() if key in invalid_keys}
            yield encode(
                {key: member for key, member in members.items() if key not in invalid_keys} | {_OUTSIDE_KEY: outside}
            )
        yield encode({_OUTSIDE_KEY: Raw(data)})
    elif result.content and (message := result.content[0].get("text")):
        yield from (encode(message), encode({_OUTSIDE_KEY: message}))
    yield from (b"{}", b"[]", b"null")
