"""What a generated test expects comes from the document, and from nothing but its own operation."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from msgspec.structs import replace as changed

from mcpgen import compile_spec
from mcpgen.emit.render import render
from mcpgen.runtime.declarations import WRITES, HeaderParam, PathParam, QueryParam
from mcpgen.testgen.plan import plan_suite
from mcpgen.testgen.serializer import serialize_parameter
from support.servers import clean_env

DEPOT = Path(__file__).with_name("depot.yaml")
VALUES = ("blue", ["blue", "black", "brown"], {"R": 100, "G": 200, "B": 150})


@pytest.fixture(scope="module")
def project():
    return compile_spec(DEPOT).project


@pytest.mark.parametrize(
    ("kind", "style", "explode", "serialized"),
    [
        (PathParam, "matrix", False, ";color=blue ;color=blue,black,brown ;color=R,100,G,200,B,150"),
        (PathParam, "matrix", True, ";color=blue ;color=blue;color=black;color=brown ;R=100;G=200;B=150"),
        (PathParam, "label", False, ".blue .blue,black,brown .R,100,G,200,B,150"),
        (PathParam, "label", True, ".blue .blue.black.brown .R=100.G=200.B=150"),
        (PathParam, "simple", False, "blue blue,black,brown R,100,G,200,B,150"),
        (HeaderParam, "simple", True, "blue blue,black,brown R=100,G=200,B=150"),
        (QueryParam, "form", False, "color=blue color=blue,black,brown color=R,100,G,200,B,150"),
        (QueryParam, "form", True, "color=blue color=blue&color=black&color=brown R=100&G=200&B=150"),
        (QueryParam, "spaceDelimited", False, "color=blue%20black%20brown color=R%20100%20G%20200%20B%20150"),
        (QueryParam, "pipeDelimited", False, "color=blue%7Cblack%7Cbrown color=R%7C100%7CG%7C200%7CB%7C150"),
        (QueryParam, "deepObject", True, "color%5BR%5D=100&color%5BG%5D=200&color%5BB%5D=150"),
    ],
)
def test_styles_are_serialized_as_in_the_openapi_specification(kind, style, explode, serialized):
    expected = serialized.split()
    parameter = kind("color", style=style, explode=explode)
    assert [serialize_parameter(parameter, value) for value in VALUES[-len(expected) :]] == expected


def test_a_test_shows_its_arguments_and_the_literal_request(project):
    expected = """
def test_delete_shelf__with_every_argument(client: Client, api: Api) -> None:
    client.call("deleteShelf", {"shelf": ["shelf a/b&é", "shelf"]}, confirm=True)
    api.assert_received("DELETE /shelves/;shelf=shelf%20a%2Fb%26%C3%A9,shelf", headers={"Accept": "*/*"})
"""
    assert expected in render(project)["tests/tools/test_shelves.py"].decode()


def with_parameter(tool, name, change):
    return {"parameters": tuple(change(each) if each.name == name else each for each in tool.parameters)}


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("getCrate", lambda tool: {"method": "POST"}),
        ("getCrate", lambda tool: {"path": "/crate/{crate}"}),
        ("getCrate", lambda tool: {"security": ()}),
        ("getShelf", lambda tool: {"base_url": None}),
        ("deleteCrate", lambda tool: {"confirm": None, "hints": WRITES}),
        ("listCrates", lambda tool: with_parameter(tool, "ids", lambda each: changed(each, explode=True))),
        ("listCrates", lambda tool: with_parameter(tool, "next", lambda each: changed(each, allow_reserved=False))),
        ("listCrates", lambda tool: with_parameter(tool, "q", lambda each: QueryParam("query", "q"))),
        ("listCrates", lambda tool: with_parameter(tool, "sealed", lambda each: HeaderParam("sealed"))),
        ("placeOrder", lambda tool: {"body": changed(tool.body, fields=tuple(map(unstyled, tool.body.fields)))}),
    ],
)
def test_a_fault_in_lowering_changes_no_expectation(project, name, fault):
    tools = tuple(changed(tool, **fault(tool)) if tool.name == name else tool for tool in project.server.tools)
    faulty = replace(project, server=changed(project.server, tools=tools))
    assert plan_suite(faulty).tools[name] == plan_suite(project).tools[name]


def unstyled(field):
    return changed(field, style=None)


def suite_lines(project):
    files = {path: data for path, data in render(project).items() if path.startswith("tests/")}
    return {(path, line.rstrip(",")) for path, data in files.items() for line in data.decode().splitlines()}


def test_another_operation_only_adds_lines(project, tmp_path):
    document = yaml.safe_load(DEPOT.read_text())
    paths = dict(reversed(document["paths"].items())) | {"/a": {"get": {"operationId": "aaa", "tags": ["crates"]}}}
    (spec := tmp_path / "depot.yaml").write_text(json.dumps(document | {"paths": paths}))
    before, after = suite_lines(project), suite_lines(compile_spec(spec).project)
    assert before < after
    assert all("aaa" in line or '"GET /a"' in line for _, line in after - before)


def test_the_hash_seed_changes_nothing():
    program = "from mcpgen.testgen.samples import matching_strings as f; print(list(f(r'[^a-y]+\\W[^\\w.-]', 0)))"
    runs = [[sys.executable, "-c", program]] * 2
    first, second = (subprocess.check_output(run, env=clean_env(PYTHONHASHSEED=str(n))) for n, run in enumerate(runs))
    assert first == second != b"[]\n"
