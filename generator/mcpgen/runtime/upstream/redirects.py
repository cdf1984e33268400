"""Which redirects are followed, and with what."""

import asyncio
import ipaddress
import socket
from collections.abc import Collection, Sequence
from enum import IntEnum
from urllib.parse import urljoin

from ..declarations import ApiKey
from .auth.fields import without_keys
from .messages import Reply, UpstreamRequest, Url

STATUSES = frozenset({301, 302, 303, 307, 308})
MOST_HOPS = 10


class RedirectRefused(Exception):
    """The text is the reason."""


class AddressClass(IntEnum):
    PUBLIC = 0
    PRIVATE = 1
    LOOPBACK = 2
    LINK_LOCAL = 3


def target_of(reply: Reply) -> Url:
    try:
        return Url.parse(urljoin(reply.url, reply.headers["location"]))
    except (KeyError, ValueError):
        raise RedirectRefused("it names no HTTP URL") from None


def as_get(request: UpstreamRequest, target: Url, keys: Sequence[ApiKey], dropped: str | None) -> UpstreamRequest:
    """A GET of `target` on the same API, without the headers that describe a body and without `dropped`."""
    unwanted = ("content-", "if-", "digest", *([dropped.lower()] if dropped else []))
    headers = {name: value for name, value in request.headers.items() if not name.lower().startswith(unwanted)}
    return UpstreamRequest("GET", target.path, without_keys(target.query, keys), headers, rooted=True)


def address_class(address: str) -> AddressClass:
    ip = ipaddress.ip_address(address)
    ip = getattr(ip, "ipv4_mapped", None) or ip
    if ip.is_link_local:
        return AddressClass.LINK_LOCAL
    if ip.is_loopback or ip.is_unspecified:
        return AddressClass.LOOPBACK
    return AddressClass.PUBLIC if ip.is_global else AddressClass.PRIVATE


def leads_inward(api: Collection[str], target: Collection[str]) -> bool:
    """Given IP addresses. A name that only a proxy can resolve has none, and counts as public."""
    allowed = min(AddressClass.LOOPBACK, min(map(address_class, api), default=AddressClass.PUBLIC))
    return any(address_class(each) > allowed for each in target)


async def resolve(address: Url) -> list[str]:
    # libcurl takes every name under localhost for loopback, without asking DNS.
    host = "localhost" if address.host.rstrip(".").endswith(".localhost") else address.host
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, address.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return [str(entry[4][0]) for entry in found]


async def resolve_and_check(api: Url, target: Url) -> list[str]:
    """The addresses to which another origin is pinned, so that DNS cannot change its answer after the check."""
    if api.scheme == "https" and target.scheme == "http":
        raise RedirectRefused("it leaves TLS")
    ours, theirs = await asyncio.gather(resolve(api), resolve(target))
    if leads_inward(ours, theirs):
        raise RedirectRefused("it leads to a loopback, link-local or private address")
    listed = ",".join(f"[{each}]" if ":" in each else each for each in theirs)
    return [f"{target.host}:{target.port}:{listed}"] if theirs and ":" not in target.host else []
