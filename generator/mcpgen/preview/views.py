"""What the page shows of one edition."""

from dataclasses import asdict

import msgspec

from .. import report
from ..cost import catalog_cost, tokens_in
from ..dry_run import dry_run
from ..emit.hosts import to_set
from ..findings import Place
from ..runtime.caller import LOCAL
from ..runtime.catalog import gateway
from ..runtime.catalog.definition import Describer
from ..runtime.declarations import BinaryBody, Handler, JsonObject, Operation, Tool
from ..runtime.errors import ToolError
from .concerns import concerns
from .edition import Edition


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
        cost, findings = catalog_cost(server, settings.catalog), report.as_json(built.findings)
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
