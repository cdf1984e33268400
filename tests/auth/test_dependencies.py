import socket
from contextlib import ExitStack
from contextvars import ContextVar
from http.client import HTTPConnection
from typing import Annotated

import pytest
from fastapi import APIRouter, BackgroundTasks, Body, Depends, FastAPI, Header, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from support.client import Client, events
from support.depot import listen
from support.pets import with_handlers
from support.servers import serving, wait_for
from support.tasks import TaskClient

PET = {"id": 7}
KEY = {"X-Key": "right"}


def own(mcp, dependencies):
    mcp.router.dependencies += dependencies
    return mcp, ""


def included(mcp, dependencies):
    app = FastAPI(dependencies=dependencies)
    app.include_router(mcp.router)
    return app, ""


def included_with_prefix(mcp, dependencies):
    app = FastAPI()
    app.include_router(mcp.router, prefix="/ai", dependencies=dependencies)
    return app, "/ai"


def included_twice_over(mcp, dependencies):
    app, router = FastAPI(lifespan=mcp.lifespan), APIRouter(prefix="/v1", dependencies=dependencies)
    router.include_router(mcp.router, prefix="/ai")
    app.include_router(router)
    return app, "/v1/ai"


def included_with_its_own(mcp, dependencies):
    return included(own(mcp, dependencies)[0], [])


def added_after_inclusion(mcp, dependencies):
    app, _ = included(mcp, [])
    return own(app, dependencies)


def copied(mcp, dependencies):
    return FastAPI(routes=mcp.routes, dependencies=dependencies), ""


def mounted(mcp, dependencies, prefix=""):
    app = FastAPI(dependencies=dependencies)
    app.mount(prefix or "/", mcp)
    return app, prefix


def mounted_with_prefix(mcp, dependencies):
    return mounted(mcp, dependencies, "/ai")


def mounted_in_a_router(mcp, dependencies):
    app, router = FastAPI(), APIRouter(dependencies=dependencies)
    router.mount("/ai", mcp)
    app.include_router(router, prefix="/v1")
    return app, "/v1/ai"


def mounted_three_deep(mcp, dependencies):
    middle, _ = mounted(mounted(mcp, [], "/c")[0], dependencies, "/b")
    return mounted(middle, [], "/a")[0], "/a/b/c"


def mounted_deep_in_a_router(mcp, dependencies):
    app, prefix = mounted_in_a_router(mounted(mounted(mcp, [], "/c")[0], dependencies, "/b")[0], [])
    return app, f"{prefix}/b/c"


def included_and_mounted_in_a_router(mcp, dependencies):
    return mounted_in_a_router(included(mcp, [])[0], dependencies)


MAIN_WAYS = [own, included, included_with_prefix, included_with_its_own, mounted, mounted_with_prefix]
ALL_WAYS = [*MAIN_WAYS, included_twice_over, added_after_inclusion, copied, mounted_in_a_router, mounted_three_deep]
ALL_WAYS += [mounted_deep_in_a_router, included_and_mounted_in_a_router]


def require_key(x_key: Annotated[str, Header()] = ""):
    if x_key != "right":
        raise HTTPException(401)


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda app, prefix="": Client(f"{stack.enter_context(serving(app))}{prefix}/mcp")


def status_of(client, method, path, headers=()):
    connection = HTTPConnection("127.0.0.1", client.url.port, timeout=30)
    connection.request(method, path, headers=dict(headers))
    with connection.getresponse() as response:
        connection.close()
        return response.status


@pytest.mark.parametrize("way", ALL_WAYS)
def test_a_dependency_guards_mcp_once_and_not_the_probes(way, make_app, serve, upstream):
    runs = []
    app, prefix = way(make_app(), [Depends(require_key), Depends(lambda: runs.append(1))])
    client = serve(app, prefix)
    assert client.try_call("getPet", PET).status == 401 and not upstream.requests
    assert client.try_call("getPet", PET, headers=KEY).status == 200
    assert [status_of(client, "GET", prefix + path) for path in ("/healthz", "/readyz")] == [200, 200]
    assert upstream.lines == ["GET /pets/7"] and runs == [1]


def test_a_dependency_added_after_the_start_applies(make_app, serve):
    client = serve(app := make_app())
    assert client.try_call("getPet", PET).status == 200
    app.router.dependencies.append(Depends(require_key))
    assert client.try_call("getPet", PET).status == 401


