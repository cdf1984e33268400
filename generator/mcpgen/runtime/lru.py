"""A cache of bounded size."""

from collections import OrderedDict
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

MAX_ENTRIES = 10_000


class LruCache(OrderedDict[K, V]):
    """A mapping that evicts the least recently written entry. Reads do not count as use, which keeps them fast."""

    def __init__(self, max_entries: int | None = None) -> None:
        super().__init__()
        self._max_entries = max_entries or MAX_ENTRIES

    def put(self, key: K, value: V) -> None:
        """Store a value, and evict the oldest entry if the cache is full."""
        self[key] = value
        self.move_to_end(key)
        if len(self) > self._max_entries:
            self.popitem(last=False)
