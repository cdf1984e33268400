"""Encodes multipart bodies (RFC 7578), and chooses the media type and name of an uploaded file."""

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
    decode_file,
    deep_object_pairs,
    encode_charset,
    essence,
    explode_object,
    flatten,
    is_json,
    to_media_type,
    to_text,
)
from .xml_writer import XmlWriter

_OCTET_STREAM = "application/octet-stream"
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
_NAME_ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "%5C"})


class _Part(NamedTuple):
    """One part of a multipart body."""

    name: str
    data: bytes
    media_type: str | None = None
    filename: str | None = None

    def head(self) -> bytes:
        text = f'Content-Disposition: form-data; name="{self.name.translate(_NAME_ESCAPES)}"'
        if self.filename:
            text += f'; filename="{self.filename.translate(_NAME_ESCAPES)}"'
        if self.media_type:
            text += f"\r\nContent-Type: {self.media_type}"
        return text.encode()


def encode_multipart(media_type: str, fields: Mapping[str, Field], value: Json) -> tuple[str, bytes]:
    """Encode an object as a multipart body. Return the Content-Type, with its boundary, and the bytes."""
    if not isinstance(value, dict):
        raise ValueError("a multipart body is given as an object, with a property for each part")
    boundary = secrets.token_hex(16)
    delimiter = b"--" + boundary.encode()
    chunks: list[bytes] = []
    for name, item in value.items():
        for part in _field_parts(fields.get(name) or Field(name), item):
            chunks += (delimiter, b"\r\n", part.head(), b"\r\n\r\n", part.data, b"\r\n")
    return f"{_BOUNDARY.sub('', media_type)}; boundary={boundary}", b"".join([*chunks, delimiter, b"--\r\n"])


def _field_parts(field: Field, value: Json) -> list[_Part]:
    if value is None:
        return []
    items = [item for item in value if item is not None] if isinstance(value, list) else [value]
    if field.file:
        numbers = [f"-{index + 1}" for index in range(len(items))] if len(items) > 1 else [""]
        return [_file_part(field, item, number) for item, number in zip(items, numbers, strict=False)]
    if field.style and isinstance(value, list | dict):
        return [_Part(name, text.encode()) for name, text in _style_pairs(field, value)]
    if field.media_type and is_json(field.media_type):
        return [_value_part(field, value)]
    return [_value_part(field, item) for item in items]


def _file_part(field: Field, value: Json, number: str) -> _Part:
    data, hint = decode_file(value)
    media_type = choose_media_type(data, field.media_type or ("*/*" if hint else "application/octet-stream"), hint)
    stem = re.sub(r"[^\w-]+", "_", field.name, flags=re.ASCII).strip("_") or "file"
    return _Part(field.name, data, media_type, _choose_filename(stem + number, data, media_type, hint))


def _style_pairs(field: Field, value: Json) -> Iterator[tuple[str, str]]:
    if field.style == "deepObject":
        yield from deep_object_pairs(field.name, value)
    elif field.explode:
        yield from explode_object(value if isinstance(value, dict) else {field.name: value})
    elif texts := flatten(value):
        yield field.name, DELIMITERS.get(field.style or "", ",").join(texts)


def _value_part(field: Field, value: Json) -> _Part:
    declared = (field.media_type or "").partition(",")[0].strip()
    if declared and "*" not in declared:
        return _Part(field.name, encode_charset(serialize_field(field, value, declared), declared), declared)
    return _Part(field.name, to_text(value).encode(), "application/json" if isinstance(value, list | dict) else None)


def serialize_field(field: Field, value: Json, media_type: str) -> str:
    """Serialize the value of a form field or a part in its own media type."""
    return XmlWriter(field.layout, {}).write(value) if field.layout else to_media_type(value, media_type)


def choose_media_type(data: bytes, allowed: str, hint: str) -> str:
    """Choose a file's media type among `allowed`, the spec's list of types and ranges.

    `hint` is the type in the caller's data: URL, and may be empty. It is tried before the type sniffed from `data`.
    """
    choices = [each.strip() for each in allowed.split(",")]
    if len(choices) == 1 and "*" not in allowed:
        return allowed
    for candidate in (essence(hint), _sniff(data)[0]):
        if _MEDIA_TYPE.fullmatch(candidate) and any(fnmatchcase(candidate, essence(each)) for each in choices):
            return candidate
    return next((each for each in choices if "*" not in each), _OCTET_STREAM)


def _choose_filename(stem: str, data: bytes, media_type: str, hint: str) -> str:
    """Return the `name` in the caller's data: URL, or else `stem` with an extension that fits the file."""
    if given := re.search(r";(?:file)?name=([^;]+)", hint):
        return re.split(r"[/\\]", unquote(given[1]))[-1].lstrip(".") or stem
    sniffed, extension = _sniff(data)
    if essence(media_type) not in (sniffed, _OCTET_STREAM):
        extension = mimetypes.guess_extension(essence(media_type)) or extension
    return stem + extension


def _sniff(data: bytes) -> tuple[str, str]:
    """Detect a file's media type and extension from its first bytes."""
    found = ((kind, extension) for start, kind, extension in _SIGNATURES if re.match(start, data, re.DOTALL))
    return next(found, (_OCTET_STREAM, ".bin"))
