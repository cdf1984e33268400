"""Finds credentials in text that leaves for a client or a log, however it escapes them, and masks them."""

import html
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import TypeAlias, TypeVar, cast

from .declarations import Json
from .errors import ToolError
from .offload import leave_loop

T = TypeVar("T")

MASK = "***"
"""Stands for a secret in what only people read: a log line or a displayed request."""
REDACTED = "***MCP_REDACTED***"
"""Stands for a secret in a result. Ordinary data never holds it, so a write that does can be refused."""

_REDACTED = re.compile(rb"MCP_REDACTED(?:\*|%2[Aa]){3}")
_ALPHANUMERIC = re.compile(rb"[A-Za-z0-9]+")
_ASSIGNMENT = rb"""(?:=|:? |["']\s*:\s*(?:\[\s*)?["'](?:\w+ )?)"""
_ESCAPE = re.compile(
    rb"""\\u[dD][89abAB][0-9a-fA-F]{2}\\u[0-9a-fA-F]{4}|\\u[0-9a-fA-F]{4}|\\x[0-9a-fA-F]{2}|\\[\\/"'bfnrt]"""
    rb"|%[0-9a-fA-F]{2}|&\#?\w{1,31};"
)
_HEX_ALPHANUMERIC = rb"(?:3[0-9]|[46][1-9a-fA-F]|[57][0-9aA])"
# By first byte, as a pattern that starts with a literal is searched ten times faster.
_ESCAPED_ALPHANUMERIC = {
    b"\\": re.compile(rb"\\(?:u00|x)" + _HEX_ALPHANUMERIC),
    b"%": re.compile(rb"%(?:25)*+" + _HEX_ALPHANUMERIC),
    b"#": re.compile(rb"#(?:[xX]0*+" + _HEX_ALPHANUMERIC + rb"|0*+(?:[4-9]|1[0-2])[0-9]);"),
}
_MAX_LAYERS = 5
_MAX_ESCAPES_ON_LOOP = 5000
_MAX_BYTES_ON_LOOP = 1 << 20


class Secret:
    """A value that must not leave the server.

    `label` is what it is sent after, such as its header's name or Bearer. One that is only `suspected` is left in the
    data of a successful reply, where it is as likely to be an id.
    """

    def __init__(self, value: str, label: str = "", *, suspected: bool = False) -> None:
        self.value = value
        self._label = label
        self._suspected = suspected
        self._runs = sorted(_ALPHANUMERIC.findall(value.encode(errors="replace")), key=len, reverse=True)[:3]

    def may_occur_in(self, data: bytes) -> bool:
        """Look for the secret's longest runs of letters and digits, which clears nearly every reply at little cost."""
        # rfind takes half the time of `in`, which prepares for a worst case that a short run cannot cause.
        return all(data.rfind(run[:64]) >= 0 for run in self._runs)

    def pattern(self, strict: bool) -> bytes | None:
        """Give the regular expression whose first group matches the secret, or None if it cannot be told from data."""
        value = self.value
        if not value or (self._suspected and not strict):
            return None
        # What looks like an escape within the secret is decoded along with the text around it.
        forms = (re.escape(layer).replace(rb"\ ", b"[ +]") for layer, _ in _layers(value.encode(errors="replace")))
        secret = b"(%b)" % b"|".join(forms)
        plain = value.isdigit() or (value.isalpha() and value[1:].islower())
        if len(value) >= (20 if plain else 12):
            return secret
        # A password such as "admin" or "1234" may well be data too. In a success only its label gives it away.
        if (len(value) >= 6 and not plain) or (len(value) >= 4 and strict):
            return rb"(?<![\w-])%b(?![\w-])" % secret
        if self._label:
            return rb"\b(?i:%b)%b%b(?![\w-])" % (re.escape(self._label.encode()), _ASSIGNMENT, secret)
        return None


Secrets: TypeAlias = Sequence[Secret]
request_secrets: ContextVar[Callable[[], Secrets]] = ContextVar("request_secrets", default=tuple)
"""Lists the secrets that the current request's handler may have read, for what it says to a client or a log."""
_Shifts: TypeAlias = tuple[list[int], list[int]]
"""Where each escape ends in the decoded text, and by how many bytes the source is longer up to each."""


