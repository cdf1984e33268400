"""Puts the parts of a manifest together as a project."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from ..diagnostics import Findings, Place, SpecError
from ..loader.node import Node
from ..loader.reader import Reader
from ..model import OperationSource, Project, file_name
from ..openapi.names import given_package_name, package_name
from ..openapi.operations import Selection
from ..runtime.catalog.gateway import GATEWAY
from ..runtime.declarations import Cache, Operation, Schema, Server, Tool, XmlBody
from ..runtime.schemas.walk import standalone
from .apis import Apis, Internal, Raw
from .decoding import decode, shape_of
from .drift import DriftChecker
from .files import Files
from .filters import Selector
from .format import FORMAT_VERSION, Manifest, PollEntry
from .handlers_file import find_uses, load_handlers
from .resources import lower_cache, lower_prompt, lower_resources
from .tools import Draft, draft, finished, lower_examples


def lower(
    root: Node, reader: Reader, findings: Findings, name: str | None, selection: Selection, roots: Sequence[Path]
) -> Project:
    manifest = _decode(root, findings)
    apis, files = Apis(manifest, reader, findings), Files(root, findings, reader.on_input, roots)
    drafts = {name: found for name, entry in manifest.tools.items() if (found := draft(name, entry, apis, findings))}
    definitions = apis.definitions()
    named = {name: finished(each, definitions, findings) for name, each in drafts.items()}
    examples = [
        example
        for name, tool in named.items()
        for example in lower_examples(tool, drafts[name].entry, definitions, findings)
    ]
    offered = list(apis.offered())
    raws = list(
        _exposed(manifest, [raw for raw in offered if selection.selects(raw.target)], drafts.values(), findings)
    )
    exposed = {raw.name: tool for raw in raws if (tool := apis.lower(raw))}

    internal = Internal(apis, dict.fromkeys(manifest.tools) | named, findings)
    resources = lower_resources(manifest.resources, apis, internal, files, findings)
    named |= dict(_polled(drafts, named, internal, findings))
    prompts = tuple(lower_prompt(name, entry, findings) for name, entry in manifest.prompts.items())
    handlers_file = manifest.handlers or f"{package_name(manifest.name)}_handlers.py"
    handlers = load_handlers(handlers_file, root["handlers"], list(find_uses(manifest, named)), files, findings)
    for call in handlers.calls:
        internal.add_called(call, exposed)

    hidden = {name: tool for name, tool in named.items() if manifest.tools[name].hidden and isinstance(tool, Operation)}
    tools = [*exposed.values(), *(tool for name, tool in named.items() if name not in hidden)]
    dependencies = files.dependencies(manifest.dependencies, root["dependencies"])
    templates = files.folder(manifest.templates, root["templates"]) if manifest.templates else None
    security = apis.finish()
    server = Server(
        name=_package(manifest, name, findings),
        title=manifest.title or (manifest.name if " " in manifest.name else ""),
        version=files.digits(root["version"]) or manifest.version or (apis.only.version if apis.only else "0"),
        instructions=manifest.instructions.strip() or (apis.only.summary if apis.only else ""),
        cache=lower_cache(manifest.cache, Cache()),
        catalog=manifest.catalog,
        apis=security.apis,
        tools=security.applied(tools),
        internal=security.applied((internal.operations | hidden).values()),
        resources=resources,
        prompts=prompts,
    )
    findings.raise_errors()
    behind = (
        {raw.name: raw for raw in raws} | internal.raws | {name: each.raw for name, each in drafts.items() if each.raw}
    )
    if selection.include or selection.exclude:
        server = Selector(server, behind, handlers, apis, selection).apply(manifest, offered, findings)
        server = replace(server, apis=apis.finish(_left_out(server, behind, drafts)).apis)
    if not (server.tools or server.resources or server.prompts):
        help = "add an openapi document under apis, widen the filters, or add a tool"
        findings.error(root.place, "no-operations", "the manifest gives no tool, resource or prompt", help)
        raise SpecError(*findings)
    usages = DriftChecker(server, behind, handlers, apis, findings).check(manifest)
    return Project(
        replace(server, definitions=_reached((*server.tools, *server.internal), apis.definitions())),
        file_name(root),
        inputs=(*reader.inputs, *files.inputs),
        origins=_origins(raws, drafts, server),
        from_manifest=True,
        examples=tuple(each for each in examples if any(tool.name == each.tool for tool in server.tools)),
        handlers=handlers.file,
        scaffold=handlers.scaffold,
        dependencies=dependencies,
        templates=templates,
        usages=usages,
    )


def _decode(root: Node, findings: Findings) -> Manifest:
    version = root["mcpgen"]
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", str(version.value)) and float(version.value) > FORMAT_VERSION:
        message = f"this manifest is in format {version.value}, and this mcpgen reads format {FORMAT_VERSION}"
        findings.error(version.place, "newer-format", message, "upgrade mcpgen")
        raise SpecError(*findings)
    # The value that is lost may be a tool, or the scopes or filter that guard one.
    for place in [each.place for each in findings if each.code == "repeated-key"]:
        findings.error(place, "name-clash", "a manifest cannot have this key twice", "merge the two, or rename one")
    manifest: Manifest = decode(shape_of(Manifest), root, findings)
    for name in sorted(manifest.tools.keys() & GATEWAY) if manifest.catalog != "full" else ():
        message = f'"{name}" is the name of a tool of the search catalog'
        findings.error(manifest.tools[name].at.place, "name-clash", message, "choose another, or set catalog: full")
    return manifest


def _package(manifest: Manifest, name: str | None, findings: Findings) -> str:
    if name is not None:
        return given_package_name(name, Place("--name"), findings)
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", manifest.name):
        return given_package_name(manifest.name, manifest.at["name"].place, findings)
    return package_name(manifest.name)


def _exposed(manifest: Manifest, selected: Iterable[Raw], drafts: Iterable[Draft], findings: Findings) -> Iterator[Raw]:
    """The operations that become tools as they are."""
    drafted = {each.tool.name: each.raw for each in drafts}
    replaced = set(drafted.values())
    for raw in selected:
        if raw in replaced:
            continue
        if raw.name in drafted:
            message = f'"{raw.name}" is already the name of the tool for {raw.route}'
            help = "choose another name, or exclude that operation"
            findings.error(manifest.tools[raw.name].at.place, "name-clash", message, help)
        yield raw


def _left_out(server: Server, behind: Mapping[str, Raw], drafts: Mapping[str, Draft]) -> set[Raw]:
    """Find the operations whose security no remaining tool has. An `http` tool has that of a typical operation."""
    typical = {name: raw for name, each in drafts.items() if each.source and (raw := each.source.typical)}
    lenders = {**typical, **behind}
    return {*lenders.values()} - {lenders.get(tool.name) for tool in (*server.tools, *server.internal)}


def _polled(
    drafts: Mapping[str, Draft], tools: Mapping[str, Tool], internal: Internal, findings: Findings
) -> Iterator[tuple[str, Tool]]:
    for name, each in drafts.items():
        if isinstance(task := each.entry.task, PollEntry):
            if not isinstance(each.tool, Operation):
                findings.error(task.at.place, "misplaced-key", "a handler has no job to poll", "write task: true")
            yield name, replace(tools[name], task=internal.poll(task, each.source))


def _reached(tools: Sequence[Tool], definitions: Mapping[str, Schema]) -> dict[str, Schema]:
    """Omitted arguments take their definitions with them."""
    bodies = [tool.body for tool in tools if isinstance(tool, Operation)]
    roots = [schema for tool in tools for schema in (tool.input, tool.output) if schema]
    roots += [body.layout for body in bodies if isinstance(body, XmlBody)]
    return dict(standalone({"allOf": roots}, definitions).get("$defs", {}))


def _origins(raws: Iterable[Raw], drafts: Mapping[str, Draft], server: Server) -> dict[str, OperationSource]:
    origins = {raw.name: raw.entry.origin for raw in raws}
    origins |= {name: each.origin for name, each in drafts.items() if each.origin}
    return {tool.name: origins[tool.name] for tool in server.tools if tool.name in origins}
