import ast
import dataclasses
import json
import random
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import msgspec
import pytest

from mcpgen.emit.output import compare, write
from mcpgen.emit.packaging import RUNTIME
from mcpgen.emit.render import render
from mcpgen.runtime import declarations
from mcpgen.runtime.settings import Settings
from support.client import envelope
from support.emitted import check_with_ruff, imported, operation, project, run_python

PIECES = [*"\"'\\\n\r\t\0#|`é漢😀\u0301\u202e\u2028\ud800", '"""', "{{ 7*7 }}", "{%", "\\N{", " ", "word ", "w" * 90]
TAGS = ["", "class", "CON", "Pets", "pets", "pets!", "漢", "字", "v10", "v2", "v02", "../up", "by_name", "t" * 300]
NAMES = ["all", "schemas", "reads", "Operation", "I", "get-a", "get_a", "getA", "GET_A", "2fa", "n" * 128]


def awkward_project(seed):
    rng = random.Random(seed)

    def text():
        return "".join(rng.choices(PIECES, k=rng.choice([1, 3, 10, 40])))

    def tool(name):
        return operation(
            name,
            title=text(),
            description=text(),
            tag=rng.choice([*TAGS, text()]),
            hints=rng.choice(
                [
                    declarations.READS,
                    declarations.WRITES,
                    declarations.REPLACES,
                    declarations.DELETES,
                    declarations.Hints(open_world=False),
                ]
            ),
            confirm=rng.choice([None, declarations.Confirm(), declarations.Confirm(message=text(), expires=1e16)]),
            scopes=(text(),),
            input={"type": "object", "description": text(), "properties": {text(): {"const": 2**70}}},
            output=rng.choice([None, {}, {"title": text()}]),
            parameters=tuple(declarations.QueryParam(text(), "a", explode=False) for _ in range(rng.randrange(3))),
            body=rng.choice(
                [
                    None,
                    declarations.JsonBody(fields=(declarations.Field(text()),)),
                    declarations.XmlBody(layout={"xml": {"name": "a"}}),
                ]
            ),
            security=rng.choice([None, (), ((),), ((text(),),)]),
            fixed={text(): [text(), None, 1.5, {"a": True}]},
        )

    return project(
        *map(tool, [*NAMES, *(f"tool{n}" for n in range(60))]),
        title=text(),
        version=text(),
        instructions=text(),
        apis=(
            declarations.Api(
                base_url="http://127.0.0.1:9/" + text(), schemes=(declarations.ApiKey(text(), parameter=text()),)
            ),
        ),
        internal=(tool("second"), tool("first")),
        resources=tuple(
            declarations.Resource(name=name, uri=f"a://{text()}", file=declarations.File(file, rng.randbytes(9)))
            for name, file in [("nul", "../a.md"), ("Notes", "a.py"), ("notes", text())]
        ),
        prompts=(
            declarations.Prompt(
                name=text(), text=text(), arguments=(declarations.PromptArgument("a", choices=(text(),)),)
            ),
        ),
        definitions={"A": {"description": text()}},
    )


def metadata_of(model):
    return tomllib.loads(render(model)["pyproject.toml"].decode())["project"]


def plain(value):
    """The emitted package has its own copy of each class, so values are compared by class name and fields."""
    if isinstance(value, msgspec.Struct):
        return type(value).__name__, plain(msgspec.structs.astuple(value))
    return tuple(map(plain, value)) if isinstance(value, tuple) else value


@pytest.mark.parametrize("seed", range(3))
def test_any_server_comes_back_from_its_package_which_ruff_accepts(tmp_path, seed):
    model = awkward_project(seed)
    write(render(model), tmp_path)
    with imported(tmp_path, "shop.server") as module:
        assert plain(module.SERVER) == plain(model.server)
    check_with_ruff(tmp_path)
    assert tomllib.loads((tmp_path / "pyproject.toml").read_text("utf-8"))["project"]["name"] == "shop-mcp"
    assert all(
        re.fullmatch(r"|#.*|MCP_\w+=", line) for line in (tmp_path / ".env.example").read_text("utf-8").splitlines()
    )


def test_a_server_with_nothing_in_it_is_a_package_too(tmp_path):
    write(render(project(apis=())), tmp_path)
    with imported(tmp_path, "shop.server") as module:
        assert module.SERVER.tools == ()


