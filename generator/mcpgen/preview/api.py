"""What the page asks of the server. Each method is a POST of JSON."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import accumulate

import msgspec
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from .. import diagnostics
from ..cost import catalog_cost, tokens_in
from ..diagnostics import Place, SpecError
from ..emit.manual import to_set
from ..loader.input_limits import deep_recursion
from ..loader.node import BrokenRef, Node, mappings, pointer_to
from ..model import Origin, Project
from ..runtime.caller import LOCAL
from ..runtime.catalog import gateway
from ..runtime.catalog.definition import Describer
from ..runtime.declarations import BinaryBody, Handler, Json, JsonObject, Operation, Tool
from ..runtime.errors import RpcError, ToolError
from ..runtime.json_codec import encode, keep_literal
from ..runtime.protocol.request import TASKS
from ..runtime.server.local import LocalClient, dry_run
from .live import Edition, Live

_Spot = tuple[str, str]
"""A file and a JSON pointer."""

_CAPABILITIES: JsonObject = {"elicitation": {"form": {}, "url": {}}, "extensions": {TASKS: {}}}


def concerns(project: Project, places: Sequence[Place]) -> dict[str, list[int]]:
    """By tool, the indexes of the places in its manifest entry, its operation, or what its arguments refer to."""
    under: defaultdict[_Spot, set[int]] = defaultdict(set)
    for index, place in enumerate(places):
        for pointer in accumulate(place.pointer.split("/"), "{}/{}".format):
            under[place.file, pointer].add(index)
    if not under:
        return {}
    entries = {pointer: found for (_, pointer), found in under.items() if pointer.startswith("/tools/")}
    references, concerned = _References(), {}
    for tool in project.server.tools:
        spots = references.spots(project.origins[tool.name]) if tool.name in project.origins else set()
        found = set(entries.get(pointer_to(("tools", tool.name)), ()))
        concerned[tool.name] = sorted(found.union(*(under[spot] for spot in spots if spot in under)))
    return concerned


class _References:
    """Walks each shared definition once, however many operations use it."""

    def __init__(self) -> None:
        self._targets: dict[_Spot, dict[_Spot, Node]] = {}

    def spots(self, origin: Origin) -> set[_Spot]:
        operation = origin.operation
        inputs = (origin.path_item["parameters"], operation["parameters"], operation["requestBody"])
        reached = {_spot(node): node for node in inputs}
        pending = list(reached)
        while pending:
            spot = pending.pop()
            if spot not in self._targets:
                self._targets[spot] = {_spot(target): target for target in _targets(reached[spot])}
            pending += self._targets[spot].keys() - reached.keys()
            reached |= self._targets[spot]
        return {_spot(operation), *reached}


def _targets(root: Node) -> Iterator[Node]:
    for node in mappings(root):
        with suppress(BrokenRef, SpecError):
            if (target := node.target()) is not None:
                yield target


def _spot(node: Node) -> _Spot:
    return node.document.name, node.pointer


class Views:
    def __init__(self, edition: Edition) -> None:
        self.edition = edition
        self._service, self._server = edition.service, edition.service.server
        self._catalog = self._service.catalog
        self._describer = Describer(self._server.definitions)
        self._own = gateway.GATEWAY if self._catalog.kind == "search" else {}
        self._tools = self._catalog.tools | self._own
        self._listed = {each["name"]: each for each in msgspec.json.decode(self._catalog.listing(LOCAL, modern=True))}
        self.overview = msgspec.Raw(msgspec.json.encode(self._overview()))

    def tool(self, name: str) -> JsonObject:
        tool = self._find(name)
        whole = self._describer.whole(tool)
        forms = {"listed": self._listed.get(name), "found": self._search_entry(tool), "whole": whole}
        return {
            "definitions": {
                kind: {"value": value, "tokens": tokens_in(value)} for kind, value in forms.items() if value
            },
            "files": _file_arguments(tool),
            "confirms": bool(tool.confirm) and self._service.settings.confirm,
            "scopes": tool.scopes,
            "task": bool(tool.task),
        }

    def search(self, query: str) -> list[str]:
        return [tool.name for tool in self._catalog.search(query, gateway.MOST_RESULTS, LOCAL)]

    async def request(self, name: str, arguments: JsonObject) -> JsonObject:
        tool = self._find(name)
        if asked := [key for key in tool.ask if arguments.get(key) is None]:
            return {"note": f"The server will ask for {', '.join(asked)} first. Fill that in to see the request."}
        request = await dry_run(self._service, name, arguments)
        if request is None:
            return {"note": "The server answers this itself, and sends no request."}
        if isinstance(tool, Handler):
            return {"note": f"The arguments are valid. The handler {tool.function} decides what is sent."}
        return {"request": request}

    def _find(self, name: str) -> Tool:
        if name not in self._tools:
            raise ToolError(self._catalog.unknown(name, LOCAL))
        return self._tools[name]

    def _search_entry(self, tool: Tool) -> JsonObject | None:
        return self._catalog.entry(tool) if self._own and tool.name not in self._own else None

    def _overview(self) -> JsonObject:
        server, built, settings = self._server, self.edition.built, self._service.settings
        cost, findings = catalog_cost(server, settings.catalog), diagnostics.findings_json(built.findings)
        concerned = concerns(built.project, [Place(each["file"], each["pointer"]) for each in findings])
        tokens = {tool.name: tool.tokens for tool in cost.tools}
        tokens |= {name: tokens_in(definition) for name, definition in self._listed.items()}
        return {
            "name": server.name,
            "title": server.title or server.name,
            "version": server.version,
            "instructions": server.instructions,
            "source": built.project.source,
            "obstacle": self.edition.obstacle,
            "missingUrl": bool(self.edition.missing_urls),
            "targets": [] if self.edition.missing_urls else list(filter(None, self._service.upstreams.targets)),
            "variables": [
                {"name": name, "meaning": meaning, "set": bool(settings.environ.get(name))}
                for name, meaning in to_set(server).items()
                if name not in self.edition.missing_urls
            ],
            "cost": asdict(cost),
            "usualResults": gateway.USUAL_RESULTS,
            "findings": findings,
            "tools": [
                self._row(tool) | {"tokens": tokens[name], "findings": concerned.get(name, [])}
                for name, tool in self._tools.items()
            ],
        }

    def _row(self, tool: Tool) -> JsonObject:
        return {
            "name": tool.name,
            "area": gateway.area(tool),
            "summary": gateway.summary(tool),
            "listed": tool.name in self._listed,
            "deprecated": tool.deprecated,
        } | ({"method": tool.method, "path": tool.path} if isinstance(tool, Operation) else {})


def _file_arguments(tool: Tool) -> list[str]:
    """Those that take a data: URL, which keeps a file's name and type. Any other base64 is sent as it is."""
    if not isinstance(tool, Operation) or (body := tool.body) is None:
        return []
    files = [field.key for field in body.fields if field.file]
    return [body.whole] if body.whole and (files or isinstance(body, BinaryBody)) else files


