"""Stop a rebuild that leaves out an option which shaped the server, such as --templates or --include."""

from collections.abc import Collection, Iterator
from pathlib import Path

from ..findings import Finding, Place, Severity
from ..runtime.declarations import Server
from ..runtime.prose import series
from . import lock_v1
from .lock import LOCK, BuildOptions, Lock

OPTIONS = ("templates", "overlay", "include", "exclude", "name")
"""What `--drop` takes."""

_LISTED = 200


def missing_options(
    lock: Lock, directory: Path, server: Server, given: BuildOptions, drop: Collection[str]
) -> list[Finding]:
    """Report each option that the last build had, and that this one neither gives nor drops."""
    if lock.format == 1:
        missing = _inferred(lock, directory, server, given, drop)
    else:
        missing = _recorded(lock.options, server, given)
    findings, place = [], Place(str(directory / LOCK))
    for option, message in missing:
        if option in drop:
            continue
        if lock.format == 1 and option != "templates":
            # A change to the spec leaves the same trace.
            help = "unless the spec changed so, build again with the options of the last build"
            findings.append(Finding(Severity.WARNING, "missing-option", message, place, help))
        else:
            also = ", or name them under templates in the manifest" if option == "templates" else ""
            help = f"pass --{option} as before{also}; or pass --drop {option} to build without it"
            findings.append(Finding(Severity.ERROR, "missing-option", message, place, help))
    return findings


def _recorded(last: BuildOptions, server: Server, given: BuildOptions) -> Iterator[tuple[str, str]]:
    # Templates may move between the flag and the manifest. Within one folder, removing a file is an edit.
    kept = {*given.templates, *given.manifest_templates}
    for before, now in ((last.templates, given.templates), (last.manifest_templates, given.manifest_templates)):
        if not now and (lost := [name for name in before if name not in kept]):
            yield "templates", f"the last build had templates that this one would undo: {series(lost, _LISTED)}"
    # Each --include adds tools, so leaving out one of several exposes nothing.
    left_out = {
        "overlay": [each for each in last.overlays if each not in given.overlays],
        "include": [] if given.include else list(last.include),
        "exclude": [each for each in last.exclude if each not in given.exclude],
        "name": [last.name] if last.name and not given.name and last.name != server.name else [],
    }
    for option, values in left_out.items():
        if values:
            flags = " ".join(f"--{option} {value}" for value in values)
            yield option, f"the last build had {flags}, which this one lacks"


def _inferred(
    lock: Lock, directory: Path, server: Server, given: BuildOptions, drop: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Lock file 1 records no options, so the files that it lists are the only evidence."""
    if (package := lock_v1.package(lock)) is None:
        return
    if not (given.templates or given.manifest_templates) and (
        paths := lock_v1.templated_files(lock, directory, package)
    ):
        yield "templates", f"the last build seems to have had templates, which shaped {series(paths, _LISTED)}"
    if not given.name and package != server.name:
        yield "name", f"the last build may have had --name {package}: this one names the package {server.name}"
    if not (given.include or given.exclude or "exclude" in drop) and (known := lock_v1.tool_names(directory)):
        added = [tool.name for tool in server.tools if tool.name not in known and not tool.hints.read_only]
        if added:
            tools = series(added, _LISTED)
            yield "include", f"the last build may have had filters: this one adds tools that write ({tools})"
