import pytest

from mcpgen.openapi.constraints import portable_pattern
from mcpgen.openapi.lowering import Description
from mcpgen.openapi.prose import join_paragraphs, plain_text

TEXT, INT = {"type": "string"}, {"type": "integer"}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def closed(**properties):
    return {"type": "object", "properties": properties, "additionalProperties": False}


def posting(schema):
    return {"post": {"requestBody": {"content": {"application/json": {"schema": schema}}}}}


@pytest.mark.parametrize(
    ("schema", "accepted", "refused"),
    [
        ({"type": "string", "nullable": True}, [None, "a"], [1]),
        ({"type": "string", "nullable": True, "enum": ["a"]}, [None, "a"], ["b"]),
        ({"type": "string", "enum": ["a", None]}, [None, "a"], ["b"]),
        ({"type": "string", "enum": [1, 2]}, ["1", 2], ["3", 3]),
        ({"type": "integer", "enum": ["1", "2"]}, [1, "2"], [3]),
        ({"type": "integer", "enum": ["Red", "Blue"]}, [0, "Red"], [True]),
        ({"type": "boolean", "enum": ["true"]}, [True], [False]),
        ({"type": "string", "enum": []}, ["a"], [1]),
        ({"type": "array", "items": TEXT, "enum": ["a", "b"]}, [["a", "b"], []], [["c"], "a"]),
        ({"type": "String"}, ["a"], [1]),
        ({"type": "int"}, [1], ["a"]),
        ({"type": "Whatever"}, [1, "a", None], []),
        ({"type": ["string", "null"], "const": "a"}, ["a", None], ["b"]),
        ({"type": "number", "maximum": 5, "exclusiveMaximum": True}, [4.9], [5]),
        ({"type": "number", "maximum": 5, "exclusiveMaximum": False}, [5], [6]),
        ({"type": "integer", "minimum": "2", "multipleOf": 0}, [3], [1]),
        ({"type": "integer", "minimum": 9, "maximum": 1}, [5], ["a"]),
        ({"type": "string", "maxLength": 0, "minLength": -1}, ["abc"], [1]),
        ({"type": "string", "pattern": "/^a+$/"}, ["aa"], ["b"]),
        ({"type": "string", "pattern": "(?i)^a$"}, ["A"], [1]),
        ({"type": "object", "items": TEXT}, [["a"], {}], [[1]]),
        ({"type": "object", "additionalProperties": False}, [{"a": 1}], [1]),
        ({"oneOf": [{"type": "number"}, INT]}, [1, 1.5], ["a"]),
        ({"type": "object", "oneOf": [TEXT, closed(a=INT)]}, ["a", {"a": 1}], [1]),
        ({"allOf": [closed(a=INT), closed(b=INT)]}, [{"a": 1, "b": 2}], [{"c": 1}, {"a": "x"}]),
        ({"allOf": [{"properties": {"a": INT}}, {"properties": {"a": TEXT}}]}, [{"a": "x"}, {"a": 1}], [{"a": []}]),
        ({"properties": {"a": INT}, "oneOf": [closed(b=INT), closed(c=INT)]}, [{"a": 1, "b": 2}], [{"a": "x"}]),
        ({"properties": {"id": INT | {"readOnly": True}, "a": INT}, "required": ["id", "a"]}, [{"a": 1}], [{}]),
        ({"properties": {"a": INT | {"required": True}}}, [{"a": 1}], [{}]),
        ({"properties": {"a": INT}, "required": ["typo"]}, [{"a": 1}], [{"a": "x"}]),
        ({"properties": {"a": True, "b": None, "c": "string"}}, [{"a": 1, "b": 2, "c": 3}], [1]),
        ({"anyOf": [{"required": ["a"]}, {"required": ["b"]}], "type": "object"}, [{"b": 1}], [{}]),
        ({"$ref": "#/nowhere"}, [1, {}], []),
    ],
)
def test_what_a_schema_accepts(validator_for, schema, accepted, refused):
    accepts = validator_for(schema)
    assert [value for value in accepted + refused if accepts(value)] == accepted


