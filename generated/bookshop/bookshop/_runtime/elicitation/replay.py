"""Matches the steps of a run to those of earlier rounds.

A step is the recorded one at its position if their names and inputs agree. A step can also move, as when a worker pool
deals its items differently: it is then matched by its inputs, once no branch can reach the recorded position. A step
with no match waits until the rest of the record has been replayed, and only then counts as new.
"""

import asyncio
import contextvars
import heapq
import re
import time
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from ..declarations import Json, JsonObject
from ..json_codec import decode, encode
from . import volatile
from .branches import Activity, Branch, Step, Tree

# Turns of the event loop that the other branches get to reach their next step. An outcome takes about three to pass
# through each gather or task group.
_TURNS = 20
_POLL_SECONDS = 0.01
_GRACE_SECONDS = 2
_SHORTEST_ID = 4
_STEPS_PER_TURN = 200
_CHUNK = 1 << 16
_SAME_CALLS = "A handler must make the same calls in each round, and take values that change from ctx.once."


class ReplayMismatch(Exception):
    """The run disagrees with the record."""


class Replay:
    def __init__(self, steps: list[Step], given: list[Json], state: JsonObject) -> None:
        """`given` holds what the handler gets besides outcomes: the state as stored, its answers and arguments."""
        self._state = state
        self._steps = steps
        self._recorded = len(steps)
        self._given = given
        self._pending = OrderedDict(enumerate(steps))
        self._by_position: dict[str, list[int]] = defaultdict(list)
        self._by_inputs: dict[tuple[str, str | bytes], list[int]] = defaultdict(list)
        for index, step in self._pending.items():
            self._by_position[step.position].append(index)
            self._by_inputs[step.name, step.fingerprint or bytes(step.inputs)].append(index)
        self._states = {step.state for step in steps}
        self.tree = Tree()
        self.has_legacy_steps = "" in self._by_position
        self._visited: set[str] = set()
        self._decoded: dict[int, Json] = {}
        self.short_ids = ""
        """The pattern of the short random ids that the handler can generate."""
        self._regenerated: dict[str, tuple[int, volatile.Change]] = {}
        """The values that replayed writes hold in this run and were not sent with, by their longest token."""
        self._replaced: dict[str, tuple[int, volatile.Change]] = {}
        """The same, by the longest token of the value that was sent."""
        self._names: dict[int, tuple[Json, Step]] = {}
        """Those that name something, by identity: two readings of a coarse clock are equal but not the same object."""
        self._known: set[str] = set()
        self._indexing = self._index_tokens()
        self._lock = asyncio.Lock()
        self._legacy_state: str | None = None
        """`ctx.state` when a step stored by 0.1.0 was matched with no evidence but its name."""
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
        if self._legacy_state not in (None, wanted.state):
            raise _ambiguous(wanted)
        if self._pending:
            self._visited.add(wanted.position)
            await self._share_loop(wanted)
            index = await self._match(wanted, branch, fingerprint, wait)
        if not self._pending and wanted.keys:
            self._legacy_state = None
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
                self._regenerated[_longest_token(change.new)] = self._replaced[_longest_token(change.old)] = (
                    index,
                    change,
                )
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
                and (self._legacy_state is not None or not _may_be_skipped(step, state))
                and not self._is_reachable(index, "busy", "lock", "join")
            ):
                raise _not_reached(step)

    def keep_names(self, step: Step, inputs: Json) -> None:
        """Remember the names and ids in a replayed write's inputs that it was not sent with."""
        sent = bytes(step.inputs)
        for field, value in volatile.leaves(inputs):
            is_name = type(value) in (str, int) and volatile.NAME_FIELD.search(field)
            if is_name and len(str(value)) >= _SHORTEST_ID and encode(value) not in sent:
                self._names[id(value)] = value, step

    def check_values(self, value: Json) -> None:
        """Raise ReplayMismatch if `value` holds a new id in place of the one that a replayed write was sent with."""
        if not self._regenerated:
            return
        for _, leaf in volatile.leaves(value) if self._names else ():
            if id(leaf) in self._names:
                raise _never_sent(self._names[id(leaf)][1])
        text = repr(value)
        for index, change in _occurring(self._regenerated, text):
            if len(new := change.new) < _SHORTEST_ID or new.startswith("0x"):
                continue
            if len(new) < 8 and not re.search(rf"(?<![\d.]){re.escape(new)}(?!\d)", text):
                continue
            questions = (bytes(step.inputs) for step in self._steps if step.keys)
            if new in text and (change.is_unique or any(change.old.encode() in question for question in questions)):
                raise _never_sent(self._steps[index])

    async def _share_loop(self, wanted: Step) -> None:
        """Let other requests run during a long replay. Branches queue meanwhile, as thousands can be ready at once."""
        here = self._by_position.get(wanted.position, ())
        async with self._lock:
            if not wanted.keys and all(self._steps[index].inputs != wanted.inputs for index in here):
                for _ in self._indexing:
                    await asyncio.sleep(0)
            if len(self._visited) % _STEPS_PER_TURN == 0:
                await asyncio.sleep(0)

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
            is_other_state = self._steps[index].state != wanted.state and wanted.state in self._states
            if is_other_state and (wanted.writes or wanted.keys):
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
        if all(map(self._is_known, generated)):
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
                agree = [sent[key] == text.casefold() for key, text in echoed if key in sent and isinstance(text, str)]
                if not all(agree):
                    continue
                if wanted.state and wanted.writes and not agree:
                    # A handler that has skipped this step and is at the next one notes that in its state.
                    if _without_counters(self._state) != _without_counters(decode(self._given[0])):
                        return None
                    self._legacy_state = wanted.state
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
            # The name of a request ends in its path, which may hold a value.
            name = wanted.name.partition("/")[0]
            branch.diverged |= any(step.name.partition("/")[0] == name and not step.keys for step in displaced)
            return
        text = bytes(wanted.inputs).decode() if self._replaced else ""
        for index, change in _occurring(self._replaced, text):
            # What was taken for a random id is data: the handler is at the recorded call only now.
            is_back = self._steps[index].name == wanted.name and not change.is_time and change.old in text
            if is_back and self._compare(index, decode(wanted.inputs), self.short_ids) is not None:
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
        # A value that changes along with `ctx.state` may come from there.
        is_same_state = step.state == wanted.state or all(type(each) is int for each in self._state.values())
        found = self._compare(index, inputs or decode(wanted.inputs), self.short_ids if is_same_state else "")
        # An id that existed before this run is data, however random it looks.
        return None if found is None or any(not c.is_time and self._is_known(c.new) for c in found) else found

    def _compare(self, index: int, inputs: Json, short_ids: str) -> list[volatile.Change] | None:
        step = self._steps[index]
        if index not in self._decoded:
            self._decoded[index] = decode(step.inputs)
        return volatile.changes(self._decoded[index], inputs, step.round_started, short_ids)

    def _is_known(self, value: str) -> bool:
        for _ in self._indexing:
            pass
        is_id = len(value) >= _SHORTEST_ID and not value.startswith("0x")
        return is_id and self._known.issuperset(volatile.tokens(value))

    def _index_tokens(self) -> Iterator[None]:
        """Collect the tokens that existed before this run. Yields between chunks."""
        recorded = [(step.inputs, step.value) for step in self._steps[: self._recorded] if not step.keys]
        data = msgspec.json.encode([self._given, recorded], enc_hook=repr)
        for start in range(0, len(data), _CHUNK):
            if start:
                yield
            # The overlap keeps a token at the boundary whole.
            self._known.update(volatile.tokens(data[start : start + _CHUNK + 256].decode(errors="replace")))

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
        turns, progressed = 0, self._progressed
        while self._ready:
            # Looking for a busy branch among thousands is slow, and needless while steps are being matched.
            is_matching, progressed = progressed != self._progressed or self._lock.locked(), self._progressed
            (begun, _), *_ = self._ready[0]
            # No step takes longer than it first did, or a timeout around it could expire.
            overdue = turns >= _TURNS and (
                not (is_matching or self.tree.is_busy())
                or min(deadline for _, _, deadline, _ in self._ready) <= time.monotonic()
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


def _longest_token(value: str) -> str:
    return max(volatile.tokens(value), key=len, default=value)


def _occurring(changes: dict[str, tuple[int, volatile.Change]], text: str) -> list[tuple[int, volatile.Change]]:
    """Return the changes whose tokens a text holds, by a search for each if they are few."""
    if len(changes) < 100:
        return [change for token, change in changes.items() if token in text]
    return [changes[token] for token in volatile.tokens(text) if token in changes]


def _without_counters(state: JsonObject) -> JsonObject:
    return {key: value for key, value in state.items() if type(value) is not int}


def _never_sent(step: Step) -> ReplayMismatch:
    return ReplayMismatch(
        f"After an answer, the handler went on with a new id or time in place of the one that it had sent to"
        f" {step.name}, so it stopped. Take such a value from ctx.once."
    )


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
