import json
import logging
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from mcpgen.runtime import streams
from support.client import Client, envelope
from support.servers import accepts, build, clean_env, free_port, wait_for

MANIFEST = """
mcpgen: 1
name: api
handlers: noisy.py
apis: {api: {base_url: "http://127.0.0.1:9"}}
tools:
  chatter: {handler: chatter, description: Print and log.}
"""
HANDLERS = """
import ctypes, logging, os, sys

print("flushed", flush=True)
print("buffered")
os.write(1, b"descriptor\\n")
ctypes.CDLL(None).puts(b"libc")
os.system("echo child")
own = logging.getLogger("own")
own.addHandler(logging.StreamHandler(sys.stdout))


async def chatter(ctx):
    print("p" * 10_000)
    print("e" * 10_000, file=sys.stderr)
    own.warning("l" * 10_000)
    return "done"
"""
MAIN_0_1_0 = """
from . import handlers
from ._runtime import command
from .server import SERVER


def main() -> None:
    command.main(SERVER, handlers, app="{{ name }}.app:app")


if __name__ == "__main__":
    main()
"""
NOISE = {"flushed", "buffered", "descriptor", "libc", "child"}
CALL = json.dumps(envelope("tools/call", {"name": "chatter"})) + "\n"
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)


def build_noisy(folder, **templates):
    (folder / "noisy.yaml").write_text(MANIFEST)
    (folder / "noisy.py").write_text(HANDLERS)
    (folder / "templates/NAME").mkdir(parents=True)
    for name, text in templates.items():
        (folder / f"templates/NAME/{name}.py.jinja").write_text(text)
    return build(
        folder / "noisy.yaml", folder / "server", *(["--templates", folder / "templates"] if templates else [])
    )


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    return build_noisy(tmp_path_factory.mktemp("noisy"))


@contextmanager
def launch(folder, *arguments):
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, cwd=folder, env=clean_env(), text=True, **PIPES) as child:
        try:
            yield child
        finally:
            child.kill()


def assert_protocol_alone(folder, *arguments):
    with launch(folder, *arguments) as child:
        output, errors = child.communicate(CALL, timeout=60)
    assert json.loads(output)["result"]["content"][0]["text"] == "done"
    assert set(errors.split()) >= NOISE


def test_output_at_import_goes_to_stderr(noisy):
    assert_protocol_alone(noisy, "-m", "api", "--stdio")


def test_output_at_import_goes_to_stderr_with_a_main_template_of_ones_own(tmp_path):
    folder = build_noisy(tmp_path, __main__=MAIN_0_1_0)
    (folder / "api-mcp").write_text("from api.__main__ import main\nmain()\n")
    assert_protocol_alone(folder, "-m", "api", "--stdio")
    assert_protocol_alone(folder, "api-mcp", "--std")


def test_output_at_import_goes_to_stderr_where_the_program_chooses_stdio(noisy):
    assert_protocol_alone(noisy, "-c", "import sys; from api.__main__ import main; sys.argv += ['--stdio']; main()")


def test_a_program_that_imports_the_package_keeps_its_stdout(noisy):
    with launch(noisy, "-c", "import api.server; print('mine')", "--stdio") as child:
        assert child.communicate(timeout=60) == ("mine\n", "")


@pytest.mark.parametrize("read_at_exit", [False, True])
def test_stdio_goes_on_while_stderr_is_unread(noisy, read_at_exit):
    with launch(noisy, "-m", "api", "--stdio") as child:
        for _ in range(200):
            child.stdin.write(CALL)
            child.stdin.flush()
            assert "done" in child.stdout.readline()
        child.terminate()
        if read_at_exit:
            errors = child.stderr.read()
            assert errors.count('"logger":"mcp.audit"') == 200 and '"dropped":' in errors
        assert child.wait(30) == 0


@pytest.mark.parametrize("read_at_exit", [False, True])
@pytest.mark.parametrize("command", [["api"], ["api", "--workers", "2"], ["uvicorn", "api.app:app"]], ids=" ".join)
def test_http_goes_on_while_its_output_is_unread(noisy, command, read_at_exit):
    port = free_port()
    with launch(noisy, "-m", *command, "--port", port) as child:
        wait_for(lambda: accepts(port), "the server")
        client = Client(f"http://127.0.0.1:{port}/mcp")
        assert all(client.try_call("chatter").status == 200 for _ in range(30))
        child.terminate()
        if read_at_exit:
            assert child.communicate(timeout=30)[1].count('"logger":"mcp.audit"') == 30
        assert child.wait(30) in (0, -signal.SIGTERM)


@pytest.mark.parametrize("nowait", [0, streams._NOWAIT])
@pytest.mark.parametrize(
    "pair", [os.pipe, lambda: [each.detach() for each in socket.socketpair()]], ids=["pipe", "socket"]
)
def test_every_line_is_written_in_order_or_counted(pair, nowait, monkeypatch, caplog):
    monkeypatch.setattr(streams, "_MAX_BACKLOG", 100_000)
    monkeypatch.setattr(streams, "_NOWAIT", nowait)
    source, sink = pair()
    writer, lines = streams.NonBlockingWriter(sink, "stderr"), [b"%099d\n" % number for number in range(10_000)]
    for line in lines:
        writer.write(line)
    writer.write(b"audit\n", audit=True)
    with os.fdopen(source, "rb") as reader, ThreadPoolExecutor() as pool:
        reading = pool.submit(reader.readlines)
        writer.flush()
        os.close(sink)
        *written, last = reading.result()
    assert last == b"audit\n" and written == sorted(set(written) & set(lines))
    # The writer thread may catch up once in between, and then reports twice.
    assert {report.levelno for report in caplog.records} == {logging.ERROR}
    assert sum(report.fields["dropped"] for report in caplog.records) == len(lines) - len(written)