def test_a_nullable_reference_takes_null(validator_for):
    accepts = validator_for({"allOf": [ref("A")], "nullable": True}, {"A": closed(a=INT)}, openapi="3.0.3")
    assert [accepts(value) for value in (None, {"a": 1}, {"b": 1})] == [True, True, False]


def test_keywords_beside_a_reference_count_from_3_1(validator_for):
    schema, schemas = ref("A") | {"maxLength": 1}, {"A": TEXT}
    assert validator_for(schema, schemas, openapi="3.0.3")("ab")
    assert not validator_for(schema, schemas, openapi="3.1.0")("ab")


PETS = {
    "Pet": closed(kind=TEXT) | {"discriminator": {"propertyName": "kind", "mapping": {"cat": ref("Cat")["$ref"]}}},
    "Cat": {"allOf": [ref("Pet"), {"properties": {"lives": INT}, "required": ["lives"]}]},
    "Dog": {"allOf": [ref("Pet"), {"properties": {"bark": TEXT}}]},
}


@pytest.mark.parametrize("listed", [{}, {"oneOf": [ref("Cat"), ref("Dog")]}])
def test_a_base_with_a_discriminator_takes_its_subtypes(validator_for, listed):
    accepts = validator_for(ref("Pet"), PETS | {"Pet": PETS["Pet"] | listed})
    assert accepts({"kind": "cat", "lives": 9})
    assert accepts({"kind": "Dog", "bark": "low"})
    assert not accepts({"kind": "cat", "lives": "nine"})


def test_a_subtype_that_adds_nothing_is_flattened(lower):
    server = lower({"/a": posting(ref("Fish"))}, components={"schemas": PETS | {"Fish": {"allOf": [ref("Pet")]}}})
    assert list(server.tools[0].input["properties"]) == ["kind"]


def test_a_base_that_lists_no_subtypes_is_taken_itself(validator_for):
    assert validator_for(ref("Pet"), {"Pet": PETS["Pet"], "Cat": PETS["Cat"]})({"kind": "Pet"})


def test_each_alternative_says_which_value_picks_it(lower):
    pet = PETS["Pet"] | {"oneOf": [ref("Cat"), ref("Dog")]}
    server = lower({"/a": posting(ref("Pet"))}, components={"schemas": PETS | {"Pet": pet}})
    assert [each["description"] for each in server.definitions["Pet"]["anyOf"]] == [
        "With kind: cat.",
        "With kind: Dog.",
    ]


@pytest.mark.parametrize(
    "schemas",
    [
        {"A": ref("A")},
        {"A": ref("B"), "B": ref("A")},
        {"A": {"allOf": [ref("A"), {"properties": {"a": INT}}]}},
        {"A": {"anyOf": [ref("B"), closed(a=INT)]}, "B": {"anyOf": [ref("A"), TEXT]}},
        {"A": {"properties": {"a": INT, "next": {"allOf": [ref("A"), {"properties": {"b": INT}}]}}}},
    ],
)
def test_cycles_end(validator_for, schemas):
    assert validator_for(ref("A"), schemas)({"a": 1})


def test_chains_do_not_blow_up(lower):
    def both(name):
        return {"allOf": [ref(name), ref(name), {"properties": {"x": INT}}]}

    schemas = {f"S{n}": both(f"S{n + 1}") | {"properties": dict.fromkeys("ab", both(f"S{n + 1}"))} for n in range(40)}
    server = lower({"/a": posting(ref("S0"))}, components={"schemas": schemas | {"S40": closed(z=INT)}})
    assert len(server.definitions) <= 2 * len(schemas)


def test_only_what_is_reached_is_defined_and_scalars_are_inlined(lower):
    schemas = {"Id": TEXT | {"x-go": 1}, "Owner": closed(id=ref("Id")), "Unused": closed(a=INT)}
    server = lower({"/a": posting(closed(owner=ref("Owner")))}, components={"schemas": schemas})
    assert server.tools[0].input["properties"] == {"owner": {"$ref": "#/$defs/Owner"}}
    assert server.definitions == {"Owner": closed(id=TEXT)}


