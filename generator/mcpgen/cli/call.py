"""`mcpgen call`."""

import asyncio
import os
import re
import sys
from argparse import Namespace
from base64 import b64decode
from contextlib import redirect_stdout, suppress
from types import ModuleType

import jsonschema_rs
import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from ..compiler import compile_spec
from ..loader.input_limits import deep_recursion
from ..model import Project
from ..runtime.declarations import Json, JsonObject, Schema, Server
from ..runtime.errors import RpcError, ToolError
from ..runtime.json_codec import decode, decode_rounded, encode, keep_literal
from ..runtime.observability.logs import configure_logging
from ..runtime.server.local import LocalClient, dry_run
from ..runtime.server.service import Service
from ..runtime.settings import Settings
from .commands import compiling
from .console import CommandError, json_text, printable, say, show_findings, shows_unicode, warn

_YES_OR_NO = {"y": True, "yes": True, "n": False, "no": False}


def answer(key: str, question: JsonObject, *, confirmed: bool) -> JsonObject:
    """`confirmed` answers confirmations, and no other question."""
    params, confirmation = question["params"], key.startswith("confirm-")
    warn(params["message"])
    if confirmation and confirmed:
        return {"action": "accept", "content": {"confirm": True}}
    if not sys.stdin.isatty():
        if confirmation:
            raise CommandError("this needs a confirmation, and there is no terminal to ask on", "add --yes")
        help = "give the answer as an argument, or run the command in a terminal"
        raise CommandError("the tool has a question, and there is no terminal to ask on", help)
    try:
        if params.get("mode") == "url":
            return {"action": "accept" if _agrees(f"Open {params['url']} in a browser. Done?") else "decline"}
        if confirmation:
            return {"action": "accept", "content": {"confirm": True}} if _agrees("Go ahead?") else {"action": "decline"}
        return {"action": "accept", "content": _form(params["requestedSchema"])}
    except EOFError:
        return {"action": "cancel"}


def _form(schema: Schema) -> JsonObject:
    required = schema.get("required", ())
    values = {name: _field(name, field, name in required) for name, field in schema["properties"].items()}
    return {name: value for name, value in values.items() if value is not UNSET}


def _field(name: str, schema: Schema, required: bool) -> Json:
    kind = schema.get("type", "string")
    hint = "/".join(map(str, schema.get("enum", ()))) or {"boolean": "y/n", "array": "a JSON list"}.get(kind, kind)
    validator = jsonschema_rs.validator_for(schema)
    while True:
        text = _prompt(f"{schema.get('title', name)} [{hint}]")
        if not text and ("default" in schema or not required):
            return schema.get("default", UNSET)
        value = _value(text, kind)
        if (problem := next(validator.iter_errors(decode_rounded(encode(value))), None)) is None:
            return value
        warn(problem.message)


def _value(text: str, kind: str) -> Json:
    if kind == "boolean":
        return _YES_OR_NO.get(text.lower(), text)
    if kind != "string":
        with suppress(msgspec.DecodeError):
            return decode(text)
    return text


def _agrees(question: str) -> bool:
    return _YES_OR_NO.get(_prompt(f"{question} [y/N]").lower(), False)


def _prompt(text: str) -> str:
    print(printable(text), end=" ", file=sys.stderr, flush=True)
    return input().strip()


def run_call(arguments: Namespace) -> int:
    values, settings = _tool_arguments(arguments.arguments), Settings.read(os.environ)
    with compiling(arguments) as options:
        compilation = compile_spec(arguments.spec, **options)
    project = compilation.project
    show_findings([each for each in compilation.findings if each.code in ("idle-filter", "filtered-out")])
    configure_logging(settings)
    try:
        if arguments.dry_run:
            request = _describe(Service(project.server, settings), arguments.tool, values)
            say(json_text({"request": request}) if arguments.format == "json" else request)
            return 0
        # What a handler prints is no part of the result.
        with redirect_stdout(sys.stderr):
            service = Service(_waitable(project.server), settings, _handlers(project))
            result = _call(service, {"name": arguments.tool, "arguments": values}, confirmed=arguments.yes)
    except (ToolError, RpcError) as error:
        raise CommandError(str(error)) from None
    _show(result, as_json=arguments.format == "json")
    return 1 if result.get("isError") else 0


def _tool_arguments(given: str) -> JsonObject:
    data = sys.stdin.buffer.read() if given == "-" else os.fsencode(given)
    try:
        return msgspec.json.Decoder(dict, float_hook=keep_literal).decode(data.decode("utf-8-sig"))
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        help = """quote one object for the shell, as in '{"id": 1}'"""
        raise CommandError(f"the arguments are not a JSON object: {error}", help, status=2) from None


def _describe(service: Service, name: str, values: JsonObject) -> str:
    with deep_recursion():
        request = asyncio.run(dry_run(service, name, values))
    if request is None:
        raise CommandError(f"{name} makes no request to show", "call it without --dry-run")
    return request


def _waitable(server: Server) -> Server:
    """The command waits for its result, also that of a tool which clients can run only as a task."""
    return replace(server, tools=tuple(replace(tool, only_as_task=False) for tool in server.tools))


def _handlers(project: Project) -> ModuleType | None:
    if project.handlers is None:
        return None
    # Dataclasses look their module up by name.
    module = sys.modules["_mcpgen_handlers"] = ModuleType("_mcpgen_handlers")
    module.__file__ = project.handlers.name
    try:
        exec(compile(project.handlers.data, project.handlers.name, "exec"), vars(module))
    except Exception as error:
        help = "install what it imports" if isinstance(error, ImportError) else "correct it"
        raise CommandError(f"{project.handlers.name} does not load: {type(error).__name__}: {error}", help) from None
    return module


def _call(service: Service, params: JsonObject, *, confirmed: bool) -> JsonObject:
    """Questions are put between runs of the loop, where Ctrl-C interrupts a prompt at once."""
    client = LocalClient(service)
    retry: JsonObject = {}
    with asyncio.Runner() as loop:
        try:
            while (result := loop.run(client.request("tools/call", params | retry)))["resultType"] == "input_required":
                responses = {
                    key: answer(key, each, confirmed=confirmed) for key, each in result["inputRequests"].items()
                }
                retry = {"inputResponses": responses, "requestState": result["requestState"]}
        finally:
            loop.run(service.close())
    return result


def _show(result: JsonObject, *, as_json: bool) -> None:
    if as_json:
        say(_indented(encode(result).decode()))
        return
    # The first block is the result and the rest are notes on it, which a pipe into jq is better without.
    for index, block in enumerate(result["content"]):
        if index or result.get("isError"):
            warn(_text(block))
        else:
            say(_text(block))


def _text(block: JsonObject) -> str:
    content = block.get("resource", block)
    if "text" in content:
        with suppress(ValueError, msgspec.DecodeError, RecursionError):
            return _indented(str(content["text"]))
        return str(content["text"]).replace("\r\n", "\n")
    if (data := content.get("data", content.get("blob"))) is not None:
        return f"[{content.get('mimeType', 'binary')}, {len(b64decode(data)):,} bytes; --json prints it as base64]"
    return json_text(block)


def _indented(json: str) -> str:
    """Indent JSON without decoding it, so that a number keeps every digit."""
    json = msgspec.json.format(json, indent=2)
    return json if shows_unicode() else re.sub(r"[^\0-\x7f]+", lambda match: json_text(match[0])[1:-1], json)
