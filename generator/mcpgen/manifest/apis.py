"""The operations that resources, polls and handlers call, and that clients cannot."""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

from msgspec.structs import replace

from ..diagnostics import Findings, Place, SpecError
from ..loader.node import Node
from ..loader.reader import Reader
from ..openapi.lowering import Description
from ..openapi.operations import Entry, Filter, Selection, Target
from ..runtime.declarations import Api, Operation, Poll, Schema, Scheme, Security, Tool, variable_suffix
from .call_graph import CallSite
from .format import METHODS, ApiEntry, FilterEntry, Manifest, PollEntry, RequestLine, ToolEntry, request_line
from .mistakes import check_name, misplaced, prefixed, unknown
from .schemes import Secured, lower_schemes, without_keys

_KEYS = ("tag", "path", "method", "operation")


def admitted(api: ApiEntry, entries: Sequence[Entry], findings: Findings) -> list[Entry]:
    include = tuple(_filters(api.include or (), api.at["include"], entries, findings))
    exclude = tuple(_filters(api.exclude, api.at["exclude"], entries, findings))
    selection = Selection(include, exclude)
    return [each for each in entries if selection.admits(each)] if include or api.include is None else []


def _filters(
    written: Sequence[FilterEntry | str], at: Node, entries: Sequence[Entry], findings: Findings
) -> Iterator[Filter]:
    for each in written:
        if isinstance(each, str):
            try:
                filters = [Filter.parse(each)]
            except ValueError as error:
                findings.error(at.place, "wrong-value", str(error))
                continue
        else:
            if not each.given:
                findings.error(
                    each.at.place, "missing-key", "this filter is empty", f"give it one of {', '.join(_KEYS)}"
                )
            combinations = product(*(getattr(each, key) or (None,) for key in _KEYS))
            filters = [
                Filter(**dict(zip(_KEYS, values, strict=True)), deprecated=each.deprecated) for values in combinations
            ]
        for found in filters:
            _check(found, at if isinstance(each, str) else each.at, entries, findings)
        yield from filters


def _check(found: Filter, at: Node, entries: Sequence[Entry], findings: Findings) -> None:
    """A slip in an `exclude` would expose what it was meant to hide. A glob may be there for operations to come."""
    for key in _KEYS:
        if (pattern := getattr(found, key)) is None or (key == "method" and pattern.upper() in METHODS):
            continue
        if any(map(Filter(**{key: pattern}).matches, entries)):
            continue
        if set(pattern) & set("*?"):
            findings.warning(at[key].place, "idle-filter", f'no {key} matches "{pattern}"')
        else:
            unknown(findings, at[key], key, pattern, _values(key, entries))


def _values(key: str, entries: Sequence[Entry]) -> set[str]:
    return {
        "tag": {tag for each in entries for tag in each.tags},
        "path": {each.origin.path for each in entries},
        "method": set(METHODS),
        "operation": {each.operation_id or each.name for each in entries},
    }[key]


@dataclass(eq=False)
class Source:
    """One API."""

    name: str
    entry: ApiEntry
    description: Description | None
    schemes: tuple[Scheme, ...]
    """Those of its `auth`."""
    index: dict[str, "Raw"] = field(default_factory=dict)
    """Its operations, by every name that the manifest may use for them."""

    @cached_property
    def typical(self) -> "Raw | None":
        """An operation with the commonest security, where the document states it for each and not as a whole."""
        if self.description is None:
            return None
        groups: dict[str, list[Entry]] = {}
        for entry in self.description.entries:
            if (own := entry.origin.operation["security"].value) and not entry.origin.root["security"].value:
                groups.setdefault(repr(own), []).append(entry)
        origin = max(groups.values(), key=len)[0].origin if groups else None
        return self.index[f"{origin.method} {origin.path}"] if origin else None

    @cached_property
    def usual_security(self) -> Security | None:
        """For a request that the document lacks."""
        sample = self.typical.description.lower(self.typical.entry) if self.typical else None
        return sample.security if sample else None

    @property
    def unreadable(self) -> bool:
        return self.description is None and "openapi" in self.entry.given


@dataclass(frozen=True, eq=False)
class Raw:
    """An operation of an OpenAPI document."""

    name: str
    source: Source
    description: Description
    entry: Entry

    @property
    def route(self) -> str:
        return f"{self.entry.origin.method} {self.entry.origin.path}"

    @property
    def target(self) -> Target:
        target = Target.of(self.entry)
        return dataclasses.replace(target, names=(self.name, *target.names))


