"""Runs `mcpgen serve`, and talks to its page's API as the page does."""

import json
import sys
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import NamedTuple

from .client import Client
from .servers import free_port, listening, wait_for


class Reply(NamedTuple):
    status: int
    headers: dict
    text: str


class Preview:
    def __init__(self, process):
        self.process = process
        self.origin = f"http://127.0.0.1:{process.port}"
        self.mcp = Client(process.url)
        wait_for(lambda: "Preview: " in process.log, "the page's address")
        self.url = process.log.partition("Preview: ")[2].split()[0]

    def fetch(self, path, body=None, **headers):
        """Send a request. A header set to None is left out."""
        headers = {
            name.replace("_", "-"): value for name, value in ({"origin": self.origin} | headers).items() if value
        }
        with closing(HTTPConnection("127.0.0.1", self.process.port, timeout=60)) as connection:
            connection.request(
                "GET" if body is None else "POST", path, None if body is None else json.dumps(body), headers
            )
            response = connection.getresponse()
            return Reply(response.status, dict(response.headers), response.read().decode())

    def ask(self, method, /, **body):
        reply = self.fetch(f"/preview/api/{method}", body)
        assert reply.status == 200, reply.text
        return json.loads(reply.text)

    def run(self, name, **arguments):
        return self.ask("rpc", method="tools/call", params={"name": name, "arguments": arguments})

    def edit(self, path, text):
        """Write a file, wait for the rebuild, and return the findings that made it fail."""
        before = self.ask("status")["revision"]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        wait_for(lambda: self.ask("status")["revision"] != before, f"a rebuild after {path.name} changed")
        return self.ask("overview")["failure"]


@contextmanager
def previewing(spec, *options, port=None, **env):
    port = port or free_port()
    command = [sys.executable, "-m", "mcpgen", "serve", spec, "--port", port, *options]
    with listening(command, port, cwd=spec.parent, env=env) as process:
        yield Preview(process)
