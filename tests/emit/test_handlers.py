import pytest

import mcpgen
from mcpgen.diagnostics import SpecError
from mcpgen.emit.output import write
from mcpgen.emit.render import relocate_imports, render
from mcpgen.runtime.declarations import File
from support.emitted import check_with_ruff, imported, project

FORMS = [
    "from mcpgen.runtime.errors import ToolError as found",
    "from mcpgen.runtime.errors import (\n    SettingError,  # import this too\n    ToolError as found,\n)",
    "from \\\n  mcpgen . runtime.errors \\\n  import ToolError as found",
    "from mcpgen.runtime.errors import *; found = ToolError",
    "from mcpgen.runtime import errors; found = errors.ToolError",
    "from mcpgen import (\n  runtime,\n)\nfrom mcpgen.runtime import errors\nfound = runtime.errors.ToolError",
    "import os, mcpgen.runtime.errors as e, sys; found = os and sys and e.ToolError",
    "import mcpgen.runtime.errors\nfound = mcpgen.runtime.errors.ToolError",
    "é = '漢\x0c'; from mcpgen.runtime.errors import ToolError as found",
    "def late():\n    from mcpgen.runtime.errors import ToolError\n    return ToolError\nfound = late()",
]


def relocated(source):
    return relocate_imports(File("own.py", source))


def test_every_form_of_import_reaches_the_servers_own_runtime(tmp_path):
    write(render(project(handlers=File("own.py", b""))), tmp_path)
    with imported(tmp_path, "shop.handlers"):
        for form in FORMS:
            source, variables = relocated(form.encode()), {"__package__": "shop"}
            exec(source, variables)
            assert variables["found"].__module__ == "shop._runtime.errors", form
            assert source.count(b"\n") == form.count("\n")


def test_text_that_only_looks_like_an_import_stays():
    source = b'"""\nfrom mcpgen.runtime import handler\n"""\n# import mcpgen.runtime\nimport mcpgen_extras\n'
    assert relocated(source) == source


@pytest.mark.parametrize("start", [b"\xef\xbb\xbf# \xc3\xa9", b"# coding: latin-1\n# \xe9"])
def test_the_encoding_stays_and_line_ends_become_line_feeds(start):
    assert relocated(start + b"\r\nfrom mcpgen.runtime import a\r\n") == start + b"\nfrom ._runtime import a\n"


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (b"\nfrom mcpgen import build", "own.py:2:1: error: the handlers module imports mcpgen.build"),
        (b"import mcpgen", "own.py:1:1: error: the handlers module imports mcpgen,"),
        (b"\n\ndef (", "own.py:3:5: error: the handlers module is not valid Python"),
        (b"\n\n\xff", "not valid Python"),
        (b"\0", "not valid Python"),
    ],
)
def test_a_module_that_cannot_run_in_a_server_is_refused(source, said):
    with pytest.raises(SpecError, match=said):
        relocated(source)


def test_a_server_of_handlers_alone_is_formatted(tmp_path):
    (tmp_path / "own.py").write_text("async def act(ctx):\n    return 1\n")
    (tmp_path / "m.yaml").write_text("mcpgen: 1\nname: shop\nhandlers: own.py\ntools: {act: {handler: act}}\n")
    check_with_ruff(mcpgen.build(tmp_path / "m.yaml", tmp_path / "out").directory)