def test_an_output_schema_drops_constraints(load, findings):
    user = closed(id=INT | {"minimum": 1}, secret=TEXT | {"writeOnly": True}, boss=ref("User")) | {"required": ["id"]}
    reply = {"200": {"content": {"application/json": {"schema": ref("User")}}}}
    paths = {"/me": {"get": {"responses": reply}}}
    root = load({"openapi": "3.1.0", "paths": paths, "components": {"schemas": {"User": user}}})
    description = Description(root, findings, namespace="crm")
    properties = {"id": {"type": ["integer", "null"]}, "boss": {"$ref": "#/$defs/crm.reply.User"}}
    assert description.output_schema(description.entries[0]) == {"type": "object", "properties": properties}
    assert description.definitions == {"crm.reply.User": {"type": ["object", "null"], "properties": properties}}


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (r"^\d+\-\_\:$", r"^\d+-_:$"),
        (r"^[\w-.]+$", r"^[\w\-.]+$"),
        (r"\A[a-z\@]+\z", r"^[a-z@]+$"),
        (r"^{\w{2,3}}$", r"^\{\w{2,3}\}$"),
        (r"/^\d+$/", r"^\d+$"),
        (r"/[0-9]+/", "[0-9]+"),
        (r"^\p{L}+$", r"^\p{L}+$"),
        (r"^(?!x).*$", r"^(?!x).*$"),
        (r"/^a$/i", None),
        (r"^[[:alpha:]]+$", None),
        (r"\p{Alnum}", None),
        (r"a++", None),
        (r"[a-", None),
    ],
)
def test_patterns(written, expected):
    assert portable_pattern(written) == expected


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("<p>One <b>two</b>.</p> <p>Use <code>id</code> &amp; go.</p>", "One two.\nUse `id` & go."),
        ("<ul><li><p>a</p></li><li>b</li></ul>", "- a\n- b"),
        ('See <a href="https://example.com/d">this</a>.<br>Bye', "See [this](https://example.com/d).\nBye"),
        ("Give <name> or List<b>, if a < b", "Give <name> or List<b>, if a < b"),
        ("Wraps it in `<p>…</p>`.", "Wraps it in `<p>…</p>`."),
        ("?a=1&copy=2", "?a=1&copy=2"),
    ],
)
def test_prose(written, expected):
    assert plain_text(written) == expected


def test_a_summary_is_not_repeated():
    assert join_paragraphs("List pets", "List pets. Newest first.") == "List pets. Newest first."
    assert join_paragraphs("List pets", "Newest first.") == "List pets\n\nNewest first."
    assert join_paragraphs("Get user", "Get users by name.") == "Get user\n\nGet users by name."


def test_a_body_that_is_a_base_goes_whole_so_that_subtypes_fit(lower):
    server = lower({"/a": posting(ref("Pet"))}, components={"schemas": PETS})
    assert server.tools[0].input["properties"] == {"body": {"$ref": "#/$defs/Pet"}}


@pytest.mark.parametrize("target", ["A", "#/definitions/A"])
def test_a_misspelled_reference_finds_its_schema(validator_for, codes, target):
    assert not validator_for({"$ref": target}, {"A": TEXT})(1)
    assert codes() == ["repaired broken-ref"]


def test_a_body_with_a_broken_base_takes_other_properties(lower):
    assert lower({"/a": posting({"allOf": [ref("Lost"), closed(a=INT)]})}).tools[0].body.open


