"""What a handler's second run may change, what stops it, and how much the journal keeps."""

import asyncio
import itertools
import random
import secrets
import string
import time
import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from msgspec import Raw

from mcpgen.runtime.elicitation import journal
from mcpgen.runtime.elicitation.branches import Step, tracking_tasks
from mcpgen.runtime.elicitation.dialogue import Dialogue, Record
from mcpgen.runtime.elicitation.questions import confirmation
from mcpgen.runtime.elicitation.request_state import RequestStates
from mcpgen.runtime.elicitation.volatile import changes, short_id_pattern
from mcpgen.runtime.handler import ToolError, ToolResult, text
from support.client import FORMS, YES, accept, events, text_of
from support.pets import with_handlers
from support.tasks import TaskClient
from support.upstream import Answer

NO = {"action": "decline"}
NOW = 1_798_899_489.222672


@pytest.fixture
def play(start, upstream):
    """Runs a handler to its end against an API that numbers its replies. `respond` answers a question's message."""
    serial = itertools.count(1)
    upstream.answer = lambda seen: Answer({"number": next(serial), "sent": seen.json if seen.body else None})

    def play(*handlers, respond=lambda message: YES):
        client, name = start(*with_handlers(*handlers)), handlers[0].__name__
        result = client.call(name)
        while result["resultType"] == "input_required":
            responses = {key: respond(each["params"]["message"]) for key, each in result["inputRequests"].items()}
            result = client.call(name, requestState=result["requestState"], inputResponses=responses)
        return result

    return play


def bodies(upstream):
    return [seen.json for seen in upstream.requests if seen.body]


def stopped(result):
    return result.get("isError") and "so it stopped" in text_of(result) and "already called" in text_of(result)


def pay(ctx, to=None, **more):
    return ctx.request("POST", "/payments", json={"to": to, "id": uuid.uuid4().hex, **more})


@pytest.fixture
def clock(monkeypatch):
    frozen = SimpleNamespace(**vars(time) | {"time": lambda: NOW, "monotonic": lambda: 86_000.5})
    monkeypatch.setattr("mcpgen.runtime.elicitation.volatile.time", frozen)


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


@pytest.mark.parametrize(
    ("field", "old", "new"),
    [
        ("a", "order-0b7f3c1e-59d2-4c55-8d6e-1f2a3b4c5d6e", "order-a3c9e8d7-1b2f-4a60-9c11-77e0d4f5b6a8"),
        ("a", "9f3ac01b", "07d2e6c4"),
        ("a", "k-Zp3_xQ9aL0mN7vB2cR5w", "Tq8yU1i-oP4_sD6fG0hJ2k"),
        ("a", 0.8444218515250481, 0.7579544029403025),
        ("a", "backup_2027-01-02_13-45-51.zip", "backup_2027-01-02_13-46-21.zip"),
        ("a", "02-01-2027 14.17.39", "02-01-2027 14.18.09"),
        ("a", "v270102141739", "v270102141809"),
        ("a", "run-141739", "run-141809"),
        ("a", "202701021345", "202701021346"),
        ("a", "12:59:50 PM", "1:00:20 PM"),
        ("a", "Sat, 02 Jan 2027 13:45:51 GMT", "Sat, 02 Jan 2027 13:46:21 GMT"),
        ("a", 1200.25, 86_000.125),
        ("a", 85_970_000_000_000, 86_000_000_000_000),
        ("a", "01JGKZ3V8Q7T2M9XW4RB6NCD5E", "01JGKZ4RJ1H0PFY3S8AK2VQ7ZM"),
        ("a", "Order k-Zp3_xQ9aL, by phone", "Order Tq8yU1i-oP4, by phone"),
        ("query._", 7, 512),
        ("a", NOW - 30, NOW),
        ("a", int(NOW * 1000) - 30_000, int(NOW * 1000)),
        ("a", f"Sent at {iso(NOW - 30)}.", f"Sent at {iso(NOW)}."),
        ("a", iso(NOW + 3570), iso(NOW + 3600)),
        ("a", "23:59:50", "00:00:20"),
        ("a", "20270102-134501", "20270102-134531"),
        ("nonce", 7, 512),
    ],
)
def test_a_time_or_a_random_id_may_change(clock, field, old, new):
    assert changes({field: old}, {field: new}, NOW - 30)


