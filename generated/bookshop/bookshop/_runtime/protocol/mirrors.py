"""Headers that repeat part of the body, so that a proxy can route on them. Each must equal what it repeats."""

import re
from base64 import b64decode
from collections.abc import Mapping, Sequence
from decimal import Decimal

from ..declarations import Json, JsonObject
from ..errors import HEADER_MISMATCH, RpcError

_NAME_KEYS = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}
_VISIBLE = re.compile(rb"[\t\x20-\x7e]*")
_WHOLE_NUMBER = re.compile(r"(-?[0-9]{1,20})(?:\.0+)?")


def check_standard_headers(headers: Mapping[bytes, bytes], version: str, method: str, params: JsonObject) -> None:
    if (sent := headers.get(b"mcp-protocol-version")) is None or sent.strip() != version.encode():
        raise _mismatch("MCP-Protocol-Version", sent, "the version in params._meta")
    if (sent := headers.get(b"mcp-method")) is None or sent.strip() != method.encode():
        raise _mismatch("Mcp-Method", sent, "the method")
    # A name that is no string is the params' fault, and is refused as such later.
    if (key := _NAME_KEYS.get(method)) and isinstance(name := params.get(key), str):
        sent = headers.get(b"mcp-name")
        if sent is None or _decoded("Mcp-Name", sent) != name:
            raise _mismatch("Mcp-Name", sent, f"params.{key}")


def check_param_header(headers: Mapping[bytes, bytes], suffix: str, path: Sequence[str], arguments: Json) -> None:
    value = arguments
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    name = f"Mcp-Param-{suffix}"
    if (sent := headers.get(name.lower().encode())) is None:
        # A value that no header can spell is left to validation, which names the argument.
        agrees = not isinstance(value, str | int | float)
    else:
        agrees = _spells(_decoded(name, sent), value)
    if not agrees:
        raise _mismatch(name, sent, f"the argument {'.'.join(path)}")


def _spells(text: str, value: Json) -> bool:
    if isinstance(value, bool):
        return text == ("true" if value else "false")
    if isinstance(value, int | float):
        match = _WHOLE_NUMBER.fullmatch(text)
        return match is not None and int(match[1]) == (value if isinstance(value, int) else Decimal(repr(value)))
    return bool(text == value)


def _decoded(name: str, sent: bytes) -> str:
    sent = sent.strip(b" \t")
    if not _VISIBLE.fullmatch(sent):
        raise RpcError(HEADER_MISMATCH, f"The {name} header must be visible ASCII; send other text as =?base64?...?=")
    if not (sent.startswith(b"=?base64?") and sent.endswith(b"?=") and len(sent) > 10):
        return sent.decode()
    try:
        return b64decode(sent[9:-2], validate=True).decode()
    except ValueError:
        raise RpcError(HEADER_MISMATCH, f"The {name} header is not valid base64 of UTF-8") from None


def _mismatch(name: str, sent: bytes | None, subject: str) -> RpcError:
    fault = "is missing; it must repeat" if sent is None else "does not match"
    return RpcError(HEADER_MISMATCH, f"The {name} header {fault} {subject}")
