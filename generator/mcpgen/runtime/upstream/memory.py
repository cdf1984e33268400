"""Bounds the memory that large replies take together, by pausing downloads."""

import asyncio
from collections.abc import Callable
from typing import Any

UNCOUNTED = 256 << 10
"""The first bytes of a reply, which never wait."""


class ReplyMemory:
    """Counts the bytes of each task's latest large reply, from its download until the task ends.

    Over the limit, downloads wait. The oldest goes on unless complete replies fill the limit by themselves, so partial
    ones cannot block each other for good.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._partial: dict[asyncio.Task[Any], int] = {}
        self._complete: dict[asyncio.Task[Any], int] = {}
        self._waiting: dict[asyncio.Task[Any], Callable[[], object]] = {}

    def grow(self, task: asyncio.Task[Any], size: int, resume: Callable[[], object]) -> bool:
        """Let a task's download reach `size` bytes. If it must wait, `resume` is called when it can ask again."""
        if task not in self._partial:
            if self._complete.pop(task, None) is None:
                task.add_done_callback(self._release)
            self._partial[task] = 0
        free = self._limit - sum(self._complete.values())
        if sum(self._partial.values()) < free or (free > 0 and task is next(iter(self._partial))):
            self._partial[task] = size
            return True
        self._waiting[task] = resume
        return False

    def finish(self, task: asyncio.Task[Any], size: int) -> None:
        """End a task's download, of which it keeps `size` bytes."""
        if self._partial.pop(task, None) is not None:
            self._complete[task] = size
            self._waiting.pop(task, None)
            self._wake()

    def _release(self, task: asyncio.Task[Any]) -> None:
        self._complete.pop(task, None)
        self._wake()

    def _wake(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for resume in waiting.values():
            resume()
