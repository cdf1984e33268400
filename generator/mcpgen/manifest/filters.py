"""Apply the command line's filters to a manifest's tools, and to whatever calls those tools."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import msgspec

from ..diagnostics import Findings, Place
from ..openapi.operations import Selection, Target
from ..runtime.declarations import READ_METHODS, Handler, Operation, Poll, Prompt, Resource, Server, Tool
from .apis import Apis, Raw
from .call_graph import Code, RequestSite
from .format import Manifest
from .handlers_file import Handlers

_Member = Tool | Resource | Prompt


class _Reach(NamedTuple):
    """All that a tool, resource or prompt can run, at any depth."""

    tools: dict[str, Tool]
    requests: list[Target]
    computed_calls: list[Place]


class Selector:
    """`raws` holds the OpenAPI operation behind each tool that has one."""

    def __init__(
        self, server: Server, raws: Mapping[str, Raw], handlers: Handlers, apis: Apis, selection: Selection
    ) -> None:
        self._server = server
        self._raws = raws
        self._handlers = handlers
        self._apis = apis
        self._selection = selection
        self._tools = {tool.name: tool for tool in (*server.internal, *server.tools)}

    def apply(self, manifest: Manifest, offered: Iterable[Raw], findings: Findings) -> Server:
        """The server without what the filters leave out. `offered` has passed the manifest's own filters."""
        server = self._server
        needed: set[str] = set()

        def keeps(member: _Member, place: Place) -> bool:
            if (reason := self._objection(member)) is None:
                reach = self._reach(member)
                needed.update(reach.tools)
                for each in reach.computed_calls:
                    message = "this call computes its tool's name, and fails if the filters leave that tool out"
                    findings.warning(each, "filtered-out", message, "write the name as a string literal")
            elif reason:
                message = f'"{member.name}" is left out: {reason}'
                findings.warning(place, "filtered-out", message, "widen --include, or narrow --exclude, to keep it")
            return reason is None

        at = manifest.at
        tools = tuple(each for each in server.tools if keeps(each, at["tools"][each.name].place))
        resources = tuple(each for each in server.resources if keeps(each, at["resources"][each.name].place))
        prompts = tuple(each for each in server.prompts if keeps(each, at["prompts"][each.name].place))
        needed.update(
            name
            for each in server.internal
            if self._objection(each) is None
            for name in (each.name, *self._reach(each).tools)
        )
        listed = {tool.name for tool in tools}
        internal = {each.name: each for each in server.internal if each.name in needed}
        internal |= {
            each.name: each for each in server.tools if isinstance(each, Operation) and each.name in needed - listed
        }
        self._report_idle(offered, at.place, findings)
        kept = tuple(internal[name] for name in sorted(internal))
        return msgspec.structs.replace(server, tools=tools, internal=kept, resources=resources, prompts=prompts)

    def _report_idle(self, offered: Iterable[Raw], place: Place, findings: Findings) -> None:
        members: list[_Member] = [*self._tools.values(), *self._server.resources, *self._server.prompts]
        targets = [*(raw.target for raw in offered), *(each for member in members for each in self._exclusions(member))]
        for each in (*self._selection.include, *self._selection.exclude):
            if not any(map(each.selects, targets)):
                message = f"the filter {each} matches no operation"
                findings.warning(Place(place.file), "idle-filter", message, "check its spelling")

    def _objection(self, member: _Member) -> str | None:
        """Why the member is left out, or None if it stays. Empty where the filters name the tool itself."""
        selection = self._selection
        if isinstance(member, Tool):
            # A handler has no method or path of its own, so those terms wait for its requests.
            own, is_handler = self._target(member), isinstance(member, Handler)
            included = not selection.include or any(
                each.selects(own, if_unknown=is_handler) for each in selection.include
            )
            if not included or any(each.selects(own) for each in selection.exclude):
                return ""
        for request in self._exclusions(member):
            if found := next((each for each in selection.exclude if each.selects(request, if_unknown=True)), None):
                return f"{request.summary}, and --exclude {found} rules that out"
        if outside := self._not_included(member):
            return f"{outside.summary}, which no --include matches"
        for tool in self._reach(member).tools.values():
            # Only operations can be internal, so a handler that another calls must be listed.
            if isinstance(tool, Handler) and self._not_included(tool):
                return f'it calls the handler tool "{tool.name}", which no --include matches'
        return None

    def _not_included(self, member: _Member) -> Target | None:
        """A request that no include matches. A handler tool's go by its name and tag; a job's polls come with it."""
        for request in () if isinstance(member, Operation) else self._reach(member).requests:
            own = self._target(member) if isinstance(member, Handler) else request
            if not self._selection.includes(replace(own, method=request.method, path=request.path)):
                return request
        return None

    def _exclusions(self, member: _Member) -> list[Target]:
        """Each request of the member, under the member's name and tags as well as its own."""
        own = self._target(member) if isinstance(member, Tool) else Target()
        requests = self._reach(member).requests
        return [replace(each, names=(*each.names, *own.names), tags=(*each.tags, *own.tags)) for each in requests]

    def _target(self, tool: Tool) -> Target:
        if raw := self._raws.get(tool.name):
            target = raw.target
        elif isinstance(tool, Operation):
            target = Target(method=tool.method, path=tool.path.partition("?")[0])
        else:
            target = Target()
        return replace(target, names=(tool.name, *target.names), tags=(*target.tags, *[tool.tag] * bool(tool.tag)))

    def _reach(self, member: _Member) -> _Reach:
        reach, waiting = _Reach({}, [], []), [member]
        handlers = []
        while waiting:
            match each := waiting.pop():
                case Operation():
                    reach.requests.append(self._target(each))
                    called = [each.task.operation] if isinstance(each.task, Poll) else []
                case Resource(operation=str(name)):
                    called = [name]
                case _:
                    code = self._handlers.code.get(getattr(each, "function", None) or "", Code())
                    reach.requests.extend(map(self._ad_hoc, code.requests))
                    reach.computed_calls.extend(code.computed_calls)
                    called = [call.name for call in code.calls]
                    handlers += [each] if isinstance(each, Handler) else []
            for name in called:
                if name not in reach.tools and name in self._tools:
                    reach.tools[name] = self._tools[name]
                    waiting.append(self._tools[name])
        reach.requests.extend([self._implied(each, reach.requests) for each in handlers])
        return reach

    def _ad_hoc(self, site: RequestSite) -> Target:
        """A request that a document describes also has that operation's name and tags."""
        raw = self._apis.documented(site.method, site.path) if site.method and site.path else None
        return raw.target if raw else Target(method=site.method, path=site.path)

    def _implied(self, handler: Handler, requests: list[Target]) -> Target:
        """What the annotations say of a handler's own code: a read counts as GET, a write POST, destructive DELETE."""
        own, paths = self._target(handler), [each.path for each in requests] or [""]
        if handler.hints.destructive:
            method, says = "DELETE", "is annotated destructive"
        elif not handler.hints.read_only and all(each.method in READ_METHODS for each in requests):
            method, says = "POST", "is not annotated read_only"
        else:
            method, says = next((each.method for each in requests if each.method), "GET"), "runs as a handler"
        return replace(own, method=method, path=paths[0], note=f'"{handler.name}" {says} and so counts as {method}')
