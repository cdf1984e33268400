"""A request body: which arguments make it up, and its bytes in each media type."""

from collections.abc import Callable, Mapping, Sequence, Set
from functools import partial
from typing import TypeAlias

from ...declarations import (
    BinaryBody,
    Body,
    Field,
    FormBody,
    Json,
    JsonBody,
    JsonObject,
    MultipartBody,
    Schema,
    XmlBody,
)
from ...schemas.walk import layers
from .multipart import encode_multipart, field_document, file_type
from .styles import (
    ParameterSerializer,
    as_json,
    as_text,
    decode_file,
    essence,
    in_charset,
    percent,
    unsendable_argument,
    with_integers,
)
from .xml_writer import XmlWriter

Encoded: TypeAlias = tuple[str, bytes]
"""A Content-Type and the bytes."""

_SEQUENCE_PREFIXES = {
    "application/jsonl": b"",
    "application/jsonlines": b"",
    "application/x-jsonlines": b"",
    "application/ndjson": b"",
    "application/x-ndjson": b"",
    "application/json-seq": b"\x1e",
    "application/geo+json-seq": b"\x1e",
}


def as_typed(value: Json, schemas: Sequence[Json], definitions: Mapping[str, Schema]) -> Json:
    """`schemas` are all that the value may be meant to fit."""
    return _typed(value, layers(schemas, definitions), definitions)


def _typed(value: Json, fitted: list[Schema], definitions: Mapping[str, Schema]) -> Json:
    if not fitted:
        return value
    if isinstance(value, dict):
        return {
            key: as_typed(item, [_property(each, key) for each in fitted], definitions)
            if isinstance(item, float | list | dict)
            else item
            for key, item in value.items()
        }
    if isinstance(value, list):
        schemas = [member for each in fitted for member in (each.get("items"), *each.get("prefixItems", ()))]
        inner = layers(schemas, definitions)
        return [_typed(item, inner, definitions) for item in value]
    if isinstance(value, float) and value.is_integer() and _names("integer", fitted) and not _names("number", fitted):
        return with_integers(value)
    return value


def _property(schema: Schema, key: str) -> Json:
    return schema.get("properties", {}).get(key, schema.get("additionalProperties"))


def _names(kind: str, fitted: list[Schema]) -> bool:
    return any(kind in each.get("type", ()) for each in fitted)


class BodyBuilder:
    """`parameters` are the arguments that go elsewhere in the request, and `schema` is that of all arguments."""

    def __init__(self, body: Body, parameters: Set[str], schema: Schema, definitions: Mapping[str, Schema]) -> None:
        self._body = body
        self._names = {field.key: field.name for field in body.fields}
        self._parameters = parameters
        self._encode = _encoder(body, _own_schema(body, schema), definitions)
        self._takes_null = isinstance(body, JsonBody)

    def build(self, arguments: JsonObject) -> Encoded | None:
        whole = self._body.whole
        if whole is None:
            value: Json = self._properties(arguments)
            if not value and not self._body.required:
                return None
        else:
            value = arguments.get(whole)
            if value is None and not (self._takes_null and whole in arguments):
                return None
        try:
            return self._encode(value)
        except ValueError as error:
            raise unsendable_argument(whole or self._culprit(arguments), error) from None

    def _properties(self, arguments: JsonObject) -> JsonObject:
        names = self._names
        declared = {names[key]: value for key, value in arguments.items() if key in names}
        if not self._body.open:
            return declared
        others = {key: value for key, value in arguments.items() if key not in names and key not in self._parameters}
        return others | declared

    def _culprit(self, arguments: JsonObject) -> str:
        for key, value in arguments.items():
            try:
                self._encode(self._properties({key: value}))
            except ValueError:
                return key
        return "body"


def _own_schema(body: Body, arguments: Schema) -> Json:
    properties = arguments.get("properties", {})
    if body.whole:
        return properties.get(body.whole)
    return arguments | {"properties": {field.name: properties.get(field.key) for field in body.fields}}


def _encoder(body: Body, schema: Json, definitions: Mapping[str, Schema]) -> Callable[[Json], Encoded]:
    fields = {field.name: field for field in body.fields}
    match body:
        case JsonBody() if essence(body.media_type) in _SEQUENCE_PREFIXES:
            items = [each.get("items") for each in layers([schema], definitions)]
            return partial(_sequence, body.media_type, partial(as_typed, schemas=items, definitions=definitions))
        case JsonBody():
            retype = partial(as_typed, schemas=[schema], definitions=definitions)
            return lambda value: (body.media_type, as_json(value, retype))
        case FormBody():
            return lambda value: (body.media_type, encode_form(value, fields).encode())
        case MultipartBody():
            return partial(encode_multipart, body.media_type, fields)
        case XmlBody():
            writer = XmlWriter(body.layout, definitions)
            return lambda value: _text(body.media_type, writer.write(value))
        case BinaryBody():
            return partial(_binary, body.media_type)
        case _:
            return partial(_text, body.media_type)


def _sequence(media_type: str, retype: Callable[[Json], Json], value: Json) -> Encoded:
    if isinstance(value, str):
        return media_type, value.encode()
    prefix = _SEQUENCE_PREFIXES[essence(media_type)]
    return media_type, b"".join(prefix + as_json(item, retype) + b"\n" for item in _listed(value))


def _text(media_type: str, value: Json) -> Encoded:
    text = as_text(value)
    media_type = "text/plain" if "*" in media_type else media_type
    if media_type.startswith("text/") and "charset" not in media_type.lower() and not text.isascii():
        # Without it, servlet containers read text as Latin-1.
        media_type += "; charset=utf-8"
    return media_type, in_charset(text, media_type)


def _binary(media_type: str, value: Json) -> Encoded:
    data, claimed = decode_file(value)
    return file_type(data, media_type, claimed), data


def encode_form(value: Json, fields: Mapping[str, Field]) -> str:
    if isinstance(value, str):
        return value
    if not isinstance(value, dict):
        raise ValueError("a form is given as an object")
    pairs = (
        _form_field(fields.get(name) or Field(name), item, fields.keys())
        for name, item in value.items()
        if item is not None
    )
    return "&".join(filter(None, pairs))


def _form_field(field: Field, value: Json, taken: Set[str]) -> str | None:
    if field.style:
        return ParameterSerializer(field.name, "query", field.style, field.explode, field.allow_reserved, taken).expand(
            value
        )
    if field.media_type:
        return f"{percent(field.name)}={percent(field_document(field, value, field.media_type))}"
    return "&".join(f"{percent(field.name)}={percent(as_text(item))}" for item in _listed(value) if item is not None)


def _listed(value: Json) -> list[Json]:
    return value if isinstance(value, list) else [value]
