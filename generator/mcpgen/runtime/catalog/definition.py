"""A tool as MCP describes it: lean for a list, or whole."""

from collections.abc import Iterator
from heapq import heappop, heappush

from ..declarations import Hints, Json, JsonObject, Operation, Schema, Tool
from ..paging.page_arguments import PAGE, PAGE_SCHEMA, lists_page_token
from ..results.selection import SELECT, SELECT_SCHEMA
from ..schemas.outline import description, outlines
from ..schemas.walk import MIRROR, Definitions, children, references, standalone, with_children
from ..text import json_size

SHORTENED = "[shortened]"

DETAIL_BUDGET = 5000
"""Bytes for all that lies below a tool's top-level arguments."""

_NOISE = frozenset({"$comment", "discriminator", "externalDocs", "xml"})
_ROOT_ESSENTIALS = ("type", "required", "description")
_LONGEST_EXAMPLES = 120
_REQUIRED_FIRST = 4

LARGEST_TOOL = 16_000
DESCRIBE = "_describe"
"""The argument that asks for what a lean definition left out. Unlike describe_tool, it is there in both catalogs."""
EVERYTHING = "*"

_DESCRIBE_SCHEMA = {
    "type": "string",
    "description": f"Name a {SHORTENED} argument, or {EVERYTHING}, to get its whole schema. The tool will not run.",
}
_DESCRIBE_BYTES = json_size({DESCRIBE: _DESCRIBE_SCHEMA})
_DESCRIPTION_ALWAYS_KEPT = 1000


def tidy(schema: Schema) -> Schema:
    """The schema without what neither constrains a value nor tells a caller anything."""
    result = with_children({key: value for key, value in schema.items() if not _is_noise(key, value)}, tidy)
    if "description" in result:
        result.pop("title", None)
    if "properties" in result:
        # The 2025 TypeScript SDK drops the whole tool list over a property whose schema is a boolean.
        result["properties"] = {name: _as_object(each) for name, each in result["properties"].items()}
    return result


def _is_noise(keyword: str, value: Json) -> bool:
    if keyword in ("example", "examples"):
        return json_size(value) > _LONGEST_EXAMPLES
    return keyword in _NOISE or (keyword.startswith("x-") and keyword != MIRROR)


def _as_object(schema: Json) -> Json:
    return {} if schema is True else {"not": {}} if schema is False else schema


class TidyDefinitions(Definitions):
    """A server's definitions, each tidied once, on first use."""

    def __init__(self, definitions: Definitions) -> None:
        self._whole = definitions
        self._tidied: dict[str, Schema] = {}

    def __getitem__(self, name: str) -> Schema:
        if name not in self._tidied:
            self._tidied[name] = tidy(_as_object(self._whole[name]))
        return self._tidied[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._whole)

    def __len__(self) -> int:
        return len(self._whole)

    def under(self, schema: Schema) -> Definitions:
        """With a tidy schema's own definitions, which come first."""
        return {**self, **schema["$defs"]} if "$defs" in schema else self


