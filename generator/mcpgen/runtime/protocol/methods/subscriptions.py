"""`subscriptions/listen`, and the changes that handlers announce."""

import asyncio
import secrets
from collections.abc import Callable, Collection, Iterable, Sized
from contextlib import suppress

from ...auth.scopes import require_scopes
from ...declarations import JsonObject
from ...errors import INVALID_PARAMS, RpcError
from ...store.base import Store, StoreError
from .. import jsonrpc
from ..request import PREFIX, RpcRequest

_POLL_SECONDS = 0.2

LISTS = ("tools", "prompts", "resources")


class Announcements:
    """With the store down, a process hears only of its own. No call fails over that."""

    def __init__(self, store: Store, deliver: Callable[[str], None], listeners: Sized) -> None:
        self._store = store
        self._deliver = deliver
        self._listeners = listeners
        self._signature = secrets.token_bytes(8)
        self._cursor: str | None = None
        self._follower: asyncio.Task[None] | None = None

    async def send(self, subject: str) -> None:
        self._deliver(subject)
        with suppress(StoreError):
            await self._store.publish(self._signature + subject.encode())

    async def follow(self) -> None:
        """Deliver what other processes announce from now on, for as long as there are listeners."""
        if self._follower is None or self._follower.done():
            self._cursor = None
            self._follower = asyncio.create_task(self._keep_reading())
        if self._cursor is None:
            await self._read()

    async def _keep_reading(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if not self._listeners:
                return
            await self._read()

    async def _read(self) -> None:
        with suppress(StoreError):
            start = self._cursor
            cursor, items = await self._store.read_published(start)
            # Listeners that arrive together each read, and the first to get its answer counts.
            if self._cursor == start:
                self._cursor = cursor
                for item in items:
                    if not item.startswith(self._signature):
                        self._deliver(item[len(self._signature) :].decode())


class _Listener:
    def __init__(self, subjects: set[str]) -> None:
        self.subjects = subjects
        # A set, so that a slow client costs one entry a subject however often it changes.
        self.changed: set[str] = set()
        self.wake = asyncio.Event()

    async def woken(self, seconds: float | None) -> bool:
        """False once `seconds` are over, as a stream lasts no longer than its caller's token."""
        try:
            async with asyncio.timeout(seconds):
                await self.wake.wait()
        except TimeoutError:
            return False
        self.wake.clear()
        return True


class Subscriptions:
    def __init__(self, lists: Collection[str], store: Store) -> None:
        """`lists` are those that this server has."""
        self._lists = lists
        self._listeners: set[_Listener] = set()
        self._announcements = Announcements(store, self._deliver, self._listeners)
        self._open = True

    async def listen(self, scopes_of: Callable[[str], Iterable[str]], request: RpcRequest) -> JsonObject:
        """`scopes_of` gives those that a resource needs, which also guard the news that it has changed."""
        wanted = request.mapping("notifications")
        lists = [name for name in LISTS if name in self._lists and wanted.get(f"{name}ListChanged") is True]
        uris = wanted.get("resourceSubscriptions", []) if "resources" in self._lists else []
        if not isinstance(uris, list) or not all(isinstance(uri, str) and ":" in uri for uri in uris):
            raise RpcError(INVALID_PARAMS, "params.notifications.resourceSubscriptions must be an array of URIs")
        require_scopes(request.channel.caller, sorted({scope for uri in uris for scope in scopes_of(uri)}))
        honoured = {f"{name}ListChanged": True for name in lists} | ({"resourceSubscriptions": uris} if uris else {})
        meta = {"_meta": {PREFIX + "subscriptionId": request.id}}

        async def notify(method: str, **params: object) -> None:
            await request.channel.send(jsonrpc.notification(f"notifications/{method}", params | meta))

        self._listeners.add(listener := _Listener({*lists, *uris}))
        try:
            await self._announcements.follow()
            await notify("subscriptions/acknowledged", notifications=honoured)
            while self._open and await listener.woken(request.channel.caller.seconds_left):
                changed, listener.changed = listener.changed, set()
                for subject in sorted(changed):
                    await (
                        notify(f"{subject}/list_changed")
                        if subject in LISTS
                        else notify("resources/updated", uri=subject)
                    )
        finally:
            self._listeners.discard(listener)
        return meta

    async def announce(self, subject: str) -> None:
        """`subject` is one of LISTS, or a resource's URI."""
        await self._announcements.send(subject)

    def close(self) -> None:
        """End every stream with its result."""
        self._open = False
        for listener in self._listeners:
            listener.wake.set()

    def _deliver(self, subject: str) -> None:
        for listener in self._listeners:
            if subject in listener.subjects:
                listener.changed.add(subject)
                listener.wake.set()
