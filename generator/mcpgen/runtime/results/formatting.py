"""Replies as Python values, for handlers, polls and resources, and Python values as results."""

import re
from base64 import b64decode
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING

import msgspec
from msgspec import UNSET, Raw

from .. import content
from ..content import ToolResult, resource_contents, text
from ..declarations import Json, JsonObject, Operation
from ..errors import ToolError
from ..json_codec import decode, decode_for_handler, encode
from ..masking import REDACTED, Secrets, holds_secret, mask, mask_text, mask_value
from ..offload import compute, leave_loop
from ..settings import Settings
from ..upstream.messages import Reply
from .payload import (
    LARGE,
    LARGE_TO_PARSE,
    Binary,
    Document,
    Payload,
    Text,
    compact,
    exceeds_client_limits,
    first_byte,
    items_of,
    members_of,
    parse_document,
    size_of,
    without_surrogates,
)
from .reply import MergedPages, cause_of, describe_empty_reply, describe_unusable_reply, status_notes
from .selection import SELECT
from .truncation import Omission, TruncationHints, truncate_document, truncate_text, truncation_notice

if TYPE_CHECKING:
    from .expressions import Selection

_NEXT_PAGE = "next page, repeat the call with {"
_FIRST_SKIP = re.compile(r"(?:^| \| )skip\(")

MAX_KEYS = 40
MAX_OUTLINE = 1500
MAX_NOTHING = 1 << 16
MASKED = f"{REDACTED} stands for a credential that the server hid. Do not write it back."


def json_result(document: Document, budget: int, recourse: TruncationHints, notes: Sequence[str]) -> ToolResult:
    """`notes` tell of the pages beyond this one, so a repeatable call holds them back until all of it was seen."""
    notes = _without_skip(notes, recourse.selection)
    if len(document.data) > budget:
        document = Document(compact(document.data))
    if len(document.data) > budget:
        document, notes = truncate_document(document, budget, recourse, notes)
    if trait := exceeds_client_limits(document.data):
        notes = [f"This JSON comes as text only: it {trait}, which clients refuse.", *notes]
        return with_notes(ToolResult([content.text(document.text)]), notes)
    return with_notes(ToolResult([{"type": "text", "text": document.text}], Raw(document.data)), notes)


def text_result(payload: Text, budget: int, recourse: TruncationHints, notes: Sequence[str]) -> ToolResult:
    head, notes = truncate_text(payload.text, budget), _without_skip(notes, recourse.selection)
    if len(head) < len(payload.text):
        notes = [truncation_notice([Omission((), "characters", len(head), len(payload.text))], budget, recourse)]
    flaws = [f"The API's reply {payload.flaw}, so it comes as text."] if payload.flaw else []
    return with_notes(ToolResult([content.text(head)]), [*flaws, *notes])


def binary_result(payload: Binary, settings: Settings, notes: Sequence[str]) -> ToolResult:
    data, media_type = payload.data, payload.media_type
    if len(data) > settings.max_binary:
        raise ToolError(
            f"The reply is {len(data):,} bytes of {media_type}, and a result holds at most {settings.max_binary:,} "
            "(MCP_MAX_BINARY)."
        )
    if media_type.startswith("image/"):
        block = content.image(data, media_type)
    elif media_type.startswith("audio/"):
        block = content.audio(data, media_type)
    else:
        block = content.embedded(payload.url, data, media_type)
    return with_notes(ToolResult([block]), notes)


def with_notes(result: ToolResult, notes: Sequence[str]) -> ToolResult:
    if notes:
        result.content.append(content.text("\n".join(notes)))
    return result


def _without_skip(notes: Sequence[str], selection: str | None) -> Sequence[str]:
    """Make the note on the next page undo the selection that skipped to the rest of this one."""
    if not (selection and (skip := _FIRST_SKIP.search(selection))):
        return notes
    reset = encode({SELECT: selection[: skip.start()]}).decode()
    return [note.replace(_NEXT_PAGE, f"{_NEXT_PAGE}{reset[1:-1]},", 1) for note in notes]


