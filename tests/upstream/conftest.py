import asyncio
from contextlib import aclosing

import pytest

from mcpgen.runtime.caller import LOCAL
from mcpgen.runtime.declarations import READS, WRITES, Api, Operation, Server
from mcpgen.runtime.settings import Settings
from mcpgen.runtime.upstream.sender import Upstreams


class Bench:
    """One operation of one API. A GET reads, and any other method writes."""

    def __init__(self, url, method="GET", path="/things", *, env=None, schemes=(), needs=(), definitions=None, **more):
        more.setdefault("hints", READS if method in ("GET", "HEAD") else WRITES)
        more.setdefault("input", {"type": "object"})
        self.operation = Operation(name="op", method=method, path=path, **more)
        api = Api(base_url=url, schemes=schemes, security=needs)
        self.server = Server(name="bench", apis=(api,), tools=(self.operation,), definitions=definitions or {})
        self.upstreams = Upstreams(self.server, Settings.read(env or {}))

    def prepare(self, arguments=None):
        return self.upstreams.prepare(self.operation, arguments or {})

    def describe(self, arguments=None):
        return self.upstreams.describe(self.operation, self.prepare(arguments))

    async def send(self, arguments=None, caller=LOCAL):
        return await self.upstreams.send(self.operation, self.prepare(arguments), caller)

    async def aclose(self):
        await self.upstreams.close()

    def run(self, work):
        async def closing():
            async with aclosing(self):
                return await work

        return asyncio.run(closing())

    def call(self, arguments=None, caller=LOCAL):
        return self.run(self.send(arguments, caller))


@pytest.fixture(scope="session")
def bench():
    return Bench


@pytest.fixture(scope="session")
def build():
    """Return a function that builds an operation's request from arguments, without sending it."""
    return lambda arguments, path="/things", **more: Bench("http://127.0.0.1", "POST", path, **more).prepare(arguments)


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr("mcpgen.runtime.upstream.sender._FIRST_BACKOFF", 0.001)
