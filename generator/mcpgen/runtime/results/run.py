"""One call of an operation, from its request to its result."""

import asyncio
from typing import TYPE_CHECKING

from ..caller import Caller
from ..content import ToolResult, text
from ..declarations import Operation
from ..errors import ToolError
from ..settings import Settings
from ..upstream.messages import Reply
from .budget import Recourse, binary_result, json_result, noted, text_result
from .documents import Document
from .media import Binary
from .pages import Gathered, Pager
from .replies import Page
from .select import SELECT
from .shaping import picked, selected
from .status import beside_body, unshown, without_body

if TYPE_CHECKING:
    from .expressions import Selection

LARGE = 1 << 20
"""A larger reply is worked on in a thread, so that other calls go on meanwhile."""


async def page_result(
    pager: Pager,
    settings: Settings,
    operation: Operation,
    page: Page,
    caller: Caller,
    selection: "Selection | None",
) -> ToolResult:
    reply = page.reply
    try:
        gathered = await pager.gather(operation, caller, page)
        if gathered.payload is None:
            return noted(ToolResult([text(without_body(operation, reply))]), gathered.notes)
        if len(reply.body) > LARGE:
            result = await asyncio.to_thread(_result, settings, operation, gathered, selection)
        else:
            result = _result(settings, operation, gathered, selection)
    except ToolError as error:
        result = _unshown(operation, reply, str(error))
    except RecursionError:
        result = _unshown(operation, reply, "Its reply nests too deeply to be shown.")
    return noted(result, beside_body(reply))


def _result(settings: Settings, operation: Operation, gathered: Gathered, selection: "Selection | None") -> ToolResult:
    assert gathered.payload is not None
    reads, paging = operation.hints.read_only, gathered.notes
    payload, expression = picked(operation, gathered.payload), None
    notes: list[str] = []
    if selection:
        payload, notes = selected(selection, payload, repeatable=reads)
        expression = selection.expression
        if paging and "skip(" in expression:
            paging = [*paging, f"Leave skip() out of {SELECT} there."]
    recourse = Recourse(reads, not reads, expression, gathered.cursor)
    if isinstance(payload, Document):
        return noted(json_result(payload, settings.result_budget, recourse, paging), notes)
    if isinstance(payload, Binary):
        return noted(binary_result(payload, settings, paging), notes)
    return noted(text_result(payload, settings.result_budget, recourse, paging), notes)


def _unshown(operation: Operation, reply: Reply, cause: str) -> ToolResult:
    # After a write, an error flag would have a model send it again.
    return ToolResult([text(unshown(operation, reply, cause))], is_error=operation.hints.read_only)
