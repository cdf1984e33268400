"""The Python API: the stages in order, from a spec to a project, a server, a verdict or a diff."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias, TypedDict, Unpack

from .contract_diff.changes import Change, Diff, Impact
from .diagnostics import Finding, Findings, Place, Severity, SpecError
from .emit.lock import BuildOptions, Lock
from .emit.output import Difference, compare, create_file, write
from .emit.rebuild import OPTIONS, missing_options
from .emit.render import render
from .emit.templates import files_under
from .loader.input_limits import deep_recursion
from .loader.locations import Address
from .loader.node import BrokenRef, Node
from .loader.reader import Reader
from .manifest import is_manifest, lower_manifest
from .model import Project
from .openapi.lowering import lower_openapi
from .openapi.operations import Filter, Selection, find_entries

Location: TypeAlias = str | os.PathLike[str]

_STRICT_WARNINGS = ("invalid-openapi", "unknown-field", "stale-call")


class Options(TypedDict, total=False):
    """How a spec is read. Every function here takes these as keywords."""

    name: str | None
    overlays: Sequence[Location]
    include: Sequence[str]
    """Filters such as `tag:orders`. A malformed one raises ValueError."""
    exclude: Sequence[str]
    remote_refs: bool
    ref_roots: Sequence[Location]
    strict: bool
    """Validate the whole document, and make errors of repairs, skipped operations, invalid OpenAPI and drift."""
    progress: Callable[[str], None]
    """Called with the name of each stage as it starts."""
    on_input: Callable[[str], None]
    """Called with the URI of each input before it is read, so also for one that proves missing or broken."""


@dataclass(frozen=True)
class Compilation:
    project: Project
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class Build(Compilation):
    directory: Path
    differences: tuple[Difference, ...]
    """The files that were not as they should be. Empty where the folder was current."""


@dataclass(frozen=True)
class Check:
    project: Project | None
    """None where an error stopped the compiler."""
    findings: tuple[Finding, ...]

    @property
    def passed(self) -> bool:
        return all(finding.severity not in (Severity.ERROR, Severity.SKIPPED) for finding in self.findings)


def compile_spec(spec: Location, **options: Unpack[Options]) -> Compilation:
    """Lower an OpenAPI document or a manifest, given as a path or a URL. Raises SpecError."""
    checked = _examine(spec, options, validating=options.get("strict", False))
    if checked.project is None or any(finding.severity is Severity.ERROR for finding in checked.findings):
        raise SpecError(*checked.findings)
    return Compilation(checked.project, checked.findings)


def check(spec: Location, **options: Unpack[Options]) -> Check:
    """Every finding, those of full OpenAPI validation among them. A bad spec raises nothing."""
    return _examine(spec, options, validating=True)


def build(
    spec: Location,
    output: Location | None = None,
    *,
    templates: Location | None = None,
    force: bool = False,
    drop: Collection[str] = (),
    **options: Unpack[Options],
) -> Build:
    """Write the server to `output`, by default generated/NAME. Raises SpecError, and then leaves `output` as it was.

    `drop` names the options of the last build into `output` that this one leaves out on purpose.
    """
    _check_drop(drop)
    compilation = compile_spec(spec, **options)
    files, directory = _render(compilation.project, output, templates, options)
    given, missing = _build_options(compilation.project, templates, options), Findings()

    def check_options(lock: Lock) -> None:
        missing.extend(missing_options(lock, directory, compilation.project.server, given, drop))
        missing.raise_errors()

    _announce("Writing", options)
    _create_scaffold(compilation.project)
    differences = write(files, directory, force=force, options=given, on_lock=check_options)
    return Build(compilation.project, (*missing, *compilation.findings), directory, tuple(differences))


def drift(
    spec: Location,
    output: Location | None = None,
    *,
    templates: Location | None = None,
    drop: Collection[str] = (),
    **options: Unpack[Options],
) -> Build:
    """What `build` would give, without writing anything. A missing option is among the findings. Raises SpecError."""
    _check_drop(drop)
    compilation = compile_spec(spec, **options)
    files, directory = _render(compilation.project, output, templates, options)
    given, findings = _build_options(compilation.project, templates, options), list(compilation.findings)

    def check_options(lock: Lock) -> None:
        findings.extend(missing_options(lock, directory, compilation.project.server, given, drop))

    differences = compare(files, directory, options=given, on_lock=check_options)
    return Build(compilation.project, tuple(findings), directory, tuple(differences))


def diff(old: Location, new: Location, **options: Unpack[Options]) -> Diff:
    """What changes for callers when the server of `new` replaces that of `old`. Raises SpecError."""
    from .contract_diff.contract import compare_servers, compare_usages

    compilations = [compile_spec(spec, **options) for spec in (old, new)]
    before, after = (each.project for each in compilations)
    idle = [[each for each in side.findings if each.code == "idle-filter"] for side in compilations]
    _announce("Comparing", options)
    with deep_recursion():
        changes = [*compare_servers(before.server, after.server).changes, *compare_usages(before, after)]
    if before.templates and not after.templates:
        changes.append(Change(Impact.BREAKING, "server", after.server.name, "templates", "are gone"))
    # The text report has one heading for each run of changes to one member.
    order = {key: at for at, key in enumerate(dict.fromkeys((each.kind, each.name) for each in changes))}
    return Diff(
        tuple(sorted(dict.fromkeys(changes), key=lambda each: order[each.kind, each.name])),
        tuple(each for each in idle[1] if any(each.message == other.message for other in idle[0])),
    )


def _examine(spec: Location, options: Options, *, validating: bool) -> Check:
    findings, root, project = Findings(), None, None
    selection = Selection(_filters(options.get("include", ())), _filters(options.get("exclude", ())))
    with _collecting(findings):
        _announce("Reading", options)
        roots = list(map(Path, options.get("ref_roots", ())))
        reader = Reader(
            findings,
            remote_refs=options.get("remote_refs", False),
            ref_roots=roots,
            on_input=options.get("on_input", lambda uri: None),
        )
        root = reader.load(os.fspath(spec), overlays=[os.fspath(each) for each in options.get("overlays", ())])
        _announce("Making tools", options)
        if is_manifest(root):
            lowered = lower_manifest(root, reader, findings, name=options.get("name"), selection=selection, roots=roots)
        else:
            lowered = lower_openapi(root, findings, name=options.get("name"), selection=selection)
        findings.raise_errors()
        project = replace(lowered, inputs=lowered.inputs or reader.inputs)
    for document in _documents(root, project) if validating and root else ():
        _announce("Validating", options)
        with _collecting(findings):
            _validate(document, project, findings)
    return Check(project, tuple(map(_strictly, findings) if options.get("strict") else findings))


def _documents(root: Node, project: Project | None) -> Iterable[Node]:
    """The OpenAPI documents behind a spec. The root of a manifest's `http:` tool is a part of the manifest."""
    if not is_manifest(root):
        return [root]
    roots = [origin.root for origin in project.origins.values()] if project else []
    return {each.identity: each for each in roots if not each.steps}.values()


