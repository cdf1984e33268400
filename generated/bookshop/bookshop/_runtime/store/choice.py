"""Selects the store that MCP_STORE names."""

from pathlib import Path

from platformdirs import user_state_path

from ..errors import SettingError
from ..settings import Settings
from .base import Store
from .sqlite import SqliteStore

_VALKEY_SCHEMES = {"redis": "redis", "rediss": "rediss", "valkey": "redis", "valkeys": "rediss"}


def open_store(server_name: str, settings: Settings) -> Store:
    """Create the configured store, without any disk or network access. Raises SettingError."""
    if settings.store is None:
        if settings.state_keys:
            # Replicas that share keys but no store could not tell that a confirmation was already used.
            raise SettingError("MCP_STATE_KEYS needs MCP_STORE, a store that every process with these keys shares")
        return SqliteStore(user_state_path("mcp-servers", appauthor=False) / f"{server_name}.sqlite3")
    scheme, _, rest = settings.store.partition("://")
    if scheme == "sqlite" and rest.startswith("/") and rest[1:]:
        return SqliteStore(Path(rest[1:]).expanduser().absolute())
    if scheme in _VALKEY_SCHEMES:
        return _open_valkey(f"{_VALKEY_SCHEMES[scheme]}://{rest}", server_name)
    raise SettingError("MCP_STORE must be sqlite:///PATH, or a URL that starts with redis://, rediss:// or valkey://")


def _open_valkey(url: str, server_name: str) -> Store:
    try:
        from .valkey import ValkeyStore
    except ModuleNotFoundError:
        raise SettingError("MCP_STORE names Valkey, which needs the package redis: install the extra valkey") from None
    return ValkeyStore(url, server_name)