@pytest.mark.parametrize("way", MAIN_WAYS)
def test_overrides_and_exception_handlers_apply(way, make_app, serve):
    def deny():
        raise PermissionError

    app, prefix = way(make_app(), [Depends(deny)])
    app.add_exception_handler(PermissionError, lambda request, error: JSONResponse({}, 418))
    client = serve(app, prefix)
    assert client.try_call("getPet", PET).status == 418
    app.dependency_overrides = {deny: lambda: None}
    assert client.try_call("getPet", PET).status == 200


@pytest.mark.parametrize("scope", ["request", "function"])
@pytest.mark.parametrize("way", MAIN_WAYS)
def test_a_yield_dependency_surrounds_the_call(way, scope, make_app, serve):
    user, steps = ContextVar("user"), []

    async def session(response: Response, tasks: BackgroundTasks):
        user.set("ann")
        response.headers["x-session"] = "1"
        tasks.add_task(steps.append, "background")
        yield
        steps.append("closed")

    async def whoami(ctx):
        steps.append(user.get())

    client = serve(*way(make_app(*with_handlers(whoami)), [Depends(session, scope=scope)]))
    assert client.try_call("whoami").headers["x-session"] == "1"
    wait_for(lambda: len(steps) == 3, "the exit")
    assert steps[0] == "ann" and set(steps[1:]) == {"background", "closed"}


async def reads_json(request: Request):
    if (await request.json())["params"]["name"] == "getPet":
        raise HTTPException(403)


async def reads_stream(request: Request):
    async for chunk in request.stream():
        if b"getPet" in chunk:
            raise HTTPException(403)


def declares_body(message: Annotated[dict, Body()]):
    if message["params"]["name"] == "getPet":
        raise HTTPException(403)


@pytest.mark.parametrize("reader", [reads_json, reads_stream, declares_body])
@pytest.mark.parametrize("way", [own, included, mounted])
def test_a_dependency_may_read_the_body_within_its_limits(way, reader, make_app, serve, upstream):
    client = serve(*way(make_app(MCP_MAX_REQUEST="1MB", MCP_REQUEST_TIMEOUT="1s"), [Depends(reader)]))
    assert client.try_call("getPet", PET).status == 403
    assert client.try_call("addPet", {"name": "x" * 2_000_000}).status == 413
    assert client.try_call("addPet", {"name": "x" * 600_000}).status == 200
    assert upstream.lines == ["POST /pets"]
    with socket.create_connection(("127.0.0.1", client.url.port), 30) as slow:
        slow.sendall(b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n{")
        assert slow.recv(12) == b"HTTP/1.1 408"


def test_a_dependency_gets_the_path_parameters_of_a_mount(make_app, serve):
    tenants = []
    app, _ = mounted(make_app(), [Depends(lambda tenant: tenants.append(tenant))], "/{tenant}")
    assert serve(app, "/acme").try_call("getPet", PET).status == 200 and tenants == ["acme"]


@pytest.mark.parametrize("way", MAIN_WAYS)
def test_preflights_and_oauth_metadata_need_no_credentials(way, make_app, serve):
    origin = "https://app.example.com"
    oauth = {"MCP_OAUTH_ISSUER": "http://127.0.0.1:9", "MCP_PUBLIC_URL": "http://127.0.0.1:9/mcp"}
    app, prefix = way(make_app(MCP_ALLOWED_ORIGINS=origin, **oauth), [Depends(require_key)])
    client = serve(app, prefix)
    preflight = {"Origin": origin, "Access-Control-Request-Method": "POST"}
    assert status_of(client, "OPTIONS", f"{prefix}/mcp", preflight) == 200
    assert status_of(client, "GET", f"{prefix}/.well-known/oauth-protected-resource") == 200


def test_an_included_router_keeps_the_apps_middleware(make_app, serve, upstream):
    mcp = make_app()

    @mcp.middleware("http")
    async def deny(request, call_next):
        return await call_next(request) if "x-key" in request.headers else Response(status_code=401)

    client = serve(*included(mcp, []))
    assert [client.try_call("getPet", PET, headers=each).status for each in ({}, KEY)] == [401, 200]


@pytest.mark.parametrize("way", [included, included_twice_over, mounted])
def test_tasks_and_streams_work_behind_a_dependency(way, make_app, serve):
    async def work(ctx):
        await ctx.announce("tools")
        return {"done": True}

    client = serve(*way(make_app(*with_handlers(work, task=True)), [Depends(lambda: None)]))
    with listen(client) as listener:
        stream, tasks = events(listener.getresponse()), TaskClient(client.url.geturl())
        next(stream)
        assert tasks.result(tasks.begin("work"))["structuredContent"] == {"done": True}
        assert next(stream)["method"] == "notifications/tools/list_changed"
