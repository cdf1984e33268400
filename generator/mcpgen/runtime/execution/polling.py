"""Follows a job that an API accepted until it ends. Needs no queue, and serves clients without the extension too."""

import asyncio
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from urllib.parse import parse_qsl, unquote, urlsplit

from msgspec.structs import replace

from ..caller import Caller
from ..declarations import JsonObject, Operation, Poll
from ..elicitation.dialogue import CallContext, ProgressCallback
from ..errors import ToolError
from ..json_codec import decode
from ..masking import mask_text
from ..offload import compute, is_heavy, leave_loop
from ..results.expressions import ExpressionError, search
from ..results.formatting import apply_pick
from ..results.payload import Binary, Document, Payload, first_byte
from ..results.reply import MAX_ERROR_BODY, MAX_PAGE, Page, UpstreamError, absolute, read_page, read_reply
from ..results.truncation import truncate_text
from ..upstream.encoding.builder import PLACEHOLDER
from ..upstream.messages import UpstreamRequest
from ..upstream.sender import Send, Upstreams, retry_seconds

_POINTERS = ("operation-location", "location", "content-location")

_FALSE = (b"false", b"null", b'""', b"[]", b"{}")
_LONGEST_BACKOFF = 60
_ATTEMPTS = 10
# A new job may be unknown to the API's other machines for a moment. No other 4xx mends by itself.
_ATTEMPTS_BY_STATUS = {404: 4, 408: _ATTEMPTS, 409: _ATTEMPTS, 425: _ATTEMPTS, 429: _ATTEMPTS}
_ACCEPTED = "The API accepted the job, so do not start it again"


async def poll_request(
    upstreams: Upstreams, tool: Operation, poll: Poll, poller: Operation, first: Page
) -> UpstreamRequest | None:
    """None where the reply does not tell. Raises ToolError where it tells of something that cannot be requested."""
    link = next((absolute(first.reply, url) for name in _POINTERS if (url := first.reply.headers.get(name))), None)
    required = poller.input.get("required", ())
    stated, fields = await compute(_read_fields, poll, poller, first.payload)
    sent = _by_wire_name(tool, first.arguments)
    by_name = _matched(poller, first.arguments | sent) | _matched(poller, fields)
    arguments = (
        {name: value for name, value in by_name.items() if name in required}
        | _shared(tool, poller, sent)
        | (_from_link(poller, link) if link else {})
        | stated
    )
    missing = [name for name in required if name not in arguments]
    if not missing and (required or not link):
        return upstreams.prepare(poller, arguments)
    if link and poller.api == tool.api:
        return upstreams.follow(poller, first.request, link)
    if len(missing) == 1 and missing[0] not in poll.arguments and "id" in fields:
        return upstreams.prepare(poller, arguments | {missing[0]: fields["id"]})
    return None


def _read_fields(poll: Poll, poller: Operation, payload: Payload | None) -> tuple[JsonObject, JsonObject]:
    """Give the values of `poll.arguments` in a reply, and those of its scalars that could be the poller's arguments."""
    if not isinstance(payload, Document):
        return {}, {}
    if is_heavy(payload.data):
        leave_loop()
    names = {"id", *map(_plain, (*poller.input.get("properties", ()), *(each.name for each in poller.parameters)))}
    members = ((name, member) for name, member in payload.members.items() if _plain(name) in names)
    scalars = {name: decode(member) for name, member in members if first_byte(member) not in b"[{"}
    fields = {name: value for name, value in scalars.items() if isinstance(value, str | int)}
    return dict(_stated(poll, payload)), fields


def _by_wire_name(tool: Operation, arguments: JsonObject) -> JsonObject:
    given = {**arguments, **tool.fixed}
    return {each.name: given[each.key] for each in tool.parameters if given.get(each.key) is not None}


def _matched(poller: Operation, values: Mapping[str, object]) -> JsonObject:
    """`values` as arguments of `poller`, where `job_id` and `jobId` are one name."""
    spellings = {name: name for name in poller.input.get("properties", ())}
    spellings |= {each.name: each.key for each in poller.parameters if each.key in spellings}
    names = {_plain(spelling): name for spelling, name in spellings.items()}
    return {names[_plain(key)]: value for key, value in values.items() if _plain(key) in names and value is not None}


