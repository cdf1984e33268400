"""`mcpgen serve`. The server runs in this process, so that nothing outlives it."""

import os
import runpy
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from ..compiler import Build, build
from ..emit.rebuild import OPTIONS
from ..preview.package import Package
from ..runtime.observability.logs import configure_logging
from ..runtime.settings import Settings
from ..runtime.streams import claim_stdio
from .commands import compiling, headline
from .console import show_findings, warn

_HOST = "127.0.0.1"


def run_serve(arguments: Namespace) -> int:
    """Prints to standard error alone: with --stdio, standard output is the protocol's."""
    with TemporaryDirectory(prefix="mcpgen-") as scratch:
        (_serve_stdio if arguments.stdio else _serve_http)(arguments, scratch)
    return 0


def _build(arguments: Namespace, scratch: str, on_input: Callable[[str], None] = lambda uri: None) -> Build:
    with compiling(arguments) as options:
        options["on_input"] = on_input
        return build(arguments.spec, scratch, templates=arguments.templates, force=True, drop=OPTIONS, **options)


def _announce(built: Build) -> None:
    show_findings(built.findings)
    warn(headline(built))


def _serve_stdio(arguments: Namespace, scratch: str) -> None:
    built = _build(arguments, scratch)
    claim_stdio()
    package = _load(built)
    sys.argv[1:] = ["--stdio"]
    runpy.run_module(package, run_name="__main__")


def _load(built: Build) -> str:
    _announce(built)
    with redirect_stdout(sys.stderr):
        return Package().load(built, "handlers" if built.project.handlers else "server").__name__.rpartition(".")[0]


def _serve_http(arguments: Namespace, scratch: str) -> None:
    # An MCP host waits while a stdio server starts, and that needs none of these.
    from ..preview.live import Live
    from ..preview.site import Site
    from ..runtime.server.serving import serve

    settings, port = Settings.read(os.environ), arguments.port or 8000
    configure_logging(settings)
    live = Live(partial(_build, arguments, scratch), arguments.templates and Path(arguments.templates), settings)

    def report() -> None:
        if live.failure:
            show_findings(live.failure)
            warn("The edit does not build. The last good server keeps running.")
            return
        _announce(live.edition.built)
        for advice in live.edition.missing_urls.values():
            warn(f"mcpgen: warning: {advice}. Until then, /mcp refuses every request.")

    report()
    serve(Site(live, lambda page: warn(f"Preview: http://{_HOST}:{port}{page}"), report), _HOST, port, 1)
