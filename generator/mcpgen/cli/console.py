"""All that the command prints, made safe for a terminal."""

import json
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from .. import diagnostics
from ..diagnostics import Finding

# Control characters, and those that reorder or break a line on screen.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_TICK = 0.5
_ERASE_LINE = "\r\x1b[K"


class CommandError(Exception):
    """The command cannot go on, for a reason that lies outside the spec."""

    def __init__(self, message: str, help: str = "", *, status: int = 1) -> None:
        super().__init__(f"{message}\n  help: {help}" if help else message)
        self.status = status


def printable(text: str) -> str:
    """The escapes are JSON's, so that JSON text keeps its meaning."""
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def say(text: str) -> None:
    print(printable(text), flush=True)


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def show_findings(findings: Sequence[Finding]) -> None:
    if findings:
        warn(diagnostics.as_text(findings, diagnostics.FEW))
    if diagnostics.abridged(findings, diagnostics.FEW):
        warn(f'{diagnostics.tally(findings)}. "mcpgen check SPEC --all" shows every one.\n')


def shows_unicode() -> bool:
    return sys.stdout.encoding.lower() == "utf-8"


def json_text(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=not shows_unicode())


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Gives a function that names the current stage. A terminal shows it once the work has taken a moment."""
    stages = ["Starting"]
    if not sys.stderr.isatty():
        yield stages.append
        return
    done, started = threading.Event(), time.monotonic()

    def show() -> None:
        while not done.wait(_TICK):
            print(
                f"{_ERASE_LINE}{stages[-1]} ({time.monotonic() - started:.0f} s)", end="", file=sys.stderr, flush=True
            )
        if time.monotonic() - started >= _TICK:
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)

    ticker = threading.Thread(target=show, daemon=True)
    ticker.start()
    try:
        yield stages.append
    finally:
        done.set()
        ticker.join()
