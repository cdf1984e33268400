"""Finds the list in a reply, and what the members and headers around it say about paging."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import TypeAlias

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from ..declarations import Json, Operation
from ..offload import compute, leave_loop
from ..results.payload import LARGE, Document, Payload, first_byte, items_of, leading_fields, members_of, size_of
from ..results.reply import Page
from ..upstream.messages import UpstreamRequest
from .page_arguments import PageArguments, integer, normalized

Fields: TypeAlias = tuple[str, ...]

MAX_VALUE = 8192
"""The longest link or cursor, in bytes."""
MAX_MEMBERS = 100
"""An object with more is a record or a map, and no envelope."""

# Names are normalized. Where a tuple has several, the first that the reply has counts.
ITEMS = ("items", "data", "results", "values", "value", "entries", "records", "content", "resources", "hits", "rows")
NOT_ITEMS = frozenset({"errors", "warnings", "links", "included", "sort", "schemas", "facets", "columns"})
METADATA = re.compile(r"(response)?meta(data)?|pag(e|es|ing|ination|einfo|eable)|links|cursors?|info|resultinfo")
NEXT_LINK = re.compile(r"(odata)?next(page|records)?(url|uri|link|href)?")
NEXT_CURSOR = re.compile(
    r"next(page)?(cursor|token|marker|offset|number|start|after)|(next)?continuationtoken|endcursor"
)
IDENTIFIERS = frozenset({"id", "uuid", "key", "slug", "name", "title"})
MORE = ("hasmore", "hasnext", "hasnextpage", "hasmorepages", "hasmoreitems", "moreresults", "istruncated", "more")
_LAST = ("islast", "islastpage", "lastpage", "last")
_TOTAL = (
    *("totalcount", "totalelements", "totalentries", "totalitems", "totalresults", "totalrecords", "totalrows"),
    *("totalhits", "odatacount", "numbermatched", "numfound", "nbhits"),
)
_PAGES = ("totalpages", "pagecount", "numpages", "nbpages", "pages")
_PAGE = ("currentpage", "page", "pagenumber", "pageindex", "pageno", "pagenum", "number")
_SIZE = ("perpage", "pagesize", "itemsperpage", "limit", "maxresults", "pagelen", "size")
_OFFSET = ("offset", "startat", "startindex", "skip", "start")
_OTHER_PAGES = frozenset({"first", "prev", "previous", "last"})
_NEVER_CURSORS = frozenset({"kind", "etag", "object", "apiversion", "resourceversion", "url", "self", "selflink"})
_ABOUT_THE_LIST = _NEVER_CURSORS | {*_TOTAL, "totalsize", "resultsizeestimate"}

_LINK = re.compile(r'<([^<>]*)>((?:[^<"]|"[^"]*")*+)')
_RELATION = re.compile(r';\s*rel\s*=\s*(?:"([^"]*)"|([^\s;,]+))', re.IGNORECASE)
_URL = re.compile(r"https?://|/|[^\s?]*\?[^\s=]+=")
_PAGING_URL = re.compile(r"[?&][^=&]*(page|offset|skip|cursor|token|after|start|marker|since|continu)|/page", re.I)
_HEADER = re.compile(r"(?:x-(?:wp-|pagination-)?|pagination-)(.+)|(total-count|next-.+)")
_LIKE_A_TOKEN = re.compile(r"(?!prev|.*sync).*(token|next|page|cursor|marker|continu)")
_CONTENT_RANGE = re.compile(r"(?!bytes)(?:\w+ )?[0-9]+-[0-9]+/([0-9]+)")
_EMPTY = re.compile(rb"\[\s*\]")


@lru_cache(1024)
def tells_of_next(name: str) -> bool:
    return bool(name in (*MORE, "islast") or "next" in name or METADATA.fullmatch(name) or NEXT_CURSOR.fullmatch(name))


def _cursor_in(json: bytes | Raw) -> str | int | None:
    with suppress(ValueError):
        cursor: str | int = msgspec.json.decode(json, type=str | int)
        return cursor
    return None


async def read_envelope(
    operation: Operation, arguments: PageArguments, page: Page, fields: Fields | None
) -> "Envelope":
    """Read what a reply says about paging, in a worker process if the reply is large."""
    if page.payload is None or size_of(page.payload) <= LARGE:
        return await compute(Envelope, operation, arguments, page, fields)
    bare = Page(page.arguments, UpstreamRequest("", ""), replace(page.reply, body=b""), page.payload)
    return await compute(_read_large, operation, arguments, bare, fields)


def _read_large(operation: Operation, arguments: PageArguments, page: Page, fields: Fields | None) -> "Envelope":
    leave_loop()
    envelope = Envelope(operation, arguments, page, fields)
    # What takes a scan of the list is cached here, and not later on the event loop.
    _ = envelope.count, envelope.digest, envelope.outer_ids
    envelope.items = b""
    if not (operation.paginate and operation.paginate.max_pages > 1):
        envelope.arrays = {}
    return envelope


class Envelope:
    """What one reply says about paging. `fields` is where an earlier page of the same call had its list."""

    def __init__(self, operation: Operation, arguments: PageArguments, page: Page, fields: Fields | None) -> None:
        self.fields: Fields | None = None
        """Where the list is."""
        self.items: bytes | Raw = b"[]"
        self.arrays: dict[Fields, bytes | Raw] = {}
        """The list, and the arrays beside it that could be one."""
        self.ambiguous = False
        """Another array could be the list, so that its length proves nothing."""
        self.link: str | None = None
        self.cursor: tuple[str, str | int] | None = None
        """The name and value of the next cursor, page number or offset."""
        self.next_fields: Fields = ()
        """Where the link or the cursor is."""
        self.more: bool | None = None
        self.no_next_link = False
        """The reply has a place for a link to the next page, and leaves it empty."""
        self.no_next_cursor = False
        self.values: dict[str, Json] = {}
        """The scalars around the list."""
        self._places: dict[str, Fields] = {}
        self._operation, self._arguments = operation, arguments
        self._is_json = isinstance(page.payload, Document)
        self.only_metadata = False
        """The reply has nothing but what surrounds a list, as some APIs leave out an empty one."""
        self._declared = self._named_list = self._record = self._header_link = False
        if isinstance(page.payload, Document):
            self._read_body(page.payload, fields)
        self._read_headers(page.reply.headers)
        self._read_next(page)
        self.empty = bool(_EMPTY.match(memoryview(self.items)))

    @cached_property
    def count(self) -> int:
        return len(items_of(self.items))

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(map(memoryview, self.arrays.values()))).hexdigest()[:16]

    @cached_property
    def outer_ids(self) -> list[str | int | None]:
        """The ids of the first item and the last."""
        items = items_of(self.items) or [Raw(b"null")]
        ids = (members_of(item).get("id", b"null") for item in (items[0], items[-1]))
        return [_cursor_in(each) if len(each) <= MAX_VALUE else None for each in ids]

    @property
    def failed(self) -> bool:
        return self.values.get("ok") is False or self.values.get("success") is False

    @cached_property
    def total(self) -> int | None:
        total = self.number(*_TOTAL, "total")
        # Elsewhere, `totalSize` is a number of bytes.
        if total is None and (self._arguments.takes_page_token or "done" in self.values):
            total = self.number("totalsize")
        if total is None and (count := self.number("count")) is not None:
            # It is as often the length of this page, or the size that was asked for.
            size = self._arguments.size
            is_total = {"next", "previous"} <= self.values.keys() or "__count" in self._places.get("count", ())
            if is_total or (count > self.count and not (size and size.name == "count")):
                total = count
        return total

    @property
    def counts_items(self) -> bool:
        """Whether the total has a name that leaves no doubt. A bare `total` may be a sum of money."""
        return self.number(*_TOTAL, *_PAGES) is not None

    @property
    def has_previous(self) -> bool:
        return any(map(self.values.get, ("prev", "previous", "prevpageurl"))) or (self.page or 0) > 1

    @property
    def pages(self) -> int | None:
        return self.number(*_PAGES)

    @property
    def page(self) -> int | None:
        return self.number(*_PAGE)

    @property
    def size(self) -> int | None:
        return self.number(*_SIZE) or None

    @property
    def offset(self) -> int | None:
        return self.number(*_OFFSET)

    @property
    def may_hide_cursor(self) -> bool:
        """Whether a cursor could be there under a name that is not known here."""
        texts = (name for name, value in self.values.items() if isinstance(value, str) and self._places.get(name))
        if self._arguments.takes_page_token:
            return not (self.fields or self.only_metadata) or any(map(_LIKE_A_TOKEN.match, texts))
        return not self.fields or not _NEVER_CURSORS.issuperset(texts)

    def number(self, *names: str) -> int | None:
        numbers = (integer(self.values[name]) for name in names if name in self.values)
        return next((each for each in numbers if each is not None and each >= 0), None)

    def is_page(self, continued: bool) -> bool:
        """Tell a page from a record whose data has an array, `next` or `total`. `continued`: a note led here."""
        arguments, link = self._arguments, self.link
        if self.failed:
            return False
        if self.fields is None:
            if not self._is_json:
                return bool(link and (_PAGING_URL.search(link) or self._operation.paginate))
            named = self.cursor and arguments.cursor and self.cursor[0] != "next" and not self._record
            bare = self.only_metadata and (continued or arguments.takes_page_token)
            return bool(named or bare or (self._operation.paginate and (link or self.cursor or self.total == 0)))
        if continued or self._declared or not self.fields:
            return True
        plain_next = self._header_link or "next" in map(normalized, self.next_fields)
        named = bool(
            (link and (_PAGING_URL.search(link) or not plain_next))
            or (self.cursor and (arguments.cursor or not plain_next))
            or (self.more is not None and not self.values.keys().isdisjoint((*MORE[:-1], "islast", "first")))
        )
        if self._record:
            return len(self.fields) == 1 and bool(named or (arguments.positions and self.counts_items))
        return bool(
            named
            or (link and self._named_list and (self._header_link or "?" in link))
            or arguments.positions
            or arguments.size
            or self._operation.paginate
            or self.number(*_TOTAL, "totalpages") is not None
            or (self.total is not None and (self.size or "previous" in self.values or self.offset is not None))
            or (self.no_next_link and not self.values.keys().isdisjoint(("previous", "prev", "perpage")))
        )

    def _read_body(self, document: Document, fields: Fields | None) -> None:
        paginate = self._operation.paginate
        known = fields is not None
        if not known and paginate and paginate.items:
            fields = leading_fields(paginate.items)[0]
        if fields is not None and first_byte(items := document.at(fields)) == b"[":
            self.fields, self.items, self._declared = fields, items, True
        elif first_byte(document.data) == b"[":
            self.fields, self.items = (None, b"[]") if known else ((), document.data)
        elif not known:
            self._find_list(document.members, ())
        if self.fields is None and first_byte(document.data) == b"{":
            self.only_metadata = _ABOUT_THE_LIST.issuperset(map(normalized, document.members))
        path = self.fields or fields or ("",)
        containers = [document.members]
        for field in path[:-1]:
            containers.append(members_of(containers[-1].get(field, b"null")))
        if self.fields is not None:
            beside = containers[-1] if len(containers[-1]) <= MAX_MEMBERS else {}
            keys = [key for key in beside if first_byte(beside[key]) == b"[" and normalized(key) not in NOT_ITEMS]
            self.arrays = {(*path[:-1], key): beside[key] for key in keys}
            self.arrays[self.fields] = self.items
        for depth, members in reversed(list(enumerate(containers))):
            if len(members) <= MAX_MEMBERS:
                self._record |= not IDENTIFIERS.isdisjoint(map(normalized, members))
                self._collect(members, path[:depth], "")

    def _find_list(self, members: dict[str, Raw], path: Fields) -> None:
        if len(members) > MAX_MEMBERS:
            return
        names = {key: name for key in members if (name := normalized(key)) not in NOT_ITEMS}
        arrays = [key for key in names if first_byte(members[key]) == b"["]
        objects = [key for key in names if first_byte(members[key]) == b"{" and not METADATA.fullmatch(names[key])]
        usual = (normalized(self._operation.path.rstrip("/").rpartition("/")[2]), *ITEMS)
        named = [key for name in usual for key in arrays if names[key] == name]
        largest = max(named[:1] or arrays + objects, key=lambda key: len(members[key]), default=None)
        if largest in objects and len(path) < 2:
            self._find_list(members_of(members[largest or ""]), (*path, largest or ""))
        if arrays and self.fields is None:
            key = max(named[:1] or arrays, key=lambda key: len(members[key]))
            self.fields, self.items = (*path, key), members[key]
            self._named_list = bool(named)
            self.ambiguous = not named and sum(len(members[each]) > 2 for each in arrays) > 1

    def _collect(self, members: dict[str, Raw], path: Fields, prefix: str) -> None:
        nested = []
        for key, member in members.items():
            name, kind = normalized(key), first_byte(member)
            if kind not in b"[{":
                name = "next" if prefix and name in ("href", "url", "uri", "link") else prefix + name
                if len(member) > MAX_VALUE:
                    self.more = True if NEXT_LINK.fullmatch(name) or NEXT_CURSOR.fullmatch(name) else self.more
                elif name not in self.values:
                    with suppress(ValueError):
                        self.values[name], self._places[name] = msgspec.json.decode(member), (*path, key)
            elif len(member) <= 8 * MAX_VALUE and len(path) < 4 and (*path, key) != self.fields:
                nested.append((key, name, member))
        for key, name, member in nested:
            if name == "links" and first_byte(member) == b"[":
                with suppress(ValueError, RecursionError):
                    links = [each for each in msgspec.json.decode(member) if isinstance(each, dict)]
                    self._add_links({str(each.get("rel")): each.get("href") or each.get("url") for each in links})
            elif NEXT_LINK.fullmatch(name) or METADATA.fullmatch(name):
                inner = members_of(member)
                if name == "links" and "next" not in inner and not _OTHER_PAGES.isdisjoint(inner):
                    self.no_next_link = True
                if len(inner) <= MAX_MEMBERS:
                    self._collect(inner, (*path, key), "next" if NEXT_LINK.fullmatch(name) else "")

    def _read_headers(self, headers: Mapping[str, str]) -> None:
        links: dict[str, Json] = {}
        for header in headers:
            if match := _HEADER.fullmatch(header.lower()):
                value = headers.get(header, "")
                if len(value) <= MAX_VALUE:
                    name = normalized(match[1] or match[2])
                    self.values.setdefault(name, {"true": True, "false": False}.get(value, value))
        if match := _CONTENT_RANGE.fullmatch(headers.get("content-range", "")):
            self.values.setdefault("totalcount", match[1])
        for url, parameters in _LINK.findall(headers.get("link", "")[: 8 * MAX_VALUE]):
            if relation := _RELATION.search(parameters):
                links |= dict.fromkeys((relation[1] or relation[2] or "").lower().split(), url)
        if links:
            self._add_links(links)

    def _add_links(self, links: dict[str, Json]) -> None:
        """Take the target of each link relation (RFC 8288)."""
        self.values.setdefault("prev", links.get("prev") or links.get("previous"))
        if isinstance(target := links.get("next"), str):
            self.link, self._header_link = target, True
        elif not _OTHER_PAGES.isdisjoint(links):
            self.no_next_link = True

    def _read_next(self, page: Page) -> None:
        flags = [self.values.get(name) for name in MORE]
        flags += [not value for name in _LAST if isinstance(value := self.values.get(name), bool)]
        self.more = next((each for each in flags if isinstance(each, bool)), self.more)
        if self._read_declared_next(page.payload):
            return
        arguments = self._arguments
        for name, value in self.values.items():
            if NEXT_CURSOR.fullmatch(name) or NEXT_LINK.fullmatch(name):
                self._take(name, value, self._places.get(name, ()))
        if not self.cursor and self.values.get("continue") and self._places.get("continue", ())[:1] == ("metadata",):
            self._take("continue", self.values["continue"], self._places["continue"])
        # A member that is named like the argument holds the next cursor, unless it only echoes this one.
        for each in (arguments.cursor, arguments.offset, arguments.after):
            if each and not (self.cursor or self.no_next_cursor) and (value := self.values.get(each.name)):
                opaque = isinstance(value, str) and integer(value) is None
                if (opaque or each is arguments.cursor) and str(value) != str(each.get(page.arguments)):
                    self._take(each.name, value, self._places.get(each.name, ()))

    def _read_declared_next(self, document: Payload | None) -> bool:
        """Apply `paginate.next`, and say whether that settles the matter."""
        paginate = self._operation.paginate
        if not (paginate and paginate.next and isinstance(document, Document)):
            return False
        fields, rest = leading_fields(paginate.next)
        if rest:
            from ..results.expressions import ExpressionError, search

            try:
                found: bytes | Raw = search(paginate.next, document.data)
            except ExpressionError:
                found = b"null"
        else:
            found = document.at(fields)
        try:
            value = msgspec.json.decode(found, type=str | int | bool | None)
        except ValueError:
            return False
        if isinstance(value, bool) or (rest and value in (None, "")):
            self.more = bool(value)
            return not value
        if value in (None, ""):
            self.no_next_cursor = True
            return False
        self.next_fields = () if rest else fields
        if len(found) > MAX_VALUE:
            self.more = True
        elif paginate.kind == "link":
            # The spec gives only the member's name, which may as well hold a cursor or a page number.
            if self._arguments.positions and not rest and NEXT_LINK.fullmatch(normalized(fields[-1])):
                return False
            self.link, self._header_link = str(value), False
        elif "?" in str(value) and _URL.match(str(value)):
            self.link = value
        else:
            self.link, self.cursor = None, ("", value)
        # A link may be taken as it stands, but the cursor beside it can spare the caller `mcp_page`.
        return not self.link

    def _take(self, name: str, value: Json, fields: Fields) -> None:
        names_link = bool(NEXT_LINK.fullmatch(name))
        if isinstance(value, bool):
            self.more = value if self.more is None and name != "next" else self.more
            return
        if value in (None, "", 0):
            # A bare `next` is a cursor where the tool takes one.
            if names_link and not (name in ("next", "nextpage") and self._arguments.cursor):
                self.no_next_link = True
            else:
                self.no_next_cursor = True
            return
        if isinstance(value, str) and _URL.match(value) and (names_link or "?" in value):
            # A cursor in base64 may start with a slash.
            takes_text = any("string" in each.types for each in self._arguments.positions)
            if takes_text and name in ("next", "nextpage") and value[0] == "/" and "?" not in value:
                self.cursor = self.cursor or (name, value)
            else:
                self.link = self.link or value
        elif isinstance(value, str | int) and not self.cursor:
            self.cursor = name, value
        self.next_fields = self.next_fields or fields
