import pytest

from mcpgen.openapi.conformance import validate

VERSIONS = ["2.0", "3.0.3", "3.1.0", "3.2.0"]


def spec(version="3.0.3", paths=None, **members):
    key = "swagger" if version == "2.0" else "openapi"
    return {key: version, "info": {"title": "Pets", "version": "1"}, "paths": paths or {}, **members}


def get(**members):
    return {"get": {"responses": {"200": {"description": "Done"}}, **members}}


def with_schemas(version, **schemas):
    return spec(version, components={"schemas": schemas})


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


@pytest.fixture
def violations(load, findings):
    def violations(document):
        validate(load(document), findings)
        assert {(found.severity, found.code) for found in findings} <= {("warning", "invalid-openapi")}
        return {found.place.pointer: found.message for found in findings}

    return violations


@pytest.mark.parametrize("version", VERSIONS)
def test_a_valid_document(violations, version):
    assert violations(spec(version, {"/pets": get()})) == {}


@pytest.mark.parametrize("version", VERSIONS)
def test_every_violation_is_found_in_one_run(violations, version):
    paths = {"/a": get(parameters=[None]), "/b": get(operationId="x"), "/c": get(operationId="x"), "/d/{id}": get()}
    found = violations(
        spec(version, paths, info={"title": "Pets", "version": 1}, tags=[{"name": "a"}, {"name": "a", "x-": 1}])
    )
    assert found.pop("/info/version") == '1 is not of type "string"'
    assert "not unique" in found.pop("/paths/~1c/get")
    assert "'id'" in found.pop("/paths/~1d~1{id}/get")
    assert "Duplicate tag" in found.pop("/tags")
    assert list(found) == ["/paths/~1a/get/parameters/0"]


@pytest.mark.parametrize("version", VERSIONS[1:])
def test_the_innermost_wrong_value_is_named(violations, version):
    parameter = {"name": "q", "in": "query", "schema": {"properties": {"a": {"minLength": "1"}}}}
    assert violations(spec(version, {"/a": get(parameters=[parameter])})) == {
        "/paths/~1a/get/parameters/0/schema/properties/a/minLength": '"1" is not of type "integer"'
    }


@pytest.mark.parametrize("version", VERSIONS)
def test_a_list_for_a_schema_is_reported_once(violations, findings, version):
    schema = {"schema": {"type": "array", "items": [{}]}}
    response = {"description": "Done"} | (schema if version == "2.0" else {"content": {"application/json": schema}})
    violations(spec(version, {"/a": get(responses={"200": response})}))
    assert [found.place.pointer.rpartition("/")[2] for found in findings] == ["items"]


def test_the_alternative_is_chosen_by_its_kind(violations):
    found = violations(spec("2.0", {"/a": get(parameters=[{"name": "q", "in": "header"}])}))
    assert found == {"/paths/~1a/get/parameters/0": '"type" is a required property'}


@pytest.mark.parametrize("version", VERSIONS[1:])
def test_defaults_are_checked_through_refs(write, violations, version):
    write({"type": "integer"}, "count.json")
    assert violations(with_schemas(version, A={"allOf": [{"$ref": "count.json"}], "default": "x"})) == {
        "/components/schemas/A/default": "invalid default: 'x' is not of type 'integer'"
    }


@pytest.mark.parametrize("version", VERSIONS[1:3])
def test_nothing_is_fetched(violations, upstream, version):
    remote = {"$ref": f"{upstream.url}/a"}
    choice = {"oneOf": [remote], "discriminator": {"propertyName": "k", "mapping": {"a": upstream.url}}}
    found = violations(with_schemas(version, A=choice | {"default": {"k": "a"}}, B={"$schema": upstream.url}))
    assert "nothing is fetched" in found["/components/schemas/A/oneOf/0/$ref"]
    assert upstream.lines == []


def test_cycles_and_long_chains(violations):
    chain = {f"S{n}": {"properties": {"next": ref(f"S{n + 1}")}} for n in range(3000)}
    cycle = {"allOf": [ref("S3000"), ref("S3000")], "required": ["a"], "default": {}}
    assert list(
        violations(with_schemas("3.0.3", Top={"allOf": [ref("S3000")], "required": ["b"]}, **chain, S3000=cycle))
    ) == ["/components/schemas/Top"]


@pytest.mark.parametrize("version", VERSIONS[1:3])
def test_the_deepest_document(violations, version):
    schema = {"type": 1}
    for _ in range(490):
        schema = {"items": schema}
    assert len(violations(with_schemas(version, A=schema))) == 1


def test_a_default_under_refs_that_fan_out(violations):
    fan = {f"S{n}": {"allOf": [ref(f"S{n + 1}")] * 9} for n in range(30)}
    assert violations(with_schemas("3.0.3", Top={"allOf": [ref("S0")], "default": 1}, **fan, S30={})) == {}


def test_a_location_is_reported_once(load, findings):
    root = load(spec(3.0))
    findings.repaired(root["openapi"].place, "version", "the version is a number")
    validate(root, findings)
    assert [found.code for found in findings] == ["version"]
