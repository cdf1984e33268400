"""`mcpgen templates`."""

import gc
import os
import shlex
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import cast

from .. import diagnostics
from ..compiler import Build, Check, Options, build, check, diff, drift
from ..contract_diff.changes import FORMATS
from ..cost import catalog_cost, render_cost
from ..diagnostics import Findings, Place, counted, tally
from ..emit.manual import stdio_configuration, to_set
from ..emit.output import create_file
from ..emit.templates import builtin_templates, copy_template
from ..loader.input_limits import deep_recursion
from ..loader.locations import Address
from ..loader.reader import Reader
from ..manifest import is_manifest
from ..manifest.decoding import json_schema
from ..manifest.starter import starter
from ..openapi.lowering import Description
from ..openapi.names import given_package_name, package_name
from ..runtime.catalog.catalog import catalog_kind
from ..runtime.declarations import JsonObject, Server
from .console import CommandError, json_text, progress, say, show_findings, shows_unicode


@contextmanager
def compiling(arguments: Namespace) -> Iterator[Options]:
    """Shows progress until the block ends."""
    given = {key: value for key, value in vars(arguments).items() if key in Options.__annotations__}
    # A large spec is millions of objects that all stay alive, and the collector would walk them again and again.
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        with progress() as announce:
            yield cast(Options, given | {"progress": announce})
    finally:
        gc.set_threshold(*thresholds)


def summary(built: Build) -> str:
    server, needed = built.project.server, to_set(built.project.server)
    lines = [headline(built, f" in {built.directory}")]
    if catalog_kind(server) == "search":
        lines.append("Clients see a few tools that search and call the rest; MCP_CATALOG=full lists them all.")
    if needed:
        width = max(map(len, needed))
        lines += ["", "Set:", *(f"  {name:{width}}  {meaning}" for name, meaning in needed.items())]
    lines += ["", "Run it, at http://127.0.0.1:8000/mcp:"]
    if not built.directory.samefile("."):
        lines.append(f"  cd {shlex.quote(str(built.directory))}")
    if built.project.dependencies:
        lines.append(f"  {_python()} -m pip install {shlex.join(built.project.dependencies)}")
    lines.append(f"  {_python()} -m {server.name}")
    host = stdio_configuration(server, sys.executable, {"PYTHONPATH": str(built.directory.resolve())})
    return "\n".join([*lines, "", "Or add it to an MCP host:", json_text(host)])


def headline(built: Build, where: str = "") -> str:
    server, scaffold = built.project.server, built.project.scaffold
    created = f"\nCreated {Address.of(scaffold).name}: write the handlers there, then build again." if scaffold else ""
    return f"Built {server.name}{where}: {contents(server)}, {tally(built.findings)}.{created}"


def contents(server: Server) -> str:
    others = {"resource": server.resources, "prompt": server.prompts}
    return ", ".join([counted(len(server.tools), "tool"), *(counted(len(v), k) for k, v in others.items() if v)])


def _python() -> str:
    """This interpreter has all that a server needs, and the one that `python` starts may not."""
    found = shutil.which("python")
    return "python" if found and Path(found).parent == Path(sys.executable).parent else shlex.quote(sys.executable)


def run_build(arguments: Namespace) -> int:
    with compiling(arguments) as options:
        spec, output, templates = arguments.spec, arguments.output, arguments.templates
        if arguments.check:
            built = drift(spec, output, templates=templates, drop=arguments.drop, **options)
        else:
            built = build(spec, output, templates=templates, force=arguments.force, drop=arguments.drop, **options)
    if arguments.check:
        show_findings([each for each in built.findings if each.code in ("missing-option", "idle-filter")])
        say(_verdict(built))
        return 1 if built.differences else 0
    show_findings(built.findings)
    say(summary(built))
    return 0


def _verdict(built: Build) -> str:
    if not built.differences:
        return f"{built.directory} is current."
    edited = any(difference.edited for difference in built.differences)
    remedy = "Build again without --check" + ("; --force discards the edits." if edited else ".")
    if any(each.code == "missing-option" for each in built.findings):
        remedy = "Give the options of the last build, and check again."
    headline = f"{built.directory} differs from what a build would write in {counted(len(built.differences), 'file')}:"
    return "\n".join([headline, *(f"  {difference}" for difference in built.differences), remedy])


@deep_recursion()
def run_check(arguments: Namespace) -> int:
    with compiling(arguments) as options:
        checked = check(arguments.spec, **options)
        options["progress"]("Writing the report")
        text = json_text(_as_json(checked)) if arguments.format == "json" else _as_text(checked, every=arguments.all)
    say(text)
    return 0 if checked.passed else 1


def _as_json(checked: Check) -> JsonObject:
    server = checked.project.server if checked.project else None
    return {
        "passed": checked.passed,
        "name": server and server.name,
        "tools": [tool.name for tool in server.tools] if server else [],
        "findings": diagnostics.findings_json(checked.findings),
        "cost": server and asdict(catalog_cost(server)),
    }


def _as_text(checked: Check, *, every: bool) -> str:
    parts = [diagnostics.as_text(checked.findings, None if every else diagnostics.SOME)]
    verdict = diagnostics.tally(checked.findings)
    if checked.project:
        server = checked.project.server
        cost = render_cost(catalog_cost(server)) + "\n"
        parts.insert(0, cost if shows_unicode() else cost.replace("\N{FULL BLOCK}", "#"))
        verdict = f"{contents(server)}, {verdict}"
    more = (
        " --all shows every finding." if not every and diagnostics.abridged(checked.findings, diagnostics.SOME) else ""
    )
    return "\n".join([*filter(None, parts), f"{'Passed' if checked.passed else 'Failed'}: {verdict}.{more}"])


def run_diff(arguments: Namespace) -> int:
    with compiling(arguments) as options:
        changes = diff(arguments.old, arguments.new, **options)
    show_findings(changes.findings)
    say(FORMATS[arguments.format](changes))
    return 1 if changes.breaking else 0


@deep_recursion()
def run_init(arguments: Namespace) -> int:
    spec, path, findings = arguments.spec, Path(arguments.output), Findings()
    description = _describe(spec) if spec else None
    if arguments.name is None:
        name = package_name(description.title if description else Path.cwd().name)
    else:
        name = given_package_name(arguments.name, Place("--name"), findings)
        findings.raise_errors()
    create_file(path, starter(name, spec and _seen_from(path.parent, spec), description).encode())
    say(f"Created {path}. Edit it, then:\n  mcpgen build {shlex.quote(str(path))}")
    return 0


def _describe(spec: str) -> Description:
    findings = Findings()
    root = Reader(findings).load(spec)
    if is_manifest(root):
        raise CommandError(f"{root.document.name} is a manifest already", "give an OpenAPI document, or no SPEC")
    return Description(root, findings)


def _seen_from(folder: Path, spec: str) -> str:
    address = Address.of(spec)
    return spec if address.remote else Path(os.path.relpath(address.path, folder)).as_posix()


def run_schema(arguments: Namespace) -> int:
    say(json_text(json_schema()))
    return 0


def run_templates(arguments: Namespace) -> int:
    if not arguments.names:
        say("\n".join(builtin_templates()))
    for name in arguments.names:
        say(f"Created {copy_template(name, Path(arguments.output))}")
    return 0
