"""The ways in which a start, a request or a tool call fails."""

from collections.abc import Mapping

from .declarations import Json

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
RESOURCE_NOT_FOUND_2025 = -32002

# The codes of this server lie outside JSON-RPC's reserved range and repeat their HTTP status.
UNAUTHORIZED = 401
FORBIDDEN = 403
NOT_FOUND = 404
NOT_ALLOWED = 405
TOO_SLOW = 408
TOO_LARGE = 413
RATE_LIMITED = 429
UNAVAILABLE = 503

_STATUS = {METHOD_NOT_FOUND: 404, INTERNAL_ERROR: 200}


class InvalidToken(Exception):
    """The text is worded to follow "The bearer token ", and repeats nothing from the token."""


class SettingError(Exception):
    """The server cannot start. The message names the variable to change."""


class ToolError(Exception):
    """A call failed in a way that its caller can read and act on. It becomes an `isError` result."""


class RpcError(Exception):
    """A request is refused with a JSON-RPC error."""

    def __init__(self, code: int, message: str, data: Json = None, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(code, message, data, headers)
        self.code = code
        self.message = message
        self.data = data
        self.headers = headers or {}

    def __str__(self) -> str:
        return self.message

    @property
    def status(self) -> int:
        return self.code if 400 <= self.code < 600 else _STATUS.get(self.code, 400)

    def as_json(self) -> dict[str, Json]:
        return {"code": self.code, "message": self.message} | ({} if self.data is None else {"data": self.data})


def internal_error() -> RpcError:
    """For an exception that has been logged, since its text may hold anything."""
    caution = "If the request was to change something, it may have: check before repeating it."
    return RpcError(INTERNAL_ERROR, f"Internal error. The server's log has the details. {caution}")
