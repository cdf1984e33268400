"""Which values count as secrets, and in which escapings they are found."""

import html
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpgen.runtime.declarations import ApiKey
from mcpgen.runtime.masking import Secret, holds_secret, mask_text
from mcpgen.runtime.upstream.auth.fields import auth_fields, parse_operator_headers, secrets_in_fixed, secrets_in_path

NAMED_ENTITIES = str.maketrans({"&": "&amp;", "/": "&sol;", "+": "&plus;", "=": "&equals;", "_": "&lowbar;"})


def in_json(text):
    return json.dumps(text)[1:-1]


ENCODERS = [
    in_json,
    lambda text: in_json(text).replace("/", "\\/"),
    lambda text: in_json(text).replace("+", "\\u002B").replace("&", "\\u0026"),
    lambda text: "".join(f"\\u{ord(each):04x}" for each in text),
    lambda text: quote(text, safe=""),
    lambda text: "".join(f"%{each:02x}" for each in text.encode()),
    html.escape,
    lambda text: text.translate(NAMED_ENTITIES),
    lambda text: "".join(each if each.isalnum() else f"&#x{ord(each):X};" for each in text),
    lambda text: "".join(f"&#{ord(each)};" for each in text),
]


def masked(secrets, text, strict=False):
    return mask_text(secrets, text, strict=strict, replacement="***")


@given(st.text('abXY019/+=-_.&%"\\<é', max_size=12), st.lists(st.sampled_from(ENCODERS), max_size=3))
def test_a_secret_is_masked_under_any_layers_of_escaping_and_nothing_else_changes(middle, encoders):
    before, secret, after = 'a "b" 5% & ', f"zK9fQ2x7{middle}Wq3Zt", " é/\\n"
    for encode in encoders:
        before, secret, after = encode(before), encode(secret), encode(after)
    assert masked([Secret(f"zK9fQ2x7{middle}Wq3Zt")], before + secret + after) == f"{before}***{after}"


def test_a_secret_is_masked_in_a_form_and_with_one_letter_escaped():
    secrets = [Secret("pass phrase/2027")]
    assert masked(secrets, f"k={quote_plus('pass phrase/2027')}&p\\u0061ss phrase/2027") == "k=***&***"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "utf-32"])
def test_a_secret_is_found_in_bytes(encoding):
    assert holds_secret([Secret("k3y/0123456789")], b"\x89\x01" + "k3y/0123456789".encode(encoding))
    assert not holds_secret([Secret("k3y/0123456789")], "k3y/0123456780".encode(encoding))


@pytest.mark.parametrize(
    ("secret", "strict", "sent", "expected"),
    [
        ("admin", False, '{"role":"admin","X-Key": "admin"}', '{"role":"admin","X-Key": "***"}'),
        ("admin", False, r'"{\"X-Key\":\"admin\"}"', r'"{\"X-Key\":\"***\"}"'),
        ("1", False, '{"id":1,"x-key":1,"n":"1"}', '{"id":1,"x-key":1,"n":"1"}'),
        ("admin", True, "bad key admin, ask an administrator", "bad key ***, ask an administrator"),
        ("test-1", False, "test-10 a\\ntest-1", "test-10 a\\n***"),
    ],
)
def test_a_weak_secret_does_not_spoil_data(secret, strict, sent, expected):
    assert masked([Secret(secret, "X-Key")], sent, strict) == expected


@pytest.mark.parametrize(
    ("prefix", "credential"),
    [("hmac-sha256 ", "{}"), ("Token token=", "{}"), ("", "Api-Key {}"), ("", 'Token token="{}", account=acme')],
)
def test_a_key_is_masked_without_whatever_it_was_sent_after(prefix, credential):
    key = "k3y-0123456789"
    fields = auth_fields(ApiKey("key", parameter="Authorization", prefix=prefix), credential.format(key))
    assert masked(fields.secrets, f"{key} is not valid for acme") == "*** is not valid for acme"


@pytest.mark.parametrize(
    "header",
    [
        "Time-Zone: America/Argentina/Buenos_Aires",
        "X-Auth-Email: alice2b@example.com",
        "X-Author: Jane Q. Public",
        "X-Environment: k8s-production-eu-west-1",
        "X-RapidAPI-Host: weather2day.example.com",
        "X-Project-Key: WAREHOUSE-EAST",
        "X-Tenant: 3f2b8c1e-7a4d-4e0b-9c55-1d2e3f4a5b6c",
        "X-Client-Id: a1b2c3d4e5f6a7b8",
        "Api-Version: 2022-06-28",
        "Referer: https://app.example.com/orders",
        "X-Currency-List: EUR, USD, GBP",
        "Cookie: tz=Europe/Berlin",
        "X-Shop-Domain: shop4you.example.com",
        "Origin: https://d3abc4x.example.com",
    ],
)
def test_an_ordinary_header_is_no_secret(header):
    assert parse_operator_headers(header).secrets == ()


@pytest.mark.parametrize(
    ("header", "secret"),
    [
        ("X-Api-Key: {}", "plain-words-only"),
        ("apikey: {}", "plain-words-only"),
        ("X-Key: {}", "plain-words-only"),
        ("Ocp-Apim-Subscription-Key: {}", "plain-words-only"),
        ("X-Org-Token: {}", "plain-words-only"),
        ("X-Session-Id: {}", "plain-words-only"),
        ("X-Acme: Bearer {}", "plain-words-only"),
        ("X-Acme: {}", "s3cret-value"),
        ("X-Acme: {}", "3f2b8c1e-7a4d-4e0b-9c55-1d2e3f4a5b6c"),
        ("X-Account-Key: {}", "a1b2c3d4e5f6a7b8"),
        ("X-Protection-Bypass: {}", "qWmZrTkPxLaVbNcY"),
        ("Cookie: theme=dark; JSESSIONID={}", "plain-words-only"),
    ],
)
def test_a_header_is_a_secret_by_its_name_or_its_value(header, secret):
    assert masked(parse_operator_headers(header.format(secret)).secrets, f"dark {secret}") == "dark ***"


def test_a_token_in_a_base_url_is_a_secret_and_an_id_only_suspected():
    token, account = "AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw", "023e105f4ecef8ad9ca31a8372d0c353"
    secrets = secrets_in_path(f"/administration/v1beta2/accounts/{account}/bot12345:{token}")
    text = f"administration v1beta2 {account} {token}"
    assert masked(secrets, text) == f"administration v1beta2 {account} ***"
    assert masked(secrets, text, strict=True) == "administration v1beta2 *** ***"


@pytest.mark.parametrize("segment", ["b2bcommerce-api", "oauth2client", "s4hanacloud.v"])
def test_a_name_in_a_base_url_stays_in_the_links_of_a_reply(segment):
    assert masked(secrets_in_path(f"/{segment}/v1"), f"/{segment}/v1/pets/2") == f"/{segment}/v1/pets/2"


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("token", "USDC", "USDC"),
        ("session", "morning", "morning"),
        ("signature", "Best regards, Support", "Best regards, Support"),
        ("token", "hunter2", "***"),
        ("token", "plain-words-only", "***"),
        ("password", "open sesame", "***"),
    ],
)
def test_fixed_words_under_an_ambiguous_name_are_data(name, value, shown):
    assert masked(secrets_in_fixed(name, value), json.dumps({name: value})) == json.dumps({name: shown})