def apply_pick(operation: Operation, payload: Payload) -> Payload:
    """A reply that `pick` cannot narrow is withheld, as it may hold what `pick` is there to drop."""
    if not operation.pick:
        return payload
    if not isinstance(payload, Document):
        flaw = (isinstance(payload, Text) and payload.flaw) or "is not JSON"
        raise ToolError(f"The reply is withheld: this tool shows only some of its fields, and it {flaw}.")
    from .expressions import ExpressionError, search

    try:
        return Document(search(operation.pick, payload.data))
    except ExpressionError as error:
        raise ToolError(f"The reply is withheld: this tool's `pick` expression failed, as {error}.") from None


def mask_payload(secrets: Secrets, payload: Payload) -> tuple[Payload, list[str]]:
    """Mask the credentials in a payload, with a note if it held any. Raises ToolError for bytes that hold one."""
    if isinstance(payload, Binary):
        if holds_secret(secrets, payload.data):
            raise ToolError(
                f"Its {len(payload.data):,} bytes of {payload.media_type} are withheld: they hold a credential."
            )
        return Binary(payload.data, payload.media_type, mask_text(secrets, payload.url)), []
    if isinstance(payload, Text):
        text = mask_text(secrets, payload.text)
        return (payload, []) if text is payload.text else (Text(text, payload.flaw), [MASKED])
    if (data := mask(secrets, payload.data)) is payload.data:
        return payload, []
    try:
        return parse_document(data), [MASKED]
    except ValueError:
        return Text(data.decode(errors="replace"), "holds a credential outside a string"), [MASKED]


def apply_selection(selection: "Selection", payload: Payload, repeatable: bool) -> tuple[Payload, list[str]]:
    """What is selected, and any note. A call that cannot be repeated gets its whole reply where the selection fails."""
    from .expressions import ExpressionError

    if not isinstance(payload, Document):
        return _selected_text(selection, payload)
    try:
        data = selection.search(payload.data)
    except ExpressionError as error:
        problem = f"{SELECT} failed: {error}."
        if repeatable:
            raise ToolError(f"{problem} The reply is {_outline(payload.data)}.") from None
    else:
        if len(data) > MAX_NOTHING or not _is_nothing(decode(data)):
            return Document(data), []
        problem = f"{SELECT} matched nothing."
        if repeatable:
            return Document(data), [f"{problem} The reply is {_outline(payload.data)}."]
    return payload, [f"{problem} The call itself succeeded, and this is its whole reply: do not repeat it."]


def _selected_text(selection: "Selection", payload: Text | Binary) -> tuple[Payload, list[str]]:
    from .expressions import ExpressionError

    try:
        if isinstance(payload, Text) and first_byte(data := selection.search(encode(payload.text))) == b'"':
            return Text(decode(data)), []
    except ExpressionError:
        pass
    return payload, [f"{SELECT} was not applied, as the reply is not JSON."]


def _is_nothing(value: Json) -> bool:
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        elif value is not None:
            return False
    return True


def _outline(data: bytes) -> str:
    """The keys of a value, written like `{total, items: [{id, name}]}`, to as many levels as stay short."""
    outlines = (_keys(data, depth) or "a single value" for depth in (3, 2, 1))
    return next((each for each in outlines if len(each) <= MAX_OUTLINE), None) or _keys(data, 1)[:MAX_OUTLINE]


def _keys(value: bytes | Raw, depth: int) -> str:
    if first_byte(value) == b"[":
        items = items_of(value)
        record = _keys(items[0], depth) if items and first_byte(items[0]) == b"{" else "…"
        return f"[{record}]" if items else "[]"
    if first_byte(value) != b"{":
        return ""
    if not depth:
        return "{…}"
    members = members_of(value)
    inner = {key: _keys(member, depth - 1) for key, member in islice(members.items(), MAX_KEYS)}
    keys = [f"{key}: {keys}" if keys else key for key, keys in inner.items()]
    return "{" + ", ".join([*keys, "…"] if len(members) > MAX_KEYS else keys) + "}"


