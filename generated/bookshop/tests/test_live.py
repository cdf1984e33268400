"""Live tests, which call read-only tools on the real API with your MCP_ variables and report drift from the spec."""

import asyncio
import json
import os
from collections.abc import Iterator
from pathlib import Path

import jsonschema_rs
import pytest

from .support.direct import Direct

PROBES = json.loads((Path(__file__).parent / "live.json").read_bytes())
NOT_DRIFT = {401: "needs a credential", 403: "needs a permission that the credential lacks", 429: "hit a rate limit"}


@pytest.fixture(scope="module")
def direct(request: pytest.FixtureRequest, runner: asyncio.Runner) -> Iterator[Direct]:
    if not request.config.option.live:
        pytest.skip("the real API is called only with --live")
    direct = Direct(os.environ)
    yield direct
    runner.run(direct.upstreams.close())


@pytest.mark.parametrize("name", PROBES)
def test_the_api_keeps_to_its_spec(direct: Direct, runner: asyncio.Runner, name: str) -> None:
    probe = PROBES[name]
    if "lacks" in probe:
        pytest.skip(f"{name} needs a real value for {', '.join(probe['lacks'])}; give it an example")
    reply = runner.run(direct.read(name, probe["arguments"]))
    if reply.status in NOT_DRIFT:
        pytest.skip(f"{name} {NOT_DRIFT[reply.status]} (status {reply.status}). {reply.advice}")
    if reply.status == 404 and probe["arguments"]:
        pytest.skip(f"{name} found nothing for its example, {probe['arguments']}")
    status = str(reply.status)
    if not {status, f"{status[0]}XX"} & {*probe["statuses"]}:
        pytest.fail(f"the spec promises {' or '.join(probe['statuses'])}, and the API gave {status}", pytrace=False)
    if status == probe["statuses"][0] and "reply" in probe:
        errors = jsonschema_rs.Draft202012Validator(probe["reply"], mask="the value").iter_errors(_json(reply.body))
        if drift := sorted({f"{_format_path(error.instance_path)}: {error.message}" for error in errors}):
            pytest.fail("the reply is not as the spec says:\n" + "\n".join(drift), pytrace=False)


def _json(body: bytes) -> object:
    try:
        return json.loads(body)
    except ValueError:
        pytest.fail("the spec promises JSON, and the reply is not", pytrace=False)


def _format_path(steps: list[str | int]) -> str:
    """Format a path in the reply without indexes, so that an error in every item of a list is reported once."""
    return "reply" + "".join("[]" if isinstance(step, int) else f".{step}" for step in steps)
