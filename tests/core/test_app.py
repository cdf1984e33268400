"""The parts that `create_app` takes, and the path of a plain call."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.request import urlopen

import pytest
from fastapi import Depends, Header, HTTPException, Request
from msgspec.structs import replace

from mcpgen import runtime
from mcpgen.runtime.app import create_app
from mcpgen.runtime.command import main
from mcpgen.runtime.declarations import Api, Bearer
from mcpgen.runtime.errors import SettingError
from mcpgen.runtime.handler import Caller
from mcpgen.runtime.settings import Settings
from support.client import Client, text_of
from support.pets import GET_PET, PETS, with_tools
from support.servers import serving
from support.upstream import Answer


@pytest.fixture
def app_with(upstream):
    def app_with(server=PETS, env=(), **parts):
        return create_app(server, None, Settings.read({"MCP_UPSTREAM_URL": upstream.url, **dict(env)}), **parts)

    return app_with


def test_a_lifespan_surrounds_the_server_and_gives_its_state_to_dependencies(app_with):
    events = []

    @asynccontextmanager
    async def lifespan(app):
        events.append("open")
        yield {"key": "sesame"}
        events.append("close")

    def guard(request: Request, x_key: str = Header("")):
        if x_key != request.state.key:
            raise HTTPException(401)

    with serving(app_with(lifespan=lifespan, dependencies=[Depends(guard)])) as origin:
        client = Client(origin + "/mcp")
        assert [client.send("tools/list", headers={"X-Key": key}).status for key in ("no", "sesame")] == [401, 200]
    assert events == ["open", "close"]


async def by_header(request):
    name = request.headers.get("x-user")
    return name and Caller(name, scopes=frozenset({"read"} if name == "Ann Lee" else ()))


def test_an_authenticator_names_the_caller_and_opens_the_server_to_other_hosts(app_with, caplog):
    server = with_tools(replace(GET_PET, scopes=("read",)))
    with serving(app_with(server, authenticator=by_header)) as origin:
        client = Client(origin + "/mcp", headers={"Host": "pets.example"})
        statuses = [client.try_call("getPet", {"id": 1}, headers={"X-User": x}).status for x in (None, "Bo", "Ann Lee")]
        client.call("addPet", {"name": "Rex"}, headers={"X-User": "Ann Lee"})
    assert statuses == [401, 403, 200]
    assert [record.fields["caller"] for record in caplog.records if record.name == "mcp.audit"] == ["Ann%20Lee"]


def test_an_authenticator_does_not_silently_replace_configured_tokens(app_with):
    with pytest.raises(SettingError, match="MCP_BEARER_TOKENS"):
        app_with(env={"MCP_BEARER_TOKENS": "t" * 32}, authenticator=by_header)


def test_a_client_sends_the_requests_within_the_servers_limits(app_with, upstream):
    async def client(method, url, headers, body):
        if url.endswith("/2"):
            await asyncio.sleep(60)
        if method == "POST":
            raise OSError("no route")
        return 200, {"Content-Type": "application/json"}, json.dumps([url, "x" * 999 * url.endswith("/3")]).encode()

    env = {"MCP_UPSTREAM_TIMEOUT": "200ms", "MCP_MAX_REPLY": "500"}
    with serving(app_with(env=env, client=client)) as origin:
        call = Client(origin + "/mcp").call
        assert call("getPet", {"id": 1})["structuredContent"] == [f"{upstream.url}/pets/1", ""]
        assert "MCP_UPSTREAM_TIMEOUT" in text_of(call("getPet", {"id": 2}))
        assert "MCP_MAX_REPLY" in text_of(call("getPet", {"id": 3}))
        assert "may have been carried out" in text_of(call("addPet", {"name": "Rex"}))
    assert upstream.requests == []


def test_a_server_prints_the_version_of_mcpgen(capsys):
    with pytest.raises(SystemExit):
        main(PETS, app="", argv=["--version"])
    assert capsys.readouterr().out == f"pets 1.2 (mcpgen {runtime.__version__})\n"


def test_a_warm_get_enters_at_most_25_runtime_modules(app_with, upstream):
    root, entered = str(Path(runtime.__file__).parent), set()

    def record(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(root):
            entered.add(frame.f_code.co_filename.removeprefix(root))

    server = replace(PETS, apis=(Api(schemes=(Bearer("key"),), security=(("key",),)),))
    app = app_with(server, {"MCP_AUTH_KEY": "k3y-0123456789"})

    @app.get("/profile")
    async def profile(on: bool):
        sys.setprofile(record if on else None)

    upstream.answer = Answer({"id": 1, "tags": ["x" * 100] * 10})
    with serving(app) as origin:
        client = Client(origin + "/mcp")
        client.call("getPet", {"id": 1})
        urlopen(f"{origin}/profile?on=1").close()
        client.call("getPet", {"id": 1})
        urlopen(f"{origin}/profile?on=0").close()
    assert "/execution/executor.py" in entered and len(entered) <= 25, sorted(entered)
