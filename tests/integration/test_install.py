"""mcpgen, installed outside the checkout, builds a server that installs and runs without it."""

import shutil
import subprocess
import sys

import pytest

from mcpgen.runtime import __version__
from support.client import Client
from support.servers import clean_env, free_port, listening
from support.shared import ROOT


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=clean_env(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv(*arguments, cwd):
    return run(sys.executable, "-m", "uv", *arguments, cwd=cwd)


def install(requirement, environment):
    uv("venv", "--python", sys.executable, environment, cwd=environment.parent)
    uv("pip", "install", "--python", environment, requirement, cwd=environment.parent)
    return environment / "bin"


@pytest.fixture
def source(tmp_path):
    """A copy of the work tree, as changes that are not committed yet must be tested too."""
    copy = tmp_path / "source"
    for folder in ("generator", "templates"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / file, copy)
    return copy


def wheel(source):
    uv("build", "--python", sys.executable, "--out-dir", source.parent / "dist", cwd=source)
    return next((source.parent / "dist").glob("*.whl"))


def git_url(source):
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Source", cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_mcpgen_builds_a_server_that_stands_alone(package, source, tmp_path, upstream):
    compiler = install(package(source), tmp_path / "compiler")
    shutil.rmtree(source)
    assert next((tmp_path / "compiler").rglob("mcpgen-*.dist-info")).name == f"mcpgen-{__version__}.dist-info"
    spec = shutil.copy(ROOT / "specs/bookshop.yaml", tmp_path)
    run(compiler / "mcpgen", "build", spec, "-o", "out", cwd=tmp_path)
    run(sys.executable, "-m", "mcpgen", "build", spec, "-o", "out", "--check", cwd=tmp_path)

    server = install(f"{tmp_path / 'out'}[test]", tmp_path / "server")
    run(server / "python", "-c", "import importlib.util as u; assert not u.find_spec('mcpgen')", cwd=tmp_path)
    (license,) = (tmp_path / "server").glob("lib/*/site-packages/bookshop/_runtime/LICENSE")
    assert license.read_text() == (ROOT / "LICENSE").read_text()
    run(server / "pytest", "-q", cwd=tmp_path / "out")
    run(compiler / "mcpgen", "build", spec, "-o", "out", "--check", cwd=tmp_path)

    shutil.rmtree(tmp_path / "out")
    port = free_port()
    with listening([server / "bookshop-mcp", "--port", port], port, env={"MCP_UPSTREAM_URL": upstream.url}) as process:
        assert Client(process.url).call("listBooks")["structuredContent"] == {"ok": True}
    assert upstream.lines == ["GET /books"]
