import pytest

from mcpgen.contract_diff.contract import compare_servers
from mcpgen.runtime.declarations import Server, Tool

STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def obj(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def closed(required=(), **properties):
    return obj(required, **properties) | {"additionalProperties": False}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def tagged(kind, **properties):
    return obj(["kind"], kind={"const": kind}, **properties)


def server(schema, definitions=None, output=None):
    return Server(
        name="s", tools=(Tool(name="t", input=closed(a=schema), output=output),), definitions=definitions or {}
    )


def lines(old, new):
    return [f"{each.impact} {each.path}: {each.message}" for each in compare_servers(old, new).changes]


def impacts(old, new):
    return {change.impact for change in compare_servers(server(old), server(new)).changes}


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        ({"type": "number"}, INTEGER),
        ({"type": ["string", "null"]}, STRING),
        ({}, STRING),
        ({"enum": ["a", "b"]}, {"const": "a"}),
        (STRING, {"enum": ["a"]}),
        (INTEGER, INTEGER | {"minimum": 0}),
        (INTEGER | {"minimum": 0}, INTEGER | {"exclusiveMinimum": 0}),
        (INTEGER | {"maximum": 100}, INTEGER | {"maximum": 50}),
        (INTEGER | {"multipleOf": 2}, INTEGER | {"multipleOf": 6}),
        (INTEGER | {"format": "int64"}, INTEGER | {"format": "int32"}),
        (STRING, STRING | {"maxLength": 5}),
        (STRING, STRING | {"pattern": "^a"}),
        (STRING, STRING | {"x-mcp-header": "Region"}),
        ({"type": "array"}, {"type": "array", "uniqueItems": True}),
        ({"type": "array"}, {"type": "array", "items": STRING}),
        (obj(x=STRING), obj(["x"], x=STRING)),
        (obj(x=STRING), closed(x=STRING)),
        ({"type": "object"}, {"type": "object", "additionalProperties": STRING}),
        ({"anyOf": [STRING, INTEGER]}, STRING),
        ({"oneOf": [tagged("a"), tagged("b"), tagged("c")]}, {"oneOf": [tagged("c"), tagged("a")]}),
        ({"oneOf": [tagged("a", x={}), tagged("b")]}, {"oneOf": [tagged("b"), tagged("a", x=STRING)]}),
        ({"allOf": [obj(x=STRING)]}, {"allOf": [obj(x=STRING), {"required": ["x"]}]}),
    ],
)
def test_narrowing_breaks_and_widening_does_not(wide, narrow):
    assert "breaking" in impacts(wide, narrow)
    assert impacts(narrow, wide) == {"compatible"}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (obj(["x", "y"], x=STRING, y=INTEGER), obj(["y", "x"], y=INTEGER, x=STRING)),
        ({"enum": [1, "b"]}, {"enum": ["b", 1.0]}),
        ({"enum": ["a"]}, STRING | {"const": "a"}),
        ({"type": ["string", "null"], "maxLength": 3}, {"anyOf": [{"type": "null"}, STRING | {"maxLength": 3}]}),
        ({"allOf": [obj(["x"], x=STRING), obj(y=INTEGER)]}, obj(["x"], x=STRING, y=INTEGER)),
        ({"oneOf": [obj(x=STRING), obj(y=STRING)]}, {"oneOf": [obj(y=STRING), obj(x=STRING)]}),
        (STRING, STRING | {"minLength": 0, "deprecated": False}),
        ({"type": "object"}, {"type": "object", "additionalProperties": True}),
    ],
)
def test_an_equivalent_schema_is_no_change(one, other):
    assert impacts(one, other) == impacts(other, one) == set()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (STRING | {"pattern": "^a"}, STRING | {"pattern": "^b"}),
        ({"const": 1}, {"const": True}),
        ({"not": {"enum": [1]}}, {"not": {"enum": [1, 2]}}),
        (
            {"oneOf": [STRING | {"maxLength": 1}, STRING | {"minLength": 2}]},
            {"oneOf": [STRING, STRING | {"minLength": 2}]},
        ),
        ({"anyOf": [obj(x=STRING), obj(y=STRING)]}, {"oneOf": [obj(x=STRING), obj(y=STRING)]}),
        (obj() | {"additionalProperties": STRING}, obj(x=INTEGER) | {"additionalProperties": STRING}),
    ],
)
def test_less_obvious_breaking_changes(old, new):
    assert "breaking" in impacts(old, new)


@pytest.mark.parametrize("shape", [obj, closed])
def test_a_new_optional_property_is_compatible_and_its_loss_is_not(shape):
    old, new = server(shape(x=STRING)), server(shape(x=STRING, y=STRING))
    assert lines(old, new) == ["compatible arguments.a.y: is new"]
    assert lines(new, old) == ["breaking arguments.a.y: is gone"]


def test_a_property_called_like_a_keyword_is_a_property():
    old, new = obj(description=STRING), obj(description=INTEGER | {"description": "Now a number."})
    assert lines(server(old), server(new)) == [
        "breaking arguments.a.description: type changed from string to integer",
        "wording arguments.a.description: description changed",
    ]


def tree(node, leaf, limit):
    return {
        node: obj(children={"type": "array", "items": ref(node)}, leaf=ref(leaf)),
        leaf: obj(parent=ref(node), label=STRING | {"maxLength": limit}),
    }


def test_renamed_recursive_definitions_are_no_change():
    assert lines(server(ref("Node"), tree("Node", "Leaf", 9)), server(ref("B"), tree("B", "A", 9))) == []


def test_every_tool_that_reaches_a_changed_definition_is_named():
    def both(limit):
        tools = tuple(Tool(name=name, input=closed(a=ref(name))) for name in ("Leaf", "Node"))
        return Server(name="s", tools=tools, definitions=tree("Node", "Leaf", limit))

    assert lines(both(9), both(5)) == [
        "breaking arguments.a.label: has maxLength 5 in place of maxLength 9",
        "breaking arguments.a.leaf.label: has maxLength 5 in place of maxLength 9",
    ]


def test_a_schema_with_references_into_itself():
    def own(leaf):
        schema = obj(a=ref("X"), b={"$ref": "#/properties/c"}, c=leaf, d={"$ref": "#"}) | {"$defs": {"X": leaf | {}}}
        return Server(name="s", tools=(Tool(name="t", input=schema, exact_input=True),), definitions={"X": {}})

    found = lines(own(STRING), own(INTEGER))
    assert found[:2] == [f"breaking arguments.{name}: type changed from string to integer" for name in "ab"]


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (obj(["id"], id=STRING), "breaking output.total: is gone"),
        (obj(id=STRING, total=INTEGER), "breaking output.id: is no longer required"),
        (obj(["id"], id={}, total=INTEGER), "breaking output.id: type changed from string to anything"),
        (obj(["id", "total"], id=STRING, total=INTEGER), "compatible output.total: is now required"),
        (obj(["id"], id=STRING, total=INTEGER, note=STRING), "compatible output.note: is new"),
        (None, "breaking : no longer has an output schema"),
    ],
)
def test_output_breaks_when_it_guarantees_less(new, expected):
    assert lines(server({}, output=obj(["id"], id=STRING, total=INTEGER)), server({}, output=new)) == [expected]
