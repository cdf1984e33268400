"""Names packages, tools and arguments. No name depends on where its owner stands in the document."""

import hashlib
import keyword
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from ..diagnostics import Findings, Place
from ..runtime.paging.page_arguments import PAGE
from ..runtime.results.selection import SELECT

MAX_LENGTH = 64

_IMPORTED = """
    annotated_doc annotated_types anyio certifi cffi charset_normalizer click conftest cryptography fastapi google h11
    httptools huey idna iniconfig jmespath jsonschema_rs jwt mcp mcpgen msgspec opentelemetry packaging pip
    platformdirs pluggy py pycparser pycurl pydantic pydantic_core pygments pytest redis requests setuptools starlette
    tests typing_extensions typing_inspection urllib3 uvicorn uvloop yaml
"""
"""What a server's environment holds. Listed, as a name must not depend on what is installed where it is built."""
_TAKEN = frozenset({*_IMPORTED.split(), *keyword.kwlist, *sys.stdlib_module_names})

_SYMBOLS = {"<=": "lte", ">=": "gte", "!=": "ne", "[]": "list", "<": "lt", ">": "gt", "=": "eq", "!": "not"}
_SYMBOLS |= {"~": "like", "$": "dollar", "@": "at", "*": "all", "#": "hash", "+": "plus", "%": "percent"}
_SYMBOL = re.compile("|".join(map(re.escape, _SYMBOLS)))

_OUTSIDE_TOOL = re.compile(r"[^A-Za-z0-9_-]+")
_OUTSIDE_ARGUMENT = re.compile(r"[^A-Za-z0-9_.-]+")


def package_name(text: str) -> str:
    """An importable name that resembles `text` and shadows nothing."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = "_".join(re.findall(r"[a-z0-9]+", plain.lower()))
    if len(name) > 40:
        name = name[:41].rpartition("_")[0] or name[:40]
    if not name[:1].isalpha():
        return f"api_{name}".rstrip("_")
    return f"{name}_mcp" if name in _TAKEN else name


def given_package_name(text: str, place: Place, findings: Findings) -> str:
    """The name that a user chose, with `-` as `_`. One that cannot be a package is an error."""
    name = text.replace("-", "_")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,99}", name):
        cause = "is not a letter followed by at most 99 letters, digits and underscores"
    elif name in _TAKEN:
        cause = "would shadow a Python keyword or a module that the server or its tests import"
    else:
        return name
    findings.error(place, "bad-name", f'the name "{text}" {cause}', f'choose another, such as "{package_name(text)}"')
    return package_name(text)


def with_digest(name: str, identity: str) -> str:
    digest = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:8]
    return f"{name[: MAX_LENGTH - 9].rstrip('_')}_{digest}".lstrip("_")


def settle(wishes: Sequence[Sequence[str]], taken: Iterable[str] = ()) -> list[str]:
    """Give each its first wish that is valid, still free and not wished by another in the same round.

    All have equally many wishes, an empty one passes its round, and the last must be unique.
    """
    names, used = [""] * len(wishes), set(taken)
    for wished in zip(*wishes, strict=True):
        waiting = {index: wish for index, wish in enumerate(wished) if not names[index]}
        counts = Counter(waiting.values())
        for index, wish in waiting.items():
            if counts[wish] == 1 and 0 < len(wish) <= MAX_LENGTH and wish not in used:
                names[index] = wish
                used.add(wish)
    return names


def cleaned(text: str, outside: re.Pattern[str] = _OUTSIDE_ARGUMENT) -> str:
    return outside.sub("_", text).strip("_") if outside.search(text) else text


def tool_names(operations: Sequence[tuple[str, str, str]]) -> list[str]:
    """A name for each operationId, method and path."""
    return settle([_tool_wishes(*operation) for operation in operations])


def _tool_wishes(operation_id: str, method: str, path: str) -> tuple[str, ...]:
    clean = cleaned(operation_id, _OUTSIDE_TOOL)
    route = "_".join([method.lower(), *re.findall(r"[A-Za-z0-9]+", path.replace("{", "/by/"))])
    derived = f"{clean}_{route}" if clean else route
    return clean if clean == operation_id else "", clean, derived, with_digest(derived, f"{method} {path}")


def argument_names(slots: Sequence[tuple[str, str]], taken: Iterable[str] = ()) -> list[str]:
    """A name for each wire name and location."""
    places = Counter(name for name, _ in slots)
    wishes = [_argument_wishes(name, location, places[name] > 1) for name, location in slots]
    return settle(wishes, taken=[SELECT, PAGE, *taken])


@lru_cache(maxsize=4096)
def _argument_wishes(name: str, location: str, repeated: bool) -> tuple[str, ...]:
    clean = cleaned(name)
    telling = "_".join(filter(None, [clean, *(_SYMBOLS[symbol] for symbol in _SYMBOL.findall(name))]))
    located = f"{telling}_{location}" if telling else ""
    last = with_digest(telling or location, f"{location} {name}")
    if repeated:
        return "", f"{clean}_{location}" if clean else "", "", located, last
    return clean if clean == name else "", clean, telling, located, last
