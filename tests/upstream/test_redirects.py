import pytest

from mcpgen.runtime.declarations import READS, ApiKey, HeaderParam, JsonBody
from mcpgen.runtime.errors import ToolError
from mcpgen.runtime.upstream import redirects
from support.upstream import Answer, Upstream

KEYS = {
    "schemes": (ApiKey("a", parameter="X-Key"), ApiKey("b", location="query", parameter="key")),
    "needs": (("a", "b"),),
    "env": {"MCP_AUTH_A": "secret-a", "MCP_AUTH_B": "secret-b", "MCP_UPSTREAM_HEADERS": "Cookie: c=secret-c"},
}
BODY = {"body": JsonBody(whole="body")}


def redirect(status, location, then=None):
    first = Answer(b"", status, {"Location": location})
    return lambda seen: first if seen.target.startswith("/things") else then or Answer()


@pytest.fixture
def other_origin():
    with Upstream() as server:
        yield server


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_read_follows_within_the_origin_with_its_credentials(bench, upstream, status):
    upstream.answer = redirect(status, "/new?key=secret-b&x=1")
    reply = bench(upstream.url, **KEYS).call()
    assert (reply.status, reply.url) == (200, f"{upstream.url}/new?x=1")
    assert (upstream.lines[1], upstream.requests[1].headers["x-key"]) == ("GET /new?x=1&key=secret-b", "secret-a")


def test_nothing_private_follows_to_another_origin_or_back(bench, upstream, other_origin):
    upstream.answer = redirect(302, f"http://localhost:{other_origin.server_port}/things?sig=1&key=secret-b")
    other_origin.answer = redirect(302, f"{upstream.url}/back")
    assert bench(upstream.url, parameters=(HeaderParam("X-Note"),), **KEYS).call({"X-Note": "secret"}).status == 200
    assert upstream.lines[1] == "GET /back"
    assert all(
        "secret" not in f"{seen.target} {seen.headers}" for seen in (*other_origin.requests, upstream.requests[1])
    )


@pytest.mark.parametrize("status", [301, 302])
def test_a_write_is_not_sent_again_or_turned_into_a_read(bench, upstream, status):
    upstream.answer = redirect(status, "/new")
    reply = bench(upstream.url, "POST").call()
    assert (reply.status, upstream.lines) == (status, ["POST /things"])
    assert "/new was not followed" in reply.advice and "may have been carried out" in reply.advice


@pytest.mark.parametrize(("status", "options"), [(307, {}), (308, {}), (302, {"hints": READS})])
def test_method_and_body_are_kept_within_the_origin_only(bench, upstream, other_origin, status, options):
    upstream.answer = redirect(status, "/new")
    api = bench(upstream.url, "POST", **BODY, **options)
    assert api.call({"body": [1]}).status == 200
    assert (upstream.lines[1], upstream.requests[1].json) == ("POST /new", [1])
    upstream.answer = redirect(status, other_origin.url)
    assert (api.call({"body": [1]}).status, other_origin.requests) == (status, [])


def test_see_other_reads_the_result_of_a_write(bench, upstream):
    upstream.answer = redirect(303, "/result")
    assert bench(upstream.url, "POST", **BODY).call({"body": 1}).status == 200
    assert (upstream.lines[1], upstream.requests[1].headers["content-type"]) == ("GET /result", None)


def test_an_unreadable_result_is_not_a_failed_write(bench, upstream):
    upstream.answer = redirect(303, "/result", Answer(status=503))
    reply = bench(upstream.url, "POST", idempotency_header="Once").call()
    assert (reply.status, upstream.lines) == (303, ["POST /things", "GET /result"])
    assert "has taken the write" in reply.advice


@pytest.mark.parametrize(("location", "reason"), [("/things", "more than 10"), ("ftp://127.0.0.1/", "no HTTP URL")])
def test_a_refused_redirect_gives_its_reason(bench, upstream, location, reason):
    upstream.answer = redirect(302, location)
    assert reason in bench(upstream.url).call().advice


def test_a_public_api_cannot_redirect_to_loopback(bench, upstream, other_origin, monkeypatch):
    real = redirects.resolve

    async def api_seems_public(address):
        return [] if address.port == upstream.server_port else await real(address)

    monkeypatch.setattr(redirects, "resolve", api_seems_public)
    upstream.answer = redirect(302, other_origin.url)
    assert "loopback" in bench(upstream.url).call().advice
    assert other_origin.requests == []


@pytest.mark.parametrize(
    ("api", "target", "less_public"),
    [
        ([], [], False),
        *(([], [address], True) for address in ("127.0.0.2", "::1", "::ffff:127.0.0.1", "0.0.0.0", "10.0.0.1")),
        (["10.0.0.1"], ["192.168.0.1"], False),
        (["10.0.0.1"], ["10.0.0.2", "127.0.0.1"], True),
        (["127.0.0.1"], ["fe80::1"], True),
    ],
)
def test_which_addresses_are_less_public(api, target, less_public):
    assert redirects.is_less_public(api, target) is less_public


@pytest.mark.parametrize(
    ("method", "status", "location", "then"),
    [
        ("POST", 303, "/result", Answer(status=401)),
        ("POST", 303, "/result", Answer(status=403)),
        ("POST", 303, "/users/sign_in?next=/things", Answer(b"<html>", headers={"content-type": "text/html"})),
        ("POST", 302, "/accounts/login/", None),
        ("GET", 302, "/login.php", Answer(b"<html>", headers={"content-type": "text/html"})),
    ],
)
def test_a_redirect_to_a_refusal_or_a_sign_in_page_is_a_failure(bench, upstream, method, status, location, then):
    upstream.answer = redirect(status, location, then)
    with pytest.raises(ToolError, match="MCP_UPSTREAM_HEADERS") as caught:
        bench(upstream.url, method).call()
    assert "has taken" not in str(caught.value)
    assert ("may have been carried out" in str(caught.value)) == (method == "POST")
    assert [line for line in upstream.lines if "/things" in line.split("?")[0]] == [f"{method} /things"]


def test_a_read_keeps_the_status_of_an_error_at_a_path_named_like_a_sign_in_page(bench, upstream):
    upstream.answer = redirect(301, "/orgs/new/sso", Answer(status=404))
    assert bench(upstream.url).call().status == 404
