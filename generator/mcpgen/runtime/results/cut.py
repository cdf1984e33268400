"""Cutting JSON and text down to a number of bytes, at the boundaries of items, members and lines."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate, takewhile
from typing import Literal

import msgspec
from msgspec import Raw, Struct

from ..json_codec import encode
from .documents import Path, items_of, members_of, opener

MAX_DESCENT = 12
"""Each level scans its value again, so what lies deeper is left out whole."""
MAX_SHARES = 8
"""An object with more oversized members than this is a map of records, and not an envelope around a few lists."""
MIN_SHARE = 64


class Omission(Struct, frozen=True):
    """Of the value at `path`, only the first `kept` of `total` units are there."""

    path: Path
    unit: Literal["items", "members", "characters", "bytes"]
    kept: int
    total: int


def cut_json(data: bytes, room: int) -> tuple[bytes, list[Omission]]:
    """`data` is compact. What comes back fits any `room` of 4 bytes or more."""
    omissions: list[Omission] = []
    return encode(_cut(Raw(data), room, (), omissions)), omissions


def cut_text(text: str, room: int) -> str:
    head = text[:room].encode()[:room].decode(errors="ignore")
    if len(head) == len(text):
        return text
    lines = head[: head.rfind("\n") + 1]
    return lines if len(lines) > len(head) // 2 else head


def _cut(value: Raw, room: int, path: Path, omissions: list[Omission]) -> Raw:
    if len(value) <= room:
        return value
    cutter = _CUTTERS.get(opener(value))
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
