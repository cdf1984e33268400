"""Convert a manifest's resources, prompts and cache settings to runtime objects."""

import re
from collections.abc import Mapping

from ..diagnostics import Findings
from ..runtime.declarations import Cache, File, Operation, Prompt, PromptArgument, Resource
from .apis import Apis, InternalOperations
from .files import Files
from .format import URI_PLACEHOLDER, CacheEntry, PromptEntry, ResourceEntry, uri_placeholders
from .mistakes import report_misplaced, report_unknown, require_one_of
from .tools import check_placeholders


def lower_cache(entry: CacheEntry | None, default: Cache) -> Cache:
    if entry is None:
        return default
    return Cache(ttl=default.ttl if entry.ttl is None else entry.ttl, scope=entry.scope or default.scope)


def lower_resources(
    entries: Mapping[str, ResourceEntry], apis: Apis, internal: InternalOperations, files: Files, findings: Findings
) -> tuple[Resource, ...]:
    """Convert the entries under `resources`, adding the operations that they read to `internal`."""
    patterns: dict[str, str] = {}
    resources = []
    for name, entry in entries.items():
        _check_uri(entry, findings)
        if entry.uri and (other := patterns.setdefault(URI_PLACEHOLDER.sub("{}", entry.uri), name)) != name:
            findings.error(entry.at["uri"].place, "name-clash", f'"{other}" has this URI too', "change one of them")
        kind = require_one_of(findings, entry, ("operation", "file", "handler"))
        if kind in ("file", "handler"):
            report_misplaced(findings, entry, ["api"], f"on a resource with {kind}")
        operation = _resolve_operation(entry, apis, internal, findings) if kind == "operation" else None
        resources.append(
            Resource(
                name=name,
                uri=entry.uri,
                title=entry.title,
                description=entry.description or (operation.description if operation else ""),
                mime_type=entry.mime_type,
                cache=lower_cache(entry.cache, Resource(name="", uri="").cache),
                scopes=tuple(dict.fromkeys((*entry.scopes, *(operation.scopes if operation else ())))),
                operation=operation.name if operation else None,
                file=_read_file(entry, files, findings) if kind == "file" else None,
                function=entry.handler or None,
            )
        )
    return tuple(resources)


def _check_uri(entry: ResourceEntry, findings: Findings) -> None:
    names, place = uri_placeholders(entry.uri), entry.at["uri"].place
    if re.search(r"[{}]", URI_PLACEHOLDER.sub("", entry.uri)):
        help = "write {name}, or {+name} for a value with slashes"
        findings.error(place, "bad-uri", "the URI has braces that are not a placeholder", help)
    if len(set(names)) < len(names):
        findings.error(place, "bad-uri", "the URI has a placeholder twice", "keep one of them")


def _resolve_operation(
    entry: ResourceEntry, apis: Apis, internal: InternalOperations, findings: Findings
) -> Operation | None:
    operation = internal.resolve_read(entry.operation, apis.candidates(entry.api, entry.at), entry.at["operation"])
    if operation is None or not entry.uri:
        return None
    names, properties = uri_placeholders(entry.uri), operation.input.get("properties", {})
    unknown_names = [name for name in names if name not in properties]
    for name in unknown_names:
        report_unknown(findings, entry.at["uri"], "placeholder", name, properties)
    for name in () if unknown_names else operation.input.get("required", ()):
        if name not in names:
            help = f"add {{{name}}} to the URI, or name a hidden tool that fixes it"
            findings.error(entry.at["uri"].place, "required-omitted", f'{entry.operation} needs "{name}"', help)
    return operation


def _read_file(entry: ResourceEntry, files: Files, findings: Findings) -> File | None:
    if uri_placeholders(entry.uri):
        findings.error(entry.at["uri"].place, "bad-uri", "the URI of a file has no placeholders", "use a handler")
    path = files.locate(entry.file, entry.at["file"])
    data = files.read(path, entry.at["file"]) if path else None
    return File(path.name, data) if path and data is not None else None


def lower_prompt(name: str, entry: PromptEntry, findings: Findings) -> Prompt:
    require_one_of(findings, entry, ("text", "handler"))
    check_placeholders(entry.text, entry.at["text"], entry.args, findings)
    for each in entry.args.values():
        if each.default and each.enum and each.default not in each.enum:
            report_unknown(findings, each.at["default"], "choice", each.default, each.enum)
    return Prompt(
        name=name,
        title=entry.title,
        description=entry.description,
        arguments=tuple(
            PromptArgument(argument, each.description, each.required, each.enum, each.default)
            for argument, each in entry.args.items()
        ),
        text=entry.text or None,
        function=entry.handler or None,
    )
