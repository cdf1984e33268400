"""Compares a step's inputs with the recorded ones, allowing only clock readings and random ids to differ."""

import re
import time
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from ..declarations import Json
from ..json_codec import encode

_CLOCK_SKEW = 5
_DAY = 86400
# Every time zone's offset is a multiple of this, so a date changes only on such a boundary.
_QUARTER_HOUR = 900

_DATE_TIME = (
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?|20\d\d[01]\d[0-3]\d[T_-]?[0-2]\d[0-5]\d[0-5]\d(?!\d)"
)
_TIME_OF_DAY = r"\d\d:\d\d(?::\d\d(?:\.\d+)?)?"
_UUID = r"(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
_TOKEN = re.compile(rf"({_UUID}|{_DATE_TIME}|{_TIME_OF_DAY}|\d+\.\d+(?:e-?\d+)?|[A-Za-z0-9]+)")
_BASE64 = re.compile(r"[\w+/=-]{8,}", re.ASCII)
_GENERATED = re.compile(rf"{_UUID}|{_DATE_TIME}|{_TIME_OF_DAY}|\d+\.\d{{6,}}|(?=[\w-]{{0,63}}\d)[\w-]{{8,}}")

_NONCE_FIELD = re.compile(r"nonce|idempoten|request.?id|correlation|trace|uuid|random|salt", re.IGNORECASE)
_ID_FIELD = re.compile(r"(?:^|\.)(?:id|key|ref|reference|token)$", re.IGNORECASE)
_AMOUNT_FIELD = re.compile(r"amount|price|total|quantity|cents|balance", re.IGNORECASE)


class Change(NamedTuple):
    old: str
    new: str
    is_time: bool = False

    @property
    def is_unique(self) -> bool:
        """Whether the new value cannot come up twice by chance, as two readings of a coarse clock can."""
        return not self.is_time or bool(re.search(r"\.\d{5}|\d{16}", self.new))


def changes(old: Json, new: Json, recorded_at: float, field: str = "") -> list[Change] | None:
    """Return the times and random ids in which two values differ, or None if they differ in anything else."""
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        members = [(old[key], new[key], key) for key in old]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        members = [(before, after, field) for before, after in zip(old, new, strict=True)]
    elif isinstance(old, str) and isinstance(new, str):
        return [] if old == new else _text_changes(old, new, recorded_at, field)
    elif _is_number(old) and _is_number(new):
        return _text_changes(encode(old).decode(), encode(new).decode(), recorded_at, field)
    else:
        return [] if old is new else None
    found: list[Change] = []
    for before, after, name in members:
        if (more := changes(before, after, recorded_at, name)) is None:
            return None
        found += more
    return found


def possibly_generated(text: str) -> list[str]:
    """Return the parts of a text that have the form of a time or a random id."""
    return _GENERATED.findall(text)


def leaves(value: Json, field: str = "", depth: int = 4) -> Iterator[tuple[str, Json]]:
    """Yield what a value holds down to `depth`, each with the name of the nearest member that holds it."""
    if depth and isinstance(value, dict):
        for name, member in value.items():
            yield from leaves(member, name, depth - 1)
    elif depth and isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item, field, depth - 1)
    else:
        yield field, value


def _is_number(value: Json) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _text_changes(old: str, new: str, recorded_at: float, field: str) -> list[Change] | None:
    if old == new:
        return []
    if _AMOUNT_FIELD.search(field):
        return None
    before, after = _TOKEN.split(old), _TOKEN.split(new)
    if before[::2] == after[::2]:
        pairs = [(a, b) for a, b in zip(before[1::2], after[1::2], strict=True) if a != b]
        if len(found := [change for a, b in pairs if (change := _change(a, b, recorded_at, field))]) == len(pairs):
            return found
    # The separators in base64 are random too.
    is_base64 = all(_BASE64.fullmatch(each) and each[1:].lower() != each[1:] != each[1:].upper() for each in (old, new))
    return [Change(old, new)] if _NONCE_FIELD.search(field) or (is_base64 and _mostly_differ(old, new)) else None


def _change(old: str, new: str, recorded_at: float, field: str) -> Change | None:
    if (before := _clock_reading(old)) and (after := _clock_reading(new)):
        moved, resolution, now = after[0] - before[0], after[1], time.time()
        if re.fullmatch(_TIME_OF_DAY, new):
            moved = (moved + _CLOCK_SKEW) % _DAY - _CLOCK_SKEW
        tick = min(resolution, _QUARTER_HOUR)
        ticked = (now + _CLOCK_SKEW) // tick > (recorded_at - _CLOCK_SKEW) // tick
        if ticked and -_CLOCK_SKEW <= moved <= now - recorded_at + resolution + _CLOCK_SKEW:
            return Change(old, new, is_time=True)
        # A random number may happen to be near the present time.
        if not new.isdigit() or abs(moved) < 30 * _DAY:
            return None
    return Change(old, new) if _look_random(old, new, field) else None


def _clock_reading(token: str) -> tuple[float, float] | None:
    """Parse a date, a time of day or a Unix time. Returns its seconds and its resolution."""
    if re.fullmatch(r"\d{10,19}(\.\d+)?", token):
        for unit in (1, 1e3, 1e6, 1e9):
            if abs(float(token) / unit - time.time()) < 400 * _DAY:
                return float(token) / unit, 1
    if re.fullmatch(_TIME_OF_DAY, token):
        token = f"2000-01-01T{token}"
    elif not re.fullmatch(_DATE_TIME, token):
        return None
    elif token[:8].isdigit():
        token = f"{token[:8]}T{token[-6:]}"
    try:
        seconds = (datetime.fromisoformat(token) - datetime.fromisoformat("1970-01-01")).total_seconds()
    except ValueError:
        return None
    return seconds, _DAY if len(token) == len("2000-01-01") else 60 if token.count(":") == 1 else 1


def _look_random(old: str, new: str, field: str) -> bool:
    def both(pattern: str) -> bool:
        return bool(re.fullmatch(pattern, old) and re.fullmatch(pattern, new))

    # The last is an address in an object's repr.
    if both(rf"{_UUID}|\d+\.\d{{6,}}(e-?\d+)?|0x[0-9a-f]{{8,}}"):
        return True
    if both(r"\d{4,}" if _ID_FIELD.search(field) else r"\d{7,}") and len(old) != len(new):
        return True
    pattern = r"\w{5,}" if _ID_FIELD.search(field) else r"[0-9a-f]{8,}|(?=.*\d)\w{8,}|\w{16,}"
    return both(pattern) and _mostly_differ(old, new)


def _mostly_differ(old: str, new: str) -> bool:
    """Tell random tokens from serial ones, such as `customer1` and `customer2`."""
    return len(old) == len(new) and sum(a != b for a, b in zip(old, new, strict=True)) >= min(len(old) // 2, 8)
