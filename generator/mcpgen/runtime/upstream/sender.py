"""The APIs behind a server: builds each request and sends it."""

import asyncio
import random
import re
import time
from collections.abc import Awaitable, Callable
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import NamedTuple, Protocol, TypeAlias
from urllib.parse import urljoin

from msgspec import Struct, structs

from ..caller import LOCAL, Caller, Credential, MissingCredential, SubjectToken, UpstreamAuth
from ..declarations import Api, JsonObject, Operation, Server
from ..errors import ToolError
from ..masking import MASK, Secret, Secrets, mask_text
from ..settings import Settings
from . import redirects
from .auth.credentials import CallCredentials, Credentials
from .auth.fields import AuthFields
from .base_urls import BaseUrls
from .client import Client, CustomClient, HttpClient, RawReply, TransportError
from .display import display
from .encoding.builder import RequestBuilder
from .messages import Reply, UpstreamRequest, Url, merge_headers
from .redirects import as_get

_BUSY = frozenset({429, 502, 503, 504})
_SIGN_IN_PATH = re.compile(r"/(log-?in|sign[-_]?in|sso|authorize)(\.\w+|/)?$", re.IGNORECASE)
_FIRST_BACKOFF = 0.1
_LONGEST_PAUSE = 3
_UNCERTAIN = "The write may have been carried out. Read the current state to find out before doing anything else."

DEFAULT_TIMEOUT = 30

Send: TypeAlias = Callable[[Operation, UpstreamRequest, Caller], Awaitable[Reply]]
"""Sends an operation's request on behalf of a caller."""


class Route(Struct, frozen=True):
    """All that an operation's calls have in common."""

    operation: Operation
    builder: RequestBuilder
    base: Url
    credentials: Credentials
    access: CallCredentials
    client: Client | CustomClient
    cross_origin_client: Client
    timeout: float
    retries: int


