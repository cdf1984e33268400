import difflib
import json
import re
import shutil

import pytest

import mcpgen
from mcpgen.emit.render import render
from support.emitted import contents, run_python
from support.servers import clean_env
from support.shared import ROOT


def document(numbers):
    def path_item(n):
        parameter = {"name": "q", "in": "query", "schema": {"$ref": f"#/components/schemas/Word{n % 3}"}}
        about = {"operationId": f"getThing{n}x", "summary": f"Größe of thing{n}x", "tags": [f"group{n % 20}"]}
        return {"get": about | {"parameters": [parameter], "responses": {"200": {"description": "Done"}}}}

    return {
        "openapi": "3.1.0",
        "info": {"title": "Things", "version": "1"},
        "paths": {f"/thing{n}x": path_item(n) for n in numbers},
        "components": {"schemas": {f"Word{n}": {"type": "string", "maxLength": 9 + n} for n in range(3)}},
    }


def spec(folder, numbers):
    folder.mkdir(exist_ok=True)
    (folder / "things.json").write_text(json.dumps(document(numbers)))
    return folder / "things.json"


def test_the_bytes_depend_on_neither_place_locale_seed_order_nor_mcpgens_line_ends(tmp_path):
    mcpgen.build(spec(tmp_path / "here", range(50)), tmp_path / "here/out")

    checkout = tmp_path / "checkout"
    for path, data in contents(ROOT / "generator").items():
        if path.endswith(".py"):
            (checkout / "generator" / path).parent.mkdir(parents=True, exist_ok=True)
            (checkout / "generator" / path).write_bytes(data.replace(b"\n", b"\r\n"))
    for path, data in contents(shutil.copytree(ROOT / "templates", checkout / "templates")).items():
        (checkout / "templates" / path).write_bytes(data.replace(b"\n", b"\r\n"))
    for name in ("pyproject.toml", "LICENSE"):
        (checkout / name).write_bytes((ROOT / name).read_bytes().replace(b"\n", b"\r\n"))
    elsewhere = spec(tmp_path / "else where", reversed(range(50))).parent
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "TZ": "Pacific/Kiritimati"}
    env = clean_env(PYTHONHASHSEED="7", PYTHONPATH=str(checkout / "generator"), **locale)
    run_python(elsewhere, "-m", "mcpgen", "build", "things.json", "-o", "other", env=env)

    assert contents(elsewhere / "other") == contents(tmp_path / "here/out")


@pytest.fixture(scope="module")
def thousand(tmp_path_factory):
    return render(mcpgen.compile_spec(spec(tmp_path_factory.mktemp("spec"), range(1000))).project)


def test_one_more_operation_changes_only_its_own_lines_and_the_totals(tmp_path, thousand):
    after = render(mcpgen.compile_spec(spec(tmp_path, range(1001))).project)
    assert after.keys() == thousand.keys()
    changed = [path for path in after if after[path] != thousand[path]]
    assert {"README.md", "things/operations/group0.py", "things/operations/group0.json"} <= set(changed)
    for path in changed:
        old, new = (files[path].decode().splitlines() for files in (thousand, after))
        for kind, *ends in difflib.SequenceMatcher(None, old, new).get_opcodes():
            removed, added = "\n".join(old[slice(*ends[:2])]), "\n".join(new[slice(*ends[2:])])
            about_it = kind == "insert" and re.search("(?i)thing1000x", added)
            assert about_it or added == removed or added == removed.replace("1000", "1001"), (path, removed, added)
