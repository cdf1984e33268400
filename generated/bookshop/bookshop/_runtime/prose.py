"""Text and JSON cut to a length that suits a message or a summary."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches

from .declarations import Json
from .json_codec import encode

_SENTENCE_END = re.compile(r"(?<!\be\.g)(?<!\bi\.e)\.\s|\n\s*\n")
_LINK = re.compile(r"\[([^\[\]]+)\]\([^()\s]+\)")
_LONGEST_NAME = 200


def size(value: Json) -> int:
    return len(encode(value))


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1].rstrip() + "…"


def first_sentence(text: str, length: int) -> str:
    start = _LINK.sub(r"\1", text.strip()[: 3 * length])
    return clip(" ".join(_SENTENCE_END.split(start, maxsplit=1)[0].split()), length)


def shown(value: Json, length: int = 80) -> str:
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
