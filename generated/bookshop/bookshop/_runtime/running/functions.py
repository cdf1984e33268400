"""Calls the functions of the handlers module."""

import asyncio
import contextvars
import inspect
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from types import ModuleType

from ..declarations import Handler, Json, JsonObject
from ..errors import RpcError, ToolError
from ..handler import Context, python_name
from ..rounds.branches import tracking_tasks
from ..rounds.dialogue import InputRequired
from ..rounds.journal import Journal, Stopped

log = logging.getLogger("mcp.handler")

# Their own pools: the loop's default one is small, and name lookups wait in it.
_THREADS = 64
_LEVELS = 16
_level = contextvars.ContextVar("level", default=0)
"""How many blocking functions wait for the running code."""


@contextmanager
def reported(name: str) -> Iterator[None]:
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


class Functions:
    def __init__(self, module: ModuleType | None) -> None:
        self._module = module
        # In one pool, handlers that each wait for a blocking function could take all the threads that those need.
        self._pools = [ThreadPoolExecutor(_THREADS, "handler") for _ in range(_LEVELS)]

    def check(self, tool: Handler, arguments: JsonObject) -> None:
        """An open schema lets through names that the function lacks, and other spellings of a name that it checks."""
        declared = tool.input.get("properties", {})
        if not (others := [name for name in arguments if name not in declared]):
            return
        with reported(tool.function):
            parameters = list(inspect.signature(getattr(self._module, tool.function)).parameters.values())
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        named = {each.name for each in parameters[1:]}
        taken = {*map(python_name, declared), *(each.name for each in parameters[:1])}
        for name in others:
            if (keyword := python_name(name)) in taken or not (takes_any or keyword in named):
                raise ToolError(f'{tool.name} does not take the argument "{name[:100]}". Leave it out.')
            taken.add(keyword)

    async def call(self, name: str, context: Context, arguments: JsonObject, journal: Journal) -> Json:
        with reported(name), tracking_tasks():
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
