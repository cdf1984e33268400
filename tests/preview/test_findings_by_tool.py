import json

from mcpgen import compile_spec
from mcpgen.diagnostics import Place
from mcpgen.preview.api import findings_by_tool


def test_a_finding_goes_to_the_tools_that_reach_its_place(tmp_path, monkeypatch):
    def post(name, schema):
        body = {"content": {"application/json": {"schema": schema}}}
        return {"post": {"operationId": name, "requestBody": body, "responses": {}}}

    node = {"$ref": "#/components/schemas/Node"}
    schemas = {"Node": {"properties": {"next": node, "leaf": {"$ref": "leaf.json"}}}, "Nodes": {"type": "object"}}
    paths = {"/a": post("a", node), "/ab": post("ab", {"type": "object"}) | {"parameters": []}}
    head = {"openapi": "3.1.0", "info": {"title": "Shop", "version": "1"}}
    monkeypatch.chdir(tmp_path)
    (tmp_path / "leaf.json").write_text('{"type": "string"}')
    (tmp_path / "api.json").write_text(json.dumps(head | {"paths": paths, "components": {"schemas": schemas}}))
    (tmp_path / "tools.yaml").write_text(
        "mcpgen: 1\nname: shop\napis: {shop: {openapi: api.json}}\ntools: {own: {http: GET /own, description: Own.}}"
    )
    owners = {
        Place("api.json", "/paths/~1a/post/operationId"): "a",
        Place("api.json", "/components/schemas/Node/properties/next"): "a",
        Place("leaf.json", "/type"): "a",
        Place("api.json", "/paths/~1ab/parameters/0"): "ab",
        Place("tools.yaml", "/tools/own/description"): "own",
        Place("api.json", "/components/schemas/Nodes"): None,
        Place("api.json", "/info"): None,
    }
    expected = {tool: [i for i, owner in enumerate(owners.values()) if owner == tool] for tool in ("a", "ab", "own")}
    assert findings_by_tool(compile_spec("tools.yaml").project, list(owners)) == expected