class Apis:
    def __init__(self, manifest: Manifest, reader: Reader, findings: Findings) -> None:
        self._findings = findings
        self._at = manifest.at["apis"]
        entries = manifest.apis or _implied(manifest)
        self._several = len(entries) > 1
        self.sources = {name: self._load(name, entries[name], reader) for name in sorted(entries)}
        self.operations = {each.name: each for each in self._name_operations()}
        descriptions = [source.description for source in self.sources.values()]
        self.only = None if self._several else next(iter(descriptions), None)
        """The document of a server that has one API."""
        self._check_variables()

    def _load(self, name: str, entry: ApiEntry, reader: Reader) -> Source:
        check_name(name, "an API", entry.at, self._findings)
        description = None
        if "openapi" not in entry.given:
            misplaced(self._findings, entry, ("overlays", "include", "exclude"), "without openapi")
        if entry.openapi:
            try:
                root = reader.load(entry.openapi, overlays=entry.overlays, origin=entry.at["openapi"])
                description = Description(root, self._findings, name=name, namespace=name * self._several)
            except SpecError as error:
                self._findings.extend(error.findings)
        return Source(name, entry, description, lower_schemes(entry, self._findings))

    def _name_operations(self) -> Iterator[Raw]:
        """A name that two APIs have goes to neither, so neither their order nor their filters decide what it calls."""
        described = [(source, source.description) for source in self.sources.values() if source.description]
        counts = Counter(entry.name for _, description in described for entry in description.entries)
        taken = {name for name, count in counts.items() if count == 1}
        for source, description in described:
            operations = []
            for entry in description.entries:
                name = entry.name if counts[entry.name] == 1 else prefixed(source.name, entry.name, taken)
                taken.add(name)
                operations.append(Raw(name, source, description, entry))
            ids = Counter(each.entry.operation_id for each in operations)
            source.index |= {name: each for each in operations for name in (each.route, each.name, each.entry.name)}
            source.index |= {id: each for each in operations if (id := each.entry.operation_id) and ids[id] == 1}
            yield from operations

    def _check_variables(self) -> None:
        seen: dict[str, str] = {}
        for name, source in self.sources.items():
            if (other := seen.setdefault(variable_suffix(name), name)) != name:
                message = f'"{other}" and "{name}" would both read MCP_UPSTREAM_URL_{variable_suffix(name)}'
                self._findings.error(source.entry.at.place, "name-clash", message, "rename one of them")

    def offered(self) -> Iterator[Raw]:
        """The operations that pass the manifest's filters."""
        for source in self.sources.values():
            if source.description:
                for entry in admitted(source.entry, source.description.entries, self._findings):
                    yield source.index[f"{entry.origin.method} {entry.origin.path}"]

    def documented(self, method: str, path: str) -> Raw | None:
        """The operation that a request is one of, whatever its placeholders are called or filled with."""
        segments = path.split("/")
        found = [
            raw
            for raw in self.operations.values()
            if raw.entry.origin.method == method
            and len(theirs := raw.entry.origin.path.split("/")) == len(segments)
            and all(a == b or "{" in a for a, b in zip(theirs, segments, strict=True))
        ]
        return min(found, key=lambda raw: raw.entry.origin.path.count("{"), default=None)

    def candidates(self, api: str, at: Node) -> list[Source]:
        """The APIs that an entry with this `api` could mean."""
        if api and api not in self.sources:
            unknown(self._findings, at["api"], "API", api, self.sources, "add it under apis")
        return [source for name, source in self.sources.items() if api in ("", name)]

    def nearest_with(self, reference: str, source: Source | None) -> list[Source]:
        """Where a tool of `source` looks for an operation: in its own API if that has it, or else in all."""
        return [source] if source and reference in source.index else list(self.sources.values())

    def find(self, reference: str, sources: Sequence[Source], at: Node, others: Sequence[str] = ()) -> Raw | None:
        """`others` are further names to suggest."""
        with suppress(ValueError):
            reference = str(request_line(reference))
        found = [source.index[reference] for source in sources if reference in source.index]
        if len(found) > 1:
            message = f'"{reference}" is an operation of {" and ".join(each.source.name for each in found)}'
            self._findings.error(at.place, "ambiguous-operation", message, f"write {found[0].name}, or say which api")
        elif not found and (sources or not self.sources) and not any(source.unreadable for source in sources):
            routed = bool(re.search(r"(^|\s)/", reference))
            known = [name for source in sources for name in source.index if (" /" in name) == routed]
            otherwise = "" if known else "give an API an openapi document, or describe the request with http"
            unknown(self._findings, at, "operation", reference, [*known, *others], otherwise)
        return found[0] if len(found) == 1 else None

    def definitions(self) -> dict[str, Schema]:
        """Those that the operations lowered so far reach."""
        descriptions = (source.description for source in self.sources.values() if source.description)
        return {name: schema for each in descriptions for name, schema in each.definitions.items()}

    def lower(self, raw: Raw) -> Operation | None:
        operation = raw.description.lower(raw.entry)
        return operation and self.placed(replace(operation, name=raw.name), raw.source)

    def needed(self, raw: Raw, place: Place) -> Operation | None:
        """`lower`, for an operation that the server cannot do without."""
        if (operation := self.lower(raw)) is None:
            help = "mend the document, or add an overlay that does"
            self._findings.error(place, "uncallable", f"{raw.route} cannot be called as its document stands", help)
        return operation

    def addressed(self, line: RequestLine, entry: ToolEntry) -> tuple[Source | None, RequestLine]:
        """The API of an `http` tool, and the request relative to it."""
        sources, place = self.candidates(entry.api, entry.at), entry.at["http"].place
        if not line.target.startswith("/"):
            under = [each for each in sources if f"{line.target}/".startswith(f"{each.entry.base_url}/")]
            source = max(under, key=lambda each: len(each.entry.base_url or ""), default=None)
            if source is None and sources:
                help = "add its API under apis, and write only the path here"
                self._findings.error(place, "unknown-api", "this URL is under no API's base_url", help)
            base = source.entry.base_url if source else _origin(line)
            return source, line._replace(target=line.target.removeprefix(base or "") or "/")
        if len(sources) > 1:
            help = f"add api: {' or '.join(each.name for each in sources)}"
            self._findings.error(place, "ambiguous-operation", "this request could go to several APIs", help)
        return next(iter(sources), None), line

    def placed(self, operation: Operation, source: Source) -> Operation:
        """The operation as one of this API."""
        base_url = None if source.entry.base_url else operation.base_url
        return replace(without_keys(operation, source.schemes), api=source.name * self._several, base_url=base_url)

    def finish(self, left_out: Collection[Raw] = ()) -> Secured:
        """Declare the APIs once all operations are lowered, without the OAuth scopes that only `left_out` needs."""
        declared = [(self._declared(each, left_out), each.schemes) for each in self.sources.values()]
        return Secured(declared, self._at, self._findings)

    def _declared(self, source: Source, left_out: Collection[Raw]) -> Api:
        routes = {raw.route for raw in left_out if raw.source is source}
        api = source.description.api(routes) if source.description else Api(name=source.name)
        if not source.entry.base_url and not source.entry.given & {"openapi", "base_url"}:
            help = "add base_url under apis, or set MCP_UPSTREAM_URL when the server runs"
            self._findings.warning(source.entry.at.place, "no-server", f'"{source.name}" has no address', help)
        return replace(api, base_url=source.entry.base_url or api.base_url, timeout=source.entry.timeout)


