"""Fetches the pages of a call, merges them, and writes the note that leads to the next."""

from collections import OrderedDict

import msgspec
from msgspec import Raw, Struct

from ..caller import Caller
from ..declarations import Json, JsonObject, Operation
from ..errors import ToolError
from ..json_codec import decode, encode
from ..offload import compute, leave_loop
from ..results.formatting import apply_pick
from ..results.payload import LARGE, Document, Payload, members_of, size_of
from ..results.reply import MergedPages, Page, UpstreamError, read_page
from ..settings import Settings
from ..store.base import StoreError
from ..store.vault import Vault, compute_digest, digest
from ..upstream.messages import Reply
from ..upstream.sender import Send, Upstreams
from .envelope import MAX_MEMBERS, METADATA, Envelope, Fields, read_envelope, tells_of_next
from .next_page import Listing, NextPage, Position, request_for
from .page_arguments import PAGE, PageArguments, normalized, page_arguments

MAX_PAGES = 1000
"""The most that a handler or a resource gets from one call, unless `max_pages` is higher."""
MAX_TOKEN = 1 << 16
MAX_POSITIONS = 4096

_FULL = "no more fit in a result"
_REPEATED = "the API gave a page again"
_PAST_THE_END = (404, 416)
_SIGNS = (b"next", b"more", b'"total', b'count"', b'last"', b"continu", b"truncated")
_SAMPLE = 4096


class _Token(Struct, frozen=True, array_like=True):
    """What `mcp_page` holds."""

    arguments: JsonObject
    """Those that move from page to page, with None for one that is left out. They replace the caller's."""
    filters: dict[str, str]
    """A hash of each argument that does not move, so that a changed one is refused and not ignored."""
    position: Position
    query: str | None
    subpath: str


class _TokenPage(Page, frozen=True):
    """A page that `mcp_page` asked for."""

    text: str
    token: _Token


