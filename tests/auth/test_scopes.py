import pytest
from fastapi import FastAPI
from msgspec.structs import replace

from mcpgen.runtime.declarations import Cache, Resource
from support.client import Client
from support.issuer import AUDIENCE, bearer
from support.pets import ADD_PET, GET_PET, with_handlers, with_tools
from support.servers import serving
from support.tasks import TaskClient

SCOPED = with_tools(
    replace(GET_PET, scopes=("pets.read",)),
    replace(ADD_PET, scopes=("pets.read", "pets.write")),
    cache=Cache(scope="public"),
)
WELL_KNOWN = "/.well-known/oauth-protected-resource"
METADATA = f'resource_metadata="https://mcp.example{WELL_KNOWN}/mcp"'
OF_2025 = {"MCP-Protocol-Version": "2025-11-25"}
ADD = {"name": "addPet", "arguments": {"name": "Rex"}}


def get(client, path):
    return Client(f"http://{client.url.netloc}{path}").post(b"", method="GET")


def scoped_tools(client, token):
    listed = client.send("tools/list", headers=bearer(token)).result["tools"]
    return {tool["name"] for tool in listed} & {"getPet", "addPet"}


def test_a_client_with_no_token_learns_where_to_get_one(start, issuer):
    client = start(SCOPED, **issuer.env)
    for response in (client.send("tools/list"), client.post({"jsonrpc": "2.0", "id": 1, "method": "ping"})):
        assert response.status == 401
        assert response.headers["www-authenticate"] == f'Bearer scope="pets.read pets.write", {METADATA}'
    assert get(client, WELL_KNOWN).messages == get(client, f"{WELL_KNOWN}/mcp").messages
    assert get(client, WELL_KNOWN).messages[0] == {
        "resource": AUDIENCE,
        "authorization_servers": [issuer.name],
        "bearer_methods_supported": ["header"],
        "resource_name": "pets",
        "scopes_supported": ["pets.read", "pets.write"],
    }
    assert start(**issuer.env).send("tools/list").headers["www-authenticate"] == f"Bearer {METADATA}"
    assert get(start(), WELL_KNOWN).status == 404


def test_a_browser_may_fetch_the_metadata(start, issuer):
    client = start(**issuer.env, MCP_ALLOWED_ORIGINS="https://app.example")
    preflight = {"Origin": "https://app.example", "Access-Control-Request-Method": "GET"}
    with Client(f"http://{client.url.netloc}{WELL_KNOWN}").open(b"", preflight, "OPTIONS") as connection:
        assert connection.getresponse().status == 200


@pytest.mark.parametrize(
    ("public", "path"),
    [("", WELL_KNOWN), ("/", WELL_KNOWN), ("/mcp/", f"{WELL_KNOWN}/mcp"), ("/v1", f"{WELL_KNOWN}/v1")],
)
def test_the_challenge_names_a_path_that_is_served(start, issuer, public, path):
    client = start(**issuer.env | {"MCP_PUBLIC_URL": f"https://mcp.example{public}"})
    assert f'"https://mcp.example{path}"' in client.send("tools/list").headers["www-authenticate"]
    assert get(client, path).messages[0]["resource"] == f"https://mcp.example{public}"


def test_a_mounted_app_serves_its_metadata(make_app, issuer):
    inner, outer = make_app(**issuer.env | {"MCP_PUBLIC_URL": "https://mcp.example/pets/mcp"}), FastAPI()
    outer.mount("/pets", inner)
    outer.router.routes += inner.metadata_routes
    with serving(outer) as origin:
        client = Client(f"{origin}/pets/mcp")
        assert f"https://mcp.example/pets{WELL_KNOWN}/mcp" in client.send("tools/list").headers["www-authenticate"]
        assert [get(client, path).status for path in (f"/pets{WELL_KNOWN}/mcp", f"{WELL_KNOWN}/pets/mcp")] == [200, 200]


def test_too_few_scopes_get_403_with_all_that_are_needed(start, issuer, upstream):
    client = start(SCOPED, **issuer.env, MCP_CATALOG="search")
    client.headers = bearer(issuer.token(scope="pets.read"))
    for response in (
        client.send("tools/call", ADD),
        client.try_call("call_write_tool", ADD),
        client.post({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": ADD}, OF_2025),
    ):
        challenge = f'Bearer error="insufficient_scope", scope="pets.read pets.write", {METADATA}'
        assert (response.status, response.headers["www-authenticate"]) == (403, challenge)
    assert not upstream.requests
    found = {
        tool["name"] for tool in client.call("search_tools", {"query": "add get pet"})["structuredContent"]["tools"]
    }
    assert ("getPet" in found, "addPet" in found) == (True, False)
    assert client.call("describe_tool", {"name": "addPet"})["isError"]
    assert client.send("tools/list").result["cacheScope"] == "private"


def test_scopes_guard_a_resource_and_the_news_of_its_changes(start, issuer):
    async def record(ctx, *, id):
        return id

    server, handlers = with_handlers(record)
    resource = Resource(uri="vet://records/{id}", name="record", function="record", scopes=("vet",))
    client = start(replace(server, resources=(resource,)), handlers, **issuer.env)
    client.headers, uri = bearer(issuer.token()), "vet://records/7"
    assert client.send("resources/templates/list").result["resourceTemplates"] == []
    assert client.send("resources/read", {"uri": uri}).status == 403
    assert client.send("subscriptions/listen", {"notifications": {"resourceSubscriptions": [uri]}}).status == 403
    read = client.send("resources/read", {"uri": uri}, headers=bearer(issuer.token(scope="vet"))).result
    assert (read["contents"][0]["text"], read["cacheScope"]) == ("7", "private")


def test_the_catalog_follows_the_token(start, issuer):
    hierarchy = "owner=admin, admin=pets.* owner, pets.write=pets.read"
    client = start(SCOPED, **issuer.env, MCP_BEARER_TOKENS="secret", MCP_OAUTH_SCOPE_HIERARCHY=hierarchy)
    for claims in ({}, {"scope": "pets"}, {"scope": "pets.*"}, {"scope": "PETS.READ"}):
        assert scoped_tools(client, issuer.token(**claims)) == set()
    for claims in ({"scope": "a pets.read"}, {"scp": "pets.read"}, {"scp": ["pets.read"]}):
        assert scoped_tools(client, issuer.token(**claims)) == {"getPet"}
    for token in (issuer.token(scope="pets.write"), issuer.token(scope="owner"), "secret"):
        assert scoped_tools(client, token) == {"getPet", "addPet"}
        assert client.send("tools/call", ADD, headers=bearer(token)).status == 200
    assert client.send("tools/list", headers=bearer("secret")).result["cacheScope"] == "private"


def test_scopes_hold_for_a_task_that_the_search_catalog_starts(start, issuer, upstream):
    server = with_tools(replace(ADD_PET, scopes=("pets.write",), task=True))
    client = TaskClient(start(server, **issuer.env, MCP_CATALOG="search").url.geturl())
    weak, strong = bearer(issuer.token()), bearer(issuer.token(scope="pets.write"))
    client.headers = weak
    assert client.try_call("call_write_tool", ADD).status == 403
    assert "addPet" not in str(client.call("search_tools", {"query": "add a pet"}))
    client.headers = strong
    assert "addPet" in str(client.call("search_tools", {"query": "add a pet"}))
    assert client.call("call_read_tool", ADD)["isError"]
    assert not client.result(id := client.begin("call_write_tool", ADD)).get("isError")
    assert client.send("tasks/get", {"taskId": id}, headers=weak).status == 403
    assert upstream.lines == ["POST /pets"]
