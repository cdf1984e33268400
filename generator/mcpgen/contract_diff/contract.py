"""Compare what the tools, resources and prompts of two manifests take from their APIs."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from ..model import CallUsage, Project, Usage, ValueType, ValueUsage
from ..runtime.catalog.catalog import catalog_kind
from ..runtime.declarations import Operation, Prompt, PromptArgument, Resource, Schema, Server, Tool
from .changes import Change, Diff, Impact
from .normal_form import Scope, Shape
from .schema_diff import Effect, SchemaComparer, listed, value_changes

T = TypeVar("T")

BREAKING, COMPATIBLE, WORDING = Impact

# A caller writes arguments and reads output, so what breaks one is harmless in the other.
_BREAKS = {"arguments": {Effect.NARROWS, Effect.CHANGES}, "output": {Effect.WIDENS, Effect.CHANGES}}


class Note(NamedTuple):
    impact: Impact
    message: str
    path: str = ""


class Trait(NamedTuple):
    """Something that a tool has or lacks, and what gaining and losing it mean."""

    holds: Callable[[Tool], object]
    gained: Note
    lost: Note


_TRAITS = (
    Trait(
        lambda tool: tool.confirm,
        Note(COMPATIBLE, "now asks for confirmation"),
        Note(BREAKING, "no longer asks for confirmation"),
    ),
    Trait(
        lambda tool: tool.hints.read_only,
        Note(COMPATIBLE, "is now read-only"),
        Note(BREAKING, "is no longer read-only"),
    ),
    Trait(
        lambda tool: tool.hints.destructive,
        Note(BREAKING, "is now destructive"),
        Note(COMPATIBLE, "is no longer destructive"),
    ),
    Trait(
        lambda tool: tool.hints.idempotent,
        Note(COMPATIBLE, "is now idempotent"),
        Note(BREAKING, "is no longer idempotent"),
    ),
    Trait(
        lambda tool: tool.hints.open_world,
        Note(COMPATIBLE, "is now open-world"),
        Note(COMPATIBLE, "is no longer open-world"),
    ),
    Trait(
        lambda tool: tool.task, Note(COMPATIBLE, "can now run as a task"), Note(COMPATIBLE, "no longer runs as a task")
    ),
    Trait(
        lambda tool: tool.only_as_task,
        Note(BREAKING, "now runs only as a task"),
        Note(COMPATIBLE, "no longer runs only as a task"),
    ),
    Trait(
        lambda tool: tool.deprecated, Note(COMPATIBLE, "is now deprecated"), Note(COMPATIBLE, "is no longer deprecated")
    ),
    Trait(
        lambda tool: tool.output is not None,
        Note(COMPATIBLE, "now has an output schema"),
        Note(BREAKING, "no longer has an output schema"),
    ),
)

_WORDED = {name: Note(WORDING, f"{name} changed") for name in ("title", "description", "instructions", "tag")}

# By the name of a field, of whichever declaration has it.
_FIELDS = _WORDED | {
    "pick": Note(BREAKING, "picks a different result from the reply"),
    "mime_type": Note(BREAKING, "MIME type changed"),
    "accept": Note(COMPATIBLE, "asks the API for another media type"),
    "base_url": Note(COMPATIBLE, "base URL changed"),
    "cache": Note(COMPATIBLE, "cache hints changed"),
    "default": Note(COMPATIBLE, "default changed"),
    "fixed": Note(COMPATIBLE, "fixed arguments changed"),
    "function": Note(COMPATIBLE, "runs another handler"),
    "idempotency_header": Note(COMPATIBLE, "idempotency header changed"),
    "paginate": Note(COMPATIBLE, "paging changed"),
    "page_token": Note(COMPATIBLE, "paging changed"),
    "file": Note(WORDING, "content changed"),
    "text": Note(WORDING, "text changed"),
}


def compare_servers(old: Server, new: Server) -> Diff:
    tools = Tools(old, new)
    changes = [Change(impact, "server", new.name, path, message) for impact, message, path in _server(old, new)]
    changes += _members("tool", old.tools, new.tools, lambda tool: tool.name, tools.compare, _renamed(old, new))
    changes += _members("resource", old.resources, new.resources, lambda resource: resource.uri, _resource)
    changes += _members("prompt", old.prompts, new.prompts, lambda prompt: prompt.name, _prompt)
    return Diff(tuple(dict.fromkeys(changes)))


def _members(
    kind: str,
    olds: Iterable[T],
    news: Iterable[T],
    key: Callable[[T], str],
    compare: Callable[[T, T], Iterable[Note]],
    renamed: Mapping[str, str] = {},
) -> Iterator[Change]:
    before, after = ({key(member): member for member in side} for side in (olds, news))
    successors = set(renamed.values())
    for name in sorted(before.keys() | after.keys()):
        if name in before and name in after:
            notes = compare(before[name], after[name])
        elif name in renamed:
            notes = [Note(BREAKING, f"is now called {renamed[name]}"), *compare(before[name], after[renamed[name]])]
        elif name in successors:
            notes = []
        else:
            notes = [Note(BREAKING, "is gone") if name in before else Note(COMPATIBLE, "is new")]
        yield from (Change(impact, kind, name, path, message) for impact, message, path in notes)


def _renamed(old: Server, new: Server) -> dict[str, str]:
    """The new name of each tool that is gone, where a new one makes the same request."""

    def only_in(server: Server, other: Server) -> dict[tuple[str, str, str], str]:
        known = {tool.name for tool in other.tools}
        operations = (tool for tool in server.tools if isinstance(tool, Operation) and tool.name not in known)
        return {(tool.api, tool.method, tool.path): tool.name for tool in operations}

    added = only_in(new, old)
    return {name: added[request] for request, name in only_in(old, new).items() if request in added}


def _fields(old: object, new: object) -> Iterator[Note]:
    return (
        note
        for name, note in _FIELDS.items()
        if (getattr(old, name, None) or None) != (getattr(new, name, None) or None)
    )


def _scopes(old: Tool | Resource, new: Tool | Resource) -> Iterator[Note]:
    if added := set(new.scopes) - set(old.scopes):
        yield Note(BREAKING, f"now needs the scope {listed(added)}")
    if removed := set(old.scopes) - set(new.scopes):
        yield Note(COMPATIBLE, f"no longer needs the scope {listed(removed)}")


def _server(old: Server, new: Server) -> Iterator[Note]:
    before, after = catalog_kind(old), catalog_kind(new)
    if before != after:
        yield Note(BREAKING, f"changed from {before} to {after}, so tools/list holds other tools", "catalog")
    if old.name != new.name:
        yield Note(COMPATIBLE, f"was called {old.name}; its package and its command are renamed with it")
    yield from _fields(old, new)
    urls = [sorted(api.base_url for api in server.apis) for server in (old, new)]
    if urls[0] != urls[1]:
        yield _FIELDS["base_url"]
    known, needed = ({scheme.variable for api in server.apis for scheme in api.schemes} for server in (old, new))
    if needed - known:
        yield Note(COMPATIBLE, f"now reads credentials from {listed(needed - known)}")
    if known - needed:
        yield Note(COMPATIBLE, f"no longer reads credentials from {listed(known - needed)}")


class Tools:
    def __init__(self, old: Server, new: Server) -> None:
        self._old, self._new = _Shapes(old.definitions), _Shapes(new.definitions)
        self._schemas = SchemaComparer()

    def compare(self, old: Tool, new: Tool) -> Iterator[Note]:
        for holds, gained, lost in _TRAITS:
            if bool(holds(old)) != bool(holds(new)):
                yield gained if holds(new) else lost
        yield from _scopes(old, new)
        yield from self._schema("arguments", old.input, new.input)
        if old.output is not None and new.output is not None:
            yield from self._schema("output", old.output, new.output)
        yield from _questions(old, new)
        yield from _request(old, new)
        yield from _fields(old, new)

    def compare_called(self, old: Tool, new: Tool) -> Iterator[Note]:
        """The breaking changes to a tool, for the handlers, polls and resources that call it."""
        notes = [*self._schema("arguments", old.input, new.input), *_scopes(old, new)]
        if old.hints.read_only and not new.hints.read_only:
            notes.append(Note(BREAKING, "is no longer read-only"))
        if new.hints.destructive and not old.hints.destructive:
            notes.append(Note(BREAKING, "is now destructive"))
        return (note for note in notes if note.impact is BREAKING)

    def _schema(self, root: str, old: Schema, new: Schema) -> Iterator[Note]:
        for effect, message, path in self._schemas.compare(self._old.of(old), self._new.of(new)):
            impact = BREAKING if effect in _BREAKS[root] else WORDING if effect is Effect.REWORDS else COMPATIBLE
            yield Note(impact, message, root + path)


class _Shapes:
    """Tools that refer only to the server's definitions share one scope, and so one comparison of each definition."""

    def __init__(self, definitions: Mapping[str, Schema]) -> None:
        self._definitions = definitions
        self._shared = Scope(definitions)

    def of(self, schema: Schema) -> Shape:
        # Only a manifest's own `input` or `output` can have definitions of its own, or point into itself.
        own = "$defs" in schema or re.search(r"'\$ref': '#(?!/\$defs/)", repr(schema))
        return (Scope(self._definitions, schema) if own else self._shared).shape([schema])


