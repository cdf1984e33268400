"""Sending a request, and reading its reply as a payload."""

import html
import logging
import re
from http.client import responses
from typing import Literal
from urllib.parse import urljoin

from msgspec import Struct

from ..declarations import JsonObject, Operation
from ..errors import ToolError
from ..masking import mask_text
from ..offload import compute, leave_loop
from ..upstream.messages import Reply, UpstreamRequest
from .payload import LARGE, Binary, Document, Payload, media_type_of, payload_of
from .truncation import truncate_text

log = logging.getLogger("mcp")

MAX_ERROR_BODY = 8192
MAX_PAGE = 200_000
MAX_HEADER = 2000

_LOCATIONS = ("Location", "Content-Location", "Operation-Location")
_DESCRIBE_A_RESOURCE = re.compile(
    r"content-(type|length|range|disposition|language)|etag|last-modified|allow|accept-.+|link|digest"
    r"|x-total.*|.+-(count|size|version|digest)|.+-meta-.+"
)
_HTML = re.compile(r"\s*<(!doctype html|html)", re.IGNORECASE)
_HTML_NOISE = re.compile(
    r"<!--.*?(?:-->|\Z)|<(script|style|svg|nav|footer)\b.*?(?:</\1\s*>|\Z)|<[a-z/!][^<>]*>", re.IGNORECASE | re.DOTALL
)


class UpstreamError(ToolError):
    """The API answered with a 4xx or 5xx status, or with a redirect that was not followed."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status

    def __reduce__(self) -> tuple[type, tuple[str, int]]:
        return UpstreamError, (str(self), self.status)


def raise_for_status(reply: Reply, *, reads: bool) -> None:
    """A redirect that was not followed is a failure too, unless it may be the answer to a write that was done."""
    if reply.status < 400 and not (reply.advice and (reads or reply.status in (307, 308))):
        return
    body = _error_body(reply)
    lines = [f"{_status_line(reply)}: {body}" if body else f"{_status_line(reply)}."]
    if wait := _header(reply, "retry-after"):
        lines.append(f"Retry-After: {wait} seconds" if wait.isdigit() else f"Retry-After: {wait}")
    raise UpstreamError("\n".join(filter(None, [*lines, mask_text(reply.secrets, reply.advice)])), reply.status)


def describe_empty_reply(operation: Operation, reply: Reply) -> str:
    lines = [f"{_status_line(reply)}, with no content.", *_pointers(reply)]
    if operation.method in ("HEAD", "OPTIONS") and not operation.pick:
        described = (name for name in reply.headers if _DESCRIBE_A_RESOURCE.fullmatch(name.lower()))
        lines += (f"{name}: {_header(reply, name)}" for name in described)
    return "\n".join(lines)


def status_notes(reply: Reply) -> list[str]:
    """What the body alone would not tell: that the work is only accepted, or where its outcome is."""
    if reply.status in (200, 203):
        return []
    lines = _pointers(reply)
    if content_range := _header(reply, "content-range"):
        lines.append(f"Content-Range: {content_range}")
    return [f"{_status_line(reply)}.", *lines] if lines or reply.status != 201 else []


def describe_unusable_reply(operation: Operation, reply: Reply, cause: str) -> str:
    """For a reply that succeeded, and that cannot be handed on."""
    done = "" if operation.hints.read_only or reply.status >= 300 else ", so the call went through: do not repeat it"
    return f"{_status_line(reply)}{done}. {mask_text(reply.secrets, cause)}"


def cause_of(error: Exception) -> str:
    """Say why a reply could not be handed on. An unexpected error is logged, as its text may hold anything."""
    if isinstance(error, ToolError):
        return str(error)
    if isinstance(error, RecursionError):
        return "Its reply nests too deeply to be shown."
    if isinstance(error, MemoryError):
        return "This server has too little memory for its reply."
    log.error("A reply could not be processed", exc_info=error)
    return "Its reply could not be processed. The server's log has the details."


def absolute(reply: Reply, reference: str) -> str:
    try:
        return urljoin(reply.url, reference)
    except ValueError:
        return reference


def _status_line(reply: Reply) -> str:
    return f"The API answered {reply.status} {responses.get(reply.status, '')}".rstrip()


def _pointers(reply: Reply) -> list[str]:
    lines = [f"{name}: {absolute(reply, url)}" for name in _LOCATIONS if (url := reply.headers.get(name))]
    return [mask_text(reply.secrets, line) for line in (*lines, reply.advice) if line]


def _header(reply: Reply, name: str) -> str:
    return mask_text(reply.secrets, reply.headers.get(name, ""))[:MAX_HEADER]


def _error_body(reply: Reply) -> str:
    payload = payload_of(reply)
    if payload is None:
        return ""
    if isinstance(payload, Binary):
        return f"{len(payload.data):,} bytes of {payload.media_type}"
    text = mask_text(reply.secrets, payload.text.strip(), strict=True)
    if _HTML.match(text) or (media_type_of(reply) == "text/html" and text.startswith("<")):
        text = " ".join(html.unescape(_HTML_NOISE.sub(" ", text[:MAX_PAGE])).split())
    head = truncate_text(text, MAX_ERROR_BODY)
    return head if len(head) == len(text) else f"{head} [{len(text) - len(head):,} more characters left out]"


class Page(Struct, frozen=True):
    """A successful reply, with the arguments and the request that led to it."""

    arguments: JsonObject
    request: UpstreamRequest
    reply: Reply
    payload: Payload | None


class MergedPages(Struct, frozen=True):
    """The pages of one call as one payload, with the notes on paging."""

    payload: Payload | None
    notes: list[str]
    failure: ToolError | None = None
    """Why a page after the first is missing."""
    cursor: tuple[str, ...] = ()
    """Where the payload holds the way to the next page, which a result that is cut leaves out."""
    page: JsonObject = {}
    """The arguments that chose this page, which a note on the rest of a cut result must repeat."""
    repeatable: bool = False
    """The call only lists, even if it is a POST."""


async def read_page(operation: Operation, arguments: JsonObject, request: UpstreamRequest, reply: Reply) -> Page:
    """Parse the reply to an operation's request. Raises UpstreamError for an error status."""
    accept = operation.accept or "*/*"
    expect_json = "json" in accept or "*/*" in accept or bool(operation.pick or operation.paginate or operation.output)
    try:
        payload = await read_reply(reply, reads=operation.hints.read_only, expect_json=expect_json)
    except UpstreamError:
        raise
    except Exception as error:
        raise ToolError(describe_unusable_reply(operation, reply, cause_of(error))) from None
    return Page(arguments, request, reply, payload)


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
