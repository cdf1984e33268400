"""Follows a job that an API accepted until it ends. Needs no queue, and serves clients without the extension too."""

import asyncio
import re
from collections.abc import Mapping
from itertools import count
from urllib.parse import urlsplit

from msgspec.structs import replace

from ..caller import Caller
from ..declarations import JsonObject, Operation, Poll
from ..errors import ToolError
from ..masking import mask_text
from ..offload import compute
from ..results.cut import cut_text
from ..results.documents import Document
from ..results.expressions import ExpressionError, search
from ..results.media import Binary
from ..results.replies import Page, get_page, read_reply
from ..results.shaping import picked
from ..results.status import MAX_ERROR_BODY, MAX_PAGE, UpstreamError
from ..rounds.call import Call, Report
from ..upstream.call import retry_seconds
from ..upstream.messages import Request
from ..upstream.upstreams import Upstreams
from .locating import poll_request

_FALSE = (b"false", b"null", b'""', b"[]", b"{}")
_LONGEST_BACKOFF = 60
_ATTEMPTS = 10
# A new job may be unknown to the API's other machines for a moment. No other 4xx mends by itself.
_ATTEMPTS_BY_STATUS = {404: 4, 408: _ATTEMPTS, 409: _ATTEMPTS, 425: _ATTEMPTS, 429: _ATTEMPTS}
_ACCEPTED = "The API accepted the job, so do not start it again"


class Polling:
    def __init__(self, upstreams: Upstreams, pollers: Mapping[str, Operation], limit: float) -> None:
        self._upstreams = upstreams
        self._pollers = pollers
        self._limit = limit

    async def last_page(
        self, tool: Operation, arguments: JsonObject, request: Request, caller: Caller, call: Call | None = None
    ) -> tuple[Operation, Page]:
        """The reply that shows the job done, and the operation as which to present it. Raises ToolError.

        `call` hears of progress. In a task it also keeps the poll, and gives it back after a restart.
        """
        poll = tool.task
        assert isinstance(poll, Poll)
        poller, pause = self._pollers[poll.operation], 0.0
        if (asking := call.poll if call else None) is None:
            first = await get_page(self._upstreams, tool, caller, arguments, request)
            if (asking := await self._locate(tool, poll, poller, first)) is None:
                return tool, first
            pause = retry_seconds(first.reply.headers.get("retry-after"))
            if call and call.keep_poll:
                await call.keep_poll(asking)
        shown = replace(tool, pick=tool.pick or poller.pick, paginate=None)
        try:
            async with asyncio.timeout(self._limit):
                page = await self._follow(poll, poller, asking, caller, pause, call.report if call else None)
        except TimeoutError:
            raise ToolError(f"{_ACCEPTED}. It did not end within MCP_TASK_TTL; ask at {asking.path}.") from None
        if await compute(_holds, poll.failed, page):
            raise ToolError(f"The API reports that the job failed.{await compute(_excerpt, shown, page)}")
        return shown, page

    async def _locate(self, tool: Operation, poll: Poll, poller: Operation, first: Page) -> Request | None:
        """None where the API did the work at once: it did not answer 202, and names no job."""
        try:
            asking = await poll_request(self._upstreams, tool, poll, poller, first)
        except ToolError as error:
            excerpt = await compute(_excerpt, tool, first)
            raise ToolError(f"{_ACCEPTED}, but it cannot be followed. {error}{excerpt}") from None
        if asking is None and first.reply.status == 202:
            cause = f"its reply does not give the arguments of {poller.name}; the manifest's task.arguments can"
            raise ToolError(f"{_ACCEPTED}, but {cause}.{await compute(_excerpt, tool, first)}")
        return asking

    async def _follow(
        self, poll: Poll, poller: Operation, request: Request, caller: Caller, pause: float, report: Report | None
    ) -> Page:
        failures, polls = 0, count()
        while True:
            if report:
                await report(next(polls), None, "The API has accepted the job.")
            await asyncio.sleep(pause)
            asked_for = 0.0
            try:
                reply = await self._upstreams.send(poller, request, caller)
                asked_for = retry_seconds(reply.headers.get("retry-after"))
                page = Page({}, request, reply, await read_reply(reply, reads=True, expect_json=True))
                if await compute(_has_ended, poll, page):
                    return page
                failures = 0
            except ToolError as error:
                if (failures := failures + 1) >= _attempts(error):
                    raise ToolError(f"{_ACCEPTED}, but asking after it at {request.path} failed. {error}") from None
            pause = max(poll.every, min(poll.every * 2**failures, _LONGEST_BACKOFF), asked_for)


def _has_ended(poll: Poll, page: Page) -> bool:
    if _holds(poll.failed, page) or _holds(poll.until, page):
        return True
    if page.reply.status in (202, 204):
        return False
    # A status URL that redirects to something other than a status is the API's way to hand over the outcome.
    redirected = not urlsplit(page.reply.url).path.rstrip("/").endswith(page.request.path.rstrip("/"))
    if isinstance(page.payload, Document):
        return redirected and not _is_status(poll, page.payload)
    if redirected:
        return True
    raise ToolError("Its reply is not JSON.")


def _is_status(poll: Poll, document: Document) -> bool:
    """It has a field that `until` or `failed` asks about."""
    words = set(re.findall(r"[\w-]+", f"{poll.until} {poll.failed or ''}"))
    return not words.isdisjoint(document.members)


def _holds(expression: str | None, page: Page) -> bool:
    """By JMESPath's own idea of truth. A function that meets a field which is not there yet counts as false."""
    if not expression or not isinstance(page.payload, Document):
        return False
    try:
        return search(expression, page.payload.data) not in _FALSE
    except ExpressionError:
        return False


def _attempts(error: ToolError) -> int:
    if isinstance(error, UpstreamError) and error.status < 500:
        return _ATTEMPTS_BY_STATUS.get(error.status, 1)
    return _ATTEMPTS


def _excerpt(tool: Operation, page: Page) -> str:
    """No more of a reply than the tool's `pick` lets through."""
    try:
        payload = page.payload and picked(tool, page.payload)
    except ToolError:
        return ""
    if payload is None or isinstance(payload, Binary):
        return ""
    text = mask_text(page.reply.secrets, payload.text[:MAX_PAGE], strict=True)
    return f" Its reply: {cut_text(text, MAX_ERROR_BODY)}"
