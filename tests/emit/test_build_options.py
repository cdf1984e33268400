"""A rebuild that lacks an option of the last build stops."""

import json
from pathlib import Path

import pytest

import mcpgen
from mcpgen.cli import main
from mcpgen.emit.lock import digest
from support.emitted import contents

READ_ONLY = """mcpgen: 1
name: desk
apis: {a: {base_url: "http://127.0.0.1:9"}}
tools:
  get_ticket: {http: "GET /tickets/{id}", args: {id: integer}}
"""
FULL = READ_ONLY + '  delete_ticket: {http: "DELETE /tickets/{id}", args: {id: integer}}\n'
OVERLAY = "overlay: 1.0.0\ninfo: {title: t, version: '1'}\nactions: [{target: $.tools.delete_ticket, remove: true}]\n"
OUT = Path("out")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write({"m.yaml": FULL, "ro.yaml": READ_ONLY, "safe.yaml": OVERLAY, "house/NAME/guard.py": "# Authenticates.\n"})


def refusal(spec="m.yaml", **options):
    before = contents(OUT)
    with pytest.raises(mcpgen.SpecError) as raised:
        mcpgen.build(spec, OUT, **options)
    assert contents(OUT) == before
    (finding,) = raised.value.findings
    assert finding.code == "missing-option"
    return finding.message


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("templates", "house"),
        ("include", "method:GET"),
        ("exclude", "delete*"),
        ("overlay", "safe.yaml"),
        ("name", "x"),
    ],
)
def test_an_option_stays_until_it_is_dropped(option, value, capsys):
    plain, given = ["build", "m.yaml", "-o", "out"], [f"--{option}", value]
    assert main([*plain, *given]) == main([*plain, *given, "--check"]) == 0
    refusal(force=True)
    capsys.readouterr()
    assert main([*plain, "--check"]) == 1
    assert f"--drop {option}" in capsys.readouterr().err
    assert main([*plain, "--drop", option]) == main(plain) == 0
    mcpgen.build("m.yaml", "fresh")
    assert contents(OUT) == contents(Path("fresh"))


def test_each_exclude_counts_and_an_include_may_change():
    mcpgen.build("m.yaml", OUT, include=["*ticket"], exclude=["method:DELETE", "tag:admin"])
    assert "--exclude method:DELETE," in refusal(include=["*ticket"], exclude=["tag:admin"])
    mcpgen.build("m.yaml", OUT, include=["get*"], exclude=["tag:admin", "method:DELETE", "tag:more"])


def test_the_options_outlive_a_merge_conflict():
    mcpgen.build("m.yaml", OUT, templates="house")
    lock = OUT / "mcpgen.lock"
    lock.write_text(lock.read_text().replace('    "README.md"', '<<<<<<< ours\n    "README.md"'))
    assert "NAME/guard.py" in refusal(force=True)
    mcpgen.build("m.yaml", OUT, templates="house", force=True)


def test_the_lock_is_the_same_wherever_the_inputs_are(tmp_path):
    write({"far/away/NAME/guard.py": "# Authenticates.\n", "far/safe.yaml": OVERLAY})
    mcpgen.build("m.yaml", OUT, templates="house", overlays=["safe.yaml"], exclude=["a", "b"])
    far = tmp_path / "far"
    mcpgen.build("m.yaml", far / "x/y", templates=far / "away", overlays=[far / "safe.yaml"], exclude=["name:b", "a"])
    assert (OUT / "mcpgen.lock").read_bytes() == (far / "x/y/mcpgen.lock").read_bytes()


def test_a_manifest_names_its_templates_and_the_flag_adds_to_them():
    write({"sub/m.yaml": FULL + "templates: ../house\n", "more/NOTICE": "Ours.\n"})
    mcpgen.build("sub/m.yaml", OUT)
    assert (OUT / "desk/guard.py").exists()
    assert not mcpgen.drift("sub/m.yaml", OUT).differences
    assert "NAME/guard.py" in refusal()
    mcpgen.build("sub/m.yaml", OUT, templates="more")
    assert (OUT / "desk/guard.py").exists() and (OUT / "NOTICE").exists()
    assert "NOTICE" in refusal("sub/m.yaml")
    assert mcpgen.diff("sub/m.yaml", "m.yaml").breaking


@pytest.mark.parametrize(("folder_name", "code"), [("hous", "unreadable"), ("m.yaml", "unreadable"), ("/", "refused")])
def test_a_manifests_templates_must_be_a_folder_near_it(folder_name, code):
    write({"m.yaml": f"{FULL}templates: {folder_name}\n"})
    assert [each.code for each in mcpgen.check("m.yaml").findings] == [code]


def built_by_0_1_0(changes):
    """Lays out what 0.1.0 built from READ_ONLY, as templates would have changed it. None suppresses a file."""
    files = json.loads(Path(__file__).with_name("built_by_0.1.0.json").read_text())
    lock = json.loads(files.pop("mcpgen.lock"))
    for path, addition in changes.items():
        if addition is None:
            del files[path], lock["files"][path]
        else:
            files[path] = files.get(path, "") + addition
            lock["files"][path] = digest(files[path].encode())
    write({OUT / path: text for path, text in (files | {"mcpgen.lock": json.dumps(lock)}).items()})


def test_a_plain_output_of_0_1_0_is_rebuilt():
    built_by_0_1_0({})
    mcpgen.build("ro.yaml", OUT)
    assert not mcpgen.drift("ro.yaml", OUT).differences


@pytest.mark.parametrize(
    ("path", "addition"),
    [
        ("desk/guard.py", "# Authenticates.\n"),
        ("desk/app.py", "app.add_middleware(Guard)\n"),
        ("README.md", "## Support\n"),
        ("pyproject.toml", "[tool.ours]\n"),
        ("Dockerfile", None),
    ],
)
def test_templates_show_in_an_output_of_0_1_0(path, addition):
    built_by_0_1_0({path: addition})
    assert refusal("ro.yaml").endswith(f"which shaped {path}")
    mcpgen.build("ro.yaml", OUT, templates="house")


@pytest.mark.parametrize(
    ("changed", "named"), [(FULL, "(delete_ticket)"), (READ_ONLY.replace("desk", "help"), "--name desk")]
)
def test_an_output_of_0_1_0_follows_its_spec_and_warns_of_what_a_lost_option_would_also_do(changed, named, capsys):
    built_by_0_1_0({})
    write({"ro.yaml": changed})
    assert main(["build", "ro.yaml", "-o", "out"]) == 0
    assert named in capsys.readouterr().err
    assert not mcpgen.drift("ro.yaml", OUT).differences
