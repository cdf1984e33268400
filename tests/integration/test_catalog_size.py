"""The catalogs of the corpus: small, valid, and with every description that a caller needs."""

import json

import pytest
from jsonschema_rs import Draft202012Validator

from mcpgen.compiler import compile_spec
from mcpgen.runtime.caller import LOCAL
from mcpgen.runtime.catalog.catalog import Catalog
from mcpgen.runtime.settings import Settings
from mcpgen.runtime.text import json_size
from support.shared import SHARED

# Bytes of the tool lists of FastMCP 4.2.12, from benchmarks/catalog_size.py, for the documents that it loads.
# Its 198 MB for stripe.yaml are left out, as they would hide any growth of the rest.
FASTMCP = {
    "adyen-transfers.yaml": 282254,
    "airflow.yaml": 260548,
    "box.json": 5486137,
    "immich.json": 499191,
    "jira.yaml": 5470047,
    "keycloak.json": 402289,
    "komga.json": 244430,
    "museum.yaml": 12160,
    "netbox.yaml": 6714539,
    "open-meteo.yaml": 64635,
    "openai.yaml": 6529293,
    "paypal-invoicing.json": 327357,
    "petstore.yaml": 9451,
    "pokeapi.yaml": 161139,
    "qdrant.json": 808935,
    "radarr.json": 508358,
    "twilio.yaml": 818720,
    "xero-files.yaml": 36337,
}


@pytest.fixture(scope="module")
def catalogs():
    names = [line.split("\t")[0] for line in (SHARED / "corpus/SOURCES.tsv").read_text().splitlines()[1:]]
    servers = {name: compile_spec(SHARED / "corpus" / name).project.server for name in names}
    return {name: (server, listing(server, "full")) for name, server in servers.items()}


def listing(server, kind):
    return json.loads(bytes(Catalog(server, Settings(catalog=kind)).listing(LOCAL, True)))


def pairs(catalogs):
    for server, listed in catalogs.values():
        tools = {tool.name: tool for tool in server.tools}
        yield from ((tools[lean["name"]], lean) for lean in listed)


def test_full_catalogs_take_a_quarter_of_fastmcp_s_bytes(catalogs):
    assert sum(json_size(catalogs[name][1]) for name in FASTMCP) <= sum(FASTMCP.values()) / 4


def test_search_catalogs_stay_under_1000_tokens(catalogs):
    assert max(json_size(listing(server, "search")) for server, _ in catalogs.values()) < 3000


def test_descriptions_are_kept(catalogs):
    for tool, lean in pairs(catalogs):
        text = lean.get("description", "")
        if json_size(tool.description) > 14_000 and text.endswith("[shortened]"):
            assert tool.description[:10_000] in text, tool.name
        else:
            assert tool.description in text, tool.name
        for name, schema in tool.input["properties"].items():
            assert schema.get("description", "") in lean["inputSchema"]["properties"][name].get("description", "")


def test_only_top_level_arguments_take_a_tool_past_16_kb(catalogs):
    for tool, lean in pairs(catalogs):
        if json_size(lean) > 16_000:
            arguments = lean["inputSchema"]["properties"]
            assert json_size(arguments) > 16_000, tool.name
            assert "$defs" not in lean["inputSchema"]
            assert not any("properties" in each for each in arguments.values()), tool.name


def test_lean_schemas_are_valid_and_self_contained(catalogs):
    for _, lean in pairs(catalogs):
        Draft202012Validator(lean["inputSchema"], offline=True)
