"""Applies OpenAPI Overlay documents, versions 1.0 and 1.1."""

import re
from functools import reduce
from operator import getitem
from typing import Any

import msgspec
from jsonpath_rfc9535 import JSONPathEnvironment, JSONPathError, JSONPathNode

from ..diagnostics import Findings
from .input_limits import Budget, OverLimit, deep_recursion
from .node import Node, Position, Steps
from .parsing import Parsed

_MODIFIERS = ("remove", "update", "copy")
# Overlays written for older tools say `.x-logo`, `.200` and `.$ref`, which RFC 9535 allows only in brackets.
_LOOSE_NAME = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|(?<![\w.$-])-?\d+\.\d+|(\.\.?)([\w$-]+)""")


class _BadOverlay(Exception):
    def __init__(self, node: Node, message: str, help: str) -> None:
        super().__init__(message)
        self.node = node
        self.message = message
        self.help = help


class Overlaid:
    """A changeable copy of a document, which remembers where its parts stood in the file."""

    def __init__(self, parsed: Parsed, findings: Findings, budget: Budget) -> None:
        self._parsed = parsed
        self._findings = findings
        self._budget = budget
        self._paths = JSONPathEnvironment()
        self._paths.max_recursion_depth = budget.limits.depth + 1
        # Each entry holds its collection, so that a removed one cannot pass its id on to a new one.
        self._origins: dict[int, tuple[Any, Steps]] = {}
        with deep_recursion():
            self.value = self._unshare(parsed.value, ())

    def position(self, steps: Steps) -> Position:
        """What an overlay added stands at its nearest ancestor in the file."""
        value, written = self.value, steps[:0]
        for step in steps:
            if id(value) not in self._origins:
                break
            if isinstance(step, str):
                written = (*written, step)
            try:
                value = value[step]
            except (LookupError, TypeError):
                break
            if id(value) in self._origins:
                written = self._origins[id(value)][1]
        return self._parsed.position(written)

    @deep_recursion()
    def apply(self, overlay: Node) -> None:
        """Reports each action that cannot be applied as an error, and goes on with the next."""
        version = re.fullmatch(r"1\.([01])(\.\d+)?", str(overlay["overlay"].value))
        if not version or not isinstance(overlay["actions"].value, list):
            help = 'an overlay has "overlay: 1.1.0" and a list of "actions"'
            self._findings.error(overlay["overlay"].place, "bad-overlay", "this is not an Overlay 1.0 or 1.1", help)
            return
        for action in overlay["actions"].elements():
            try:
                self._act(action, keep_kinds=version[1] != "0")
            except _BadOverlay as error:
                self._findings.error(error.node.place, "bad-overlay", error.message, error.help)
            except OverLimit as error:
                self._findings.extend([error.finding(action.place)])
                return

    def _unshare(self, value: Any, steps: Steps) -> Any:
        """YAML aliases become copies, so that a change to one place changes no other."""
        copy: Any
        if isinstance(value, dict):
            copy = {key: self._unshare(member, (*steps, key)) for key, member in value.items()}
        elif isinstance(value, list):
            copy = [self._unshare(element, (*steps, index)) for index, element in enumerate(value)]
        else:
            return value
        self._origins[id(copy)] = copy, steps
        return copy

    def _act(self, action: Node, *, keep_kinds: bool) -> None:
        targets = self._select(action["target"])
        if not any(modifier in action for modifier in _MODIFIERS):
            raise _BadOverlay(action, "the action changes nothing", 'give it "update", "copy" or "remove: true"')
        if not isinstance(action["remove"].value, bool | None):
            raise _BadOverlay(action["remove"], '"remove" is not true or false', "write remove: true, with no quotes")
        if not targets:
            help = "correct the target; it does not follow $refs, and sees the result of the actions before it"
            self._findings.warning(action["target"].place, "unmatched-overlay", "the target matches nothing", help)
        elif action["remove"].value:
            _remove(self.value, targets, action)
        elif "update" in action and "copy" in action:
            raise _BadOverlay(action, 'the action has both "update" and "copy"', "split it into two actions")
        elif "update" in action:
            self._update(targets, action["update"].value, action["update"], keep_kinds)
        elif "copy" in action:
            self._update(targets, self._select_one(action["copy"]), action["copy"], keep_kinds)

    def _select(self, query: Node) -> list[JSONPathNode]:
        help = "write a JSONPath by RFC 9535, such as $.paths['/pets'].get"
        if not isinstance(query.value, str):
            raise _BadOverlay(query, f'"{query.steps[-1]}" must be a JSONPath', help)
        path = _LOOSE_NAME.sub(_bracketed, query.value.strip())
        try:
            return list({node.location: node for node in self._paths.find(path, self.value)}.values())
        except (JSONPathError, RecursionError) as error:
            raise _BadOverlay(query, f"invalid JSONPath: {error.args[0]}", help) from None

    def _select_one(self, query: Node) -> Any:
        found = self._select(query)
        if len(found) != 1:
            raise _BadOverlay(query, f'"copy" matches {len(found)} values', "make it match exactly one")
        return found[0].value

    def _update(self, targets: list[JSONPathNode], change: Any, origin: Node, keep_kinds: bool) -> None:
        encoded = msgspec.json.encode(change)
        self._budget.spend(len(encoded) * len(targets), "this action takes the spec past")
        if nesting := self._budget.limits.check_depth(change):
            deepest = max(len(target.location) + isinstance(target.value, list) for target in targets)
            if deepest + nesting > self._budget.limits.depth:
                raise self._budget.limits.too_deep()
        for target in targets:
            own = msgspec.json.decode(encoded)
            if isinstance(target.value, list):
                target.value.extend(own if isinstance(own, list) else [own])
            elif _kind(target.value) != _kind(own):
                raise _mismatch(origin, target.path(), target.value, own)
            elif isinstance(target.value, dict):
                _merge(target.value, own, origin, keep_kinds)
            else:
                target.value = own


def _bracketed(match: re.Match[str]) -> str:
    dots, name = match.groups()
    return f"{dots if dots == '..' else ''}['{name}']" if name else match[0]


def _remove(root: Any, targets: list[JSONPathNode], action: Node) -> None:
    # Later elements of a list go first, so that the indexes of earlier ones hold.
    for target in sorted(targets, key=lambda target: target.location, reverse=True):
        if not target.location:
            raise _BadOverlay(action["target"], "the whole document cannot be removed", "narrow the target")
        # Not target.parent, which is an attribute in the library's version 1 and a method in 2.
        del reduce(getitem, target.location[:-1], root)[target.location[-1]]


def _merge(target: dict[str, Any], change: dict[str, Any], origin: Node, keep_kinds: bool) -> None:
    for key, new in change.items():
        old = target.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            _merge(old, new, origin, keep_kinds)
        elif isinstance(old, list) and isinstance(new, list):
            old.extend(new)
        elif isinstance(old, dict | list) and new is None:
            # The specification's own example leaves `components:` blank to mean no change.
            continue
        elif keep_kinds and old is not None and _kind(old) != _kind(new):
            raise _mismatch(origin, f'"{key}"', old, new)
        else:
            target[key] = new


def _kind(value: Any) -> str:
    return "a mapping" if isinstance(value, dict) else "a list" if isinstance(value, list) else "a single value"


def _mismatch(origin: Node, target: str, old: Any, new: Any) -> _BadOverlay:
    message = f"{_kind(new)} cannot be merged into {target}, which is {_kind(old)}"
    return _BadOverlay(origin, message, "remove the old value in an earlier action, then update its parent")
