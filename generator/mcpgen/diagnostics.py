"""Findings (errors, warnings and repairs with source locations), and their text and JSON reports."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

from .runtime.declarations import JsonObject


class Severity(StrEnum):
    """The severity of a finding, from most to least severe."""

    ERROR = "error"
    """A problem that stops the build."""
    SKIPPED = "skipped"
    """An operation that is left out because no correct request can be made for it. An error with --strict."""
    REPAIRED = "repaired"
    """A mistake with only one sensible meaning, which the compiler assumed. An error with --strict."""
    WARNING = "warning"


@dataclass(frozen=True)
class Place:
    """A source location: a file and a JSON pointer."""

    file: str
    pointer: str = ""
    locate: Callable[[], tuple[int, int] | None] = field(default=lambda: None, compare=False, repr=False)
    """A function that returns the line and column, starting at 1.

    It may parse the file again, so it is called only for findings that are shown.
    """

    def __str__(self) -> str:
        return ":".join(map(str, (self.file, *(self.locate() or ()))))


@dataclass(frozen=True)
class Finding:
    """A diagnostic: one problem in the input, with its location and advice on fixing it."""

    severity: Severity
    code: str
    """The kind of problem, in kebab case. Reports group by it."""
    message: str
    place: Place
    help: str = ""

    def __str__(self) -> str:
        lines = [f"{self.place}: {self.severity}: {self.message}"]
        lines += [f"  at {self.place.pointer}"] if self.place.pointer else []
        lines += [f"  help: {self.help}"] if self.help else []
        return "\n".join(lines)


class SpecError(Exception):
    """An error for input that cannot be compiled. It carries all the run's diagnostics, at least one an error."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__()
        self.findings = findings

    @classmethod
    def at(cls, place: Place, code: str, message: str, help: str) -> Self:
        """Create a SpecError with a single error, for a stage that collects no findings."""
        return cls(Finding(Severity.ERROR, code, message, place, help))

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))


class Findings:
    """The diagnostics of one compiler run, in order and without duplicates."""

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
        """Raise SpecError with all the findings, if any of them is an error."""
        if any(finding.severity is Severity.ERROR for finding in self):
            raise SpecError(*self)


_NOUNS = {
    Severity.ERROR: "error",
    Severity.SKIPPED: "skipped operation",
    Severity.REPAIRED: "repair",
    Severity.WARNING: "warning",
}

CHECK_LIMITS = {Severity.ERROR: 20, Severity.SKIPPED: 10, Severity.REPAIRED: 3, Severity.WARNING: 3}
"""How many findings of each code `mcpgen check` shows."""

BUILD_LIMITS = CHECK_LIMITS | {Severity.REPAIRED: 1, Severity.WARNING: 1}
"""How many findings of each code the other commands show."""


def format_count(number: int, noun: str) -> str:
    """Format a number with its noun, such as "1 tool" or "1,200 tools"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_totals(findings: Iterable[Finding]) -> str:
    """Format the number of findings of each severity, such as "1 error, 2 warnings"."""
    counts = Counter(finding.severity for finding in findings)
    return ", ".join(format_count(counts[each], noun) for each, noun in _NOUNS.items() if counts[each]) or "no findings"


def format_findings(findings: Iterable[Finding], limits: Mapping[Severity, int] | None = CHECK_LIMITS) -> str:
    """Format diagnostics grouped by code, with the most severe last so that they stay visible in a terminal.

    If `limits` is None, every finding is shown.
    """
    paragraphs = []
    for group in reversed(_group(findings)):
        first = group[0]
        examples = group[: limits[first.severity]] if limits else group
        lines = [f"{first.code}: {format_count(len(group), _NOUNS[first.severity])}"] if len(group) > 1 else []
        lines += map(str, examples)
        lines += [f"... and {len(group) - len(examples):,} more"] if len(group) > len(examples) else []
        paragraphs.append("\n".join(lines) + "\n")
    return "\n".join(paragraphs)


def is_truncated(findings: Iterable[Finding], limits: Mapping[Severity, int]) -> bool:
    """Return whether `format_findings` would omit any finding under these limits."""
    return any(len(group) > limits[group[0].severity] for group in _group(findings))


def findings_json(findings: Iterable[Finding]) -> list[JsonObject]:
    """Convert findings to JSON objects, the most severe first."""
    return [_finding_json(finding) for group in _group(findings) for finding in group]


def _group(findings: Iterable[Finding]) -> Sequence[Sequence[Finding]]:
    """Group findings by severity and code, the most severe first."""
    groups: dict[tuple[int, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((list(Severity).index(finding.severity), finding.code), []).append(finding)
    return [groups[key] for key in sorted(groups)]


def _finding_json(finding: Finding) -> JsonObject:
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
