"""A payload as a result of bounded size, which says what was left out and how to get it."""

import re
from collections.abc import Sequence
from itertools import takewhile

from msgspec import UNSET, Raw, Struct

from .. import content
from ..content import ToolResult
from ..declarations import JsonObject
from ..errors import ToolError
from ..json_codec import encode
from ..settings import Settings
from .cut import Omission, cut_json, cut_text
from .documents import Document, Path, beyond_clients, compact, expression_for, opener, replaced
from .media import Binary, Text
from .select import SELECT

MARK = "_truncated"
NOTICE_ROOM = 768

_WRAPPERS = {b"[": "items", b'"': "text"}
_NEXT_PAGE = "next page, repeat the call with {"
_FIRST_SKIP = re.compile(r"(?:^| \| )skip\(")
_OWN_SKIP = re.compile(r"((?:.* \| )?skip\([^()|]+, )`([0-9]{1,12})`\)")


class Recourse(Struct, frozen=True):
    """What a caller can do about a result that was cut."""

    repeatable: bool = False
    """The call only reads, and takes a selection."""
    wrote: bool = False
    selection: str | None = None
    cursor: tuple[str, ...] = ()
    """Where the reply holds the way to its next page, which leads past whatever is cut from this one."""
    page: JsonObject = {}
    """The arguments that chose this page."""


def json_result(document: Document, budget: int, recourse: Recourse, notes: Sequence[str]) -> ToolResult:
    """`notes` tell of the pages beyond this one, so a repeatable call holds them back until all of it was seen."""
    notes = _without_skip(notes, recourse.selection)
    if len(document.data) > budget:
        document = Document(compact(document.data))
    if len(document.data) > budget:
        document, notes = _cut_document(document, budget, recourse, notes)
    if trait := beyond_clients(document.data):
        notes = [f"This JSON comes as text only: it {trait}, which clients refuse.", *notes]
        return noted(ToolResult([content.text(document.text)]), notes)
    return noted(ToolResult([content.text(document.text)], Raw(document.data)), notes)


def text_result(payload: Text, budget: int, recourse: Recourse, notes: Sequence[str]) -> ToolResult:
    head, notes = cut_text(payload.text, budget), _without_skip(notes, recourse.selection)
    if len(head) < len(payload.text):
        notes = [_notice([Omission((), "characters", len(head), len(payload.text))], budget, recourse)]
    flaws = [f"The API's reply {payload.flaw}, so it comes as text."] if payload.flaw else []
    return noted(ToolResult([content.text(head)]), [*flaws, *notes])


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
    return noted(ToolResult([block]), notes)


def noted(result: ToolResult, notes: Sequence[str]) -> ToolResult:
    if notes:
        result.content.append(content.text("\n".join(notes)))
    return result


def _without_skip(notes: Sequence[str], selection: str | None) -> Sequence[str]:
    """Make the note on the next page undo the selection that skipped to the rest of this one."""
    if not (selection and (skip := _FIRST_SKIP.search(selection))):
        return notes
    reset = encode({SELECT: selection[: skip.start()]}).decode()
    return [note.replace(_NEXT_PAGE, f"{_NEXT_PAGE}{reset[1:-1]},", 1) for note in notes]


def _cut_document(
    document: Document, budget: int, recourse: Recourse, notes: Sequence[str]
) -> tuple[Document, Sequence[str]]:
    data = document.data
    if recourse.repeatable and recourse.cursor and bytes(document.at(recourse.cursor)) != b"null":
        data = replaced(data, recourse.cursor, UNSET)
    kept, omissions = cut_json(data, max(budget - min(max(NOTICE_ROOM, budget // 64), budget // 2), 4))
    if not omissions:
        return Document(kept), notes
    # The notice is part of the JSON, as some hosts show a model nothing but the structured content.
    notice = _notice(omissions, budget, recourse)
    notes = [] if recourse.repeatable else notes
    if len(marked := _marked(kept, notice)) <= budget:
        return Document(marked), notes
    return Document(_marked(kept, True)), [notice, *notes]


def _marked(kept: bytes, notice: str | bool) -> bytes:
    if opener(kept) != b"{":
        return encode({MARK: notice, _WRAPPERS.get(opener(kept), "value"): Raw(kept)})
    mark = encode({MARK: notice})
    return mark if kept == b"{}" else mark[:-1] + b"," + kept[1:]


def _notice(omissions: list[Omission], budget: int, recourse: Recourse) -> str:
    parts = [f"Truncated to fit {budget:,} bytes (MCP_RESULT_BUDGET)."]
    for path, (first, *others) in _by_branch(omissions).items():
        if others:
            parts.append(f"{_place(path)} was cut in {1 + len(others)} places.")
            kept = 0
        else:
            left_out = first.total - first.kept
            parts.append(f"{_place(first.path)} has {first.total} {first.unit}: the last {left_out} were left out.")
            path, kept = first.path, first.kept
        if recourse.repeatable:
            parts.append(f"For those, repeat the call with {_rest(path, kept, recourse)}.")
    parts.append("Any next page starts after what was left out.")
    if recourse.wrote:
        parts.append("The call itself succeeded: do not repeat it to see the rest.")
    else:
        parts.append("Selecting fewer fields fits more." if recourse.repeatable else "Ask for less to see it all.")
    return " ".join(parts)


def _by_branch(omissions: list[Omission]) -> dict[Path, list[Omission]]:
    """Grouped where their paths part. A value is cut in few of its members, so there are few groups."""
    steps = zip(*(omission.path for omission in omissions), strict=False)
    shared = sum(1 for _ in takewhile(lambda step: len(set(step)) == 1, steps))
    branches: dict[Path, list[Omission]] = {}
    for omission in omissions:
        branches.setdefault(omission.path[: shared + 1], []).append(omission)
    return branches


def _place(path: Path) -> str:
    return expression_for(path)[:200] if path else "The reply"


def _rest(path: Path, kept: int, recourse: Recourse) -> str:
    """Give the arguments that select the value at `path` of the same page, less its first `kept` units."""
    place, selection = expression_for(path), recourse.selection
    step = f"skip({place}, `{kept}`)" if kept else place
    if selection and not path and (earlier := _OWN_SKIP.fullmatch(selection)):
        expression = f"{earlier[1]}`{int(earlier[2]) + kept}`)"
    else:
        expression = f"{selection} | {step}" if selection else step
    return encode({SELECT: expression} | recourse.page).decode()
