"""Verifies JWT access tokens: signature, issuer, audience, expiry and token type."""

import time
from functools import partial
from urllib.parse import quote

import jwt
import msgspec
from msgspec import Struct

from ..caller import Caller
from ..declarations import Json, JsonObject, Server
from ..errors import UNAVAILABLE, InvalidToken, RpcError
from ..lru import LruCache
from ..settings import Settings
from .config import parse_setting
from .issuer import ALGORITHMS, RETRY_SECONDS, Issuer, KeyCache, KeySet
from .protected_resource import ProtectedResource
from .scopes import declared_scopes, expand_scopes, parse_hierarchy

_ACCESS_TYPES = ("at+jwt", "application/at+jwt")
_GENERIC_TYPES = ("jwt", "application/jwt", "jose")

# For an issuer whose clock is ahead. Expiry gets no such allowance.
_SKEW_SECONDS = 10
_EXPIRED = "has expired"
_REASONS: dict[type[jwt.PyJWTError], str] = {
    jwt.ExpiredSignatureError: _EXPIRED,
    jwt.ImmatureSignatureError: "is not valid yet",
    jwt.InvalidAudienceError: "is for another audience than this server (MCP_PUBLIC_URL or MCP_OAUTH_AUDIENCE)",
    jwt.InvalidIssuerError: "is from another issuer (MCP_OAUTH_ISSUER)",
    jwt.MissingRequiredClaimError: "lacks one of the claims iss, aud and exp",
}


class JwtVerifier:
    """A verifier of one issuer's JWT access tokens, with a cache of those that passed."""

    def __init__(self, resource: ProtectedResource, server: Server, settings: Settings) -> None:
        self.issuer = Issuer(resource.issuer, settings)
        self._keys = KeyCache(self.issuer, settings.oauth_keys_ttl)
        # Clients that parse the URL add a slash to a bare host, and others take it off.
        self._audiences = settings.oauth_audience or (bare := resource.url.rstrip("/"), f"{bare}/")
        rules = partial(parse_hierarchy, declared_scopes(server))
        self._includes = parse_setting(settings, "oauth_scope_hierarchy", rules) or {}
        self._verified = LruCache[bytes, tuple[Caller, float, KeySet]]()

    def cached_caller(self, token: bytes) -> Caller | None:
        """Return the cached caller for a token, unless the token or the keys have expired or been replaced."""
        if entry := self._verified.get(token):
            caller, until, keys = entry
            if keys is self._keys.current and time.time() < until:
                return caller
        return None

    async def verify(self, token: bytes) -> Caller:
        """Verify a JWT and return its caller.

        Raises InvalidToken, or RpcError if the issuer's keys cannot be fetched.
        """
        try:
            header = jwt.get_unverified_header(token)
        except jwt.PyJWTError:
            raise InvalidToken("is not valid") from None
        if header.get("alg") not in ALGORITHMS:
            raise InvalidToken(f"is not signed with one of {', '.join(ALGORITHMS)}")
        claims = _validate_claims(header, await self._verify_with_refresh(token, header))
        if not time.time() < claims.exp:
            raise InvalidToken(_EXPIRED)
        caller = Caller(
            claims.account(self.issuer.url), expand_scopes(claims.scopes, self._includes), expires=claims.exp
        )
        keys = self._keys.current
        self._verified.put(token, (caller, min(claims.exp, keys.expires), keys))
        return caller

    async def close(self) -> None:
        self._keys.close()
        await self.issuer.client.close()

    async def _verify_with_refresh(self, token: bytes, header: JsonObject) -> JsonObject:
        """Return a token's verified payload, fetching the keys if they have expired or none matches."""
        keys = self._keys
        before = keys.current
        if time.time() >= before.expires:
            await keys.refresh_expired()
        if (payload := self._decode(token, header)) is None and keys.current is before:
            await keys.refresh_for_unknown_key()
            payload = self._decode(token, header)
        if payload is not None:
            return payload
        # A 401 would have the client throw away a token that may be good.
        if keys.unreachable and not keys.current.candidates(header):
            message = "The token cannot be checked now, as the authorization server's keys could not be fetched."
            raise RpcError(UNAVAILABLE, f"{message} The log has the cause.", None, {"retry-after": str(RETRY_SECONDS)})
        raise InvalidToken("is not signed with a key of the issuer")

    def _decode(self, token: bytes, header: JsonObject) -> JsonObject | None:
        """Check the signature and the registered claims. Returns None if no cached key verifies the token."""
        for key in self._keys.current.candidates(header):
            try:
                return jwt.decode(
                    token,
                    key,
                    issuer=self.issuer.url,
                    audience=self._audiences,
                    leeway=_SKEW_SECONDS,
                    options={"require": ["iss", "aud", "exp"], "verify_iat": False},
                )
            except jwt.InvalidSignatureError:
                continue
            except jwt.PyJWTError as error:
                raise InvalidToken(_REASONS.get(type(error), "is not valid")) from None
        return None


class _Claims(Struct, frozen=True):
    """The JWT claims that the server reads."""

    exp: float
    sub: str = ""
    client_id: str = ""
    azp: str = ""
    scope: str | list[str] | None = None
    scp: str | list[str] | None = None
    cnf: Json = None

    # Claims that identify other types of token.
    typ: str = "Bearer"
    token_use: str = "access"
    at_hash: Json = None
    c_hash: Json = None
    events: Json = None
    nonce: Json = None

    @property
    def scopes(self) -> list[str]:
        claims = filter(None, (self.scope, self.scp))
        return [scope for claim in claims for scope in (claim.split() if isinstance(claim, str) else claim)]

    def account(self, issuer: str) -> str:
        """Return the caller's account name. A client's own token has the client as `sub` (RFC 9068, 2.2)."""
        client = self.client_id or self.azp
        kind = "client" if self.sub in ("", client) else "user"
        return f"{kind}:{quote(self.sub or client, safe='@|:', errors='surrogatepass')}@{issuer}"


def _validate_claims(header: JsonObject, payload: JsonObject) -> _Claims:
    """Parse a verified payload. Raises InvalidToken unless it is a bearer access token with a subject or client."""
    try:
        claims = msgspec.convert(payload, _Claims)
    except msgspec.ValidationError:
        raise InvalidToken("has a claim of the wrong type") from None
    kind = str(header.get("typ", "jwt")).lower()
    if kind not in _ACCESS_TYPES and (kind not in _GENERIC_TYPES or _is_other_token_type(claims)):
        raise InvalidToken("is not an access token")
    # RFC 9449, 7.2: taken as a bearer token, it would lose the protection that its issuer meant it to have.
    if claims.cnf:
        raise InvalidToken("is bound to a key (DPoP or mutual TLS), which this server does not check")
    if not (claims.sub or claims.client_id or claims.azp):
        raise InvalidToken("names no subject or client")
    return claims


def _is_other_token_type(claims: _Claims) -> bool:
    """Return whether the claims are those of an ID, refresh or logout token."""
    if claims.typ.lower() in ("id", "refresh", "offline", "logout") or claims.token_use in ("id", "refresh"):
        return True
    # Some issuers copy the nonce into access tokens, but those have scopes.
    return bool(claims.at_hash or claims.c_hash or claims.events or (claims.nonce and not claims.scopes))
