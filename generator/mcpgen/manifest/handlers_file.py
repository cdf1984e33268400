"""Check the handlers file against the manifest, or generate a scaffold if it is missing.

The file is parsed, never run.
"""

import ast
import json
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from ..diagnostics import Findings, Place
from ..loader.locations import Address
from ..loader.node import Node, Position
from ..runtime.declarations import File, Handler, Json, Schema, Tool
from ..runtime.handler import python_name
from .call_graph import CallGraph, CallSite, CodeSummary, find_unawaited_calls
from .files import Files
from .format import Manifest, uri_placeholders
from .inputs import declared_properties
from .mistakes import nearest

_STRING_SCHEMA: Schema = {"type": "string"}

_LINE_WIDTH = 88
_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_RETURN_TYPES = {"tool": "Json", "resource": "str | bytes", "prompt": "str"}
_HEADER = '''\
"""Handlers for the manifest beside this file. Edit them freely.

A question to the user ends a handler's run, and the answer starts it again from
the top. What `ctx.call`, `ctx.request` and `ctx.once` did is not done twice.
"""
'''

_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class HandlerUse:
    """A reference from a tool, resource or prompt to a handler function, with the arguments that it passes."""

    function: str
    kind: Literal["tool", "resource", "prompt"]
    at: Node
    description: str
    arguments: dict[str, Schema]
    always_passed: frozenset[str]
    """The arguments that every call has."""
    has_extra_arguments: bool = False
    """Whether a call may have arguments other than `arguments`."""


@dataclass(frozen=True)
class HandlersFile:
    """The user's Python file that implements tools, resources and prompts, and the results of analyzing it."""

    file: File | None = None
    scaffold: str | None = None
    """The path to write `file` to, if it was generated because none exists."""
    calls: tuple[CallSite, ...] = ()
    code: Mapping[str, CodeSummary] = field(default_factory=dict)
    """The code reachable from each function that the manifest names."""


def find_uses(manifest: Manifest, tools: Mapping[str, Tool]) -> Iterator[HandlerUse]:
    """Yield each reference to a handler function in the manifest."""
    for name, tool in tools.items():
        if isinstance(tool, Handler):
            at, arguments = manifest.tools[name].at["handler"], declared_properties(tool.input)
            always_passed = frozenset({*tool.input.get("required", ()), *tool.ask})
            is_open = tool.input.get("additionalProperties") is not False
            yield HandlerUse(tool.function, "tool", at, tool.description, arguments, always_passed, is_open)
    for resource in manifest.resources.values():
        if resource.handler:
            arguments = dict.fromkeys(uri_placeholders(resource.uri), _STRING_SCHEMA)
            at = resource.at["handler"]
            yield HandlerUse(resource.handler, "resource", at, resource.description, arguments, frozenset(arguments))
    for prompt in manifest.prompts.values():
        if prompt.handler:
            always_passed = frozenset(name for name, each in prompt.args.items() if each.required or each.default)
            arguments = dict.fromkeys(prompt.args, _STRING_SCHEMA)
            yield HandlerUse(
                prompt.handler, "prompt", prompt.at["handler"], prompt.description, arguments, always_passed
            )


def load_handlers(name: str, at: Node, uses: Sequence[HandlerUse], files: Files, findings: Findings) -> HandlersFile:
    """Read and check the handlers file, or generate a scaffold if it does not exist."""
    for use in uses:
        _check_keywords(use, findings)
    if not uses or (path := files.locate(name, at)) is None:
        return HandlersFile()
    if path.suffix != ".py":
        findings.error(at.place, "wrong-value", "handlers must name a Python file", "end its name with .py")
        return HandlersFile()
    if not path.exists():
        return HandlersFile(File(path.name, _scaffold(uses).encode()), str(path))
    if (data := files.read(path, at)) is None or (module := _parse(path, data, findings)) is None:
        return HandlersFile()
    module.check_imports()
    module.check_awaits()
    for use in uses:
        module.check(use)
    graph = module.call_graph(functions := [use.function for use in uses])
    code = {function: graph.reachable_from(function) for function in functions}
    return HandlersFile(File(path.name, data), calls=tuple(graph.all_code.calls), code=code)


