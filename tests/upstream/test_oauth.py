import asyncio
from urllib.parse import parse_qsl

import pytest

from mcpgen.runtime.declarations import OAuth
from mcpgen.runtime.errors import SettingError, ToolError
from mcpgen.runtime.masking import mask
from support.upstream import Answer, Upstream

CLIENT = {"MCP_AUTH_SSO_CLIENT_ID": "app", "MCP_AUTH_SSO_CLIENT_SECRET": "client-secret"}


class Provider:
    """An API that issues its own tokens, and echoes the one that it is shown."""

    def __init__(self):
        self.forms, self.revoked, self.extra, self.accepts = [], set(), {}, lambda seen: True

    def __call__(self, seen):
        if seen.target.endswith("/token"):
            if not self.accepts(seen):
                return Answer({"error": "invalid_client", "got": seen.body.decode()}, 401)
            self.forms.append(dict(parse_qsl(seen.body.decode())))
            number = len(self.forms)
            return Answer({"access_token": f"access-{number}", "refresh_token": f"refresh-{number}"} | self.extra)
        if seen.target == "/discovery":
            return Answer({"token_endpoint": f"http://{seen.headers['host']}/found/token"})
        token = seen.headers["authorization"]
        return Answer(token, 401 if token.removeprefix("Bearer ") in self.revoked else 200)


@pytest.fixture
def provider(upstream):
    upstream.answer = Provider()
    return upstream.answer


@pytest.fixture
def api(bench, upstream, provider):
    def make(env, method="GET", url=upstream.url, **scheme):
        schemes = (OAuth("sso", scopes=("read", "write"), **(scheme or {"token_url": "/token"})),)
        return bench(url, method, schemes=schemes, needs=(("sso",),), env=env)

    return make


async def at_once(server, count):
    return await asyncio.gather(*(server.send() for _ in range(count)))


def test_a_given_token_is_used_as_it_is(api, upstream):
    api({"MCP_AUTH_SSO": "given"}).call()
    assert [seen.headers["authorization"] for seen in upstream.requests] == ["Bearer given"]


def test_concurrent_calls_share_one_token_request(api, upstream, provider):
    server = api(CLIENT)
    assert "Authorization: Bearer ***" in server.describe()
    assert {mask(reply.secrets, reply.body, replacement="***") for reply in server.run(at_once(server, 10))} == {
        b'"Bearer ***"'
    }
    assert provider.forms == [{"grant_type": "client_credentials", "scope": "read write"}]
    assert upstream.requests[0].headers["authorization"] == "Basic YXBwOmNsaWVudC1zZWNyZXQ="


def test_a_token_is_renewed_before_it_expires_with_the_rotated_refresh_token(api, upstream, provider):
    provider.extra = {"expires_in": "0.000001"}
    server = api({"MCP_AUTH_SSO_CLIENT_ID": "app", "MCP_AUTH_SSO_REFRESH_TOKEN": "refresh-0"})
    server.call(), server.call()
    assert provider.forms == [
        {"grant_type": "refresh_token", "refresh_token": f"refresh-{number}", "client_id": "app"} for number in (0, 1)
    ]
    assert upstream.requests[-1].headers["authorization"] == "Bearer access-2"


def test_a_revoked_token_is_renewed_once_for_all_calls(api, provider):
    provider.revoked = {"access-1"}
    server = api(CLIENT, "POST")
    assert {reply.status for reply in server.run(at_once(server, 5))} == {200}
    assert len(provider.forms) == 2


def test_a_second_401_is_the_reply(api, provider):
    provider.revoked = {"access-1", "access-2", "access-3"}
    reply = api(CLIENT).call()
    assert (reply.status, len(provider.forms)) == (401, 2)
    assert "MCP_AUTH_SSO_CLIENT_ID" in reply.advice


def test_a_provider_that_wants_the_secret_in_the_body(api, provider):
    provider.accepts = lambda seen: "authorization" not in seen.headers
    assert api(CLIENT | {"MCP_AUTH_SSO_SCOPES": "a,b"}).call().status == 200
    assert (provider.forms[0]["client_secret"], provider.forms[0]["scope"]) == ("client-secret", "a b")


def test_a_refused_client_is_told_without_its_secret(api, upstream, provider):
    provider.accepts = lambda seen: False
    with pytest.raises(ToolError, match=r"invalid_client.*MCP_AUTH_SSO_CLIENT_SECRET") as error:
        api(CLIENT).call()
    assert "client-secret" not in str(error.value) and "GET /things" not in upstream.lines


def test_discovery(api, upstream):
    api(CLIENT, discovery_url=f"{upstream.url}/discovery").call()
    assert upstream.lines == ["GET /discovery", "POST /found/token", "GET /things"]


def test_staging_credentials_never_reach_production(api, upstream):
    with Upstream() as production, Upstream() as login:
        env, url = CLIENT | {"MCP_UPSTREAM_URL": f"{upstream.url}/staging"}, f"{production.url}/v1"
        api(env, url=url, token_url=f"{url}/token").call()
        with pytest.raises(SettingError, match="MCP_AUTH_SSO_TOKEN_URL"):
            api(env, url=url, token_url=f"{login.url}/token")
        api(env | {"MCP_AUTH_SSO_TOKEN_URL": f"{upstream.url}/own/token"}, url=url, token_url=login.url).call()
    assert upstream.lines[::2] == ["POST /staging/token", "POST /own/token"]
    assert production.requests == login.requests == []


def test_half_a_client_stops_the_start(api):
    with pytest.raises(SettingError, match="MCP_AUTH_SSO_CLIENT_SECRET"):
        api({"MCP_AUTH_SSO_CLIENT_ID": "app"})