class Pager:
    """Fetches the pages of a call."""

    def __init__(self, upstreams: Upstreams, send: Send, vault: Vault, settings: Settings) -> None:
        self._upstreams = upstreams
        self._send = send
        self._vault = vault
        self._settings = settings
        self._arguments: dict[str, tuple[Operation, PageArguments]] = {}
        # A note with plain arguments has no room for a position. Without one, a page may not know that it is the last.
        self._positions: OrderedDict[str, Position] = OrderedDict()

    async def resume(self, operation: Operation, caller: Caller, arguments: JsonObject, token: Json) -> Page:
        """Fetch the page that the caller's `mcp_page` stands for."""
        opened = await self._open(operation, caller, arguments, token)
        arguments = {key: value for key, value in arguments.items() if key not in opened.arguments}
        arguments |= {key: value for key, value in opened.arguments.items() if value is not None}
        page = await self._fetch(
            operation, caller, NextPage(arguments, {}, opened.position, opened.query, opened.subpath)
        )
        return _TokenPage(page.arguments, page.request, page.reply, page.payload, token, opened)

    async def gather(self, operation: Operation, caller: Caller, first: Page) -> MergedPages:
        """Merge `first` and the pages after it for a client, within the result budget."""
        if not self._may_be_page(operation, first):
            return MergedPages(first.payload, [])
        names = self._names(operation)
        if isinstance(first, _TokenPage):
            position: Position | None = first.token.position
        else:
            position = self._positions.get(await _key(operation, caller, first.arguments)) if first.arguments else None
        if not (listing := await self._read(operation, first, position)):
            if first.payload is None and first.reply.status in (204, *_PAST_THE_END):
                return MergedPages(None, ["The page before this one was the last page."] if position else [])
            failed = position and isinstance(first.payload, Document)
            return MergedPages(first.payload, ["This reply has no list, so this page is missing."] if failed else [])
        walk = _Walk(listing)
        if operation.paginate and operation.paginate.max_pages > 1:
            limits = operation.paginate.max_pages, self._settings.result_budget
            await self._walk(operation, caller, walk, *limits, picks=True)
        notes = [walk.summary()] if walk.pages > 1 or walk.stop else []
        if note := await self._note(operation, caller, first, walk):
            notes.append(note)
        if isinstance(first, _TokenPage):
            chosen = {PAGE: first.text}
        else:
            # A link can move any optional argument, such as `since`, and the client may merge into its first call.
            keys, required = [each.key for each in names.positions], operation.input.get("required", ())
            chosen = {
                key: value
                for key, value in first.arguments.items()
                if key in keys or not (key in required or isinstance(value, dict | list))
            }
        cursor = walk.last.envelope.next_fields
        return MergedPages(await walk.merged(), notes, walk.failure, cursor, chosen, names.searches)

    async def gather_all(self, operation: Operation, caller: Caller, first: Page) -> MergedPages:
        """Merge all pages for a handler or a resource, or set `failure`. With `max_pages` of 1, give `first` alone."""
        if not operation.paginate or operation.paginate.max_pages == 1:
            return MergedPages(first.payload, [])
        position = first.token.position if isinstance(first, _TokenPage) else None
        if not (listing := await self._read(operation, first, position)):
            return MergedPages(first.payload, [])
        walk, max_pages = _Walk(listing), max(MAX_PAGES, operation.paginate.max_pages)
        await self._walk(operation, caller, walk, max_pages, self._settings.max_reply, picks=False)
        if walk.failure is None and (walk.more is not False or walk.last.short_of_total):
            cause = walk.stop or "the API gives no usable way to the rest"
            if cause == _FULL:
                cause = f"it is over {self._settings.max_reply:,} bytes (MCP_MAX_REPLY)"
            walk.failure = ToolError(f"{operation.name} could not get the whole list, as {cause}. Ask for less.")
        return MergedPages(None, [], walk.failure) if walk.failure else MergedPages(await walk.merged(), [])

    async def has_more(self, operation: Operation, page: Page) -> bool:
        """Tell whether a reply is a page that others may follow."""
        listing = await self._read(operation, page, None) if self._may_be_page(operation, page) else None
        return bool(listing and (listing.more or listing.next or (listing.more is None and listing.omits_token)))

    def _may_be_page(self, operation: Operation, page: Page) -> bool:
        names = self._names(operation)
        declared = operation.paginate or (
            names.repeatable and (names.page or names.offset or names.cursor or names.size or names.after)
        )
        return bool(declared or isinstance(page, _TokenPage) or _looks_like_page(page))

    def _names(self, operation: Operation) -> PageArguments:
        entry = self._arguments.get(operation.name)
        if entry is None or entry[0] is not operation:
            entry = self._arguments[operation.name] = operation, page_arguments(operation)
        return entry[1]

    async def _read(
        self, operation: Operation, page: Page, position: Position | None, previous: Listing | None = None
    ) -> Listing | None:
        """Read a reply as a page of a list. Raises ToolError where a later page is none."""
        names = self._names(operation)
        envelope = await read_envelope(operation, names, page, previous.envelope.fields if previous else None)
        if previous and (envelope.failed or (envelope.fields is None and not _is_empty_page(envelope, page, previous))):
            error = envelope.values.get("error") or envelope.values.get("message")
            # A tool with `pick` shows nothing else of a reply.
            detail = f": {error[:200]}" if isinstance(error, str) and not operation.pick else ""
            raise ToolError(f"The API answered a later page with {page.reply.status} and no list{detail}")
        if previous or envelope.is_page(position is not None):
            return Listing(self._upstreams, operation, names, page, envelope, position)
        return None

    async def _fetch(self, operation: Operation, caller: Caller, following: NextPage) -> Page:
        request, position = request_for(self._upstreams, operation, following), following.position
        try:
            page = await read_page(
                operation, following.arguments, request, await self._send(operation, request, caller)
            )
        except UpstreamError as error:
            if not (position.guessed and error.status in _PAST_THE_END):
                raise
            return Page(following.arguments, request, Reply(error.status, {}, b"", ""), None)
        names = self._names(operation)
        if position.probe and names.page:
            seen = (await read_envelope(operation, names, page, None)).digest
            if seen == position.digest and (second := names.page.set(following.arguments, 2)):
                position = msgspec.structs.replace(position, probe=False)
                return await self._fetch(operation, caller, NextPage(following.arguments | second, second, position))
        return page

    async def _walk(
        self,
        operation: Operation,
        caller: Caller,
        walk: "_Walk",
        max_pages: int,
        room: int,
        *,
        picks: bool,
    ) -> None:
        """Add pages to `walk` until they end or a limit is reached. With `picks`, only what `pick` keeps takes room."""

        async def size(page: Page) -> int:
            if picks and operation.pick and page.payload:
                return await compute(_picked_size, operation, page.payload)
            return size_of(page.payload) if page.payload else 0

        if not walk.next or not isinstance(walk.last.page.payload, Document):
            return
        room -= await size(walk.last.page)
        while (following := walk.next) and not walk.stop:
            if walk.pages >= max_pages or room <= 0:
                walk.stop = _FULL if room <= 0 else f"a call fetches at most {max_pages}"
                return
            try:
                page = await self._fetch(operation, caller, following)
                previous = walk.last if walk.fields is not None else None
                if not (listing := await self._read(operation, page, following.position, previous)):
                    raise ToolError(f"The API answered a later page with {page.reply.status} and no list")
            except ToolError as error:
                walk.stop, walk.failure = f"the next one failed ({error})", error
                return
            room -= await size(page)
            if room < 0 and not listing.envelope.empty:
                walk.stop = _FULL
            else:
                walk.add(listing)

    async def _note(self, operation: Operation, caller: Caller, first: Page, walk: "_Walk") -> str:
        names, listing, following = self._names(operation), walk.last, walk.next
        total = "" if walk.total is None else f" The total is {walk.total}."
        if not names.searches and not (names.repeatable and walk.more is not None):
            return f"The reply holds only part of a list.{total}" if walk.more else ""
        if walk.more is False:
            if listing.short_of_total:
                return f"The API offers no further page, yet the list is incomplete.{total} Narrow the request."
            if listing.repeats_previous:
                return "The API gave the previous page again, so that was the last page."
            return f"This is the last page.{total}"
        opening = f"There are more results.{total}" if walk.more else f"There may be more results.{total}"
        if not following or following.request:
            if listing.omits_token:
                return f"{opening} To learn the next page, add nextPageToken to fields."
            if names.cursor and not (listing.envelope.cursor or listing.envelope.link or walk.stop):
                return f"{opening} If the reply holds a cursor for the next page, pass it as {names.cursor.key}."
            if walk.more or names.positions or listing.is_full:
                return f"{opening} This tool has no way to the next page, so narrow the request or raise its limit."
            return total.lstrip()
        changes = walk.changes
        plain = following.query is None and not following.position.probe and not isinstance(first, _TokenPage)
        if plain and first.arguments.keys() <= following.arguments.keys():
            self._positions[await _key(operation, caller, following.arguments)] = following.position
            if len(self._positions) > MAX_POSITIONS:
                self._positions.popitem(last=False)
        else:
            try:
                changes = {PAGE: await self._seal(operation, caller, first, following, changes)}
            except StoreError:
                return f"{opening} The way to the next page needs the server's store, which is unavailable. Try later."
        return f"{opening} For the next page, repeat the call with {encode(changes).decode()}."

    async def _seal(
        self, operation: Operation, caller: Caller, first: Page, following: NextPage, changes: JsonObject
    ) -> str:
        names = self._names(operation)
        moving = {*changes, *(each.key for each in (*names.positions, names.size) if each)}
        replaced = moving | (first.arguments.keys() - following.arguments.keys())
        if isinstance(first, _TokenPage):
            replaced |= first.token.arguments.keys()
            filters = first.token.filters
        else:
            filters = _hashes(first.arguments)
        token = _Token(
            {key: following.arguments.get(key) for key in sorted(replaced)},
            {key: value for key, value in filters.items() if key not in moving},
            following.position,
            following.query,
            following.subpath,
        )
        return await self._vault.seal(encode(token), PAGE, caller.id, operation.name, operation.path)

    async def _open(self, operation: Operation, caller: Caller, arguments: JsonObject, text: Json) -> _Token:
        sealed = isinstance(text, str) and len(text) <= MAX_TOKEN
        data = await self._vault.open(text, PAGE, caller.id, operation.name, operation.path) if sealed else None
        if data is None:
            raise ToolError(
                f"Nothing was sent, as this {PAGE} was changed, or is not one that this tool gave you. "
                "Copy it exactly from the note, or leave it out to start from the first page."
            )
        token = msgspec.json.Decoder(_Token, float_hook=decode).decode(data)
        given = _hashes(
            {key: arguments[key] for key in arguments if key in token.filters or key not in token.arguments}
        )
        # A link's query stands in for the arguments that are left out.
        in_query = {each.key for each in operation.parameters if each.location == "query" and token.query is not None}
        keys = given.keys() | (token.filters.keys() - in_query - token.arguments.keys())
        if changed := sorted(key for key in keys if given.get(key) != token.filters.get(key)):
            raise ToolError(
                f"Nothing was sent, as this {PAGE} continues a call with another {', '.join(changed)}. "
                f"Repeat that call's arguments, or leave out {PAGE} to start from the first page."
            )
        return token


