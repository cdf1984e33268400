"""Undoes a reply's Content-Encoding.

libcurl can, but fails a reply whose label it does not know, and servers do send such as `UTF-8` and `aws-chunked`.
"""

import zlib
from contextlib import suppress
from io import BytesIO

from .headers import Headers

ACCEPTED = "gzip, deflate"

_BLOCK = 1 << 15
_PADDING = b"\0 \t\r\n"
_GZIP, _ZLIB, _BARE = 16 + zlib.MAX_WBITS, zlib.MAX_WBITS, -zlib.MAX_WBITS
_FORMATS: dict[str, tuple[int, ...]] = {
    "gzip": (_GZIP,),
    "x-gzip": (_GZIP,),
    # RFC 9110, 8.4.1.2: some servers leave out zlib's wrapper.
    "deflate": (_ZLIB, _BARE),
    # Never asked for, and their bytes must not pass for the content.
    **dict.fromkeys(("br", "zstd", "compress"), ()),
}


def codings_of(head: bytes) -> list[str]:
    """List a reply's compressions, in the order in which to undo them."""
    if b"content-encoding" not in head.lower():
        return []
    labels = map(str.strip, Headers(head).get("content-encoding", "").lower().split(","))
    return [label for label in labels if label in _FORMATS][::-1]


def decompress(codings: list[str], body: bytes, limit: int) -> bytes:
    """Undo `codings`, stopping at one byte over `limit`. Raises ValueError with the coding that it could not undo."""
    for coding in codings:
        if 0 < len(body) <= limit:
            body = _inflate(coding, body, limit)
    return body


def _inflate(coding: str, data: bytes, limit: int) -> bytes:
    for form in _FORMATS[coding]:
        with suppress(zlib.error):
            return _inflate_members(form, data, limit)
    raise ValueError(coding)


def _inflate_members(form: int, data: bytes, limit: int) -> bytes:
    """Inflate every member of a stream, as a gzip file may have several (RFC 1952, 2.2)."""
    stream, plain = zlib.decompressobj(form), BytesIO()
    # In blocks, as each member's end copies what is left of the input.
    for start in range(0, len(data), _BLOCK):
        block = data[start : start + _BLOCK]
        while block := block.lstrip(_PADDING) if stream.eof else block:
            stream = zlib.decompressobj(form) if stream.eof else stream
            plain.write(stream.decompress(block, limit + 1 - plain.tell()))
            if plain.tell() > limit:
                return plain.getvalue()
            block = stream.unused_data
    if not stream.eof:
        raise zlib.error("the stream is cut short")
    return plain.getvalue()
