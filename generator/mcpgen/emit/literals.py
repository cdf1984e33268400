"""Write JSON for people to read and diff: indented, but with whatever fits on a line kept on one."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from json.encoder import encode_basestring
from typing import Any, TypeAlias

from msgspec import NODEFAULT, Struct, structs

from ..runtime import declarations
from ..runtime.declarations import Json
from . import escaping
from .escaping import columns, visible_json

LINE_LENGTH = 120
INDENT = "    "
NAMED_HINTS = {value: name for name, value in vars(declarations).items() if isinstance(value, declarations.Hints)}

# A word with the blanks that follow it. One longer than any line, such as a URL, is taken in pieces.
_WORD = re.compile(r"[^ \n]{1,80}(?: {1,8}|\n{1,4})?| {1,8}|\n{1,4}")
Substitute: TypeAlias = Callable[[str, Any], Any]
"""Given the name and value of a declaration's field, the value or Expression to write for it."""

_INDENT = "  "


@dataclass(slots=True)
class Code:
    """An expression that is never split."""

    flat: str

    def split(self, indent: str) -> str:
        return self.flat


@dataclass(slots=True)
class Text:
    """A string, which splits into adjacent literals."""

    value: str
    flat: str

    def split(self, indent: str) -> str:
        inner = indent + INDENT
        room = LINE_LENGTH - len(inner)
        lines = [self.flat] if columns(self.flat) <= room else map(escaping.python, _wrap(self.value, room))
        return "(\n" + "".join(f"{inner}{line}\n" for line in lines) + f"{indent})"


@dataclass(slots=True)
class Group:
    """Brackets around items, each with a label such as `name=`. It splits into one item a line."""

    opening: str
    items: list[tuple[str, "Expression"]]
    closing: str
    comma: str = ","
    flat: str = field(init=False)

    def __post_init__(self) -> None:
        inside = ", ".join([label + item.flat for label, item in self.items])
        lone_element = self.opening == "(" and len(self.items) == 1
        self.flat = f"{self.opening}{inside}{',' * lone_element}{self.closing}"

    def split(self, indent: str) -> str:
        if not self.items:
            return self.flat
        inner = indent + INDENT
        lines = [f"{lay_out(item, inner, label, self.comma)}\n" for label, item in self.items]
        return f"{self.opening}\n{''.join(lines)}{indent}{self.closing}"


Expression: TypeAlias = Code | Text | Group


def lay_out(expression: Expression, indent: str = "", before: str = "", after: str = "") -> str:
    flat = f"{indent}{before}{expression.flat}{after}"
    return flat if columns(flat) <= LINE_LENGTH else f"{indent}{before}{expression.split(indent)}{after}"


def brackets(opening: str, items: Iterable[Expression], closing: str, comma: str = ",") -> Group:
    return Group(opening, [("", item) for item in items], closing, comma)


@lru_cache(maxsize=8192)
def _text(value: str) -> Text:
    return Text(value, escaping.python(value))


def _unchanged(name: str, value: Any) -> Any:
    return value


class Writer:
    """Turns values into expressions, and notes the declarations that those must import."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self._parameter = cache(self._declaration)

    def expression(self, value: Any, substitute: Substitute = _unchanged) -> Expression:
        match value:
            case str():
                return _text(value)
            case None | int():
                return Code(repr(value))
            case Code() | Text() | Group():
                return value
            case declarations.Parameter():
                return self._parameter(value, _unchanged)
            case Struct():
                return self._declaration(value, substitute)
            case tuple() | list():
                opening, closing = "()" if isinstance(value, tuple) else "[]"
                return brackets(opening, [self.expression(each, substitute) for each in value], closing)
            case dict() | Mapping():
                items = [(f"{self.expression(key).flat}: ", self.expression(each)) for key, each in value.items()]
                return Group("{", items, "}")
            case float():
                return Code(re.sub("inf|nan", r'float("\g<0>")', repr(value).replace("e+", "e")))
            case bytes():
                return Code("b" + _bytes_literal(value))
        raise TypeError(f"a {type(value).__name__} cannot be written as a Python literal")

    def _declaration(self, value: Struct, substitute: Substitute) -> Expression:
        if isinstance(value, declarations.Hints) and value in NAMED_HINTS:
            self.names.add(NAMED_HINTS[value])
            return Code(NAMED_HINTS[value])
        kind = type(value)
        self.names.add(kind.__name__)
        items = [
            (label, self.expression(substitute(name, held), substitute))
            for name, label, default in _fields(kind)
            if (held := getattr(value, name)) != default
        ]
        return Group(f"{kind.__name__}(", items, ")")


def literal(value: Any, indent: int = 0, before: str = "", after: str = "") -> str:
    """The value as source, for a line `indent` spaces deep on which it stands between `before` and `after`."""
    text = lay_out(Writer().expression(value), " " * indent, before, after)
    return text[indent + len(before) : len(text) - len(after)]


@cache
def _fields(kind: type[Struct]) -> list[tuple[str, str, Any]]:
    """Each field's name, label and default. Required fields that can be passed by position have no label."""
    return [
        (
            each.name,
            "" if each.required and each.name in kind.__match_args__ else f"{each.name}=",
            each.default if each.default_factory is NODEFAULT else each.default_factory(),
        )
        for each in structs.fields(kind)
    ]


def _bytes_literal(data: bytes) -> str:
    return escaping.python(data.decode("latin-1")).encode("ascii", "backslashreplace").decode()


def _wrap(text: str, room: int) -> Iterator[str]:
    """Pieces that add up to the text. Each ends a line of it, or is as many words as make a literal of `room`."""
    line = ""
    for word in _WORD.findall(text):
        if line and (line.endswith("\n") or not _fits(line + word, room)):
            yield line
            line = ""
        line += word
    yield line


def _fits(text: str, room: int) -> bool:
    return columns(escaping.python(text)) <= room


def json_document(entries: Mapping[str, Json]) -> str:
    """An object whose entries are sorted and never on one line, so that a new one only adds lines."""
    return visible_json(_write(dict(sorted(entries.items())), "", room=0)) + "\n"


def _write(value: Json, indent: str, room: int) -> str:
    if isinstance(value, str):
        return encode_basestring(value)
    if not value or not isinstance(value, dict | list | tuple):
        return json.dumps(value)
    inner = indent + _INDENT
    inner_room = LINE_LENGTH - len(inner) - len(",") if indent else 0
    parts = []
    # Loops, as comprehensions would double the frames that a deeply nested schema takes.
    if isinstance(value, dict):
        opening, closing = "{}"
        for key, each in value.items():
            label = f"{encode_basestring(key)}: "
            parts.append(label + _write(each, inner, inner_room - len(label)))
    else:
        opening, closing = "[]"
        for each in value:
            parts.append(_write(each, inner, inner_room))
    if sum(map(len, parts)) + len(", ") * len(parts) <= room:
        return opening + ", ".join(parts) + closing
    return f"{opening}\n{inner}" + f",\n{inner}".join(parts) + f"\n{indent}{closing}"
