"""Share a server's declarations out among modules, with schemas and file contents in files beside them."""

import hashlib
import keyword
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from msgspec import structs

from ..runtime.declarations import File, Prompt, Resource, Schema, Server, Tool
from ..runtime.text import words
from . import escaping
from .literals import LINE_LENGTH, NAMED_HINTS, Code, Expression, Writer, brackets, json_document

_LONGEST = 64
_WINDOWS_DEVICES = {"con", "prn", "aux", "nul", *(f"{port}{n}" for port in ("com", "lpt") for n in range(10))}
_TAKEN_MODULES = {*keyword.kwlist, *_WINDOWS_DEVICES, "by_name"}
# Linters refuse I and O, which look like digits.
_TAKEN_CONSTANTS = {name.lower() for name in (*NAMED_HINTS.values(), "SCHEMAS", "ALL", "I", "O")}

_SCHEMA_FIELDS = frozenset({"input", "output", "layout"})
_SERVER_PARTS = {"tools": "operations", "internal": "internal", "resources": "resources", "prompts": "prompts"}


def module_names(texts: Iterable[str], prefix: str) -> dict[str, str]:
    """Names that Python can import and every file system can tell apart. `prefix` leads those that need a letter."""
    return _distinct(texts, prefix, _TAKEN_MODULES)


def constant_names(texts: Iterable[str], prefix: str) -> dict[str, str]:
    return {text: name.upper() for text, name in _distinct(texts, prefix, _TAKEN_CONSTANTS).items()}


def import_order(name: str) -> tuple[bool, list[tuple[str, int, str]]]:
    """Sorts the names of one import as ruff does: constants first, and numbers by their size."""
    pieces = re.findall(r"[0-9]+|.", name.lower())
    ranks = [("0", 0 if each[0] == "0" else len(each), each) if each.isdigit() else (each, 0, "") for each in pieces]
    return not name.isupper(), ranks


def _distinct(texts: Iterable[str], prefix: str, taken: Container[str]) -> dict[str, str]:
    """A spelling never ends in `_` or holds `__`, so the two ways out of a clash cannot cause another."""
    spellings = {text: _spell(text, prefix) for text in texts}
    uses = Counter(spellings.values())
    names = {}
    for text, spelling in spellings.items():
        if uses[spelling] > 1 and text != spelling:
            names[text] = f"{spelling}__{hashlib.sha256(ascii(text).encode()).hexdigest()[:10]}"
        else:
            names[text] = f"{spelling}_" if spelling in taken else spelling
    return names


def _spell(text: str, prefix: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    parts = words(plain)
    if not parts or parts[0][0].isdigit():
        parts.insert(0, prefix)
    return "_".join(parts)[:_LONGEST].rstrip("_")


@dataclass(frozen=True)
class Constant:
    name: str
    source: str
    """The Python expression of its value."""


@dataclass(frozen=True)
class Module:
    name: str
    imports: str
    """The statements that import what its constants use."""
    constants: tuple[Constant, ...]
    files: Mapping[str, bytes]
    """What it reads, by path from its own folder."""


@dataclass(frozen=True)
class Tag:
    name: str
    """As the spec spells it. Empty for the tools that have none."""
    tools: tuple[Tool, ...]
    module: Module


def tag_modules(tools: Iterable[Tool]) -> tuple[Tag, ...]:
    tagged = defaultdict(list)
    for tool in tools:
        tagged[tool.tag].append(tool)
    names = module_names(tagged, "tools")
    return tuple(
        Tag(tag, tuple(tagged[tag]), declare(names[tag], tagged[tag], runtime=".._runtime"))
        for tag in sorted(tagged, key=lambda tag: import_order(names[tag]))
    )


def declare(name: str, declarations: Sequence[Tool | Resource | Prompt], runtime: str = "._runtime") -> Module:
    """A module with a constant for each declaration."""
    owners = [each.name for each in declarations]
    names = constant_names(owners, "item")
    writer, aside = Writer(), _Aside(owners)
    sources = [writer.expression(each, partial(aside.substitute, each.name)).split("") for each in declarations]
    files = aside.files | ({f"{name}.json": json_document(aside.schemas).encode()} if aside.schemas else {})
    imports = {f"{runtime}.declarations": writer.names, f"{runtime}.loading": aside.loaders}
    constants = (Constant(names[owner], source) for owner, source in zip(owners, sources, strict=True))
    return Module(name, _import_statements(imports), tuple(constants), files)


def server_module(server: Server) -> Module:
    """The module that puts the others together."""
    parts = {field: module for field, module in _SERVER_PARTS.items() if getattr(server, field)}
    changes = {field: Code(f"{module}.ALL") for field, module in parts.items()}
    files = {}
    if server.definitions:
        changes["definitions"] = Code('read_json(__file__, "definitions.json")')
        files["definitions.json"] = json_document(server.definitions).encode()
    writer = Writer()
    source = writer.expression(structs.replace(server, **changes)).split("")
    imports = {
        ".": parts.values(),
        "._runtime.declarations": writer.names,
        "._runtime.loading": ["read_json"] if files else [],
    }
    return Module("server", _import_statements(imports), (Constant("SERVER", source),), files)


class _Aside:
    """Takes what reads badly as Python out of declarations, and leaves the code that loads it."""

    def __init__(self, owners: list[str]) -> None:
        self.schemas: dict[str, Schema] = {}
        self.files: dict[str, bytes] = {}
        self.loaders: set[str] = set()
        self._owners = owners

    def substitute(self, owner: str, field: str, value: Any) -> Any:
        if field in _SCHEMA_FIELDS:
            return self._schema(f"{owner}.{field}", value)
        return self._file(owner, value) if isinstance(value, File) else value

    def _schema(self, key: str, schema: Schema) -> Expression:
        self.schemas[key] = schema
        self.loaders.add("read_json")
        return brackets("SCHEMAS[", [Code(escaping.python(key))], "]", comma="")

    def _file(self, owner: str, file: File) -> File:
        extension = re.search(r"\.[a-z0-9]{1,16}\Z", file.name.lower())
        # Linters and type checkers would take a Python file for part of the server.
        suffix = extension[0] if extension and not extension[0].startswith(".py") else ""
        path = f"files/{self._stems[owner]}{suffix}"
        self.files[path] = file.data
        self.loaders.add("read_bytes")
        return structs.replace(file, data=brackets("read_bytes(", [Code("__file__"), Code(f'"{path}"')], ")"))

    @cached_property
    def _stems(self) -> dict[str, str]:
        return module_names(self._owners, "file")


def _import_statements(imports: Mapping[str, Collection[str]]) -> str:
    statements = []
    for module, names in imports.items():
        listed = brackets("(", map(Code, sorted(names, key=import_order)), ")")
        statement = f"from {module} import {listed.flat.strip('(,)')}"
        if names:
            statements.append(
                statement if len(statement) <= LINE_LENGTH else f"from {module} import {listed.split('')}"
            )
    return "\n".join(statements)
