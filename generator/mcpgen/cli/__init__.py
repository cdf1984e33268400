"""The `mcpgen` command. Each subcommand has a function `run_NAME` that gives the exit status."""

import io
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from .parser import parse

# A shell reports death by a signal as 128 plus its number.
_SIGNALLED = 128
_SIGPIPE = 13


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            with _unwinding_on_signals():
                return _run(parse(argv))
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return _SIGNALLED + signal.SIGINT
    except BrokenPipeError:
        # Python flushes once more on the way out, and would report the same error then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _SIGNALLED + _SIGPIPE


def _run(arguments: Namespace) -> int:
    from ..diagnostics import SpecError
    from ..runtime.errors import SettingError
    from .console import CommandError, show_findings, warn

    # These two import the server, which the others do without.
    module = arguments.command if arguments.command in ("call", "serve") else "commands"
    try:
        status: int = getattr(import_module(f".{module}", __name__), f"run_{arguments.command}")(arguments)
    except SpecError as error:
        show_findings(error.findings)
        return 1
    except BrokenPipeError:
        raise
    except (CommandError, SettingError, OSError) as error:
        warn(f"mcpgen: error: {error}")
        return error.status if isinstance(error, CommandError) else 1
    return status


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Being told to stop runs the same clean-up as Ctrl-C."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    fatal = [number for number in numbers if signal.getsignal(number) is signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, lambda received, _: sys.exit(_SIGNALLED + received))
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
