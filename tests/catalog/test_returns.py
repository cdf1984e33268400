import json

import pytest

from mcpgen.diagnostics import Findings
from mcpgen.loader.reader import Reader
from mcpgen.openapi.responses import returned_kinds


def ref(name):
    return {"$ref": f"#/schemas/{name}"}


def has(**properties):
    return {"properties": properties}


SCHEMAS = {
    "OrderResponseDto": has(id={}, buyer=ref("UserSummary"), address=has(city={}), parent=ref("OrderResponseDto")),
    "UserSummary": has(userId={}),
    "Loop": {"allOf": [ref("Loop")]},
}


@pytest.mark.parametrize(
    ("reply", "kinds"),
    [
        ({"items": ref("OrderResponseDto")}, ("order", "user")),
        (has(parcels=has(items={"items": has(uuid={})}), total={}), ("parcels",)),
        (has(results={"items": has(id={})}), ()),
        (ref("Loop"), ()),
        (has(gone=ref("Gone"), odd={"properties": 3, "anyOf": "x"}, also=None), ()),
    ],
)
def test_the_kinds_in_a_reply(tmp_path, reply, kinds):
    path = tmp_path / "api.json"
    path.write_text(json.dumps({"reply": reply, "schemas": SCHEMAS}))
    assert returned_kinds(Reader(Findings()).load(str(path))["reply"]) == kinds
