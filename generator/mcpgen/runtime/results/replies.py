"""Sending a request, and reading its reply as a payload."""

from typing import Literal

from msgspec import Struct

from ..caller import Caller
from ..declarations import JsonObject, Operation
from ..errors import ToolError
from ..offload import compute, leave_loop
from ..upstream.messages import Reply, Request
from ..upstream.upstreams import Upstreams
from .documents import LARGE, Document
from .media import Payload, payload_of
from .status import UpstreamError, cause_of, raise_for_status, unshown


class Page(Struct, frozen=True):
    """A successful reply, with the arguments and the request that led to it."""

    arguments: JsonObject
    request: Request
    reply: Reply
    payload: Payload | None


async def get_page(
    upstreams: Upstreams, operation: Operation, caller: Caller, arguments: JsonObject, request: Request
) -> Page:
    """Send a request and parse its reply. Raises ToolError for a failed exchange or an error status."""
    reply = await upstreams.send(operation, request, caller)
    try:
        payload = await read_reply(reply, reads=operation.hints.read_only, expect_json=_expects_json(operation))
        return Page(arguments, request, reply, payload)
    except UpstreamError:
        raise
    except Exception as error:
        raise ToolError(unshown(operation, reply, cause_of(error))) from None


async def read_reply(reply: Reply, *, reads: bool, expect_json: bool) -> Payload | None:
    """Parse a reply's body. Raises UpstreamError for an error status."""
    payload = await compute(_read, reply, reads, expect_json)
    return Document(reply.body) if payload is True else payload


def _read(reply: Reply, reads: bool, expect_json: bool) -> Payload | Literal[True] | None:
    """Do the work of `read_reply`. True stands for a large body that is JSON as it is, and saves sending it back."""
    if large := len(reply.body) > LARGE:
        leave_loop()
    if reply.status >= 300:
        raise_for_status(reply, reads=reads)
        if reply.advice:
            return None
    payload = payload_of(reply, expect_json=expect_json)
    return (large and isinstance(payload, Document) and payload.data == reply.body) or payload


def _expects_json(operation: Operation) -> bool:
    accept = operation.accept or "*/*"
    return "json" in accept or "*/*" in accept or bool(operation.pick or operation.paginate or operation.output)
