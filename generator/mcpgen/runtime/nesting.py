"""How deeply JSON nests, told from its text, which takes a small part of the time that a walk over its values would."""

import re
from array import array
from itertools import accumulate

STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')

_OPEN, _CLOSE = b"\x01", b"\xff"
"""As signed bytes, what each adds to the depth."""
_STEPS = bytes.maketrans(b"[{]}", _OPEN * 2 + _CLOSE * 2)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


def nests_deeper(data: bytes, limit: int) -> bool:
    # Setting strings aside costs several times as much as the first look, which seldom raises a false alarm.
    return _brackets_deeper(data, limit) and _brackets_deeper(STRING.sub(b"", data), limit)


def _brackets_deeper(data: bytes, limit: int) -> bool:
    steps = data.translate(_STEPS, _NOT_BRACKETS)
    # Going from one sibling to the next changes no maximum, and is most of a long list.
    for _ in range(4):
        if len(steps) <= limit:
            return False
        steps = steps.replace(_CLOSE + _OPEN, b"")
    return max(accumulate(array("b", steps)), default=0) > limit
