"""Checks a whole document against the OpenAPI specification, with openapi-spec-validator's schemas and rules."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import count
from typing import Any

import jsonschema_rs
import openapi_spec_validator as library
from jsonschema_rs import ValidationError, ValidationErrorKind
from openapi_schema_validator import OAS31_BASE_DIALECT_ID, OAS32_BASE_DIALECT_ID
from openapi_schema_validator._specifications import REGISTRY
from openapi_spec_validator.schemas.utils import get_schema_content
from openapi_spec_validator.validation.validators import SpecValidator

from ..diagnostics import Findings, Place, SpecError
from ..loader.input_limits import deep_recursion
from ..loader.node import BrokenRef, Node

_LONGEST = 200

# Checking one default can go round a cycle of `$ref`s for ever, or fan out exponentially.
_MOST_LOOKUPS = 500

_VALUE = "\0"
_CHOICES = (ValidationErrorKind.AnyOf, ValidationErrorKind.OneOfNotValid)


@dataclass(frozen=True)
class Flaw:
    place: Place
    message: str
    help: str = "correct the document, or change it with an overlay"


def shorten(message: str) -> str:
    """Validators quote whole values, with the cause at either end."""
    return message if len(message) <= _LONGEST else f"{message[: _LONGEST // 2]} … {message[-_LONGEST // 2 :]}"


@dataclass(frozen=True)
class Version:
    number: str
    validator: type[SpecValidator]
    dialect: str | None = None
    """The default for schemas. Before 3.1 there is none: the document's own schema describes them."""

    @property
    def document_schema(self) -> dict[str, Any]:
        return dict(get_schema_content(self.number))


_VERSIONS = (
    Version("2.0", library.OpenAPIV2SpecValidator),
    Version("3.0", library.OpenAPIV30SpecValidator),
    Version("3.1", library.OpenAPIV31SpecValidator, OAS31_BASE_DIALECT_ID),
    Version("3.2", library.OpenAPIV32SpecValidator, OAS32_BASE_DIALECT_ID),
)


def version_of(root: Node) -> Version | None:
    written = f"{root['openapi'].value or root['swagger'].value}.0"
    return next((version for version in _VERSIONS if written.startswith(version.number)), None)


class Cursor:
    """Every `$ref` is followed by the reader, so the rules can reach nothing that it would refuse."""

    def __init__(self, node: Node, broken: list[BrokenRef]) -> None:
        self._broken = broken
        try:
            self.node = node.follow()
        except BrokenRef as error:
            broken.append(error)
            self.node = Node({}, node.document, node.steps)

    def __truediv__(self, key: str) -> "Cursor":
        return self._at(self.node[key])

    def __contains__(self, key: str) -> bool:
        return key in self.node

    def __getitem__(self, key: str) -> Any:
        return self.node.value[key]

    def __iter__(self) -> Iterator["Cursor"]:
        return map(self._at, self.node.elements())

    def items(self) -> Iterator[tuple[str, "Cursor"]]:
        return ((key, self._at(member)) for key, member in self.node.items())

    def keys(self) -> list[str]:
        return list(self.node.value)

    def read_value(self) -> Any:
        return self.node.value

    read_str = read_value

    def resolve(self) -> "nullcontext[_Resolved]":
        return nullcontext(_Resolved(self.node, count()))

    def _at(self, node: Node) -> "Cursor":
        return Cursor(node, self._broken)


class _Resolved:
    """Both the Resolved and the Resolver of the `referencing` library, for checking a default against its schema."""

    def __init__(self, node: Node, lookups: Iterator[int]) -> None:
        self._node = node
        self._lookups = lookups
        self.contents = node.value
        self.resolver = self

    def lookup(self, ref: str) -> "_Resolved":
        if next(self._lookups) > _MOST_LOOKUPS:
            raise RecursionError
        return _Resolved(self._node.document.resolve(ref, self._node), self._lookups)

    def in_subresource(self, _: object) -> "_Resolved":
        return self


