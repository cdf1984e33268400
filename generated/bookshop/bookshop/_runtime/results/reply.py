"""Reads an API's reply: parses its body, raises for an error status, and describes its status and headers."""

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
from .payload import LARGE_TO_SCAN, Binary, Document, Payload, media_type_of, payload_of
from .truncation import truncate_text

log = logging.getLogger("mcp")

MAX_ERROR_BODY = 8192
MAX_SCANNED_TEXT = 200_000
_MAX_HEADER_LENGTH = 2000

_LOCATION_HEADERS = ("Location", "Content-Location", "Operation-Location")
_METADATA_HEADER = re.compile(
    r"content-(type|length|range|disposition|language)|etag|last-modified|allow|accept-.+|link|digest"
    r"|x-total.*|.+-(count|size|version|digest)|.+-meta-.+"
)
_HTML = re.compile(r"\s*<(!doctype html|html)", re.IGNORECASE)
_HTML_NOISE = re.compile(
    r"<!--.*?(?:-->|\Z)|<(script|style|svg|nav|footer)\b.*?(?:</\1\s*>|\Z)|<[a-z/!][^<>]*>", re.IGNORECASE | re.DOTALL
)


class UpstreamError(ToolError):
    """An error for a 4xx or 5xx reply, or for a redirect that was not followed."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status

    def __reduce__(self) -> tuple[type, tuple[str, int]]:
        return UpstreamError, (str(self), self.status)


class Page(Struct, frozen=True):
    """A successful reply, with the arguments and the request that produced it."""

    arguments: JsonObject
    request: UpstreamRequest
    reply: Reply
    payload: Payload | None


class MergedPages(Struct, frozen=True):
    """The pages of one call merged into one body, with messages for the caller about any further pages."""

    payload: Payload | None
    notes: list[str]
    failure: ToolError | None = None
    """The error that stopped paging after the first page."""
    cursor: tuple[str, ...] = ()
    """The path of the next link or cursor in the payload, which a truncated result omits."""
    page: JsonObject = {}
    """The arguments that selected this page, which a truncation notice must repeat."""
    repeatable: bool = False
    """Whether the call only reads, even if it is a POST."""


async def read_page(operation: Operation, arguments: JsonObject, request: UpstreamRequest, reply: Reply) -> Page:
    """Parse the reply to an operation's request. Raises UpstreamError for an error status."""
    accept = operation.accept or "*/*"
    expect_json = "json" in accept or "*/*" in accept or bool(operation.pick or operation.paginate or operation.output)
    try:
        payload = await read_reply(reply, read_only=operation.hints.read_only, expect_json=expect_json)
    except UpstreamError:
        raise
    except Exception as error:
        raise ToolError(describe_unusable_reply(operation, reply, describe_reply_error(error))) from None
    return Page(arguments, request, reply, payload)


async def read_reply(reply: Reply, *, read_only: bool, expect_json: bool) -> Payload | None:
    """Parse a reply's body. Raises UpstreamError for an error status."""
    payload = await compute(_read, reply, read_only, expect_json)
    return Document(reply.body) if payload is True else payload


def _read(reply: Reply, read_only: bool, expect_json: bool) -> Payload | Literal[True] | None:
    """Parse a reply's body. Returns True for a large body that is JSON as is, to avoid copying it between processes."""
    if large := len(reply.body) > LARGE_TO_SCAN:
        leave_loop()
    if reply.status >= 300:
        raise_for_status(reply, read_only=read_only)
        if reply.advice:
            return None
    payload = payload_of(reply, expect_json=expect_json)
    return (large and isinstance(payload, Document) and payload.data == reply.body) or payload


def raise_for_status(reply: Reply, *, read_only: bool) -> None:
    """Raise UpstreamError for a 4xx or 5xx reply.

    An unfollowed redirect raises too, unless it may be the response to a completed write.
    """
    if reply.status < 400 and not (reply.advice and (read_only or reply.status in (307, 308))):
        return
    body = _error_body(reply)
    lines = [f"{_status_line(reply)}: {body}" if body else f"{_status_line(reply)}."]
    if wait := _header(reply, "retry-after"):
        lines.append(f"Retry-After: {wait} seconds" if wait.isdigit() else f"Retry-After: {wait}")
    raise UpstreamError("\n".join(filter(None, [*lines, mask_text(reply.secrets, reply.advice)])), reply.status)


def describe_empty_reply(operation: Operation, reply: Reply) -> str:
    """Describe a reply with no body by its status and relevant headers."""
    lines = [f"{_status_line(reply)}, with no content.", *_location_lines(reply)]
    if operation.method in ("HEAD", "OPTIONS") and not operation.pick:
        names = (name for name in reply.headers if _METADATA_HEADER.fullmatch(name.lower()))
        lines += (f"{name}: {_header(reply, name)}" for name in names)
    return "\n".join(lines)


def status_notes(reply: Reply) -> list[str]:
    """Return notes on what the body does not show, such as a 202 status or a Location header."""
    if reply.status in (200, 203):
        return []
    lines = _location_lines(reply)
    if content_range := _header(reply, "content-range"):
        lines.append(f"Content-Range: {content_range}")
    return [f"{_status_line(reply)}.", *lines] if lines or reply.status != 201 else []


def describe_unusable_reply(operation: Operation, reply: Reply, cause: str) -> str:
    """Describe a successful reply that cannot be returned, with a warning not to repeat a write."""
    done = "" if operation.hints.read_only or reply.status >= 300 else ", so the call went through: do not repeat it"
    return f"{_status_line(reply)}{done}. {mask_text(reply.secrets, cause)}"


def describe_reply_error(error: Exception) -> str:
    """Explain why a reply cannot be returned. An unexpected error is only logged, as its text may be sensitive."""
    if isinstance(error, ToolError):
        return str(error)
    if isinstance(error, RecursionError):
        return "Its reply nests too deeply to be shown."
    if isinstance(error, MemoryError):
        return "This server has too little memory for its reply."
    log.error("A reply could not be processed", exc_info=error)
    return "Its reply could not be processed. The server's log has the details."


def resolve_url(reply: Reply, reference: str) -> str:
    """Resolve a URL reference against the reply's URL. A malformed one is returned unchanged."""
    try:
        return urljoin(reply.url, reference)
    except ValueError:
        return reference


def _status_line(reply: Reply) -> str:
    return f"The API answered {reply.status} {responses.get(reply.status, '')}".rstrip()


def _location_lines(reply: Reply) -> list[str]:
    lines = [f"{name}: {resolve_url(reply, url)}" for name in _LOCATION_HEADERS if (url := reply.headers.get(name))]
    return [mask_text(reply.secrets, line) for line in (*lines, reply.advice) if line]


def _header(reply: Reply, name: str) -> str:
    return mask_text(reply.secrets, reply.headers.get(name, ""))[:_MAX_HEADER_LENGTH]


def _error_body(reply: Reply) -> str:
    payload = payload_of(reply)
    if payload is None:
        return ""
    if isinstance(payload, Binary):
        return f"{len(payload.data):,} bytes of {payload.media_type}"
    text = mask_text(reply.secrets, payload.text.strip(), strict=True)
    if _HTML.match(text) or (media_type_of(reply) == "text/html" and text.startswith("<")):
        text = " ".join(html.unescape(_HTML_NOISE.sub(" ", text[:MAX_SCANNED_TEXT])).split())
    head = truncate_text(text, MAX_ERROR_BODY)
    return head if len(head) == len(text) else f"{head} [{len(text) - len(head):,} more characters left out]"