@pytest.mark.parametrize(
    ("field", "old", "new"),
    [
        ("a", "alice", "carol"),
        ("a", "jennifer", "benjamin"),
        ("a", "customer1", "customer2"),
        ("a", "alice-9f3ac01b", "carol-07d2e6c4"),
        ("a", 1500, 2700),
        ("a", 100001, 100002),
        ("a", "10.15.10", "10.15.11"),
        ("a", "JohnSmith", "MaryJones"),
        ("a", 41365399, 90731265),
        ("a", 48.858372, 51.500729),
        ("a", "AB1234", "XY9876"),
        ("id", 48213, 90577),
        ("id", "alice", "carol"),
        ("a", 10.5, 10.25),
        ("a", True, 1),
        ("a", [1], [1, 1]),
        ("a", int(NOW), int(NOW) + 3600),
        ("a", "2027-01-01", "2027-03-05"),
        ("a", "09:00", "14:30"),
        ("id", 1, 2),
        ("amount", 413653999, 907312650),
    ],
)
def test_nothing_else_may_change(clock, field, old, new):
    assert changes({field: old}, {field: new}, NOW - 30) is None


@pytest.mark.parametrize(
    ("generate", "old", "new", "may_change"),
    [
        (lambda: random.randint(1, 9999), 731, 8264, True),
        (lambda: [random.randrange(10**6) for _ in "a"], "ORD-482137", "ORD-90577", True),
        (lambda: secrets.token_hex(3), "draft-9f3ac0", "draft-417762", True),
        (lambda: uuid.uuid4().hex[:6], "9f3ac0", "07d2e6", True),
        (lambda: secrets.token_urlsafe(4), "order-k-Zp3w", "order-Tq8_Ug", True),
        (lambda: random.choices(string.ascii_uppercase, k=6), "KQZMWA", "BRTXNE", True),
        (lambda: random.randint(1, 9999), 1001, 1002, False),
        (lambda: random.randint(1, 9999), 1500, 2700, False),
        (lambda: random.randint(1, 9999), "alice", "carol", False),
        (lambda: secrets.token_urlsafe(4), "alice-k7Zp3w", "carol-Tq8xUg", False),
        (lambda: pay(None), 4821, 9057, False),
    ],
)
def test_a_short_id_may_change_only_in_a_handler_that_generates_such_ids(clock, generate, old, new, may_change):
    assert bool(changes({"a": old}, {"a": new}, NOW - 30, short_id_pattern(generate))) == may_change


@pytest.mark.parametrize("counts_rounds", [False, True])
def test_a_handler_with_short_random_ids_finishes(play, upstream, counts_rounds):
    chance = random.Random(1)

    async def order(ctx):
        if counts_rounds:
            ctx.state["rounds"] = ctx.state.get("rounds", 0) + 1
        for _ in range(2):
            await ctx.request("GET", "/stock", query={"v": chance.randint(1000, 9999)})
            await ctx.request("POST", "/orders", json={"number": chance.randint(1000, 9999)})
            await ctx.once(str, f"job-{chance.randint(1000, 9999)}")
            await ctx.confirm("Go on?")

    assert "isError" not in play(order)
    assert len(upstream.requests) == 4


def test_a_task_with_a_short_random_id_finishes(start, upstream):
    chance = random.Random(1)

    async def order(ctx):
        await ctx.request("POST", "/orders", json={"number": chance.randint(1000, 9999), "at": time.monotonic_ns()})
        await ctx.confirm("Go on?")

    client = TaskClient(start(*with_handlers(order, task=True)).url.geturl())
    id = client.begin("order")
    client.answer(id, client.question(id), confirm=True)
    assert "isError" not in client.result(id)
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("reused", [False, True])
def test_a_draft_named_after_the_clock_is_not_sent_under_another_name(play, upstream, reused):
    seconds = itertools.count(int(time.time()))

    async def draft(ctx):
        now = next(seconds)
        await ctx.request("PUT", "/drafts/{id}", params={"id": (name := f"draft-{now}")})
        await ctx.confirm("Send it?")
        await ctx.request("POST", "/sent", json={"draft": name} if reused else {"at": now})

    assert bool(stopped(play(draft))) == reused
    assert len(upstream.requests) == 2 - reused


