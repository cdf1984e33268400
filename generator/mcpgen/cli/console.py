"""Terminal output for the commands, with control characters escaped."""

import json
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from .. import diagnostics
from ..diagnostics import Finding
from ..runtime.text import INVISIBLE

_UNPRINTABLE = re.compile(f"[{INVISIBLE}]")
_REFRESH_SECONDS = 0.5
_ERASE_LINE = "\r\x1b[K"


class CommandError(Exception):
    """A command failure that is not caused by the spec. `status` is the exit status."""

    def __init__(self, message: str, help: str = "", *, status: int = 1) -> None:
        super().__init__(f"{message}\n  help: {help}" if help else message)
        self.status = status


def escape_controls(text: str) -> str:
    """Escape control characters as JSON does, so that JSON text keeps its meaning."""
    return _UNPRINTABLE.sub(lambda match: json.dumps(match[0])[1:-1], text)


def print_out(text: str) -> None:
    print(escape_controls(text), flush=True)


def print_err(text: str) -> None:
    print(escape_controls(text), file=sys.stderr, flush=True)


def show_findings(findings: Sequence[Finding]) -> None:
    """Print the first few diagnostics of each diagnostic code to standard error."""
    if findings:
        print_err(diagnostics.format_findings(findings, diagnostics.BUILD_LIMITS))
    if diagnostics.is_truncated(findings, diagnostics.BUILD_LIMITS):
        print_err(f'{diagnostics.format_totals(findings)}. "mcpgen check SPEC --all" shows every one.\n')


def stdout_is_utf8() -> bool:
    return sys.stdout.encoding.lower() == "utf-8"


def format_json(value: object) -> str:
    """Format a value as indented JSON, in ASCII unless standard output is UTF-8."""
    return json.dumps(value, indent=2, ensure_ascii=not stdout_is_utf8())


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that sets the progress message, which a terminal shows after a short delay."""
    stages = ["Starting"]
    if not sys.stderr.isatty():
        yield stages.append
        return
    done, started = threading.Event(), time.monotonic()

    def show() -> None:
        while not done.wait(_REFRESH_SECONDS):
            print(
                f"{_ERASE_LINE}{stages[-1]} ({time.monotonic() - started:.0f} s)", end="", file=sys.stderr, flush=True
            )
        if time.monotonic() - started >= _REFRESH_SECONDS:
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)

    ticker = threading.Thread(target=show, daemon=True)
    ticker.start()
    try:
        yield stages.append
    finally:
        done.set()
        ticker.join()
