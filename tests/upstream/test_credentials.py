import pytest
from msgspec.structs import replace

from mcpgen.runtime.caller import LOCAL, Caller, Credential
from mcpgen.runtime.declarations import ApiKey, Basic, Bearer, CookieParam, Field, HeaderParam, MultipartBody, TextBody
from mcpgen.runtime.errors import SettingError, ToolError
from support.upstream import Answer

SCHEMES = (
    ApiKey("head", parameter="X-Key"),
    ApiKey("query", location="query", parameter="key"),
    ApiKey("cookie", location="cookie", parameter="sid"),
    ApiKey("prefixed", parameter="Authorization", prefix="token "),
    Basic("basic"),
    Bearer("bearer"),
)
ALL_KEYS = (("head", "query", "cookie", "basic"),)
SECRETS = {
    "MCP_AUTH_HEAD": "head-1234",
    "MCP_AUTH_QUERY": "q/u+e ry=1234567",
    "MCP_AUTH_COOKIE": "cookie-1234",
    "MCP_AUTH_BASIC": "ann:pa:ss-1234",
}


@pytest.fixture
def api(bench, upstream):
    return lambda needs, env, **more: bench(upstream.url, schemes=SCHEMES, needs=needs, env=env, **more)


def sent_credentials(upstream):
    headers = upstream.requests[-1].headers
    return [f"{name}: {value}" for name, value in headers.items() if name.lower().startswith(("x-", "auth", "cookie"))]


@pytest.mark.parametrize(
    ("needs", "env", "expected"),
    [
        ((("prefixed",),), {"MCP_AUTH_PREFIXED": "k"}, ["Authorization: token k"]),
        ((("prefixed",),), {"MCP_AUTH_PREFIXED": "Token k\n"}, ["Authorization: token k"]),
        ((("bearer",),), {"MCP_AUTH_BEARER": "Bearer k"}, ["Authorization: Bearer k"]),
        ((("bearer",), ("basic",)), {"MCP_AUTH_BASIC": "a:b"}, ["Authorization: Basic YTpi"]),
        (((), ("head",)), {"MCP_AUTH_HEAD": "k"}, ["X-Key: k"]),
        ((("head", "basic"), ("cookie",)), {"MCP_AUTH_HEAD": "k", "MCP_AUTH_COOKIE": "c"}, ["Cookie: sid=c"]),
        ((("head", "basic"),), {"MCP_AUTH_HEAD": "k"}, ["X-Key: k"]),
        ((("head", "basic"), ()), {"MCP_AUTH_HEAD": "k"}, []),
        ((("basic",),), {"MCP_AUTH_HEAD": "k"}, []),
        ((), {"MCP_AUTH_HEAD": "k"}, []),
        ((), {"MCP_UPSTREAM_HEADERS": "X-A: 1:2\nCookie: a=b"}, ["X-A: 1:2", "Cookie: a=b"]),
        (
            (("head",),),
            {"MCP_UPSTREAM_HEADERS": '{"X-A": "1", "x-key": "no"}', "MCP_AUTH_HEAD": "k"},
            ["X-A: 1", "X-Key: k"],
        ),
    ],
)
def test_which_credentials_are_sent(api, upstream, needs, env, expected):
    api(needs, env).call()
    assert sent_credentials(upstream) == expected


def test_an_operation_may_need_no_credential(api, upstream):
    api(ALL_KEYS, SECRETS, security=()).call()
    assert (upstream.lines, sent_credentials(upstream)) == (["GET /things"], [])


def test_arguments_join_credentials_and_do_not_replace_them(api, upstream):
    parameters = (HeaderParam("x-key"), CookieParam("theme"))
    api((("head", "cookie"),), SECRETS, parameters=parameters).call({"x-key": "mine", "theme": "dark"})
    assert sent_credentials(upstream) == ["X-Key: head-1234", "Cookie: sid=cookie-1234; theme=dark"]