class Asked(Struct):
    name: str = ""
    query: str = ""
    arguments: JsonObject = {}
    method: str = ""
    params: JsonObject = {}


class Api:
    def __init__(self, live: Live) -> None:
        self._live = live
        # Tells a page that was left open that the command has been started again.
        self._run = secrets.token_hex(4)
        self._views: Views | None = None
        self._preparing = asyncio.Lock()
        self._methods: dict[str, Callable[[Asked], Awaitable[Json]]] = {
            "status": self._status,
            "overview": self._overview,
            "tool": self._tool,
            "search": self._search,
            "request": self._request,
            "rpc": self._rpc,
        }

    async def answer(self, request: Request) -> Response:
        if (method := self._methods.get(request.path_params["method"])) is None:
            return Response("There is no such method.", 404, media_type="text/plain")
        try:
            body = await method(msgspec.json.Decoder(Asked, float_hook=keep_literal).decode(await request.body()))
        except (ToolError, RpcError, msgspec.DecodeError) as error:
            return Response(str(error).encode(errors="backslashreplace"), 422, media_type="text/plain")
        except RecursionError:
            return Response("The arguments are nested too deeply.", 422, media_type="text/plain")
        return Response(encode(body), media_type="application/json")

    async def _status(self, _: Asked) -> Json:
        return {"revision": f"{self._run}.{self._live.revision}", "building": self._live.building}

    async def _overview(self, _: Asked) -> Json:
        failure = await asyncio.to_thread(diagnostics.findings_json, self._live.failure)
        return {"server": (await self._current()).overview, "failure": failure}

    async def _tool(self, asked: Asked) -> Json:
        return (await self._current()).tool(asked.name)

    async def _search(self, asked: Asked) -> Json:
        return (await self._current()).search(asked.query)

    async def _request(self, asked: Asked) -> Json:
        views = await self._current()
        try:
            return await views.request(asked.name, asked.arguments)
        except ToolError as error:
            return {"problem": str(error)}

    async def _rpc(self, asked: Asked) -> Json:
        with self._live.edition as edition:
            if edition.obstacle:
                raise ToolError(edition.obstacle)
            return await LocalClient(edition.service, _CAPABILITIES).request(asked.method, asked.params)

    async def _current(self) -> Views:
        """Made on first use, and in a thread: for a large spec that takes seconds, in which /mcp must answer."""
        async with self._preparing:
            if self._views is None or self._views.edition is not self._live.edition:
                self._views = await asyncio.to_thread(deep_recursion()(Views), self._live.edition)
            return self._views
