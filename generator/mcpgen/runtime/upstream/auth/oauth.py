"""Obtains and renews an API's access tokens, with the client credentials or refresh token grant (RFC 6749)."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Mapping
from urllib.parse import quote_plus, urlencode

import msgspec

from ...declarations import Basic, JsonObject, OAuth
from ...errors import SettingError, ToolError
from ...masking import Secret, mask_text
from ...settings import read_variable, url
from ..base_urls import BaseUrls
from ..client import Client, RawReply, TransportError
from ..messages import Url
from .fields import AuthFields, auth_fields

_MAX_RENEWAL_MARGIN = 60


class TokenSource:
    """The access token for one OAuth scheme, cached and renewed before it expires."""

    def __init__(
        self, scheme: OAuth, base_urls: BaseUrls, environ: Mapping[str, str], client: Client, timeout: float
    ) -> None:
        def setting(suffix: str) -> str:
            return read_variable(environ, f"{scheme.variable}_{suffix}", str) or ""

        self._scheme = scheme
        self._client = client
        self._timeout = timeout
        id, secret, self._refresh_token = setting("CLIENT_ID"), setting("CLIENT_SECRET"), setting("REFRESH_TOKEN")
        if not self._refresh_token and not (id and secret):
            raise SettingError(f"{scheme.variable}_CLIENT_ID and {scheme.variable}_CLIENT_SECRET must be set together")
        scopes = setting("SCOPES").replace(",", " ").split() or (() if self._refresh_token else scheme.scopes)
        self._parameters = {"scope": " ".join(scopes), "audience": setting("AUDIENCE")}
        configured = read_variable(environ, f"{scheme.variable}_TOKEN_URL", url)
        declared = (scheme.refresh_url if self._refresh_token else None) or scheme.token_url
        self._base_urls = base_urls
        self._url = configured or (declared and self._resolve_endpoint(declared))
        self._discovery = "" if self._url else self._resolve_endpoint(scheme.discovery_url)
        self._token_client = TokenClient(client, id, secret, timeout)
        self._fields = read_variable(environ, scheme.variable, lambda token: auth_fields(scheme, token))
        self._renew_at = self._expires_at = math.inf
        self._renewal: asyncio.Task[AuthFields] | None = None
        self._configured = (Secret(self._refresh_token), *self._token_client.secrets)
        self._issued = deque(self._fields.secrets if self._fields else (), maxlen=4)

    @property
    def secrets(self) -> tuple[Secret, ...]:
        return (*self._configured, *self._issued)

    async def fields(self) -> AuthFields:
        """Return the Authorization header, renewing the token if it is due. Concurrent calls share one renewal."""
        if self._fields and time.monotonic() < self._renew_at:
            return self._fields
        if not self._renewal or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew())
        # A cancelled caller must not cancel the renewal: a rotated refresh token would be lost with it.
        return await asyncio.shield(self._renewal)

    def invalidate(self, fields: AuthFields) -> None:
        """Discard the cached token if it is the one in `fields`, which the API rejected."""
        if self._fields and self._fields.headers["Authorization"] == fields.headers.get("Authorization"):
            self._fields = None

    def _resolve_endpoint(self, declared: str | None) -> str:
        """Resolve an OAuth endpoint from the spec, moving it along with the API if the base URL is overridden.

        Raises SettingError if it cannot be moved, since it may belong to another environment.
        """
        variable = f"{self._scheme.variable}_TOKEN_URL"
        override, declared_base = self._base_urls.override, self._base_urls.declared
        try:
            endpoint = Url.parse(self._base_urls.resolve(declared) if declared else "")
        except ValueError:
            raise SettingError(f"{variable} must be set, as the spec gives no usable token URL") from None
        if not override or override == declared_base or override.origin == endpoint.origin:
            return str(endpoint)
        if declared_base and endpoint.origin == declared_base.origin:
            inside = endpoint.path.startswith(f"{declared_base.path}/")
            path = override.path + endpoint.path.removeprefix(declared_base.path) if inside else endpoint.path
            return str(override._replace(path=path, query=endpoint.query))
        raise SettingError(
            f"{variable} must be set: {self._base_urls.variable} moves the API, and the spec's {endpoint} may belong to"
            " another environment"
        )

    async def _renew(self) -> AuthFields:
        """Obtain a new token, or keep an unexpired one if that fails. Raises ToolError if there is neither."""
        started = time.monotonic()
        try:
            return self._store_token(await self._request_token(), started)
        except TransportError as error:
            if self._fields and time.monotonic() < self._expires_at:
                return self._fields
            cause = mask_text(self.secrets, str(error)[:20_000], strict=True)[:500]
            variable = f"{self._scheme.variable}_{'REFRESH_TOKEN' if self._refresh_token else 'CLIENT_SECRET'}"
            raise ToolError(
                f"The API was not called, as the OAuth token endpoint gave no access token: {cause}."
                f" The operator can check {variable}, {self._scheme.variable}_CLIENT_ID and"
                f" {self._scheme.variable}_TOKEN_URL."
            ) from None

    async def _request_token(self) -> JsonObject:
        if not self._url:
            metadata = _parse_response(await self._client.fetch("GET", self._discovery, {}, None, self._timeout))
            try:
                self._url = url(str(metadata.get("token_endpoint")))
            except ValueError:
                raise TransportError(f"{self._discovery} names no token_endpoint") from None
        grant = "refresh_token" if self._refresh_token else "client_credentials"
        form = {"grant_type": grant, "refresh_token": self._refresh_token, **self._parameters}
        return _parse_response(await self._token_client.post(self._url, form))

    def _store_token(self, grant: JsonObject, started: float) -> AuthFields:
        token = grant.get("access_token")
        if not isinstance(token, str) or not token or not token.isprintable():
            raise TransportError(f"its reply has no access_token ({grant.get('error', 'and no error')})")
        if self._refresh_token and isinstance(rotated := grant.get("refresh_token"), str) and rotated:
            self._refresh_token = rotated
            self._issued.append(Secret(rotated))
        seconds = token_lifetime(grant, math.inf)
        self._expires_at = started + seconds
        self._renew_at = self._expires_at - renewal_margin(seconds)
        self._fields = auth_fields(self._scheme, token)
        self._issued.extend(self._fields.secrets)
        return self._fields


class TokenClient:
    """An OAuth client that authenticates to a token endpoint with HTTP Basic or in the request body."""

    def __init__(self, client: Client, id: str, secret: str, timeout: float) -> None:
        self._client = client
        self._timeout = timeout
        self._in_body = {"client_id": id, "client_secret": secret}
        self._basic = auth_fields(Basic("client"), f"{quote_plus(id)}:{quote_plus(secret)}")
        self._secret_in_body = not secret
        self.secrets = (Secret(secret), *self._basic.secrets[:1]) if secret else ()

    async def post(self, url: str, form: Mapping[str, str]) -> RawReply:
        """Post a form to a token endpoint, leaving out empty fields. Raises TransportError."""
        in_body = self._secret_in_body
        first = await self._post(url, form, in_body)
        if in_body or first.status not in (400, 401) or b"invalid_grant" in first.body:
            return first
        # Nothing says how this client authenticates. Every server must accept Basic, but some accept only the body.
        second = await self._post(url, form, secret_in_body=True)
        self._secret_in_body = second.status == 200
        return first if second.status != 200 and b"invalid_client" in second.body else second

    async def _post(self, url: str, form: Mapping[str, str], secret_in_body: bool) -> RawReply:
        headers = {"Accept": "application/json", "Content-Type": "application/x-www-form-urlencoded"}
        if secret_in_body:
            form = {**form, **self._in_body}
        else:
            headers |= self._basic.headers
        body = urlencode({name: value for name, value in form.items() if value}).encode()
        return await self._client.fetch("POST", url, headers, body, self._timeout)


def parse_json_object(body: bytes) -> JsonObject:
    """Decode a response body as a JSON object. Raises TransportError if it is not one."""
    try:
        return msgspec.json.decode(body, type=dict)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise TransportError("its reply is not a JSON object") from None


def token_lifetime(grant: JsonObject, default: float) -> float:
    """Return a token response's `expires_in` in seconds, or `default` if it is missing, zero or invalid."""
    try:
        return float(grant["expires_in"]) or default
    except (KeyError, TypeError, ValueError):
        return default


def renewal_margin(seconds: float) -> float:
    """Return how many seconds before its expiry a token with this lifetime is renewed."""
    return min(_MAX_RENEWAL_MARGIN, seconds / 4)


def _parse_response(response: RawReply) -> JsonObject:
    if response.status not in (200, 201):
        raise TransportError(f"it answered {response.status} {response.body.decode(errors='replace')}")
    return parse_json_object(response.body)
