"""Tests that a repeated parameter is lowered once, and that each use still gets its own name and findings."""

from mcpgen.runtime.declarations import QueryParam


def reads(*parameters):
    return {f"/things{number}": {"get": {"parameters": listed}} for number, listed in enumerate(parameters)}


def test_a_repeated_error_is_reported_at_each_place(lower, findings):
    invalid = {"name": "size", "in": "query", "schema": {"type": "int"}}
    shared = {"$ref": "#/components/parameters/size"}
    lower(reads([shared], [shared], [invalid], [invalid]), components={"parameters": {"size": invalid}})
    assert [finding.place.pointer for finding in findings if finding.code == "bad-type"] == [
        "/components/parameters/size/schema/type",
        "/paths/~1things2/get/parameters/0/schema/type",
        "/paths/~1things3/get/parameters/0/schema/type",
    ]


def test_a_repeated_parameter_is_named_for_each_operation(lower):
    in_query = {"name": "id", "in": "query", "schema": {"type": "string"}}
    alone, crowded = lower(reads([in_query], [in_query, in_query | {"in": "header"}])).tools
    assert alone.parameters == (QueryParam("id"),)
    assert crowded.parameters[0] == QueryParam("id", "id_query")


def test_values_that_python_calls_equal_stay_apart(lower):
    tools = lower(reads(*([{"name": "on", "in": "query", "schema": {"default": each}}] for each in (1, True)))).tools
    assert [repr(tool.input["properties"]["on"]["default"]) for tool in tools] == ["1", "True"]
