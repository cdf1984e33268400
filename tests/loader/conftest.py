import json

import pytest

from mcpgen.diagnostics import Findings, SpecError
from mcpgen.loader.reader import Reader


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write a file relative to a fresh working directory, and return its name."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")

    def write(content, name="spec.yaml"):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        path = tmp_path / "work" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return name

    return write


@pytest.fixture
def findings():
    return Findings()


@pytest.fixture
def load(write, findings):
    return lambda content, name="spec.yaml", **options: Reader(findings).load(write(content, name), **options)


@pytest.fixture
def error_report():
    """Return the error report of a call that must fail."""

    def error_report(call, *arguments, **options):
        with pytest.raises(SpecError) as raised:
            call(*arguments, **options)
        return str(raised.value)

    return error_report
