"""Findings for people and for programs."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

from .runtime.declarations import JsonObject


class Severity(StrEnum):
    ERROR = "error"
    """Nothing is built."""
    SKIPPED = "skipped"
    """An operation cannot be called rightly and is left out. An error with --strict."""
    REPAIRED = "repaired"
    """A flaw had one reading, which was taken. An error with --strict."""
    WARNING = "warning"


@dataclass(frozen=True)
class Place:
    file: str
    pointer: str = ""
    locate: Callable[[], tuple[int, int] | None] = field(default=lambda: None, compare=False, repr=False)
    """Gives line and column, from 1. It may parse the file again, so only findings that are shown call it."""

    def __str__(self) -> str:
        return ":".join(map(str, (self.file, *(self.locate() or ()))))


@dataclass(frozen=True)
class Finding:
    severity: Severity
    code: str
    """The kind of flaw, in kebab case. Reports group by it."""
    message: str
    place: Place
    help: str = ""

    def __str__(self) -> str:
        lines = [f"{self.place}: {self.severity}: {self.message}"]
        lines += [f"  at {self.place.pointer}"] if self.place.pointer else []
        lines += [f"  help: {self.help}"] if self.help else []
        return "\n".join(lines)


class SpecError(Exception):
    """The input cannot be used. Carries every finding of the run, at least one of them an error."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__()
        self.findings = findings

    @classmethod
    def at(cls, place: Place, code: str, message: str, help: str) -> Self:
        """With one error, for a stage that collects no findings."""
        return cls(Finding(Severity.ERROR, code, message, place, help))

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))


class Findings:
    """Collects the findings of one run, each once."""

    def __init__(self) -> None:
        self._found: dict[Finding, None] = {}

    def __iter__(self) -> Iterator[Finding]:
        return iter(self._found)

    @property
    def count(self) -> int:
        return len(self._found)

    def extend(self, findings: Iterable[Finding]) -> None:
        self._found.update(dict.fromkeys(findings))

    def error(self, place: Place, code: str, message: str, help: str = "") -> None:
        self.extend([Finding(Severity.ERROR, code, message, place, help)])

    def skipped(self, place: Place, code: str, message: str, help: str = "") -> None:
        self.extend([Finding(Severity.SKIPPED, code, message, place, help)])

    def repaired(self, place: Place, code: str, message: str, help: str = "") -> None:
        self.extend([Finding(Severity.REPAIRED, code, message, place, help)])

    def warning(self, place: Place, code: str, message: str, help: str = "") -> None:
        self.extend([Finding(Severity.WARNING, code, message, place, help)])

    def raise_errors(self) -> None:
        if any(finding.severity is Severity.ERROR for finding in self):
            raise SpecError(*self)


_NOUNS = {
    Severity.ERROR: "error",
    Severity.SKIPPED: "skipped operation",
    Severity.REPAIRED: "repair",
    Severity.WARNING: "warning",
}

# How many findings of one kind are shown.
SOME = {Severity.ERROR: 20, Severity.SKIPPED: 10, Severity.REPAIRED: 3, Severity.WARNING: 3}

FEW = SOME | {Severity.REPAIRED: 1, Severity.WARNING: 1}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tally(findings: Iterable[Finding]) -> str:
    counts = Counter(finding.severity for finding in findings)
    return ", ".join(counted(counts[each], noun) for each, noun in _NOUNS.items() if counts[each]) or "no findings"


def as_text(findings: Iterable[Finding], shown: Mapping[Severity, int] | None = SOME) -> str:
    """The gravest come last, where a terminal leaves them in view. With None for `shown`, nothing is left out."""
    paragraphs = []
    for group in reversed(_groups(findings)):
        first = group[0]
        examples = group[: shown[first.severity]] if shown else group
        lines = [f"{first.code}: {counted(len(group), _NOUNS[first.severity])}"] if len(group) > 1 else []
        lines += map(str, examples)
        lines += [f"... and {len(group) - len(examples):,} more"] if len(group) > len(examples) else []
        paragraphs.append("\n".join(lines) + "\n")
    return "\n".join(paragraphs)


def abridged(findings: Iterable[Finding], shown: Mapping[Severity, int]) -> bool:
    return any(len(group) > shown[group[0].severity] for group in _groups(findings))


def findings_json(findings: Iterable[Finding]) -> list[JsonObject]:
    return [_entry(finding) for group in _groups(findings) for finding in group]


def _groups(findings: Iterable[Finding]) -> Sequence[Sequence[Finding]]:
    groups: dict[tuple[int, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((list(Severity).index(finding.severity), finding.code), []).append(finding)
    return [groups[key] for key in sorted(groups)]


def _entry(finding: Finding) -> JsonObject:
    line, column = finding.place.locate() or (None, None)
    return {
        "severity": finding.severity,
        "code": finding.code,
        "message": finding.message,
        "help": finding.help,
        "file": finding.place.file,
        "line": line,
        "column": column,
        "pointer": finding.place.pointer,
    }
