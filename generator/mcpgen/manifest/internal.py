"""The operations that resources, polls and handlers call, and that clients cannot."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from ..findings import Findings
from ..read.node import Node
from ..runtime.declarations import Operation, Poll, Tool
from .apis import Apis, Raw, Source
from .calls import CallSite
from .format import PollEntry
from .mistakes import unknown
from .names import prefixed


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
