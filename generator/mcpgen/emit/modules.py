"""Split a server's tools, resources and prompts into Python modules, with schemas and file contents in data files."""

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

_MAX_NAME_LENGTH = 64
_WINDOWS_DEVICES = {"con", "prn", "aux", "nul", *(f"{port}{n}" for port in ("com", "lpt") for n in range(10))}
_RESERVED_MODULES = {*keyword.kwlist, *_WINDOWS_DEVICES, "by_name"}
# Linters refuse I and O, which look like digits.
_RESERVED_CONSTANTS = {name.lower() for name in (*NAMED_HINTS.values(), "SCHEMAS", "ALL", "I", "O")}

_SCHEMA_FIELDS = frozenset({"input", "output", "layout"})
_SERVER_PARTS = {"tools": "operations", "internal": "internal", "resources": "resources", "prompts": "prompts"}


def module_names(texts: Iterable[str], prefix: str) -> dict[str, str]:
    """Map texts to module names that are unique on any file system. `prefix` is added if no letter comes first."""
    return _unique_names(texts, prefix, _RESERVED_MODULES)


def constant_names(texts: Iterable[str], prefix: str) -> dict[str, str]:
    """Map texts to unique constant names. `prefix` is added if no letter comes first."""
    return {text: name.upper() for text, name in _unique_names(texts, prefix, _RESERVED_CONSTANTS).items()}


def import_order(name: str) -> tuple[bool, list[tuple[str, int, str]]]:
    """Return the key that sorts imported names as ruff does: constants first, and numbers by value."""
    pieces = re.findall(r"[0-9]+|.", name.lower())
    ranks = [("0", 0 if each[0] == "0" else len(each), each) if each.isdigit() else (each, 0, "") for each in pieces]
    return not name.isupper(), ranks


def _unique_names(texts: Iterable[str], prefix: str, reserved: Container[str]) -> dict[str, str]:
    """Map texts to snake-case names, with a hash after a duplicate and `_` after a reserved name.

    A snake-case name never ends in `_` or contains `__`, so neither suffix can cause another collision.
    """
    candidates = {text: _snake_case(text, prefix) for text in texts}
    uses = Counter(candidates.values())
    names = {}
    for text, candidate in candidates.items():
        if uses[candidate] > 1 and text != candidate:
            names[text] = f"{candidate}__{hashlib.sha256(ascii(text).encode()).hexdigest()[:10]}"
        else:
            names[text] = f"{candidate}_" if candidate in reserved else candidate
    return names


def _snake_case(text: str, prefix: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    parts = words(plain)
    if not parts or parts[0][0].isdigit():
        parts.insert(0, prefix)
    return "_".join(parts)[:_MAX_NAME_LENGTH].rstrip("_")


@dataclass(frozen=True)
class Constant:
    """A module-level constant of a generated module."""

    name: str
    source: str
    """The Python expression of its value."""


@dataclass(frozen=True)
class Module:
    """A generated Python module that defines part of a server, such as one tag's tools, as constants."""

    name: str
    imports: str
    """The statements that import what its constants use."""
    constants: tuple[Constant, ...]
    files: Mapping[str, bytes]
    """The data files that it reads, by path from its folder."""


@dataclass(frozen=True)
class Tag:
    """A tag with its tools and the module that declares them."""

    name: str
    """The tag as written in the spec. Empty for untagged tools."""
    tools: tuple[Tool, ...]
    module: Module


def tag_modules(tools: Iterable[Tool]) -> tuple[Tag, ...]:
    """Group tools by tag, with a module for each tag."""
    tagged = defaultdict(list)
    for tool in tools:
        tagged[tool.tag].append(tool)
    names = module_names(tagged, "tools")
    return tuple(
        Tag(tag, tuple(tagged[tag]), declarations_module(names[tag], tagged[tag], runtime=".._runtime"))
        for tag in sorted(tagged, key=lambda tag: import_order(names[tag]))
    )


def declarations_module(
    name: str, declarations: Sequence[Tool | Resource | Prompt], runtime: str = "._runtime"
) -> Module:
    """Build a Python module that defines each given object, such as a tool or a prompt, as a constant."""
    owners = [each.name for each in declarations]
    names = constant_names(owners, "item")
    writer, data_files = Writer(), _DataFiles(owners)
    sources = [writer.expression(each, partial(data_files.substitute, each.name)).split("") for each in declarations]
    files = data_files.files | (
        {f"{name}.json": json_document(data_files.schemas).encode()} if data_files.schemas else {}
    )
    imports = {f"{runtime}.declarations": writer.names, f"{runtime}.loading": data_files.loaders}
    constants = (Constant(names[owner], source) for owner, source in zip(owners, sources, strict=True))
    return Module(name, _import_statements(imports), tuple(constants), files)


def server_module(server: Server) -> Module:
    """Build `server.py`, which combines the other modules into `SERVER`."""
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


class _DataFiles:
    """The schemas and file contents that a generated module loads from data files at import, instead of inlining."""

    def __init__(self, owners: list[str]) -> None:
        self.schemas: dict[str, Schema] = {}
        self.files: dict[str, bytes] = {}
        self.loaders: set[str] = set()
        self._owners = owners

    def substitute(self, owner: str, field: str, value: Any) -> Any:
        """Replace a schema or a file's content with the code that loads it."""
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
