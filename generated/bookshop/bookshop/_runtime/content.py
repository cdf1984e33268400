"""Tool results and the content blocks in them."""

from base64 import b64encode

import msgspec
from msgspec import UNSET, Raw, Struct, field

from .declarations import Json, JsonObject


class ToolResult(Struct, omit_defaults=True):
    """The result of a tool call, which encodes as MCP's CallToolResult."""

    content: list[JsonObject]
    structured: Json = field(default=UNSET, name="structuredContent")
    """Any JSON value, or `Raw` bytes of one with no leading space and no line break."""
    is_error: bool = field(default=False, name="isError")
    result_type: str | None = field(default=None, name="resultType")
    meta: JsonObject | Raw | None = field(default=None, name="_meta")


class Block(dict[str, Json]):
    """A content block. The subclass distinguishes it from plain data that a handler returns."""


def text(value: str) -> Block:
    """Return a text block."""
    return Block(type="text", text=value)


def image(data: bytes, mime_type: str) -> Block:
    """Return an image block."""
    return Block(type="image", data=b64encode(data).decode(), mimeType=mime_type)


def audio(data: bytes, mime_type: str) -> Block:
    """Return an audio block."""
    return Block(type="audio", data=b64encode(data).decode(), mimeType=mime_type)


def link(uri: str, name: str) -> Block:
    """Return a resource link block."""
    return Block(type="resource_link", uri=uri, name=name)


def embedded(uri: str, data: str | bytes, mime_type: str | None = None) -> Block:
    """Return an embedded resource block."""
    return Block(type="resource", resource=resource_contents(uri, data, mime_type))


def resource_contents(uri: str, data: str | bytes, mime_type: str | None) -> JsonObject:
    """Return a resource's contents, as text for str and as a base64 blob for bytes."""
    body = {"text": data} if isinstance(data, str) else {"blob": b64encode(data).decode()}
    return {"uri": uri, **({"mimeType": mime_type} if mime_type else {}), **body}


def data_result(value: Json) -> ToolResult:
    """Return a result with `value` as both text and structured content."""
    return ToolResult([text(msgspec.json.encode(value).decode())], value)


def error_result(message: str) -> ToolResult:
    """Return an `isError` result with a message."""
    return ToolResult([text(message)], is_error=True)


def without_empty(**fields: Json) -> JsonObject:
    """Return the fields whose values are truthy."""
    return {name: value for name, value in fields.items() if value}