def shortened(schema: Schema, shared: TidyDefinitions, limit: int) -> Schema | None:
    """A tidy input schema cut to `limit` bytes where its top-level arguments allow, or None if it needs no cutting."""
    definitions = shared.under(schema)
    root = {key: value for key, value in schema.items() if key not in ("$defs", "properties")}
    arguments: dict[str, Schema] = schema.get("properties", {})
    if _cost({**root, "properties": arguments}, definitions, min(limit, DETAIL_BUDGET)) is not None:
        return None
    whole_root = _cost(root, definitions, DETAIL_BUDGET // 2) is not None
    root = root if whole_root else _essentials(root)
    draft = _Draft(root, arguments, definitions, barest=False)
    if json_size(draft.schema()) > limit:
        barest = _Draft(root, arguments, definitions, barest=True)
        # Where even names, types and descriptions pass the limit, the constraints may as well stay.
        draft = barest if json_size(barest.schema()) <= limit else draft
    draft.grow(limit)
    return None if whole_root and draft.is_whole else draft.schema()


def _essentials(root: Schema) -> Schema:
    kept = {key: root[key] for key in _ROOT_ESSENTIALS if key in root}
    return kept | {"description": f"{kept.get('description', '')} Rules across arguments: {SHORTENED}".strip()}


def _cost(schema: Schema, definitions: Definitions, most: int, paid: set[str] | None = None) -> int | None:
    """Bytes of the schema and of the unpaid definitions that it reaches, or None if they are more than `most`."""
    cost = json_size(schema)
    for name in references(schema, definitions, paid or set()) if cost <= most else ():
        cost += len(name) + len('"":,') + json_size(definitions[name])
        if cost > most:
            break
    return cost if cost <= most else None


class _Draft:
    """Every argument starts at its least outline. The cheapest step to more detail is taken until none fits."""

    def __init__(self, root: Schema, arguments: dict[str, Schema], definitions: Definitions, *, barest: bool) -> None:
        self._root = root
        self._whole = arguments
        self._definitions = definitions
        self._paid = set(references(root, definitions))
        self._steps = {name: self._outlines(each, barest) for name, each in arguments.items()}
        self._chosen = {name: next(steps) for name, steps in self._steps.items()}

    @property
    def is_whole(self) -> bool:
        return self._chosen == self._whole

    def schema(self) -> Schema:
        return standalone({**self._root, "properties": self._chosen}, self._definitions)

    def grow(self, limit: int) -> None:
        room = min(DETAIL_BUDGET, limit - json_size(self.schema()) - len(',"$defs":{}'))
        offers: list[tuple[float, str, Schema]] = []
        for name in self._chosen:
            self._offer(name, offers, room)
        while offers:
            _, name, step = heappop(offers)
            if (price := self._price(name, step, room)) is not None:
                room -= price
                self._chosen[name] = step
                self._paid.update(references(step, self._definitions))
                self._offer(name, offers, room)

    def _offer(self, name: str, offers: list[tuple[float, str, Schema]], room: int) -> None:
        """Queues the argument's next outline, or its whole schema if that costs no more."""
        if self._chosen[name] is self._whole[name]:
            return
        steps = (self._whole[name], next(self._steps[name], None))
        priced = [
            (price, step) for step in steps if step is not None and (price := self._price(name, step, room)) is not None
        ]
        if priced:
            price, step = min(priced, key=lambda offer: offer[0])
            heappush(offers, (price / (_REQUIRED_FIRST if name in self._root.get("required", ()) else 1), name, step))

    def _price(self, name: str, step: Schema, room: int) -> int | None:
        before = json_size(self._chosen[name])
        cost = _cost(step, self._definitions, before + max(room, 0), self._paid)
        return None if cost is None else cost - before

    def _outlines(self, schema: Schema, barest: bool) -> Iterator[Schema]:
        if _has_mirror(schema) or (_is_flat(schema) and not barest):
            yield schema
            return
        text = description(schema, self._definitions)
        for index, outline in enumerate(outlines(schema, self._definitions, DETAIL_BUDGET)):
            if barest and not index:
                bare = _marked({"type": outline["type"]} if "type" in outline else {}, text)
                yield min(schema, bare, key=json_size) if _is_flat(schema) else bare
            yield _marked(outline, text)


def _marked(outline: Schema, text: str) -> Schema:
    return outline | {"description": " ".join(filter(None, (text, outline.get("description"), SHORTENED)))}


def _is_flat(schema: Schema) -> bool:
    """Whether an outline would be no shorter."""
    if "$ref" in schema or "properties" in schema or len(schema.get("enum", ())) > 20:
        return False
    return all(_is_flat(each) and "description" not in each for each in children(schema))


def _has_mirror(schema: Schema) -> bool:
    """Clients learn from the schema which headers to send."""
    return MIRROR in schema or any(map(_has_mirror, schema.get("properties", {}).values()))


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
        limit = LARGEST_TOOL - _DESCRIBE_BYTES - json_size(result | {"outputSchema": {}})
        short = shortened(schema, self._tidy, limit)
        schema = short or standalone(schema, self._tidy)
        text = _cut(result.get("description", ""), json_size(schema) - limit)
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
    kept = json_size(text) - excess - json_size(mark)
    if excess <= 0 or kept < _DESCRIPTION_ALWAYS_KEPT:
        return None
    while json_size(text) > kept:
        text = text[: len(text) * kept // json_size(text)]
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
