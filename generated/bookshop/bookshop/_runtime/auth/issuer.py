"""The issuer's signing keys, kept current through rotation and outages."""

import asyncio
import logging
import math
import re
import time
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import urlsplit

import jwt

from ..declarations import Json, JsonObject
from ..settings import Settings
from ..upstream.auth.oauth import json_object
from ..upstream.client import Client, RawReply, TransportError
from .config import secure_url

TIMEOUT = 5
_LARGEST_DOCUMENT = 1 << 20

log = logging.getLogger("mcp")

# By kind of key. All are asymmetric: with any other, the published key would be enough to sign.
_ALGORITHMS = {
    "RSA": ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    "P-256": ("ES256",),
    "P-384": ("ES384",),
    "P-521": ("ES512",),
    "Ed25519": ("EdDSA",),
    "Ed448": ("EdDSA",),
}
ALGORITHMS = tuple(dict.fromkeys(name for names in _ALGORITHMS.values() for name in names))
_SMALLEST_RSA_BITS = 2048

_GRACE_SECONDS = 3600
RETRY_SECONDS = 1
# Anyone can present an unknown key. That may cause three fetches at once, and then one in ten seconds.
_BURST, _SPACING_SECONDS = 3, 10


def cause_of(fault: TransportError) -> str:
    """Without the advice to change a variable that applies only to the API."""
    return re.sub(r" \(MCP_[^)]*\)", "", str(fault))


class Issuer:
    def __init__(self, url: str, settings: Settings) -> None:
        self.url = url
        # The API's private CA and client certificate are for the API alone.
        self.client = Client(
            replace(settings, max_reply=_LARGEST_DOCUMENT, upstream_ca=None, upstream_cert=None, upstream_key=None)
        )
        self._metadata: JsonObject = {}

    async def endpoint(self, name: str, *, afresh: bool = False) -> str:
        """The URL that the issuer's metadata has under `name`. Raises TransportError."""
        if afresh or not self._metadata:
            self._metadata = await self._discover()
        try:
            return secure_url(str(self._metadata.get(name)))
        except ValueError as error:
            raise TransportError(f"{name} in its metadata must be {error}") from None

    async def document(self, url: str) -> JsonObject:
        return _document(await self._get(url))

    async def _get(self, url: str) -> RawReply:
        return await self.client.fetch("GET", url, {"Accept": "application/json"}, None, TIMEOUT)

    async def _discover(self) -> JsonObject:
        causes = []
        for url in _metadata_urls(self.url):
            # Where the host itself fails, its other paths would only prolong the wait.
            response = await self._get(url)
            try:
                return self._checked(_document(response))
            except TransportError as fault:
                causes.append(f"at {url}, {fault}")
        raise TransportError("; ".join(causes))

    def _checked(self, metadata: JsonObject) -> JsonObject:
        # RFC 8414, 3.3.
        if (named := metadata.get("issuer")) != self.url:
            raise TransportError(
                f"the metadata names the issuer {named!r:.200}, which MCP_OAUTH_ISSUER must match exactly"
            )
        if "jwks_uri" not in metadata:
            raise TransportError("the metadata has no jwks_uri")
        return metadata


def _document(response: RawReply) -> JsonObject:
    if response.status != 200:
        raise TransportError(f"it answered {response.status}")
    return json_object(response.body)


def _metadata_urls(issuer: str) -> list[str]:
    """RFC 8414 puts the well-known part before the issuer's path, and OpenID Connect after it."""
    path = urlsplit(issuer).path.rstrip("/")
    origin = issuer.rstrip("/").removesuffix(path)
    urls = (
        f"{origin}/.well-known/oauth-authorization-server{path}",
        f"{origin}/.well-known/openid-configuration{path}",
        f"{origin}{path}/.well-known/openid-configuration",
    )
    return list(dict.fromkeys(urls))


class KeySet(NamedTuple):
    keys: tuple[jwt.PyJWK, ...] = ()
    expires: float = -math.inf

    def candidates(self, header: JsonObject) -> list[jwt.PyJWK]:
        if time.time() >= self.expires + _GRACE_SECONDS:
            return []
        kid = header.get("kid")
        return [key for key in self.keys if key.algorithm_name == header["alg"] and kid in (None, key.key_id)]


class Keys:
    def __init__(self, issuer: Issuer, ttl: float) -> None:
        self.current = KeySet()
        self.unreachable = False
        """The last fetch failed. `current` then serves for a while beyond its time."""
        self._issuer = issuer
        self._ttl = ttl
        self._fetch: asyncio.Task[None] | None = None
        self._next_retry = self._booked_until = -math.inf

    async def renew(self) -> None:
        """For when `current` has expired. During an outage no request waits for the next attempt."""
        self._begin()
        if not self.unreachable:
            await self._wait()

    async def look_again(self) -> None:
        """For a token that no key in `current` has signed."""
        now = time.monotonic()
        if self.unreachable:
            self._begin()
        elif not self._fetch and self._booked_until <= now + (_BURST - 1) * _SPACING_SECONDS:
            self._booked_until = max(self._booked_until, now) + _SPACING_SECONDS
            self._begin()
        await self._wait()

    def close(self) -> None:
        if self._fetch:
            self._fetch.cancel()

    def _begin(self) -> None:
        if not self._fetch and time.monotonic() >= self._next_retry:
            self._fetch = asyncio.create_task(self._load())

    async def _wait(self) -> None:
        if self._fetch:
            await asyncio.shield(self._fetch)

    async def _load(self) -> None:
        try:
            url = await self._issuer.endpoint("jwks_uri", afresh=time.time() >= self.current.expires)
            if not isinstance(entries := (await self._issuer.document(url)).get("keys"), list):
                raise TransportError(f"{url} is not a JWK set")
        except TransportError as fault:
            if not self.unreachable:
                log.error("The keys of MCP_OAUTH_ISSUER could not be fetched: %s", cause_of(fault))
            self.unreachable, self._next_retry = True, time.monotonic() + RETRY_SECONDS
        else:
            keys = tuple(key for entry in entries for key in _verifiers(entry))
            if not keys:
                log.error("MCP_OAUTH_ISSUER publishes no usable key for %s", ", ".join(ALGORITHMS))
            self.unreachable, self.current = False, KeySet(keys, time.time() + self._ttl)
        finally:
            self._fetch = None


def _verifiers(entry: Json) -> list[jwt.PyJWK]:
    """One for each algorithm that the key may sign with. RFC 7517, 5: a key that is not understood is passed over."""
    # An entry with "d" has published its private half.
    if isinstance(entry, dict) and entry.get("use", "sig") == "sig" and "d" not in entry:
        with suppress(jwt.PyJWTError):
            names = _ALGORITHMS.get(str(entry.get("crv") or entry.get("kty")), ())
            keys = [jwt.PyJWK(entry, name) for name in names if entry.get("alg", name) == name]
            return [key for key in keys if key.key_type != "RSA" or key.key.key_size >= _SMALLEST_RSA_BITS]
    return []
