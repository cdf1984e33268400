"""Following `$ref` and the combinators on plain schemas."""

import pytest

from mcpgen.manifest.inputs import declared_properties
from mcpgen.runtime.schemas.walk import flatten, included_schemas, inline_ref, layers, resolve

DEFINITIONS = {
    "Id": {"type": "integer", "description": "An id."},
    "Alias": {"$ref": "#/$defs/Id", "description": "An alias."},
    "Pet": {"properties": {"id": {"type": "integer"}}},
    "Loop": {"$ref": "#/$defs/Loop", "type": "string"},
}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def test_a_pointer_outside_the_definitions_needs_the_root():
    root = {"properties": {"a": {"type": "string"}}}
    assert resolve({"$ref": "#"}, {}, root) is root
    assert resolve({"$ref": "#/properties/a"}, {}, root) == {"type": "string"}
    assert resolve({"$ref": "#/properties/a"}, {}) is None
    assert resolve({"$ref": "#anchor"}, {}, root) is None


def test_included_lists_the_target_before_the_members():
    schema = ref("Id") | {"anyOf": [True], "allOf": [False]}
    assert included_schemas(schema, DEFINITIONS) == [DEFINITIONS["Id"], False, True]
    assert included_schemas(schema, {}, ["allOf"]) == [None, False]


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        (ref("Alias") | {"minimum": 1}, {"type": "integer", "description": "An alias.", "minimum": 1}),
        (ref("Pet/properties/id"), {"type": "integer"}),
        (ref("Loop"), DEFINITIONS["Loop"]),
        (ref("Missing"), ref("Missing")),
        (True, {}),
    ],
)
def test_inline_ref(schema, expected):
    assert inline_ref(schema, DEFINITIONS) == expected


def test_flatten_merges_an_alternative_only_if_the_others_are_null():
    optional = flatten({"anyOf": [ref("Alias"), {"type": "null"}]}, DEFINITIONS)
    assert (optional["type"], optional["description"]) == ("integer", "An alias.")
    assert "type" not in flatten({"anyOf": [ref("Alias"), {"type": "string"}]}, DEFINITIONS)


def test_layers_come_after_what_they_include():
    schema = {"allOf": [DEFINITIONS["Alias"], DEFINITIONS["Loop"]]}
    assert layers([schema], DEFINITIONS) == [*(DEFINITIONS[name] for name in ("Id", "Alias", "Loop")), schema]


def test_properties_beside_a_ref_add_to_those_of_its_target():
    schema = ref("Pet") | {"properties": {"name": {}}, "$defs": DEFINITIONS}
    assert list(declared_properties(schema)) == ["name", "id"]
