"""Tool results and the content blocks in them."""

from base64 import b64encode

import msgspec
from msgspec import UNSET, Raw, Struct, field

from .declarations import Json, JsonObject


class ToolResult(Struct, omit_defaults=True):
    """Encodes as MCP's CallToolResult."""

    content: list[JsonObject]
    structured: Json = field(default=UNSET, name="structuredContent")
    """Any JSON value, or `Raw` bytes of one with no leading space and no line break."""
    is_error: bool = field(default=False, name="isError")
    result_type: str | None = field(default=None, name="resultType")
    meta: JsonObject | Raw | None = field(default=None, name="_meta")


class Block(dict[str, Json]):
    """A content block. Its type tells it from data that a handler returns."""


def text(value: str) -> Block:
    return Block(type="text", text=value)


def image(data: bytes, mime_type: str) -> Block:
    return Block(type="image", data=b64encode(data).decode(), mimeType=mime_type)


def audio(data: bytes, mime_type: str) -> Block:
    return Block(type="audio", data=b64encode(data).decode(), mimeType=mime_type)


def link(uri: str, name: str) -> Block:
    return Block(type="resource_link", uri=uri, name=name)


def embedded(uri: str, data: str | bytes, mime_type: str | None = None) -> Block:
    return Block(type="resource", resource=resource_contents(uri, data, mime_type))


def resource_contents(uri: str, data: str | bytes, mime_type: str | None) -> JsonObject:
    body = {"text": data} if isinstance(data, str) else {"blob": b64encode(data).decode()}
    return {"uri": uri, **({"mimeType": mime_type} if mime_type else {}), **body}


def data_result(value: Json) -> ToolResult:
    return ToolResult([text(msgspec.json.encode(value).decode())], value)


def error_result(message: str) -> ToolResult:
    return ToolResult([text(message)], is_error=True)


def without_empty(**fields: Json) -> JsonObject:
    """The fields that have something to say."""
    return {name: value for name, value in fields.items() if value}
