"""Tasks in the store: sealed, and changed only by compare-and-set, so that any process may try any transition."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias, TypeVar

import msgspec
from msgspec.structs import replace

from ..caller import Caller
from ..json_codec import decode, encode
from ..store.base import Store, StoreError
from ..vault import Vault
from .task import Order, Task

T = TypeVar("T")
Transition: TypeAlias = Callable[[Task], Task | None]


class Ledger:
    def __init__(self, vault: Vault, store: Store) -> None:
        self._vault = vault
        self._store = store

    async def create(self, task: Task, order: Order) -> None:
        for key, value in ((f"order:{task.id}", order), (f"task:{task.id}", task)):
            await self._store.put(key, await self._seal(key, value), task.ttl)

    async def task(self, id: str) -> Task | None:
        """None if it has expired, or was sealed by another server or with a key that this one lacks."""
        return await self._open(key := f"task:{id}", await self._store.get(key), Task)

    async def order(self, id: str) -> Order | None:
        return await self._open(key := f"order:{id}", await self._store.get(key), Order)

    async def epoch(self) -> str:
        return await self._store.epoch()

    async def reauthorize(self, task: Task, caller: Caller) -> None:
        """A task may outlast the token that it was made with, so it takes over each later one that its caller shows."""
        if task.ended or not caller.upstream or (caller.expires or 0) <= (task.authorized_until or 0):
            return
        sealed = await self._store.get(key := f"order:{task.id}")
        if not (sealed and (order := await self._open(key, sealed, Order))):
            return
        if await self._store.replace(key, sealed, await self._seal(key, replace(order, caller=caller))):
            await self.change(task.id, lambda now: replace(now, authorized_until=caller.expires))

    async def holds(self, id: str) -> bool:
        return await self._store.get(f"task:{id}") is not None

    async def change(self, id: str, transition: Transition) -> Task | None:
        """The task after `transition`, or None where it is gone or the transition does not apply."""
        key = f"task:{id}"
        while True:
            sealed = await self._store.get(key)
            if not (sealed and (task := await self._open(key, sealed, Task)) and (task := transition(task))):
                return None
            if await self._store.replace(key, sealed, await self._seal(key, task)):
                break
        if task.ended:
            # The order may hold the caller's credential. Failing this, it expires with the task.
            with suppress(StoreError):
                await self._store.swap(f"order:{id}", b"")
        return task

    async def _seal(self, key: str, value: Task | Order) -> bytes:
        return await self._vault.encrypt(encode(value), key)

    async def _open(self, key: str, sealed: bytes | None, kind: type[T]) -> T | None:
        data = sealed and await self._vault.decrypt(sealed, key)
        return msgspec.json.Decoder(kind, float_hook=decode).decode(data) if data else None
