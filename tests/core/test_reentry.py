"""A handler that runs again after an answer neither loses nor repeats a call, however it is written."""

import asyncio
import itertools
import random
import threading
import time
import uuid
from collections import Counter

import pytest
from msgspec.structs import replace

from mcpgen.runtime.elicitation.branches import tracking_tasks
from mcpgen.runtime.elicitation.dialogue import Dialogue, Record
from mcpgen.runtime.errors import FORBIDDEN, RpcError
from mcpgen.runtime.execution import handlers
from mcpgen.runtime.handler import ToolError, form
from support.client import FORMS, YES, accept, text_of
from support.pets import with_handlers
from support.upstream import Answer


def agree(client, name):
    """The outcome of a call for a user who agrees to everything."""
    result = client.call(name)
    for _ in range(20):
        if result["resultType"] == "complete":
            return result
        responses = dict.fromkeys(result["inputRequests"], YES)
        result = client.call(name, requestState=result["requestState"], inputResponses=responses)
    raise AssertionError("the questions do not end")


@pytest.mark.parametrize("stamped", [False, True])
@pytest.mark.parametrize("workers", [2, 6])
def test_concurrent_branches_each_get_their_own_outcomes_once(workers, stamped):
    async def play(chance):
        done = Counter()

        async def handler(dialogue):
            async def step(name, item):
                async def action():
                    done[name, item] += 1
                    for _ in range(chance.randrange(40)):
                        await asyncio.sleep(0)
                    return item

                inputs = [item, uuid.uuid4() if stamped else None]
                assert await dialogue.journal.step(name, inputs, action, writes=True) == item

            async def work():
                for item in items:
                    await asyncio.gather(step("read", item), step("note", item))
                    await step("write", item)
                    await dialogue.confirm(f"Delete {item}?")
                    await step("delete", item)

            items = iter(range(6))
            with tracking_tasks():
                return await asyncio.gather(*(work() for _ in range(workers)))

        record = Record()
        while True:
            dialogue = Dialogue(record, FORMS, dict.fromkeys(record.asked, YES))
            if await dialogue.run(lambda dialogue=dialogue: handler(dialogue)):
                return done

    for seed in range(40):
        done = asyncio.run(play(random.Random(seed)))
        assert done == Counter(itertools.product(("read", "note", "write", "delete"), range(6))), seed


def test_a_slow_branch_does_not_take_the_write_of_a_quick_one(start, upstream):
    async def retire(ctx):
        async def one(id):
            await ctx.call("getPet", id=id)
            await ctx.call("addPet", name=f"heir of {id}")
            await ctx.call("deletePet", id=id)

        await asyncio.gather(one(1), one(2))

    upstream.answer = lambda seen: time.sleep(0.1 * (seen.line == "GET /pets/1")) or Answer()
    assert "isError" not in agree(start(*with_handlers(retire)), "retire")
    assert sorted(seen.json["name"] for seen in upstream.requests if seen.body) == ["heir of 1", "heir of 2"]


def test_calls_that_change_their_order_stop_the_handler(start, upstream):
    async def fickle(ctx):
        names = ["Max", "Rex"] if ctx.state else ["Rex", "Max"]
        ctx.state["again"] = True
        for name in names:
            await ctx.call("addPet", name=name)
            await ctx.inputs({"go": form("Go on?", {})})

    assert "changed their order" in text_of(agree(start(*with_handlers(fickle)), "fickle"))
    assert upstream.lines == ["POST /pets"]


def test_a_read_after_an_answer_is_fresh(start, upstream):
    async def compare(ctx):
        if not ctx.state:
            ctx.state["before"] = await ctx.call("getPet", id=1)
        await ctx.confirm("Look again?")
        return [ctx.state["before"], await ctx.call("getPet", id=1)]

    upstream.answer = lambda seen: Answer(len(upstream.requests))
    assert agree(start(*with_handlers(compare)), "compare")["structuredContent"] == [1, 2]


def test_a_branch_that_outlives_its_round_leaves_the_questions_alone():
    async def play():
        async def late():
            await asyncio.sleep(0)
            await dialogue.confirm("Late?")

        async def handler():
            branches.append(asyncio.create_task(late()))
            await dialogue.confirm("Early?")

        dialogue, branches = Dialogue(Record(), FORMS, {}), []
        await dialogue.run(handler)
        await asyncio.gather(*branches, return_exceptions=True)
        return dialogue.record.asked

    assert len(asyncio.run(play())) == 1


