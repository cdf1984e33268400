"""Keeps results within their tool's output schema, since official clients drop any that break it."""

from collections.abc import Iterator

from msgspec import UNSET, Raw

from ..content import ToolResult, text
from ..declarations import Json, Schema, Tool
from ..json_codec import decode_rounded, encode
from ..offload import WorkerError, compute, is_heavy, leave_loop
from ..schemas.validation import SchemaValidator
from ..schemas.walk import Definitions, standalone
from .payload import members_of
from .truncation import MARK

OUTSIDE = "_outside_schema"


class OutputSchemas:
    """One validator a tool, compiled on first use."""

    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._validators: dict[str, SchemaValidator] = {}

    async def fit(self, tool: Tool, result: ToolResult) -> ToolResult:
        """`result` with structured content that fits, as near to the real one as can be. Its text is left whole."""
        if tool.output is None or result.is_error:
            return result
        try:
            return await compute(_fitted, self._validator(tool.name, tool.output), result)
        except (ValueError, RecursionError, WorkerError):
            # The call is done by now, so a schema or a value that cannot be checked must not cost its result.
            return result

    def _validator(self, name: str, output: Schema) -> SchemaValidator:
        if name not in self._validators:
            # The TypeScript clients check formats too.
            schema = standalone(output, self._definitions)
            self._validators[name] = SchemaValidator(schema, formats=True)
        return self._validators[name]


def _fitted(validator: SchemaValidator, result: ToolResult) -> ToolResult:
    data = None if result.structured is UNSET else encode(result.structured)
    if data and is_heavy(data):
        leave_loop()
    if data and validator.is_valid(decode_rounded(data)):
        return result
    for stand_in in _stand_ins(validator, result, data):
        if validator.is_valid(decode_rounded(stand_in)):
            note = "This result does not fit the tool's output schema; the text above has it as it came."
            return ToolResult([*result.content, text(note)] if data else result.content, Raw(stand_in))
    # Clients check every result but an error, so this is the one way left to get it through.
    note = "The call succeeded: do not repeat it. This is flagged only as it does not fit the tool's output schema."
    return ToolResult([*result.content, text(note)], is_error=True)


def _stand_ins(validator: SchemaValidator, result: ToolResult, data: bytes | None) -> Iterator[bytes]:
    """The best first. What does not fit moves aside, for the hosts that show a model only structured content."""
    if data:
        members: dict[str, Json] = members_of(data)
        if members.keys() == {MARK, "items"}:
            yield bytes(members["items"])
        if members:
            errors = validator.errors(decode_rounded(data))
            misfits = {str(error.instance_path[0]) for error in errors if error.instance_path}
            outside = {key: member for key, member in members.items() if key in misfits}
            yield encode({key: member for key, member in members.items() if key not in misfits} | {OUTSIDE: outside})
        yield encode({OUTSIDE: Raw(data)})
    elif result.content and (words := result.content[0].get("text")):
        yield from (encode(words), encode({OUTSIDE: words}))
    yield from (b"{}", b"[]", b"null")
