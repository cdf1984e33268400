"""Sends questions to a client of a 2025 MCP revision as server-to-client requests, and waits for the responses."""

import asyncio
import secrets
from contextlib import suppress

from ..declarations import Json, JsonObject
from ..errors import ToolError
from ..json_codec import decode, encode
from ..protocol import jsonrpc
from ..protocol.request import Channel
from ..store.base import Store
from ..store.vault import Vault, digest
from .questions import is_answer

_WAITING = b""
_POLL_SECONDS = 0.1
_SHUTTING_DOWN = "The server is shutting down, and the call did not go on."


class Relay:
    """The pending server-to-client requests of this process.

    Over HTTP a response is a new POST. If it reaches another process, that one passes it on through the store.
    """

    def __init__(self, vault: Vault, store: Store) -> None:
        self._vault = vault
        self._store = store
        self._waiting: dict[str, asyncio.Future[JsonObject]] = {}
        self._open = True

    @property
    def pending_answers(self) -> list[asyncio.Future[JsonObject]]:
        """A future for each pending question, done once it is answered, times out or is cancelled."""
        return list(self._waiting.values())

    async def ask(self, channel: Channel, question: JsonObject, seconds: float) -> Json:
        """Send a question and return the client's answer. Raises ToolError if no valid one comes in time."""
        if not self._open:
            raise ToolError(_SHUTTING_DOWN)
        id = secrets.token_urlsafe(16)
        key = _answer_key(channel, id)
        params = question.get("params", {})
        if params.get("mode") == "url":
            params = {"elicitationId": id} | params
        self._waiting[key] = answer = asyncio.get_running_loop().create_future()
        try:
            if shared := channel.headers is not None:
                await self._store.put(key, _WAITING, seconds)
            await channel.send(jsonrpc.request(id, question["method"], params))
            async with asyncio.timeout(seconds):
                response = await (self._poll(key, answer) if shared else answer)
        except TimeoutError:
            await channel.send(jsonrpc.notification("notifications/cancelled", {"requestId": id}))
            raise ToolError(f"No answer came within {seconds:g} seconds, and the call did not go on.") from None
        finally:
            self._waiting.pop(key).cancel()
        if not response:
            raise ToolError(_SHUTTING_DOWN)
        if not is_answer(question, response.get("result")):
            raise ToolError("The client gave no usable answer to the server's question, and the call did not go on.")
        return response["result"]

    async def deliver(self, channel: Channel, response: JsonObject) -> None:
        """Pass a client's response to the call that waits for it, in this process or another."""
        key = _answer_key(channel, response["id"])
        if answer := self._waiting.get(key):
            with suppress(asyncio.InvalidStateError):
                answer.set_result(response)
        elif channel.headers is not None and channel.session is not None:
            await self._store.swap(key, await self._vault.encrypt(encode(response), key))

    def close(self) -> None:
        """Fail the pending questions, and refuse new ones."""
        self._open = False
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_result({})

    async def _poll(self, key: str, answer: asyncio.Future[JsonObject]) -> JsonObject:
        while not (await asyncio.wait([answer], timeout=_POLL_SECONDS))[0]:
            if (sealed := await self._store.get(key)) and (data := await self._vault.decrypt(sealed, key)):
                return dict(decode(data))
        return answer.result()


def _answer_key(channel: Channel, id: Json) -> str:
    return f"answer:{digest([channel.caller.id, channel.session, id])}"
