import json

import pytest
from msgspec.structs import replace

from mcpgen.contract_diff.changes import Change, Diff, Impact, as_json, as_markdown, as_text
from mcpgen.contract_diff.contract import compare_servers
from mcpgen.runtime.declarations import (
    READS,
    WRITES,
    Confirm,
    HeaderParam,
    Operation,
    Prompt,
    PromptArgument,
    QueryParam,
    Resource,
    Server,
)

TOOL = Operation(
    name="find",
    method="GET",
    path="/things",
    hints=READS,
    confirm=Confirm(),
    scopes=("read",),
    input={"type": "object", "properties": {"q": {}}},
    parameters=(QueryParam("q"),),
)
PROMPT = Prompt(name="greet", text="Hi {tone}", arguments=(PromptArgument("tone", choices=("formal", "warm")),))
RESOURCE = Resource(name="thing", uri="shop://things/{id}", function="thing")
SERVER = Server(name="shop", tools=(TOOL,), prompts=(PROMPT,), resources=(RESOURCE,))


def tool(**fields):
    return {"tools": (replace(TOOL, **fields),)}


def prompt(*arguments):
    return {"prompts": (replace(PROMPT, arguments=arguments),)}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"tools": ()}, "breaking tool: is gone"),
        ({"tools": (TOOL, replace(TOOL, name="other"))}, "compatible tool: is new"),
        (tool(name="seek"), "breaking tool: is now called seek"),
        ({"name": "zoo"}, "compatible server: was called shop; its package and its command are renamed with it"),
        (tool(confirm=None), "breaking tool: no longer asks for confirmation"),
        (tool(confirm=Confirm(message="Sure?")), "wording tool: confirmation message changed"),
        (tool(hints=replace(WRITES, idempotent=True)), "breaking tool: is no longer read-only"),
        (tool(scopes=("read", "admin")), "breaking tool: now needs the scope admin"),
        (tool(scopes=()), "compatible tool: no longer needs the scope read"),
        (tool(pick="items"), "breaking tool: picks a different result from the reply"),
        (tool(path="/v2/things"), "compatible tool: calls GET /v2/things in place of GET /things"),
        (tool(parameters=(HeaderParam("q"),)), "compatible tool: is sent to the API in another way"),
        (tool(only_as_task=True), "breaking tool: now runs only as a task"),
        (tool(deprecated=True), "compatible tool: is now deprecated"),
        (tool(description="Find things."), "wording tool: description changed"),
        ({"resources": ()}, "breaking resource: is gone"),
        ({"resources": (replace(RESOURCE, scopes=("x",)),)}, "breaking resource: now needs the scope x"),
        ({"prompts": ()}, "breaking prompt: is gone"),
        (prompt(), "breaking prompt: is gone"),
        (prompt(PromptArgument("tone", required=True, choices=("warm", "formal"))), "breaking prompt: is now required"),
        (prompt(PromptArgument("tone", choices=("formal",))), "breaking prompt: can no longer be warm"),
        (prompt(*PROMPT.arguments, PromptArgument("name")), "compatible prompt: is new"),
        ({"catalog": "search"}, "breaking server: changed from full to search, so tools/list holds other tools"),
        ({"instructions": "Be brief."}, "wording server: instructions changed"),
    ],
)
def test_one_change(fields, expected):
    changes = compare_servers(SERVER, replace(SERVER, **fields)).changes
    assert [f"{each.impact} {each.kind}: {each.message}" for each in changes] == [expected]


def test_a_new_version_alone_is_no_change():
    assert as_text(compare_servers(SERVER, replace(SERVER, version="2"))) == "No changes."


DIFF = Diff(
    (
        Change(Impact.WORDING, "tool", "find", "", "description changed"),
        Change(Impact.BREAKING, "tool", "find", "arguments.q", 'can no longer be "a|`b`\n<img> @all"'),
    )
)


def test_text_puts_what_breaks_first():
    assert as_text(DIFF).startswith("Breaking\n  tool find\n    arguments.q: can no longer be")
    assert as_text(DIFF).endswith("    description changed\n\n1 breaking, 0 compatible, 1 wording only.")


def test_markdown_keeps_a_specs_words_as_text():
    row = '| tool find | `arguments.q` | `` can no longer be "a\\|`b` <img> @all" `` |'
    assert row in as_markdown(DIFF).splitlines()


def test_json():
    document = json.loads(as_json(DIFF))
    assert (document["breaking"], document["totals"]) == (True, {"breaking": 1, "compatible": 0, "wording": 1})
    assert document["changes"][0] == {
        "impact": "wording",
        "kind": "tool",
        "name": "find",
        "path": "",
        "message": "description changed",
    }