def test_a_yes_does_not_outlast_a_read_of_another_path(play, upstream):
    drafts, answers = iter("abb"), iter([YES, NO])

    async def send(ctx):
        await ctx.request("GET", f"/drafts/{next(drafts)}")
        return [await ctx.confirm("Send it?")]

    assert play(send, respond=lambda message: next(answers))["structuredContent"] == [False]


def test_hundreds_of_writes_are_replayed_and_their_ids_still_checked(play, upstream):
    async def bulk(ctx):
        ids = [uuid.uuid4().hex for _ in range(450)]
        await asyncio.gather(*(ctx.once(lambda n, id: "x" * 300, n, id) for n, id in enumerate(ids)))
        await ctx.confirm("Go on?")
        await pay(ctx, "alice")
        await pay(ctx, ids[300])

    assert stopped(play(bulk))
    assert [body["to"] for body in bodies(upstream)] == ["alice"]


def test_a_question_larger_than_the_limit_can_be_asked(play, monkeypatch):
    async def long(ctx):
        return [await ctx.confirm("Go on? " * 20_000)]

    monkeypatch.setattr(journal, "MAX_BYTES", 10_000)
    assert play(long)["structuredContent"] == [True]


@pytest.mark.parametrize("kind", ["counts", "keeps", "notes before", "notes after", "indexes"])
def test_a_step_stored_by_0_1_0_is_matched_unless_state_may_have_skipped_it(kind):
    async def send():
        raise AssertionError("sent again")

    async def handler():
        dialogue.journal.state_read = True
        record.state["rounds"] += kind == "counts"
        record.state["paid"] += ["bob"] * (kind == "notes before")
        reply = await dialogue.journal.step("pay", {"key": uuid.uuid4().hex}, send, writes=True)
        record.state["paid"] += ["bob"] * (kind == "notes after")
        record.state["rounds"] += kind == "indexes"
        await dialogue.ask_all({"next": question})
        record.state["paid"] = []
        return await dialogue.journal.step("log", None, lambda: asyncio.sleep(0, reply), writes=True)

    question, step = confirmation("Next?"), Step("pay", True, fingerprint="0", value=Raw(b"7"))
    record = Record(asked={"next": question}, steps=[step], state={"rounds": 1, "paid": ["alice"]})
    dialogue = Dialogue(record, FORMS, {"next": YES})
    if kind in ("counts", "keeps"):
        assert asyncio.run(dialogue.run(handler)) == 7
    else:
        with pytest.raises(ToolError, match="so it stopped"):
            asyncio.run(dialogue.run(handler))


def test_a_write_whose_inputs_changed_stops_the_handler_even_if_it_catches_errors(play, upstream):
    amounts = itertools.count(100)

    async def draft(ctx):
        with suppress(BaseException):
            await pay(ctx, "alice", sum=next(amounts))
        await ctx.confirm("Send it?")
        await pay(ctx, "bob")

    assert stopped(play(draft))
    assert [body["sum"] for body in bodies(upstream)] == [100]


@pytest.mark.parametrize("use", ["send", "read", "show", "return"])
@pytest.mark.parametrize("generate", [secrets.token_hex, time.time_ns])
def test_a_handler_cannot_go_on_with_an_id_that_was_never_sent(play, upstream, use, generate):
    async def draft(ctx):
        id = generate()
        await ctx.request("PUT", "/drafts/{id}", params={"id": id})
        await ctx.confirm(f"Send {id if use == 'show' else 'it'}?")
        if use in ("send", "read"):
            await ctx.request("POST" if use == "send" else "GET", "/sent/{id}", params={"id": id})
        return id if use == "return" else None

    assert stopped(play(draft))
    assert len(upstream.requests) == 1


