"""What the page asks of the server. Each method is a POST of JSON."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable

import msgspec
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from .. import report
from ..read.limits import deep_recursion
from ..runtime.declarations import Json, JsonObject
from ..runtime.errors import RpcError, ToolError
from ..runtime.json_codec import encode, keep_literal
from ..runtime.local import LocalClient
from ..runtime.protocol.request import TASKS
from .live import Live
from .views import Views

_CAPABILITIES: JsonObject = {"elicitation": {"form": {}, "url": {}}, "extensions": {TASKS: {}}}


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
        failure = await asyncio.to_thread(report.as_json, self._live.failure)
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
