import json
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpgen.emit import escaping
from mcpgen.emit.literals import json_document, literal
from mcpgen.emit.modules import constant_names, module_names

TEXT = st.text(st.sampled_from("\"'\\\n\r\0 {}#\u202e\u2028\ud800é漢😀") | st.characters(codec="utf-8"), max_size=200)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda values: st.lists(values) | st.dictionaries(TEXT, values),
    max_leaves=8,
)


@given(JSON | st.binary() | st.tuples(JSON))
def test_a_literal_evaluates_to_its_value(value):
    source = literal(value)
    assert repr(eval(source.encode())) == repr(value)
    assert not {"\u202e", "\u2028", "\r", "\0"} & set(source)


@given(JSON)
def test_a_json_document_parses_to_its_value(value):
    document = json_document({"key": value})
    assert repr(json.loads(document.encode())) == repr({"key": value})
    assert "\u202e" not in document


@given(TEXT)
def test_a_toml_string_parses_to_its_text(text):
    assert tomllib.loads(f"key = {escaping.toml(text)}") == {"key": text.replace("\ud800", "\ufffd")}


def test_long_text_wraps_at_its_own_lines_and_between_words():
    lines = literal("First.\n\n" + "word " * 30).splitlines()
    assert lines == ["(", '    "First.\\n\\n"', f'    "{"word " * 22}"', f'    "{"word " * 8}"', ")"]


def test_json_keeps_what_fits_on_one_line():
    schema = {"properties": {"id": {"type": "string"}, "note": {"description": "x" * 100}}}
    assert json_document({"Thing": schema}).splitlines()[1:5] == [
        '  "Thing": {',
        '    "properties": {',
        '      "id": {"type": "string"},',
        '      "note": {',
    ]


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        ("a | b\n# c", r"a \| b \# c"),
        ("<script>[x](y)", r"\<script\>\[x\](y)"),
        ("snake_case _stress_", r"snake_case \_stress\_"),
        ("- item", r"\- item"),
        ("a\u202eb\0", "a b"),
    ],
)
def test_markdown_stays_text(text, escaped):
    assert escaping.markdown(text) == escaped


def test_a_code_span_outlasts_its_backticks():
    assert escaping.code("a``b|\nc") == r"``` a``b\| c ```"


@pytest.mark.parametrize(
    ("tag", "module"),
    [
        ("Pull Requests", "pull_requests"),
        ("HTTPProxy", "http_proxy"),
        ("Catégories", "categories"),
        ("class", "class_"),
        ("NUL", "nul_"),
        ("__init__", "init"),
        ("../../etc", "etc"),
        ("2FA", "tools_2_fa"),
        ("", "tools"),
        ("x" * 300, "x" * 64),
    ],
)
def test_a_tag_becomes_a_safe_module_name(tag, module):
    assert module_names([tag], "tools") == {tag: module}


@given(st.lists(st.text("aA_ -1é漢", max_size=4), unique=True))
def test_names_are_distinct_whatever_their_order(texts):
    for choose in (module_names, constant_names):
        names = choose(texts, "item")
        assert len({name.lower() for name in names.values() if name.isidentifier()}) == len(texts)
        assert names == choose(reversed(texts), "item")
