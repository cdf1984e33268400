"""Replies as Python values, for handlers, polls and resources, and Python values as results."""

import msgspec

from ..caller import Caller
from ..content import ToolResult, resource_contents, text
from ..declarations import Json, JsonObject, Operation, Tool
from ..errors import ToolError
from ..settings import Settings
from ..upstream.messages import Reply
from .budget import Recourse, binary_result, json_result, text_result
from .documents import Document, encode
from .media import Binary, Payload, Text, media_type_of, payload_of, sendable
from .pages import Pager
from .replies import Page
from .shaping import picked
from .status import raise_for_status, unshown


async def page_value(pager: Pager, operation: Operation, page: Page, caller: Caller) -> Json:
    """Give JSON as Python values, text as str, other bodies as bytes and no body as None, with `pick` applied.

    A later page that fails raises like the first, since a value has no place to say that it is incomplete.
    """
    try:
        gathered = await pager.gather_all(operation, caller, page)
        value = None if gathered.payload is None else _value(picked(operation, gathered.payload))
    except ToolError as error:
        raise ToolError(unshown(operation, page.reply, str(error))) from None
    except (msgspec.ValidationError, RecursionError):
        cause = "Its reply nests too deeply or has too large a number to be read."
        raise ToolError(unshown(operation, page.reply, cause)) from None
    if gathered.failure:
        raise gathered.failure
    return value


def _value(payload: Payload) -> Json:
    if isinstance(payload, Document):
        return msgspec.json.decode(payload.data)
    return payload.text if isinstance(payload, Text) else payload.data


def value_result(value: Json, settings: Settings, tool: Tool | None = None) -> ToolResult:
    """The reverse of `page_value`, within the budget. Raises TypeError for a value that is not JSON."""
    recourse = Recourse(wrote=tool is not None and not tool.hints.read_only)
    if value is None:
        return ToolResult([text("Done, with no content.")])
    if isinstance(value, str):
        return text_result(Text(sendable(value)), settings.result_budget, recourse, ())
    if isinstance(value, bytes):
        try:
            return binary_result(Binary(value, "application/octet-stream", "result:///data"), settings, ())
        except ToolError as error:
            return ToolResult([text(f"The call itself succeeded: do not repeat it. {error}")])
    return json_result(Document(encode(value)), settings.result_budget, recourse, ())


def resource_contents_of(uri: str, reply: Reply, mime_type: str | None) -> JsonObject:
    """One entry of a `resources/read` result, never cut. Raises UpstreamError where the API refused."""
    raise_for_status(reply, reads=True)
    payload = payload_of(reply, expect_json=False)
    data = "" if payload is None else payload.data if isinstance(payload, Binary) else payload.text
    return resource_contents(uri, data, mime_type or media_type_of(reply) or None)
