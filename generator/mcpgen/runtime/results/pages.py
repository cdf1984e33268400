"""Sending a request, and following its pages up to the operation's bound."""

import math
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec import Raw, Struct

from ..caller import Caller
from ..declarations import Json, JsonObject, Operation
from ..errors import ToolError
from ..settings import Settings
from ..upstream.messages import Request
from ..upstream.upstreams import Upstreams
from ..vault import Vault
from .documents import Document, items_of, opener, replaced
from .media import Payload
from .paging import Listing, Onward, cursor_fields, listing_of, onward_from
from .replies import Page, get_page
from .shaping import picked

PAGE = "mcp_page"

_FULL = "no more fit in a result"
_LOOP = "the API gave a page again"


class Gathered(Struct, frozen=True):
    payload: Payload | None
    notes: list[str]
    failure: ToolError | None = None
    """Why a page after the first is missing."""
    cursor: tuple[str, ...] = ()
    """Where the payload holds the way to the next page, which a result that is cut leaves out."""


class Pager:
    """Fetches the pages of a call."""

    def __init__(self, upstreams: Upstreams, vault: Vault, settings: Settings) -> None:
        self._upstreams = upstreams
        self._vault = vault
        self._settings = settings

    async def first(
        self, operation: Operation, caller: Caller, arguments: JsonObject, request: Request, token: Json = None
    ) -> Page:
        """Fetch the page that the arguments ask for. `token` is the caller's `mcp_page`."""
        return await get_page(self._upstreams, operation, caller, arguments, request)

    async def gather(self, operation: Operation, caller: Caller, first: Page) -> Gathered:
        """Merge `first` and the pages after it for a client, within the result budget."""
        if operation.paginate or "link" in first.reply.headers:
            return await self._gather(operation, caller, first, self._settings.result_budget)
        return Gathered(first.payload, [])

    async def gather_all(self, operation: Operation, caller: Caller, first: Page) -> Gathered:
        """Merge `first` and the pages after it for a handler or a resource, which gets no notes."""
        if operation.paginate:
            return await self._gather(operation, caller, first, math.inf)
        return Gathered(first.payload, [])

    async def _gather(self, operation: Operation, caller: Caller, first: Page, budget: float) -> Gathered:
        paginate, upstreams = operation.paginate, self._upstreams
        onward = onward_from(operation, first) if paginate or operation.hints.read_only else None
        if not (onward and paginate and paginate.max_pages > 1 and (listing := listing_of(paginate, first.payload))):
            return Gathered(first.payload, [onward.advice()] if onward else [], None, cursor_fields(paginate))
        walk = _Walk(upstreams, operation, first, listing, onward, budget)
        try:
            return walk.gathered(await walk.until(paginate.max_pages, partial(get_page, upstreams, operation, caller)))
        except ToolError as error:
            return walk.gathered(f"the next one failed ({error})", error)


class _Walk:
    """The pages taken so far, and the way on from the last of them."""

    def __init__(
        self, upstreams: Upstreams, operation: Operation, first: Page, listing: Listing, onward: Onward, budget: float
    ) -> None:
        self._upstreams = upstreams
        self._operation = operation
        self._fields = listing.fields
        self._items = listing.items
        self._requests = [first.request]
        self._bodies = {first.reply.body}
        self._last = first
        self._onward: Onward | None = onward
        self._room = budget - self._size(first)

    async def until(self, max_pages: int, get: Callable[[JsonObject, Request], Awaitable[Page]]) -> str:
        """Says why it stopped, unless the pages ran out."""
        while onward := self._onward:
            if len(self._requests) == max_pages:
                return f"a call fetches at most {max_pages}"
            if self._room <= 0:
                return _FULL
            arguments = self._last.arguments | onward.changes
            if onward.url:
                request = self._upstreams.follow(self._operation, self._last.request, onward.url)
            else:
                request = self._upstreams.prepare(self._operation, arguments)
            if request in self._requests:
                self._onward = None
                return _LOOP
            if stop := self._take(await get(arguments, request), guessed=not onward.certain):
                return stop
        return ""

    def gathered(self, stop: str, failure: ToolError | None = None) -> Gathered:
        assert isinstance(self._last.payload, Document)
        merged = Document(replaced(self._last.payload.data, self._fields, self._items))
        summary = f"Fetched {len(self._items)} item(s) in {len(self._requests)} page(s)"
        notes = [f"{summary}, and stopped because {stop}." if stop else f"{summary}; there are no more."]
        cursor = cursor_fields(self._operation.paginate)
        return Gathered(merged, [*notes, self._onward.advice()] if self._onward else notes, failure, cursor)

    def _take(self, page: Page, *, guessed: bool) -> str:
        items = self._items_of(page)
        if not items:
            self._onward = onward_from(self._operation, page)
            return "the next one was empty" if self._onward else ""
        # An API that ignores a page number answers with the same items, perhaps in a fresh envelope.
        if page.reply.body in self._bodies or (guessed and items == self._items[-len(items) :]):
            self._onward = None
            return _LOOP
        self._room -= self._size(page)
        if self._room < 0:
            return _FULL
        self._items += items
        self._requests.append(page.request)
        self._bodies.add(page.reply.body)
        self._last, self._onward = page, onward_from(self._operation, page)
        return ""

    def _items_of(self, page: Page) -> list[Raw]:
        if page.payload is None:
            return []
        if not isinstance(page.payload, Document):
            raise ToolError("its reply is not JSON")
        array = page.payload.at(self._fields)
        return items_of(array) if opener(array) == b"[" else []

    def _size(self, page: Page) -> int:
        """What a page adds to a result. A caller's selection does not count, so that it never moves the last page."""
        try:
            payload = page.payload and picked(self._operation, page.payload)
        except ToolError:
            payload = page.payload
        return len(payload.data) if isinstance(payload, Document) else 0
