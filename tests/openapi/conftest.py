import json

import pytest

from mcpgen.diagnostics import Findings
from mcpgen.loader.reader import Reader
from mcpgen.openapi.lowering import lower_openapi
from mcpgen.openapi.operations import Selection
from mcpgen.runtime.errors import ToolError
from mcpgen.runtime.schemas.validation import Validators


@pytest.fixture
def findings():
    return Findings()


@pytest.fixture
def codes(findings):
    return lambda: sorted({f"{finding.severity} {finding.code}" for finding in findings})


@pytest.fixture
def load(tmp_path, findings):
    def load(document):
        (tmp_path / "spec.json").write_text(json.dumps(document))
        return Reader(findings).load(str(tmp_path / "spec.json"))

    return load


@pytest.fixture
def lower(load, findings):
    """Return a function that lowers paths to a server. Other keyword arguments become top-level document keys."""

    def lower(paths, *, name=None, include=(), exclude=(), **top):
        version = {} if "swagger" in top else {"openapi": "3.1.0"}
        root = load({**version, "info": {"title": "Pets", "version": "1"}, "paths": paths, **top})
        return lower_openapi(root, findings, name=name, selection=Selection(include, exclude)).server

    return lower


@pytest.fixture
def tool(lower):
    """Return a function that lowers one operation to its tool."""
    return lambda operation, path="/things", method="post", **top: lower({path: {method: operation}}, **top).tools[0]


@pytest.fixture
def validator_for(lower):
    """Return a function that builds, for a body property's schema, a check of whether the server accepts a value."""

    def validator_for(schema, schemas=None, **top):
        body = {"content": {"application/json": {"schema": {"properties": {"value": schema}}}}}
        server = lower({"/things": {"post": {"requestBody": body}}}, components={"schemas": schemas or {}}, **top)
        validators = Validators(server.definitions)

        def accepted(value):
            try:
                validators.check(server.tools[0], {"value": value})
            except ToolError as error:
                assert "faulty" not in str(error)
                return False
            return True

        return accepted

    return validator_for
