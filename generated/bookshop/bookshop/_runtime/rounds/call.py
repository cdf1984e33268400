"""What running code knows of the request that it serves."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from msgspec import Struct

from ..caller import Caller
from ..upstream.messages import Request
from .dialogue import Dialogue

Report: TypeAlias = Callable[[float, float | None, str | None], Awaitable[None]]
"""Takes progress, total and message."""


class Call(Struct):
    caller: Caller
    dialogue: Dialogue
    report: Report
    confirmed: bool = False
    """The user agreed to the call as a whole, so nothing that it does asks again."""
    keep_poll: Callable[[Request], Awaitable[None]] | None = None
    """In a task: takes the request that asks after a job, once the API has accepted that job."""
    poll: Request | None = None
    """What an earlier run of this task gave to `keep_poll`."""