def _scaffold(uses: Iterable[HandlerUse]) -> str:
    """Return the source of a new handlers file, with a stub for each function."""
    shared: dict[str, list[HandlerUse]] = {}
    for use in uses:
        shared.setdefault(use.function, []).append(use)
    merged = [_merge_uses(each) for each in shared.values()]
    # The arguments of resources and prompts are all text.
    imports = "Context, Json, ToolError" if any(each.kind == "tool" for each in merged) else "Context"
    head = f"{_HEADER}\nfrom mcpgen.runtime.handler import {imports}\n"
    return "\n\n".join([head, *map(_format_function, merged)])


def _merge_uses(uses: list[HandlerUse]) -> HandlerUse:
    first = next((use for use in uses if use.kind == "tool"), uses[0])
    arguments = {name: schema for use in uses for name, schema in use.arguments.items()}
    always_passed = first.always_passed.intersection(*(use.always_passed for use in uses))
    return replace(
        first,
        arguments=arguments,
        always_passed=always_passed,
        has_extra_arguments=any(use.has_extra_arguments for use in uses),
    )


def _format_parameters(use: HandlerUse) -> list[str]:
    """Return the source of each parameter that the function needs."""
    names = sorted(use.arguments, key=lambda name: name not in use.always_passed)
    parameters = [_format_parameter(name, use.arguments[name], name in use.always_passed) for name in names]
    return ["ctx: Context", *["*"] * bool(parameters), *parameters, *["**more: Json"] * use.has_extra_arguments]


def _format_signature(use: HandlerUse) -> str:
    return f"async def {use.function}({', '.join(_format_parameters(use))}) -> {_RETURN_TYPES[use.kind]}:"


def _format_parameter(name: str, schema: Schema, always_passed: bool) -> str:
    annotation, default = _annotation(schema), schema.get("default")
    if always_passed:
        return f"{python_name(name)}: {annotation}"
    if type(default).__name__ in annotation.replace("float", "float | int").split(" | "):
        return f"{python_name(name)}: {annotation} = {_format_literal(default)}"
    optional = annotation == "Json" or "None" in annotation.split(" | ")
    return f"{python_name(name)}: {annotation}{'' if optional else ' | None'} = None"


def _annotation(schema: Json) -> str:
    types = schema.get("type") if isinstance(schema, dict) else None
    if isinstance(types, list):
        return " | ".join(_annotation(schema | {"type": each}) for each in sorted(types, key="null".__eq__))
    if types == "array":
        return f"list[{_annotation(schema.get('items'))}]"
    return "dict[str, Json]" if types == "object" else _TYPES.get(str(types), "Json")


def _format_literal(value: Json) -> str:
    return f'"{_escape(value)}"' if isinstance(value, str) else repr(value)


def _escape(text: str) -> str:
    quoted = json.dumps(text, ensure_ascii=False)[1:-1]
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in quoted)


def _format_function(use: HandlerUse) -> str:
    lines = [_format_signature(use)]
    if len(lines[0]) > _LINE_WIDTH:
        parameters = [f"    {each}," for each in _format_parameters(use)]
        lines = [f"async def {use.function}(", *parameters, f") -> {_RETURN_TYPES[use.kind]}:"]
    lines += _format_docstring(use.description)
    if use.kind == "tool":
        lines += [
            f'    if not await ctx.confirm("Run {use.function}?"):',
            '        raise ToolError("The user declined.")',
        ]
    return "\n".join([*lines, f'    raise NotImplementedError("{use.function}")', ""])


def _format_docstring(description: str) -> list[str]:
    # Each line is escaped after the wrapping, which could otherwise cut an escape in two.
    lines = [_escape(each) for each in textwrap.wrap(" ".join(description.split()), _LINE_WIDTH - 12)]
    if len(lines) <= 1:
        return [f'    """{each}"""' for each in lines]
    return [f'    """{lines[0]}', *(f"    {each}" for each in lines[1:]), '    """']


def _check_keywords(use: HandlerUse, findings: Findings) -> None:
    seen: dict[str, str] = {}
    for name in use.arguments:
        if (other := seen.setdefault(python_name(name), name)) != name:
            message = f'"{other}" and "{name}" would both reach the handler as {python_name(name)}'
            findings.error(use.at.place, "name-clash", message, "rename one of them")


@dataclass(frozen=True)
class _SourcePlace(Place):
    """A location in Python source. It has no JSON pointer, so locations are compared by line and column."""

    position: Position = (1, 1)


