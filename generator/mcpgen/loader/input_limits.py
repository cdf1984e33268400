"""Limits on the size and nesting depth of a spec, and the loader's exceptions."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from ..diagnostics import Finding, Place, Severity, SpecError
from .node import Position

_SIZE_VARIABLE = "MCPGEN_MAX_SPEC_SIZE"
_DEPTH_VARIABLE = "MCPGEN_MAX_DEPTH"
_UNITS = {"GB": 1 << 30, "MB": 1 << 20, "KB": 1 << 10, "": 1}
_FRAMES_PER_LEVEL = 20
# Parsers written in C recurse on the native stack, which a higher recursion limit would let them overrun.
_MAX_DEPTH = 1000


class LoadError(Exception):
    """A failure to read or parse a document.

    It is raised by code that sees only bytes or text; the caller adds the file name and what referred to it.
    """

    def __init__(self, code: str, message: str, help: str, position: Position | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.help = help
        self.position = position

    def place(self, file: str) -> Place:
        return Place(file, locate=lambda: self.position)

    def finding(self, place: Place) -> Finding:
        return Finding(Severity.ERROR, self.code, self.message, place, self.help)


class LimitError(LoadError):
    """A size or depth limit was exceeded. It ends the run, even if the document was reached through a `$ref`."""


@dataclass(frozen=True)
class Limits:
    """The maximum size and nesting depth of the input."""

    size: int = 200 * _UNITS["MB"]
    """Maximum bytes in all the files of one run, with YAML aliases expanded."""
    depth: int = 500

    @classmethod
    def from_environment(cls) -> Self:
        """Read the limits from environment variables. Raises SpecError for an invalid value."""
        size = os.environ.get(_SIZE_VARIABLE) or str(cls.size)
        depth = os.environ.get(_DEPTH_VARIABLE) or str(cls.depth)
        amount = re.fullmatch(r"([1-9][0-9]{0,14}) ?([KMG]B|)", size.upper())
        if not amount:
            raise _bad_setting(_SIZE_VARIABLE, size, "give a number of bytes, or a size such as 500MB")
        if not re.fullmatch(r"[1-9][0-9]{0,3}", depth) or int(depth) > _MAX_DEPTH:
            raise _bad_setting(_DEPTH_VARIABLE, depth, f"give a number of levels from 1 to {_MAX_DEPTH}")
        return cls(int(amount[1]) * _UNITS[amount[2]], int(depth))

    def too_deep(self, position: Position | None = None) -> LimitError:
        """Return the error for exceeding the depth limit."""
        message = f"nesting is deeper than the limit of {self.depth} levels"
        return LimitError("too-deep", message, f"move inner parts behind a $ref, or raise {_DEPTH_VARIABLE}", position)

    def too_large(self, cause: str, position: Position | None = None) -> LimitError:
        """Return the error for exceeding the size limit. `cause` starts its message."""
        unit = next(unit for unit, factor in _UNITS.items() if self.size % factor == 0)
        message = f"{cause} the limit of {self.size // _UNITS[unit]} {unit or 'bytes'}"
        return LimitError("too-large", message, f"if you trust the spec, raise {_SIZE_VARIABLE}", position)

    def check_depth(self, value: Any) -> int:
        """Return the nesting depth of `value`. Raises LimitError if it exceeds the limit."""
        level = [value] if isinstance(value, dict | list) else []
        for depth in range(self.depth + 1):
            if not level:
                return depth
            # Keyed by identity, so that a value with many aliases is visited once a level.
            below = {
                id(child): child
                for parent in level
                for child in (parent.values() if type(parent) is dict else parent)
                if type(child) is dict or type(child) is list
            }
            level = list(below.values())
        raise self.too_deep()


class Budget:
    """A count of the input bytes that one compiler run has used towards the size limit."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.spent = 0

    def spend(self, size: int, cause: str = "the spec is larger than", position: Position | None = None) -> None:
        """Add `size` bytes to the count. Raises LimitError if that exceeds the limit."""
        self.spent += size
        if self.spent > self.limits.size:
            raise self.limits.too_large(cause, position)


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Raise the recursion limit enough for the deepest allowed document. Also works as a decorator."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, _MAX_DEPTH * _FRAMES_PER_LEVEL))
    try:
        yield
    finally:
        sys.setrecursionlimit(before)


def _bad_setting(name: str, value: str, help: str) -> SpecError:
    return SpecError.at(Place(name), "bad-setting", f'"{value}" is not a valid limit', help)
