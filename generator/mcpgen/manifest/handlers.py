"""Checks the handlers file against the manifest. The file is parsed, and never run."""

import ast
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..findings import Findings, Place
from ..read.addresses import Address
from ..read.node import Node, Position
from ..runtime.declarations import File
from ..runtime.handler import python_name
from .awaits import unawaited
from .calls import CallGraph, CallSite, Code
from .files import Files
from .mistakes import nearest
from .scaffold import heading, scaffold
from .uses import Use

_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Handlers:
    file: File | None = None
    scaffold: str | None = None
    calls: tuple[CallSite, ...] = ()
    code: Mapping[str, Code] = field(default_factory=dict)
    """What each function that the manifest names can run."""


def load_handlers(name: str, at: Node, uses: Sequence[Use], files: Files, findings: Findings) -> Handlers:
    for use in uses:
        _check_keywords(use, findings)
    if not uses or (path := files.locate(name, at)) is None:
        return Handlers()
    if path.suffix != ".py":
        findings.error(at.place, "wrong-value", "handlers must name a Python file", "end its name with .py")
        return Handlers()
    if not path.exists():
        return Handlers(File(path.name, scaffold(uses).encode()), str(path))
    if (data := files.read(path, at)) is None or (module := _parse(path, data, findings)) is None:
        return Handlers()
    module.check_imports()
    module.check_awaits()
    for use in uses:
        module.check(use)
    graph = module.call_graph(functions := [use.function for use in uses])
    code = {function: graph.reached_from(function) for function in functions}
    return Handlers(File(path.name, data), calls=tuple(graph.whole.calls), code=code)


def _check_keywords(use: Use, findings: Findings) -> None:
    seen: dict[str, str] = {}
    for name in use.arguments:
        if (other := seen.setdefault(python_name(name), name)) != name:
            message = f'"{other}" and "{name}" would both reach the handler as {python_name(name)}'
            findings.error(use.at.place, "name-clash", message, "rename one of them")


@dataclass(frozen=True)
class _Line(Place):
    """Python has no pointers, so the position is what tells two places apart."""

    position: Position = (1, 1)


def _place(path: Path, line: int, column: int) -> Place:
    return _Line(Address.of(str(path)).name, locate=lambda: (line, column), position=(line, column))


def _parse(path: Path, data: bytes, findings: Findings) -> "_Module | None":
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(data, path.name)
            # Only the compiler finds the likes of an await outside an async function.
            compile(tree, path.name, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        line, column = (error.lineno, error.offset) if isinstance(error, SyntaxError) else (1, 1)
        message = f"invalid Python: {getattr(error, 'msg', error)}"
        findings.error(_place(path, line or 1, column or 1), "handler-syntax", message)
        return None
    return _Module(path, tree, findings)


class _Module:
    def __init__(self, path: Path, tree: ast.Module, findings: Findings) -> None:
        self._path = path
        self._tree = tree
        self._findings = findings
        self._names = dict(_bindings(tree))

    def _place(self, node: ast.stmt | ast.expr | ast.arg) -> Place:
        return _place(self._path, node.lineno, node.col_offset + 1)

    def check(self, use: Use) -> None:
        function = self._names.get(use.function)
        if function is None and "*" not in self._names:
            near = nearest(use.function, (name for name, each in self._names.items() if isinstance(each, _Function)))
            help = (f'did you mean "{near}"? If not, add: ' if near else "add: ") + heading(use)
            message = f'{self._path.name} has no function "{use.function}"'
            self._findings.error(use.at.place, "unknown-handler", message, help)
        elif isinstance(function, _Function) and not function.decorator_list:
            for fault in _mismatches(function.args, use):
                message = f"{use.function} {fault}"
                self._findings.error(self._place(function), "handler-signature", message, f"write: {heading(use)}")

    def check_imports(self) -> None:
        """The file is copied into the server alone."""
        for node in ast.walk(self._tree):
            if isinstance(node, ast.Import | ast.ImportFrom) and any(map(self._is_local, _modules(node))):
                help = "move that code into this file, or into a package named under dependencies"
                message = "this import would fail: the files beside the handlers are not copied into the server"
                self._findings.warning(self._place(node), "handler-import", message, help)

    def check_awaits(self) -> None:
        for call, mended in unawaited(self._tree):
            message = f"{ast.unparse(call.func)} is never awaited, so it does nothing and counts as true"
            self._findings.error(self._place(call), "handler-await", message, f"write: {mended}")

    def _is_local(self, module: str) -> bool:
        sibling = self._path.with_name(f"{module.partition('.')[0]}.py")
        return module.startswith(".") or (sibling != self._path and sibling.is_file())

    def call_graph(self, handlers: Sequence[str]) -> CallGraph:
        return CallGraph(self._tree, handlers, self._place)


def _modules(node: ast.Import | ast.ImportFrom) -> list[str]:
    if isinstance(node, ast.Import):
        return [each.name for each in node.names]
    return ["." * node.level + (node.module or "")]


def _bindings(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """The names that a module defines, inside `if` and `try` too."""
    for child in ast.iter_child_nodes(node):
        match child:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
                yield name, child
            case ast.alias(name, alias):
                yield alias or name, child
            case _:
                yield from _bindings(child)


def _mismatches(parameters: ast.arguments, use: Use) -> Iterator[str]:
    positional = [*parameters.posonlyargs, *parameters.args]
    if not positional and not parameters.vararg:
        yield "must take the context as its first parameter"
    needed = [each.arg for each in positional[1 : len(positional) - len(parameters.defaults)]]
    needed += [
        each.arg for each, default in zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True) if not default
    ]
    accepted = {each.arg for each in (*parameters.args, *parameters.kwonlyargs)} - {each.arg for each in positional[:1]}
    given = {python_name(name): name in use.always for name in use.arguments}
    yield from (f"has no parameter {name}" for name in given if name not in accepted and not parameters.kwarg)
    for name in needed:
        if not given.get(name):
            yield f"needs {name}, which " + (
                "a caller may leave out" if name in given else "is not one of its arguments"
            )
