"""Calls the functions of the handlers module."""

import asyncio
import contextvars
import inspect
import logging
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial
from types import ModuleType
from urllib.parse import unquote

from ..declarations import (
    Confirm,
    Handler,
    HeaderParam,
    Hints,
    Json,
    JsonBody,
    JsonObject,
    Operation,
    PathParam,
    QueryParam,
)
from ..elicitation.branches import tracking_tasks
from ..elicitation.dialogue import InputRequired
from ..elicitation.journal import Journal, Stopped
from ..errors import RpcError, ToolError
from ..handler import AdhocRequest, Context, python_name
from ..hints import actions_in, hints_for
from ..upstream.encoding.builder import PLACEHOLDER

_METHOD_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")
# A handler may put an argument into the path, and APIs refuse much longer ones.
_LONGEST_TARGET = 2048
_cached_hints = lru_cache(1024)(hints_for)

log = logging.getLogger("mcp.handler")

# Their own pools: the loop's default one is small, and name lookups wait in it.
_THREADS = 64
_LEVELS = 16
_level = contextvars.ContextVar("level", default=0)
"""How many blocking functions wait for the running code."""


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


@contextmanager
def handler_errors(name: str) -> Iterator[None]:
    """An exception's text may hold anything, so the caller learns only that there was one."""
    try:
        yield
    except BaseException as error:
        # A task group wraps what its tasks raise.
        meant = [each for each in _leaves(error) if _is_meant(each)]
        if len(meant) < len(_leaves(error)):
            log.exception("The handler %s failed", name)
        if meant:
            raise meant[0] from None
        fault = "is not written yet" if isinstance(error, NotImplementedError) else "failed"
        raise ToolError(f"The handler {name} {fault}. The server's log has the details.") from None


def _leaves(error: BaseException) -> list[BaseException]:
    return [leaf for e in error.exceptions for leaf in _leaves(e)] if isinstance(error, BaseExceptionGroup) else [error]


def _is_meant(error: BaseException) -> bool:
    if isinstance(error, asyncio.CancelledError):
        # A handler that awaits a task it has cancelled raises this too, and its client still needs a response.
        return bool((task := asyncio.current_task()) and task.cancelling())
    return isinstance(error, ToolError | RpcError | InputRequired | Stopped | KeyboardInterrupt | GeneratorExit)


class HandlerFunctions:
    def __init__(self, module: ModuleType | None) -> None:
        self._module = module
        # In one pool, handlers that each wait for a blocking function could take all the threads that those need.
        self._pools = [ThreadPoolExecutor(_THREADS, "handler") for _ in range(_LEVELS)]

    def check(self, tool: Handler, arguments: JsonObject) -> None:
        """An open schema lets through names that the function lacks, and other spellings of a name that it checks."""
        declared = tool.input.get("properties", {})
        if not (others := [name for name in arguments if name not in declared]):
            return
        with handler_errors(tool.function):
            parameters = list(inspect.signature(getattr(self._module, tool.function)).parameters.values())
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        named = {each.name for each in parameters[1:]}
        taken = {*map(python_name, declared), *(each.name for each in parameters[:1])}
        for name in others:
            if (keyword := python_name(name)) in taken or not (takes_any or keyword in named):
                raise ToolError(f'{tool.name} does not take the argument "{name[:100]}". Leave it out.')
            taken.add(keyword)

    async def call(self, name: str, context: Context, arguments: JsonObject, journal: Journal) -> Json:
        with handler_errors(name), tracking_tasks():
            journal.add_handler(handler := getattr(self._module, name))
            keywords = {python_name(key): value for key, value in arguments.items()}
            return await self.run(partial(handler, context, **keywords))

    async def run(self, function: Callable[[], Json]) -> Json:
        """A plain function runs in a thread."""
        outcome = function() if inspect.iscoroutinefunction(function) else await self._in_thread(function)
        return await outcome if inspect.isawaitable(outcome) else outcome

    async def _in_thread(self, function: Callable[[], Json]) -> Json:
        if (level := _level.get()) == _LEVELS:
            raise RecursionError(f"blocking handlers call each other more than {_LEVELS} deep")
        context = contextvars.copy_context()
        context.run(_level.set, level + 1)
        return await asyncio.wrap_future(self._pools[level].submit(context.run, _guarded, function))


def _guarded(function: Callable[[], Json]) -> Json:
    try:
        return function()
    except StopIteration as error:
        # A future cannot carry this one, and whoever awaits it would wait for good.
        raise RuntimeError("the function raised StopIteration") from error
