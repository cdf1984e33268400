"""Where the next page is, in terms of a tool's own arguments."""

import re
from urllib.parse import parse_qs, urlsplit

import msgspec
from msgspec import Raw, Struct

from ..declarations import Json, JsonObject, Operation, Paginate, QueryParam
from ..upstream.messages import Reply
from .documents import Document, encode, items_of, leading_fields, opener
from .media import Payload
from .replies import Page
from .status import absolute

_LINK = re.compile(r'<([^<>]*)>((?:[^<"]|"[^"]*")*+)')
_RELATION = re.compile(r';\s*rel\s*=\s*(?:"([^"]*)"|([^\s;,]+))', re.IGNORECASE)
_PAGE_RELATIONS = frozenset({"first", "next", "prev", "previous", "last"})
_NEXT = msgspec.json.Decoder(str | int | bool)
_INTEGER = re.compile(r"-?[0-9]{1,100}")
_TOTAL_ITEMS = re.compile(r"(x-)?total([_-]?(count|results|items|elements))?", re.IGNORECASE)
_TOTAL_PAGES = re.compile(r"(x-)?total[_-]?pages", re.IGNORECASE)
_COUNT_HEADERS = ("x-total", "x-total-count", "x-total-pages")
_HAS_MORE = ("has_more", "hasMore")


class Onward(Struct, frozen=True):
    """The way to the next page."""

    changes: JsonObject
    """The arguments that differ from this page's."""
    url: str | None = None
    foreign: tuple[str, ...] = ()
    """What `url` sets that no argument does."""
    certain: bool = True

    def advice(self) -> str:
        opening = "There are more results." if self.certain else "There may be more results."
        if not self.changes:
            return f"{opening} No argument of this tool leads to the next page, which is at {self.url}"
        advice = f"{opening} For the next page, repeat the call with {encode(self.changes).decode()}."
        if self.foreign:
            advice += f" The API's link also sets {', '.join(self.foreign)}, which this tool does not take."
        return advice


class Listing(Struct, frozen=True):
    """The items of a page, and where they are in it."""

    fields: tuple[str, ...]
    items: list[Raw]


def listing_of(paginate: Paginate, payload: Payload | None) -> Listing | None:
    if not isinstance(payload, Document):
        return None
    if paginate.items:
        fields = leading_fields(paginate.items)[0]
        array = payload.at(fields)
    else:
        arrays: dict[tuple[str, ...], Raw] = {
            (key,): member for key, member in payload.members.items() if opener(member) == b"["
        }
        fields = max(arrays, key=lambda each: len(arrays[each]), default=())
        array = arrays.get(fields, payload.data)
    return Listing(fields, items_of(array)) if opener(array) == b"[" else None


def cursor_fields(paginate: Paginate | None) -> tuple[str, ...]:
    """Empty unless `next` is a plain path."""
    fields, rest = leading_fields(paginate.next) if paginate and paginate.next else ((), "")
    return () if rest else fields


def onward_from(operation: Operation, page: Page) -> Onward | None:
    paginate = operation.paginate
    links = _links(page.reply)
    if paginate and isinstance(page.payload, Document):
        document = page.payload
        counts = paginate.kind in ("page", "offset")
        # With nothing else to go by, a numbered page is taken to have a next one.
        value = (
            _next_value(paginate, document) if paginate.next else counts and links.keys().isdisjoint(_PAGE_RELATIONS)
        )
        if not isinstance(value, bool):
            return None if _says_last(document) else _by_value(operation, paginate, page, value)
        if value and counts:
            return None if _says_last(document) else _by_counting(operation, paginate, page)
    return _by_link(operation, page, links["next"]) if "next" in links else None


def _links(reply: Reply) -> dict[str, str]:
    """The target of each relation in the Link header (RFC 8288)."""
    links: dict[str, str] = {}
    for url, parameters in _LINK.findall(reply.headers.get("link", "")):
        if relation := _RELATION.search(parameters):
            links |= dict.fromkeys((relation[1] or relation[2] or "").lower().split(), url)
    return links


