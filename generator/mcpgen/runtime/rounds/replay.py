"""Matches the steps of a run to those of earlier rounds.

A step is the recorded one at its position if their names and inputs agree. A step can also move, as when a worker pool
deals its items differently: it is then matched by its inputs, once no branch can reach the recorded position. A step
with no match waits until the rest of the record has been replayed, and only then counts as new.
"""

import asyncio
import contextvars
import heapq
import time
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import msgspec

from ..declarations import Json
from ..json_codec import decode
from . import volatile
from .branches import Activity, Branch, Tree
from .steps import Step

# Turns of the event loop that the other branches get to reach their next step. An outcome takes about three to pass
# through each gather or task group.
_TURNS = 20
_POLL_SECONDS = 0.01
_GRACE_SECONDS = 2
_SHORTEST_ID = 5
_SAME_CALLS = "A handler must make the same calls in each round, and take values that change from ctx.once."


class ReplayMismatch(Exception):
    """The run disagrees with the record."""


class Replay:
    def __init__(self, steps: list[Step], given: list[Json]) -> None:
        """`given` holds what the handler gets besides outcomes: its arguments, answers and state."""
        self._steps = steps
        self._recorded = len(steps)
        self._given = given
        self._pending = OrderedDict(enumerate(steps))
        self._by_position: dict[str, list[int]] = defaultdict(list)
        self._by_inputs: dict[tuple[str, str | bytes], list[int]] = defaultdict(list)
        for index, step in self._pending.items():
            self._by_position[step.position].append(index)
            self._by_inputs[step.name, step.fingerprint or bytes(step.inputs)].append(index)
        self.tree = Tree()
        self.has_legacy_steps = "" in self._by_position
        self._visited: set[str] = set()
        self._decoded: dict[int, Json] = {}
        self._regenerated: dict[str, tuple[int, volatile.Change]] = {}
        """The values that replayed writes hold in this run and were not sent with."""
        longest = max((step.delay + step.duration * step.cancelled for step in steps), default=0)
        self._timeout = _GRACE_SECONDS + 2 * longest
        self._stalled = False
        """The rest of the record was waited for in vain, and no step has been replayed since."""
        self._contenders = 0
        """Branches that wait for a recorded step which another branch may still reach."""
        self._progressed = time.monotonic()
        self._ready: list[tuple[tuple[int, int], int, float, asyncio.Event]] = []
        self._scheduler: asyncio.Task[None] | None = None

    async def find(self, wanted: Step, branch: Branch, fingerprint: str = "", *, wait: bool = True) -> Step | None:
        """Return the recorded step, or None if `wanted` is new. `fingerprint` is the one that 0.1.0 would give it.

        Raises ReplayMismatch.
        """
        index = None
        if self._pending:
            self._visited.add(wanted.position)
            index = await self._match(wanted, branch, fingerprint, wait)
        if index is None:
            if not self.tree.closed:
                self._check_new(wanted, branch)
            return None
        step = self._pending.pop(index)
        self._progressed, self._stalled = time.monotonic(), False
        branch.advance(index)
        branch.state_changed = step.writes and bool(step.position) and step.state != wanted.state
        if step.writes and step.position:
            for change in self._changes(index, wanted) or ():
                self._regenerated[change.new] = index, change
        try:
            await self._await_turn(index)
        except asyncio.CancelledError:
            # The handler never got this outcome, so a retry is this step and not a second one.
            if not step.cancelled:
                self._pending[index] = step
            raise
        return step

    def check_end(self, state: str) -> None:
        """Raise ReplayMismatch if the handler returned without reaching a write that it had made."""
        self.tree.root.end()
        for index, step in self._pending.items():
            if (
                step.may_have_written
                and not _may_be_skipped(step, state)
                and not self._is_reachable(index, "busy", "lock", "join")
            ):
                raise _not_reached(step)

    def check_values(self, value: Json) -> None:
        """Raise ReplayMismatch if `value` holds a new id in place of the one that a replayed write was sent with."""
        if not self._regenerated:
            return
        text = repr(value)
        for new, (index, change) in self._regenerated.items():
            if len(new) < _SHORTEST_ID or new.startswith("0x") or new not in text:
                continue
            questions = (bytes(step.inputs) for step in self._steps if step.keys)
            if change.is_unique or any(change.old.encode() in question for question in questions):
                raise ReplayMismatch(
                    f"After an answer, the handler went on with a new id or time in place of the one that it had sent"
                    f" to {self._steps[index].name}, so it stopped. Take such a value from ctx.once."
                )

    async def _match(self, wanted: Step, branch: Branch, fingerprint: str, wait: bool) -> int | None:
        if (index := self._match_position(wanted)) is not None:
            return index
        if (index := self._match_legacy(wanted, branch, fingerprint)) is not None:
            return index
        candidates = [] if wanted.keys and branch.diverged else self._same_inputs(wanted)
        candidates = sorted(candidates, key=lambda index: self._steps[index].order != wanted.order)
        with _waiting(branch):
            if (index := await self._contend(candidates, branch)) is not None:
                if wanted.keys and self._is_reachable(index, "busy", "lock"):
                    return None
                if (index := self._accept_moved(index, wanted)) is not None:
                    return index
            turns = 0
            while wait and self._pending and not self._stalled and not self.tree.closed:
                if await self._is_stalled(turns) and not self._contenders:
                    self._stalled = True
                else:
                    await _pause(turns := turns + 1)
        return None

    async def _contend(self, candidates: list[int], branch: Branch) -> int | None:
        """Wait until the branches at the candidates' positions have taken them or cannot. Returns one that is left."""
        self._contenders += 1
        try:
            turns = stalls = 0
            while candidates := [index for index in candidates if index in self._pending]:
                owners: tuple[Activity, ...] = ("busy", "lock") if stalls else ("busy", "lock", "join")
                for index in candidates:
                    # One that follows an unreached step belongs to whichever branch may yet take that step.
                    is_next = stalls > 2 or self._first_unreached(index) is self._steps[index]
                    if is_next and not self._is_reachable(index, *owners):
                        return index
                if stalls > 2:
                    # It may be the other branch's, but sending an equal call could repeat a write.
                    branch.diverged = True
                    return candidates[0]
                progressed = self._progressed
                # Pausing after a stall lets the branches with a better claim go first.
                if len(self.tree.live) > 1:
                    await _pause(turns := turns + 1)
                stalls = stalls + 1 if await self._is_stalled(turns) and progressed == self._progressed else 0
            return None
        finally:
            self._contenders -= 1

    def _match_position(self, wanted: Step) -> int | None:
        for index in self._by_position.get(wanted.position, ()):
            if index not in self._pending or self._changes(index, wanted) is None:
                continue
            if self._steps[index].state != wanted.state and (wanted.writes or wanted.keys):
                # The position points to this step, and the state may point to an equal one later in the branch.
                same_state = (other for other, step in self._pending.items() if step.state == wanted.state)
                equal = (other for other in same_state if self._changes(other, wanted) is not None)
                if any(self._first_unreached(other).position == wanted.position for other in equal):
                    raise _ambiguous(wanted)
            return index
        return None

    def _match_legacy(self, wanted: Step, branch: Branch, fingerprint: str) -> int | None:
        """Match a step stored by 0.1.0, which kept neither its position nor its inputs."""
        if not fingerprint:
            return None
        for index in self._by_inputs.get((wanted.name, fingerprint), ()):
            if index in self._pending and (wanted.writes or self._steps[index].stage >= branch.answers):
                return index
        generated = volatile.possibly_generated(bytes(wanted.inputs).decode())
        # With state, the handler may have skipped the recorded step and be at the next.
        if wanted.state or all(map(self._is_known, generated)):
            return None
        sent = {
            field.rpartition(".")[2]: value.casefold()
            for field, value in volatile.leaves(decode(wanted.inputs))
            if isinstance(value, str) and not any(part in value for part in generated)
        }
        for index, step in self._pending.items():
            if not step.position and step.name == wanted.name and step.stage >= branch.answers:
                reply = decode(step.value)
                echoed = reply.items() if isinstance(reply, dict) else ()
                if all(sent[key] == text.casefold() for key, text in echoed if key in sent and isinstance(text, str)):
                    return index
        return None

    def _accept_moved(self, index: int, wanted: Step) -> int | None:
        """Return `index`, unless `ctx.state` may have made the handler skip that step and `wanted` is an equal one."""
        start = self._first_unreached(index).position
        is_same_task = start.rpartition("/")[2] == wanted.position.rpartition("/")[2]
        task_skipped = "/" in start and start not in self._visited and not is_same_task
        passed = index in self._history(wanted.position)
        if (task_skipped or passed) and _may_be_skipped(self._steps[index], wanted.state):
            if wanted.writes:
                raise _ambiguous(wanted)
            return None
        return index

    def _check_new(self, wanted: Step, branch: Branch) -> None:
        displaced = [
            self._steps[index] for index in self._by_position.get(wanted.position, ()) if index in self._pending
        ]
        if displaced and branch.state_changed:
            raise _ambiguous(self._steps[next(self._history(wanted.position))])
        branch.state_changed = False
        if not wanted.writes:
            branch.diverged |= any(step.name == wanted.name and not step.keys for step in displaced)
            return
        for index, change in self._regenerated.values():
            # What was taken for a random id is data: the handler is at the recorded call only now.
            step = self._steps[index]
            is_back = step.name == wanted.name and not change.is_time and change.old.encode() in bytes(wanted.inputs)
            if is_back and volatile.changes(self._inputs(index), decode(wanted.inputs), step.round_started) is not None:
                raise _changed(wanted)
        for index, step in self._pending.items():
            if not step.may_have_written:
                continue
            if step.position:
                in_its_place = self._first_unreached(index).position == wanted.position
            else:
                in_its_place = step.name == wanted.name and step.stage >= branch.answers
            skipped = _may_be_skipped(step, wanted.state) and not branch.diverged
            if in_its_place or not (skipped or self._is_reachable(index, "busy", "lock", besides=branch)):
                raise _changed(wanted) if step.name == wanted.name else _not_reached(step)

    def _same_inputs(self, wanted: Step) -> list[int]:
        exact = self._by_inputs.get((wanted.name, wanted.fingerprint or bytes(wanted.inputs)))
        if exact or wanted.keys:
            return exact or []
        inputs = decode(wanted.inputs)
        return [index for index in self._pending if self._changes(index, wanted, inputs) is not None]

    def _changes(self, index: int, wanted: Step, inputs: Json = None) -> list[volatile.Change] | None:
        """Return the times and random ids in which `wanted` differs from a recorded step. None if it is another."""
        step = self._steps[index]
        if not step.position or step.name != wanted.name or step.fingerprint != wanted.fingerprint:
            return None
        if step.keys or step.inputs == wanted.inputs:
            return []
        found = volatile.changes(self._inputs(index), inputs or decode(wanted.inputs), step.round_started)
        # An id that existed before this run is data, however random it looks.
        return None if found is None or any(not c.is_time and self._is_known(c.new) for c in found) else found

    def _inputs(self, index: int) -> Json:
        if index not in self._decoded:
            self._decoded[index] = decode(self._steps[index].inputs)
        return self._decoded[index]

    def _is_known(self, token: str) -> bool:
        return len(token) >= _SHORTEST_ID and not token.startswith("0x") and token.encode() in self._known

    @cached_property
    def _known(self) -> bytes:
        recorded = [(step.inputs, step.value) for step in self._steps[: self._recorded] if not step.keys]
        return msgspec.json.encode([self._given, recorded], enc_hook=repr)

    def _history(self, position: str) -> Iterator[int]:
        """Yield the steps that led to a position, the latest first."""
        while (previous := position.partition("/")[0]).isdigit():
            yield int(previous)
            position = self._steps[int(previous)].position

    def _first_unreached(self, index: int) -> Step:
        """Return the step that starts the unreached part of this step's history."""
        for earlier in self._history(self._steps[index].position):
            if earlier not in self._pending:
                break
            index = earlier
        return self._steps[index]

    def _is_reachable(self, index: int, *activities: Activity, besides: Branch | None = None) -> bool:
        """Return whether a branch that is in one of these activities may still come to a recorded step."""
        step = self._first_unreached(index)
        branches = (each for each in list(self.tree.live) if not step.position or each.can_reach(step))
        return any(each is not besides and each.activity in activities for each in branches)

    async def _is_stalled(self, turns: int) -> bool:
        """Return whether waiting for the other branches is of no more use."""
        if len(self.tree.live) == 1:
            return True
        if turns < _TURNS:
            return False
        # For a few turns after a task ends, the one that waits for it is not yet busy.
        for _ in range(_TURNS):
            await asyncio.sleep(0)
            if self._ready or (time.monotonic() - self._progressed < self._timeout and self.tree.is_busy()):
                return False
        return True

    async def _await_turn(self, index: int) -> None:
        """Deliver outcomes in their recorded order, on which `as_completed` and worker pools depend."""
        step, turn = self._steps[index], asyncio.Event()
        if len(self.tree.live) == 1:
            if not step.keys:
                # Replaying a long journal must not hold the loop.
                await asyncio.sleep(0)
            return
        heapq.heappush(self._ready, (step.ended, index, time.monotonic() + step.duration, turn))
        if self._scheduler is None or self._scheduler.done():
            self._scheduler = contextvars.Context().run(asyncio.create_task, self._schedule())
        await turn.wait()

    async def _schedule(self) -> None:
        turns = 0
        while self._ready:
            (begun, _), *_ = self._ready[0]
            # No step takes longer than it first did, or a timeout around it could expire.
            overdue = turns >= _TURNS and (
                not self.tree.is_busy() or min(deadline for _, _, deadline, _ in self._ready) <= time.monotonic()
            )
            if overdue or next(iter(self._pending), begun) >= begun:
                heapq.heappop(self._ready)[3].set()
                turns = 0
            await _pause(turns := turns + 1, _POLL_SECONDS / 10)


async def _pause(turns: int, seconds: float = _POLL_SECONDS) -> None:
    await asyncio.sleep(0 if turns <= _TURNS else seconds)


@contextmanager
def _waiting(branch: Branch) -> Iterator[None]:
    branch.waiting += 1
    try:
        yield
    finally:
        branch.waiting -= 1


def _may_be_skipped(step: Step, state: str) -> bool:
    return bool(state) and state != step.state


def _changed(step: Step) -> ReplayMismatch:
    return ReplayMismatch(
        f"The handler's calls of {step.name} changed their order or their arguments after an answer, so it stopped."
        f" {_SAME_CALLS}"
    )


def _not_reached(step: Step) -> ReplayMismatch:
    return ReplayMismatch(
        f"After an answer, the handler did not come to its earlier call of {step.name}, so it stopped. {_SAME_CALLS}"
    )


def _ambiguous(step: Step) -> ReplayMismatch:
    subject = "question" if step.keys else f"call of {step.name}"
    return ReplayMismatch(
        f"After an answer, the server could not tell whether the handler's {subject} was an earlier one or a new one,"
        f" so it stopped. {_SAME_CALLS}"
    )
