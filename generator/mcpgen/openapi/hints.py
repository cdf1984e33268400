"""Says what a call may do, by the rule that the runtime also applies to a handler's own requests."""

from ..runtime.hints import hints_for

__all__ = ["hints_for"]
