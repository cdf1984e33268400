"""A payload as a result of bounded size, which says what was left out and how to get it."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, takewhile
from typing import Literal

import msgspec
from msgspec import UNSET, Raw, Struct

from ..declarations import JsonObject
from ..json_codec import encode
from .payload import Document, Path, expression_for, first_byte, items_of, members_of, replace_member
from .selection import SELECT

MAX_DESCENT = 12
"""Each level scans its value again, so what lies deeper is left out whole."""
MAX_SHARES = 8
"""An object with more oversized members than this is a map of records, and not an envelope around a few lists."""
MIN_SHARE = 64

MARK = "_truncated"
NOTICE_ROOM = 768

_WRAPPERS = {b"[": "items", b'"': "text"}
_OWN_SKIP = re.compile(r"((?:.* \| )?skip\([^()|]+, )`([0-9]{1,12})`\)")


class Omission(Struct, frozen=True):
    """Of the value at `path`, only the first `kept` of `total` units are there."""

    path: Path
    unit: Literal["items", "members", "characters", "bytes"]
    kept: int
    total: int


def truncate_json(data: bytes, room: int) -> tuple[bytes, list[Omission]]:
    """`data` is compact. What comes back fits any `room` of 4 bytes or more."""
    omissions: list[Omission] = []
    return encode(_cut(Raw(data), room, (), omissions)), omissions


def truncate_text(text: str, room: int) -> str:
    head = text[:room].encode()[:room].decode(errors="ignore")
    if len(head) == len(text):
        return text
    lines = head[: head.rfind("\n") + 1]
    return lines if len(lines) > len(head) // 2 else head


def _cut(value: Raw, room: int, path: Path, omissions: list[Omission]) -> Raw:
    if len(value) <= room:
        return value
    cutter = _CUTTERS.get(first_byte(value))
    if cutter is None or len(path) > MAX_DESCENT:
        omissions.append(Omission(path, "bytes", 0, len(value)))
        return Raw(b"null")
    return Raw(encode(cutter(value, room, path, omissions)))


def _cut_array(value: Raw, room: int, path: Path, omissions: list[Omission]) -> list[Raw]:
    items = items_of(value)
    kept = items[: _fitting((len(item) for item in items), room)]
    inner: list[Omission] = []
    if not kept and room >= MIN_SHARE:
        kept = [_cut(items[0], room - 2, (*path, 0), inner)]
    if len(kept) < len(items):
        omissions.append(Omission(path, "items", len(kept), len(items)))
    omissions += inner
    return kept


def _cut_object(value: Raw, room: int, path: Path, omissions: list[Omission]) -> dict[str, Raw]:
    members = members_of(value)
    if share := _share(members, len(value) - room):
        return {key: _cut(member, share, (*path, key), omissions) for key, member in members.items()}
    count = _fitting((len(encode(key)) + 1 + len(member) for key, member in members.items()), room)
    kept = dict(zip(members, list(members.values())[:count], strict=False))
    inner: list[Omission] = []
    first = next(iter(members))
    if not kept and (left := room - len(encode(first)) - 3) >= MIN_SHARE:
        kept = {first: _cut(members[first], left, (*path, first), inner)}
    if len(kept) < len(members):
        omissions.append(Omission(path, "members", len(kept), len(members)))
    omissions += inner
    return kept


def _cut_string(value: Raw, room: int, path: Path, omissions: list[Omission]) -> str:
    text = msgspec.json.decode(value, type=str)
    kept = bisect_right(range(1, min(len(text), room) + 1), room, key=lambda length: len(encode(text[:length])))
    if kept < len(text):
        omissions.append(Omission(path, "characters", kept, len(text)))
    return text[:kept]


def _fitting(sizes: Iterable[int], room: int) -> int:
    """How many entries fit between two brackets, with commas between them."""
    return sum(1 for _ in takewhile(lambda used: used < room, accumulate(size + 1 for size in sizes)))


def _share(members: dict[str, Raw], excess: int) -> int | None:
    """The size to which a few of the largest members must shrink to save `excess` bytes, all others staying whole."""
    sizes = [*sorted(map(len, members.values()), reverse=True)[: MAX_SHARES + 1], 0]
    for count in range(1, min(len(members), MAX_SHARES) + 1):
        share = (sum(sizes[:count]) - excess) // count
        if share >= max(sizes[count], MIN_SHARE):
            return share
    return None


_CUTTERS = {b"[": _cut_array, b"{": _cut_object, b'"': _cut_string}


class TruncationHints(Struct, frozen=True):
    """What a caller can do about a result that was cut."""

    repeatable: bool = False
    """The call only reads, and takes a selection."""
    wrote: bool = False
    selection: str | None = None
    cursor: tuple[str, ...] = ()
    """Where the reply holds the way to its next page, which leads past whatever is cut from this one."""
    page: JsonObject = {}
    """The arguments that chose this page."""


def truncate_document(
    document: Document, budget: int, recourse: TruncationHints, notes: Sequence[str]
) -> tuple[Document, Sequence[str]]:
    data = document.data
    if recourse.repeatable and recourse.cursor and bytes(document.at(recourse.cursor)) != b"null":
        data = replace_member(data, recourse.cursor, UNSET)
    kept, omissions = truncate_json(data, max(budget - min(max(NOTICE_ROOM, budget // 64), budget // 2), 4))
    if not omissions:
        return Document(kept), notes
    # The notice is part of the JSON, as some hosts show a model nothing but the structured content.
    notice = truncation_notice(omissions, budget, recourse)
    notes = [] if recourse.repeatable else notes
    if len(marked := _marked(kept, notice)) <= budget:
        return Document(marked), notes
    return Document(_marked(kept, True)), [notice, *notes]


def _marked(kept: bytes, notice: str | bool) -> bytes:
    if first_byte(kept) != b"{":
        return encode({MARK: notice, _WRAPPERS.get(first_byte(kept), "value"): Raw(kept)})
    mark = encode({MARK: notice})
    return mark if kept == b"{}" else mark[:-1] + b"," + kept[1:]


def truncation_notice(omissions: list[Omission], budget: int, recourse: TruncationHints) -> str:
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


def _rest(path: Path, kept: int, recourse: TruncationHints) -> str:
    """Give the arguments that select the value at `path` of the same page, less its first `kept` units."""
    place, selection = expression_for(path), recourse.selection
    step = f"skip({place}, `{kept}`)" if kept else place
    if selection and not path and (earlier := _OWN_SKIP.fullmatch(selection)):
        expression = f"{earlier[1]}`{int(earlier[2]) + kept}`)"
    else:
        expression = f"{selection} | {step}" if selection else step
    return encode({SELECT: expression} | recourse.page).decode()
