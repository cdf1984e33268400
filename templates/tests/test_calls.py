"""Tests that apply to any call of the API: its result, its credentials, and the rate limit."""

import json
from typing import Any

import pytest

from .support.api import Api
from .support.client import Client, Start, text_of
from .support.expected import CALLS, EXPECTED, Call, some
from .support.wire import Request

ANY_CALL = some(lambda tool: True)
BY_CREDENTIALS = {" ".join(variables): call for call in reversed(CALLS) for variables in call.tool.security}
NO_CREDENTIALS = dict.fromkeys(EXPECTED.credentials, "")


def attempt(client: Client, call: Call) -> Any:
    return client.attempt(call.name, call.arguments, mirrors=call.tool.mirrors, confirm=call.tool.confirms)


def credentials_in(request: Request) -> set[str]:
    """Return the variables whose credentials the request carries."""
    places = {
        "header": [f"{name}: {value}" for name, value in request.headers.items()],
        "query": request.query.split("&"),
        "cookie": request.cookies,
    }
    return {variable for variable, each in EXPECTED.credentials.items() if each.sent in places[each.location]}


@pytest.mark.parametrize(**ANY_CALL)
def test_a_reply_comes_back_as_it_came(client: Client, api: Api, call: Call) -> None:
    reply = {"id": 12345678901234567890, "name": "café"}
    api.answer(reply)
    result = attempt(client, call)
    assert result["structuredContent"] == reply
    assert json.loads(result["content"][0]["text"]) == reply


@pytest.mark.parametrize(**ANY_CALL)
def test_an_error_comes_back_with_its_status_and_body(client: Client, api: Api, call: Call) -> None:
    api.answer({"message": "out of stock"}, status=422)
    result = attempt(client, call)
    assert result["isError"]
    assert "422" in text_of(result)
    assert "out of stock" in text_of(result)


@pytest.mark.parametrize("variables", sorted(BY_CREDENTIALS))
def test_each_way_to_authorize_works_alone(start: Start, api: Api, variables: str) -> None:
    chosen = {variable: EXPECTED.credentials[variable].value for variable in variables.split()}
    attempt(start(**NO_CREDENTIALS | chosen), BY_CREDENTIALS[variables])
    assert credentials_in(api.requests[0]) == chosen.keys()


@pytest.mark.parametrize(**some(lambda tool: tool.security))
def test_a_missing_credential_is_named_when_the_api_wants_it(start: Start, api: Api, call: Call) -> None:
    api.answer({}, status=401)
    assert call.tool.security[0][0] in text_of(attempt(start(**NO_CREDENTIALS), call))
    assert not credentials_in(api.requests[0])


@pytest.mark.parametrize("variables", sorted(BY_CREDENTIALS))
def test_a_credential_that_the_api_repeats_is_hidden(client: Client, api: Api, variables: str) -> None:
    call = BY_CREDENTIALS[variables]
    secrets = [EXPECTED.credentials[each].value.rpartition(":")[2] for each in variables.split()]
    api.answer({"message": f"none of {', '.join(secrets)} is valid"}, status=401)
    shown = json.dumps(attempt(client, call))
    assert [secret for secret in secrets if secret in shown] == []


@pytest.mark.parametrize(**some(lambda tool: not tool.confirms))
def test_calls_over_the_rate_limit_are_refused(start: Start, api: Api, call: Call) -> None:
    client = start(MCP_RATE_LIMIT="1/day")
    attempt(client, call)
    assert client.send_call(call.name, call.arguments, mirrors=call.tool.mirrors).refusal == (429, 429)
    assert len(api.requests) == 1
