"""A request that a handler spells out itself, as an operation, so that it is built and checked like any other."""

import re
from functools import lru_cache
from urllib.parse import unquote

from ..declarations import (
    Confirm,
    HeaderParam,
    Hints,
    JsonBody,
    JsonObject,
    Operation,
    PathParam,
    QueryParam,
)
from ..errors import ToolError
from ..handler import AdhocRequest
from ..hints import actions_in, hints_for
from ..upstream.paths import PLACEHOLDER

_METHOD_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")
# A handler may put an argument into the path, and APIs refuse much longer ones.
_LONGEST_TARGET = 2048
_cached_hints = lru_cache(1024)(hints_for)


def adhoc_operation(api: str, request: AdhocRequest) -> tuple[Operation, JsonObject]:
    method, path = request.method, request.path
    if not path.startswith("/"):
        raise ValueError("the path of a request starts with /, and is relative to the API's base URL")
    if (holes := set(PLACEHOLDER.findall(path))) != request.params.keys():
        raise ValueError(f"the path has the placeholders {sorted(holes)}, but params has {sorted(request.params)}")
    # For a handler that wrote an argument into the path itself.
    if ".." in re.split(r"[/\\;]", unquote(path.partition("?")[0])):
        raise ToolError('The request was not sent, as ".." would lead it to another path.')
    values = {
        kind(name, f"{kind.location}.{name}"): value
        for kind, given in ((PathParam, request.params), (QueryParam, request.query), (HeaderParam, request.headers))
        for name, value in given.items()
    }
    arguments = {parameter.key: value for parameter, value in values.items()}
    has_body, hints = request.body is not None, _hints(request)
    operation = Operation(
        name="",
        title=f"{method} {path}",
        hints=hints,
        confirm=Confirm() if hints.destructive else None,
        input={"type": "object"},
        api=api,
        method=method,
        path=path,
        parameters=tuple(values),
        body=JsonBody(whole="body") if has_body else None,
    )
    return operation, arguments | ({"body": request.body} if has_body else {})


def _hints(request: AdhocRequest) -> Hints:
    overrides = {name: value for name, value in request.headers.items() if name.lower() in _METHOD_OVERRIDES}
    target = request.path[:_LONGEST_TARGET] + actions_in(request.query) + actions_in(overrides)
    return _cached_hints(request.method, target)
