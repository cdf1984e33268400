"""Where an API's requests go."""

from collections.abc import Mapping
from urllib.parse import urljoin, urlsplit

from ..declarations import Api, Operation, Server
from ..errors import SettingError
from ..settings import read_variable, url
from .messages import Url
from .variables import URL, in_effect, is_absolute, needs_url, preferred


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