def test_a_tool_reads_as_a_declaration():
    schema = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
    tool = operation(
        "getInvoice", tag="Invoices", input=schema, path="/invoices/{id}", parameters=(declarations.PathParam("id"),)
    )
    expected = """
GET_INVOICE = Operation(
    name="getInvoice",
    tag="Invoices",
    hints=READS,
    input=SCHEMAS["getInvoice.input"],
    method="GET",
    path="/invoices/{id}",
    parameters=(PathParam("id"),),
)
"""
    assert expected in render(project(tool))["shop/operations/invoices.py"].decode()


def test_stdio_answers_without_fastapi_or_mcpgen_and_causes_no_drift(tmp_path):
    files = render(project(operation("listThings")))
    write(files, tmp_path)
    block = "import runpy, sys; sys.modules.update(fastapi=None, mcpgen=None)"
    program = f"{block}; runpy.run_module('shop', run_name='__main__')"
    reply = run_python(tmp_path, "-c", program, "--stdio", input=json.dumps(envelope("tools/list")) + "\n")
    assert [tool["name"] for tool in json.loads(reply)["result"]["tools"]] == ["listThings"]
    assert compare(files, tmp_path) == []


def test_the_readme_and_the_env_file_name_every_setting():
    files = render(
        project(
            operation("listThings", task=True), apis=(declarations.Api(schemes=(declarations.Bearer("api-token"),)),)
        )
    )
    readme, env = files["README.md"].decode(), files[".env.example"].decode()
    for variable in ("MCP_UPSTREAM_URL", "MCP_AUTH_API_TOKEN", *(each.variable for _, each in Settings.table())):
        assert f"| `{variable}` |" in readme
        assert f"{variable}=" in env
    stdio, http = (json.loads(block)["mcpServers"]["shop"] for block in re.findall(r"(?s)```json(.*?)```", readme))
    assert stdio["env"] == {"MCP_UPSTREAM_URL": "", "MCP_AUTH_API_TOKEN": ""}
    assert http["url"].endswith("/mcp")
    assert "| `listThings` | `GET /things` | reads |" in readme


@pytest.mark.parametrize(("version", "release"), [("v2", "2"), ("2022-11-08", "2022.11.8"), ("latest", "0")])
def test_any_api_version_gives_a_package_version(version, release):
    assert metadata_of(project(version=version))["version"] == release


def test_a_server_requires_all_that_the_runtime_imports_and_nothing_of_the_compiler():
    metadata = metadata_of(project(operation("export", task=True)))
    requirements = [
        *metadata["dependencies"],
        *(r for extra in metadata["optional-dependencies"].values() for r in extra),
    ]
    required = {re.match(r"[\w-]+", each)[0] for each in requirements} | {"starlette"}
    nodes = [node for file in RUNTIME.rglob("*.py") for node in ast.walk(ast.parse(file.read_bytes()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    providers = packages_distributions()
    for module in {each.partition(".")[0] for each in modules} - sys.stdlib_module_names:
        assert required & {name.lower().replace("_", "-") for name in providers[module]}, module
    assert not required & {"mcpgen", "mcp", "jinja2", "pyyaml", "openapi-spec-validator"}


def test_only_a_server_with_tasks_requires_the_queue_and_every_server_its_own_dependencies():
    requirements = metadata_of(dataclasses.replace(project(), dependencies=("babel>=2",)))["dependencies"]
    assert "babel>=2" in requirements
    assert b"huey" not in render(project())["pyproject.toml"]


@pytest.mark.parametrize("task", [False, True])
@pytest.mark.parametrize("file", ["README.md", ".env.example"])
def test_only_a_server_with_tasks_lists_their_settings(file, task):
    assert (b"MCP_TASK_TTL" in render(project(operation("export", task=task)))[file]) == task


@pytest.mark.parametrize(
    ("description", "summary"),
    [
        ("Lists, e.g. pets. Then more.", "Lists, e.g. pets."),
        ("One\ntwo", "One"),
        ("word " * 99, "word " * 31 + "word…"),
    ],
)
def test_the_readme_gives_a_tools_first_sentence(description, summary):
    assert f"| reads | {summary} |" in render(project(operation("a", description=description)))["README.md"].decode()