def format_reply(
    settings: Settings, operation: Operation, reply: Reply, pages: MergedPages, selection: "Selection | None"
) -> ToolResult:
    """Make a client's result of a successful reply: pick, mask, select, and fit the budget."""
    secrets = reply.secrets
    paging = pages.notes and mask_value(secrets, pages.notes)
    if pages.payload is None:
        return with_notes(ToolResult([text(describe_empty_reply(operation, reply))]), paging)
    if size_of(pages.payload) > LARGE:
        leave_loop()
    reads = operation.hints.read_only or pages.repeatable
    expression = selection.expression if selection else None
    recourse = TruncationHints(
        reads, not reads, expression, pages.cursor, pages.page and mask_value(secrets, pages.page)
    )
    # Masked first, as a selection or truncation could take a secret apart.
    payload, notes = mask_payload(secrets, apply_pick(operation, pages.payload))
    if selection:
        payload, remarks = apply_selection(selection, payload, reads)
        notes += remarks
    if reply.status != 200:
        notes += status_notes(reply)
    if isinstance(payload, Document):
        return with_notes(json_result(payload, settings.result_budget, recourse, paging), notes)
    if isinstance(payload, Binary):
        return with_notes(binary_result(payload, settings, paging), notes)
    return with_notes(text_result(payload, settings.result_budget, recourse, paging), notes)


def unusable_result(operation: Operation, reply: Reply, error: Exception) -> ToolResult:
    """Make the result for a successful reply that could not be formatted."""
    message = text(describe_unusable_reply(operation, reply, cause_of(error)))
    # After a write, an error flag would have a model send it again.
    return with_notes(ToolResult([message], is_error=operation.hints.read_only), status_notes(reply))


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
        return Text(without_surrogates(value))
    if isinstance(value, bytes):
        return Binary(value, "application/octet-stream", "result:///data")
    return Document(encode(value))


def handler_result(payload: Payload, settings: Settings, secrets: Secrets, wrote: bool) -> ToolResult:
    """Make a result of the value that a handler returned: masked, and within the budget."""
    if size_of(payload) > LARGE:
        leave_loop()
    try:
        payload, notes = mask_payload(secrets, payload)
        if isinstance(payload, Binary):
            return binary_result(payload, settings, ())
    except ToolError as error:
        return ToolResult([text(f"The call itself succeeded: do not repeat it. {error}")])
    if isinstance(payload, Text):
        return with_notes(text_result(payload, settings.result_budget, TruncationHints(wrote=wrote), ()), notes)
    return with_notes(json_result(payload, settings.result_budget, TruncationHints(wrote=wrote), ()), notes)


def masked_result(result: ToolResult, secrets: Secrets) -> ToolResult:
    """Copy a result that a handler built itself, with its secrets masked and its structured content encoded."""
    content, structured = [masked_block(block, secrets) for block in result.content], result.structured
    if structured is not UNSET:
        payload, _ = mask_payload(secrets, Document(encode(structured)))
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
    payload, masking = mask_payload(secrets, payload)
    notes = [*notes, *masking]
    if isinstance(payload, Binary):
        binary_result(payload, settings, ())
        return [resource_contents(uri, payload.data, mime_type)]
    if isinstance(payload, Text):
        result = text_result(payload, settings.result_budget, TruncationHints(), notes)
    else:
        result = json_result(payload, settings.result_budget, TruncationHints(), notes)
    first, *others = (block["text"] for block in result.content)
    return [
        resource_contents(uri, first, mime_type),
        *(resource_contents(f"{uri}#note", each, "text/plain") for each in others),
    ]
