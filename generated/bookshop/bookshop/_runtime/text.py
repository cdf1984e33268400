"""Text and JSON cut to a length that suits a message or a summary."""

import re
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches

from .declarations import Json
from .json_codec import encode

_CAMEL_JOINT = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
# Chinese and Japanese put no spaces between words, so each of their characters counts as one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_PLURALS = (("people", "person"), ("ies", "y"), ("sses", "ss"), ("uses", "us"), ("xes", "x"), ("ches", "ch"))

IDENTIFIERS = frozenset({"id", "ids", "uid", "uuid", "guid", "sid", "gid", "key", "keys", "slug", "uri", "uris"})
"""The last word of a name that holds an id."""

# Doubled braces are literal, and so are braces around anything but a name, such as a JSON example.
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([A-Za-z_][\w.-]*)\}")

_SENTENCE_END = re.compile(r"(?<!\be\.g)(?<!\bi\.e)\.\s|\n\s*\n")
_LINK = re.compile(r"\[([^\[\]]+)\]\([^()\s]+\)")
_LONGEST_NAME = 200


def words(text: str) -> list[str]:
    return _WORD.findall(_CAMEL_JOINT.sub(" ", text).lower())


def singular(word: str) -> str:
    for plural, ending in _PLURALS:
        if word.endswith(plural):
            return word.removesuffix(plural) + ending
    return word if word.endswith(("ss", "us", "is")) else word.removesuffix("s")


def kind(word: str) -> str:
    """A form of a noun that its singular and its plural share, even where `singular` guesses wrong (movies, caches)."""
    return re.sub(r"(?:ie|y)$", "i", singular(word)).removesuffix("e")


def placeholders(text: str) -> list[str]:
    return [name for name in _PLACEHOLDER.findall(text) if name]


def fill(text: str, values: Mapping[str, Json]) -> str:
    """In one pass, so that braces in a value stay text. A name without a value leaves a gap."""
    return _PLACEHOLDER.sub(lambda match: to_text(values.get(match[1], "")) if match[1] else match[0][0], text)


def to_text(value: Json) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else encode(value).decode()


def json_size(value: Json) -> int:
    return len(encode(value))


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1].rstrip() + "…"


def first_sentence(text: str, length: int) -> str:
    start = _LINK.sub(r"\1", text.strip()[: 3 * length])
    return clip(" ".join(_SENTENCE_END.split(start, maxsplit=1)[0].split()), length)


def clip_json(value: Json, length: int = 80) -> str:
    return clip(encode(value).decode(), length)


def series(items: Collection[str], length: int) -> str:
    """As many of the items as fit, and the number of the rest."""
    kept: list[str] = []
    for item in items:
        length -= len(item) + 2
        if length < 0 and kept:
            return f"{', '.join(kept)} and {len(items) - len(kept)} more"
        kept.append(item)
    return ", ".join(kept)


def nearest(name: str, names: Iterable[str], count: int = 1) -> list[str]:
    """The names that `name` may be a slip for, whatever their case and separators."""
    spellings = {_letters(each): each for each in names}
    return [spellings[each] for each in get_close_matches(_letters(name), spellings, count, cutoff=0.7)]


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name[:_LONGEST_NAME].lower())