class _Walk:
    """The pages that one call has taken so far."""

    def __init__(self, first: Listing) -> None:
        self.last, self.more, self.next = first, first.more, first.next
        self.fields = first.envelope.fields
        self.total = first.total
        self.changes = first.next.changes if first.next else {}
        self.pages = 1
        self.stop = ""
        """Why it ends before the list does."""
        self.failure: ToolError | None = None
        self._first = first
        self._lists: dict[Fields, list[bytes]] = {}
        self._count = 0
        self._seen: set[str] = set()

    def add(self, listing: Listing) -> None:
        if not self._seen:
            self._keep(self._first)
        following = listing.next
        loops = _target(following) in self._seen if following else listing.more is None
        if listing.page.payload is None or listing.repeats_previous or (loops and listing.digest in self._seen):
            self.more, self.next = False if listing.more is False else None, None
            self.stop = "" if self.more is False else _REPEATED
            return
        self._keep(listing)
        self.pages += 1
        self.last, self.more, self.next = listing, listing.more, following
        self.fields = listing.envelope.fields if self.fields is None else self.fields
        self.total = self.total if listing.total is None else listing.total
        if following and loops:
            self.more, self.next, self.stop = None, None, _REPEATED
        elif following:
            self.changes = {
                key: following.arguments[key] for key in self.changes | following.changes if key in following.arguments
            }

    def summary(self) -> str:
        count = self._count if self._seen else self._first.envelope.count
        items = "" if self._first.envelope.ambiguous else f"{count} item(s) in "
        fetched = f"Fetched {items}{self.pages} page(s)"
        if self.stop:
            return f"{fetched}, and stopped because {self.stop}."
        return (
            f"{fetched}; there are no more." if self.more is False and not self.last.short_of_total else f"{fetched}."
        )

    async def merged(self) -> Payload | None:
        """Put the items of all pages in the last page's envelope."""
        payload, fields = self.last.page.payload, self.fields
        if self.pages == 1 or fields is None or not isinstance(payload, Document):
            return payload
        lists = {fields: [], **self._lists}
        return await compute(_merge, payload, lists, self._first.envelope.ambiguous)

    def _keep(self, listing: Listing) -> None:
        self._seen |= {listing.digest, _target(listing.next) if listing.next else ""}
        self._count += listing.envelope.count
        for fields, array in listing.envelope.arrays.items():
            if fields == listing.envelope.fields or self._first.envelope.ambiguous:
                self._lists.setdefault(fields, []).append(bytes(memoryview(array)[1:-1]))


