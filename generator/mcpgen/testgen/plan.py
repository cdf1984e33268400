"""A project's whole suite, as plain data."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from ..loader.node import BrokenRef, Node
from ..model import Example, OperationSource, Project
from ..runtime.declarations import File, Handler, JsonObject, Operation, Resource, Schema, Tool, variable_suffix
from ..runtime.schemas.walk import mirrored
from ..runtime.upstream.variables import is_absolute
from .arguments import ArgumentMaker, NoArguments
from .cases import (
    Subject,
    drift_tests,
    example_test,
    file_test,
    listing_test,
    mirrors,
    operation_test,
    passes_reply,
    prompt_tests,
    tool_tests,
)
from .expected_requests import Keyring, Test
from .reference import as_documented, scheme_as_documented
from .serializer import is_json

_TYPES = frozenset({"string", "integer", "number", "boolean", "array", "object", "null"})
_ENVELOPE = 3
"""An object with no more properties than this is taken to wrap the thing that was asked for."""
_MOST_LAYERS = 20

_MOST_LISTED = 100

Tests = Mapping[str, tuple[Test, ...]]
"""By the name of what they test."""


class Promises:
    """Keeps the types and required properties of a reply and of the things that it lists or wraps, and no more."""

    def __init__(self) -> None:
        self._outlines: dict[tuple[int, int], Schema] = {}

    def of(self, origin: OperationSource | None) -> JsonObject:
        responses = dict(origin.operation["responses"].items()) if origin else {}
        statuses = sorted(status for status in responses if status.startswith("2"))
        promised: JsonObject = {"statuses": [status.upper() for status in statuses] or ["2XX"]}
        with suppress(BrokenRef):
            if origin and origin.method != "HEAD" and statuses[:1] not in ([], ["204"]):
                schema = _json_schema(responses[statuses[0]].follow(), origin)
                promised |= {"reply": outline} if schema and (outline := self._outline(schema, 2)) else {}
        return promised

    def _outline(self, node: Node, levels: int) -> Schema:
        nullable = _is_nullable(node.value)
        node = node.follow()
        if not isinstance(node.value, dict):
            return {}
        key = (id(node.value), levels)
        if key not in self._outlines:
            # A schema that lists itself says nothing more the second time.
            self._outlines[key] = {}
            self._outlines[key] = self._read(_layers(node), levels)
        outline = self._outlines[key]
        widens = nullable and outline and "null" not in _types(outline)
        return outline | {"type": [*_types(outline), "null"]} if widens else outline

    def _read(self, layers: list[Node], levels: int) -> Schema:
        types = next(filter(None, (_types(each.value) for each in layers)), [])
        if not types or not _TYPES.issuperset(types) or any("anyOf" in each or "oneOf" in each for each in layers):
            return {}
        if "null" not in types and any(_is_nullable(each.value) for each in layers):
            types = [*types, "null"]
        outline: Schema = {"type": types[0] if len(types) == 1 else types}
        if levels and "array" in types:
            items = next((each["items"] for each in layers if "items" in each), None)
            if items and (inner := self._outline(items, levels - ("items" in items.follow()))):
                outline["items"] = inner
        elif levels and "object" in types:
            outline |= self._members(layers, levels)
        return outline

    def _members(self, layers: list[Node], levels: int) -> Schema:
        nodes = {name: node for each in layers for name, node in each["properties"].items()}
        nodes = {name: node for name, node in nodes.items() if node["writeOnly"].value is not True}
        wraps = len(nodes) <= _ENVELOPE
        properties = {
            name: self._outline(node, levels - 1 if wraps or node["type"].value == "array" else 0)
            for name, node in nodes.items()
        }
        required = [str(name.value) for each in layers for name in each["required"].elements()]
        members = {
            "properties": {name: each for name, each in properties.items() if each},
            "required": [name for name in dict.fromkeys(required) if name in nodes],
        }
        return {keyword: value for keyword, value in members.items() if value}


def _json_schema(response: Node, origin: OperationSource) -> Node | None:
    produces = [*origin.operation["produces"].elements()] or [*origin.root["produces"].elements()]
    if "schema" in response and (not produces or any(is_json(str(each.value)) for each in produces)):
        return response["schema"]
    return next((each.follow()["schema"] for name, each in response["content"].items() if is_json(name)), None)


def _layers(node: Node) -> list[Node]:
    """The schema and those that it includes."""
    layers = [node]
    for layer in layers:
        if "allOf" in layer and len(layers) < _MOST_LAYERS:
            layers += (
                each for member in layer["allOf"].elements() if isinstance((each := member.follow()).value, dict)
            )
    return layers


def _types(schema: Schema) -> list[str]:
    declared = schema.get("type", [])
    return list(dict.fromkeys(map(str, declared if isinstance(declared, list) else [declared])))


def _is_nullable(schema: object) -> bool:
    return isinstance(schema, dict) and True in (schema.get("nullable"), schema.get("x-nullable"))


@dataclass(frozen=True)
class Suite:
    tools: Tests
    resources: Tests
    prompts: Tests
    expected: JsonObject
    """For the tests that hold for any tool. `tests/support/expected.py` describes it."""
    live: JsonObject


def plan_suite(project: Project) -> Suite:
    return _Planner(project).plan()


class _Planner:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._server = server = project.server
        self._apis = {api.name: api for api in server.apis}
        self._maker = ArgumentMaker((each for each in server.tools if each.name in project.origins), server.definitions)
        self._promises = Promises()
        self._unwritten = _unwritten(project.handlers)
        self._examples: dict[str, list[Example]] = defaultdict(list)
        for example in project.examples:
            self._examples[example.tool].append(example)
        roots = (origin.root for origin in project.origins.values())
        self._root = None if project.from_manifest else next(roots, None)
        """The OpenAPI document, where the project is that and no manifest."""
        self._keyrings = {
            api.name: Keyring(
                api,
                [scheme_as_documented(each, self._root) if self._root else each for each in api.schemes],
            )
            for api in server.apis
        }
        self._starts_unset = all(is_absolute(api.base_url) for api in server.apis)

    def plan(self) -> Suite:
        server, usages = self._server, self._project.usages
        tests, entries, live = {}, {}, {}
        for declared in server.tools:
            tool, subject = self._documented(declared), None
            try:
                subject = self._subject(tool)
                own = tuple(tool_tests(subject))
            except NoArguments as obstacle:
                own = (Test("", skip=f"no arguments could be made for {tool.name}: {obstacle}"),)
            tests[tool.name] = (
                *own,
                *drift_tests(usages.get(("tool", tool.name)), subject),
                *self._example_tests(tool),
            )
            entries[tool.name] = self._entry(tool, subject)
            if isinstance(tool, Operation) and tool.hints.read_only and not tool.confirm:
                live[tool.name] = self._probe(tool, subject)
        resources = {each.name: tuple(self._resource_tests(each)) for each in server.resources}
        prompts = {
            each.name: (
                *prompt_tests(each),
                *self._reminder(each.function),
                *drift_tests(usages.get(("prompt", each.name))),
            )
            for each in server.prompts
        }
        return Suite(tests, resources, prompts, self._expected(entries), live)

    def _api_of(self, operation: Operation) -> str:
        return operation.api or self._server.apis[0].name

    def _documented(self, tool: Tool) -> Tool:
        if isinstance(tool, Operation) and (origin := self._project.origins.get(tool.name)):
            return as_documented(tool, origin, self._apis[self._api_of(tool)], reshaped=self._root is None)
        return tool

    def _subject(self, tool: Tool) -> Subject:
        arguments = self._maker.make(tool)
        if not isinstance(tool, Operation):
            return Subject(tool, arguments)
        api = self._api_of(tool)
        credentials = next(iter(self._keyrings[api].alternatives(tool)), [])
        return Subject(tool, arguments, credentials, self._apis[api].base_url if self._starts_unset else None)

    def _example_tests(self, tool: Tool) -> list[Test]:
        tests = [example_test(tool, each, number) for number, each in enumerate(self._examples[tool.name], 1)]
        if reminder := self._reminder(tool.function if isinstance(tool, Handler) else None):
            return [replace(each, skip=reminder[0].skip) for each in tests] or reminder
        return tests

    def _reminder(self, function: str | None) -> list[Test]:
        if function not in self._unwritten:
            return []
        return [Test("runs", skip=f"the handler {function} is not written yet: it raises NotImplementedError")]

    def _resource_tests(self, resource: Resource) -> Iterator[Test]:
        yield listing_test(resource)
        yield from self._reminder(resource.function)
        yield from drift_tests(self._project.usages.get(("resource", resource.uri)))
        if resource.file:
            yield file_test(resource, resource.file)
        for operation in self._server.internal:
            if operation.name == resource.operation:
                try:
                    yield operation_test(resource, self._subject(operation))
                except NoArguments as obstacle:
                    yield Test("", skip=f"no URI could be made for {resource.name}: {obstacle}")

    def _entry(self, tool: Tool, subject: Subject | None) -> JsonObject:
        hints = tool.hints
        entry: JsonObject = {
            "kind": "read" if hints.read_only else "destructive" if hints.destructive else "write",
            "confirms": tool.confirm is not None,
            "only_as_task": tool.only_as_task,
            "listed": tool.pinned or bool(mirrored(tool)),
        }
        if not (subject and isinstance(tool, Operation) and passes_reply(tool)):
            return {key: value for key, value in entry.items() if value}
        arguments = subject.arguments.fewest
        entry["mirrors"] = mirrors(tool.input, arguments)
        entry["security"] = self._keyrings[self._api_of(tool)].sufficient(tool)
        return {key: value for key, value in entry.items() if value} | {"arguments": arguments}

    def _probe(self, tool: Operation, subject: Subject | None) -> JsonObject:
        """A made-up id finds nothing, or somebody's data, so only values from the spec or the manifest are sent."""
        if examples := self._examples[tool.name]:
            arguments = examples[0].arguments
        elif subject and not subject.arguments.lacking:
            arguments = subject.arguments.offered
        else:
            return {"lacks": subject.arguments.lacking if subject else tool.input.get("required", ["its arguments"])}
        return {"arguments": arguments} | self._promises.of(self._project.origins.get(tool.name))

    def _expected(self, tools: JsonObject) -> JsonObject:
        server = self._server
        searches = server.catalog == "search" or (server.catalog == "auto" and len(tools) > _MOST_LISTED)
        prefixes = {f"MCP_UPSTREAM_URL_{variable_suffix(name)}": f"/{name}" for name in self._apis}
        credentials = (each for keyring in self._keyrings.values() for each in keyring.credentials.values())
        return {
            "catalog": "search" if searches else "full",
            "capabilities": [*["prompts"] * bool(server.prompts), *["resources"] * bool(server.resources), "tools"],
            "prefixes": prefixes if len(prefixes) > 1 else {"MCP_UPSTREAM_URL": "/api"},
            "credentials": {
                each.variable: {"value": each.value, "location": each.location, "sent": each.sent}
                for each in credentials
            },
            "tools": tools,
        }


def _unwritten(handlers: File | None) -> set[str]:
    """The functions that end as a scaffold leaves them."""
    names = set()
    with suppress(SyntaxError, ValueError):
        for node in ast.parse(handlers.data if handlers else "").body:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and isinstance(
                last := node.body[-1], ast.Raise
            ):
                returns = any(isinstance(each, ast.Return) for each in ast.walk(node))
                if not returns and "NotImplementedError" in ast.unparse(last):
                    names.add(node.name)
    return names
