"""One change to a server's contract, and all of them together."""

from dataclasses import dataclass
from enum import StrEnum

from ..findings import Finding


class Impact(StrEnum):
    BREAKING = "breaking"
    """A call that worked may fail, or may do more than its caller agreed to."""
    COMPATIBLE = "compatible"
    WORDING = "wording"
    """Only text that people and models read."""


@dataclass(frozen=True)
class Change:
    impact: Impact
    kind: str
    """`server`, `tool`, `resource` or `prompt`."""
    name: str
    path: str
    """Such as `arguments.items[].sku` or `output.total`. Empty for the thing itself."""
    message: str


@dataclass(frozen=True)
class Diff:
    changes: tuple[Change, ...]
    findings: tuple[Finding, ...] = ()
    """The filters that match nothing on either side."""

    @property
    def breaking(self) -> bool:
        return any(change.impact is Impact.BREAKING for change in self.changes)

    def having(self, impact: Impact) -> list[Change]:
        return [change for change in self.changes if change.impact is impact]
