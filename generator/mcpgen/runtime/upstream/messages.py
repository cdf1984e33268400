"""One HTTP exchange with an API, as plain values."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from msgspec import Struct

from ..masking import Secrets
from .encoding.styles import path_text, query_text

_PORTS = {"http": 80, "https": 443}


class Headers(Mapping[str, str]):
    """Names ignore case, and the values of a repeated header are joined with commas."""

    __slots__ = ("_head", "_lowered")

    def __init__(self, head: bytes) -> None:
        # A proxy's answer to CONNECT and any 1xx come before the reply's own status line.
        head = head[head.rfind(b"\nHTTP/") + 1 :]
        self._head = head
        self._lowered = head.lower()

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._lowered.find(_label(name)) >= 0

    def __getitem__(self, name: str) -> str:
        label = _label(name)
        values, end = [], 0
        while (start := self._lowered.find(label, end)) >= 0:
            end = self._lowered.find(b"\n", start + 1)
            values.append(self._head[start + len(label) : end].strip())
        if not values:
            raise KeyError(name)
        return b", ".join(values).decode(errors="replace")

    def __iter__(self) -> Iterator[str]:
        lines = self._lowered.decode(errors="replace").split("\n")[1:]
        return iter({line.partition(":")[0]: None for line in lines if ":" in line})

    def __len__(self) -> int:
        return sum(1 for _ in self)


@lru_cache(256)
def _label(name: str) -> bytes:
    return f"\n{name.lower()}:".encode()


def join_queries(first: str, second: str) -> str:
    return f"{first}&{second}" if first and second else first or second


def merge_headers(headers: Mapping[str, str], added: Mapping[str, str], cookie: str = "") -> dict[str, str]:
    """Add headers, replacing any of the same name, and put `cookie` before any other cookies."""
    merged = {**headers, **added}
    if len(set(map(str.lower, merged))) < len(merged):
        merged = dict({name.lower(): (name, value) for name, value in merged.items()}.values())
    if cookie:
        merged["Cookie"] = "; ".join(filter(None, (cookie, headers.get("Cookie"))))
    return merged


class GeneratedKey(str):
    """An idempotency key that was made up for one request."""


class UpstreamRequest(Struct):
    """Without base URL or credentials, which are added as it is sent."""

    method: str
    path: str
    """Percent-encoded, as is `query`."""
    query: str = ""
    headers: dict[str, str] = {}
    body: bytes | None = None
    rooted: bool = False
    """`path` starts at the API's origin, as a link's does, and not at its base URL."""

    def header(self, name: str) -> str | None:
        return next((value for key, value in self.headers.items() if key.lower() == name.lower()), None)

    def set_header(self, name: str, value: str) -> None:
        spelling = next((key for key in self.headers if key.lower() == name.lower()), name)
        self.headers[spelling] = value

    def add_query(self, text: str) -> None:
        self.query = join_queries(self.query, text)

    def add_cookie(self, text: str) -> None:
        self.headers["Cookie"] = f"{self.headers['Cookie']}; {text}" if "Cookie" in self.headers else text


class Reply(Struct):
    """An API's reply, decompressed and otherwise as it came."""

    status: int
    headers: Mapping[str, str]
    """Names ignore case."""
    body: bytes
    url: str
    """What answered, without credentials."""
    advice: str = ""
    """What to make of a status that is no success: the variable to set, or that a write may have gone through."""
    secrets: Secrets = ()
    """The credentials to mask in whatever of this reply goes to a client."""


class Url(NamedTuple):
    """A URL, with its origin in the one spelling by which origins are compared."""

    scheme: str
    host: str
    port: int
    origin: str
    path: str
    query: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Drops user information and fragment. Raises ValueError for anything but an HTTP URL."""
        parts = urlsplit(text)
        if parts.scheme not in _PORTS or not (host := parts.hostname) or set(host) & set("\\ %"):
            raise ValueError("an HTTP URL")
        port = parts.port or _PORTS[parts.scheme]
        authority = (f"[{host}]" if ":" in host else host) + ("" if port == _PORTS[parts.scheme] else f":{port}")
        origin = f"{parts.scheme}://{authority}"
        return cls(parts.scheme, host, port, origin, path_text(parts.path), query_text(parts.query))

    @classmethod
    def base(cls, text: str) -> Self:
        address = cls.parse(text)
        return address._replace(path=address.path.rstrip("/"))

    def __str__(self) -> str:
        return self.origin + self.path + (self.query and f"?{self.query}")

    def url(self, request: UpstreamRequest, extra_query: str = "") -> str:
        if request.rooted:
            url, query = self.origin + request.path, request.query
        else:
            url, query = self.origin + self.path + request.path, join_queries(self.query, request.query)
        return f"{url}?{join_queries(query, extra_query)}" if query or extra_query else url
