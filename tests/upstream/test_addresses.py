import pytest

from mcpgen.runtime.declarations import Api, ApiKey, Basic, OAuth, Operation, Server
from mcpgen.runtime.errors import SettingError, ToolError
from mcpgen.runtime.settings import Settings
from mcpgen.runtime.upstream.sender import Upstreams
from mcpgen.runtime.upstream.variables import variables

HOME, OTHER = "http://127.0.0.1:1", "http://127.0.0.1:2"


@pytest.mark.parametrize(
    ("declared", "own", "env", "expected"),
    [
        (f"{HOME}/v1/", None, {}, f"{HOME}/v1/things"),
        (f"{HOME}/v1?version=2", None, {}, f"{HOME}/v1/things?version=2"),
        (f"{HOME}/v1", "/files", {}, f"{HOME}/files/things"),
        ("", f"{OTHER}/files", {}, f"{OTHER}/files/things"),
        (HOME, f"{HOME}/files", {"MCP_UPSTREAM_URL": f"{OTHER}/staging/"}, f"{OTHER}/staging/things"),
        ("/v1", None, {"MCP_UPSTREAM_URL": HOME, "MCP_UPSTREAM_URL_API": OTHER}, f"{OTHER}/things"),
    ],
)
def test_base_url(bench, declared, own, env, expected):
    assert bench(declared, base_url=own, env=env).describe().splitlines()[0] == f"GET {expected}"


@pytest.mark.parametrize("declared", ["", "/v1", "https://{tenant}.example", "http://:80", "ws://127.0.0.1"])
def test_no_usable_url_stops_the_start(bench, declared):
    with pytest.raises(SettingError, match="MCP_UPSTREAM_URL must be set"):
        bench(declared)


@pytest.mark.parametrize("url", ["localhost:80", "http://ann:hunter2@127.0.0.1", "http://127.0.0.1?key=hunter2"])
def test_a_bad_url_is_named_and_not_repeated(bench, url):
    with pytest.raises(SettingError, match="MCP_UPSTREAM_URL") as error:
        bench(HOME, env={"MCP_UPSTREAM_URL": url})
    assert "hunter2" not in str(error.value)


def test_each_api_has_its_own_variables():
    tool = Operation(name="op", input={}, method="GET", path="/", api="crm-v2")
    apis = (Api(name="shop", base_url=HOME, schemes=(Basic("login"), OAuth("sso"))), Api(name="crm-v2"))
    server = Server(name="two", apis=apis, tools=(tool,))
    assert [each.name for each in variables(server) if each.required] == ["MCP_UPSTREAM_URL_CRM_V2"]
    assert {"MCP_AUTH_LOGIN", "MCP_AUTH_SSO_CLIENT_SECRET"} < {each.name for each in variables(server) if each.secret}
    env = {"MCP_UPSTREAM_URL_CRM_V2": OTHER}
    assert Upstreams(server, Settings.read(env)).base_urls == (HOME, OTHER)
    with pytest.raises(SettingError, match="MCP_UPSTREAM_URL_CRM_V2"):
        Upstreams(server, Settings.read({}))
    with pytest.raises(SettingError, match="MCP_UPSTREAM_HEADERS_SHOP"):
        Upstreams(server, Settings.read(env | {"MCP_UPSTREAM_HEADERS": "X-Key: k"}))


@pytest.mark.parametrize(
    ("link", "expected"),
    [
        ("?page=2&key=***", "/v1/things?page=2&key=***"),
        ("/jobs/a%2Fb c#top", "/jobs/a%2Fb%20c?key=***"),
        (f"{HOME}//x", "//x?key=***"),
    ],
)
def test_a_link_becomes_a_get_with_one_key(bench, link, expected):
    schemes = (ApiKey("key", location="query", parameter="key"),)
    secured = {"schemes": schemes, "needs": (("key",),), "env": {"MCP_AUTH_KEY": "k"}}
    api = bench(f"{HOME}/v1", "POST", idempotency_header="Once", **secured)
    request = api.upstreams.link_request(api.operation, api.prepare(), link)
    assert api.upstreams.describe(api.operation, request) == f"GET {HOME}{expected}\nAccept: application/json"


@pytest.mark.parametrize("link", [OTHER, "//127.0.0.1:2/x", "https://127.0.0.1:1/", f"{HOME}@127.0.0.1:2", "file:///x"])
def test_a_link_cannot_leave_the_origin(bench, link):
    api = bench(HOME)
    with pytest.raises(ToolError, match="link"):
        api.upstreams.link_request(api.operation, api.prepare(), link)
