from pathlib import Path

import pytest

from mcpgen.loader.node import BrokenRef
from mcpgen.loader.reader import Reader

TARGETS = {"paths": {"/pets/{id}": {"get": 1}}, "a b": 2, "a%20c": 3, "~": 4, "list": [0, 5], "A/B": 6, "": 7}


def broken(node):
    with pytest.raises(BrokenRef) as raised:
        node.follow()
    return raised.value


@pytest.mark.parametrize(
    ("ref", "value"),
    [
        ("#/paths/~1pets~1%7Bid%7D/get", 1),
        ("#/paths/~1pets~1{id}/get", 1),
        ("#/paths//pets/{id}/get", 1),
        ("#/a%20b", 2),
        ("#/a b ", 2),
        ("#/a%20c", 3),
        ("#/~0", 4),
        ("#/list/1", 5),
        ("#list/1/", 5),
        ("spec.yaml#/list/1", 5),
        ("#/A%2FB", 6),
        ("#/", 7),
    ],
)
def test_pointers(load, ref, value):
    assert load({"from": {"$ref": ref}, **TARGETS})["from"].follow().value == value


@pytest.mark.parametrize(
    "ref", ["#/absent", "#/list/2", "#/list/-1", "#/from", "#name", "absent.yaml", ".", "urn:x", "http://[", "a%00"]
)
def test_broken_refs(load, ref):
    error = broken(load({"from": {"$ref": ref}, **TARGETS})["from"])
    assert error.place.pointer.startswith("/from")
    assert error.help


def test_refs_across_files_are_relative_to_their_file(write, findings):
    write({"Pet": {"$ref": "..\\common%20parts/id.json"}}, "api/schemas/pet.yaml")
    write({"$ref": "../spec.yaml#/id"}, "api/common parts/id.json")
    reader = Reader(findings)
    root = reader.load(write({"from": {"$ref": "./schemas/pet.yaml#/Pet"}, "id": 1}, "api/spec.yaml"))
    assert root["from"].follow().identity == root["id"].identity
    assert [uri.rpartition("/")[2] for uri in reader.inputs] == ["spec.yaml", "pet.yaml", "id.json"]


def test_a_malformed_target_names_its_line(write, load):
    write("a: 1\nb: c: d", "part.yaml")
    assert "part.yaml:2:5: invalid YAML" in broken(load("$ref: part.yaml")).message


def test_anchors_and_identifiers(load):
    pet = {
        "$id": "https://schemas.invalid/pet",
        "$defs": {"own": {"const": 1}, "marked": {"$anchor": "mark", "const": 2}},
        "refs": [{"$ref": ref} for ref in ("#/$defs/own", "#mark", "tag", "#/bundled", "/api#/bundled")],
    }
    tag = {"$id": "https://schemas.invalid/tag", "const": 3}
    root = load({"$self": "https://schemas.invalid/api", "pet": pet, "tag": tag, "bundled": {"const": 4}})
    assert [ref.follow().value["const"] for ref in root["pet"]["refs"].elements()] == [1, 2, 3, 4, 4]


@pytest.mark.parametrize("ref", ["../outside/x.yaml", "%2e%2e/outside/x.yaml", "link.yaml", "{path}", "file://{path}"])
def test_files_elsewhere_need_a_ref_root(write, findings, ref):
    outside = Path(write("a: 1", "../outside/x.yaml")).resolve()
    Path("link.yaml").symlink_to(outside)
    spec = write({"$ref": ref.format(path=outside)})
    assert f"--ref-root {outside.parent}" in broken(Reader(findings).load(spec)).help
    assert Reader(findings, ref_roots=["../outside"]).load(spec).follow().value == {"a": 1}


def test_the_specs_folder_and_the_working_directory_may_be_read(write, load):
    write("$ref: ../work/here.yaml", "../api/beside.yaml")
    write("a: 1", "here.yaml")
    assert load("$ref: beside.yaml", "../api/spec.yaml").follow().value == {"a": 1}


def test_remote_refs_are_fetched_only_when_allowed(write, findings, upstream):
    spec = write({"$ref": f"{upstream.url}/part#/ok"})
    assert "--allow-remote-refs" in broken(Reader(findings).load(spec)).help
    assert upstream.lines == []
    assert Reader(findings, remote_refs=True).load(spec).follow().value is True
