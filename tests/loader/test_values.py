import json
import sys

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpgen.loader.input_limits import Budget, Limits
from mcpgen.loader.parsing import parse


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *((text, text) for text in ("no", "on", "y", "2024-01-01", "1:30", "0123", "1_000", "=", "<<", "1.2.3", "0b1")),
        *((text, text) for text in (".inf", "-.inf", ".nan", "01e5", "9" * 5000)),
        ("", None),
        ("~", None),
        ("True", True),
        ("'true'", "true"),
        ("-12", -12),
        ("0x1F", 31),
        ("0o17", 15),
        ("123456789012345678901234567890", 123456789012345678901234567890),
        ("1e3", 1000.0),
        (".5", 0.5),
        ("1.79769313486232E+308", sys.float_info.max),
        ("!!str 12", "12"),
        ("! 12", "12"),
        ("!!int '12'", 12),
        ("!!binary aGk=", "aGk="),
        ("!!timestamp 2024-01-01", "2024-01-01"),
        ("!!python/object/apply:os.getcwd []", []),
        ("!custom {a: 1}", {"a": 1}),
        (r'"\ud83d\ude00 \ud83d \\ud83d"', "😀 \ufffd \\ud83d"),
        (r"'[\ud800-\udfff]'", r"[\ud800-\udfff]"),
        ("a\x85b\x7f\x80\u2028c\x1b\U0010fffd", "a\x85b\x7f\x80\u2028c\x1b\U0010fffd"),
        ("|-\n  \tone\n  two", "\tone\ntwo"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_yaml_scalars(load, written, value):
    found = load(f"key: {written}\n").value["key"]
    assert (found, type(found)) == (value, type(value))


def test_keys_are_text_as_written(load):
    root = load("200: a\n1.10: b\ntrue: c\nnull: d\nx: &n 0x1\n*n : e\n'<<': f")
    assert list(root.value) == ["200", "1.10", "true", "null", "x", "0x1", "<<"]


def test_merge_keys(load, findings):
    root = load("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc:\n  x: 0\n  <<: [*a, *b]\nd: {<<: *b, z: 3}")
    assert root.value["c"] == {"x": 0, "y": 1, "z": 2}
    assert root.value["d"] == {"y": 2, "z": 3}
    assert root.value["b"] == {"y": 2, "z": 2}
    assert not list(findings)


@pytest.mark.parametrize("name", ["spec.json", "spec.yaml", "spec.txt", "spec"])
@pytest.mark.parametrize(
    "content",
    [
        '\ufeff{\r\n\t"a": [1,\t"é"]\r\n}\r\n',
        "\ufeffa:\r\n- 1\r\n- é\r\n",
        "{a: [1, é], }",
        "%YAML 1.2\n---\na: [1, é]\n...\n---\n",
        "---\n# nothing\n---\na: [1, é]",
    ],
)
def test_files_as_people_save_them(load, content, name):
    root = load(content, name)
    assert root.value == {"a": [1, "é"]}
    assert root["a"].step(1).place.locate() > root["a"].place.locate()


def test_yaml_that_opens_like_json(load):
    assert load('{"a": b, c: 1}').value == {"a": "b", "c": 1}


def test_irregular_json(load):
    root = load('{"tab": "a\tb", "half": "\\ud800", "nan": NaN, "huge": -1e999}', "spec.json")
    assert root.value == {"tab": "a\tb", "half": "\ufffd", "nan": "NaN", "huge": -sys.float_info.max}


@pytest.mark.parametrize(
    ("content", "place"),
    [("a:\n- x\n- k: 1\n  k: 2", "spec.yaml:4:3"), ('{"a": ["\\u003a", {"k": 1,\n"k": 2}]}', "spec.yaml:2:1")],
)
def test_a_repeated_key_is_reported(load, findings, content, place):
    assert load(content).value["a"][1] == {"k": 2}
    assert [(found.code, str(found.place), found.place.pointer) for found in findings] == [
        ("repeated-key", place, "/a/1/k")
    ]


@pytest.mark.parametrize(
    ("content", "element", "member"),
    [
        ("a:\n  - 1\n  - b/c: 2\n    d: 3", (3, 5), (4, 5)),
        ('{"a":["],\\"",{"b/c":2,"\\u0064":3}]}', (1, 14), (1, 23)),
        ('{\r\n\t"a": [1,\r\n\t\t{"d"\t: 3}]}', (3, 3), (3, 4)),
        ("x: &x\n  d: 3\na: [1, *x]", (3, 8), (2, 3)),
    ],
)
def test_positions(load, content, element, member):
    node = load(content)["a"].step(1)
    assert node.place.locate() == node["absent"]["too"].place.locate() == element
    assert node["d"].place.locate() == member


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=150)
@given(VALUES, st.booleans())
def test_any_value_survives_json_and_yaml(value, escaped):
    document = {"key": value}
    as_json = json.dumps(document, ensure_ascii=escaped, indent=1)
    for text in (as_json, f"# JSON is YAML too\n{as_json}", yaml.safe_dump(document, default_style='"')):
        parsed = parse(text.encode(), "spec", Budget(Limits()))
        assert (parsed.value, parsed.repeated) == (document, [])
        assert "key" in text.split("\n")[parsed.position(("key",))[0] - 1]