def test_times_and_ids_that_matter_to_one_call_only_do_not_stop_it(play, upstream):
    async def stamped(ctx):
        trace = {"X-Trace": uuid.uuid4().hex}
        for _ in range(2):
            await ctx.request("POST", "/a", json=[time.time(), iso(time.time()), random.random()], headers=trace)
            await ctx.once(lambda *_: None, datetime.now(UTC), uuid.uuid4(), ctx, {"b", "a"})
            await ctx.confirm("Go on?")

    assert "isError" not in play(stamped)
    assert len(upstream.requests) == 2


@pytest.mark.parametrize("names", [["alice", "bob"], [str(uuid.UUID(int=n * 7**44)) for n in (1, 2)]])
def test_a_loop_over_a_set_may_come_in_another_order(play, upstream, names):
    orders = itertools.cycle([names, names[::-1]])

    async def loop(ctx):
        paid = {name: (await pay(ctx, name))["sent"]["to"] for name in next(orders)}
        await ctx.confirm("Done?")
        return paid

    assert play(loop)["structuredContent"] == {name: name for name in names}
    assert len(upstream.requests) == 2


def test_an_id_from_a_reply_is_data_however_random_it_looks(play, upstream):
    ids, rounds = [str(uuid.uuid4()) for _ in range(2)], itertools.count()
    upstream.answer = Answer(ids)

    async def loop(ctx):
        await pay(ctx, (await ctx.call("listPets"))[next(rounds)])
        await ctx.confirm("Next?")

    assert stopped(play(loop))
    assert [body["to"] for body in bodies(upstream)] == ids[:1]


@pytest.mark.parametrize("then", ["write", "return"])
def test_a_write_that_the_next_run_does_not_reach_is_reported(play, upstream, then):
    rounds = itertools.count()

    async def fickle(ctx):
        if not next(rounds):
            await ctx.call("addPet", name="Rex")
        await ctx.confirm("Go on?")
        if then == "write":
            await pay(ctx)

    assert stopped(play(fickle))
    assert upstream.lines == ["POST /pets"]


@pytest.mark.parametrize("filtered", [False, True])
def test_branches_that_state_skips_leave_the_others_their_own_writes(play, upstream, filtered):
    async def payroll(ctx):
        paid = ctx.state.setdefault("paid", [])

        async def one(name, delay):
            if name not in paid:
                await asyncio.sleep(delay)
                if name != "bob" or await ctx.confirm("Pay bob?"):
                    await pay(ctx, name)
                    paid.append(name)

        people = {"alice": 0.0, "bob": 0.2, "carol": 0.3}
        await asyncio.gather(*(one(name, delay) for name, delay in people.items() if not (filtered and name in paid)))

    assert "isError" not in play(payroll)
    assert sorted(body["to"] for body in bodies(upstream)) == ["alice", "bob", "carol"]


@pytest.mark.parametrize("noted_first", [False, True])
def test_an_equal_write_after_one_that_state_skips_is_not_reported_as_done(play, upstream, noted_first):
    async def tickets(ctx):
        done = ctx.state.setdefault("done", [])
        for name in [name for name in ("alice", "bob") if name not in done]:
            await pay(ctx)
            done += [name] * noted_first
            await ctx.confirm(f"Keep {name}'s?")
            done += [name] * (not noted_first)

    assert stopped(play(tickets))
    assert len(upstream.requests) == 2 - noted_first


def test_state_that_only_counts_rounds_stops_nothing(play, upstream):
    async def counting(ctx):
        ctx.state["rounds"] = ctx.state.get("rounds", 0) + 1
        return [[(await pay(ctx))["number"], await ctx.confirm("More?")] for _ in range(2)]

    assert play(counting)["structuredContent"] == [[1, True], [2, True]]


