"""An OAuth client at a token endpoint (RFC 6749)."""

from collections.abc import Mapping
from urllib.parse import quote_plus, urlencode

import msgspec

from ..declarations import Basic, JsonObject
from ..masking import Secret
from .client import Client, Fault, Response
from .proofs import present

_RENEW_AHEAD = 60


class TokenClient:
    def __init__(self, client: Client, id: str, secret: str, timeout: float) -> None:
        self._client = client
        self._timeout = timeout
        self._in_body = {"client_id": id, "client_secret": secret}
        self._basic = present(Basic("client"), f"{quote_plus(id)}:{quote_plus(secret)}")
        self._secret_in_body = not secret
        self.secrets = (Secret(secret), *self._basic.secrets[:1]) if secret else ()

    async def post(self, url: str, form: Mapping[str, str]) -> Response:
        """Empty fields are left out. Raises Fault."""
        in_body = self._secret_in_body
        first = await self._post(url, form, in_body)
        if in_body or first.status not in (400, 401) or b"invalid_grant" in first.body:
            return first
        # Nothing says how this client authenticates. Every server must take Basic, and some take only the body.
        second = await self._post(url, form, secret_in_body=True)
        self._secret_in_body = second.status == 200
        return first if second.status != 200 and b"invalid_client" in second.body else second

    async def _post(self, url: str, form: Mapping[str, str], secret_in_body: bool) -> Response:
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
        raise Fault("its reply is not a JSON object") from None


def lifetime(grant: JsonObject, unstated: float) -> float:
    try:
        return float(grant["expires_in"]) or unstated
    except (KeyError, TypeError, ValueError):
        return unstated


def renewal_margin(seconds: float) -> float:
    """How long before its expiry a token with this lifetime is replaced."""
    return min(_RENEW_AHEAD, seconds / 4)
