"""Reads the settings of inbound access, which only a server on HTTP looks at."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from ipaddress import ip_address
from typing import TypeVar
from urllib.parse import urlsplit

from ..declarations import Server
from ..errors import SettingError
from ..settings import Settings, read_variable, url
from ..upstream.variables import for_api, in_effect

T = TypeVar("T")

# RFC 6749, 3.3. It keeps quotes and line breaks out of a challenge.
SCOPE = re.compile(r"[!#-\[\]-~]+")


@lru_cache(256)
def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def secure_url(text: str) -> str:
    parts = urlsplit(url(text))
    if parts.scheme != "https" and not is_loopback(parts.hostname or ""):
        raise ValueError("an https:// URL, unless its host is loopback")
    return text


def identifier(text: str) -> str:
    """Of an issuer (RFC 8414, 2) or a resource (RFC 9728, 1.2)."""
    if "@" in urlsplit(secure_url(text)).netloc or re.search(r'[^!-~]|[?#"\\]', text):
        raise ValueError("an ASCII URL with no user, password, query or fragment")
    return text


def scope_list(text: str) -> tuple[str, ...]:
    if not all(map(SCOPE.fullmatch, scopes := text.replace(",", " ").split())):
        raise ValueError("OAuth scopes, separated by spaces")
    return tuple(scopes)


def parse_setting(settings: Settings, field: str, parse: Callable[[str], T]) -> T | None:
    """A setting that was kept as text."""
    variable = dict(settings.table())[field].variable
    return read_variable({variable: getattr(settings, field) or ""}, variable, parse)


def by_api(variable: str, server: Server, environ: Mapping[str, str]) -> dict[str, str]:
    """The name under which `variable` is set, for each API that has it.

    A misspelt name would leave an API to the server's own credentials, and one value must not reach several APIs.
    """
    known = [for_api(variable, api) for api in server.apis]
    for name in variables_set(variable, environ):
        if name == variable and len(known) > 1:
            raise SettingError(f"{variable} would apply to every API; set {' or '.join(known)} instead")
        if name not in (variable, *known) or not known:
            raise SettingError(f"{name} names none of this server's APIs ({', '.join(known) or 'it has none'})")
    names = {api.name: in_effect(variable, api, environ) for api in server.apis}
    return {api: name for api, name in names.items() if environ.get(name, "").strip()}


def variables_set(prefix: str | tuple[str, ...], environ: Mapping[str, str]) -> list[str]:
    return sorted(name for name, value in environ.items() if name.startswith(prefix) and value.strip())
