"""Access tokens for an API, obtained with client credentials or a refresh token (RFC 6749) and renewed in time."""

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

_RENEW_AHEAD = 60


class TokenClient:
    def __init__(self, client: Client, id: str, secret: str, timeout: float) -> None:
        self._client = client
        self._timeout = timeout
        self._in_body = {"client_id": id, "client_secret": secret}
        self._basic = auth_fields(Basic("client"), f"{quote_plus(id)}:{quote_plus(secret)}")
        self._secret_in_body = not secret
        self.secrets = (Secret(secret), *self._basic.secrets[:1]) if secret else ()

    async def post(self, url: str, form: Mapping[str, str]) -> RawReply:
        """Empty fields are left out. Raises TransportError."""
        in_body = self._secret_in_body
        first = await self._post(url, form, in_body)
        if in_body or first.status not in (400, 401) or b"invalid_grant" in first.body:
            return first
        # Nothing says how this client authenticates. Every server must take Basic, and some take only the body.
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


def json_object(body: bytes) -> JsonObject:
    try:
        return msgspec.json.decode(body, type=dict)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise TransportError("its reply is not a JSON object") from None


def lifetime(grant: JsonObject, unstated: float) -> float:
    try:
        return float(grant["expires_in"]) or unstated
    except (KeyError, TypeError, ValueError):
        return unstated


def renewal_margin(seconds: float) -> float:
    """How long before its expiry a token with this lifetime is replaced."""
    return min(_RENEW_AHEAD, seconds / 4)


class TokenSource:
    def __init__(
        self, scheme: OAuth, bases: BaseUrls, environ: Mapping[str, str], client: Client, timeout: float
    ) -> None:
        def setting(suffix: str) -> str:
            return read_variable(environ, f"{scheme.variable}_{suffix}", str) or ""

        self._scheme = scheme
        self._client = client
        self._timeout = timeout
        id, secret, self._refresh = setting("CLIENT_ID"), setting("CLIENT_SECRET"), setting("REFRESH_TOKEN")
        if not self._refresh and not (id and secret):
            raise SettingError(f"{scheme.variable}_CLIENT_ID and {scheme.variable}_CLIENT_SECRET must be set together")
        scopes = setting("SCOPES").replace(",", " ").split() or (() if self._refresh else scheme.scopes)
        self._wishes = {"scope": " ".join(scopes), "audience": setting("AUDIENCE")}
        chosen = read_variable(environ, f"{scheme.variable}_TOKEN_URL", url)
        declared = (scheme.refresh_url if self._refresh else None) or scheme.token_url
        self._bases = bases
        self._url = chosen or (declared and self._in_this_environment(declared))
        self._discovery = "" if self._url else self._in_this_environment(scheme.discovery_url)
        self._token_client = TokenClient(client, id, secret, timeout)
        self._proof = read_variable(environ, scheme.variable, lambda token: auth_fields(scheme, token))
        self._renew_at = self._expires_at = math.inf
        self._renewal: asyncio.Task[AuthFields] | None = None
        self._given = (Secret(self._refresh), *self._token_client.secrets)
        self._issued = deque(self._proof.secrets if self._proof else (), maxlen=4)

    @property
    def secrets(self) -> tuple[Secret, ...]:
        return (*self._given, *self._issued)

    async def proof(self) -> AuthFields:
        if self._proof and time.monotonic() < self._renew_at:
            return self._proof
        if not self._renewal or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew())
        # A caller that gives up must not end the renewal: a rotated refresh token would be lost with it.
        return await asyncio.shield(self._renewal)

    def refused(self, proof: AuthFields) -> None:
        if self._proof and self._proof.headers["Authorization"] == proof.headers.get("Authorization"):
            self._proof = None

    def _in_this_environment(self, declared: str | None) -> str:
        """The spec's endpoint belongs to the spec's server. It moves with the API or is not used."""
        variable = f"{self._scheme.variable}_TOKEN_URL"
        override, home = self._bases.override, self._bases.declared
        try:
            endpoint = Url.parse(self._bases.resolve(declared) if declared else "")
        except ValueError:
            raise SettingError(f"{variable} must be set, as the spec gives no usable token URL") from None
        if not override or override == home or override.origin == endpoint.origin:
            return str(endpoint)
        if home and endpoint.origin == home.origin:
            inside = endpoint.path.startswith(f"{home.path}/")
            path = override.path + endpoint.path.removeprefix(home.path) if inside else endpoint.path
            return str(override._replace(path=path, query=endpoint.query))
        raise SettingError(
            f"{variable} must be set: {self._bases.variable} moves the API, and the spec's {endpoint} may belong to"
            " another environment"
        )

    async def _renew(self) -> AuthFields:
        started = time.monotonic()
        try:
            return self._accept(await self._request(), started)
        except TransportError as fault:
            if self._proof and time.monotonic() < self._expires_at:
                return self._proof
            cause = mask_text(self.secrets, str(fault)[:20_000], strict=True)[:500]
            variable = f"{self._scheme.variable}_{'REFRESH_TOKEN' if self._refresh else 'CLIENT_SECRET'}"
            raise ToolError(
                f"The API was not called, as the OAuth token endpoint gave no access token: {cause}."
                f" The operator can check {variable}, {self._scheme.variable}_CLIENT_ID and"
                f" {self._scheme.variable}_TOKEN_URL."
            ) from None

    async def _request(self) -> JsonObject:
        if not self._url:
            metadata = _document(await self._client.fetch("GET", self._discovery, {}, None, self._timeout))
            try:
                self._url = url(str(metadata.get("token_endpoint")))
            except ValueError:
                raise TransportError(f"{self._discovery} names no token_endpoint") from None
        grant = "refresh_token" if self._refresh else "client_credentials"
        form = {"grant_type": grant, "refresh_token": self._refresh, **self._wishes}
        return _document(await self._token_client.post(self._url, form))

    def _accept(self, grant: JsonObject, started: float) -> AuthFields:
        token = grant.get("access_token")
        if not isinstance(token, str) or not token or not token.isprintable():
            raise TransportError(f"its reply has no access_token ({grant.get('error', 'and no error')})")
        if self._refresh and isinstance(rotated := grant.get("refresh_token"), str) and rotated:
            self._refresh = rotated
            self._issued.append(Secret(rotated))
        seconds = lifetime(grant, math.inf)
        self._expires_at = started + seconds
        self._renew_at = self._expires_at - renewal_margin(seconds)
        self._proof = auth_fields(self._scheme, token)
        self._issued.extend(self._proof.secrets)
        return self._proof


def _document(response: RawReply) -> JsonObject:
    if response.status not in (200, 201):
        raise TransportError(f"it answered {response.status} {response.body.decode(errors='replace')}")
    return json_object(response.body)
