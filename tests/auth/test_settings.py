import subprocess
import sys

import pytest
from msgspec.structs import replace

from mcpgen.runtime.auth.authenticator import check_host
from mcpgen.runtime.declarations import Api
from mcpgen.runtime.errors import SettingError
from mcpgen.runtime.server.service import Service
from mcpgen.runtime.settings import Settings
from support.pets import PETS

OAUTH = {"MCP_OAUTH_ISSUER": "https://login.example", "MCP_PUBLIC_URL": "https://mcp.example/mcp"}
CLIENT = {"MCP_EXCHANGE_CLIENT_ID": "id", "MCP_EXCHANGE_CLIENT_SECRET": "secret"}
EXCHANGE = OAUTH | CLIENT | {"MCP_EXCHANGE_AUDIENCE": "api"}


@pytest.mark.parametrize(
    ("env", "variable", "value"),
    [
        (OAUTH, "MCP_PUBLIC_URL", ""),
        (OAUTH, "MCP_PUBLIC_URL", "http://mcp.example/mcp"),
        (OAUTH, "MCP_PUBLIC_URL", 'https://mcp.example/"'),
        (OAUTH, "MCP_OAUTH_ISSUER", "http://login.example"),
        (OAUTH, "MCP_OAUTH_ISSUER", "login.example"),
        (OAUTH, "MCP_OAUTH_ISSUER", "https://login.example?tenant=1"),
        (OAUTH, "MCP_OAUTH_SCOPES", '"read"'),
        (OAUTH, "MCP_OAUTH_SCOPE_HIERARCHY", "admin"),
        ({}, "MCP_OAUTH_SCOPES", "read"),
        ({}, "MCP_OAUTH_AUDIENCE", "api://default"),
        ({}, "MCP_EXCHANGE_AUDIENCE", "api"),
        (EXCHANGE, "MCP_EXCHANGE_CLIENT_SECRET", ""),
        (EXCHANGE, "MCP_EXCHANGE_AUDIENCE", ""),
        (EXCHANGE, "MCP_EXCHANGE_TOKEN_URL", "http://login.example/token"),
        (EXCHANGE, "MCP_CALLER_HEADER", "X-Key"),
        ({}, "MCP_CALLER_HEADER", "authorization"),
        ({}, "MCP_CALLER_HEADER", "X-Key: value"),
        ({}, "MCP_CALLER_HEADER_TYPO", "X-Key"),
        (EXCHANGE, "MCP_EXCHANGE_AUDIENCE_TYPO", "other"),
    ],
)
def test_an_unsafe_or_incomplete_setting_stops_http_but_not_stdio(make_app, upstream, env, variable, value):
    with pytest.raises(SettingError, match=variable):
        make_app(**env | {variable: value})
    Service(PETS, Settings.read(env | {variable: value, "MCP_UPSTREAM_URL": upstream.url}))


@pytest.mark.parametrize(
    "env",
    [{"MCP_CALLER_HEADER": "X-Key"}, {"MCP_CALLER_HEADER_API": "X-Key", "MCP_CALLER_HEADER_B": "x-key"}, EXCHANGE],
)
def test_no_credential_can_be_meant_for_several_apis(make_app, env):
    with pytest.raises(SettingError, match=r"every API|of its own"):
        make_app(replace(PETS, apis=(Api(), Api(name="b"))), **env)


def test_a_missing_library_is_named(make_app, monkeypatch):
    monkeypatch.delitem(sys.modules, "mcpgen.runtime.auth.jwt_verifier", raising=False)
    monkeypatch.setitem(sys.modules, "jwt", None)
    with pytest.raises(SettingError, match="extra oauth"):
        make_app(**OAUTH)


def test_the_library_is_loaded_only_for_oauth():
    code = "import sys, mcpgen.runtime.app; sys.exit('jwt' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_short_token_is_for_loopback_only():
    short = Settings.read({"MCP_BEARER_TOKENS": f"{'x' * 32},secret"})
    check_host("127.0.0.1", short)
    with pytest.raises(SettingError, match="MCP_BEARER_TOKENS"):
        check_host("0.0.0.0", short)
    for env in (OAUTH, {"MCP_BEARER_TOKENS": "x" * 16}):
        check_host("0.0.0.0", Settings.read(env))


def test_a_page_cannot_call_without_a_preflight(start, upstream):
    client = start()
    client.headers = {"Origin": "http://localhost:3000"}
    for kind, status in [("text/plain", 403), (None, 403), ("application/json; charset=utf-8", 200)]:
        assert client.try_call("getPet", {"id": 1}, headers={"Content-Type": kind}).status == status
    assert len(upstream.requests) == 1
