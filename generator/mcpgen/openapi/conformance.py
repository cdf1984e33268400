"""Validates a document against the OpenAPI specification, with openapi-spec-validator's schemas and rules."""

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

_MAX_MESSAGE_LENGTH = 200

# Checking one default can follow a cycle of `$ref`s forever, or fan out exponentially.
_MAX_LOOKUPS = 500

_VALUE_MASK = "\0"
_UNION_ERRORS = (ValidationErrorKind.AnyOf, ValidationErrorKind.OneOfNotValid)


@deep_recursion()
def validate(root: Node, findings: Findings) -> None:
    """Report each violation of the OpenAPI specification as a warning, unless its location already has a diagnostic."""
    version = _version_of(root)
    if version is None:
        return
    reported = {finding.place for finding in findings}
    for violation in (*_SchemaValidator(version.document_schema).violations(root), *_Rules(version, root).violations()):
        if violation.place not in reported:
            findings.warning(violation.place, "invalid-openapi", violation.message, violation.help)


@dataclass(frozen=True)
class _Violation:
    """One violation of the OpenAPI specification."""

    place: Place
    message: str
    help: str = "correct the document, or change it with an overlay"


def _shorten(message: str) -> str:
    """Cut the middle out of a long message. Validators quote whole values, with the cause at either end."""
    return (
        message
        if len(message) <= _MAX_MESSAGE_LENGTH
        else f"{message[: _MAX_MESSAGE_LENGTH // 2]} … {message[-_MAX_MESSAGE_LENGTH // 2 :]}"
    )


@dataclass(frozen=True)
class _Version:
    """An OpenAPI version and its validator."""

    number: str
    validator: type[SpecValidator]
    dialect: str | None = None
    """The default JSON Schema dialect. None before 3.1, where the document's schema also covers Schema Objects."""

    @property
    def document_schema(self) -> dict[str, Any]:
        return dict(get_schema_content(self.number))


_VERSIONS = (
    _Version("2.0", library.OpenAPIV2SpecValidator),
    _Version("3.0", library.OpenAPIV30SpecValidator),
    _Version("3.1", library.OpenAPIV31SpecValidator, OAS31_BASE_DIALECT_ID),
    _Version("3.2", library.OpenAPIV32SpecValidator, OAS32_BASE_DIALECT_ID),
)


def _version_of(root: Node) -> _Version | None:
    written = f"{root['openapi'].value or root['swagger'].value}.0"
    return next((version for version in _VERSIONS if written.startswith(version.number)), None)


class _Cursor:
    """A Node with the `SchemaPath` interface that openapi-spec-validator's rules expect.

    Our reader resolves every `$ref`, so the rules cannot load anything that it would refuse.
    """

    def __init__(self, node: Node, broken: list[BrokenRef]) -> None:
        self._broken = broken
        try:
            self.node = node.follow()
        except BrokenRef as error:
            broken.append(error)
            self.node = Node({}, node.document, node.steps)

    def __truediv__(self, key: str) -> "_Cursor":
        return self._at(self.node[key])

    def __contains__(self, key: str) -> bool:
        return key in self.node

    def __getitem__(self, key: str) -> Any:
        return self.node.value[key]

    def __iter__(self) -> Iterator["_Cursor"]:
        return map(self._at, self.node.elements())

    def items(self) -> Iterator[tuple[str, "_Cursor"]]:
        return ((key, self._at(member)) for key, member in self.node.items())

    def keys(self) -> list[str]:
        return list(self.node.value)

    def read_value(self) -> Any:
        return self.node.value

    read_str = read_value

    def resolve(self) -> "nullcontext[_Resolved]":
        return nullcontext(_Resolved(self.node, count()))

    def _at(self, node: Node) -> "_Cursor":
        return _Cursor(node, self._broken)


class _Resolved:
    """A stand-in for `referencing`'s Resolved and Resolver, used to check a default against its schema."""

    def __init__(self, node: Node, lookups: Iterator[int]) -> None:
        self._node = node
        self._lookups = lookups
        self.contents = node.value
        self.resolver = self

    def lookup(self, ref: str) -> "_Resolved":
        if next(self._lookups) > _MAX_LOOKUPS:
            raise RecursionError
        return _Resolved(self._node.document.resolve(ref, self._node), self._lookups)

    def in_subresource(self, _: object) -> "_Resolved":
        return self


class _SchemaValidator:
    """A validator for the document's schema or a dialect's meta-schema.

    openapi-spec-validator runs the same schemas, but reports only "not valid under any of" if an `anyOf` or `oneOf`
    fails.
    """

    def __init__(self, schema: dict[str, Any]) -> None:
        self._validator = jsonschema_rs.validator_for(schema, retriever=REGISTRY.contents, mask=_VALUE_MASK)

    def violations(self, node: Node) -> Iterator[_Violation]:
        try:
            errors = list(self._validator.iter_errors(node.value))
        except ValueError as cause:
            yield _Violation(node.place, f"this could not be validated: {cause}", "move deep parts behind a $ref")
            return
        for error in _root_causes(errors):
            part = reduce(Node.step, error.instance_path, node)
            yield _Violation(part.place, _shorten(error.message.replace(_VALUE_MASK, _describe(part))))


def _dialect_validator(dialect: str) -> _SchemaValidator | None:
    """Return a validator for the dialect's meta-schema, or None if the dialect is unknown."""
    uri = dialect.removesuffix("#")
    return _SchemaValidator(REGISTRY.contents(uri)) if uri in REGISTRY else None


