"""One HTTP exchange with an API, as plain values."""

from collections.abc import Mapping

from msgspec import Struct

from ..masking import Secrets


def join_queries(first: str, second: str) -> str:
    return f"{first}&{second}" if first and second else first or second


class FreshKey(str):
    """An idempotency key that was made up for one request."""


class Request(Struct):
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
