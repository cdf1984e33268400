import contextlib
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpgen.loader.input_limits import Budget, Limits, LoadError
from mcpgen.loader.parsing import parse
from mcpgen.loader.reader import Reader


@pytest.mark.parametrize(
    ("content", "place", "cause"),
    [
        ("", "1:1", "empty"),
        ("\ufeff \t\n", "1:1", "empty"),
        ("# only a comment", "1:1", "empty"),
        ("<!DOCTYPE html>\n<html>", "1:1", "HTML"),
        ("```yaml\na: 1\n```", "1:1", "Markdown"),
        ('// note\n{"a": 1}', "1:1", "comments"),
        ("a:\xa01\nb: 2", "2:2", "no-break"),
        ("- a", "1:1", "a list, not a mapping"),
        ("hello", "1:1", "plain text, not a mapping"),
        ("a: é".encode("utf-16"), "1:1", "UTF-16"),
        ("a: 1".encode("utf-16-be"), "1:1", "UTF-16"),
        ("a: 1\nb: é\n".encode("latin-1"), "2:4", "Latin-1"),
        ('{"a": 1\n "b": 2}', "2:2", "invalid JSON: expecting ','"),
        ('{"a": 1 // one\n}', "1:9", "comments"),
        ('{"a": [1,]}', "1:", "comma"),
        ('{"a": [1,\n', "2:1", "ends too early"),
        ('{"a": ' + "9" * 5000 + "}", "", "digits"),
        ("a:\n\tb: 1", "2:1", "not tabs"),
        ("a: b: c", "1:5", "quote the value"),
        ("a: 'b\nc: d", "2:5", "starts on line 1"),
        ("a: 1\n---\nb: 2", "3:1", "second document"),
        ("a: *b", "1:4", "no anchor"),
        ("a: &a [*a]", "1:8", "without end"),
        ("a: {{host}}", "1:5", "key must be text"),
        ("<<: 1", "1:5", "only mappings"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_file_gets_location_cause_and_help(load, error_report, content, place, cause):
    report = error_report(load, content, "spec")
    assert report.startswith(f"spec:{place}")
    assert cause in report
    assert "\n  help: " in report


def test_paths_that_are_no_file(write, findings, error_report):
    write("", "folder/file")
    assert "absent.yaml: error: no such file" in error_report(Reader(findings).load, "absent.yaml")
    assert "folder: error: this is a folder" in error_report(Reader(findings).load, "folder")


def test_a_location_in_a_document_is_relative_to_it(write, load, findings, error_report):
    origin = load("name: x\nspec: y", "sub/manifest.yaml")["spec"]
    write("a: 1", "sub/100% #1.yaml")
    assert Reader(findings).load("100% #1.yaml", origin=origin).value == {"a": 1}
    report = error_report(Reader(findings).load, "absent.yaml", origin=origin)
    assert report.startswith("sub/manifest.yaml:2:1: error: cannot read sub/absent.yaml: no such file")


PIECES = [*"{}[]:,-?|>'\"\\#!%\t\n\r a1\x85", "&a ", "*a ", "<<: ", ": ", "\n  ", "---\n", "\\ud800", "!%ff ", "\ufeff"]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(LoadError):
        assert parse(text.encode(), "spec.yaml", Budget(Limits())).position(("a", 0)) >= (1, 1)


def nested(levels):
    return '{"a":' + "[" * (levels - 1) + "]" * (levels - 1) + "}"


@pytest.mark.parametrize("prefix", ["", "# YAML\n"])
def test_the_depth_limit_is_exact_and_can_be_raised(load, error_report, monkeypatch, prefix):
    assert "a" in load(prefix + nested(500))
    assert "limit of 500 levels" in error_report(load, prefix + nested(501))
    monkeypatch.setenv("MCPGEN_MAX_DEPTH", "1000")
    assert "a" in load(prefix + nested(1000))


def test_yaml_that_opens_like_json_names_the_limit(load, error_report):
    assert "limit of 500 levels" in error_report(load, '{"a": b, c: ' + nested(500) + "}")


def test_the_size_limit_counts_all_files(write, load, error_report, monkeypatch):
    monkeypatch.setenv("MCPGEN_MAX_SPEC_SIZE", "1KB")
    write("a: " + "x" * 600, "part.yaml")
    root = load("$ref: part.yaml\nb: " + "x" * 600)
    assert "larger than the limit of 1 KB" in error_report(root.follow)


@pytest.mark.parametrize(("name", "value"), [("MCPGEN_MAX_SPEC_SIZE", "big"), ("MCPGEN_MAX_DEPTH", "1001")])
def test_a_bad_limit_is_named(findings, error_report, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert error_report(Reader, findings).startswith(f"{name}: error:")


CAPPED = """
import resource, sys
from mcpgen.diagnostics import Findings, SpecError
from mcpgen.loader.reader import Reader

resource.setrlimit(resource.RLIMIT_AS, (256 << 20, 256 << 20))
for name in sys.argv[1:]:
    try:
        Reader(Findings()).load(name)
    except SpecError as error:
        print(str(error).split()[-1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_AS")
def test_specs_past_a_limit_are_refused_under_a_memory_cap(write, tmp_path):
    def chain(links, value):
        return "n0: &n0 {a: b}\n" + "".join(f"n{n + 1}: &n{n + 1} {value(f'*n{n}')}\n" for n in range(links))

    large = [chain(30, lambda alias: f"[{', '.join([alias] * 9)}]"), chain(60, lambda a: f"{{<<: [{a}, {a}]}}"), ""]
    deep = [nested(10**6), "#\n" + nested(10**6), "- " * 10**6, chain(600, lambda alias: f"[{alias}]")]
    names = [write(content, f"spec{index}") for index, content in enumerate(large + deep)]
    with (tmp_path / "work" / "spec2").open("wb") as sparse:
        sparse.truncate(300 << 20)
    result = subprocess.run([sys.executable, "-c", CAPPED, *names], capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["MCPGEN_MAX_SPEC_SIZE"] * len(large) + ["MCPGEN_MAX_DEPTH"] * len(deep)
