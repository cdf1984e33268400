import io
import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest

from mcpgen.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class FakeStdin(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("MCP_") and name != "MCP_SCHEMA"]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def bookshop():
    return Path(__file__).parents[2] / "specs" / "bookshop.yaml"


@pytest.fixture
def mcpgen(capsys, monkeypatch):
    """Run the command in this process. `typed` comes from a terminal, and `piped` does not."""

    def run(*arguments, typed=None, piped=b""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(piped)) if typed is None else FakeStdin(typed))
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def document():
    """Write an OpenAPI document whose paths each have one GET, with the fields given for it."""

    def write(file="api.json", **operations):
        replies = {"responses": {"200": {"description": "OK"}}}
        paths = {f"/{name}": {"get": {"operationId": name} | replies | fields} for name, fields in operations.items()}
        head = {"openapi": "3.1.0", "info": {"title": "Shop", "version": "1"}}
        Path(file).write_text(json.dumps(head | {"paths": paths}, indent=2))
        return file

    return write
