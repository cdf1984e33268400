"""Builds a request body from a call's arguments, and encodes it in its media type."""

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
from .multipart import choose_media_type, encode_multipart, serialize_field
from .styles import (
    ParameterSerializer,
    argument_error,
    decode_file,
    encode_charset,
    essence,
    floats_to_ints,
    percent_encode,
    to_json,
    to_text,
)
from .xml_writer import XmlWriter

_Encoded: TypeAlias = tuple[str, bytes]
"""A Content-Type and the encoded body."""

_SEQUENCE_PREFIXES = {
    "application/jsonl": b"",
    "application/jsonlines": b"",
    "application/x-jsonlines": b"",
    "application/ndjson": b"",
    "application/x-ndjson": b"",
    "application/json-seq": b"\x1e",
    "application/geo+json-seq": b"\x1e",
}


class BodyBuilder:
    """A builder of one operation's request bodies.

    `parameters` names the arguments that go elsewhere in the request, and `schema` is the schema of all arguments.
    """

    def __init__(self, body: Body, parameters: Set[str], schema: Schema, definitions: Mapping[str, Schema]) -> None:
        self._body = body
        self._names = {field.key: field.name for field in body.fields}
        self._parameters = parameters
        self._encode = _create_encoder(body, _body_schema(body, schema), definitions)
        self._nullable = isinstance(body, JsonBody)

    def build(self, arguments: JsonObject) -> _Encoded | None:
        """Encode the body, or return None if the call has none. Raises ToolError for an invalid argument."""
        whole = self._body.whole
        if whole is None:
            value: Json = self._properties(arguments)
            if not value and not self._body.required:
                return None
        else:
            value = arguments.get(whole)
            if value is None and not (self._nullable and whole in arguments):
                return None
        try:
            return self._encode(value)
        except ValueError as error:
            raise argument_error(whole or self._find_invalid_argument(arguments), error) from None

    def _properties(self, arguments: JsonObject) -> JsonObject:
        names = self._names
        declared = {names[key]: value for key, value in arguments.items() if key in names}
        if not self._body.open:
            return declared
        others = {key: value for key, value in arguments.items() if key not in names and key not in self._parameters}
        return others | declared

    def _find_invalid_argument(self, arguments: JsonObject) -> str:
        for key, value in arguments.items():
            try:
                self._encode(self._properties({key: value}))
            except ValueError:
                return key
        return "body"


def _body_schema(body: Body, arguments: Schema) -> Json:
    properties = arguments.get("properties", {})
    if body.whole:
        return properties.get(body.whole)
    return arguments | {"properties": {field.name: properties.get(field.key) for field in body.fields}}


def _create_encoder(body: Body, schema: Json, definitions: Mapping[str, Schema]) -> Callable[[Json], _Encoded]:
    fields = {field.name: field for field in body.fields}
    match body:
        case JsonBody() if essence(body.media_type) in _SEQUENCE_PREFIXES:
            items = [each.get("items") for each in layers([schema], definitions)]
            return partial(
                _encode_sequence, body.media_type, partial(coerce_integers, schemas=items, definitions=definitions)
            )
        case JsonBody():
            coerce = partial(coerce_integers, schemas=[schema], definitions=definitions)
            return lambda value: (body.media_type, to_json(value, coerce))
        case FormBody():
            return lambda value: (body.media_type, encode_form(value, fields).encode())
        case MultipartBody():
            return partial(encode_multipart, body.media_type, fields)
        case XmlBody():
            writer = XmlWriter(body.layout, definitions)
            return lambda value: _encode_text(body.media_type, writer.write(value))
        case BinaryBody():
            return partial(_encode_binary, body.media_type)
        case _:
            return partial(_encode_text, body.media_type)


def _encode_sequence(media_type: str, coerce: Callable[[Json], Json], value: Json) -> _Encoded:
    if isinstance(value, str):
        return media_type, value.encode()
    prefix = _SEQUENCE_PREFIXES[essence(media_type)]
    return media_type, b"".join(prefix + to_json(item, coerce) + b"\n" for item in _as_list(value))


def _encode_text(media_type: str, value: Json) -> _Encoded:
    text = to_text(value)
    media_type = "text/plain" if "*" in media_type else media_type
    if media_type.startswith("text/") and "charset" not in media_type.lower() and not text.isascii():
        # Without it, servlet containers read text as Latin-1.
        media_type += "; charset=utf-8"
    return media_type, encode_charset(text, media_type)


def _encode_binary(media_type: str, value: Json) -> _Encoded:
    data, hint = decode_file(value)
    return choose_media_type(data, media_type, hint), data


def encode_form(value: Json, fields: Mapping[str, Field]) -> str:
    """Encode an object as application/x-www-form-urlencoded. A string is taken as already encoded."""
    if isinstance(value, str):
        return value
    if not isinstance(value, dict):
        raise ValueError("a form is given as an object")
    pairs = (
        _encode_form_field(fields.get(name) or Field(name), item, fields.keys())
        for name, item in value.items()
        if item is not None
    )
    return "&".join(filter(None, pairs))


def _encode_form_field(field: Field, value: Json, other_names: Set[str]) -> str | None:
    if field.style:
        return ParameterSerializer(
            field.name, "query", field.style, field.explode, field.allow_reserved, other_names
        ).expand(value)
    if field.media_type:
        return f"{percent_encode(field.name)}={percent_encode(serialize_field(field, value, field.media_type))}"
    return "&".join(
        f"{percent_encode(field.name)}={percent_encode(to_text(item))}" for item in _as_list(value) if item is not None
    )


def coerce_integers(value: Json, schemas: Sequence[Json], definitions: Mapping[str, Schema]) -> Json:
    """Convert whole floats in a value to integers, wherever `schemas` allow "integer" but not "number"."""
    return _coerce(value, layers(schemas, definitions), definitions)


def _coerce(value: Json, applicable: list[Schema], definitions: Mapping[str, Schema]) -> Json:
    if not applicable:
        return value
    if isinstance(value, dict):
        return {
            key: coerce_integers(item, [_property_schema(each, key) for each in applicable], definitions)
            if isinstance(item, float | list | dict)
            else item
            for key, item in value.items()
        }
    if isinstance(value, list):
        schemas = [member for each in applicable for member in (each.get("items"), *each.get("prefixItems", ()))]
        inner = layers(schemas, definitions)
        return [_coerce(item, inner, definitions) for item in value]
    if (
        isinstance(value, float)
        and value.is_integer()
        and _has_type("integer", applicable)
        and not _has_type("number", applicable)
    ):
        return floats_to_ints(value)
    return value


def _property_schema(schema: Schema, key: str) -> Json:
    return schema.get("properties", {}).get(key, schema.get("additionalProperties"))


def _has_type(kind: str, applicable: list[Schema]) -> bool:
    return any(kind in each.get("type", ()) for each in applicable)


def _as_list(value: Json) -> list[Json]:
    return value if isinstance(value, list) else [value]
