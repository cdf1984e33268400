"""From the reply that accepted a job to the request that asks after it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from urllib.parse import parse_qsl, unquote, urlsplit

from ..declarations import JsonObject, Operation, Poll
from ..json_codec import decode
from ..offload import compute, is_heavy, leave_loop
from ..results.documents import Document, opener
from ..results.expressions import ExpressionError, search
from ..results.media import Payload
from ..results.replies import Page
from ..results.status import absolute
from ..upstream.messages import Request
from ..upstream.paths import PLACEHOLDER
from ..upstream.upstreams import Upstreams

_POINTERS = ("operation-location", "location", "content-location")


async def poll_request(
    upstreams: Upstreams, tool: Operation, poll: Poll, poller: Operation, first: Page
) -> Request | None:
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
    scalars = {name: decode(member) for name, member in members if opener(member) not in b"[{"}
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