def _place(path: Path, line: int, column: int) -> Place:
    return _SourcePlace(Address.of(str(path)).name, locate=lambda: (line, column), position=(line, column))


def _parse(path: Path, data: bytes, findings: Findings) -> "_Module | None":
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(data, path.name)
            # Only the compiler finds errors such as an await outside an async function.
            compile(tree, path.name, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        line, column = (error.lineno, error.offset) if isinstance(error, SyntaxError) else (1, 1)
        message = f"invalid Python: {getattr(error, 'msg', error)}"
        findings.error(_place(path, line or 1, column or 1), "handler-syntax", message)
        return None
    return _Module(path, tree, findings)


class _Module:
    """A parsed handlers file."""

    def __init__(self, path: Path, tree: ast.Module, findings: Findings) -> None:
        self._path = path
        self._tree = tree
        self._findings = findings
        self._names = dict(_bindings(tree))

    def _place(self, node: ast.stmt | ast.expr | ast.arg) -> Place:
        return _place(self._path, node.lineno, node.col_offset + 1)

    def check(self, use: HandlerUse) -> None:
        """Report a handler function that is missing or has the wrong signature."""
        function = self._names.get(use.function)
        if function is None and "*" not in self._names:
            suggestion = nearest(
                use.function, (name for name, each in self._names.items() if isinstance(each, _Function))
            )
            help = (f'did you mean "{suggestion}"? If not, add: ' if suggestion else "add: ") + _format_signature(use)
            message = f'{self._path.name} has no function "{use.function}"'
            self._findings.error(use.at.place, "unknown-handler", message, help)
        elif isinstance(function, _Function) and not function.decorator_list:
            for problem in _signature_problems(function.args, use):
                message = f"{use.function} {problem}"
                self._findings.error(
                    self._place(function), "handler-signature", message, f"write: {_format_signature(use)}"
                )

    def check_imports(self) -> None:
        """Warn about imports of sibling files, which are not copied into the server."""
        for node in ast.walk(self._tree):
            if isinstance(node, ast.Import | ast.ImportFrom) and any(map(self._is_local, _imported_modules(node))):
                help = "move that code into this file, or into a package named under dependencies"
                message = "this import would fail: the files beside the handlers are not copied into the server"
                self._findings.warning(self._place(node), "handler-import", message, help)

    def check_awaits(self) -> None:
        for call, corrected in find_unawaited_calls(self._tree):
            message = f"{ast.unparse(call.func)} is never awaited, so it does nothing and counts as true"
            self._findings.error(self._place(call), "handler-await", message, f"write: {corrected}")

    def _is_local(self, module: str) -> bool:
        sibling = self._path.with_name(f"{module.partition('.')[0]}.py")
        return module.startswith(".") or (sibling != self._path and sibling.is_file())

    def call_graph(self, handlers: Sequence[str]) -> CallGraph:
        return CallGraph(self._tree, handlers, self._place)


def _imported_modules(node: ast.Import | ast.ImportFrom) -> list[str]:
    if isinstance(node, ast.Import):
        return [each.name for each in node.names]
    return ["." * node.level + (node.module or "")]


def _bindings(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """Yield the names that a module defines, including those inside `if` and `try`."""
    for child in ast.iter_child_nodes(node):
        match child:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
                yield name, child
            case ast.alias(name, alias):
                yield alias or name, child
            case _:
                yield from _bindings(child)


def _signature_problems(parameters: ast.arguments, use: HandlerUse) -> Iterator[str]:
    positional = [*parameters.posonlyargs, *parameters.args]
    if not positional and not parameters.vararg:
        yield "must take the context as its first parameter"
    needed = [each.arg for each in positional[1 : len(positional) - len(parameters.defaults)]]
    needed += [
        each.arg for each, default in zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True) if not default
    ]
    accepted = {each.arg for each in (*parameters.args, *parameters.kwonlyargs)} - {each.arg for each in positional[:1]}
    given = {python_name(name): name in use.always_passed for name in use.arguments}
    yield from (f"has no parameter {name}" for name in given if name not in accepted and not parameters.kwarg)
    for name in needed:
        if not given.get(name):
            yield f"needs {name}, which " + (
                "a caller may leave out" if name in given else "is not one of its arguments"
            )
