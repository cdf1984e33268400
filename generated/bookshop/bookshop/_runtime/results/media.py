"""What a reply's body is: JSON, text in some charset, or bytes."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_BE, BOM_UTF32_LE
from typing import TypeAlias

from msgspec import Struct

from ..upstream.messages import Reply
from ..upstream.values import essence
from .documents import MAX_VALUES, Document, checked


class Text(Struct, frozen=True):
    text: str
    flaw: str = ""
    """Why a body that claims to be JSON is not taken as such."""


class Binary(Struct, frozen=True):
    data: bytes
    media_type: str
    url: str


Payload: TypeAlias = Document | Text | Binary

_UNLABELLED = frozenset({"", "application/octet-stream", "binary/octet-stream", "*/*"})
_SEQUENCE = re.compile(r"ndjson|jsonl|json-?lines|json-seq|stream\+json|event-stream")
_TEXTUAL = re.compile(r"^text/|[/+-](xml|yaml|toml|csv|sql|graphql|javascript|jwt|urlencoded|rfc822|pem-file|sh)$")
_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w.:-]+)""")
_XML_ENCODING = re.compile(rb"""<\?xml[^>]{0,40}encoding\s*=\s*["']([\w.:-]+)""")
_BYTE_ORDER_MARKS = {BOM_UTF32_LE: "utf-32", BOM_UTF32_BE: "utf-32", BOM_UTF16_LE: "utf-16", BOM_UTF16_BE: "utf-16"}
_OPENS_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


def size_of(payload: Payload) -> int:
    return len(payload.text if isinstance(payload, Text) else payload.data)


def media_type_of(reply: Reply) -> str:
    return essence(reply.headers.get("content-type", ""))


def payload_of(reply: Reply, *, expect_json: bool = True) -> Payload | None:
    """With `expect_json`, an object or an array is JSON whatever its label. Without, a file stays as it is."""
    body = reply.body
    if not body:
        return None
    media_type = media_type_of(reply)
    if media_type != "application/json" and _SEQUENCE.search(media_type):
        return Text(text_of(reply))
    labelled = media_type.endswith(("/json", "+json", "-json")) or "json-1." in media_type
    if labelled or (expect_json and _OPENS_JSON.match(body)):
        try:
            return _document(reply)
        except (ValueError, RecursionError, OverflowError) as error:
            if body.isspace():
                return None
            if labelled and not _CONTROL.search(body):
                return Text(text_of(reply), _flaw(error))
    if _is_text(reply, media_type):
        return Text(text_of(reply))
    return Binary(body, media_type or "application/octet-stream", reply.url)


def text_of(reply: Reply) -> str:
    try:
        text = reply.body.decode(_charset(reply) or "utf-8", "replace")
    except (LookupError, ValueError):
        text = reply.body.decode(errors="replace")
    return sendable(text).removeprefix("\ufeff")


def sendable(text: str) -> str:
    """Without lone surrogates, which no message can carry. Some codecs yield them."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _is_text(reply: Reply, media_type: str) -> bool:
    if _TEXTUAL.search(media_type):
        return b"\0" not in reply.body or (_charset(reply) or "").startswith(("utf-16", "utf-32"))
    if media_type in _UNLABELLED or (media_type.startswith("application/") and _charset(reply)):
        return not _CONTROL.search(reply.body) and reply.body.decode(errors="ignore").encode() == reply.body
    return False


def _charset(reply: Reply) -> str | None:
    if mark := next(filter(reply.body.startswith, _BYTE_ORDER_MARKS), None):
        return _BYTE_ORDER_MARKS[mark]
    if declared := _CHARSET.search(reply.headers.get("content-type", "").lower()):
        return declared[1]
    prolog = _XML_ENCODING.match(reply.body)
    return prolog[1].decode().lower() if prolog else None


def _document(reply: Reply) -> Document:
    try:
        return checked(reply.body)
    except ValueError:
        # RFC 8259 allows UTF-8 alone, so another charset counts only where that fails.
        if _charset(reply) in (None, "utf-8", "utf8"):
            raise
        return checked(text_of(reply).encode())


def _flaw(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "nests too deeply"
    if isinstance(error, OverflowError):
        return f"holds over {MAX_VALUES:,} values"
    if isinstance(error, UnicodeError):
        return "is not valid UTF-8"
    return f"is not valid JSON ({str(error).removeprefix('JSON is malformed: ')})"
