"""Sending a request, and reading its reply as a payload."""

from msgspec import Struct

from ..caller import Caller
from ..declarations import JsonObject, Operation
from ..upstream.messages import Reply, Request
from ..upstream.upstreams import Upstreams
from .media import Payload, payload_of
from .status import raise_for_status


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
    if reply.status >= 300:
        raise_for_status(reply, reads=operation.hints.read_only)
        if reply.advice:
            return Page(arguments, request, reply, None)
    return Page(arguments, request, reply, payload_of(reply, expect_json=_expects_json(operation)))


def _expects_json(operation: Operation) -> bool:
    accept = operation.accept or "*/*"
    return "json" in accept or "*/*" in accept or bool(operation.pick or operation.paginate or operation.output)
