"""Where an API's requests go."""

from collections.abc import Mapping
from typing import NamedTuple, Self
from urllib.parse import urljoin, urlsplit

from ..declarations import Api, Operation, Server
from ..errors import SettingError
from ..settings import read_variable, url
from .encoding.styles import path_text, query_text
from .messages import UpstreamRequest, join_queries
from .variables import URL, in_effect, is_absolute, needs_url, preferred

_PORTS = {"http": 80, "https": 443}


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


class BaseUrls:
    """An API's base URLs: the operator's, which replaces all others, or the spec's."""

    def __init__(self, server: Server, api: Api, environ: Mapping[str, str]) -> None:
        self.variable = preferred(URL, server, api)
        self.override = read_variable(environ, in_effect(URL, api, environ), _operator_base)
        try:
            self.declared = Url.base(api.base_url) if is_absolute(api.base_url) else None
        except ValueError:
            self.declared = None
        self.main = self.override or self.declared
        if not self.main and (is_absolute(api.base_url) or needs_url(server, api)):
            given = f'only "{api.base_url}"' if api.base_url else "none"
            raise SettingError(f"{self.variable} must be set to the API's base URL, as the spec gives {given}")

    def of(self, operation: Operation) -> Url:
        if self.main and (self.override or not operation.base_url):
            return self.main
        return Url.base(self.resolve(operation.base_url or ""))

    def resolve(self, reference: str) -> str:
        return urljoin(f"{self.main.origin}{self.main.path}/", reference) if self.main else reference


def _operator_base(text: str) -> Url:
    if "@" in urlsplit(url(text)).netloc or "?" in text or "#" in text:
        raise ValueError("a URL with no user, password, query or fragment; credentials go in MCP_AUTH_ variables")
    return Url.base(text)