def _implied(manifest: Manifest) -> dict[str, ApiEntry]:
    """A manifest without `apis` has one where its `http` tools need it, at the origin of their whole URLs."""
    lines = [tool.http for tool in manifest.tools.values() if tool.http]
    origin = min((_origin(line) for line in lines if not line.target.startswith("/")), default=None)
    return {"api": ApiEntry(at=manifest.at["tools"], base_url=origin)} if lines else {}


def _origin(line: RequestLine) -> str:
    return "/".join(line.target.split("/")[:3])


class Internal:
    def __init__(self, apis: Apis, tools: Mapping[str, Tool | None], findings: Findings) -> None:
        """`tools` are those of the manifest, with None for one that has errors."""
        self._apis = apis
        self._tools = tools
        self._findings = findings
        self.operations: dict[str, Operation] = {}
        self.raws: dict[str, Raw] = {}
        """The OpenAPI operation behind each of `operations` that is no tool of the manifest."""

    def reader(self, reference: str, sources: Sequence[Source], at: Node) -> Operation | None:
        """The operation of an API, or else the manifest's tool, that runs with no one there to confirm it."""
        if reference in self._tools and not any(reference in source.index for source in sources):
            operation = self._tools[reference]
            if operation and not isinstance(operation, Operation):
                self._findings.error(at.place, "wrong-value", f'"{reference}" runs a handler, and makes no request')
        elif raw := self._apis.find(reference, sources, at, list(self._tools)):
            operation = self._apis.needed(raw, at.place)
            if operation and raw.name in self._tools:
                operation = replace(operation, name=prefixed("raw", raw.name, {*self._tools, *self._apis.operations}))
            if operation:
                self.raws[operation.name] = raw
        else:
            return None
        if not isinstance(operation, Operation):
            return None
        if not operation.hints.read_only:
            help = "if it changes nothing, name a hidden tool for it that has annotations: {read_only: true}"
            self._findings.error(at.place, "not-a-read", f'"{reference}" is not a read', help)
        return self.operations.setdefault(operation.name, operation)

    def poll(self, entry: PollEntry, source: Source | None) -> Poll | bool:
        own = self._apis.nearest_with(entry.poll, source)
        if not entry.poll or (operation := self.reader(entry.poll, own, entry.at["poll"])) is None:
            return True
        properties = operation.input.get("properties", {})
        for name in entry.arguments:
            if name not in properties:
                unknown(self._findings, entry.at["arguments"][name], "argument", name, properties)
        poll = Poll(operation=operation.name, until=entry.until, failed=entry.failed, arguments=entry.arguments)
        return replace(poll, every=entry.every or poll.every)

    def add_called(self, call: CallSite, exposed: Mapping[str, Tool]) -> None:
        if call.name in self._tools or call.name in exposed:
            return
        if raw := self._apis.operations.get(call.name):
            if operation := self._apis.needed(raw, call.place):
                self.operations.setdefault(raw.name, operation)
                self.raws[raw.name] = raw
            return
        sources = self._apis.sources.values()
        if meant := [source.index[call.name].name for source in sources if call.name in source.index]:
            help = f"write {' or '.join(meant)}"
            self._findings.error(call.place, "unknown-operation", f'no tool is called "{call.name}"', help)
        elif not any(source.unreadable for source in sources):
            unknown(self._findings, call, "operation", call.name, [*self._tools, *self._apis.operations])
