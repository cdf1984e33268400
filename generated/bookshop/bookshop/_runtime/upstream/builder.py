"""From an operation's declaration and a call's arguments to a request, with no I/O."""

import json
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..declarations import ApiKey, Field, Json, JsonObject, Operation, Parameter, QueryStringParam, Schema
from ..errors import ToolError
from ..masking import refuse_redacted
from .bodies import BodyBuilder, encode_form
from .messages import FreshKey, Request
from .paths import Hole, PathTemplate
from .styles import Spelling, percent, query_text, with_inner_joined
from .values import as_document, as_json, essence, is_json, refusal

# The client writes these. From an argument, they could send the request elsewhere or split it in two.
FRAMING_HEADERS = frozenset({"host", "content-length", "transfer-encoding", "connection", "upgrade", "expect"})
_NOT_ASCII = re.compile(r"[^ -~]+")
_SPELLINGS = {name.lower(): name for name in ("Accept", "Content-Type", "Cookie")}


class _Writer(NamedTuple):
    argument: str
    location: str
    name: str
    expand: Callable[[Json], str | None]


class RequestBuilder:
    """Works out once what does not depend on the arguments. No argument takes the place of one of `keys`."""

    def __init__(self, operation: Operation, keys: Sequence[ApiKey], definitions: Mapping[str, Schema]) -> None:
        self._operation = operation
        self._source = operation, keys, definitions
        self._headers = {"Accept": operation.accept} if operation.accept else {}
        taken: dict[str, set[str]] = {}
        for key in keys:
            taken.setdefault(key.location, set()).add(key.parameter)
        for parameter in operation.parameters:
            taken.setdefault(parameter.location, set()).add(parameter.name)
        holes: dict[str, Hole] = {}
        self._writers: list[_Writer] = []
        for each in operation.parameters:
            expand = _expander(each, taken[each.location])
            if each.location == "path":
                holes[each.name] = Hole(each.key, expand)
            elif each.location != "header" or each.name.lower() not in FRAMING_HEADERS:
                name = _SPELLINGS.get(each.name.lower(), each.name)
                self._writers.append(_Writer(each.key, each.location, name, expand))
        self._template = PathTemplate(operation.path, holes)
        arguments = {each.key for each in operation.parameters}
        self._body = operation.body and BodyBuilder(operation.body, arguments, operation.input, definitions)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return RequestBuilder, self._source

    def build(self, arguments: JsonObject) -> Request:
        """Build the request. Raises ToolError for an argument that cannot be sent."""
        try:
            request = self._build(arguments)
        except RecursionError:
            raise ToolError("The arguments are nested too deeply to be sent.") from None
        if not self._operation.hints.read_only:
            refuse_redacted(" ".join([request.path, request.query, *request.headers.values()]).encode(errors="replace"))
            refuse_redacted(request.body or b"")
        return request

    def _build(self, arguments: JsonObject) -> Request:
        operation = self._operation
        if operation.fixed:
            arguments = {**arguments, **operation.fixed}
        template = self._template
        request = Request(operation.method, template.path(arguments), template.query(arguments), self._headers.copy())
        if self._body and (encoded := self._body.build(arguments)):
            request.headers["Content-Type"], request.body = encoded
        for writer in self._writers:
            if (value := arguments.get(writer.argument)) is not None:
                _write(request, writer, value)
        if (header := operation.idempotency_header) and not request.header(header):
            request.set_header(header, FreshKey(uuid.uuid4()))
        return request


def _write(request: Request, writer: _Writer, value: Json) -> None:
    try:
        text = writer.expand(value)
    except ValueError as error:
        raise refusal(writer.argument, error) from None
    if text is None:
        return
    if writer.location in ("query", "querystring"):
        request.add_query(text)
    elif writer.location == "cookie" or writer.name == "Cookie":
        request.add_cookie(text)
    elif writer.name != "Content-Type" or "boundary=" not in request.headers.get("Content-Type", ""):
        request.headers[writer.name] = text.strip(" \t")


def _expander(parameter: Parameter, taken: set[str]) -> Callable[[Json], str | None]:
    name, location, media_type = parameter.name, parameter.location, parameter.media_type
    if isinstance(parameter, QueryStringParam):
        fields = {field.name: field for field in parameter.fields}
        return lambda value: _query_string(value, media_type or "application/x-www-form-urlencoded", fields)
    if media_type:
        plain = Spelling(name, location, "simple", explode=False, reserved=False)
        if location == "header" and is_json(media_type):
            # Servers read a header as Latin-1, so only JSON's own escapes carry other characters.
            return lambda value: _NOT_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], as_json(value).decode())
        return lambda value: plain.expand(as_document(value, media_type))
    expand = Spelling(name, location, parameter.style, parameter.explode, parameter.allow_reserved, taken).expand
    if delimiters := parameter.inner_delimiters:
        return lambda value: expand(with_inner_joined(value, delimiters))
    return expand


def _query_string(value: Json, media_type: str, fields: Mapping[str, Field]) -> str:
    if essence(media_type) != "application/x-www-form-urlencoded":
        return percent(as_document(value, media_type))
    return query_text(encode_form(value, fields))
