"""Tasks across real processes, on SQLite and on Valkey."""

import json
import signal
import socket
import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import pytest
from redis import Redis

from support.client import envelope, text_of
from support.servers import build, clean_env, free_port, listening, running, wait_for
from support.tasks import ENDS, TASKS, TaskClient
from support.upstream import Answer
from support.valkey import running_valkey

MANIFEST = """
mcpgen: 1
name: api
handlers: handlers.py
apis:
  shop: {base_url: "https://shop.invalid"}
tools:
  pay: {http: "POST /pay/{id}", description: Pay., args: {id: string}, task: true}
  status: {http: "GET /exports/{id}", args: {id: string}, hidden: true}
  export:
    http: POST /exports
    description: Export.
    task: {poll: status, until: done, every: 100ms}
  ship: {handler: ship, description: "Pay, then ask where to.", task: true}
"""
HANDLERS = """
async def ship(ctx):
    await ctx.call("pay", id="first")
    return (await ctx.ask("Where to?", city=str))["city"]
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    (folder / "handlers.py").write_text(HANDLERS)
    (folder / "manifest.yaml").write_text(MANIFEST)
    return build(folder / "manifest.yaml", folder / "server")


def valkey(folder, port=None):
    return running_valkey("--dir", folder, "--appendonly", "yes", "--appendfsync", "always", port=port)


@pytest.fixture(params=["sqlite", "valkey"])
def store(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/store.db"
    else:
        with valkey(tmp_path) as process:
            yield f"valkey://127.0.0.1:{process.port}"


@pytest.fixture
def launch(built, upstream):
    """Starts a replica, and gives its process and a client."""
    with ExitStack() as stack:

        def launch(store, **env):
            usual = {"MCP_STORE": store, "MCP_UPSTREAM_URL": upstream.url, "MCP_TASK_LEASE": "2s"}
            process = stack.enter_context(running(built, **usual | env))
            return process.child, TaskClient(process.url)

        yield launch


@contextmanager
def holding(upstream):
    """The API leaves payments unanswered, and exports unfinished, until the block ends."""
    released = threading.Event()

    def answer(seen):
        if seen.target.startswith("/pay"):
            released.wait(60)
        return Answer({"id": "e1", "done": released.is_set()}, 202 if seen.line == "POST /exports" else 200)

    upstream.answer = answer
    try:
        yield
    finally:
        released.set()


def writes(upstream):
    return Counter(seen.target for seen in upstream.requests if seen.method == "POST")


def test_kill_fails_running_work_and_loses_nothing_else(launch, store, upstream):
    process, client = launch(store, MCP_TASK_CONCURRENCY="1")
    finished = client.begin("pay", {"id": "finished"})
    result = client.result(finished)
    key = client.question(asking := client.begin("ship"))
    with holding(upstream):
        polled, cut, waiting = client.begin("export"), *(client.begin("pay", {"id": id}) for id in ("cut", "waiting"))
        wait_for(lambda: "POST /pay/cut" in upstream.lines, "the payment to be under way")
        process.kill()
        process.wait()
    assert "POST /pay/waiting" not in upstream.lines

    _, client = launch(store)
    wait_for(lambda: "POST /pay/waiting" in upstream.lines, "the waiting task to run with no one asking")
    client.answer(asking, key, city="Oslo")
    assert text_of(client.result(asking)) == "Oslo"
    assert client.result(finished) == result
    assert client.result(waiting)["structuredContent"] == client.result(polled)["structuredContent"]
    assert "was not run again" in client.until(cut, "failed")["error"]["message"]
    assert writes(upstream) == dict.fromkeys(["/pay/finished", "/pay/first", "/exports", "/pay/cut", "/pay/waiting"], 1)


def test_sigterm_finishes_running_work_and_leaves_the_rest_to_another_replica(launch, store, upstream):
    process, first = launch(store, MCP_TASK_CONCURRENCY="1", MCP_TASK_LEASE="1m")
    with holding(upstream):
        ids = [first.begin("export"), *(first.begin("pay", {"id": id}) for id in ("running", "waiting"))]
        wait_for(lambda: "POST /pay/running" in upstream.lines, "the payment to be under way")
        process.terminate()
        _, second = launch(store, MCP_TASK_LEASE="1m")
        wait_for(lambda: "POST /pay/waiting" in upstream.lines, "the other replica to take the waiting task")
        assert process.poll() is None
    assert process.wait(20) in (0, -signal.SIGTERM)
    assert [second.result(id)["structuredContent"]["done"] for id in ids] == [True] * 3
    assert writes(upstream) == {"/exports": 1, "/pay/running": 1, "/pay/waiting": 1}


def test_cancel_at_one_replica_closes_the_upstream_call_of_another(launch, store):
    with socket.create_server(("127.0.0.1", 0)) as api:
        api.settimeout(20)
        url = f"http://127.0.0.1:{api.getsockname()[1]}"
        _, first = launch(store, MCP_UPSTREAM_URL=url)
        id = first.begin("pay", {"id": "slow"})
        with api.accept()[0] as connection:
            connection.settimeout(10)
            _, second = launch(store, MCP_UPSTREAM_URL=url)
            second.cancel(id)
            assert connection.makefile("rb").read().startswith(b"POST /pay/slow ")
    assert first.get(id)["status"] == second.get(id)["status"] == "cancelled"


def test_two_replicas_share_input_and_a_kill_amid_many_tasks_repeats_none(launch, store, upstream):
    (process, first), (_, second) = launch(store, MCP_TASK_CONCURRENCY="4"), launch(store)
    asking = first.begin("ship")
    second.answer(asking, second.question(asking), city="Oslo")
    assert text_of(first.result(asking)) == "Oslo"

    upstream.answer = lambda seen: threading.Event().wait(0.05) or Answer()
    ids = {f"/pay/{n}": first.begin("pay", {"id": str(n)}) for n in range(100)}
    process.kill()
    statuses = {target: second.until(id, *ENDS)["status"] for target, id in ids.items()}
    sent = writes(upstream)
    assert set(sent.values()) == {1}
    assert all(target in sent for target, status in statuses.items() if status == "completed")
    assert Counter(statuses.values())["completed"] >= 96


def test_tasks_are_refused_while_valkey_is_down_and_go_on_after(launch, upstream, tmp_path):
    port = free_port()
    with holding(upstream), valkey(tmp_path, port) as store:
        _, client = launch(f"redis://127.0.0.1:{port}")
        id = client.begin("pay", {"id": "across"})
        wait_for(lambda: upstream.lines, "the payment to be under way")
        store.child.kill()
        store.child.wait()
    assert client.try_call("pay", {"id": "refused"}).refusal == (503, 503)
    assert client.send("tasks/get", {"taskId": id}).refusal == (503, 503)
    assert not client.plain.call("pay", {"id": "direct"}).get("isError")
    with valkey(tmp_path, port):
        wait_for(lambda: client.send("tasks/get", {"taskId": id}).status == 200, "the store to be back")
        assert not client.result(id).get("isError")
        client.result(client.begin("pay", {"id": "after"}))
    assert writes(upstream) == {"/pay/across": 1, "/pay/direct": 1, "/pay/after": 1}


@pytest.mark.parametrize("durable", [True, False])
def test_a_restart_of_valkey_runs_no_task_twice(launch, upstream, tmp_path, durable):
    port = free_port()
    run = partial(valkey, tmp_path, port) if durable else partial(running_valkey, "--dir", tmp_path, port=port)
    with run() as store, Redis("127.0.0.1", port) as admin:
        _, client = launch(f"redis://127.0.0.1:{port}", MCP_TASK_CONCURRENCY="1")
        key = client.question(asking := client.begin("ship"))
        with holding(upstream):
            _, waiting = (client.begin("pay", {"id": id}) for id in ("running", "waiting"))
            wait_for(lambda: "POST /pay/running" in upstream.lines, "the payment to be under way")
            admin.save()
            admin.bgrewriteaof()
        client.result(waiting)
        store.child.kill()
    with run():
        wait_for(lambda: client.send("tasks/get", {"taskId": waiting}).status == 200, "the store to be back")
        client.answer(asking, key, city="Oslo")
        assert {client.until(id, *ENDS)["status"] for id in (waiting, asking)} == {"completed" if durable else "failed"}
    assert set(writes(upstream).values()) == {1}


def test_the_official_client_follows_and_answers_tasks_under_several_workers(built, upstream, tmp_path):
    upstream.answer = lambda seen: Answer({"id": "e1", "done": True}, 202 if seen.line == "POST /exports" else 200)
    env = {"MCP_STORE": f"sqlite:///{tmp_path}/store.db", "MCP_UPSTREAM_URL": upstream.url}
    with running(built, "--workers", "2", **env) as server:
        command = ["node", Path(__file__).with_name("node") / "tasks.js", server.url]
        done = subprocess.run(command, env=clean_env(), capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr[-4000:]
        client = TaskClient(server.url)
        for id in [client.begin("pay", {"id": str(n)}) for n in range(40)]:
            client.result(id)
    exported, shipped = json.loads(done.stdout)
    assert (exported["structuredContent"]["done"], text_of(shipped)) == (True, "Oslo")
    assert list(writes(upstream).values()) == [1] * 42


def test_a_task_begun_over_stdio_is_there_under_uvicorn(built, upstream, tmp_path):
    env = {"MCP_STORE": f"sqlite:///{tmp_path}/store.db", "MCP_UPSTREAM_URL": upstream.url}
    call = envelope("tools/call", {"name": "export"}, capabilities={"extensions": {TASKS: {}}})
    command, pipes = [sys.executable, "-m", "api", "--stdio"], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with holding(upstream), subprocess.Popen(command, cwd=built, env=clean_env(**env), text=True, **pipes) as child:
        print(json.dumps(call), file=child.stdin, flush=True)
        id = json.loads(child.stdout.readline())["result"]["taskId"]
        wait_for(lambda: "GET /exports/e1" in upstream.lines, "the first poll")
    port = free_port()
    with listening([sys.executable, "-m", "uvicorn", "api.app:app", "--port", port], port, cwd=built, env=env) as http:
        assert TaskClient(http.url).result(id)["structuredContent"]["done"]
    assert writes(upstream) == {"/exports": 1}


def test_an_abandoned_valkey_queue_loses_the_entries_of_expired_tasks_only(launch, upstream, tmp_path):
    with valkey(tmp_path) as process, Redis(port=process.port) as redis, holding(upstream):
        store, stranger = f"valkey://127.0.0.1:{process.port}", f"tasks_{'a' * 24}"
        old, client = launch(store, MCP_TASK_CONCURRENCY="1", MCP_TASK_TTL="2s", MCP_UPSTREAM_HEADERS="X-Key: old")
        for id in "abc":
            client.begin("pay", {"id": id})
        old.kill()
        redis.set("mcp:another:task:live", b"sealed")
        redis.hset(f"huey.results.{stranger}", "live:0", b"")
        redis.lpush(f"huey.redis.{stranger}", "live:0", "expired:0")
        assert len(redis.keys("huey.*")) == 4
        launch(store, MCP_TASK_LEASE="500ms")
        kept = {f"huey.{kind}.{stranger}".encode() for kind in ("results", "redis")}
        wait_for(lambda: set(redis.keys("huey.*")) == kept, "the purge")
        assert redis.lrange(f"huey.redis.{stranger}", 0, -1) == [b"live:0"]
