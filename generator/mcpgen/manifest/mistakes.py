"""Checks and error reports shared by all parts of a manifest: unknown names, misplaced keys and invalid names."""

from collections.abc import Container, Iterable, Sequence
from typing import Protocol

from ..diagnostics import Findings, Place
from ..loader.node import Node
from ..openapi.names import MAX_LENGTH, sanitize_name, with_digest
from ..runtime import text
from ..runtime.declarations import Json
from .format import Entry

_MAX_CHOICES_LENGTH = 160


def nearest(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that is most similar to `name`, or None if none is close."""
    return next(iter(text.close_matches(name, known)), None)


def did_you_mean(suggestion: str | None, fallback: str = "") -> str:
    """Return help text that suggests a name, or `fallback` if there is no suggestion."""
    return f'did you mean "{suggestion}"?' if suggestion else fallback


class Located(Protocol):
    """Anything with a location in a source file, at which an error can be reported."""

    @property
    def place(self) -> Place: ...


def report_unknown(
    findings: Findings,
    at: Located,
    kind: str,
    name: str,
    known: Iterable[str],
    fallback: str = "",
    *,
    suggestion: str | None = None,
) -> None:
    """Report an unknown name. The help suggests the closest known name, or else lists them all and adds `fallback`."""
    names = sorted(known)
    choices = f"choose from {text.join_truncated(names, _MAX_CHOICES_LENGTH)}" if names else ""
    help = did_you_mean(suggestion or nearest(name, names), ", or ".join(filter(None, (choices, fallback))))
    findings.error(at.place, f"unknown-{kind.lower()}", f'unknown {kind} "{name}"', help)


def format_value(value: Json) -> str:
    """Format a value briefly for an error message."""
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return text.clip_json(value)


def require_one_of(findings: Findings, entry: Entry, keys: Sequence[str]) -> str | None:
    """Return which of `keys` the entry sets, and report an error unless it sets exactly one.

    Returns None after an error, or if the key's value is invalid.
    """
    given = [each for each in keys if each in entry.given and entry.at[each].value not in ("", False)]
    if len(given) == 1 and getattr(entry, given[0]):
        return given[0]
    if len(given) > 1:
        message = f"{' and '.join(given)} cannot be used together"
        findings.error(entry.at[given[1]].place, "conflicting-keys", message, "keep one of them")
    elif not given or (given[0] in entry.at and entry.at[given[0]].value is None):
        findings.error(entry.at.place, "missing-key", f'"{entry.at.steps[-1]}" needs one of {", ".join(keys)}')
    return None


def report_misplaced(findings: Findings, entry: Entry, keys: Iterable[str], reason: str) -> None:
    """Report each of `keys` that a manifest entry sets although it does not apply to that kind of entry."""
    for each in sorted(entry.given.intersection(keys)):
        findings.error(entry.at[each].place, "misplaced-key", f'"{each}" has no effect {reason}', "remove it")


def check_name(name: str, what: str, at: Node, findings: Findings, extra_help: str = "") -> None:
    """Report a tool, argument or API name of invalid length or with invalid characters."""
    if not 0 < len(name) <= MAX_LENGTH or sanitize_name(name) != name:
        valid = sanitize_name(name).strip("_")[:MAX_LENGTH]
        message = f"the name of {what} must be 1 to {MAX_LENGTH} letters, digits, _, - or ."
        findings.error(at.place, "bad-name", message, f'write "{valid}"{extra_help}' if valid else "")


def add_prefix(prefix: str, name: str, taken: Container[str]) -> str:
    """Return `prefix_name`, with a hash suffix if it is too long or already taken."""
    joined = f"{prefix.replace('.', '_')}_{name}"
    return joined if len(joined) <= MAX_LENGTH and joined not in taken else with_digest(joined, f"{prefix} {name}")
