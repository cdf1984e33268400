import gzip
import os
from pathlib import Path

import pytest
import trustme

from mcpgen.loader.node import BrokenRef
from mcpgen.loader.reader import Reader
from support.tls import secure, tunnelling
from support.upstream import Answer, Upstream


def serve(upstream, pages):
    upstream.answer = lambda seen: pages.get(seen.target.partition("?")[0], Answer(status=404))


def redirect(location):
    return Answer(status=302, headers={"location": location})


def with_secrets(url):
    return url.replace("//", "//ann:s3%40cret@") + "?token=s3cret"


def test_the_final_url_is_the_base_and_secrets_stay_out_of_names(findings, upstream):
    part = Answer(gzip.compress(b"a: 1"), headers={"content-encoding": "gzip"})
    serve(upstream, {"/spec": redirect("/v2/spec"), "/v2/spec": Answer({"$ref": "my part"}), "/v2/my%20part": part})
    reader = Reader(findings)
    root = reader.load(with_secrets(f"{upstream.url}/spec"))
    assert root.follow().value == {"a": 1}
    assert root.document.uri == root.document.name == f"{upstream.url}/v2/spec"
    assert upstream.lines[0] == "GET /spec?token=s3cret"
    assert {seen.headers["authorization"] for seen in upstream.requests} == {"Basic YW5uOnMzQGNyZXQ="}
    assert "cret" not in repr(reader.inputs)


def test_a_login_does_not_follow_a_redirect_elsewhere(findings, upstream):
    with Upstream() as other:
        upstream.answer = redirect(other.url)
        assert Reader(findings).load(with_secrets(upstream.url)).value == {"ok": True}
        assert "authorization" not in other.requests[0].headers


def test_refs_stay_within_the_origin(findings, upstream):
    with Upstream() as other:
        refs = {"direct": {"$ref": other.url}, "redirected": {"$ref": "away"}}
        serve(upstream, {"/spec": Answer(refs), "/away": redirect(other.url)})
        for _, ref in Reader(findings).load(f"{upstream.url}/spec").items():
            with pytest.raises(BrokenRef, match="nothing is fetched"):
                ref.follow()
        assert other.lines == []


def test_a_remote_document_never_reads_a_local_file(write, findings, error_report, upstream):
    local = Path(write({"$ref": f"{upstream.url}/part"})).resolve().as_uri()
    serve(upstream, {"/part": Answer({"$ref": local}), "/moved": redirect(local)})
    reader = Reader(findings, remote_refs=True)
    remote = reader.load(local).target()
    with pytest.raises(BrokenRef, match="may not read a local file"):
        remote.target()
    assert "may not read a local file" in error_report(reader.load, local, origin=remote)
    assert "redirects to a local file" in error_report(reader.load, f"{upstream.url}/moved")


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (Answer(status=404), "status 404"),
        (Answer(status=401), "give a login"),
        (redirect("/again"), "more than 10 times"),
        (Answer(b"<html></html>"), "HTML"),
        (Answer(b"a: 1", headers={"content-length": 99, "connection": "close"}), "before the document was complete"),
        (Answer(b"a: 1", headers={"content-encoding": "gzip"}), "download failed"),
        (Answer(gzip.compress(b" " * 2000), headers={"content-encoding": "gzip"}), "MCPGEN_MAX_SPEC_SIZE"),
    ],
)
def test_failed_downloads(findings, error_report, upstream, monkeypatch, answer, cause):
    monkeypatch.setenv("MCPGEN_MAX_SPEC_SIZE", "1000")
    upstream.answer = answer
    report = error_report(Reader(findings).load, with_secrets(upstream.url))
    assert cause in report
    assert "cret" not in report


def test_a_read_timeout(findings, error_report, monkeypatch):
    monkeypatch.setattr("mcpgen.loader.download._READ_TIMEOUT_SECONDS", 0.05)
    never_serving = Upstream()
    assert "sent nothing" in error_report(Reader(findings).load, never_serving.url)
    never_serving.server_close()


@pytest.mark.parametrize("url", ["http://ann:s3/cret@127.0.0.1/", "ftp://ann:s3cret@127.0.0.1/", "http://"])
def test_a_bad_url_is_not_quoted(findings, error_report, url):
    report = error_report(Reader(findings).load, url)
    assert report.startswith("the URL: error:")
    assert "cret" not in report


SPLIT = {"/spec": Answer({"$ref": "part"}), "/part": Answer({"a": 1})}


@pytest.fixture
def authority(tmp_path, monkeypatch):
    """A private CA that SSL_CERT_FILE names."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return authority


@pytest.fixture
def use_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return lambda variable, proxy: monkeypatch.setenv(variable, proxy.url.replace("//", "//bob:pw@"))


def test_a_certificate_must_be_trusted_and_name_the_host(findings, error_report, authority):
    with secure(authority) as good, secure(trustme.CA()) as unknown, secure(authority, name="a.example") as misnamed:
        serve(good, SPLIT)
        assert Reader(findings).load(f"{good.url}/spec").follow().value == {"a": 1}
        assert "SSL_CERT_FILE" in error_report(Reader(findings).load, unknown.url)
        assert "mismatch" in error_report(Reader(findings).load, misnamed.url)
        assert unknown.lines == misnamed.lines == []


def test_a_redirect_does_not_leave_tls(findings, error_report, authority, upstream):
    with secure(authority) as server:
        server.answer = redirect(upstream.url)
        assert "leaves TLS" in error_report(Reader(findings).load, server.url)
    assert upstream.lines == []


def test_a_spec_and_its_refs_go_through_the_proxy(findings, upstream, use_proxy, monkeypatch):
    with Upstream() as proxy:
        use_proxy("HTTP_PROXY", proxy)
        serve(proxy, {upstream.url + path: answer for path, answer in SPLIT.items()})
        assert Reader(findings).load(f"{upstream.url}/spec").follow().value == {"a": 1}
        assert {seen.headers["proxy-authorization"] for seen in proxy.requests} == {"Basic Ym9iOnB3"}
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        Reader(findings).load(upstream.url)
    assert (len(proxy.requests), upstream.lines) == (2, ["GET /"])


def test_through_a_tunnel_each_login_reaches_only_its_own_server(findings, authority, use_proxy):
    with secure(authority) as server, tunnelling(server) as proxy:
        use_proxy("HTTPS_PROXY", proxy)
        serve(server, SPLIT)
        assert Reader(findings).load(with_secrets(f"{server.url}/spec")).follow().value == {"a": 1}
    logins = [(seen.headers["authorization"], seen.headers["proxy-authorization"]) for seen in server.requests]
    assert logins == [("Basic YW5uOnMzQGNyZXQ=", None)] * 2
    logins = [(seen.headers["authorization"], seen.headers["proxy-authorization"]) for seen in proxy.requests]
    assert logins == [(None, "Basic Ym9iOnB3")] * 2


def test_a_proxy_that_refuses_is_named_as_the_cause(findings, error_report, authority, use_proxy):
    with secure(authority) as server, Upstream() as proxy:
        use_proxy("HTTPS_PROXY", proxy)
        proxy.answer = Answer(status=407)
        report = error_report(Reader(findings).load, server.url)
    assert "proxy refused" in report and "407" in report and "HTTPS_PROXY" in report
    assert "pw" not in report