@pytest.mark.parametrize("locked", [False, True])
def test_equal_questions_are_answered_in_the_branch_that_asked(play, upstream, locked):
    delays, answers = itertools.cycle([0.0, 0.05, 0.05, 0.0]), iter([NO, YES])

    async def twins(ctx):
        lock = asyncio.Semaphore(1 if locked else 2)

        async def one(name):
            await asyncio.sleep(next(delays))
            async with lock:
                return await ctx.confirm("Go on?")

        return await asyncio.gather(one("alice"), one("bob"))

    assert play(twins, respond=lambda message: next(answers))["structuredContent"] == [False, True]


def test_equal_writes_keep_their_replies_when_their_timing_changes(play, upstream):
    delays, seen = itertools.cycle([0.0, 0.05, 0.05, 0.0]), []

    async def twins(ctx):
        async def one(name):
            await asyncio.sleep(next(delays))
            return name, (await pay(ctx))["number"]

        seen.append(dict([await done for done in asyncio.as_completed([one("alice"), one("bob")])]))
        await ctx.confirm("Go on?")

    assert "isError" not in play(twins)
    assert seen[0] == seen[1] and len(upstream.requests) == 2


def test_workers_that_drain_a_queue_may_take_other_items(play, upstream):
    chance, asked = random.Random(1), []

    async def pool(ctx):
        queue, paid = asyncio.Queue(), {}

        async def work():
            while True:
                name = await queue.get()
                await asyncio.sleep(chance.random() / 100)
                paid[name] = (await pay(ctx, name))["sent"]["to"]
                if name % 2:
                    await ctx.confirm(f"Keep {name}?")
                queue.task_done()

        async with asyncio.TaskGroup() as group:
            workers = [group.create_task(work()) for _ in range(3)]
            for name in range(8):
                queue.put_nowait(name)
            await queue.join()
            for worker in workers:
                worker.cancel()
        return [paid[name] for name in range(8)]

    assert play(pool, respond=lambda message: asked.append(message) or YES)["structuredContent"] == list(range(8))
    assert len(upstream.requests) == 8 and len(asked) == 4


def test_a_blocking_handler_may_call_from_its_own_threads_and_through_other_handlers(play, upstream):
    def outer(ctx):
        with ThreadPoolExecutor(3) as threads:
            return list(threads.map(lambda n: ctx.wait(ctx.call("inner", n=n)), range(5)))

    def inner(ctx, n):
        time.sleep(random.random() / 100)
        reply = ctx.wait(pay(ctx, n))
        return ctx.wait(ctx.confirm(f"Keep {n}?")) and reply["sent"]["to"]

    assert play(outer, inner)["structuredContent"] == list(range(5))
    assert len(upstream.requests) == 5


def test_a_step_that_timed_out_times_out_again(play, upstream):
    upstream.answer = lambda seen: time.sleep(0.6 * (len(upstream.requests) == 1)) or Answer()

    async def impatient(ctx):
        try:
            await asyncio.wait_for(pay(ctx), 0.3)
        except TimeoutError:
            await pay(ctx)
            return ["timed out", await ctx.confirm("Go on?")]

    assert play(impatient)["structuredContent"] == ["timed out", True]
    assert len(upstream.requests) == 2


def test_a_yes_covers_its_own_branch_and_what_follows_it(play, upstream):
    async def cull(ctx):
        async def one(id):
            await ctx.confirm(f"Covered {id}?", covers="deletePet" if id == 1 else ())
            with suppress(ToolError):
                await ctx.call("deletePet", id=id)

        await asyncio.gather(one(1), one(2))
        await ctx.call("deletePet", id=3)

    assert "isError" not in play(cull, respond=lambda message: YES if message.startswith("Covered") else NO)
    assert upstream.lines == ["DELETE /pets/1", "DELETE /pets/3"]