def mask(secrets: Secrets, data: bytes, *, strict: bool = False, replacement: str = REDACTED) -> bytes:
    """Replace every secret in UTF-8 text. Gives `data` itself if it holds none.

    `strict` is for errors and logs, where masking a short password that is only a word costs less than showing it.
    """
    pieces, position = [], 0
    for start, end in sorted(_find(secrets, data, strict)):
        if start >= position:
            pieces += [data[position:start], replacement.encode()]
        position = max(position, end)
    return b"".join([*pieces, data[position:]]) if pieces else data


def mask_text(secrets: Secrets, text: str, *, strict: bool = False, replacement: str = REDACTED) -> str:
    """Replace every secret in a string. Gives `text` itself if it holds none."""
    if not secrets:
        return text
    data = text.encode(errors="replace")
    masked = mask(secrets, data, strict=strict, replacement=replacement)
    return text if masked is data else masked.decode(errors="replace")


def mask_value(secrets: Secrets, value: T) -> T:
    """Replace every secret in the strings of a JSON value."""
    masked: Json = value
    if isinstance(value, str):
        masked = mask_text(secrets, value)
    elif secrets and isinstance(value, dict):
        masked = {mask_value(secrets, key): mask_value(secrets, member) for key, member in value.items()}
    elif secrets and isinstance(value, list | tuple):
        masked = [mask_value(secrets, item) for item in value]
    return cast(T, masked)


def holds_secret(secrets: Secrets, data: bytes) -> bool:
    """Tell whether bytes hold a secret, in UTF-8, UTF-16 or UTF-32."""
    return bool(secrets) and any(_find(secrets, data.replace(b"\0", b""), strict=False))


def refuse_redacted(data: bytes) -> None:
    """Raise ToolError if what is about to be written holds the mask of an earlier result."""
    if data.rfind(b"MCP_REDACTED") >= 0 and _REDACTED.search(data):
        raise ToolError(
            f"Nothing was written, as the arguments hold {REDACTED}. That stands for a credential which the server"
            " hid in a result, and it would overwrite the real value. Leave that field out, or give it a new value."
        )


def _find(secrets: Secrets, data: bytes, strict: bool) -> Iterator[tuple[int, int]]:
    """Give the span in `data` of each secret that any layer of decoding reveals."""
    if not secrets:
        return
    if len(data) > _MAX_BYTES_ON_LOOP:
        leave_loop()
    if not any(first in data and pattern.search(data) for first, pattern in _ESCAPED_ALPHANUMERIC.items()):
        secrets = [each for each in secrets if each.may_occur_in(data)]
    if not (patterns := [pattern for each in secrets if (pattern := each.pattern(strict))]):
        return
    if sum(map(data.count, b"\\%&")) > _MAX_ESCAPES_ON_LOOP:
        leave_loop()
    for layer, shifts in _layers(data):
        for pattern in patterns:
            for match in re.finditer(pattern, layer):
                yield _in_source(match.start(1), shifts), _in_source(match.end(1), shifts)


def _layers(data: bytes) -> Iterator[tuple[bytes, list[_Shifts]]]:
    """Give `data`, then what each further decoding of its JSON, URL and HTML escapes makes of it."""
    shifts: list[_Shifts] = []
    yield data, shifts
    for _ in range(_MAX_LAYERS):
        decoded, shift = _unescape_all(data)
        if len(decoded) == len(data):
            return
        data, shifts = decoded, [shift, *shifts]
        yield data, shifts


def _unescape_all(data: bytes) -> tuple[bytes, _Shifts]:
    ends: list[int] = []
    totals = [0]

    def unescape(match: re.Match[bytes]) -> bytes:
        plain = _unescape(match[0])
        totals.append(totals[-1] + len(match[0]) - len(plain))
        ends.append(match.end() - totals[-1])
        return plain

    return _ESCAPE.sub(unescape, data), (ends, totals)


@lru_cache(1024)
def _unescape(escape: bytes) -> bytes:
    if escape.startswith(b"%"):
        return bytes.fromhex(escape[1:].decode())
    if escape.startswith(b"&"):
        return html.unescape(escape.decode()).encode()
    text = escape.replace(b"\\/", b"/").decode("unicode_escape")
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def _in_source(position: int, shifts: Iterable[_Shifts]) -> int:
    for ends, totals in shifts:
        position += totals[bisect_right(ends, position)]
    return position
