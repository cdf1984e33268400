"""Loads a spec from a path or URL."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote, urldefrag, urljoin

from ..diagnostics import Findings, Place, SpecError
from .input_limits import Budget, Limits, OverLimit, Unreadable
from .locations import Access, Address
from .node import BrokenRef, Node, Position, Steps, anchors, mappings, pointer_to, walk
from .parsing import Parsed, parse

_FILE_FAULTS: dict[type[Exception], tuple[str, str]] = {
    FileNotFoundError: ("no such file", "check the path; a URL starts with https://"),
    IsADirectoryError: ("this is a folder", "name the document in it, such as openapi.yaml"),
    PermissionError: ("permission to read the file is denied", "check the file's owner and mode"),
}


@dataclass(frozen=True)
class Source:
    address: Address
    """Where any redirects ended."""
    parsed: Parsed


class Sources:
    def __init__(self, findings: Findings, budget: Budget, on_input: Callable[[str], None]) -> None:
        self.findings = findings
        self.budget = budget
        self.uris: dict[str, None] = {}
        """Every document asked for, in order, even one that could not be read."""
        self._on_input = on_input
        self._read: dict[Address, Source] = {}

    def read(self, address: Address, admit: Callable[[Address], None]) -> Source:
        """Raises Unreadable. So does `admit`, for an address that may not be read."""
        admit(address)
        if address not in self._read:
            self.uris[address.uri] = None
            self._on_input(address.uri)
            self._read[address] = self._load(address, admit)
        return self._read[address]

    def _load(self, address: Address, admit: Callable[[Address], None]) -> Source:
        if address.remote:
            # The HTTP and TLS modules take longer to import than a small spec takes to read.
            from .download import download

            address, data = download(address, self.budget, admit)
        else:
            data = _read_file(address.path, self.budget)
        parsed = parse(data, address.uri, self.budget)
        for steps in parsed.repeated:
            place = Place(address.name, pointer_to(steps), partial(parsed.position, steps))
            message = f'the key "{steps[-1]}" is repeated, and only its last value is used'
            self.findings.repaired(place, "repeated-key", message, "merge the two, or rename one")
        return Source(address, parsed)


def _read_file(path: Path, budget: Budget) -> bytes:
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            budget.spend(size)
            chunks = [file.read(size)]
            # A pipe has no size.
            while chunk := file.read(1 << 16):
                budget.spend(len(chunk))
                chunks.append(chunk)
    except (OSError, ValueError) as error:
        other = f"the file cannot be read: {getattr(error, 'strerror', error)}", "check the path"
        raise Unreadable("unreadable", *_FILE_FAULTS.get(type(error), other)) from None
    return b"".join(chunks)


class Tree(Protocol):
    @property
    def value(self) -> Any: ...

    def position(self, steps: Steps) -> Position: ...


class Library:
    """The documents of one spec. Each spec has its own, so that its overlays change no other."""

    def __init__(self, sources: Sources, access: Access) -> None:
        self._documents: dict[Address, Document] = {}
        self._unindexed: list[Document] = []
        self._declared: dict[str, Node] = {}
        self._sources = sources
        self._access = access
        self._failures: dict[tuple[object, Address], Unreadable] = {}

    def add(self, requested: Address, document: "Document") -> "Document":
        """Two addresses that redirect to one place give one document."""
        kept = self._documents[requested] = self._documents.setdefault(document.address, document)
        self._unindexed.append(kept)
        return kept

    def declared(self, uri: str) -> Node | None:
        """The resource that calls itself by this URI, in any document read so far."""
        while self._unindexed:
            for known, node in self._unindexed.pop().identified():
                self._declared.setdefault(known, node)
        return self._declared.get(uri)

    def open(self, referrer: Address, address: Address) -> "Document":
        """Raises Unreadable, or SpecError past a limit."""
        admit = partial(self._access.admit_ref, referrer)
        if address in self._documents:
            if referrer.remote and not address.remote:
                admit(address)
            return self._documents[address]
        if failure := self._failures.get((referrer.origin, address)):
            raise failure.with_traceback(None)
        try:
            source = self._sources.read(address, admit)
        except OverLimit as error:
            raise SpecError(error.finding(error.place(address.name))) from None
        except Unreadable as error:
            self._failures[referrer.origin, address] = error
            raise
        return self.add(address, Document(self, source.address, source.address.url, source.parsed))


class Document:
    def __init__(self, library: Library, address: Address, uri: str, tree: Tree) -> None:
        self.address = address
        self.name = address.name
        self.uri = uri
        self.root = Node(tree.value, self)
        self._library = library
        self._tree = tree
        self._resolved: dict[tuple[Steps, str], Node] = {}
        self._anchors: dict[tuple[str, Steps], dict[str, Node]] = {}

    def position(self, steps: Steps) -> Position:
        return self._tree.position(steps)

    def resolve(self, ref: str, origin: Node) -> Node:
        resources = self._resources(origin.steps)
        key = resources[-1].steps, ref
        if key not in self._resolved:
            self._resolved[key] = self._find(ref, origin, resources)
        return self._resolved[key]

    def identified(self) -> Iterator[tuple[str, Node]]:
        for node in mappings(self.root):
            if _identifier(node.value) and self._may_name(uri := self._base(self._resources(node.steps))):
                yield uri, node

    def _resources(self, steps: Steps) -> list[Node]:
        """The root, then each schema with an `$id` on the way to `steps`. The last is the base of a `$ref` there."""
        resources, value = [self.root], self.root.value
        with suppress(LookupError, TypeError):
            for depth, step in enumerate(steps, 1):
                value = value[step]
                if type(value) is dict and "$id" in value and _identifier(value):
                    resources.append(Node(value, self, steps[:depth]))
        return resources

    def _find(self, ref: str, origin: Node, resources: list[Node]) -> Node:
        location, _, fragment = ref.partition("#")
        # Bundlers leave `$id`s in schemas whose pointers they rewrote to start at the document's root.
        starts = [self._resource(location.strip(), origin, resources)] if location else resources[::-1]
        for start in starts:
            if found := walk(start, fragment) or self._anchored(start, unquote(fragment)):
                return found
        message = f'$ref "#{fragment}" points at nothing' + (f" in {starts[0].document.name}" if location else "")
        raise BrokenRef(origin["$ref"].place, message, "correct the $ref, or add what it names")

    def _resource(self, location: str, origin: Node, resources: list[Node]) -> Node:
        """A resource that declares this URI as its own comes before any file or download."""
        uri = _join(self._base(resources), location)
        if self._may_name(uri) and (declared := self._library.declared(uri)):
            return declared
        address = None
        try:
            address = self.address.join(location.replace("\\", "/"))
            return self._library.open(self.address, address).root
        except Unreadable as error:
            where = error.place(address.name) if address else "its target"
            raise BrokenRef(origin["$ref"].place, f"$ref cannot read {where}: {error.message}", error.help) from None

    def _base(self, resources: list[Node]) -> str:
        base = self.uri
        for resource in resources:
            base = _join(base, _identifier(resource.value))
        return base

    def _may_name(self, uri: str) -> bool:
        return not (self.address.remote and uri.startswith("file:"))

    def _anchored(self, start: Node, name: str) -> Node | None:
        if name.startswith("/"):
            return None
        if start.identity not in self._anchors:
            self._anchors[start.identity] = anchors(start)
        return self._anchors[start.identity].get(name)


def _identifier(value: Any) -> str:
    """A schema's `$id`, or the `$self` of an OpenAPI 3.2 document."""
    identifier = value.get("$id") or value.get("$self") if isinstance(value, dict) else None
    return identifier if isinstance(identifier, str) and not identifier.startswith("#") else ""


