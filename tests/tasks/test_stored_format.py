"""The field names and tags of stored structs are those that release 0.1.0 wrote."""

import asyncio

import msgspec
import pytest

from mcpgen.runtime.caller import Caller, Credential, MissingCredential, SubjectToken
from mcpgen.runtime.store.sqlite import SqliteStore
from mcpgen.runtime.store.vault import Vault
from mcpgen.runtime.tasks.task import Task, TaskInput, TaskStore

INPUT = (
    b'{"arguments":{"id":1},"caller":{"id":"user:ada","scopes":null,"upstream":{"api":%s},"expires":2.5},'
    b'"capabilities":{},"trace":{}}'
)


@pytest.mark.parametrize(
    ("stored", "auth"),
    [
        (b'{"type":"Credential","text":"key"}', Credential("key")),
        (b'{"type":"Subject","text":"token"}', SubjectToken("token")),
        (b'{"type":"Lacking","reason":"none was sent"}', MissingCredential("none was sent")),
    ],
)
def test_a_task_input_decodes_with_each_kind_of_upstream_auth(tmp_path, stored, auth):
    async def read():
        store = SqliteStore(tmp_path / "store.sqlite3")
        vault = Vault([], None, store)
        try:
            await store.put("order:1", await vault.encrypt(INPUT % stored, "order:1"), 60)
            return await TaskStore(vault, store).load_input("1")
        finally:
            await store.close()

    assert asyncio.run(read()) == TaskInput({"id": 1}, Caller("user:ada", None, {"api": auth}, 2.5), {}, {})


def test_a_task_keeps_the_stored_names_of_its_round_and_heartbeat():
    stored = b'{"id":"1","tool":"t","caller":"c","queue":"q","created":0.0,"updated":0.0,"ttl":60.0,"turn":2,"pulse":3}'
    task = msgspec.json.decode(stored, type=Task)
    assert (task.round_number, task.heartbeat) == (2, 3)
    assert msgspec.json.encode(task) == stored
