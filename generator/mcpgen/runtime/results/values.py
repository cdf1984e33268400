"""Replies as Python values, for handlers, polls and resources, and Python values as results."""

from base64 import b64decode
from collections.abc import Sequence

import msgspec
from msgspec import UNSET, Raw

from ..caller import Caller
from ..content import ToolResult, resource_contents, text
from ..declarations import Json, JsonObject, Operation
from ..errors import ToolError
from ..json_codec import decode_for_handler, encode
from ..masking import Secrets, holds_secret, mask_value
from ..offload import compute, leave_loop
from ..settings import Settings
from .budget import Recourse, binary_result, json_result, noted, text_result
from .documents import LARGE, LARGE_TO_PARSE, Document
from .media import Binary, Payload, Text, sendable, size_of
from .pages import Pager
from .replies import Page
from .shaping import masked, picked
from .status import cause_of, unshown


async def whole_payload(pager: Pager, operation: Operation, page: Page, caller: Caller) -> Payload | None:
    """Gather a reply's pages and apply `pick`, for a handler or a resource.

    A later page that fails raises like the first, since a value has no place to say that it is incomplete.
    """
    try:
        gathered = await pager.gather_all(operation, caller, page)
        payload = gathered.payload and await compute(picked, operation, gathered.payload)
    except Exception as error:
        raise ToolError(unshown(operation, page.reply, cause_of(error))) from None
    if gathered.failure:
        raise gathered.failure
    return payload


def raw_value(payload: Payload | None) -> Raw | str | bytes | None:
    """Give JSON still encoded, for the journal to keep as it is, text as str and other bodies as bytes."""
    if isinstance(payload, Document):
        return Raw(payload.data)
    return payload.text if isinstance(payload, Text) else payload.data if payload else None


async def handler_value(json: Raw) -> Json:
    """Decode JSON for a handler."""
    return await compute(_decode, json)


def _decode(json: Raw) -> Json:
    if len(json) > LARGE_TO_PARSE:
        leave_loop()
    try:
        return decode_for_handler(json)
    except (msgspec.ValidationError, RecursionError):
        raise ToolError("The API's reply nests too deeply or has too large a number to be read.") from None


def as_payload(value: Json) -> Payload:
    """Encode what a handler returned. Raises TypeError for a value that is not JSON."""
    if isinstance(value, str):
        return Text(sendable(value))
    if isinstance(value, bytes):
        return Binary(value, "application/octet-stream", "result:///data")
    return Document(encode(value))


def handler_result(payload: Payload, settings: Settings, secrets: Secrets, wrote: bool) -> ToolResult:
    """Make a result of the value that a handler returned: masked, and within the budget."""
    if size_of(payload) > LARGE:
        leave_loop()
    try:
        payload, notes = masked(secrets, payload)
        if isinstance(payload, Binary):
            return binary_result(payload, settings, ())
    except ToolError as error:
        return ToolResult([text(f"The call itself succeeded: do not repeat it. {error}")])
    if isinstance(payload, Text):
        return noted(text_result(payload, settings.result_budget, Recourse(wrote=wrote), ()), notes)
    return noted(json_result(payload, settings.result_budget, Recourse(wrote=wrote), ()), notes)


def masked_result(result: ToolResult, secrets: Secrets) -> ToolResult:
    """Copy a result that a handler built itself, with its secrets masked and its structured content encoded."""
    content, structured = [masked_block(block, secrets) for block in result.content], result.structured
    if structured is not UNSET:
        payload, _ = masked(secrets, Document(encode(structured)))
        structured = Raw(payload.data) if isinstance(payload, Document) else UNSET
    return msgspec.structs.replace(result, content=content, structured=structured)


def masked_block(block: JsonObject, secrets: Secrets) -> JsonObject:
    """Mask the text of a content block. One whose bytes hold a secret is withheld, as they cannot be altered."""
    encoded = secrets and (block.get("data") or block.get("resource", {}).get("blob"))
    if encoded and len(encoded) > LARGE:
        leave_loop()
    if encoded and holds_secret(secrets, b64decode(encoded)):
        return text("A file is withheld: it holds a credential.")
    return mask_value(secrets, block)


def resource_contents_of(
    uri: str, payload: Payload, mime_type: str | None, settings: Settings, secrets: Secrets, notes: Sequence[str]
) -> list[JsonObject]:
    """Make the contents of a `resources/read` result: masked, within the budget, and followed by any note."""
    if size_of(payload) > LARGE:
        leave_loop()
    payload, masking = masked(secrets, payload)
    notes = [*notes, *masking]
    if isinstance(payload, Binary):
        binary_result(payload, settings, ())
        return [resource_contents(uri, payload.data, mime_type)]
    if isinstance(payload, Text):
        result = text_result(payload, settings.result_budget, Recourse(), notes)
    else:
        result = json_result(payload, settings.result_budget, Recourse(), notes)
    first, *others = (block["text"] for block in result.content)
    return [
        resource_contents(uri, first, mime_type),
        *(resource_contents(f"{uri}#note", each, "text/plain") for each in others),
    ]