def _looks_like_page(page: Page) -> bool:
    """Rule out most replies cheaply, for a tool that shows no sign of paging."""
    headers, payload = page.reply.headers, page.payload
    if "link" in headers:
        return True
    if not isinstance(payload, Document):
        return False
    data = payload.data
    if data[:1] == b"[":
        return any(map(headers.__contains__, ("x-total-count", "x-total", "x-next-page", "content-range")))
    if (start := data.find(b"[")) < 0:
        return False
    # An envelope's own members come before its lists or after them.
    sample = data if len(data) <= 2 * _SAMPLE else data[: min(start + 256, _SAMPLE)] + data[-_SAMPLE:]
    if "x-total-count" not in headers and not any(map(sample.lower().__contains__, _SIGNS)):
        return False
    # Many records have a count or a total, and only a member for the next page could make one of them a page.
    members = payload.members
    return len(members) <= MAX_MEMBERS and ("id" not in members or any(map(tells_of_next, map(normalized, members))))


def _merge(last: Document, lists: dict[Fields, list[bytes]], ambiguous: bool) -> Document:
    """Join the pages of each list. Where any array could be the list, all that differ between pages are joined."""
    if sum(len(part) for parts in lists.values() for part in parts) > LARGE:
        leave_loop()
    data = last.data
    for fields, parts in lists.items():
        joined = parts[:1] if ambiguous and len(set(parts)) == 1 else filter(bytes.strip, parts)
        data = _with_list(data, fields, b"[%b]" % b",".join(joined))
    return Document(data)


async def _key(operation: Operation, caller: Caller, arguments: JsonObject) -> str:
    return await compute_digest([operation.name, caller.id, arguments])


def _hashes(arguments: JsonObject) -> dict[str, str]:
    return {key: digest(value)[:8] for key, value in arguments.items()}


def _target(following: NextPage) -> str:
    request = following.request
    return digest([following.arguments, following.query, following.subpath, request and (request.path, request.query)])


def _is_empty_page(envelope: Envelope, page: Page, previous: Listing) -> bool:
    """Tell an empty page, from an API that leaves out an empty list, from an error that comes with status 200."""
    if not isinstance(page.payload, Document):
        return page.payload is None and page.reply.status in (204, *_PAST_THE_END)
    if not page.payload.data.startswith(b"{") or not isinstance(previous.page.payload, Document):
        return False
    known, fields = previous.page.payload.members, previous.envelope.fields or ()
    return envelope.only_metadata or all(
        member == known.get(key)
        or (key in fields[:1] and bytes(member) in (b"null", b"{}"))
        or key in (*envelope.next_fields[:1], "etag")
        or (key in known and key not in fields and bool(METADATA.fullmatch(normalized(key)) or "next" in key.lower()))
        for key, member in page.payload.members.items()
    )


def _with_list(value: bytes | Raw, fields: Fields, items: bytes) -> bytes:
    if not fields:
        return items
    members = members_of(value)
    return encode(members | {fields[0]: Raw(_with_list(members.get(fields[0], b"{}"), fields[1:], items))})


def _picked_size(operation: Operation, payload: Payload) -> int:
    """Measure what a page adds to a result. A selection does not count, so that it never moves the last page."""
    try:
        return size_of(apply_pick(operation, payload))
    except ToolError:
        return size_of(payload)
