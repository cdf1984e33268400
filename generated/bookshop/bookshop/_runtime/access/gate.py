"""Decides whether an HTTP request may come in from where it does."""

from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import urlsplit

from ..errors import FORBIDDEN, RpcError, SettingError
from ..settings import SHORTEST_SECRET, Settings
from .options import is_loopback

# A DNS name and a port.
_LONGEST_AUTHORITY = 260
_MOST_HOPS = 32

OPEN_UP = "set MCP_BEARER_TOKENS or MCP_OAUTH_ISSUER, or MCP_ALLOW_ANONYMOUS=true to serve anyone"
STRONGER_TOKENS = (
    f"give MCP_BEARER_TOKENS random tokens of {SHORTEST_SECRET} characters or more, as `openssl rand -hex 32` prints"
)


def serves_others(settings: Settings) -> bool:
    return bool(settings.bearer_tokens or settings.oauth_issuer or settings.allow_anonymous)


def has_guessable_token(settings: Settings) -> bool:
    return any(len(token) < SHORTEST_SECRET for token in settings.bearer_tokens or ())


def check_host(host: str, settings: Settings) -> None:
    """Raises SettingError where it is not safe to listen on `host`."""
    if is_loopback(host):
        return
    if not serves_others(settings):
        raise SettingError(f"--host {host} would serve other machines with no authentication: {OPEN_UP}")
    if has_guessable_token(settings) and not settings.allow_anonymous:
        raise SettingError(f"--host {host} would let other machines guess a short token: {STRONGER_TOKENS}")


def _names_loopback(authority: bytes) -> bool:
    return len(authority) <= _LONGEST_AUTHORITY and _parses_as_loopback(authority)


@lru_cache(256)
def _parses_as_loopback(authority: bytes) -> bool:
    try:
        return (
            b"@" not in authority
            and b"," not in authority
            and is_loopback(urlsplit(f"//{authority.decode()}").hostname or "")
        )
    except ValueError:
        return False


class Gate:
    def __init__(self, settings: Settings) -> None:
        self._local_only = not serves_others(settings)
        self._origins = {origin.encode() for origin in settings.allowed_origins or ()}

    def check_source(self, peer: str | None, headers: Mapping[bytes, bytes]) -> None:
        """`peer` is None on a Unix socket."""
        origin = headers.get(b"origin")
        if (
            origin is not None
            and origin.lower() not in self._origins
            and not _names_loopback(origin.partition(b"://")[2])
        ):
            raise RpcError(FORBIDDEN, "This Origin is not allowed (MCP_ALLOWED_ORIGINS).")
        if self._local_only and not _from_this_machine(peer, headers):
            raise RpcError(FORBIDDEN, f"With no authentication this server answers only its own machine: {OPEN_UP}.")

    def check_media_type(self, headers: Mapping[bytes, bytes]) -> None:
        """Of a POST. A browser sends a page's JSON only after a preflight, but its text or form data unasked."""
        if b"origin" in headers and not headers.get(b"content-type", b"").lower().startswith(b"application/json"):
            raise RpcError(FORBIDDEN, "A request with an Origin must have the Content-Type application/json.")


def _from_this_machine(peer: str | None, headers: Mapping[bytes, bytes]) -> bool:
    # A loopback Host defeats DNS rebinding. A proxy on this machine is a loopback peer, but says whom it speaks for.
    if not _names_loopback(headers.get(b"host", b"")) or (peer is not None and not is_loopback(peer)):
        return False
    forwarded = headers.get(b"x-forwarded-for") or headers.get(b"x-real-ip")
    if forwarded is None:
        return b"forwarded" not in headers
    return all(_names_loopback(hop) or hop == b"::1" for hop in map(bytes.strip, forwarded.split(b",", _MOST_HOPS)))
