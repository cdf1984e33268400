"""Reads an operation from its document a second time, so that a fault in lowering shows in the generated tests.

Only what the OpenAPI specification spells out is read. Where a document needed a repair, the declaration stands.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, get_args

from msgspec.structs import replace

from ..loader.node import BrokenRef, Node
from ..model import OperationSource
from ..runtime.declarations import (
    DELETES,
    READ_METHODS,
    WRITES,
    Api,
    ApiKey,
    Basic,
    Bearer,
    Body,
    Confirm,
    CookieParam,
    Field,
    HeaderParam,
    JsonObject,
    Operation,
    Parameter,
    PathParam,
    QueryParam,
    Scheme,
    Style,
)

_PLAIN_PATH = re.compile(r"/(?:[\w.~/@,=+$-]|(?<!/):|\{[\w.-]+\})*", re.ASCII)
_PLAIN_URL = re.compile(r"https?://[a-z0-9.-]+(/[\w./-]*)?", re.ASCII)
_WORD = re.compile(r"[\w.-]+", re.ASCII).fullmatch
_KINDS: dict[str, type[Parameter]] = {each.location: each for each in (PathParam, QueryParam, HeaderParam, CookieParam)}
_QUERY_STYLES = ("form", "spaceDelimited", "pipeDelimited", "deepObject")
_STYLES = {"path": ("simple", "label", "matrix"), "header": ("simple",), "cookie": ("form", "cookie")}
_COLLECTIONS = {"csv": None, "ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited", "multi": "form"}


def as_documented(operation: Operation, origin: OperationSource, api: Api, *, reshaped: bool) -> Operation:
    """With `reshaped`, a manifest had its say on servers, credentials and confirmations, so those are not read."""
    with suppress(BrokenRef):
        declared = _parameters(origin)
        changes: dict[str, Any] = {"method": origin.method}
        if _PLAIN_PATH.fullmatch(origin.path):
            changes["path"] = origin.path
            taken = {(each.location, each.name) for each in operation.parameters}
            spare = [node for key, node in declared.items() if key not in taken and key[0] in _KINDS]
            version = str(origin.root["openapi"].value)
            changes["parameters"] = tuple(_parameter(each, declared, spare, version) for each in operation.parameters)
            if not reshaped and not spare:
                changes |= _security(origin, api)
        if operation.body:
            changes["body"] = _body(operation.body, origin, declared)
        if not reshaped:
            changes |= _caution(operation, origin.method) | _server(origin, api)
        return replace(operation, **changes)
    return operation


def scheme_as_documented(scheme: Scheme, root: Node) -> Scheme:
    for section in (root["components"]["securitySchemes"], root["securityDefinitions"]):
        match section[scheme.name].value:
            case {"type": "apiKey", "in": "header" | "query" | "cookie" as location, "name": str(name)} if _WORD(name):
                return ApiKey(scheme.name, location=location, parameter=name, prefix=getattr(scheme, "prefix", ""))
            case {"type": "basic"} | {"type": "http", "scheme": "basic"}:
                return Basic(scheme.name)
            case {"type": "oauth2" | "openIdConnect"} | {"type": "http", "scheme": "bearer"}:
                return Bearer(scheme.name)
    return scheme


def _parameters(origin: OperationSource) -> dict[tuple[str, str], JsonObject]:
    nodes = (node for owner in (origin.path_item, origin.operation) for node in owner["parameters"].elements())
    values = (node.follow().value for node in nodes)
    return {(str(each.get("in")), str(each.get("name"))): each for each in values if isinstance(each, dict)}


def _parameter(
    parameter: Parameter, declared: Mapping[tuple[str, str], JsonObject], spare: list[JsonObject], version: str
) -> Parameter:
    """`spare` holds the document's parameters that no declared one has both the name and the place of."""
    found = declared.get((parameter.location, parameter.name))
    if found is None and parameter.location != "path":
        found = next((each for each in spare if each.get("name") == parameter.key and each["in"] != "path"), None)
    if found is None or "content" in found or found["in"] not in _KINDS:
        return parameter
    if (style := _style(found, found["in"])) is None:
        return parameter
    # Before 3.2, allowReserved applies to the query alone.
    applies = found["in"] == "query" or version.startswith("3.2")
    reserved = bool((applies and found.get("allowReserved")) or found.get("x-ms-skip-url-encoding"))
    return _KINDS[found["in"]](
        str(found["name"]),
        parameter.key,
        style=style[0],
        explode=style[1],
        allow_reserved=reserved,
        inner_delimiters=parameter.inner_delimiters,
    )


def _style(declared: JsonObject, location: str) -> tuple[Style, bool] | None:
    """Style and explode, or None where they are not as the specification allows."""
    allowed = _STYLES.get(location, _QUERY_STYLES)
    style: Any = declared.get("style", allowed[0])
    explode = declared.get("explode", style in ("form", "cookie", "deepObject"))
    if declared.keys().isdisjoint(("style", "explode")) and (
        declared.get("type") == "array" or "collectionFormat" in declared
    ):
        collection = str(declared.get("collectionFormat", "csv"))
        if collection not in _COLLECTIONS or (collection == "multi" and style != "form"):
            return None
        style, explode = _COLLECTIONS[collection] or style, collection == "multi"
        allowed = get_args(Style)
    is_regular = (
        style in allowed and isinstance(explode, bool) and isinstance(declared.get("allowReserved", True), bool)
    )
    return (style, explode) if is_regular else None


def _body(body: Body, origin: OperationSource, declared: Mapping[tuple[str, str], JsonObject]) -> Body:
    media = origin.operation["requestBody"].follow()["content"][body.media_type].follow()
    form = {name: each for (place, name), each in declared.items() if place == "formData"}
    names = {*form, *_property_names(media["schema"], 0)}
    spare = names - {field.name for field in body.fields}
    encodings = media["encoding"].value if isinstance(media["encoding"].value, dict) else {}

    def documented(field: Field) -> Field:
        if field.name not in names and field.key in spare:
            field = replace(field, name=field.key)
        encoding = form.get(field.name) or encodings.get(field.name)
        is_styled = isinstance(encoding, dict) and (encoding.get("type") == "array" or "style" in encoding)
        if encoding and is_styled and not field.file and (style := _style(encoding, "formData")):
            return replace(field, style=style[0], explode=style[1])
        return field

    return replace(body, fields=tuple(map(documented, body.fields)))


def _property_names(schema: Node, depth: int) -> Iterator[str]:
    schema = schema.follow()
    if isinstance(properties := schema["properties"].value, dict):
        yield from properties
    if depth < 2:
        for member in schema["allOf"].elements():
            yield from _property_names(member, depth + 1)


def _security(origin: OperationSource, api: Api) -> dict[str, Any]:
    own = origin.operation["security"].value
    stated = origin.root["security"].value if own is None else own
    known = {scheme.name for scheme in api.schemes}
    if isinstance(stated, list) and all(isinstance(each, dict) and each.keys() <= known for each in stated):
        return {"security": tuple(map(tuple, stated))}
    return {}


def _caution(operation: Operation, method: str) -> dict[str, Any]:
    if method == "DELETE":
        return {"hints": DELETES, "confirm": Confirm()}
    return {"hints": WRITES} if operation.hints.read_only and method not in READ_METHODS else {}


def _server(origin: OperationSource, api: Api) -> dict[str, Any]:
    match origin.operation["servers"].value or origin.path_item["servers"].value:
        case [{"url": str(url)}, *_] if _PLAIN_URL.fullmatch(url) and url.rstrip("/") != api.base_url:
            return {"base_url": url.rstrip("/")}
    return {}
