"""The tools that a caller sees: all of them, or four that search and call the rest."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Literal, TypeAlias

import msgspec
from msgspec import Raw

from ..caller import Caller
from ..content import ToolResult, data_result
from ..declarations import JsonObject, Server, Tool
from ..errors import ToolError
from ..schemas.validation import Validators
from ..schemas.walk import mirrored
from ..settings import Settings
from ..text import clip, clip_json, nearest, series
from . import gateway
from .definition import DESCRIBE, EVERYTHING, Describer
from .gateway import CALL_READ, CALL_WRITE, DESCRIBE_TOOL, GATEWAY, SEARCH

if TYPE_CHECKING:
    from .search.ranking import Search

Kind: TypeAlias = Literal["full", "search"]
Routed: TypeAlias = ToolResult | tuple[Tool, JsonObject]

MOST_LISTED = 100
_MAX_GATEWAY_ARGUMENTS = 100
_LISTINGS_KEPT = 32
_AREAS_LISTED, _AREAS_ON_REQUEST = 700, 6000


def catalog_kind(server: Server, choice: str | None = None) -> Kind:
    """`choice` is MCP_CATALOG's value, which overrides the server's own."""
    choice = choice or server.catalog
    return "search" if choice == "search" or (choice == "auto" and len(server.tools) > MOST_LISTED) else "full"


class Catalog:
    def __init__(self, server: Server, settings: Settings) -> None:
        self.kind = catalog_kind(server, settings.catalog)
        self.tools = {tool.name: tool for tool in sorted(server.tools, key=lambda tool: tool.name)}
        self._server = server
        self._scopes = frozenset(scope for tool in server.tools for scope in tool.scopes)
        self._describer = Describer(server.definitions)
        self._validators = Validators({})
        self._listing = lru_cache(_LISTINGS_KEPT)(self._serialize)

    @property
    def scoped(self) -> bool:
        """Whether the list depends on the caller."""
        return bool(self._scopes)

    def listing(self, caller: Caller, modern: bool) -> Raw:
        """The JSON array for tools/list."""
        return self._listing(self._scopes if caller.scopes is None else self._scopes & caller.scopes, modern)

    def route(self, name: str, arguments: JsonObject, caller: Caller) -> Routed | None:
        """The catalog's own answer to a call, or the call that it stands for, or None if it is an ordinary one.

        The scopes of a tool that is returned have yet to be checked.
        """
        if self.kind == "search" and name in GATEWAY:
            return self._gateway(name, arguments, caller)
        return (
            self._unwrap(self.tools[name], arguments, caller) if DESCRIBE in arguments and name in self.tools else None
        )

    def search(self, query: str, limit: int, caller: Caller) -> list[Tool]:
        return self._search.find(query, limit, lambda tool: caller.has_scopes(tool.scopes))

    def entry(self, tool: Tool) -> JsonObject:
        """The tool as a search result shows it."""
        return {
            "name": tool.name,
            "summary": gateway.summary(tool),
            "signature": gateway.signature(tool, self._server.definitions),
            "call": tool.name if _runs_only_directly(tool) else gateway.call_tool_for(tool),
        }

    def unknown(self, name: str, caller: Caller) -> str:
        """What to tell a caller who names a tool that is not there."""
        # Comparing spellings is slow, so in a large catalog only the names that share a word are compared.
        tools = (
            self._visible(caller.has_scopes)
            if self.kind == "full"
            else [*GATEWAY.values(), *self.search(name, 30, caller)]
        )
        close = nearest(name, (tool.name for tool in tools), 3)
        advice = f" Did you mean {' or '.join(close)}?" if close else ""
        return f"Unknown tool {clip_json(name)}.{advice}" + (f" {SEARCH} finds tools." if self.kind == "search" else "")

    @cached_property
    def _search(self) -> "Search":
        from .search.ranking import Search

        return Search(self.tools.values())

    def _visible(self, may: Callable[[tuple[str, ...]], bool]) -> list[Tool]:
        return [tool for tool in self.tools.values() if may(tool.scopes)]

    def _serialize(self, scopes: frozenset[str], modern: bool) -> Raw:
        tools = self._visible(scopes.issuperset)
        if self.kind == "search":
            kept = {tool.name: tool for tool in tools if tool.pinned or mirrored(tool)}
            listed = kept | GATEWAY | {SEARCH: self._search_tool(tools)}
            tools = [listed[name] for name in sorted(listed)]
        return Raw(msgspec.json.encode([self._describer.lean(tool, modern) for tool in tools]))

    def _search_tool(self, visible: list[Tool]) -> Tool:
        areas = gateway.areas(visible, _AREAS_LISTED)
        about = f"{clip(self._server.title or self._server.name, 60)} has {len(visible)} tools"
        description = f"{GATEWAY[SEARCH].description} {about}{f', in these areas: {areas}' if areas else ''}."
        return msgspec.structs.replace(GATEWAY[SEARCH], description=description)

    def _gateway(self, name: str, arguments: JsonObject, caller: Caller) -> Routed:
        if len(arguments) > _MAX_GATEWAY_ARGUMENTS:
            raise ToolError(f"{name} takes only {', '.join(GATEWAY[name].input['properties'])}.")
        arguments = {key: value for key, value in arguments.items() if value is not None}
        # The tool's own validation looks inside its arguments, which may be large.
        shallow: JsonObject = {key: {} if isinstance(value, dict) else value for key, value in arguments.items()}
        self._validators.check(GATEWAY[name], shallow)
        if name == SEARCH:
            return self._found(arguments["query"], int(arguments.get("limit", gateway.USUAL_RESULTS)), caller)
        tool = self.tools.get(arguments["name"])
        if tool is None or (name == DESCRIBE_TOOL and not caller.has_scopes(tool.scopes)):
            raise ToolError(self.unknown(arguments["name"], caller))
        if name == DESCRIBE_TOOL:
            return data_result(self._describer.whole(tool))
        if caller.has_scopes(tool.scopes):
            if _runs_only_directly(tool):
                raise ToolError(f"{tool.name} sends an argument as a header too. Call it directly, by its own name.")
            if name == CALL_READ and not tool.hints.read_only:
                raise ToolError(f"{tool.name} is not read-only, so it did not run. Use {CALL_WRITE}.")
        return self._unwrap(tool, arguments.get("arguments", {}), caller)

    def _found(self, query: str, limit: int, caller: Caller) -> ToolResult:
        tools = [self.entry(tool) for tool in self.search(query, min(limit, gateway.MOST_RESULTS), caller)]
        if tools:
            return data_result({"tools": tools})
        areas = gateway.areas(self._visible(caller.has_scopes), _AREAS_ON_REQUEST)
        return data_result({"tools": [], "hint": f"Try other words{f', such as an area: {areas}' if areas else ''}."})

    def _unwrap(self, tool: Tool, arguments: JsonObject, caller: Caller) -> Routed:
        """Answers `_describe`, or takes out an empty one, which hosts that fill in every argument send."""
        names = tool.input.get("properties", {})
        if DESCRIBE not in arguments or DESCRIBE in names or tool.exact_input or not caller.has_scopes(tool.scopes):
            return tool, arguments
        wanted = arguments[DESCRIBE]
        if wanted in (None, ""):
            return tool, {key: value for key, value in arguments.items() if key != DESCRIBE}
        if wanted == EVERYTHING:
            return data_result(self._describer.whole(tool))
        if not isinstance(wanted, str) or wanted not in names:
            raise ToolError(f"{DESCRIBE} must be one of {series([EVERYTHING, *names], 500)}, not {clip_json(wanted)}.")
        return data_result(self._describer.argument(tool, wanted))


def _runs_only_directly(tool: Tool) -> bool:
    """A gateway call has no Mcp-Param headers. A tool whose name the gateway has taken has no other way in, though."""
    return tool.name not in GATEWAY and bool(mirrored(tool))