class Structure:
    """openapi-spec-validator runs the same schemas, but keeps only "not valid under any of" for a failed choice."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._validator = jsonschema_rs.validator_for(schema, retriever=REGISTRY.contents, mask=_VALUE)

    def flaws(self, node: Node) -> Iterator[Flaw]:
        try:
            errors = list(self._validator.iter_errors(node.value))
        except ValueError as refusal:
            yield Flaw(node.place, f"this could not be validated: {refusal}", "move deep parts behind a $ref")
            return
        for error in _causes(errors):
            part = reduce(Node.step, error.instance_path, node)
            yield Flaw(part.place, shorten(error.message.replace(_VALUE, describe(part))))


def dialect_structure(dialect: str) -> Structure | None:
    uri = dialect.removesuffix("#")
    return Structure(REGISTRY.contents(uri)) if uri in REGISTRY else None


def _causes(errors: Iterable[ValidationError]) -> Iterator[ValidationError]:
    """A failed choice is explained by the alternative that the author most likely meant."""
    for error in errors:
        if isinstance(error.kind, _CHOICES) and error.kind.context:
            branches = (list(_causes(branch)) for branch in error.kind.context)
            yield from min(branches, key=partial(_unlikeliness, len(error.instance_path)))
        else:
            yield error


def _unlikeliness(depth: int, errors: list[ValidationError]) -> tuple[bool, int, int, int]:
    # `$ref`, `in` and `type` tell the alternatives apart, so missing on them means another was meant.
    wants_ref = any(error.kind.name == "required" and error.kind.value == "$ref" for error in errors)
    wrong_kind = sum(
        error.kind.name in ("enum", "const") and error.instance_path[depth:] in (["in"], ["type"]) for error in errors
    )
    here = sum(len(error.instance_path) == depth for error in errors)
    return wants_ref and here > 0, wrong_kind, here, len(errors)


def describe(node: Node) -> str:
    if isinstance(node.value, dict | list):
        return "this mapping" if isinstance(node.value, dict) else "this list"
    return json.dumps(node.value, ensure_ascii=False)


@dataclass(frozen=True)
class _Call:
    keyword: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    @property
    def node(self) -> Node:
        return next(argument.node for argument in self.arguments if isinstance(argument, Cursor))


class _Seen(set[Any]):
    """Stands in for the lists that the library searches, which take quadratic time."""

    append = set.add


class Rules:
    """Serves as the registry through which the rules find each other."""

    def __init__(self, version: Version, root: Node) -> None:
        self.keyword_validators = version.validator.keyword_validators
        self._root = root
        self._dialect = version.dialect and (root["jsonSchemaDialect"].value or version.dialect)
        self._structure = cache(dialect_structure)
        self._checked: set[int] = set()
        self._deferred: list[_Call] = []
        self._rules = {keyword: self._rule(keyword) for keyword in self.keyword_validators}

    def __getitem__(self, keyword: str) -> Callable[..., tuple[()]]:
        return partial(self._defer, keyword)

    def flaws(self) -> Iterator[Flaw]:
        broken: list[BrokenRef] = []
        pending = [_Call("__root__", (Cursor(self._root, broken),), {})]
        while pending:
            yield from self._run(pending.pop())
            pending += reversed(self._deferred)
            self._deferred.clear()
        yield from (Flaw(error.place, error.message, error.help) for error in broken)

    def _rule(self, keyword: str) -> Callable[..., Iterator[Any]]:
        rule_type: Any = self.keyword_validators[keyword]
        # The rule for schemas calls itself directly, not through the registry.
        rule = type(rule_type.__name__, (rule_type,), {"__call__": staticmethod(self[keyword])})(self)
        rule.visited_schema_ids, rule.operation_ids_registry = _Seen(), _Seen()
        rule._collect_properties = _properties
        return partial(rule_type.__call__, rule)

    def _defer(self, keyword: str, *arguments: Any, **options: Any) -> tuple[()]:
        self._deferred.append(_Call(keyword, arguments, options))
        return ()

    def _run(self, call: _Call) -> Iterator[Flaw]:
        options, node = call.options, call.node
        if call.keyword == "schema":
            if not options.get("meta_checked"):
                yield from self._check_dialect(node)
            if not isinstance(node.value, dict):
                if not self._dialect and not isinstance(node.value, bool):
                    # Worded as Structure words it, so that a flaw that both find is reported once.
                    yield Flaw(node.place, shorten(f'{describe(node)} is not of type "object"'))
                return
            options = options | {"meta_checked": True}
        subject, node = ("invalid default: ", node["default"]) if call.keyword == "default" else ("", node)
        try:
            for error in self._rules[call.keyword](*call.arguments, **options):
                yield Flaw(node.place, shorten(subject + error.message))
        except SpecError:
            raise
        except Exception:
            # A rule trips only over a malformed value or a broken $ref, which are reported in their own right,
            # or over a default that cannot be checked in reasonable time.
            return

    def _check_dialect(self, schema: Node) -> Iterator[Flaw]:
        """In place of the library's check, which is in pure Python and takes most of its time."""
        if not self._dialect or id(schema.value) in self._checked:
            return
        self._checked.add(id(schema.value))
        dialect = str(schema["$schema"].value or self._dialect)
        if structure := self._structure(dialect):
            yield from structure.flaws(schema)
        else:
            named = schema["$schema"] if "$schema" in schema else self._root["jsonSchemaDialect"]
            yield Flaw(named.place, shorten(f'"{dialect}" is not a known dialect of JSON Schema'))


def _properties(schema: Cursor) -> set[str]:
    """The names that a schema and its branches declare. The library's own search never ends on a cycle."""
    names: set[str] = set()
    pending, seen = [schema], set()
    while pending:
        schema = pending.pop()
        if schema.node.identity not in seen:
            seen.add(schema.node.identity)
            names.update(name for name, _ in schema.node["properties"].items())
            pending += [branch for keyword in ("allOf", "anyOf", "oneOf") for branch in schema / keyword]
            pending += [schema / keyword for keyword in ("items", "not") if keyword in schema]
    return names


@deep_recursion()
def validate(root: Node, findings: Findings) -> None:
    """Reports each breach as a warning, unless there is a finding at that very place already."""
    version = version_of(root)
    if version is None:
        return
    reported = {finding.place for finding in findings}
    for flaw in (*Structure(version.document_schema).flaws(root), *Rules(version, root).flaws()):
        if flaw.place not in reported:
            findings.warning(flaw.place, "invalid-openapi", flaw.message, flaw.help)