def test_questions_in_loops_and_gathers_come_to_an_end(start, upstream):
    async def twice(ctx):
        return [await ctx.inputs({"n": form("How many?", {"n": int})}) for _ in range(2)]

    async def restless(ctx):
        await ctx.confirm(f"Go on with {uuid.uuid4()}?")

    async def lenient(ctx):
        return [each["ok"] for each in await asyncio.gather(ctx.call("deletePet", id=1), return_exceptions=True)]

    client = start(*with_handlers(twice, restless, lenient))
    result = client.call("twice", **accept(client.call("twice", **accept(client.call("twice"), n=1)), n=2))
    assert [each["n"]["content"] for each in result["structuredContent"]] == [{"n": 1}, {"n": 2}]
    assert "changes each time" in text_of(agree(client, "restless"))
    assert agree(client, "lenient")["structuredContent"] == [True]


def test_once_is_one_step_that_ends_the_same_in_every_round(start, upstream):
    async def nested(ctx):
        async def add():
            return await ctx.call("addPet", name=str(uuid.uuid4()))

        pets = [await ctx.once(add), await add()]
        try:
            await ctx.once(int, "private detail")
        except ToolError as error:
            return [pets, str(error), await ctx.confirm("Go on?")]

    upstream.answer = lambda seen: Answer(len(upstream.requests))
    pets, error, _ = agree(start(*with_handlers(nested)), "nested")["structuredContent"]
    assert pets == [1, 2] and "private detail" not in error


def test_every_way_to_fail_gets_a_response(start):
    async def grouped(ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.call("getPet", id="seven"))

    async def cancels(ctx):
        (task := asyncio.create_task(asyncio.sleep(1))).cancel()
        await task

    def exhausted(ctx):
        return next(iter(()))

    async def leaves(ctx):
        await ctx.once(exit)

    async def hoards(ctx):
        ctx.state["lock"] = threading.Lock()
        await ctx.confirm("Sure?")

    async def strays(ctx):
        await ctx.request("GET", "/pets/%2e%2e/admin")

    async def forgets(ctx):
        await ctx.request("PUT", "/pets/{id}")

    said = {grouped: "must be an integer", hoards: "ctx.state", strays: "another path"}
    said |= dict.fromkeys((cancels, exhausted, leaves, forgets), "failed")
    client = start(*with_handlers(*said))
    for function, words in said.items():
        assert words in text_of(client.call(function.__name__)), function


def test_an_error_names_the_writes_that_may_have_gone_through(start, upstream):
    async def forbidden(ctx):
        await ctx.call("addPet", name="Rex")
        raise RpcError(FORBIDDEN, "A scope is missing.")

    async def unsendable(ctx):
        await ctx.call("addPet", name="Rex")
        return object()

    client = start(*with_handlers(forbidden, unsendable))
    assert all("already called addPet" in text_of(client.call(name)) for name in ("forbidden", "unsendable"))
    upstream.answer = Answer(status=422)
    assert "already called" not in text_of(client.call("forbidden"))


def test_blocking_handlers_cannot_take_the_threads_that_they_wait_for(start, monkeypatch):
    def outer(ctx):
        return ctx.wait(ctx.once(abs, -1))

    monkeypatch.setattr(handlers, "_THREADS", 1)
    assert start(*with_handlers(outer)).call("outer")["structuredContent"] == 1


def test_a_function_gets_only_arguments_that_were_checked_and_in_their_types(start):
    async def count(ctx, top_n, ids=(), note=None):
        return repr([top_n, ids, note])

    integer = {"type": "integer"}
    schema = {"type": "object", "properties": {"top-n": integer, "ids": {"type": "array", "items": integer}}}
    server, handlers = with_handlers(count)
    tools = tuple(replace(tool, input=schema) if tool.name == "count" else tool for tool in server.tools)
    client = start(replace(server, tools=tools), handlers)
    assert text_of(client.call("count", {"top-n": 2.0, "ids": [1.0], "note": 3.0})) == "[2, [1], 3.0]"
    for stranger in ("top_n", "other"):
        assert f'not take the argument "{stranger}"' in text_of(client.call("count", {"top-n": 2, stranger: "x"}))
