"""A journal's entries, as they are stored."""

from collections.abc import Iterable

import msgspec
from msgspec import Raw, Struct

from ..declarations import Json
from ..errors import ToolError
from ..results.status import UpstreamError
from ..results.values import handler_value


class Step(Struct, omit_defaults=True):
    """A call or a question. The field names are part of the store's format."""

    name: str
    writes: bool
    position: str = ""
    """Its branch's position. Empty in steps stored by 0.1.0, which have only `fingerprint` and `stage` to match by."""
    order: str = ""
    """The same position, with tasks named by their order."""
    inputs: Raw = Raw(b"null")
    fingerprint: str = ""
    """A digest of the inputs, for a question or a step stored by 0.1.0."""
    stage: int = 0
    """How many answers its branch had received."""
    state: str = ""
    """A digest of `ctx.state`, if the handler had looked at it and it held anything."""
    keys: tuple[str, ...] = ()
    """A question's keys in `Record.answers`."""
    round_started: float = 0
    delay: float = 0
    """Seconds since the previous step of its branch."""
    duration: float = 0
    ended: tuple[int, int] = (0, 0)
    """How many steps had begun by then, and how many had ended."""
    cancelled: bool = False
    value: Raw = Raw(b"null")
    binary: bool = False
    error: str | None = None
    status: int | None = None

    @property
    def may_have_written(self) -> bool:
        return self.writes and not 400 <= (self.status or 0) < 500

    @property
    def size(self) -> int:
        """Estimate the bytes that it takes in memory."""
        return 500 + len(self.position) + len(self.inputs) + len(self.value) + len(self.error or "")

    async def outcome(self) -> Json:
        """Give the recorded value, or raise the recorded error."""
        if self.error is not None:
            raise ToolError(self.error) if self.status is None else UpstreamError(self.error, self.status)
        return msgspec.json.decode(self.value, type=bytes) if self.binary else await handler_value(self.value)


def caution(steps: Iterable[Step]) -> str:
    """Return a sentence for an error message, or nothing if no write can have gone through."""
    names = dict.fromkeys(step.name for step in steps if step.may_have_written)
    return f" It had already called {', '.join(names)}; check the effect before calling again." if names else ""
