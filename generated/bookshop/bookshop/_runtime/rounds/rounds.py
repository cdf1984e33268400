"""Drives a call through its questions, in the way of the client's revision."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from ..declarations import Json, JsonObject
from ..errors import MISSING_CAPABILITY, RpcError, ToolError
from ..protocol.progress import Progress
from ..protocol.request import Request
from ..settings import Settings
from ..store.base import Store
from ..vault import Vault
from .account import account_digest
from .call import Call
from .dialogue import Dialogue, Record, naming_writes
from .relay import Relay
from .states import States

T = TypeVar("T")


class Rounds:
    def __init__(self, vault: Vault, store: Store, settings: Settings) -> None:
        self._states = States(vault, store, account_digest(settings))
        self.relay = Relay(vault, store)

    async def run(self, request: Request, subject: Json, work: Callable[[Call], Awaitable[T]]) -> T | JsonObject:
        """What `work` gives, or an `input_required` result whose state holds only for this `subject`."""
        progress = Progress(request)
        try:
            if request.modern:
                return await self._one_round(request, subject, work, progress)
            return await self._all_rounds(request, work, progress)
        finally:
            progress.finish()

    async def _one_round(
        self, request: Request, subject: Json, work: Callable[[Call], Awaitable[T]], progress: Progress
    ) -> T | JsonObject:
        caller, responses = request.channel.caller, request.mapping("inputResponses")
        binding = [caller.id, request.method, subject]
        resumed = request.params.get("requestState") is not None
        record = await self._states.redeem(request.text("requestState"), binding) if resumed else Record()
        dialogue = Dialogue(record, await request.capabilities(), responses)
        if (outcome := await dialogue.run(partial(work, Call(caller, dialogue, progress.report)))) is not None:
            return outcome
        with naming_writes(record):
            state = await self._states.issue(record, binding)
        return {"resultType": "input_required", "inputRequests": record.asked, "requestState": state}

    async def _all_rounds(self, request: Request, work: Callable[[Call], Awaitable[T]], progress: Progress) -> T:
        channel, record, capabilities = request.channel, Record(), await request.capabilities()
        responses: JsonObject = {}
        while True:
            dialogue = Dialogue(record, capabilities, responses)
            try:
                outcome = await dialogue.run(partial(work, Call(channel.caller, dialogue, progress.report)))
            except RpcError as error:
                # The 2025 revisions have no code for this.
                raise ToolError(error.message) if error.code == MISSING_CAPABILITY else error from None
            if outcome is not None:
                return outcome
            with naming_writes(record):
                responses = {key: await self.relay.ask(channel, q, record.seconds) for key, q in record.asked.items()}
