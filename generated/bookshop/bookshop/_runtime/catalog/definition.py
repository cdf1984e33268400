"""A tool as MCP describes it: lean for a list, or whole."""

from ..declarations import Hints, JsonObject, Operation, Schema, Tool
from ..prose import size
from ..results.page_arguments import PAGE, PAGE_SCHEMA, lists_page_token
from ..results.select import SELECT, SELECT_SCHEMA
from ..schemas import Definitions, standalone
from .lean import SHORTENED, TidyDefinitions, shortened, tidy

LARGEST_TOOL = 16_000
DESCRIBE = "_describe"
"""The argument that asks for what a lean definition left out. Unlike describe_tool, it is there in both catalogs."""
EVERYTHING = "*"

_DESCRIBE_SCHEMA = {
    "type": "string",
    "description": f"Name a {SHORTENED} argument, or {EVERYTHING}, to get its whole schema. The tool will not run.",
}
_DESCRIBE_BYTES = size({DESCRIBE: _DESCRIBE_SCHEMA})
_DESCRIPTION_ALWAYS_KEPT = 1000


class Describer:
    """Describes the tools of one server, sharing the work on their common definitions."""

    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._tidy = TidyDefinitions(definitions)

    def whole(self, tool: Tool) -> JsonObject:
        schema = _input(tool)
        return self._around(tool, standalone(schema, self._definitions if tool.exact_input else self._tidy), True)

    def lean(self, tool: Tool, modern: bool) -> JsonObject:
        if tool.exact_input or DESCRIBE in tool.input.get("properties", {}):
            return self._around(tool, self.whole(tool)["inputSchema"], modern)
        schema, result = _input(tool), self._around(tool, {}, modern)
        # An output schema is opted into, and clients validate against it, so it takes nothing from the budget.
        limit = LARGEST_TOOL - _DESCRIBE_BYTES - size(result | {"outputSchema": {}})
        short = shortened(schema, self._tidy, limit)
        schema = short or standalone(schema, self._tidy)
        text = _cut(result.get("description", ""), size(schema) - limit)
        if short or text:
            schema = _with_argument(schema, DESCRIBE, _DESCRIBE_SCHEMA)
        return result | {"inputSchema": schema} | ({"description": text} if text else {})

    def argument(self, tool: Tool, name: str) -> Schema:
        """One argument's whole schema."""
        schema = _input(tool)
        return standalone(schema["properties"][name], self._tidy.under(schema))

    def _around(self, tool: Tool, schema: Schema, modern: bool) -> JsonObject:
        result = {
            "name": tool.name,
            "title": tool.title,
            "description": _description(tool),
            "inputSchema": schema,
            "outputSchema": self._output(tool, modern),
            "annotations": _annotations(tool.hints),
        }
        return {key: value for key, value in result.items() if value not in ("", None)}

    def _output(self, tool: Tool, modern: bool) -> Schema | None:
        # Before 2026, structured content is always an object.
        if tool.output is None or not (modern or tool.output.get("type") == "object"):
            return None
        return standalone(tidy(tool.output), self._tidy)


def _description(tool: Tool) -> str:
    unsaid = tool.deprecated and "deprecated" not in tool.description[:200].lower()
    return f"Deprecated. {tool.description}".strip() if unsaid else tool.description


def _cut(text: str, excess: int) -> str | None:
    """The description less `excess` bytes, where there is an excess and the description is its cause."""
    mark = f"… {SHORTENED}"
    kept = size(text) - excess - size(mark)
    if excess <= 0 or kept < _DESCRIPTION_ALWAYS_KEPT:
        return None
    while size(text) > kept:
        text = text[: len(text) * kept // size(text)]
    return text + mark


def _annotations(hints: Hints) -> dict[str, bool]:
    # The first two are given even at their defaults, as hosts decide by them whether to ask the user.
    annotations = {"readOnlyHint": hints.read_only, "destructiveHint": hints.destructive}
    if hints.idempotent:
        annotations["idempotentHint"] = True
    if not hints.open_world:
        annotations["openWorldHint"] = False
    return annotations


def _input(tool: Tool) -> Schema:
    if tool.exact_input:
        return tool.input
    schema = tidy(tool.input)
    if required := [name for name in schema.pop("required", ()) if name not in tool.ask]:
        schema["required"] = required
    if isinstance(tool, Operation) and lists_page_token(tool):
        schema = _with_argument(schema, PAGE, PAGE_SCHEMA)
    if isinstance(tool, Operation) and tool.large_reply:
        schema = _with_argument(schema, SELECT, SELECT_SCHEMA)
    elif isinstance(tool, Operation) and tool.hints.read_only and schema.get("additionalProperties") is False:
        # A reply that turns out large advises `_select`, which a host that validates must then let through.
        del schema["additionalProperties"]
    return schema


def _with_argument(schema: Schema, name: str, argument: Schema) -> Schema:
    properties = schema.get("properties", {})
    return schema if name in properties else schema | {"properties": properties | {name: argument}}
