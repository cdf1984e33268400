import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from mcpgen.cli import console
from mcpgen.runtime import __version__

COMMANDS = ["build", "serve", "check", "call", "diff", "init", "templates", "schema"]


def python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], stderr=subprocess.PIPE, **options)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_gives_examples(mcpgen, command):
    status, out, _ = mcpgen(command, "--help")
    assert status == 0
    assert f"\n  mcpgen {command} " in out
    assert f"\n    {command}" in mcpgen("--help").out


def test_version(mcpgen):
    assert mcpgen("--version") == (0, f"mcpgen {__version__}\n", "")


def test_help_loads_no_stage():
    imports = python("-X", "importtime", "-m", "mcpgen", "build", "--help", stdout=subprocess.DEVNULL).stderr.decode()
    loaded = {line.rpartition("| ")[2].strip() for line in imports.splitlines()}
    own = {name for name in loaded if name.startswith("mcpgen")}
    assert own == {"mcpgen", "mcpgen.cli", "mcpgen.cli.parser", "mcpgen.runtime"}


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("", "commands:"),
        ("compile x", "invalid choice"),
        ("build", "SPEC"),
        ("build x --nonsense", "--nonsense"),
        ("build x --include colour:red", "tag:GLOB"),
        ("serve x --port 70000", "65535"),
        ("serve x --port 1 --stdio", "not allowed with"),
        ("call x tool {", "not a JSON object"),
        ("call x tool [1]", "not a JSON object"),
    ],
)
def test_wrong_usage(mcpgen, line, hint):
    status, out, err = mcpgen(*line.split())
    assert (status, out) == (2, "")
    assert hint in err


@pytest.mark.parametrize("line", ["build x", "serve x", "check x", "call x t", "diff x x", "init x"])
@pytest.mark.parametrize("content", [None, b"", b"a: [", b"\xff\xfe\x00", b"a: 1"])
def test_a_bad_spec_is_a_finding(mcpgen, line, content):
    if content is not None:
        Path("x").write_bytes(content)
    status, out, err = mcpgen(*line.split())
    assert status == 1
    assert (out + err).startswith("x:")
    assert "error:" in out + err
    assert set(Path().iterdir()) <= {Path("x")}


def test_a_specs_text_cannot_drive_the_terminal(mcpgen, document):
    broken = {"parameters": [{"$ref": "#/\x1b]0;title\x07\r\x9b\u202e"}]}
    spec = document(one={"tags": ["\x1b[2J"]}, two={}, three=broken)
    for _, out, err in (mcpgen("check", spec), mcpgen("build", spec), mcpgen("check", spec, "--json")):
        assert "title" in out + err
        assert (out + err).replace("\n", "").isprintable()


def test_a_terminal_that_is_not_utf8(document):
    spec = document(one={"tags": ["书"]}, two={})
    done = python("-m", "mcpgen", "check", spec, stdout=subprocess.PIPE, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"\\u4e66" in done.stdout
    assert b"####" in done.stdout


@pytest.mark.parametrize("command", ["schema", "--help", "--version"])
def test_a_closed_pipe_ends_quietly(command):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as pipe:
        done = python("-m", "mcpgen", command, stdout=pipe, env=os.environ | {"PYTHONUNBUFFERED": ""})
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(capsys, monkeypatch, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(console, "_REFRESH_SECONDS", 0.001)
    with console.progress() as announce:
        announce("Reading")
        time.sleep(0.2)
    err = capsys.readouterr().err
    assert ("Reading" in err and err.endswith("\r\x1b[K")) if terminal else err == ""


def test_init_writes_a_manifest_that_builds(mcpgen, bookshop):
    assert mcpgen("init", os.path.relpath(bookshop), "-o", "config/shop.yaml").status == 0
    assert "Built bookshop in generated/bookshop: 8 tools" in mcpgen("build", "config/shop.yaml").out


def test_init_never_overwrites(mcpgen):
    assert mcpgen("init", "--name", "rates").status == 0
    assert mcpgen("check", "mcpgen.yaml").status == 0
    before = Path("mcpgen.yaml").read_bytes()
    status, _, err = mcpgen("init", "--name", "other")
    assert (status, Path("mcpgen.yaml").read_bytes()) == (1, before)
    assert "exists" in err


def test_schema(mcpgen):
    assert "tools" in json.loads(mcpgen("schema").out)["properties"]


def test_a_copied_template_takes_effect(mcpgen, bookshop):
    assert "NAME/app.py.jinja" in mcpgen("templates").out.split()
    assert mcpgen("templates", "app.py", "-o", "house").status == 0
    with Path("house/NAME/app.py.jinja").open("a") as template:
        template.write("# House rules\n")
    assert mcpgen("build", bookshop, "--templates", "house").status == 0
    assert "# House rules" in Path("generated/bookshop/bookshop/app.py").read_text()
