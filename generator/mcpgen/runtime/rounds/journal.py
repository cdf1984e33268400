"""What a handler has done in earlier rounds, so that running it again from the top does none of it twice."""

import asyncio
import heapq
from collections import OrderedDict, defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar

import msgspec
from msgspec import Raw, Struct

from ..declarations import Json
from ..errors import ToolError
from ..results.status import UpstreamError
from ..vault import digest

stage: ContextVar[int] = ContextVar("stage", default=0)
"""How many answers the running code has had in this round. Each branch of a concurrent handler counts its own."""
within_step: ContextVar[bool] = ContextVar("within_step", default=False)
"""The running code is part of a step, so no later round will run it."""

# Turns of the event loop that the other branches get to reach their next step. An outcome takes about three to pass
# through each gather or task group.
_PATIENCE = 20


class Step(Struct, omit_defaults=True):
    name: str
    fingerprint: str
    writes: bool
    stage: int = 0
    ended: tuple[int, int] = (0, 0)
    """How many steps had begun by then, and how many had ended."""
    value: Raw = Raw(b"null")
    binary: bool = False
    error: str | None = None
    status: int | None = None

    def outcome(self) -> Json:
        if self.error is not None:
            raise ToolError(self.error) if self.status is None else UpstreamError(self.error, self.status)
        return msgspec.json.decode(self.value, type=bytes) if self.binary else msgspec.json.decode(self.value)


def caution(steps: Iterable[Step]) -> str:
    """A sentence for an error message, or nothing if no write can have gone through."""
    names = dict.fromkeys(step.name for step in steps if step.writes and not 400 <= (step.status or 0) < 500)
    return f" It had already called {', '.join(names)}; check the effect before calling again." if names else ""


class Journal:
    def __init__(self, steps: list[Step]) -> None:
        self._steps = steps
        self._replay = _Replay(steps)
        self._ended = len(steps)
        self._running: set[asyncio.Task[None]] = set()
        self._refusal: type[BaseException] | None = None

    async def step(self, name: str, inputs: Json, action: Callable[[], Awaitable[Json]], *, writes: bool) -> Json:
        """The outcome of `action`, which runs only if no earlier round ran this step."""
        if within_step.get():
            return await action()
        step = Step(name, digest(inputs), writes, stage.get(), error=f"{name} was interrupted.")
        if earlier := await self._replay.find(step):
            return earlier.outcome()
        if self._refusal:
            raise self._refusal
        self._steps.append(step)
        # A task of its own, because a sibling's question may cancel this caller while the write is under way.
        task = asyncio.create_task(self._perform(step, action))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            if not self._refusal:
                task.cancel()
            raise
        return step.outcome()

    def close(self, refusal: type[BaseException]) -> None:
        """Start no more steps in this round."""
        self._refusal = refusal

    async def settle(self, *, keep: bool) -> None:
        """End the round. Steps under way finish if another round is to come, and are cancelled if not."""
        self._refusal = self._refusal or asyncio.CancelledError
        try:
            if keep and self._running:
                await asyncio.wait(self._running)
        finally:
            for task in self._running:
                task.cancel()

    async def _perform(self, step: Step, action: Callable[[], Awaitable[Json]]) -> None:
        within_step.set(True)
        try:
            value = await action()
        except ToolError as error:
            step.error, step.status = str(error), error.status if isinstance(error, UpstreamError) else None
        else:
            step.value, step.binary, step.error = Raw(msgspec.json.encode(value)), isinstance(value, bytes), None
        finally:
            step.ended = len(self._steps), self._ended
            self._ended += 1


class _Replay:
    """Gives out recorded steps in the order in which they ended, so that concurrent branches interleave as they did."""

    def __init__(self, steps: list[Step]) -> None:
        self._open = OrderedDict(enumerate(steps))
        self._by_inputs: dict[tuple[str, str], list[int]] = defaultdict(list)
        for index, step in self._open.items():
            self._by_inputs[step.name, step.fingerprint].append(index)
        self._guessed: set[tuple[str, str]] = set()
        self._waiting: list[tuple[tuple[int, int], int, asyncio.Event]] = []
        self._usher: asyncio.Task[None] | None = None

    async def find(self, wanted: Step) -> Step | None:
        if (index := self._match(wanted)) is None:
            return None
        step, turn = self._open.pop(index), asyncio.Event()
        heapq.heappush(self._waiting, (step.ended, index, turn))
        if self._usher is None or self._usher.done():
            self._usher = asyncio.create_task(self._give_turns())
        await turn.wait()
        return step

    def _match(self, wanted: Step) -> int | None:
        # What follows an answer is not a step that came before it, but the very same write is never risked twice.
        for index in self._by_inputs.get((wanted.name, wanted.fingerprint), ()):
            if index in self._open and (wanted.writes or self._open[index].stage >= wanted.stage):
                return index
        if (wanted.name, wanted.fingerprint) in self._guessed:
            raise ToolError(f"The handler's calls of {wanted.name} changed their order after an answer, so it stopped.")
        # Inputs that differ between rounds come from a clock or a random id: it is still the same step.
        for index, step in self._open.items():
            if step.name == wanted.name and step.stage >= wanted.stage:
                self._guessed.add((step.name, step.fingerprint))
                return index
        return None

    async def _give_turns(self) -> None:
        while self._waiting:
            # The wait is bounded, as a handler may skip a step that it took before.
            for _ in range(_PATIENCE):
                (begun, _), _, _ = self._waiting[0]
                if next(iter(self._open), begun) >= begun:
                    break
                await asyncio.sleep(0)
            heapq.heappop(self._waiting)[2].set()
            await asyncio.sleep(0)