def _next_value(paginate: Paginate, document: Document) -> str | int | bool:
    """A cursor, a number or a link; or else whether there is a next page."""
    if fields := cursor_fields(paginate):
        found = document.at(fields)
    else:
        from .expressions import ExpressionError, search

        try:
            found = search(paginate.next or "", document.data)
        except ExpressionError:
            return False
    try:
        value: str | int | bool = _NEXT.decode(found)
    except msgspec.ValidationError:
        return False
    return value != "" and value


def _by_value(operation: Operation, paginate: Paginate, page: Page, value: str | int) -> Onward | None:
    if paginate.kind == "link" or not paginate.argument:
        return _by_link(operation, page, str(value))
    link = _by_link(operation, page, value) if isinstance(value, str) and "?" in value else None
    if link and paginate.argument in link.changes:
        return link
    value = _typed(operation, paginate.argument, value)
    return None if value == page.arguments.get(paginate.argument) else Onward({paginate.argument: value})


def _says_last(document: Document) -> bool:
    return Raw(b"false") in map(document.members.get, _HAS_MORE)


def _by_counting(operation: Operation, paginate: Paginate, page: Page) -> Onward | None:
    listing = listing_of(paginate, page.payload)
    if not (paginate.argument and listing and listing.items):
        return None
    schema = _schema(operation, paginate.argument)
    by_offset = paginate.kind == "offset"
    first = 0 if by_offset or schema.get("minimum") == 0 else 1
    given = page.arguments.get(paginate.argument)
    try:
        current = int(schema.get("default", first) if given is None else given)
    except (TypeError, ValueError):
        return None
    count = len(listing.items)
    if _stated(page, _TOTAL_ITEMS) == (current + count if by_offset else count):
        return None
    if not by_offset and _stated(page, _TOTAL_PAGES) == current - first + 1:
        return None
    following = _typed(operation, paginate.argument, current + (count if by_offset else 1))
    return Onward({paginate.argument: following}, certain=bool(paginate.next))


def _stated(page: Page, names: re.Pattern[str]) -> int | None:
    """The count that a header or a top-level member gives under one of `names`."""
    members = page.payload.members if isinstance(page.payload, Document) else {}
    counts = [bytes(members[key]).decode() for key in filter(names.fullmatch, members)]
    counts += filter(None, map(page.reply.headers.get, filter(names.fullmatch, _COUNT_HEADERS)))
    return next((int(each) for each in counts if _INTEGER.fullmatch(each)), None)


def _by_link(operation: Operation, page: Page, reference: str) -> Onward | None:
    url = absolute(page.reply, reference)
    try:
        query = urlsplit(url).query
    except ValueError:
        return None
    keys = {each.name: each.key for each in operation.parameters if isinstance(each, QueryParam)}
    sent = parse_qs(page.request.query)
    changes, foreign = {}, []
    for name, values in parse_qs(query).items():
        if values == sent.get(name):
            continue
        if name in keys and keys[name] not in operation.fixed and len(values) == 1:
            changes[keys[name]] = _typed(operation, keys[name], values[0])
        else:
            foreign.append(name)
    return Onward(changes, url, tuple(foreign))


def _schema(operation: Operation, argument: str) -> JsonObject:
    schema = operation.input.get("properties", {}).get(argument)
    return schema if isinstance(schema, dict) else {}


def _typed(operation: Operation, argument: str, value: str | int) -> Json:
    """`value` as the type that the tool takes for `argument`."""
    declared = _schema(operation, argument).get("type", ())
    types = {declared} if isinstance(declared, str) else set(declared)
    if "string" in types:
        return str(value)
    if types & {"integer", "number"} and _INTEGER.fullmatch(str(value)):
        return int(value)
    if "boolean" in types and value in ("true", "false"):
        return value == "true"
    return [value] if "array" in types else value
