"""OpenAPI's table of styles, which extends RFC 6570, for each place in a request."""

import binascii
import re
from collections.abc import Callable, Iterator, Set
from decimal import Decimal
from typing import NamedTuple
from urllib.parse import quote

from ...declarations import Json, JsonObject, Style
from ...errors import ToolError
from ...json_codec import encode

# Separate patterns, as each then starts with a literal and is searched many times faster.
_MAYBE_WHOLE = [re.compile(start + rb"(?![^,\]}])") for start in (rb"\.0+", rb"e\+?[0-9]{1,2}", rb"E\+?[0-9]{1,2}")]
_MAX_EXPONENT = 400
_DATA_URL = re.compile(r"data:([^,]*?);base64,", re.IGNORECASE)
_TO_STANDARD_BASE64 = bytes.maketrans(b"-_", b"+/")

Escape = Callable[[str], str]

_NESTED = (list, dict)
_UNRESERVED = re.compile(r"[A-Za-z0-9._~-]*")
_STRAY_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}


def unsendable_argument(argument: str, error: ValueError) -> ToolError:
    cause = f"it holds a character that {error.encoding} lacks" if isinstance(error, UnicodeEncodeError) else error
    return ToolError(f'Argument "{argument}" cannot be sent: {cause}.')


def essence(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def is_json(media_type: str) -> bool:
    return essence(media_type).endswith(("/json", "+json"))


def as_text(value: Json) -> str:
    """A scalar as a URL spells it, with every digit and no exponent. An array or an object is JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float):
        number = Decimal(repr(value))
        if abs(number.adjusted()) > _MAX_EXPONENT:
            return repr(value)
        return format(number.to_integral_value() if _is_whole(number) else number, "f")
    return as_json(value).decode()


def with_integers(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: with_integers(each) for key, each in value.items()}
    if isinstance(value, list):
        return [with_integers(each) for each in value]
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e39:
        # The nearest float may be whole where the literal is not, or be another whole number.
        number = Decimal(repr(value))
        return int(number) if _is_whole(number) else value
    return value


def _is_whole(number: Decimal) -> bool:
    return number == number.to_integral_value()


def as_json(value: Json, retype: Callable[[Json], Json] = with_integers) -> bytes:
    """JSON Schema takes 5.0 for an integer and typed APIs do not. `retype` gets a value that may hold such a number."""
    data = encode(value)
    for pattern in _MAYBE_WHOLE:
        if pattern.search(data):
            return encode(retype(value))
    return data


def as_document(value: Json, media_type: str) -> str:
    return as_json(value).decode() if is_json(media_type) else as_text(value)


def in_charset(text: str, media_type: str) -> bytes:
    declared = re.search(r';\s*charset="?([^";\s]+)', media_type, re.IGNORECASE)
    try:
        return text.encode(declared[1] if declared else "utf-8")
    except LookupError:
        raise ValueError(f"the charset of {media_type} is unknown") from None


def decode_file(value: Json) -> tuple[bytes, str]:
    """The bytes of base64 in either alphabet, padded or not, and the media type if it came as a data: URL."""
    if not isinstance(value, str):
        raise ValueError("a file is given as a base64 string")
    header = _DATA_URL.match(value)
    digits = value[header.end() if header else 0 :].encode().translate(_TO_STANDARD_BASE64, b"\r\n").strip(b" \t")
    try:
        data = binascii.a2b_base64(digits + b"=" * (-len(digits) % 4), strict_mode=True)
    except binascii.Error:
        raise ValueError("it is not base64; give the file's bytes in base64, not its name or its text") from None
    return data, header[1] if header else ""


def percent(text: str) -> str:
    return text if _UNRESERVED.fullmatch(text) else quote(text, safe="")


def _keeping(reserved: str) -> Escape:
    """RFC 6570's reserved expansion, which passes percent-encoded triples too, less what would end the value."""
    return lambda text: quote(_STRAY_PERCENT.sub("%25", text), safe=reserved + "%")


path_text = _keeping("/:@!$&'()*+,;=")

query_text = _keeping("/?:@!$&'()*+,;=[]")


def header_text(text: str) -> str:
    if _CONTROL.search(text):
        raise ValueError("a header cannot hold a line break or another control character")
    return text


def cookie_text(text: str) -> str:
    if ";" in text:
        raise ValueError("a cookie cannot hold a semicolon")
    return header_text(text)


class Operator(NamedTuple):
    """The columns of RFC 6570, appendix A."""

    first: str
    separator: str
    named: bool
    if_empty: str = "="


class Place(NamedTuple):
    operator: Operator
    escape: Escape
    escape_reserved: Escape


_SIMPLE = Operator("", ",", named=False)

_PLACES = {
    "path": Place(_SIMPLE, percent, path_text),
    "query": Place(Operator("", "&", named=True), percent, _keeping("/?:@!$'()*,;=")),
    "header": Place(_SIMPLE, header_text, header_text),
    "cookie": Place(Operator("", "; ", named=True), percent, _keeping("/?:@!$&'()*+,=[]#")),
}

_PATH_OPERATORS = {"label": Operator(".", ".", named=False), "matrix": Operator(";", ";", named=True, if_empty="")}


class ParameterSerializer:
    """How one parameter is written. `taken` are the names beside it, which the keys of an object cannot claim."""

    def __init__(
        self, name: str, location: str, style: Style, explode: bool, reserved: bool, taken: Set[str] = frozenset()
    ) -> None:
        place = _PLACES[location]
        self._operator = _PATH_OPERATORS.get(style, place.operator) if location == "path" else place.operator
        self._escape = cookie_text if style == "cookie" else place.escape_reserved if reserved else place.escape
        self._escape_key = percent if self._operator.named else self._escape
        self._delimiter = self._escape(DELIMITERS[style]) if style in DELIMITERS else ","
        self._deep = style == "deepObject" and self._operator.named
        self._explode = explode
        self._name = name
        self._escaped_name = cookie_text(name) if style == "cookie" else percent(name)
        self._lead = self._operator.first + (f"{self._escaped_name}=" if self._operator.named else "")
        self._taken = taken

    def expand(self, value: Json) -> str | None:
        """None for an array or object with nothing in it, which RFC 6570 counts as undefined."""
        if not isinstance(value, _NESTED):
            text = self._escape(as_text(value))
            return self._lead + text if text else self._operator.first + self._named("")
        members = list(self._members(value))
        return self._operator.first + self._operator.separator.join(members) if members else None

    def _members(self, value: list[Json] | JsonObject) -> Iterator[str]:
        if self._deep:
            yield from (self._pair(key, text) for key, text in bracketed(self._name, value))
        elif not self._explode:
            if texts := flattened(value):
                yield self._named(self._delimiter.join(map(self._escape, texts)))
        elif isinstance(value, list):
            yield from (self._named(self._escape(text)) for text in flattened(value))
        else:
            if claimed := next((key for key in value if key in self._taken and key != self._name), None):
                raise ValueError(f'its key "{claimed}" is the name of another parameter')
            yield from (self._pair(key, text) for key, text in spread(value))

    def _named(self, escaped: str) -> str:
        if not self._operator.named:
            return escaped
        return f"{self._escaped_name}={escaped}" if escaped else self._escaped_name + self._operator.if_empty

    def _pair(self, key: str, text: str) -> str:
        return self._escape_key(key) + ("=" + self._escape(text) if text else self._operator.if_empty)


def flattened(value: list[Json] | JsonObject) -> list[str]:
    """An array's items, or an object's keys and values in turn."""
    if isinstance(value, list):
        return [as_text(item) for item in value if item is not None]
    return [text for key, item in value.items() if item is not None for text in (key, as_text(item))]


def with_inner_joined(value: Json, delimiters: str) -> Json:
    """An array in which each array has become one text."""
    if not delimiters or not isinstance(value, list):
        return value
    items = (with_inner_joined(item, delimiters[1:]) for item in value)
    return [delimiters[0].join(flattened(item)) if isinstance(item, list) else item for item in items]


def spread(value: JsonObject) -> Iterator[tuple[str, str]]:
    """Each property under its own name, which an array repeats."""
    for key, item in value.items():
        if isinstance(item, list):
            yield from ((key, text) for text in flattened(item))
        else:
            yield from bracketed(key, item)


def bracketed(name: str, value: Json) -> Iterator[tuple[str, str]]:
    """deepObject at any depth, with arrays indexed as Stripe, PHP and qs read them: `items[0][price]`."""
    if isinstance(value, _NESTED):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from bracketed(f"{name}[{key}]", item)
    elif value is not None:
        yield name, as_text(value)
