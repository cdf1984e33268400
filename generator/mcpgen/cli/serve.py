"""The `mcpgen serve` command. The server runs in this process, so that no child process outlives it."""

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
from ..preview.package import PackageImporter
from ..runtime.observability.logs import configure_logging
from ..runtime.settings import Settings
from ..runtime.streams import claim_stdio
from .commands import compile_options, format_headline
from .console import print_err, show_findings

_HOST = "127.0.0.1"


def run_serve(arguments: Namespace) -> int:
    """Build the server in a temporary folder and run it.

    Messages go to standard error, since --stdio uses standard output for the protocol.
    """
    with TemporaryDirectory(prefix="mcpgen-") as directory:
        (_serve_stdio if arguments.stdio else _serve_http)(arguments, directory)
    return 0


def _build(arguments: Namespace, directory: str, on_input: Callable[[str], None] = lambda uri: None) -> Build:
    with compile_options(arguments) as options:
        options["on_input"] = on_input
        return build(arguments.spec, directory, templates=arguments.templates, force=True, drop=OPTIONS, **options)


def _print_build(built: Build) -> None:
    show_findings(built.findings)
    print_err(format_headline(built))


def _serve_stdio(arguments: Namespace, directory: str) -> None:
    built = _build(arguments, directory)
    claim_stdio()
    package = _load(built)
    sys.argv[1:] = ["--stdio"]
    runpy.run_module(package, run_name="__main__")


def _load(built: Build) -> str:
    """Print a build's summary, import the generated server, and return its package name."""
    _print_build(built)
    with redirect_stdout(sys.stderr):
        return (
            PackageImporter()
            .load(built, "handlers" if built.project.handlers else "server")
            .__name__.rpartition(".")[0]
        )


def _serve_http(arguments: Namespace, directory: str) -> None:
    """Serve /mcp and the preview page, and rebuild when an input changes."""
    # An MCP host waits while a stdio server starts, so import these only for HTTP.
    from ..preview.live import Reloader
    from ..preview.site import PreviewApp
    from ..runtime.server.serving import serve

    settings, port = Settings.read(os.environ), arguments.port or 8000
    configure_logging(settings)
    reloader = Reloader(
        partial(_build, arguments, directory), arguments.templates and Path(arguments.templates), settings
    )

    def report() -> None:
        if reloader.failure:
            show_findings(reloader.failure)
            print_err("The edit does not build. The last good server keeps running.")
            return
        _print_build(reloader.instance.built)
        for advice in reloader.instance.missing_urls.values():
            print_err(f"mcpgen: warning: {advice}. Until then, /mcp refuses every request.")

    report()
    serve(PreviewApp(reloader, lambda page: print_err(f"Preview: http://{_HOST}:{port}{page}"), report), _HOST, port, 1)