def test_a_2025_client_gets_the_same_replay(start, upstream):
    chance = random.Random(1)

    async def both(ctx):
        async def one(name):
            reply = await pay(ctx, name, number=chance.randint(1000, 9999))
            return await ctx.confirm("Keep it?") and reply["to"]

        return {"kept": await asyncio.gather(one("alice"), one("bob"))}

    upstream.answer = lambda seen: Answer(seen.json)
    client, request = start(*with_handlers(both)), {"jsonrpc": "2.0", "id": 1}
    hello = {"protocolVersion": "2025-11-25", "capabilities": FORMS}
    session = client.post(request | {"method": "initialize", "params": hello}).headers["mcp-session-id"]
    client.headers = {"MCP-Protocol-Version": "2025-11-25", "Mcp-Session-Id": session}
    with client.open(request | {"method": "tools/call", "params": {"name": "both"}}) as connection:
        for message in events(connection.getresponse()):
            if "method" in message:
                client.post({"jsonrpc": "2.0", "id": message["id"], "result": YES})
    assert message["result"]["structuredContent"] == {"kept": ["alice", "bob"]}
    assert len(upstream.requests) == 2


def test_the_loops_own_task_factory_is_used_and_restored():
    made = []

    def factory(loop, coro, **options):
        made.append(coro.__name__)
        return asyncio.Task(coro, loop=loop, **options)

    async def main():
        (loop := asyncio.get_running_loop()).set_task_factory(factory)
        with tracking_tasks(), tracking_tasks():
            await asyncio.create_task(asyncio.sleep(0))
        return list(made), loop.get_task_factory()

    assert asyncio.run(main()) == (["sleep"], factory)


def test_a_handler_that_never_asks_keeps_no_more_than_the_limit(monkeypatch):
    async def read():
        return "x" * 100_000

    async def main():
        async def handler():
            return sum([len(await dialogue.journal.step("read", n, read, writes=n % 2 == 0)) for n in range(500)])

        dialogue = Dialogue(Record(), FORMS, {})
        return await dialogue.run(handler), tracemalloc.get_traced_memory()[1]

    monkeypatch.setattr(journal, "MAX_BYTES", 1 << 20)
    tracemalloc.start()
    try:
        total, peak = asyncio.run(main())
    finally:
        tracemalloc.stop()
    assert total == 50_000_000 and peak < 5 << 20


@pytest.mark.parametrize("where", ["reply", "state"])
def test_a_question_past_the_limit_is_an_error_that_names_the_writes(play, upstream, monkeypatch, where):
    async def hoard(ctx):
        if where == "reply":
            await ctx.once(lambda: "x" * 20_000)
        else:
            ctx.state["all"] = "x" * 20_000
        await ctx.call("addPet", name="Rex")
        await ctx.confirm("Go on?")

    monkeypatch.setattr(journal, "MAX_BYTES", 10_000)
    message = text_of(play(hoard))
    assert "16 MB" in message and "addPet; check the effect" in message


def test_a_fault_in_the_server_after_a_write_names_it(start, monkeypatch):
    async def exhausted(*args):
        raise MemoryError

    async def asks(ctx):
        await ctx.call("addPet", name="Rex")
        await ctx.confirm("Go on?")

    async def unsendable(ctx):
        await ctx.call("addPet", name="Rex")
        return ToolResult([text("a"), object()])

    monkeypatch.setattr(RequestStates, "issue", exhausted)
    client = start(*with_handlers(asks, unsendable))
    assert all("already called addPet" in text_of(client.call(name)) for name in ("asks", "unsendable"))


def test_a_yes_holds_only_for_the_account_that_asked(start, upstream):
    client = {"MCP_AUTH_KEY_CLIENT_ID": "staging", "MCP_AUTH_KEY_CLIENT_SECRET": "old"}
    answer = accept(start(**client).call("deletePet", {"id": 7}), confirm=True)
    for other in ({"MCP_AUTH_KEY_CLIENT_ID": "production"}, {"MCP_UPSTREAM_HEADERS": "X-Tenant: another"}):
        refused = start(**client | other).try_call("deletePet", {"id": 7}, **answer)
        assert "other credentials" in refused.error["message"]
    assert not upstream.requests
    start(**client | {"MCP_AUTH_KEY_CLIENT_SECRET": "new"}).call("deletePet", {"id": 7}, **answer)
    assert upstream.lines == ["DELETE /pets/7"]
