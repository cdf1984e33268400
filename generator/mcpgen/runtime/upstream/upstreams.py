"""The APIs behind a server: builds each request and sends it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol
from urllib.parse import urljoin

from ..caller import LOCAL, Caller, Credential, Lacking, Standing, Subject
from ..declarations import Api, JsonObject, Operation, Server
from ..errors import ToolError
from ..masking import Secret, Secrets
from ..settings import Settings
from .addresses import Address, Bases
from .builder import RequestBuilder
from .call import Call, Route
from .client import Client
from .credentials import Credentials
from .display import display
from .messages import Reply, Request
from .redirects import as_read

DEFAULT_TIMEOUT = 30


class Exchange(Protocol):
    """Gives the token with which an API is called for the holder of a `subject` token."""

    async def token(self, api: str, subject: str) -> str: ...

    def issued(self, api: str, subject: str) -> str | None: ...

    def forget(self, api: str, subject: str) -> None: ...


class _Upstream(NamedTuple):
    bases: Bases
    credentials: Credentials
    timeout: float


class Upstreams:
    """Raises SettingError for a variable that is wrong, and opens nothing until the first call."""

    def __init__(self, server: Server, settings: Settings) -> None:
        self._server = server
        self._settings = settings
        self._client = Client(settings)
        self._apis = {api.name: self._upstream(api) for api in server.apis}
        credentials = [each.credentials for each in self._apis.values()]
        self._renewing = [each for each in credentials if each.renews]
        self._fixed_secrets = tuple(secret for each in credentials if not each.renews for secret in each.secrets())
        self._routes: dict[str, Route] = {}
        self.exchange: Exchange | None = None
        self.targets = tuple(str(each.bases.main or "") for each in self._apis.values())

    def prepare(self, operation: Operation, arguments: JsonObject) -> Request:
        return self.builder(operation).build(arguments)

    def builder(self, operation: Operation) -> RequestBuilder:
        return self._route(operation).builder

    def describer(self, operation: Operation, caller: Caller = LOCAL) -> Callable[[Request], str]:
        """Give the function that displays an operation's requests for a person, with credentials masked."""
        route = self._route(operation)
        return partial(display, base=route.base, masked=route.access.masked(), secrets=self.secrets(caller))

    def describe(self, operation: Operation, request: Request) -> str:
        return self.describer(operation)(request)

    def secrets(self, caller: Caller) -> Secrets:
        """List the credentials that the server holds for any API, and those that it holds for this caller."""
        secrets = self._fixed_secrets
        for credentials in self._renewing:
            secrets += credentials.secrets()
        for api, standing in (caller.upstream or {}).items():
            if isinstance(standing, Credential):
                secrets += self._apis[api].credentials.secrets_in(standing.text)
            elif (
                isinstance(standing, Subject) and self.exchange and (token := self.exchange.issued(api, standing.text))
            ):
                secrets += (Secret(token, "Bearer"),)
        return secrets

    async def send(self, operation: Operation, request: Request, caller: Caller) -> Reply:
        """The reply, whatever its status. Raises ToolError where there is none."""
        if caller.upstream and (standing := caller.upstream.get(api := self._api_name(operation))):
            reply = await self._send_as(standing, api, self._route(operation), request)
        else:
            reply = await Call(self._route(operation), request, None).run()
        reply.secrets = (*reply.secrets, *self.secrets(caller))
        return reply

    def follow(self, operation: Operation, request: Request, url: str) -> Request:
        """A link in the reply to `request`, as a GET."""
        route = self._route(operation)
        try:
            target = Address.parse(urljoin(route.base.url(request), url))
        except ValueError:
            raise ToolError("The API gave a link that is not an HTTP URL.") from None
        if target.origin != route.base.origin:
            raise ToolError(f"The API's link to {target.origin} was not followed, as it leaves {route.base.origin}.")
        return as_read(request, target, route.credentials.keys, operation.idempotency_header)

    async def close(self) -> None:
        await self._client.close()

    async def _send_as(self, standing: Standing, api: str, route: Route, request: Request) -> Reply:
        """Whatever fails here, the server's own credentials do not stand in."""
        if isinstance(standing, Credential):
            return await Call(route, request, standing.text).run()
        if isinstance(standing, Lacking):
            raise ToolError(f"The API was not called, as {standing.reason}.")
        # A task may run in another process than the one that took it.
        if not self.exchange:
            raise ToolError("The API was not called, as this process is not set up to exchange tokens.")
        reply = await Call(route, request, await self.exchange.token(api, standing.text)).run()
        if reply.status == 401:
            self.exchange.forget(api, standing.text)
        return reply

    def _api_name(self, operation: Operation) -> str:
        return operation.api or self._server.apis[0].name

    def _upstream(self, api: Api) -> _Upstream:
        environ = self._settings.environ
        timeout = self._settings.upstream_timeout or api.timeout or DEFAULT_TIMEOUT
        bases = Bases(self._server, api, environ)
        return _Upstream(bases, Credentials(self._server, api, bases, environ, self._client, timeout), timeout)

    def _route(self, operation: Operation) -> Route:
        route = self._routes.get(operation.name)
        if route is None or route.operation is not operation:
            route = self._plan(operation)
            if operation.name:
                self._routes[operation.name] = route
        return route

    def _plan(self, operation: Operation) -> Route:
        bases, credentials, timeout = self._apis[self._api_name(operation)]
        try:
            base = bases.of(operation)
        except ValueError:
            raise ToolError(f"The spec gives this tool no usable URL. The operator can set {bases.variable}.") from None
        builder = RequestBuilder(operation, credentials.keys, self._server.definitions)
        access, retries = credentials.of_server(operation), self._settings.upstream_retries
        return Route(operation, builder, base, credentials, access, self._client, timeout, retries)
