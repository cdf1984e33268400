"""Compare what the tools, resources and prompts of two manifests take from their APIs."""

from collections import deque
from collections.abc import Iterator

from ..model import Call, Project, Read, Usage, ValueType
from .change import Change, Impact
from .contract import Note, Tools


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


def _affects(note: Note, call: Call) -> bool:
    if not note.path.startswith("arguments."):
        return True
    path = note.path.removeprefix("arguments.")
    if note.message.endswith(" required") and path in call.tool.input.get("required", ()):
        return path not in call.given
    return call.computed is None or any(
        f"{path}.".startswith((f"{name}.", f"{name}[", f"{name}(")) for name in call.computed
    )


def _reply_changes(old: ValueType, read: Read) -> Iterator[str]:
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
