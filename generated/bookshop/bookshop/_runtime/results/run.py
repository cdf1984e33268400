"""One call of an operation, from its request to its result."""

from typing import TYPE_CHECKING

from ..caller import Caller
from ..content import ToolResult, text
from ..declarations import Operation
from ..masking import Secrets, mask_text, mask_value
from ..offload import compute, leave_loop
from ..settings import Settings
from ..upstream.messages import Reply
from .budget import Recourse, binary_result, json_result, noted, text_result
from .documents import LARGE, Document
from .media import Binary, Payload, size_of
from .pages import Pager
from .replies import Page
from .shaping import masked, picked, selected
from .status import beside_body, cause_of, unshown, without_body

if TYPE_CHECKING:
    from .expressions import Selection


async def page_result(
    pager: Pager,
    settings: Settings,
    operation: Operation,
    page: Page,
    caller: Caller,
    selection: "Selection | None",
) -> ToolResult:
    """Make a result of a successful reply, with the pages after it. A fault here does not hide that it succeeded."""
    reply = page.reply
    try:
        gathered = await pager.gather(operation, caller, page)
        notes = [mask_text(reply.secrets, note) for note in gathered.notes]
        if gathered.payload is None:
            return noted(ToolResult([text(without_body(operation, reply))]), notes)
        reads = operation.hints.read_only or gathered.repeatable
        expression, chosen = (
            selection.expression if selection else None,
            gathered.page and mask_value(reply.secrets, gathered.page),
        )
        recourse = Recourse(reads, not reads, expression, gathered.cursor, chosen)
        result = await compute(
            _result, settings, operation, reply.secrets, gathered.payload, selection, recourse, notes
        )
    except Exception as error:
        result = _unshown(operation, reply, cause_of(error))
    return noted(result, beside_body(reply))


def _result(
    settings: Settings,
    operation: Operation,
    secrets: Secrets,
    payload: Payload,
    selection: "Selection | None",
    recourse: Recourse,
    paging: list[str],
) -> ToolResult:
    if size_of(payload) > LARGE:
        leave_loop()
    # Masked first, as a selection or a cut could take a secret apart.
    payload, notes = masked(secrets, picked(operation, payload))
    if selection:
        payload, remarks = selected(selection, payload, repeatable=recourse.repeatable)
        notes += remarks
    if isinstance(payload, Document):
        return noted(json_result(payload, settings.result_budget, recourse, paging), notes)
    if isinstance(payload, Binary):
        return noted(binary_result(payload, settings, paging), notes)
    return noted(text_result(payload, settings.result_budget, recourse, paging), notes)


def _unshown(operation: Operation, reply: Reply, cause: str) -> ToolResult:
    # After a write, an error flag would have a model send it again.
    return ToolResult([text(unshown(operation, reply, cause))], is_error=operation.hints.read_only)
