"""Write a planned suite as Python and JSON."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import msgspec
from msgspec import UNSET

from ..model import Project
from ..runtime.declarations import JsonObject
from ..testgen.expected_requests import Step, Test
from ..testgen.plan import Tests, plan_suite
from .escaping import visible_json
from .literals import INDENT, Code, Group, Writer, brackets, lay_out
from .modules import module_names

_FIXTURES = {"api": "Api", "client": "Client"}


@dataclass(frozen=True)
class TestModule:
    imports: str
    functions: tuple[str, ...]
    """The source of each."""


@dataclass(frozen=True)
class WrittenSuite:
    tags: Mapping[str, TestModule]
    """By the tag's name."""
    resources: TestModule
    prompts: TestModule
    expected: str
    """The text of tests/expected.json."""
    live: str
    """The text of tests/live.json."""


def written_suite(project: Project) -> WrittenSuite:
    suite = plan_suite(project)
    tagged: dict[str, dict[str, tuple[Test, ...]]] = {}
    for tool in project.server.tools:
        tagged.setdefault(tool.tag, {})[tool.name] = suite.tools[tool.name]
    return WrittenSuite(
        tags={tag: _module(tests, "..support") for tag, tests in tagged.items()},
        resources=_module(suite.resources, ".support"),
        prompts=_module(suite.prompts, ".support"),
        expected=visible_json(_json_lines(suite.expected, ("credentials", "tools"))) + "\n",
        live=visible_json(_json_lines(suite.live)) + "\n",
    )


def _module(tests: Tests, support: str) -> TestModule:
    stems, every = module_names(tests, "the"), [test for own in tests.values() for test in own]
    fixtures = {fixture for test in every for fixture in _fixtures(test)}
    needs_pytest = any(test.skip or (test.steps and not _fixtures(test)) for test in every)
    imports = ["import pytest"] if needs_pytest else []
    imports += ["\n".join(f"from {support}.{name} import {_FIXTURES[name]}" for name in sorted(fixtures))]
    functions = (_function(stems[subject], test) for subject, own in tests.items() for test in own)
    return TestModule("\n\n".join(filter(None, imports)), tuple(functions))


def _fixtures(test: Test) -> list[str]:
    """A client's assertions look at the API too, whose fixture clears it."""
    return ["client", "api"] if any(not each.function.startswith("pytest.") for each in test.steps) else []


def _function(stem: str, test: Test) -> str:
    name = f"test_{stem}__{test.aspect}" if test.aspect else f"test_{stem}"
    signature = brackets(f"def {name}(", [Code(f"{each}: {_FIXTURES[each]}") for each in _fixtures(test)], ")")
    steps = (Step("pytest.skip", (test.skip,)), *test.steps) if test.skip else test.steps
    return "\n".join([lay_out(signature, after=" -> None:"), *(line for step in steps for line in _statements(step))])


def _statements(step: Step) -> Iterable[str]:
    expression = Writer().expression
    items = [("", expression(each)) for each in step.arguments]
    items += [(f"{name}=", expression(each)) for name, each in step.keywords.items()]
    call = Group(f"{step.function}(", items, ")")
    if step.gives is UNSET:
        return [lay_out(call, INDENT)]
    # The comparison is no expression of the writer's, so each side gets a statement that it can split.
    expected = lay_out(expression(step.gives), INDENT, "expected: object = ")
    return [lay_out(call, INDENT, "result = "), expected, f"{INDENT}assert result == expected"]


def _json_lines(entries: JsonObject, opened: tuple[str, ...] = (), indent: str = "") -> str:
    """An object with a line for each entry, so that a new tool adds one. The `opened` entries are written so too."""
    lines = [
        f"{indent}  {_one_line(key)}: {_json_lines(value, (), indent + '  ') if key in opened else _one_line(value)}"
        for key, value in entries.items()
    ]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}" if lines else "{}"


def _one_line(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
