"""A bare MCP 2026-07-28 client that shows the wire.

Where MCP_SCHEMA names the protocol's official JSON Schema, as it does in CI, every reply is validated against it.
"""

import json
import os
from contextlib import closing
from dataclasses import dataclass
from email.message import Message
from functools import cache
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import jsonschema_rs

VERSION = "2026-07-28"
PREFIX = "io.modelcontextprotocol/"
FORMS = {"elicitation": {}}
YES = {"action": "accept", "content": {"confirm": True}}
SCHEMA_PATH = os.environ.get("MCP_SCHEMA")

RESULTS = {
    "server/discover": "DiscoverResult",
    "tools/list": "ListToolsResult",
    "tools/call": "CallToolResult",
    "resources/list": "ListResourcesResult",
    "resources/templates/list": "ListResourceTemplatesResult",
    "resources/read": "ReadResourceResult",
    "prompts/list": "ListPromptsResult",
    "prompts/get": "GetPromptResult",
    "completion/complete": "CompleteResult",
    "subscriptions/listen": "SubscriptionsListenResult",
}
ERRORS = {
    -32020: "HeaderMismatchError",
    -32021: "MissingRequiredClientCapabilityError",
    -32022: "UnsupportedProtocolVersionError",
}


@cache
def _validator(name):
    return jsonschema_rs.validator_for(json.loads(Path(SCHEMA_PATH).read_bytes()) | {"$ref": f"#/$defs/{name}"})


def check_against_schema(method, message):
    if not SCHEMA_PATH:
        return
    if "method" in message:
        _validator("ServerNotification").validate(message)
    elif "error" in message:
        _validator(ERRORS.get(message["error"]["code"], "JSONRPCErrorResponse")).validate(message)
    else:
        _validator("JSONRPCResultResponse").validate(message)
        kinds = {"complete": RESULTS.get(method, "Result"), "input_required": "InputRequiredResult"}
        _validator(kinds.get(message["result"]["resultType"], "Result")).validate(message["result"])


def envelope(method, params=None, *, id=1, capabilities=FORMS, meta=None):
    meta = {f"{PREFIX}protocolVersion": VERSION, f"{PREFIX}clientCapabilities": capabilities} | (meta or {})
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": (params or {}) | {"_meta": meta}}


def mirrored_headers(message):
    params = message["params"]
    name = params.get("name", params.get("uri", params.get("taskId")))
    return {"MCP-Protocol-Version": VERSION, "Mcp-Method": message["method"], "Mcp-Name": name}


def accept(result, **content):
    """The params that answer the one question of an `input_required` result."""
    (key,) = result["inputRequests"]
    return {"requestState": result["requestState"], "inputResponses": {key: {"action": "accept", "content": content}}}


def text_of(result):
    return "\n".join(block.get("text", "") for block in result["content"])


def events(response):
    """The messages of an open reply, as they arrive."""
    if "event-stream" in response.getheader("content-type", ""):
        yield from (json.loads(line[5:]) for line in response if line.startswith(b"data:"))
    elif body := response.read():
        yield json.loads(body)


@dataclass
class Response:
    status: int
    headers: Message
    messages: list

    @property
    def result(self):
        assert "result" in self.messages[-1], self.messages
        return self.messages[-1]["result"]

    @property
    def error(self):
        assert "error" in self.messages[-1], self.messages
        return self.messages[-1]["error"]

    @property
    def refusal(self):
        return self.status, self.error["code"]


class Client:
    def __init__(self, url, *, capabilities=FORMS, headers=None):
        self.url, self.capabilities, self.headers = urlsplit(url), capabilities, headers or {}

    def open(self, body, headers=None, method="POST"):
        """Send any body, and give the connection with its reply unread. A header set to None is left out."""
        usual = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        headers = {k: v for k, v in (usual | self.headers | (headers or {})).items() if v is not None}
        connection = HTTPConnection(self.url.netloc, timeout=60)
        connection.request(method, self.url.path, body if isinstance(body, bytes) else json.dumps(body), headers)
        return closing(connection)

    def post(self, body, headers=None, method="POST"):
        with self.open(body, headers, method) as connection:
            response = connection.getresponse()
            return Response(response.status, response.headers, list(events(response)))

    def send(self, method, params=None, *, headers=None, meta=None):
        message = envelope(method, params, capabilities=self.capabilities, meta=meta)
        response = self.post(message, mirrored_headers(message) | (headers or {}))
        for each in response.messages:
            # An app's own dependencies refuse a request in their own words.
            if response.status < 400 or "jsonrpc" in each:
                check_against_schema(method, each)
        return response

    def try_call(self, name, arguments=None, *, headers=None, meta=None, **params):
        params = {"name": name, "arguments": arguments or {}, **params}
        return self.send("tools/call", params, headers=headers, meta=meta)

    def call(self, name, arguments=None, **options):
        return self.try_call(name, arguments, **options).result

    def tools(self):
        return self.send("tools/list").result["tools"]
