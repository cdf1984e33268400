"""A cache of bounded size."""

from collections import OrderedDict
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

MOST_ENTRIES = 10_000


class LruCache(OrderedDict[K, V]):
    """Forgets what was kept longest ago, so that a lookup has no bookkeeping to do."""

    def keep(self, key: K, value: V) -> None:
        self[key] = value
        self.move_to_end(key)
        if len(self) > MOST_ENTRIES:
            self.popitem(last=False)
