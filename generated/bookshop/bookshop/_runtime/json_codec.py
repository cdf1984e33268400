"""Encodes and decodes JSON without changing its numbers, and checks how deeply it nests."""

import re
from array import array
from decimal import Decimal, DecimalException
from itertools import accumulate

import msgspec

from .declarations import Json

_encode_float = msgspec.json.Encoder().encode

STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
"""The pattern of a JSON string literal."""

_OPEN, _CLOSE = b"\x01", b"\xff"
"""The change in depth at a bracket, as a signed byte."""
_DEPTH_CHANGES = bytes.maketrans(b"[{]}", _OPEN * 2 + _CLOSE * 2)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


class ExactFloat(float):
    """A float that remembers its JSON literal, such as 1.10 or a 30-digit decimal. Arithmetic gives plain floats."""

    __slots__ = ("literal",)
    literal: str

    def __repr__(self) -> str:
        return self.literal


# JMESPath recognizes a number by the name of its class.
ExactFloat.__name__ = "float"


def parse_exact_float(literal: str) -> float:
    """Parse a JSON number with a fraction or an exponent, as an ExactFloat if a float would be encoded differently."""
    number = float(literal)
    if _encode_float(number) == literal.encode():
        return number
    exact = ExactFloat(number)
    exact.literal = literal
    return exact


def _parse_float_for_handler(literal: str) -> float:
    number = parse_exact_float(literal)
    try:
        return float(number) if type(number) is not float and Decimal(literal) == Decimal(f"{+number!r}") else number
    except DecimalException:
        return number


def _encode_literal(value: object) -> msgspec.Raw:
    if not isinstance(value, ExactFloat):
        raise TypeError(f"a value of type {type(value).__name__} is not JSON")
    return msgspec.Raw(value.literal)


decode = msgspec.json.Decoder(float_hook=parse_exact_float).decode
"""Decode JSON so that `encode` writes each number unchanged."""

decode_for_handler = msgspec.json.Decoder(float_hook=_parse_float_for_handler).decode
"""Decode JSON with plain floats, unless that changes a number's value. Some libraries reject a float subclass."""

decode_rounded = msgspec.json.Decoder(float_hook=float).decode
"""Decode JSON with plain floats only, for the schema validator."""

encode = msgspec.json.Encoder(enc_hook=_encode_literal).encode
"""Encode a value as JSON, writing each ExactFloat as its literal."""


def canonical(value: Json) -> bytes:
    """Encode equal values alike, whatever the order of their keys and the notation of their numbers."""
    return msgspec.json.encode(value, enc_hook=_canonical_number, order="sorted")


def _canonical_number(value: object) -> float | msgspec.Raw:
    literal = _encode_literal(value)
    return number if type(number := decode_for_handler(literal)) is float else literal


def nests_deeper(data: bytes, limit: int) -> bool:
    """Tell whether JSON text nests deeper than `limit`. Scanning the text is much faster than walking its values."""
    # Removing strings costs several times as much as the first check, which seldom gives a false positive.
    return _brackets_deeper(data, limit) and _brackets_deeper(STRING.sub(b"", data), limit)


def _brackets_deeper(data: bytes, limit: int) -> bool:
    steps = data.translate(_DEPTH_CHANGES, _NOT_BRACKETS)
    # Going from one sibling to the next changes no maximum, and is most of a long list.
    for _ in range(4):
        if len(steps) <= limit:
            return False
        steps = steps.replace(_CLOSE + _OPEN, b"")
    return max(accumulate(array("b", steps)), default=0) > limit