def _validate(document: Node, project: Project | None, findings: Findings) -> None:
    # The validator is slow to import, and a plain build does without it.
    from .openapi.conformance import validate

    found = Findings()
    found.extend(findings)
    validate(document, found)
    left_out = tuple(_left_out(document, project)) if project else ()
    findings.extend(finding for finding in found if not _prefix(finding.place).startswith(left_out))


def _left_out(document: Node, project: Project) -> Iterator[str]:
    """Where the operations stand that did not become tools. A flaw in one of them touches nothing."""
    taken = {(origin.root.identity, origin.path, origin.method) for origin in project.origins.values()}
    for entry in find_entries(document, Findings()):
        if (document.identity, entry.origin.path, entry.origin.method) not in taken:
            yield _prefix(entry.origin.operation.place)


def _prefix(place: Place) -> str:
    return f"{place.file}#{place.pointer}/"


@contextmanager
def _collecting(findings: Findings) -> Iterator[None]:
    """What stops a stage joins the findings that came before it."""
    try:
        with deep_recursion():
            yield
    except SpecError as error:
        findings.extend(error.findings)
    except BrokenRef as error:
        findings.error(error.place, "broken-ref", error.message, error.help)


def _filters(texts: Iterable[str]) -> tuple[Filter, ...]:
    return tuple(map(Filter.parse, texts))


def _strictly(finding: Finding) -> Finding:
    flaw = finding.severity is not Severity.WARNING or finding.code in _STRICT_WARNINGS
    return replace(finding, severity=Severity.ERROR) if flaw else finding


def _announce(stage: str, options: Options) -> None:
    if "progress" in options:
        options["progress"](stage)


@deep_recursion()
def _render(
    project: Project, output: Location | None, templates: Location | None, options: Options
) -> tuple[dict[str, bytes], Path]:
    _announce("Rendering", options)
    directory = Path(output) if output else Path("generated", project.server.name)
    return render(project, Path(templates) if templates else None), directory


def _check_drop(drop: Collection[str]) -> None:
    if not set(drop) <= set(OPTIONS):
        raise ValueError(f"drop takes a list of any of {', '.join(OPTIONS)}")


def _build_options(project: Project, templates: Location | None, options: Options) -> BuildOptions:
    """The options as the lock file records them, whatever their order and spelling."""

    def canonical(filters: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted({str(each) for each in _filters(filters)}))

    return BuildOptions(
        name=project.server.name if options.get("name") else "",
        include=canonical(options.get("include", ())),
        exclude=canonical(options.get("exclude", ())),
        overlays=tuple(Address.of(os.fspath(each)).path.name for each in options.get("overlays", ())),
        templates=tuple(files_under(Path(templates))) if templates else (),
        manifest_templates=tuple(files_under(project.templates)) if project.templates else (),
    )


def _create_scaffold(project: Project) -> None:
    if project.scaffold and project.handlers:
        create_file(Path(project.scaffold), project.handlers.data)
