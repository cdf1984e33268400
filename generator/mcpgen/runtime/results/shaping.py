"""Narrowing a payload: by the manifest's `pick`, by masking, and by the caller's selection."""

from itertools import islice
from typing import TYPE_CHECKING

from msgspec import Raw

from ..declarations import Json, Operation
from ..errors import ToolError
from ..json_codec import decode, encode
from ..masking import REDACTED, Secrets, holds_secret, mask, mask_text
from .documents import Document, checked, items_of, members_of, opener
from .media import Binary, Payload, Text
from .select import SELECT

if TYPE_CHECKING:
    from .expressions import Selection

MAX_KEYS = 40
MAX_OUTLINE = 1500
MAX_NOTHING = 1 << 16
MASKED = f"{REDACTED} stands for a credential that the server hid. Do not write it back."


def picked(operation: Operation, payload: Payload) -> Payload:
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


def masked(secrets: Secrets, payload: Payload) -> tuple[Payload, list[str]]:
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
        return checked(data), [MASKED]
    except ValueError:
        return Text(data.decode(errors="replace"), "holds a credential outside a string"), [MASKED]


def selected(selection: "Selection", payload: Payload, *, repeatable: bool) -> tuple[Payload, list[str]]:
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
        if isinstance(payload, Text) and opener(data := selection.search(encode(payload.text))) == b'"':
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
    if opener(value) == b"[":
        items = items_of(value)
        record = _keys(items[0], depth) if items and opener(items[0]) == b"{" else "…"
        return f"[{record}]" if items else "[]"
    if opener(value) != b"{":
        return ""
    if not depth:
        return "{…}"
    members = members_of(value)
    inner = {key: _keys(member, depth - 1) for key, member in islice(members.items(), MAX_KEYS)}
    keys = [f"{key}: {keys}" if keys else key for key, keys in inner.items()]
    return "{" + ", ".join([*keys, "…"] if len(members) > MAX_KEYS else keys) + "}"
