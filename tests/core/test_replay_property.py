"""Random trees of concurrent calls and questions: no write is repeated, dropped or given another's reply."""

import asyncio
import itertools
import random
import time
import uuid
from collections import Counter

import pytest

from support.client import text_of
from support.pets import with_handlers
from support.upstream import Answer

SEEDS = range(40)
LEAVES = ("write", "write", "read", "sleep", "ask", "draft")
JOINS = ("sequence", "gather", "group", "tasks", "wait_for", "as_completed", "semaphore", "pool", "thread")


def random_tree(chance, names, depth):
    if depth == 0 or chance.random() < 0.15:
        return chance.choice(LEAVES), next(names)
    return chance.choice(JOINS), [random_tree(chance, names, depth - 1) for _ in range(chance.randint(2, 3))]


def expected_writes(node):
    kind, content = node
    if kind in JOINS:
        return [name for child in content for name in expected_writes(child)]
    return {"write": [content], "ask": [content], "draft": [f"{content} draft", content]}.get(kind, [])


class Interpreter:
    """Runs a tree as a handler would. `delays` lasts across rounds, so each round has another timing."""

    def __init__(self, ctx, delays):
        self.ctx, self.delays, self.replies = ctx, delays, {}

    async def run(self, node):
        await getattr(self, node[0])(node[1])

    async def write(self, name, answer=None):
        body = {"to": name, "answer": answer, "key": str(uuid.uuid4()), "at": time.time()}
        self.replies[name] = await self.ctx.request("POST", "/payments", json=body)

    async def read(self, name):
        assert await self.ctx.request("GET", "/accounts/{id}", params={"id": name}) == f"/accounts/{name}"

    async def sleep(self, _name):
        await asyncio.sleep(self.delays.random() / 100)

    async def ask(self, name):
        answer = (await self.ctx.ask(name, text=str))["text"]
        assert answer.startswith(f"{name} ")
        await self.write(name, answer)

    async def draft(self, name):
        """Every draft asks the very same question."""
        await self.write(f"{name} draft")
        await self.sleep(name)
        await self.write(name, (await self.ctx.ask("Send it?", text=str))["text"])

    async def sequence(self, nodes):
        for node in nodes:
            await self.run(node)

    async def gather(self, nodes):
        await asyncio.gather(*map(self.run, nodes))

    async def group(self, nodes):
        async with asyncio.TaskGroup() as group:
            for node in nodes:
                group.create_task(self.run(node))

    async def tasks(self, nodes):
        tasks = [asyncio.create_task(self.run(node)) for node in nodes[1:]]
        await self.run(nodes[0])
        for task in tasks:
            await task

    async def wait_for(self, nodes):
        for node in nodes:
            await asyncio.wait_for(self.run(node), 60)

    async def as_completed(self, nodes):
        # It starts its tasks in the order of a set, which differs in each round.
        for done in asyncio.as_completed([self.run(node) for node in nodes]):
            await done

    async def semaphore(self, nodes):
        limit = asyncio.Semaphore(2)

        async def limited(node):
            async with limit:
                await self.run(node)

        await asyncio.gather(*map(limited, nodes))

    async def pool(self, nodes):
        queue = iter(nodes)
        await asyncio.gather(self.sequence(queue), self.sequence(queue))

    async def thread(self, nodes):
        await asyncio.to_thread(lambda: [self.ctx.wait(self.run(node)) for node in nodes])


@pytest.mark.parametrize("seeds", [SEEDS[:20], SEEDS[20:]], ids=str)
def test_every_write_is_sent_once_and_gets_its_own_reply(start, upstream, seeds):
    async def pay(ctx):
        await (interpreter := Interpreter(ctx, delays)).run(tree)
        await ctx.ask("A receipt?", text=str)
        return interpreter.replies

    def answer(seen):
        time.sleep(delays.random() / 200)
        return Answer(seen.json if seen.body else seen.target)

    upstream.answer = answer
    client = start(*with_handlers(pay), MCP_RATE_LIMIT="100000/second")
    for seed in seeds:
        delays, serial = random.Random(seed), itertools.count()
        tree = random_tree(random.Random(seed), (f"n{n}" for n in itertools.count()), 3)
        upstream.requests.clear()
        result, given = client.call("pay"), []
        while result["resultType"] == "input_required":
            texts = {key: f"{q['params']['message']} {next(serial)}" for key, q in result["inputRequests"].items()}
            given += texts.values()
            responses = {key: {"action": "accept", "content": {"text": text}} for key, text in texts.items()}
            result = client.call("pay", requestState=result["requestState"], inputResponses=responses)
        sent = [seen.json for seen in upstream.requests if seen.body]
        assert Counter(body["to"] for body in sent) == Counter(expected_writes(tree)), (seed, tree, text_of(result))
        assert result.get("structuredContent") == {body["to"]: body for body in sent}, (seed, tree, text_of(result))
        assert sorted(body["answer"] for body in sent if body["answer"]) == sorted(given[:-1]), (seed, tree)
