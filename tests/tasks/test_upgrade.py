"""Confirmations and tasks that release 0.1.0 stored still finish.

Running this file with that release's Python, and `tests` on its path, writes the fixture. It sets the clock a century
ahead, so nothing in the fixture expires. States are bound to the API's URL, so the API is reached as a proxy.
"""

import asyncio
import json
import os
import sqlite3
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from mcpgen.runtime.app import create_app
from mcpgen.runtime.settings import Settings
from mcpgen.runtime.tasks.workers import Workers
from support.client import YES, text_of
from support.pets import DELETE_PET, with_handlers, with_tools
from support.servers import serving
from support.tasks import TaskClient
from support.upstream import Answer, Upstream

FIXTURE = Path(__file__).with_name("store-0.1.0.json")
URL = "http://pets.invalid"


async def adopt(ctx):
    async def add(name):
        return (await ctx.request("POST", "/pets", json={"name": name, "key": uuid.uuid4().hex}))["name"]

    names = await asyncio.gather(add("Rex"), add("Max"))
    await ctx.call("getPet", id=1)
    reference = await ctx.once(str.upper, "abc")
    await ctx.confirm("First?")
    names.append((await ctx.call("addPet", name="Tom"))["name"])
    await ctx.confirm("Second?")
    names.append(await add("Kit"))
    await ctx.confirm("Third?")
    return [*names, reference]


async def pay(ctx):
    paid = ctx.state.setdefault("paid", [])
    for name in ("Rex", "Max"):
        if name not in paid:
            await ctx.request("POST", "/pets", json={"name": name, "key": uuid.uuid4().hex})
            paid.append(name)
            await ctx.confirm("Next?")


HANDLERS, FUNCTIONS = with_handlers(adopt, pay, task=True)
SERVER = with_tools(*HANDLERS.tools, replace(DELETE_PET, task=True))


def echo(seen):
    return Answer(seen.json if seen.body else {"ok": True})


def retry(result):
    return {"requestState": result["requestState"], "inputResponses": dict.fromkeys(result["inputRequests"], YES)}


def write_fixture(path):
    now = time.time
    time.time = lambda: now() + 100 * 365 * 86400
    with Upstream() as upstream:
        upstream.answer, os.environ["http_proxy"] = echo, upstream.url
        env = {"MCP_UPSTREAM_URL": URL, "MCP_STORE": f"sqlite:///{path}", "http_proxy": upstream.url}
        module = SimpleNamespace(adopt=adopt, pay=pay)
        with serving(create_app(SERVER, module, Settings.read(env))) as origin:
            client = TaskClient(f"{origin}/mcp")
            held = {
                "confirmation": retry(client.plain.call("deletePet", {"id": 7})),
                "handler": retry(client.plain.call("adopt", **retry(client.plain.call("adopt")))),
                "skipping": retry(client.plain.call("pay")),
                "asking": (id := client.begin("adopt")),
            }
            client.answer(id, client.question(id), confirm=True)
            client.question(id)
        Workers.start = lambda self: None
        with serving(create_app(SERVER, module, Settings.read(env))) as origin:
            client = TaskClient(f"{origin}/mcp")
            held["waiting"] = client.begin("deletePet", {"id": 8}, **retry(client.call("deletePet", {"id": 8})))
    with closing(sqlite3.connect(path)) as db:
        dump = [*db.iterdump(), f"PRAGMA user_version = {db.execute('PRAGMA user_version').fetchone()[0]};"]
    FIXTURE.write_text(json.dumps(held | {"store": dump}, indent=1) + "\n")


@pytest.fixture
def held(store):
    """What the clients of 0.1.0 hold, with its store in place."""
    fixture = json.loads(FIXTURE.read_text())
    with closing(sqlite3.connect(store)) as db:
        db.executescript("\n".join(fixture["store"]))
    return fixture


@pytest.fixture
def upgraded(held, start, upstream, monkeypatch):
    upstream.answer = echo
    monkeypatch.setenv("http_proxy", upstream.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    usual = {"MCP_UPSTREAM_URL": URL, "http_proxy": upstream.url, "MCP_TASK_LEASE": "1s"}
    return lambda **env: start(SERVER, FUNCTIONS, **usual | env)


def added(upstream):
    return [seen.json["name"] for seen in upstream.requests if seen.body]


def test_a_confirmation_finishes(upgraded, held, upstream):
    assert "isError" not in upgraded().plain.call("deletePet", {"id": 7}, **held["confirmation"])
    assert upstream.lines.count(f"DELETE {URL}/pets/7") == 1


def test_a_handler_goes_on_from_its_journal(upgraded, held, upstream):
    client = upgraded().plain
    result = client.call("adopt", **retry(client.call("adopt", **held["handler"])))
    assert result["structuredContent"] == ["Rex", "Max", "Tom", "Kit", "ABC"]
    assert added(upstream) == ["Kit"] and f"GET {URL}/pets/1" not in upstream.lines


def test_a_write_is_not_taken_for_one_that_the_handler_skips(upgraded, held, upstream):
    result = upgraded().plain.call("pay", **held["skipping"])
    assert result["isError"] and "already called POST /pets" in text_of(result)
    assert added(upstream) == []


def test_tasks_finish(upgraded, held, upstream):
    client = upgraded()
    for _ in range(2):
        client.answer(held["asking"], client.question(held["asking"]), confirm=True)
    assert client.result(held["asking"])["structuredContent"] == ["Rex", "Max", "Tom", "Kit", "ABC"]
    assert "isError" not in client.result(held["waiting"])
    assert sorted(upstream.lines) == [f"DELETE {URL}/pets/8", f"POST {URL}/pets"]


def test_a_confirmed_task_asks_again_under_other_credentials(upgraded, held, upstream):
    client = upgraded(MCP_UPSTREAM_HEADERS="X-Tenant: another")
    key = client.question(held["waiting"])
    assert not upstream.requests
    client.answer(held["waiting"], key, confirm=True)
    assert "isError" not in client.result(held["waiting"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_fixture(f"{folder}/store.db")
