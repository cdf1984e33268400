"""Identifies the account that a server acts as at its APIs."""

from ..settings import Settings
from ..upstream.variables import CALLER_HEADER, HEADERS
from ..vault import digest

_PREFIXES = ("MCP_AUTH_", HEADERS, "MCP_UPSTREAM_CERT", CALLER_HEADER, "MCP_EXCHANGE_")


def credential_variables(settings: Settings) -> dict[str, str]:
    """Return the variables that decide as whom a process calls its APIs."""
    return {name: value for name, value in settings.environ.items() if name.startswith(_PREFIXES)}


def account_digest(settings: Settings) -> str:
    """Return a digest of those variables, which is only ever stored sealed.

    An OAuth client is the same account whatever its secret. A new key cannot be told from another account's.
    """
    variables = {name: value.strip() for name, value in credential_variables(settings).items() if value.strip()}
    secrets = {name.removesuffix("ID") + "SECRET" for name in variables if name.endswith("_CLIENT_ID")}
    return digest({name: value for name, value in variables.items() if name not in secrets})[:32]