def _join(base: str, reference: str) -> str:
    try:
        return urldefrag(urljoin(base, reference)).url
    except ValueError:
        return reference


class Reader:
    """Reads the documents of one run. Limits come from the environment."""

    def __init__(
        self,
        findings: Findings,
        *,
        remote_refs: bool = False,
        ref_roots: Iterable[str | Path] = (),
        on_input: Callable[[str], None] = lambda uri: None,
    ) -> None:
        self.on_input = on_input
        self._findings = findings
        self._sources = Sources(findings, Budget(Limits.from_environment()), on_input)
        self._access = Access(remote_refs, (Path.cwd(), *map(Path, ref_roots)))

    @property
    def inputs(self) -> tuple[str, ...]:
        """The URI of every document asked for so far, without login or query."""
        return tuple(self._sources.uris)

    def load(self, location: str, *, overlays: Sequence[str] = (), origin: Node | None = None) -> Node:
        """The root mapping of a document, with the overlays applied in order. Raises SpecError.

        With `origin`, locations are relative to that node's document, and a failure to reach one is reported there.
        """
        address, source = self._read(location, origin)
        folders = () if address.remote else (address.path.parent,)
        library = Library(self._sources, Access(self._access.remote_refs, (*self._access.folders, *folders)))
        tree = self._overlaid(source, overlays, origin) if overlays else source.parsed
        return library.add(address, Document(library, source.address, source.address.uri, tree)).root

    def _overlaid(self, source: Source, overlays: Sequence[str], origin: Node | None) -> Tree:
        # Few builds need the JSONPath library, which is slow to import.
        from .overlay import Overlaid

        tree = Overlaid(source.parsed, self._findings, self._sources.budget)
        for location in overlays:
            tree.apply(self.load(location, origin=origin))
        self._findings.raise_errors()
        return tree

    def _read(self, location: str, origin: Node | None) -> tuple[Address, Source]:
        referrer = origin.document.address if origin and isinstance(origin.document, Document) else None
        name = "the URL"
        try:
            address = referrer.locate(location) if referrer else Address.of(location)
            name = address.name
            source = self._sources.read(address, partial(self._access.admit_named, referrer))
            _require_mapping(source)
        except Unreadable as error:
            if origin and not error.position:
                self._findings.error(origin.place, error.code, f"cannot read {name}: {error.message}", error.help)
            else:
                self._findings.extend([error.finding(error.place(name))])
            raise SpecError(*self._findings) from None
        return address, source


def _require_mapping(source: Source) -> None:
    value = source.parsed.value
    if not isinstance(value, dict):
        message = f"the document is {'a list' if isinstance(value, list) else 'plain text'}, not a mapping"
        help = 'check that this is the right file; an OpenAPI document has keys such as "openapi" and "paths"'
        raise Unreadable("not-a-spec", message, help, (1, 1))
