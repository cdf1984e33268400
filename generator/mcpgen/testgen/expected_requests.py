"""The request that a call must make, as a step of its test."""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import UNSET

from ..runtime.declarations import (
    Api,
    ApiKey,
    Basic,
    Bearer,
    Json,
    JsonObject,
    Operation,
    Parameter,
    QueryStringParam,
    Scheme,
)
from .serializer import document, escaped, escaped_but, form, is_form, payload, spell, text_of

_LONGEST_LINE = 90
_IN_PATH = "/:@!$&'()*+,;="


@dataclass(frozen=True)
class Step:
    function: str
    """A method of a fixture, such as `client.call`."""
    arguments: tuple[Json, ...] = ()
    keywords: Mapping[str, Json] = field(default_factory=dict)
    gives: Json = UNSET
    """What the call must return."""


@dataclass(frozen=True)
class Test:
    aspect: str
    """What sets it apart from the other tests of its subject, as part of a name. One may have none."""
    steps: tuple[Step, ...] = ()
    skip: str = ""
    """Why it cannot run."""


def step(function: str, /, *arguments: Json, **keywords: Json) -> Step:
    """Without the keywords that are false or empty, as their defaults are."""
    return Step(function, arguments, {name: value for name, value in keywords.items() if value})


class Credential(NamedTuple):
    variable: str
    value: str
    location: str
    name: str
    text: str

    @property
    def sent(self) -> str:
        """As a header line with its name in lower case, or as a pair."""
        if self.location == "header":
            return f"{self.name.lower()}: {self.text}"
        return f"{self.name}={self.text}" if self.name else self.text


def credential(scheme: Scheme) -> Credential:
    suffix = re.sub("[^A-Z0-9]", "_", scheme.name.upper())
    variable, secret = f"MCP_AUTH_{suffix}", f"secret-for-{suffix.lower()}"
    match scheme:
        case ApiKey(location="query"):
            return Credential(variable, secret, "query", escaped(scheme.parameter), escaped(scheme.prefix + secret))
        case ApiKey(location="header") if scheme.parameter.lower() == "cookie":
            return Credential(variable, secret, "cookie", "", scheme.prefix + secret)
        case ApiKey():
            return Credential(variable, secret, scheme.location, scheme.parameter, scheme.prefix + secret)
        case Basic():
            pair = f"user:{secret}"
            return Credential(variable, pair, "header", "Authorization", f"Basic {b64encode(pair.encode()).decode()}")
    word = scheme.word if isinstance(scheme, Bearer) else "Bearer"
    return Credential(variable, secret, "header", "Authorization", f"{word} {secret}".lstrip())


class Keyring:
    """The credentials of one API."""

    def __init__(self, api: Api, schemes: list[Scheme]) -> None:
        self.credentials = {scheme.name: credential(scheme) for scheme in schemes}
        self._usual = api.security

    def alternatives(self, operation: Operation) -> list[list[Credential]]:
        """With every variable set, the first is sent."""
        security = self._usual if operation.security is None else operation.security
        known = ([self.credentials[name] for name in names if name in self.credentials] for names in security)
        return list(filter(None, known))

    def sufficient(self, operation: Operation) -> list[list[str]]:
        """The sets of variables that are each sent whole when they alone are set."""
        sets: list[list[str]] = []
        for alternative in self.alternatives(operation):
            variables = [each.variable for each in alternative]
            apart = len({(each.location, each.name.lower()) for each in alternative}) == len(alternative)
            if not apart:
                break
            if not any({*earlier} <= {*variables} for earlier in sets):
                sets.append(variables)
        return sets


def target(operation: Operation, arguments: JsonObject) -> tuple[str, str]:
    """The path, and the query that is written into the operation's own."""
    arguments = {**arguments, **operation.fixed}
    values = {each.name: spell(each, arguments[each.key]) for each in operation.parameters if each.location == "path"}

    def filled(template: str, kept: str, ampersand: str) -> str:
        pieces = re.split(r"\{([^{}]+)\}", template)
        return "".join(
            values.get(piece, escaped(f"{{{piece}}}")).replace("&", ampersand)
            if index % 2
            else escaped_but(kept, piece)
            for index, piece in enumerate(pieces)
        )

    path, _, query = operation.path.partition("#")[0].partition("?")
    return filled(path, _IN_PATH, "&"), query and filled(query, _IN_PATH + "?[]", "%26")


def received(operation: Operation, arguments: JsonObject, credentials: Sequence[Credential]) -> Step:
    path, fixed = target(operation, arguments)
    arguments = {**arguments, **operation.fixed}
    body, media_type = payload(operation, arguments)
    places: dict[str, list[str]] = {"query": [fixed], "cookie": []}
    headers = {} if operation.accept == "application/json" else {"accept": ("Accept", operation.accept or "*/*")}
    if media_type:
        headers["content-type"] = "Content-Type", media_type
    for each in operation.parameters:
        if (value := arguments.get(each.key)) is None or each.location == "path":
            continue
        if each.location == "querystring":
            places["query"] += _query_string(each, value)
        elif each.location != "header" or each.name.lower() == "cookie":
            places["query" if each.location == "query" else "cookie"].append(spell(each, value))
        elif text := spell(each, value):
            headers[each.name.lower()] = each.name, text
    for credential in credentials:
        if credential.location == "header":
            headers[credential.name.lower()] = credential.name, credential.text
        else:
            places[credential.location].append(credential.sent)

    line, query = f"{operation.method} {path}", list(filter(None, places["query"]))
    if query and len(line) + sum(map(len, query)) <= _LONGEST_LINE:
        line, query = f"{line}?{'&'.join(query)}", []
    key = operation.idempotency_header
    keywords = {
        "query": query,
        "headers": dict(headers.values()),
        "cookies": list(filter(None, places["cookie"])),
        "fresh_key": key if key and key.lower() not in headers else None,
        "api": operation.api,
    }
    return Step("api.assert_received", (line,), {name: value for name, value in keywords.items() if value} | body)


def _query_string(parameter: Parameter, value: Json) -> list[str]:
    if not is_form(parameter.media_type):
        return [escaped(document(value, parameter.media_type or ""))]
    fields = {each.name: each for each in parameter.fields} if isinstance(parameter, QueryStringParam) else {}
    return form(value, fields) if isinstance(value, dict) else [escaped_but(_IN_PATH + "?[]", text_of(value))]
