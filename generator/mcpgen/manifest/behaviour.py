"""What a manifest says about how a tool behaves: its hints, its confirmation and its paging."""

from collections.abc import Collection, Mapping
from typing import Literal

from msgspec.structs import replace

from ..findings import Findings
from ..read.node import Node
from ..runtime.declarations import Confirm, Hints, Operation, Paginate
from ..runtime.hints import actions_in, hints_for
from ..runtime.placeholders import placeholders
from .format import ConfirmEntry, PaginateEntry, ToolEntry
from .mistakes import one_of, unknown
from .reshape import spellings

_ARGUMENT_KINDS: tuple[Literal["cursor", "page", "offset"], ...] = ("cursor", "page", "offset")


def with_fixed_actions(tool: Operation) -> Hints:
    """Add the caution that a fixed value such as `action: delete` calls for."""
    hints = hints_for(tool.method, actions_in(tool.fixed))
    return hints if hints.destructive or (tool.hints.read_only and not hints.read_only) else tool.hints


def annotated(hints: Hints, entry: ToolEntry, findings: Findings) -> Hints:
    if (said := entry.annotations) is None:
        return hints
    if said.read_only and said.destructive:
        message = "a tool cannot be both read_only and destructive"
        findings.error(said.at.place, "conflicting-keys", message, "keep one of them")
    if said.read_only:
        hints = replace(hints, destructive=False, idempotent=True)
    elif said.destructive and hints.read_only:
        hints = replace(hints, read_only=False, idempotent=False)
    elif said.read_only is False and hints.read_only:
        hints = replace(hints, idempotent=False)
    stated = {name: value for name in Hints.__struct_fields__ if (value := getattr(said, name)) is not None}
    return replace(hints, **stated)


def confirmation(entry: ToolEntry, hints: Hints, arguments: Collection[str], findings: Findings) -> Confirm | None:
    if not isinstance(said := entry.confirm, ConfirmEntry):
        return Confirm() if (hints.destructive if said is None else said) else None
    check_placeholders(said.message, said.at["message"], arguments, findings)
    return Confirm(message=said.message, expires=said.expires or Confirm().expires)


def check_placeholders(text: str, at: Node, arguments: Collection[str], findings: Findings) -> None:
    for name in placeholders(text):
        if name not in arguments:
            unknown(findings, at, "placeholder", name, arguments, "double the braces to keep them as text")


def paging(tool: Operation, entry: ToolEntry, names: Mapping[str, str], findings: Findings) -> Paginate | None:
    """`names` holds the new name of each renamed argument."""
    known = {**names, **spellings(tool)}
    if entry.paginate is None:
        return _kept(tool, names)
    said = entry.paginate
    if not isinstance(said, PaginateEntry):
        said = PaginateEntry(at=entry.at["paginate"], given=frozenset({"link"}), link=True)
    if not tool.hints.read_only:
        help = "if the request changes nothing, add annotations: {read_only: true}"
        findings.error(said.at.place, "bad-paging", "each page repeats the request, which only a read may do", help)
    chosen = one_of(findings, said, (*_ARGUMENT_KINDS, "link"))
    paginate = Paginate(kind="link", next=said.next, items=said.items, max_pages=said.max_pages)
    for kind in _ARGUMENT_KINDS:
        if kind == chosen:
            if (name := getattr(said, kind)) not in known:
                unknown(findings, said.at[kind], "argument", name, tool.input.get("properties", {}))
            if kind == "cursor" and "next" not in said.given:
                help = "add next, the JMESPath to the next cursor in the reply"
                findings.error(said.at.place, "missing-key", '"next" is missing', help)
            return replace(paginate, kind=kind, argument=known.get(name))
    return paginate


def _kept(tool: Operation, names: Mapping[str, str]) -> Paginate | None:
    """The paging that the operation came with, as long as a caller can still turn the page."""
    if not tool.paginate or not tool.paginate.argument:
        return tool.paginate
    argument = names.get(tool.paginate.argument, tool.paginate.argument)
    return replace(tool.paginate, argument=argument) if argument in tool.input.get("properties", {}) else None
