"""Turns the bytes of a document into JSON values, whatever the file is called."""

import gc
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from .input_limits import Budget, OverLimit, Unreadable, deep_recursion
from .node import Position, Steps
from .positions import JsonOutline, Outline, YamlOutline, position_after
from .yaml_parser import SURROGATE_ESCAPE, finite, join_surrogates, parse_yaml

# A YAML flow mapping opens with a brace too, but its first key is seldom in double quotes.
_JSON = re.compile(r'\s*(?:/[/*]|\{\s*["}/]|\[\s*["{[])')
_LOOKALIKES = (
    (
        re.compile(r"\s*<[!?a-zA-Z]"),
        "an HTML or XML page",
        "use the JSON or YAML file itself; a documentation page links to it, and a code host calls it raw",
    ),
    (re.compile(r"\s*```"), "a Markdown code block", "remove the lines that start with ```"),
)
_SAVE_AS_UTF8 = "save the file as UTF-8"


def parse_json(text: str, budget: Budget) -> tuple[Any, list[Steps]]:
    """The document's value, and the keys that it repeats."""
    try:
        value = _decode_json(text)
    except RecursionError:
        raise budget.limits.too_deep() from None
    budget.limits.check_depth(value)
    # A repeated key takes its colon with it. Counting is far quicker than looking at every key.
    intact = msgspec.json.encode(value).count(b":") == text.count(":") + len(re.findall(r"\\u003[aA]", text))
    return value, [] if intact else JsonOutline(text).repeated


def _decode_json(text: str) -> Any:
    try:
        return msgspec.json.Decoder(float_hook=finite).decode(text)
    except msgspec.DecodeError:
        return _decode_irregular(text)


def _decode_irregular(text: str) -> Any:
    """Takes raw tabs and line breaks in strings, NaN and lone surrogates, and knows the line of any other flaw."""
    try:
        value = json.loads(text, strict=False, parse_float=finite, parse_constant=str)
    except json.JSONDecodeError as error:
        cause, help = _explain(error)
        raise Unreadable("malformed", f"invalid JSON: {cause}", help, (error.lineno, error.colno)) from None
    except ValueError:
        raise Unreadable("malformed", "a number has thousands of digits", "write it as a string") from None
    if re.search(SURROGATE_ESCAPE, text):
        return json.loads(join_surrogates(json.dumps(value, ensure_ascii=False)))
    return value


def _explain(error: json.JSONDecodeError) -> tuple[str, str]:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].strip()
    if not after or error.msg.startswith("Unterminated"):
        return "the text ends too early", "check that the file is complete, and close each quote and bracket"
    if after.startswith(("//", "/*")):
        return "comments are not allowed", "remove the comment, or write the document as YAML"
    if (before.endswith(",") and after[0] in "]}") or "trailing comma" in error.msg:
        return "a comma comes before a closing bracket", "remove the comma"
    return error.msg[0].lower() + error.msg[1:], "check the commas, quotes and brackets here and just before"


@dataclass(frozen=True)
class Parsed:
    value: Any
    repeated: list[Steps]
    """Keys that stand twice in one mapping. The last value is kept."""
    text: str
    outline_type: type[JsonOutline] | type[YamlOutline]

    def position(self, steps: Steps) -> Position:
        return self._outline.position(steps)

    @cached_property
    def _outline(self) -> Outline:
        with _collector_paused():
            return self.outline_type(self.text)


def parse(data: bytes, name: str, budget: Budget) -> Parsed:
    text = _decode(data)
    for opening, kind, help in _LOOKALIKES:
        if opening.match(text):
            raise Unreadable("not-a-spec", f"this is {kind}, not JSON or YAML", help, (1, 1))
    with _collector_paused(), deep_recursion():
        parsed = _parse_json_like(text, name, budget) if _JSON.match(text) else _parse_yaml(text, budget)
    if parsed.value is None:
        raise Unreadable("empty", "the document is empty", "check that it was saved or downloaded whole", (1, 1))
    return parsed


def _parse_yaml(text: str, budget: Budget) -> Parsed:
    return Parsed(*parse_yaml(text if text.strip() else "", budget), text, YamlOutline)


def _parse_json_like(text: str, name: str, budget: Budget) -> Parsed:
    try:
        return Parsed(*parse_json(text, budget), text, JsonOutline)
    except Unreadable as as_json:
        # Much broken JSON is valid YAML with another meaning, so only a file that says it is YAML is read so.
        if isinstance(as_json, OverLimit) or not name.lower().endswith((".yaml", ".yml")):
            raise
        try:
            return _parse_yaml(text, budget)
        except Unreadable as as_yaml:
            raise (as_yaml if isinstance(as_yaml, OverLimit) else as_json) from None


def _decode(data: bytes) -> str:
    if b"\0" in data:
        message = "the file is not UTF-8: it has NUL bytes, as UTF-16, UTF-32 and binary files do"
        raise Unreadable("encoding", message, _SAVE_AS_UTF8, (data.count(b"\n", 0, data.index(0)) + 1, 1))
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        byte, before = error.object[error.start], error.object[: error.start].decode()
        message = f"the file is not UTF-8: byte 0x{byte:02X} suggests an encoding such as Latin-1 or Windows-1252"
        raise Unreadable("encoding", message, _SAVE_AS_UTF8, position_after(before)) from None


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A parse makes many objects and no cycles, so collecting during it only takes time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
