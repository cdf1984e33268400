"""Multipart bodies (RFC 7578)."""

import mimetypes
import re
import secrets
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import unquote

from ...declarations import Field, Json
from .styles import (
    DELIMITERS,
    as_document,
    as_text,
    bracketed,
    decode_file,
    essence,
    flattened,
    in_charset,
    is_json,
    spread,
)
from .xml_writer import XmlWriter

_UNKNOWN = "application/octet-stream"
_SIGNATURES = (
    (rb"\x89PNG\r\n", "image/png", ".png"),
    (rb"\xff\xd8\xff", "image/jpeg", ".jpg"),
    (rb"GIF8[79]a", "image/gif", ".gif"),
    (rb"RIFF.{4}WEBP", "image/webp", ".webp"),
    (rb"RIFF.{4}WAVE", "audio/wav", ".wav"),
    (rb"ID3[\x02-\x04]|\xff[\xf2\xf3\xfb]", "audio/mpeg", ".mp3"),
    (rb"OggS\x00", "audio/ogg", ".ogg"),
    (rb"fLaC", "audio/flac", ".flac"),
    (rb".{4}ftypM4A", "audio/mp4", ".m4a"),
    (rb".{4}ftyp(?:iso|mp4)", "video/mp4", ".mp4"),
    (rb"\x1a\x45\xdf\xa3", "video/webm", ".webm"),
    (rb"%PDF-", "application/pdf", ".pdf"),
    (rb"PK\x03\x04", "application/zip", ".zip"),
    (rb"\x1f\x8b", "application/gzip", ".gz"),
    (rb"[^\x00-\x08\x0e-\x1a\xf8-\xff]{1,512}+(?:\Z|(?<=.{512}))", "text/plain", ".txt"),
)
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)

_BOUNDARY = re.compile(r";\s*boundary=[^;]*", re.IGNORECASE)
# The HTML standard's escapes, which is what servers undo.
_QUOTED = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "%5C"})


def _recognize(data: bytes) -> tuple[str, str]:
    found = ((kind, extension) for start, kind, extension in _SIGNATURES if re.match(start, data, re.DOTALL))
    return next(found, (_UNKNOWN, ".bin"))


def file_type(data: bytes, allowed: str, claimed: str) -> str:
    """`allowed` is the spec's list of types and ranges, and `claimed` the caller's word, which may be empty."""
    choices = [each.strip() for each in allowed.split(",")]
    if len(choices) == 1 and "*" not in allowed:
        return allowed
    for candidate in (essence(claimed), _recognize(data)[0]):
        if _MEDIA_TYPE.fullmatch(candidate) and any(fnmatchcase(candidate, essence(each)) for each in choices):
            return candidate
    return next((each for each in choices if "*" not in each), _UNKNOWN)


def file_name(stem: str, data: bytes, media_type: str, claimed: str) -> str:
    """The `name` of the caller's data: URL, or else `stem` with an extension that fits."""
    if given := re.search(r";(?:file)?name=([^;]+)", claimed):
        return re.split(r"[/\\]", unquote(given[1]))[-1].lstrip(".") or stem
    recognized, extension = _recognize(data)
    if essence(media_type) not in (recognized, _UNKNOWN):
        extension = mimetypes.guess_extension(essence(media_type)) or extension
    return stem + extension


class Part(NamedTuple):
    name: str
    data: bytes
    media_type: str | None = None
    filename: str | None = None

    def head(self) -> bytes:
        text = f'Content-Disposition: form-data; name="{self.name.translate(_QUOTED)}"'
        if self.filename:
            text += f'; filename="{self.filename.translate(_QUOTED)}"'
        if self.media_type:
            text += f"\r\nContent-Type: {self.media_type}"
        return text.encode()


def encode_multipart(media_type: str, fields: Mapping[str, Field], value: Json) -> tuple[str, bytes]:
    if not isinstance(value, dict):
        raise ValueError("a multipart body is given as an object, with a property for each part")
    boundary = secrets.token_hex(16)
    delimiter = b"--" + boundary.encode()
    chunks: list[bytes] = []
    for name, item in value.items():
        for part in _parts(fields.get(name) or Field(name), item):
            chunks += (delimiter, b"\r\n", part.head(), b"\r\n\r\n", part.data, b"\r\n")
    return f"{_BOUNDARY.sub('', media_type)}; boundary={boundary}", b"".join([*chunks, delimiter, b"--\r\n"])


def _parts(field: Field, value: Json) -> list[Part]:
    if value is None:
        return []
    items = [item for item in value if item is not None] if isinstance(value, list) else [value]
    if field.file:
        numbers = [f"-{index + 1}" for index in range(len(items))] if len(items) > 1 else [""]
        return [_file(field, item, number) for item, number in zip(items, numbers, strict=False)]
    if field.style and isinstance(value, list | dict):
        return [Part(name, text.encode()) for name, text in _styled(field, value)]
    if field.media_type and is_json(field.media_type):
        return [_document(field, value)]
    return [_document(field, item) for item in items]


def _file(field: Field, value: Json, number: str) -> Part:
    data, claimed = decode_file(value)
    media_type = file_type(data, field.media_type or ("*/*" if claimed else "application/octet-stream"), claimed)
    stem = re.sub(r"[^\w-]+", "_", field.name, flags=re.ASCII).strip("_") or "file"
    return Part(field.name, data, media_type, file_name(stem + number, data, media_type, claimed))


def _styled(field: Field, value: Json) -> Iterator[tuple[str, str]]:
    if field.style == "deepObject":
        yield from bracketed(field.name, value)
    elif field.explode:
        yield from spread(value if isinstance(value, dict) else {field.name: value})
    elif texts := flattened(value):
        yield field.name, DELIMITERS.get(field.style or "", ",").join(texts)


def field_document(field: Field, value: Json, media_type: str) -> str:
    """The value of a form's field, or of a part, in its own media type."""
    return XmlWriter(field.layout, {}).write(value) if field.layout else as_document(value, media_type)


def _document(field: Field, value: Json) -> Part:
    declared = (field.media_type or "").partition(",")[0].strip()
    if declared and "*" not in declared:
        return Part(field.name, in_charset(field_document(field, value, declared), declared), declared)
    return Part(field.name, as_text(value).encode(), "application/json" if isinstance(value, list | dict) else None)
