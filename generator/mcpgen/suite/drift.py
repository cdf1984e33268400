"""The tests that fail when a manifest no longer fits its API."""

from collections.abc import Collection, Iterator

import jmespath

from ..model import Usage, ValueType
from ..runtime.declarations import Json, Operation
from .steps import Test, step
from .tools import Subject, mirrors

_SCALARS = {"string": "text", "integer": 1, "number": 1.5, "boolean": True}
_DEEPEST = 16


def drift_tests(usage: Usage | None, subject: Subject | None = None) -> Iterator[Test]:
    """A `pick` runs on a sample of the documented reply. Other mismatches need the real API to show at run time."""
    if usage is None:
        return
    untested = usage.mismatches
    if subject and (test := _pick_test(usage, subject)):
        yield test
        untested = [each for each in untested if each.key != "pick"]
    if untested:
        reason = "; ".join(dict.fromkeys(f"{each.key}: {each.message}" for each in untested))
        yield Test("fits_the_api", (step("pytest.fail", reason),))


def _pick_test(usage: Usage, subject: Subject) -> Test | None:
    tool, arguments = subject.tool, subject.arguments.fewest
    if not (isinstance(tool, Operation) and tool.pick and usage.reply.types) or tool.task or tool.output:
        return None
    reply = _sample(usage.reply, {read.value.path for (key, _), read in usage.reads.items() if key == "pick"}, 0)
    # A sound pick may select nothing from one sample, as when it filters.
    if not any(each.key == "pick" for each in usage.mismatches) and not _selects(tool.pick, reply):
        return None
    headers, confirm = mirrors(tool.input, arguments), tool.confirm is not None
    call = step("client.assert_picks", tool.name, arguments, mirrors=headers, confirm=confirm)
    return Test("picks_from_the_documented_reply", (step("api.answer", reply), call))


def _sample(value: ValueType, paths: Collection[str | None], depth: int) -> Json:
    """A small value of the type, with the fields at `paths`."""
    if depth < _DEEPEST and "object" in value.types:
        fields = {name: each() for name, each in value.fields.items()}
        if members := {name: _sample(each, paths, depth + 1) for name, each in fields.items() if each.path in paths}:
            return members
        if "array" not in value.types:
            return {name: _sample(fields[name], (), _DEEPEST) for name in list(fields)[:1]} or {"key": "text"}
    if depth < _DEEPEST and "array" in value.types:
        return [_sample(value.item(), paths, depth + 1)]
    listed = (each for each in value.enum or () if each is not None)
    usual = (each for kind, each in _SCALARS.items() if kind in value.types or not value.types)
    return next(listed, next(usual, [] if "array" in value.types else {}))


def _selects(pick: str, reply: Json) -> bool:
    try:
        return _is_filled(jmespath.search(pick, reply))
    except (ValueError, TypeError):
        return False


def _is_filled(value: Json) -> bool:
    if isinstance(value, dict | list):
        return bool(value) and all(map(_is_filled, value.values() if isinstance(value, dict) else value))
    return value is not None
