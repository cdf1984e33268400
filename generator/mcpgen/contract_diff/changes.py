"""The result of a diff, and its text, Markdown and JSON formats."""

import json
import re
from dataclasses import dataclass
from enum import StrEnum
from itertools import groupby

from ..diagnostics import Finding
from ..emit.escaping import code, line


class Impact(StrEnum):
    """The effect of a change on callers."""

    BREAKING = "breaking"
    """A call that worked may fail, or may do more than its caller agreed to."""
    COMPATIBLE = "compatible"
    WORDING = "wording"
    """Only descriptive text changed."""


@dataclass(frozen=True)
class Change:
    """One difference between two versions of a server's tools, resources or prompts."""

    impact: Impact
    kind: str
    """The kind of thing that changed: `server`, `tool`, `resource` or `prompt`."""
    name: str
    path: str
    """The path to the field that changed, such as `arguments.items[].sku`. Empty for the whole tool or other item."""
    message: str


@dataclass(frozen=True)
class Diff:
    """All differences between two versions of a server's tools, resources and prompts."""

    changes: tuple[Change, ...]
    findings: tuple[Finding, ...] = ()
    """Warnings about filters that match nothing on either side."""

    @property
    def breaking(self) -> bool:
        return any(change.impact is Impact.BREAKING for change in self.changes)

    def having(self, impact: Impact) -> list[Change]:
        """Return the changes with this impact."""
        return [change for change in self.changes if change.impact is impact]


_HEADINGS = {Impact.BREAKING: "Breaking", Impact.COMPATIBLE: "Compatible", Impact.WORDING: "Wording only"}


def as_text(diff: Diff) -> str:
    lines = []
    for impact, heading in _HEADINGS.items():
        if changes := diff.having(impact):
            lines.append(heading)
            for (kind, name), own in groupby(changes, key=lambda change: (change.kind, change.name)):
                lines += [f"  {kind} {name}", *(f"    {_format_change(change)}" for change in own)]
            lines.append("")
    return "\n".join([*lines, _totals(diff)])


def as_markdown(diff: Diff) -> str:
    lines = ["## Changes to the MCP contract", "", _totals(diff)]
    for impact, heading in _HEADINGS.items():
        if changes := diff.having(impact):
            lines += ["", f"### {heading}", "", "| What | Where | Change |", "|---|---|---|"]
            lines += [
                f"| {each.kind} {_cell(each.name)} | {_cell(each.path)} | {_cell(each.message)} |" for each in changes
            ]
    return "\n".join(lines)


def as_json(diff: Diff) -> str:
    totals = {impact: len(diff.having(impact)) for impact in Impact}
    return json.dumps({"breaking": diff.breaking, "totals": totals, "changes": list(map(vars, diff.changes))}, indent=2)


FORMATS = {"text": as_text, "markdown": as_markdown, "json": as_json}


def _format_change(change: Change) -> str:
    return f"{change.path}: {change.message}" if change.path else change.message


def _totals(diff: Diff) -> str:
    counts = [f"{len(diff.having(impact))} {heading.lower()}" for impact, heading in _HEADINGS.items()]
    return ", ".join(counts) + "." if diff.changes else "No changes."


def _cell(text: str) -> str:
    """Escape text for a Markdown table, so that it cannot become markup, a link or a mention in a pull request."""
    text = line(text)
    return text if re.fullmatch(r"[A-Za-z0-9 ,-]*", text) else code(text)