def _questions(old: Tool, new: Tool) -> Iterator[Note]:
    if old.confirm and new.confirm and old.confirm.message != new.confirm.message:
        yield Note(WORDING, "confirmation message changed")
    for name in sorted(old.ask.keys() | new.ask.keys()):
        if (name in old.ask) != (name in new.ask):
            yield Note(COMPATIBLE, f"is {'now' if name in new.ask else 'no longer'} asked for", f"arguments.{name}")
        elif old.ask[name] != new.ask[name]:
            yield Note(WORDING, "question changed", f"arguments.{name}")


def _request(old: Tool, new: Tool) -> Iterator[Note]:
    if not isinstance(old, Operation) or not isinstance(new, Operation):
        return
    if (old.method, old.path) != (new.method, new.path):
        yield Note(COMPATIBLE, f"calls {new.method} {new.path} in place of {old.method} {old.path}")
    if old.body and new.body and old.body.media_type != new.body.media_type:
        yield Note(COMPATIBLE, f"sends {new.body.media_type} in place of {old.body.media_type}")
    if old.security != new.security and _alternatives(old) != _alternatives(new):
        yield Note(COMPATIBLE, "sends other credentials")
    before, after = (
        {slot.key: slot for slot in (*tool.parameters, *(tool.body.fields if tool.body else ()))} for tool in (old, new)
    )
    for name in sorted(before.keys() & after.keys()):
        if before[name] != after[name]:
            yield Note(COMPATIBLE, "is sent to the API in another way", f"arguments.{name}")


