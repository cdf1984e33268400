"""This server as an OAuth protected resource (RFC 9728): what it tells clients about getting a token."""

from typing import Self
from urllib.parse import unquote, urlsplit

from msgspec import Struct
from starlette.responses import JSONResponse
from starlette.routing import Route

from ..declarations import JsonObject, Server
from ..errors import SettingError
from ..settings import Settings
from .config import identifier, parse_setting, scope_list
from .scopes import declared_scopes

_WELL_KNOWN = "/.well-known/oauth-protected-resource"
_ENDPOINT = "/mcp"


class ProtectedResource(Struct, frozen=True):
    name: str
    url: str
    issuer: str
    scopes: tuple[str, ...]
    """Those that a client asks for at first."""

    @classmethod
    def read(cls, server: Server, settings: Settings) -> Self:
        issuer = parse_setting(settings, "oauth_issuer", identifier)
        url = parse_setting(settings, "public_url", identifier)
        if not issuer or not url:
            raise SettingError(
                "MCP_PUBLIC_URL must be set with MCP_OAUTH_ISSUER: the URL that clients call, such as"
                " https://mcp.example.com/mcp, which tokens must have as their audience"
            )
        # A client does not see the tools that its token lacks scopes for, so it would never ask for more.
        scopes = parse_setting(settings, "oauth_scopes", scope_list) or declared_scopes(server)
        return cls(server.title or server.name, url, issuer, scopes)

    @property
    def metadata_url(self) -> str:
        """Under the same prefix as the endpoint, for a mounted app cannot answer at its host's root."""
        url = self.url.rstrip("/")
        path = _ENDPOINT if self._path.endswith(_ENDPOINT) else self._path
        return url.removesuffix(path) + _WELL_KNOWN + path

    def routes(self) -> list[Route]:
        metadata: JsonObject = {
            "resource": self.url,
            "authorization_servers": [self.issuer],
            "bearer_methods_supported": ["header"],
            "resource_name": self.name,
        }
        if self.scopes:
            metadata["scopes_supported"] = self.scopes

        async def answer(_request: object) -> JSONResponse:
            return JSONResponse(metadata)

        return [Route(_WELL_KNOWN + path, answer) for path in dict.fromkeys(("", _ENDPOINT, unquote(self._path)))]

    @property
    def _path(self) -> str:
        return urlsplit(self.url).path.rstrip("/")
