"""Whatever order claims, answers, cancels and crashes come in, a task keeps its invariants."""

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from mcpgen.runtime.content import data_result
from mcpgen.runtime.elicitation.dialogue import Record
from mcpgen.runtime.handler import form
from mcpgen.runtime.tasks.task import Task, is_obsolete
from mcpgen.runtime.upstream.messages import UpstreamRequest

NEW = Task(id="t", tool="work", caller="local", queue="q", created=0, updated=0, ttl=60)
BY_ANYONE = {
    "claim": lambda task: task.claim("worker"),
    "cancel": Task.cancel,
    "answer a": lambda task: task.answer({f"a{task.round_number}": {"action": "decline"}}),
    "answer b": lambda task: task.answer({f"b{task.round_number}": {"action": "accept"}}),
}
WHILE_CLAIMED = {
    "ask": lambda task: task.end_round(Record(asked={f"{key}{task.round_number + 1}": form(key, {}) for key in "ab"})),
    "poll": lambda task: task.renew("Polling", UpstreamRequest("GET", "/jobs/1")),
    "finish": lambda task: task.end_round(data_result(1)),
    "crash": Task.abandon,
}
DETAILS = {"input_required": {"inputRequests"}, "completed": {"result"}, "failed": {"error"}}


@given(st.lists(st.sampled_from([*BY_ANYONE, *WHILE_CLAIMED, "claim", "ask"]), min_size=10, max_size=40))
def test_no_round_begins_twice_and_an_end_is_final(events):
    task, begun = NEW, []
    for event in events:
        if not (after := (BY_ANYONE | WHILE_CLAIMED)[event](task) if task.worker or event in BY_ANYONE else None):
            continue
        assert not task.ended
        if event == "claim" and not after.poll:
            begun.append(after.entry)
        task = msgspec.json.decode(msgspec.json.encode(after), type=Task)
        assert task.describe().keys() & {"inputRequests", "result", "error"} == DETAILS.get(task.status, set())
        assert is_obsolete(task.entry, task) == task.ended
    assert len(begun) == len(set(begun))
