"""Puts a tool's questions to the person at the terminal."""

import sys
from contextlib import suppress

import jsonschema_rs
import msgspec
from msgspec import UNSET

from ..runtime.declarations import Json, JsonObject, Schema
from ..runtime.json_codec import decode, decode_rounded, encode
from .console import CommandError, printable, warn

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
