"""JSON kept as bytes, so that it passes through unparsed and every number keeps its digits."""

import re
from functools import cache
from typing import TypeAlias

import msgspec
from msgspec import Raw

from ..declarations import Json
from ..json_codec import encode
from ..nesting import STRING, nests_deeper
from ..offload import leave_loop

Path: TypeAlias = tuple[str | int, ...]

MAX_DEPTH = 190
MAX_DIGITS = 4000
"""The official Python client takes 200 levels, the message's own included, and 4,300 digits."""
MAX_VALUES = 8_000_000
"""Taking JSON apart costs some 60 bytes of memory a value, however short it is."""

LARGE = 1 << 20
"""A larger reply is scanned in a worker process."""
LARGE_TO_PARSE = 256 << 10
"""A larger reply is parsed into values in a worker process."""

_VALUE = msgspec.json.Decoder(Raw)
_ITEMS = msgspec.json.Decoder(list[Raw])
_MEMBERS = msgspec.json.Decoder(dict[str, Raw])

_SAMPLED_DIGITS = re.compile(rb"[0-9]{8}")
_LONG_NUMBER = re.compile(rb"(?<![0-9])[0-9]{%d}" % (MAX_DIGITS + 1))
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_LONE_SURROGATE = re.compile(rb"(?i)(\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\ud[89a-f][0-9a-f]{2}")
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_STEP = rf'{_NAME}|"[^"\\\x00-\x1f]+"'
_FIELDS = re.compile(rf"(?:{_STEP})(?:\.(?:{_STEP}))*")


class Document:
    """Valid JSON on one line, as bytes and as text."""

    __slots__ = ("_members", "_text", "data")

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._text: str | None = None
        self._members: dict[str, Raw] | None = None

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return Document, (self.data,)

    @property
    def text(self) -> str:
        if self._text is None:
            self._text = self.data.decode()
        return self._text

    @property
    def members(self) -> dict[str, Raw]:
        if self._members is None:
            self._members = members_of(self.data)
        return self._members

    def at(self, fields: tuple[str, ...]) -> bytes | Raw:
        """Null where there is no such member."""
        if not fields:
            return self.data
        value = self.members.get(fields[0], b"null")
        for field in fields[1:]:
            value = members_of(value).get(field, b"null")
        return value


def checked(data: bytes) -> Document:
    """Raises ValueError where `data` is not JSON in UTF-8, and RecursionError or OverflowError where it is too much."""
    if len(data) > MAX_VALUES and sum(map(data.count, b",[{")) > MAX_VALUES:
        raise OverflowError
    data = data.removeprefix(b"\xef\xbb\xbf").strip(b" \t\r\n")
    try:
        return _validated(data)
    except msgspec.DecodeError:
        if not _SURROGATE.search(data):
            raise
        if len(data) > LARGE_TO_PARSE:
            leave_loop()
        # JSON.stringify writes half a surrogate pair for a string that was cut inside an emoji. Clients refuse that.
        return _validated(_LONE_SURROGATE.sub(lambda match: match[1] or rb"\ufffd", data))


def _validated(data: bytes) -> Document:
    if b"\n" in data or b"\r" in data:
        data = compact(data)
    else:
        _VALUE.decode(data)
    document = Document(data)
    document.text  # noqa: B018 - Checks the UTF-8, which skipping over a string does not.
    return document


def compact(data: bytes) -> bytes:
    return msgspec.json.format(data, indent=-1)


def beyond_clients(data: bytes) -> str | None:
    """What in valid JSON would make a client drop the whole message."""
    if len(data) <= 2 * MAX_DEPTH:
        return None
    if nests_deeper(data, MAX_DEPTH):
        return f"nests over {MAX_DEPTH} levels"
    if _SAMPLED_DIGITS.search(data[:: MAX_DIGITS // 8]) and _LONG_NUMBER.search(STRING.sub(b"", data)):
        return f"has a number of over {MAX_DIGITS} digits"
    return None


def opener(value: bytes | Raw) -> bytes:
    """The first byte, which tells a value's type."""
    return bytes(memoryview(value)[:1])


def items_of(array: bytes | Raw) -> list[Raw]:
    return _ITEMS.decode(array)


def members_of(value: bytes | Raw) -> dict[str, Raw]:
    """Empty for anything but an object."""
    return _MEMBERS.decode(value) if opener(value) == b"{" else {}


def replaced(value: bytes | Raw, fields: tuple[str, ...], new: Json) -> bytes:
    """With `new` at `fields`, which must exist. UNSET removes the member."""
    if not fields:
        return encode(new)
    members: dict[str, Json] = members_of(value)
    if len(fields) == 1 and new is msgspec.UNSET:
        del members[fields[0]]
    else:
        members[fields[0]] = Raw(replaced(members[fields[0]], fields[1:], new))
    return encode(members)


@cache
def leading_fields(expression: str) -> tuple[tuple[str, ...], str]:
    """The plain fields that a declared JMESPath expression starts with, and the rest of it."""
    match = _FIELDS.match(expression)
    if not match:
        return (), expression
    return tuple(step.strip('"') for step in re.findall(_STEP, match[0])), expression[match.end() :]


def expression_for(path: Path) -> str:
    """The JMESPath expression that leads to `path`."""
    return "".join(map(_step, path)).removeprefix(".") or "@"


def _step(step: str | int) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    return "." + (step if re.fullmatch(_NAME, step) else encode(step).decode())