def _root_causes(errors: Iterable[ValidationError]) -> Iterator[ValidationError]:
    """Replace each `anyOf` or `oneOf` error with the errors of the branch that the author most likely meant."""
    for error in errors:
        if isinstance(error.kind, _UNION_ERRORS) and error.kind.context:
            branches = (list(_root_causes(branch)) for branch in error.kind.context)
            yield from min(branches, key=partial(_branch_rank, len(error.instance_path)))
        else:
            yield error


def _branch_rank(depth: int, errors: list[ValidationError]) -> tuple[bool, int, int, int]:
    """Return a sort key that is lowest for the branch that the author most likely meant."""
    # `$ref`, `in` and `type` tell the alternatives apart, so an error on one of them means that another was meant.
    wants_ref = any(error.kind.name == "required" and error.kind.value == "$ref" for error in errors)
    wrong_kind = sum(
        error.kind.name in ("enum", "const") and error.instance_path[depth:] in (["in"], ["type"]) for error in errors
    )
    here = sum(len(error.instance_path) == depth for error in errors)
    return wants_ref and here > 0, wrong_kind, here, len(errors)


def _describe(node: Node) -> str:
    """Format a value for a message, without the contents of a mapping or list."""
    if isinstance(node.value, dict | list):
        return "this mapping" if isinstance(node.value, dict) else "this list"
    return json.dumps(node.value, ensure_ascii=False)


@dataclass(frozen=True)
class _RuleCall:
    """A deferred call of one of openapi-spec-validator's keyword validators."""

    keyword: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    @property
    def node(self) -> Node:
        return next(argument.node for argument in self.arguments if isinstance(argument, _Cursor))


class _AppendableSet(set[Any]):
    """A set with `append`, to replace lists that the library searches in quadratic time."""

    append = set.add


class _Rules:
    """A runner for openapi-spec-validator's keyword validators.

    It is also the registry through which they call each other, and defers those calls instead of recursing.
    """

    def __init__(self, version: _Version, root: Node) -> None:
        self.keyword_validators = version.validator.keyword_validators
        self._root = root
        self._dialect = version.dialect and (root["jsonSchemaDialect"].value or version.dialect)
        self._dialect_validator = cache(_dialect_validator)
        self._checked: set[int] = set()
        self._deferred: list[_RuleCall] = []
        self._rules = {keyword: self._rule(keyword) for keyword in self.keyword_validators}

    def __getitem__(self, keyword: str) -> Callable[..., tuple[()]]:
        return partial(self._defer, keyword)

    def violations(self) -> Iterator[_Violation]:
        broken: list[BrokenRef] = []
        pending = [_RuleCall("__root__", (_Cursor(self._root, broken),), {})]
        while pending:
            yield from self._run(pending.pop())
            pending += reversed(self._deferred)
            self._deferred.clear()
        yield from (_Violation(error.place, error.message, error.help) for error in broken)

    def _rule(self, keyword: str) -> Callable[..., Iterator[Any]]:
        rule_type: Any = self.keyword_validators[keyword]
        # The rule for schemas calls itself directly, not through the registry.
        rule = type(rule_type.__name__, (rule_type,), {"__call__": staticmethod(self[keyword])})(self)
        rule.visited_schema_ids, rule.operation_ids_registry = _AppendableSet(), _AppendableSet()
        rule._collect_properties = _property_names
        return partial(rule_type.__call__, rule)

    def _defer(self, keyword: str, *arguments: Any, **options: Any) -> tuple[()]:
        self._deferred.append(_RuleCall(keyword, arguments, options))
        return ()

    def _run(self, call: _RuleCall) -> Iterator[_Violation]:
        options, node = call.options, call.node
        if call.keyword == "schema":
            if not options.get("meta_checked"):
                yield from self._check_dialect(node)
            if not isinstance(node.value, dict):
                if not self._dialect and not isinstance(node.value, bool):
                    # Same wording as _SchemaValidator, so that a violation that both find is reported once.
                    yield _Violation(node.place, _shorten(f'{_describe(node)} is not of type "object"'))
                return
            options = options | {"meta_checked": True}
        subject, node = ("invalid default: ", node["default"]) if call.keyword == "default" else ("", node)
        try:
            for error in self._rules[call.keyword](*call.arguments, **options):
                yield _Violation(node.place, _shorten(subject + error.message))
        except SpecError:
            raise
        except Exception:
            # A rule raises only on a malformed value or a broken $ref, which are reported separately,
            # or on a default that cannot be checked in reasonable time.
            return

    def _check_dialect(self, schema: Node) -> Iterator[_Violation]:
        """Validate a schema against its meta-schema.

        This replaces the library's pure Python check, which takes most of its time.
        """
        if not self._dialect or id(schema.value) in self._checked:
            return
        self._checked.add(id(schema.value))
        dialect = str(schema["$schema"].value or self._dialect)
        if validator := self._dialect_validator(dialect):
            yield from validator.violations(schema)
        else:
            named = schema["$schema"] if "$schema" in schema else self._root["jsonSchemaDialect"]
            yield _Violation(named.place, _shorten(f'"{dialect}" is not a known dialect of JSON Schema'))


def _property_names(schema: _Cursor) -> set[str]:
    """Return the property names that a schema and its subschemas declare.

    The library's own search never ends on a cycle.
    """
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