def _shared(tool: Operation, poller: Operation, sent: JsonObject) -> JsonObject:
    """What says where the job lives, such as its project or tenant, stays as in the call whatever the reply holds."""
    same = {each.name for each in tool.parameters if each.location == "header" and each.name != tool.idempotency_header}
    for ours, theirs in zip(tool.path.split("/"), poller.path.split("/"), strict=False):
        if ours != theirs:
            break
        same.update(PLACEHOLDER.findall(ours))
    return _matched(poller, {name: value for name, value in sent.items() if name in same})


def _from_link(poller: Operation, link: str) -> JsonObject:
    """The arguments in a link that has the shape of the poller's path."""
    pieces = PLACEHOLDER.split(poller.path.partition("?")[0].rstrip("/"))
    with suppress(ValueError):
        parts = urlsplit(link)
        if match := re.search("([^/]+)".join(map(re.escape, pieces[::2])) + "/?$", parts.path):
            in_path = zip(pieces[1::2], map(unquote, match.groups()), strict=True)
            return _matched(poller, dict([*parse_qsl(parts.query), *in_path]))
    return {}


def _stated(poll: Poll, document: Document) -> Iterator[tuple[str, object]]:
    for name, expression in poll.arguments.items():
        with suppress(ExpressionError):
            if (value := decode(search(expression, document.data))) is not None:
                yield name, value


def _plain(name: str) -> str:
    return re.sub(r"[-_]", "", name).lower()


class Polling:
    def __init__(self, upstreams: Upstreams, send: Send, pollers: Mapping[str, Operation], limit: float) -> None:
        self._upstreams = upstreams
        self._send = send
        self._pollers = pollers
        self._limit = limit

    async def last_page(
        self,
        tool: Operation,
        arguments: JsonObject,
        request: UpstreamRequest,
        caller: Caller,
        call: CallContext | None = None,
    ) -> tuple[Operation, Page]:
        """The reply that shows the job done, and the operation as which to present it. Raises ToolError.

        `call` hears of progress. In a task it also keeps the poll, and gives it back after a restart.
        """
        poll = tool.task
        assert isinstance(poll, Poll)
        poller, pause = self._pollers[poll.operation], 0.0
        if (asking := call.poll if call else None) is None:
            first = await read_page(tool, arguments, request, await self._send(tool, request, caller))
            if (asking := await self._locate(tool, poll, poller, first)) is None:
                return tool, first
            pause = retry_seconds(first.reply.headers.get("retry-after"))
            if call and call.save_poll:
                await call.save_poll(asking)
        shown = replace(tool, pick=tool.pick or poller.pick, paginate=None)
        try:
            async with asyncio.timeout(self._limit):
                page = await self._follow(poll, poller, asking, caller, pause, call.report if call else None)
        except TimeoutError:
            raise ToolError(f"{_ACCEPTED}. It did not end within MCP_TASK_TTL; ask at {asking.path}.") from None
        if await compute(_holds, poll.failed, page):
            raise ToolError(f"The API reports that the job failed.{await compute(_excerpt, shown, page)}")
        return shown, page

    async def _locate(self, tool: Operation, poll: Poll, poller: Operation, first: Page) -> UpstreamRequest | None:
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
        self,
        poll: Poll,
        poller: Operation,
        request: UpstreamRequest,
        caller: Caller,
        pause: float,
        report: ProgressCallback | None,
    ) -> Page:
        failures, polls = 0, count()
        while True:
            if report:
                await report(next(polls), None, "The API has accepted the job.")
            await asyncio.sleep(pause)
            asked_for = 0.0
            try:
                reply = await self._send(poller, request, caller)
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
        payload = page.payload and apply_pick(tool, page.payload)
    except ToolError:
        return ""
    if payload is None or isinstance(payload, Binary):
        return ""
    text = mask_text(page.reply.secrets, payload.text[:MAX_PAGE], strict=True)
    return f" Its reply: {truncate_text(text, MAX_ERROR_BODY)}"