class UpstreamCall:
    __slots__ = ("_access", "_deadline", "_own", "_request", "_retries", "_route", "_sent")

    def __init__(self, route: Route, request: UpstreamRequest, credential: str | None) -> None:
        self._route = route
        self._request = request
        self._access = route.access if credential is None else route.credentials.of_caller(route.operation, credential)
        self._own = () if credential is None else self._access.fixed.secrets
        self._deadline = time.monotonic() + route.timeout
        self._retries = 0
        self._sent = False

    async def run(self) -> Reply:
        access, renewed = self._access, False
        while True:
            try:
                proof = await self._renewable_proof() if access.tokens else access.fixed
                reply = await self._exchange(self._request, proof)
                if reply.status < 300:
                    return reply
                if reply.status in redirects.STATUSES:
                    reply = await self._redirected(reply, proof)
            except TransportError as fault:
                self._sent |= fault.sent
                if fault.transient and await self._pause(None):
                    continue
                raise self._failure(fault) from None
            self._sent |= reply.status >= 500
            if reply.status == 401 and access.tokens and not renewed and not reply.advice:
                renewed = True
                for each in access.tokens:
                    each.refused(proof)
            elif reply.status not in _BUSY or not await self._pause(reply.headers.get("retry-after")):
                reply.advice = reply.advice or self._advice(reply.status)
                return reply

    @property
    def _reads(self) -> bool:
        # A link or a Location is fetched with GET, also for an operation that writes.
        return self._route.operation.hints.read_only or self._request.rooted

    @property
    def _secrets(self) -> Secrets:
        return self._route.credentials.secrets() + self._own

    async def _renewable_proof(self) -> AuthFields:
        try:
            async with asyncio.timeout(self._deadline - time.monotonic()):
                return await self._access.proof()
        except TimeoutError:
            raise TransportError(
                "it timed out waiting for an OAuth token (MCP_UPSTREAM_TIMEOUT sets the limit)"
            ) from None

    async def _exchange(self, request: UpstreamRequest, proof: AuthFields) -> Reply:
        route = self._route
        url = route.base.url(request)
        response = await route.client.fetch(
            request.method,
            route.base.url(request, proof.query) if proof.query else url,
            merge_headers(request.headers, proof.headers, proof.cookie),
            request.body,
            self._deadline - time.monotonic(),
        )
        return self._reply(response, url)

    def _reply(self, response: RawReply, url: str) -> Reply:
        return Reply(response.status, response.headers, response.body, url, "", self._own)

    async def _redirected(self, reply: Reply, proof: AuthFields) -> Reply:
        """A redirect that is not followed is the reply, and its advice says why."""
        request, written, left = self._request, None, False
        try:
            for _ in range(redirects.MOST_HOPS):
                target = redirects.target_of(reply)
                left = left or target.origin != self._route.base.origin
                if reply.status == 303 and not self._reads:
                    written = written or reply
                request = self._next(request, reply.status, target, writing=not self._reads and not written)
                reply = await (self._abroad(request, target) if left else self._exchange(request, proof))
                if reply.status not in redirects.STATUSES:
                    break
            else:
                raise redirects.RedirectRefused(f"it is the last of more than {redirects.MOST_HOPS}")
        except redirects.RedirectRefused as reason:
            reply.advice = f"The redirect to {reply.headers.get('location', 'nowhere')} was not followed: {reason}."
            reply.advice += "" if self._reads or reply.status in (307, 308) else f" {_UNCERTAIN}"
        except TransportError:
            if not written:
                raise
        self._refuse_sign_in(reply, after_write=written is not None)
        if written and reply.status >= 300:
            written.advice = "The API has taken the write. Its result, at the Location, could not be read."
            return written
        return reply

    def _refuse_sign_in(self, last: Reply, *, after_write: bool) -> None:
        """Raise ToolError if redirects ended at a sign-in page or a refusal, which is how some APIs say 401."""
        target = last.headers.get("location", "") if last.status in redirects.STATUSES else last.url
        is_page = last.status >= 300 or "html" in last.headers.get("content-type", "")
        if is_page and _SIGN_IN_PATH.search(target.partition("?")[0]):
            cause = "a sign-in page"
        elif after_write and last.status in (401, 403, 407):
            cause = f"a location that answered {last.status}"
        else:
            return
        outcome = "" if self._reads else f" {_UNCERTAIN}"
        raise ToolError(f"The API redirected the call to {cause}.{outcome} {self._access.advice}".rstrip())

    def _next(self, request: UpstreamRequest, status: int, target: Url, *, writing: bool) -> UpstreamRequest:
        """RFC 9110, 15.4: 303 points to a result, and only 307 and 308 promise that a write was not carried out."""
        if writing and status not in (307, 308):
            raise redirects.RedirectRefused("a write is not sent again")
        moved = redirects.as_get(
            request, target, self._route.credentials.keys, self._route.operation.idempotency_header
        )
        if status == 303 and request.method != "HEAD":
            return moved
        if writing and target.origin != self._route.base.origin:
            raise redirects.RedirectRefused("a write is not sent to another origin, and nothing was carried out here")
        return structs.replace(request, path=moved.path, query=moved.query, rooted=True)

    async def _abroad(self, request: UpstreamRequest, target: Url) -> Reply:
        """Outside the API's origin, such as a download from a file store. No credential or argument goes along."""
        if request.method not in ("GET", "HEAD") or request.body:
            raise redirects.RedirectRefused("a request's body is not sent to another origin")
        try:
            async with asyncio.timeout(self._deadline - time.monotonic()):
                pinned = await redirects.resolve_and_check(self._route.base, target)
        except TimeoutError:
            raise redirects.RedirectRefused("DNS did not answer within MCP_UPSTREAM_TIMEOUT") from None
        headers = {name: text for name in ("Accept", "Range") if (text := request.header(name))}
        remaining = self._deadline - time.monotonic()
        # An API may copy the request's query, key included, into the Location.
        url = target.origin + mask_text(self._secrets, str(target).removeprefix(target.origin), replacement=MASK)
        response = await self._route.cross_origin_client.fetch(request.method, url, headers, None, remaining, pinned)
        reply = self._reply(response, url)
        if reply.status in (401, 403):
            reply.advice = (
                f"The API redirected to {target.origin}, and credentials follow no redirect to another origin."
                " If the API has moved, the operator can set MCP_UPSTREAM_URL."
            )
        return reply

    async def _pause(self, retry_after: str | None) -> bool:
        """Waits for another attempt, or says that there is none."""
        key = self._route.operation.idempotency_header
        if self._retries >= self._route.retries or not (self._reads or (key and self._request.header(key))):
            return False
        backoff = min(_FIRST_BACKOFF * 2**self._retries, _LONGEST_PAUSE) * random.uniform(0.5, 1)
        seconds = max(backoff, retry_seconds(retry_after))
        if seconds > min(_LONGEST_PAUSE, (self._deadline - time.monotonic()) / 2):
            return False
        self._retries += 1
        await asyncio.sleep(seconds)
        return True

    def _advice(self, status: int) -> str:
        if self._sent and not self._reads and status >= 400:
            return _UNCERTAIN
        return self._access.advice if status in (401, 403) else ""

    def _failure(self, fault: TransportError) -> ToolError:
        cause = mask_text(self._secrets, str(fault))
        attempts = f" after {self._retries + 1} attempts" if self._retries else ""
        origin = self._route.base.origin
        if not self._reads and 200 <= fault.status < 300:
            return ToolError(
                f"The API accepted the write with status {fault.status}, so do not repeat it, but {cause}."
            )
        outcome = "" if self._reads else f" {_UNCERTAIN}" if self._sent else " Nothing was sent."
        return ToolError(f"The call to the API at {origin} failed{attempts}: {cause}.{outcome}")


