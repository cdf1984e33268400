"""The names that a manifest gives."""

from collections.abc import Container, Iterable, Sequence
from typing import Protocol

from ..diagnostics import Findings, Place
from ..loader.node import Node
from ..openapi.names import MAX_LENGTH, cleaned, with_digest
from ..runtime import text
from ..runtime.declarations import Json
from .format import Entry

_LISTED = 160


def nearest(name: str, known: Iterable[str]) -> str | None:
    return next(iter(text.nearest(name, known)), None)


def suggesting(near: str | None, otherwise: str = "") -> str:
    return f'did you mean "{near}"?' if near else otherwise


class Located(Protocol):
    @property
    def place(self) -> Place: ...


def unknown(
    findings: Findings,
    at: Located,
    kind: str,
    name: str,
    known: Iterable[str],
    otherwise: str = "",
    *,
    meant: str | None = None,
) -> None:
    """`otherwise` is the way out where no known name is near."""
    names = sorted(known)
    choices = f"choose from {text.series(names, _LISTED)}" if names else ""
    help = suggesting(meant or nearest(name, names), ", or ".join(filter(None, (choices, otherwise))))
    findings.error(at.place, f"unknown-{kind.lower()}", f'unknown {kind} "{name}"', help)


def shown(value: Json) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return text.clip_json(value)


def one_of(findings: Findings, entry: Entry, keys: Sequence[str]) -> str | None:
    """Which of the keys the entry has a usable value for. It must give exactly one."""
    given = [each for each in keys if each in entry.given and entry.at[each].value not in ("", False)]
    if len(given) == 1 and getattr(entry, given[0]):
        return given[0]
    if len(given) > 1:
        message = f"{' and '.join(given)} cannot be used together"
        findings.error(entry.at[given[1]].place, "conflicting-keys", message, "keep one of them")
    elif not given or (given[0] in entry.at and entry.at[given[0]].value is None):
        findings.error(entry.at.place, "missing-key", f'"{entry.at.steps[-1]}" needs one of {", ".join(keys)}')
    return None


def misplaced(findings: Findings, entry: Entry, keys: Iterable[str], reason: str) -> None:
    for each in sorted(entry.given.intersection(keys)):
        findings.error(entry.at[each].place, "misplaced-key", f'"{each}" has no effect {reason}', "remove it")


def check_name(name: str, what: str, at: Node, findings: Findings, also: str = "") -> None:
    if not 0 < len(name) <= MAX_LENGTH or cleaned(name) != name:
        valid = cleaned(name).strip("_")[:MAX_LENGTH]
        message = f"the name of {what} must be 1 to {MAX_LENGTH} letters, digits, _, - or ."
        findings.error(at.place, "bad-name", message, f'write "{valid}"{also}' if valid else "")


def prefixed(prefix: str, name: str, taken: Container[str]) -> str:
    joined = f"{prefix.replace('.', '_')}_{name}"
    return joined if len(joined) <= MAX_LENGTH and joined not in taken else with_digest(joined, f"{prefix} {name}")