def _alternatives(operation: Operation) -> set[frozenset[str]] | None:
    return None if operation.security is None else set(map(frozenset, operation.security))


def _resource(old: Resource, new: Resource) -> Iterator[Note]:
    yield from _scopes(old, new)
    yield from _fields(old, new)


def _prompt(old: Prompt, new: Prompt) -> Iterator[Note]:
    before, after = ({argument.name: argument for argument in prompt.arguments} for prompt in (old, new))
    for name in sorted(before.keys() | after.keys()):
        for note in _prompt_argument(before.get(name), after.get(name)):
            yield note._replace(path=f"arguments.{name}")
    yield from _fields(old, new)


def _prompt_argument(old: PromptArgument | None, new: PromptArgument | None) -> Iterator[Note]:
    if new is None:
        yield Note(BREAKING, "is gone")
    elif old is None:
        yield Note(BREAKING, "is new and required") if new.required else Note(COMPATIBLE, "is new")
    else:
        if old.required != new.required:
            yield Note(BREAKING, "is now required") if new.required else Note(COMPATIBLE, "is no longer required")
        for effect, message, _ in value_changes(frozenset(old.choices) or None, frozenset(new.choices) or None):
            yield Note(BREAKING if effect is Effect.NARROWS else COMPATIBLE, message)
        yield from _fields(old, new)


def compare_usages(old: Project, new: Project) -> Iterator[Change]:
    """The changes of an API that break a member of the manifest, even where its own contract stays."""
    tools = Tools(old.server, new.server)
    for kind, name in sorted(old.usages.keys() & new.usages.keys()):
        for path, message in _breaks(old.usages[kind, name], new.usages[kind, name], tools):
            yield Change(Impact.BREAKING, kind, name, path, message)


def _breaks(old: Usage, new: Usage, tools: Tools) -> Iterator[tuple[str, str]]:
    added = [each for each in new.mismatches if each not in old.mismatches]
    yield from ((each.key, each.message) for each in added)
    yield from (key for key, holds in new.assumptions.items() if not holds and old.assumptions.get(key))
    for (key, source), read in new.reads.items():
        if (before := old.reads.get((key, source))) and not any(each.key == key for each in added):
            yield from ((key, message) for message in _reply_changes(before.value, read))
    called = {call.tool.name: call.tool for call in old.calls}
    for call in new.calls:
        if previous := called.get(call.tool.name):
            for note in tools.compare_called(previous, call.tool):
                if _affects(note, call):
                    yield ".".join(filter(None, (call.tool.name, note.path))), note.message


def _affects(note: Note, call: CallUsage) -> bool:
    if not note.path.startswith("arguments."):
        return True
    path = note.path.removeprefix("arguments.")
    if note.message.endswith(" required") and path in call.tool.input.get("required", ()):
        return path not in call.given
    return call.computed is None or any(
        f"{path}.".startswith((f"{name}.", f"{name}[", f"{name}(")) for name in call.computed
    )


def _reply_changes(old: ValueType, read: ValueUsage) -> Iterator[str]:
    """The fields that are gone, or that can hold another type."""
    waiting, seen = deque([(old, read.value)]), set()
    while waiting:
        before, after = waiting.popleft()
        if not (before.types and after.types) or (before.schemas and (before.schemas, after.schemas) in seen):
            continue
        seen.add((before.schemas, after.schemas))
        subject = f'"{after.path}" in the reply' if after.path else "the reply" if after.path == "" else "the result"
        if added := after.types - before.types - ({"integer"} if "number" in before.types else set()):
            yield f"{subject} can now be {' or '.join(sorted(added))}, and was {' or '.join(sorted(before.types))}"
        elif read.whole:
            waiting.append((before.item(), after.item()))
            for name, field in before.fields.items():
                if read.names is not None and name not in read.names:
                    continue
                if name in after.fields:
                    waiting.append((field(), after.fields[name]()))
                elif "object" in after.types and not after.others:
                    yield f'{subject} no longer has the field "{name}"'
