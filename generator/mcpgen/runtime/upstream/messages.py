"""One HTTP exchange with an API, as plain values."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

from msgspec import Struct

from ..masking import Secrets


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
