"""A client in the server's own process, which goes through every check but those of HTTP."""

from .declarations import JsonObject
from .errors import RpcError
from .json_codec import decode
from .protocol import jsonrpc
from .protocol.request import PREFIX, VERSION
from .service import Service
from .transports.connection import Connection


class LocalClient:
    def __init__(self, service: Service, capabilities: JsonObject | None = None) -> None:
        """By default it declares that it can show forms and URLs."""
        self._service = service
        declared = {"elicitation": {"form": {}, "url": {}}} if capabilities is None else capabilities
        self._meta = {PREFIX + "protocolVersion": VERSION, PREFIX + "clientCapabilities": declared}

    async def request(self, method: str, params: JsonObject | None = None) -> JsonObject:
        """The result, which may be `input_required`. Raises RpcError."""
        data = jsonrpc.request(1, method, (params or {}) | {"_meta": self._meta})
        response = await self._service.respond(data, Connection(lambda message: None))
        assert response
        message = decode(response.body)
        if "error" in message:
            raise RpcError(**message["error"])
        result: JsonObject = message["result"]
        return result
