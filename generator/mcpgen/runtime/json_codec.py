"""How deeply JSON nests, told from its text, which takes a small part of the time that a walk over its values would."""

import re
from array import array
from decimal import Decimal, DecimalException
from itertools import accumulate

import msgspec

from .declarations import Json

_encode_float = msgspec.json.Encoder().encode
decode_rounded = msgspec.json.Decoder(float_hook=float).decode
"""Decode JSON into plain floats alone, for the schema validator."""

STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')

_OPEN, _CLOSE = b"\x01", b"\xff"
"""As signed bytes, what each adds to the depth."""
_STEPS = bytes.maketrans(b"[{]}", _OPEN * 2 + _CLOSE * 2)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


class ExactFloat(float):
    """A float that remembers its JSON literal, such as 1.10 or a 30-digit decimal. Arithmetic gives plain floats."""

    __slots__ = ("literal",)
    literal: str

    def __repr__(self) -> str:
        return self.literal


# JMESPath knows a number by the name of its class.
ExactFloat.__name__ = "float"


def keep_literal(literal: str) -> float:
    """Parse a JSON number that has a fraction or an exponent."""
    number = float(literal)
    if _encode_float(number) == literal.encode():
        return number
    exact = ExactFloat(number)
    exact.literal = literal
    return exact


def _keep_value(literal: str) -> float:
    number = keep_literal(literal)
    try:
        return float(number) if type(number) is not float and Decimal(literal) == Decimal(f"{+number!r}") else number
    except DecimalException:
        return number


def _literal(value: object) -> msgspec.Raw:
    if not isinstance(value, ExactFloat):
        raise TypeError(f"a value of type {type(value).__name__} is not JSON")
    return msgspec.Raw(value.literal)


decode = msgspec.json.Decoder(float_hook=keep_literal).decode
"""Decode JSON so that `encode` writes each number as it came."""

decode_for_handler = msgspec.json.Decoder(float_hook=_keep_value).decode
"""Decode JSON into plain floats, but for those that would change a number's value. Some libraries refuse a subclass."""

encode = msgspec.json.Encoder(enc_hook=_literal).encode


def canonical(value: Json) -> bytes:
    """Encode equal values alike, whatever the order of their keys and the notation of their numbers."""
    return msgspec.json.encode(value, enc_hook=_canonical_number, order="sorted")


def _canonical_number(value: object) -> float | msgspec.Raw:
    literal = _literal(value)
    return number if type(number := decode_for_handler(literal)) is float else literal


def nests_deeper(data: bytes, limit: int) -> bool:
    # Setting strings aside costs several times as much as the first look, which seldom raises a false alarm.
    return _brackets_deeper(data, limit) and _brackets_deeper(STRING.sub(b"", data), limit)


def _brackets_deeper(data: bytes, limit: int) -> bool:
    steps = data.translate(_STEPS, _NOT_BRACKETS)
    # Going from one sibling to the next changes no maximum, and is most of a long list.
    for _ in range(4):
        if len(steps) <= limit:
            return False
        steps = steps.replace(_CLOSE + _OPEN, b"")
    return max(accumulate(array("b", steps)), default=0) > limit