@pytest.mark.parametrize("name", ["Cookie", "cookie"])
def test_a_key_in_the_cookie_header_is_sent_with_the_other_cookies(bench, upstream, name):
    env = {"MCP_AUTH_KEY": "sid=cookie-1234", "MCP_UPSTREAM_HEADERS": "Cookie: region=eu"}
    schemes, parameters = (ApiKey("key", parameter=name),), (CookieParam("theme"),)
    bench(upstream.url, schemes=schemes, needs=(("key",),), env=env, parameters=parameters).call({"theme": "dark"})
    assert sent_credentials(upstream) == ["Cookie: region=eu; sid=cookie-1234; theme=dark"]


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("MCP_AUTH_BASIC", "hunter2"),
        ("MCP_AUTH_HEAD", "hunter2\nX: y"),
        ("MCP_AUTH_COOKIE", "hunter2; a=b"),
        *(("MCP_UPSTREAM_HEADERS", text) for text in ("hunter2", "Host: hunter2", '{"a b": "hunter2"}', '{"hunter2')),
    ],
)
def test_a_bad_credential_stops_the_start_and_is_not_shown(api, variable, value):
    with pytest.raises(SettingError, match=variable) as error:
        api((), {variable: value})
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("needs", "env", "expected"),
    [
        ((("head", "query"), ("basic",)), {"MCP_AUTH_HEAD": "k"}, "set MCP_AUTH_QUERY, or MCP_AUTH_BASIC."),
        ((("bearer",),), {"MCP_AUTH_BEARER": "k"}, "from MCP_AUTH_BEARER."),
        (((),), {}, "set MCP_UPSTREAM_HEADERS."),
    ],
)
def test_a_refusal_names_the_variable(api, upstream, needs, env, expected):
    upstream.answer = Answer(status=401)
    assert expected in api(needs, env).call().advice
    assert len(upstream.requests) == 1


def test_a_callers_credential_replaces_all_of_the_servers(api, upstream):
    server = api((("head", "query", "bearer"),), SECRETS | {"MCP_UPSTREAM_HEADERS": "X-Admin: yes"})
    server.call(caller=Caller("ann", upstream={"api": Credential("anns-token")}))
    assert (upstream.lines, sent_credentials(upstream)) == (["GET /things"], ["Authorization: Bearer anns-token"])
    with pytest.raises(ToolError, match="one line"):
        server.call(caller=Caller("ann", upstream={"api": Credential("a\r\nX: y")}))


def test_describe_shows_the_request_without_secrets(api, upstream):
    body = MultipartBody(fields=(Field("file", file=True), Field("note")))
    server = api(ALL_KEYS, SECRETS, method="POST", body=body, idempotency_header="Once")
    assert server.describe({"file": "/w==", "note": "a\x1bb"}).splitlines() == [
        f"POST {upstream.url}/things?key=***",
        "Accept: application/json",
        "Content-Type: multipart/form-data",
        "Once: (a new key)",
        "X-Key: ***",
        "Authorization: Basic ***",
        "Cookie: sid=***",
        "",
        'Content-Disposition: form-data; name="file"; filename="file.bin"',
        "Content-Type: application/octet-stream",
        "",
        "(binary, 1 B)",
        "",
        'Content-Disposition: form-data; name="note"',
        "",
        "a\\x1bb",
    ]


def test_describe_shows_a_long_body_whole(api):
    server, arguments = api((), {}, method="POST", body=TextBody()), {"body": "x" * 5000}
    assert server.describe(arguments).endswith("x" * 5000)


def test_a_request_with_no_headers_gets_none_of_the_one_before(api, upstream):
    server = api((("head",),), SECRETS)
    public = replace(server.operation, name="public", accept=None, security=())

    async def both():
        await server.send()
        await server.upstreams.send(public, server.upstreams.prepare(public, {}), LOCAL)

    server.run(both())
    assert [(each.headers["X-Key"], each.headers["Accept"]) for each in upstream.requests] == [
        ("head-1234", "application/json"),
        (None, "*/*"),
    ]
