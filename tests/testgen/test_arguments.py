"""Sample arguments fit their schema, by a validator that did not make them."""

import json
import random

import jsonschema
import pytest

from mcpgen.runtime.declarations import FormBody, Operation, PathParam, QueryParam, QueryStringParam, Tool
from mcpgen.testgen.arguments import ArgumentGenerator, NoArguments
from mcpgen.testgen.samples import SampleGenerator, SampleOptions, ScalarGenerator

TREE = {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/tree"}, "minItems": 2}, {"type": "integer"}]}
ENDLESS = {"type": "object", "properties": {"next": {"$ref": "#/$defs/endless"}}, "required": ["next"]}
DEFINITIONS = {"tree": TREE, "endless": ENDLESS}


def arguments_for(schema, *, required=True):
    root = {"type": "object", "properties": {"value": schema}, "required": ["value"] * required}
    tool = Tool(name="tool", input=root)
    made = ArgumentGenerator([tool], DEFINITIONS).make(tool)
    validator = jsonschema.Draft202012Validator(root | {"$defs": DEFINITIONS})
    validator.validate(made.minimal)
    validator.validate(made.maximal)
    assert not any(validator.is_valid(wrong) for _, wrong in made.invalid)
    return made


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "string"}, "value"),
        ({"type": "string", "examples": ["too long", "ok"], "maxLength": 3}, "ok"),
        ({"type": "string", "minLength": 8}, "valuexxx"),
        ({"type": "string", "format": "date"}, "2024-05-17"),
        ({"type": "string", "pattern": "^AC[0-9a-f]{4}$"}, "ACabcd"),
        ({"type": "string", "pattern": "^[^/]+/[^/]+$"}, "abc/def"),
        ({"type": "string", "contentEncoding": "base64"}, "Ynl0ZXMgb2YgdmFsdWU="),
        ({"enum": ["asc", "desc"], "default": "asc"}, "desc"),
        ({"type": "boolean", "default": True}, False),
        ({"type": "integer", "exclusiveMinimum": 90000, "multipleOf": 250}, 90250),
        ({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}, 0.5),
        ({"type": "integer", "minimum": 10**400}, 10**400),
        ({"allOf": [{"type": "integer", "minimum": 200}, {"minimum": 300}]}, 301),
        ({"anyOf": [{"type": "null"}, {"const": "x"}]}, "x"),
        ({"type": "array", "items": {"type": "string"}, "minItems": 2, "uniqueItems": True}, ["value", "value-2"]),
        ({"type": "object", "additionalProperties": {"const": 1}, "minProperties": 1}, {"key1": 1}),
    ],
)
def test_a_value_is_the_plainest_that_fits(schema, value):
    assert arguments_for(schema).minimal == {"value": value}


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#/$defs/tree"},
        {"type": "string", "pattern": r"^(?=.*\d)(?=.*[A-Z]).{8,}$"},
        {"type": "string", "pattern": "^[a-z]+$", "minLength": 30},
        {"oneOf": [{"type": "integer"}, {"type": "number"}, {"type": "string"}]},
        {"type": "array", "prefixItems": [{"type": "integer"}, {"type": "boolean"}], "minItems": 2},
        {"type": "object", "properties": {"a": {}, "b": {}}, "required": ["a"], "dependentRequired": {"a": ["b"]}},
    ],
)
def test_a_hard_schema_gets_a_small_value(schema):
    assert len(json.dumps(arguments_for(schema).maximal)) < 200


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#/$defs/endless"},
        {"type": "string", "minLength": 10**9},
        {"type": "string", "pattern": "^(a{100}){100}$"},
        {"type": "array", "minItems": 10**9},
        {"type": "integer", "minimum": 1, "maximum": 4, "multipleOf": 5},
        False,
    ],
)
def test_an_argument_with_no_small_value_is_named_or_left_out(schema):
    with pytest.raises(NoArguments, match='"value"'):
        arguments_for(schema)
    assert arguments_for(schema, required=False).maximal == {}


def random_schema(rng, depth=0):
    low = rng.randint(-50, 500)
    leaves = [
        {"type": "string", "minLength": rng.randint(0, 12), "maxLength": rng.randint(12, 20)},
        {"type": "string", "pattern": rng.choice([r"^\d{3}-\w+$", "^(a|bc)+[^a-z]$", r"\.json$"])},
        {"type": rng.choice(["integer", "number"]), "minimum": low, "maximum": low + rng.randint(0, 9)},
        {"enum": rng.sample([1, "a", True, 2.5, [1], {"a": 1}], 2)},
        {"$ref": "#/$defs/tree"},
    ]
    if depth == 3 or rng.random() < 0.3:
        return rng.choice(leaves)
    first, second = (random_schema(rng, depth + 1) for _ in range(2))
    named = {"type": "object", "properties": {"a": first, "b": second}, "required": ["a"]}
    listed = {"type": "array", "items": first, "minItems": rng.randint(0, 3)}
    return rng.choice([named, listed, {"anyOf": [first, second]}, {"allOf": [named, {"required": ["b"]}]}])


def test_any_satisfiable_schema_gets_a_value():
    rng = random.Random(5)
    for _ in range(200):
        assert "value" in arguments_for(random_schema(rng)).minimal


@pytest.mark.parametrize(
    ("schema", "placement"),
    [
        ({"type": "null"}, {"parameters": (QueryParam("value"),)}),
        ({"type": "array", "items": False}, {"parameters": (PathParam("value"),)}),
        ({"type": "integer"}, {"parameters": (QueryStringParam("value"),)}),
        ({"type": "array"}, {"body": FormBody(whole="value")}),
    ],
)
def test_a_valid_value_that_cannot_be_sent_is_not_used(schema, placement):
    root = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
    tool = Operation(name="tool", input=root, method="POST", path="/", **placement)
    with pytest.raises(NoArguments, match='"value"'):
        ArgumentGenerator([tool], {}).make(tool)


def test_alternatives_that_multiply_end_the_search():
    levels = {f"n{n}": {"title": "a level", "oneOf": [{"$ref": f"#/$defs/n{n + 1}"}] * 9} for n in range(40)}
    assert SampleGenerator(levels, ScalarGenerator()).make(levels["n0"], SampleOptions("value")) is None
