"""An argument's value as text or bytes. A value that cannot be sent raises ValueError, which `refusal` words."""

import binascii
import re
from collections.abc import Callable
from decimal import Decimal

from ..declarations import Json
from ..errors import ToolError
from ..json_codec import encode

# Separate patterns, as each then starts with a literal and is searched many times faster.
_MAYBE_WHOLE = [re.compile(start + rb"(?![^,\]}])") for start in (rb"\.0+", rb"e\+?[0-9]{1,2}", rb"E\+?[0-9]{1,2}")]
_MAX_EXPONENT = 400
_DATA_URL = re.compile(r"data:([^,]*?);base64,", re.IGNORECASE)
_TO_STANDARD_BASE64 = bytes.maketrans(b"-_", b"+/")


def refusal(argument: str, error: ValueError) -> ToolError:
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