def when(kind, needed):
    return {"if": {"properties": {"kind": {"const": kind}}, "required": ["kind"]}, "then": {"required": [needed]}}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (TEXT | {"not": {"enum": ["root"]}}, ["ann"], ["root"]),
        (ref("Text") | {"not": ref("Root")}, ["ann"], ["root", 1]),
        ({"type": ["object", "null"], "not": {"required": ["a", "b"]}}, [None, {"a": 1}], [{"a": 1, "b": 1}]),
        ({"not": {"oneOf": [INT, {"minimum": 5}]}}, [7], [1]),
        ({"items": INT, "contains": {"const": 2}, "maxContains": 1}, [[1, 2]], [[1], [2, 2]]),
        ({"type": "object", "propertyNames": {"pattern": r"\A[a-z]+\z"}}, [{"a": 1}], [{"A": 1}]),
        ({"dependentSchemas": {"a": {"properties": {"b": INT}}}}, [{"b": "x"}], [{"a": 1, "b": "x"}]),
        ({"allOf": [when("a", "x"), when("b", "y")]}, [{"kind": "a", "x": 1}, {}], [{"kind": "a"}, {"kind": "b"}]),
        ({"type": "array", "prefixItems": [INT], "items": False}, [[1]], [[1, 2]]),
        ({"properties": {"a": TEXT}, "unevaluatedProperties": INT}, [{"a": "x", "b": 1}], [{"b": "x"}]),
    ],
)
def test_conditions_are_checked(validator_for, codes, schema, good, bad):
    accepts = validator_for(schema, {"Text": TEXT, "Root": {"const": "root", "description": "The owner."}})
    assert [value for value in good + bad if accepts(value)] == good
    assert codes() == []


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"not": {"type": "string", "format": "email"}}, "ann"),
        ({"not": {"type": "string", "pattern": "(?i)root"}}, "ann"),
        ({"not": {"type": "text"}}, "ann"),
        ({"not": {"required": True}}, "ann"),
        ({"not": {"properties": ["a"]}}, "ann"),
        ({"not": ref("Loop")}, "ann"),
        ({"properties": {"id": {"readOnly": True}}} | when("a", "id"), {"kind": "a"}),
    ],
)
def test_a_condition_that_cannot_be_kept_exactly_is_reported(validator_for, codes, schema, value):
    assert validator_for(schema, {"Loop": {"not": ref("Loop")}})(value)
    assert codes() == ["warning unchecked-rule"]


def test_rules_across_a_flattened_body_are_checked_or_stated(tool):
    body = {"properties": {"kind": TEXT, "@x": TEXT}, "dependentRequired": {"@x": ["kind"]}, "minProperties": 1}
    lowered = tool(posting(body | {"not": {"required": ["y"]}})["post"])
    assert lowered.input.keys() == {"type", "properties", "additionalProperties", "dependentRequired"}
    assert lowered.input["dependentRequired"] == {"x": ["kind"]}
    assert lowered.description.endswith('must together fit {"minProperties":1} and {"not":{"required":["y"]}}')


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("members", "good", "bad"),
    [
        ([INT, TEXT], [1, "a"], [True, []]),
        ([INT, TEXT | {"enum": ["a"]}], [1, "a"], [[]]),
        ([TEXT | {"enum": ["a"]}, {"enum": ["b"]}], ["a", "b"], ["c", 1]),
        ([TEXT | {"const": "a"}, {"const": "b"}], ["a", "b"], ["c"]),
        ([INT | {"const": 1}, TEXT | {"enum": ["b"]}], [1, "b"], [2, "c"]),
        ([ref("Text"), closed(a=INT)], ["a", {"a": 1}], [1, {"a": "x"}]),
        ([{"type": "array", "items": INT}, {"items": TEXT}], [[1], ["a"]], [[True]]),
    ],
)
def test_conflicting_members_are_both_accepted(validator_for, codes, members, order, good, bad):
    accepts = validator_for({"allOf": members[::order]}, {"Text": TEXT})
    assert [value for value in good + bad if accepts(value)] == good
    assert codes() == ["repaired conflicting-members"]


@pytest.mark.parametrize(
    ("members", "good", "bad"),
    [
        ([{"type": "number"}, INT], [1], [1.5]),
        ([TEXT | {"enum": ["a", "b"]}, {"enum": ["b"]}], ["b"], ["a"]),
        ([INT | {"minimum": 0, "exclusiveMinimum": True}, {"minimum": 5}], [5], [4]),
    ],
)
def test_a_member_may_narrow_those_before_it(validator_for, codes, members, good, bad):
    accepts = validator_for({"allOf": members})
    assert [value for value in good + bad if accepts(value)] == good
    assert codes() == []