def retry_seconds(retry_after: str | None) -> float:
    if not retry_after:
        return 0
    try:
        date = parsedate_tz(retry_after)
        return mktime_tz(date) - time.time() if date else float(retry_after)
    except (ValueError, OverflowError):
        return 0


class TokenExchanger(Protocol):
    """Gives the token with which an API is called for the holder of a `subject` token."""

    async def token(self, api: str, subject: str) -> str: ...

    def cached_token(self, api: str, subject: str) -> str | None: ...

    def invalidate(self, api: str, subject: str) -> None: ...


class _Upstream(NamedTuple):
    bases: BaseUrls
    credentials: Credentials
    timeout: float


class Upstreams:
    """Raises SettingError for a variable that is wrong, and opens nothing until the first call."""

    def __init__(self, server: Server, settings: Settings, client: HttpClient | None = None) -> None:
        self._server = server
        self._settings = settings
        self._client = Client(settings)
        self._api_client = CustomClient(client, settings) if client else self._client
        self._apis = {api.name: self._upstream(api) for api in server.apis}
        credentials = [each.credentials for each in self._apis.values()]
        self._renewing = [each for each in credentials if each.renews]
        self._fixed_secrets = tuple(secret for each in credentials if not each.renews for secret in each.secrets())
        self._routes: dict[str, Route] = {}
        self.exchange: TokenExchanger | None = None
        self.targets = tuple(str(each.bases.main or "") for each in self._apis.values())

    def prepare(self, operation: Operation, arguments: JsonObject) -> UpstreamRequest:
        return self.builder(operation).build(arguments)

    def base_url(self, operation: Operation) -> Url:
        return self._route(operation).base

    def builder(self, operation: Operation) -> RequestBuilder:
        return self._route(operation).builder

    def describer(self, operation: Operation, caller: Caller = LOCAL) -> Callable[[UpstreamRequest], str]:
        """Give the function that displays an operation's requests for a person, with credentials masked."""
        route = self._route(operation)
        return partial(display, base=route.base, masked=route.access.masked(), secrets=self.secrets(caller))

    def describe(self, operation: Operation, request: UpstreamRequest) -> str:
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
                isinstance(standing, SubjectToken)
                and self.exchange
                and (token := self.exchange.cached_token(api, standing.text))
            ):
                secrets += (Secret(token, "Bearer"),)
        return secrets

    async def send(self, operation: Operation, request: UpstreamRequest, caller: Caller) -> Reply:
        """The reply, whatever its status. Raises ToolError where there is none."""
        if caller.upstream and (standing := caller.upstream.get(api := self._api_name(operation))):
            reply = await self._send_as(standing, api, self._route(operation), request)
        else:
            reply = await UpstreamCall(self._route(operation), request, None).run()
        reply.secrets = (*reply.secrets, *self.secrets(caller))
        return reply

    def follow(self, operation: Operation, request: UpstreamRequest, url: str) -> UpstreamRequest:
        """A link in the reply to `request`, as a GET."""
        route = self._route(operation)
        try:
            target = Url.parse(urljoin(route.base.url(request), url))
        except ValueError:
            raise ToolError("The API gave a link that is not an HTTP URL.") from None
        if target.origin != route.base.origin:
            raise ToolError(f"The API's link to {target.origin} was not followed, as it leaves {route.base.origin}.")
        return as_get(request, target, route.credentials.keys, operation.idempotency_header)

    async def close(self) -> None:
        await self._client.close()

    async def _send_as(self, standing: UpstreamAuth, api: str, route: Route, request: UpstreamRequest) -> Reply:
        """Whatever fails here, the server's own credentials do not stand in."""
        if isinstance(standing, Credential):
            return await UpstreamCall(route, request, standing.text).run()
        if isinstance(standing, MissingCredential):
            raise ToolError(f"The API was not called, as {standing.reason}.")
        # A task may run in another process than the one that took it.
        if not self.exchange:
            raise ToolError("The API was not called, as this process is not set up to exchange tokens.")
        reply = await UpstreamCall(route, request, await self.exchange.token(api, standing.text)).run()
        if reply.status == 401:
            self.exchange.invalidate(api, standing.text)
        return reply

    def _api_name(self, operation: Operation) -> str:
        return operation.api or self._server.apis[0].name

    def _upstream(self, api: Api) -> _Upstream:
        environ = self._settings.environ
        timeout = self._settings.upstream_timeout or api.timeout or DEFAULT_TIMEOUT
        bases = BaseUrls(self._server, api, environ)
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
        return Route(operation, builder, base, credentials, access, self._api_client, self._client, timeout, retries)
