"""Streamable HTTP, as a plain ASGI endpoint."""

import asyncio
from collections.abc import Iterable

from starlette.types import Receive, Scope, Send

from ..access.addresses import Addresses
from ..access.gate import Gate
from ..access.identities import Identities
from ..caller import LOCAL
from ..errors import NOT_ALLOWED, RpcError
from ..production.capacity import BodyBudget
from ..protocol import jsonrpc
from ..protocol.request import BY_CLIENT
from ..service import Response, Service
from .exchange import Exchange

_SWEEP_SECONDS = 0.05


class Endpoint:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._gate = Gate(service.settings)
        self.identities = Identities(service.server, service.settings, service.upstreams)
        self._addresses = Addresses(service.settings.trusted_proxies) if service.settings.allow_anonymous else None
        self.bodies = BodyBudget()
        self._unwatched: set[Exchange] = set()
        self._seen: set[Exchange] = set()
        """Those that the last sweep left for the next."""
        self._sweeping: asyncio.AbstractEventLoop | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, headers = self._service, dict(scope["headers"])
        if len(headers) < len(scope["headers"]):
            headers = _joined(scope["headers"])
        exchange = Exchange(headers, receive, send, service.vault)
        peer = client[0] if (client := scope.get("client")) else None
        try:
            self._gate.check_source(peer, headers)
            if scope["method"] != "POST":
                raise RpcError(NOT_ALLOWED, "This MCP endpoint takes POST only.", None, {"allow": "POST"})
            self._gate.check_media_type(headers)
            exchange.caller = await self.identities.identify(headers)
            if self._addresses and exchange.caller.account == LOCAL.id:
                exchange.address = self._addresses.of(peer, headers.get(b"x-forwarded-for"))
            self._watch_soon(exchange)
            data = await exchange.read(service.settings.max_request, self.bodies)
            self._watch_soon(exchange)
            if (response := await service.respond(data, exchange)) and response.headers:
                response.headers = self.identities.with_metadata(response.headers)
            await exchange.finish(response)
        except RpcError as error:
            await exchange.finish(Response(jsonrpc.failure(None, error), error.status, error.headers))
        except ConnectionResetError:
            pass
        except asyncio.CancelledError as cancellation:
            if cancellation.args != (BY_CLIENT,):
                raise
            await exchange.abandon()
        finally:
            self._unwatched.discard(exchange)
            exchange.stop()
            if exchange.large:
                self.bodies.release(exchange)

    def _watch_soon(self, exchange: Exchange) -> None:
        """A deadline costs a timer and watching for a disconnect a task, so only requests that last get them."""
        self._unwatched.add(exchange)
        if self._sweeping is not exchange.loop:
            self._sweeping = exchange.loop
            exchange.loop.call_later(_SWEEP_SECONDS, self._sweep)

    def _sweep(self) -> None:
        for exchange in self._unwatched & self._seen:
            exchange.watch(self._service.settings.request_timeout)
        self._seen = self._unwatched - self._seen
        self._sweeping, self._unwatched = None, set()
        for exchange in self._seen:
            self._watch_soon(exchange)


def _joined(pairs: Iterable[tuple[bytes, bytes]]) -> dict[bytes, bytes]:
    """RFC 9110, 5.3. A repeated header then fails its check, where picking one could differ from a proxy's pick."""
    values: dict[bytes, list[bytes]] = {}
    for name, value in pairs:
        values.setdefault(name, []).append(value)
    return {name: b", ".join(each) for name, each in values.items()}
