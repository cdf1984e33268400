"""What the user is asked before a tool runs: arguments that the caller left out, and a confirmation."""

import re
from collections.abc import Sequence

from ..declarations import Confirm, Json, JsonObject, Schema, Tool
from ..errors import ToolError
from ..offload import compute, leave_loop
from ..results.payload import LARGE
from ..schemas.walk import Definitions, argument_schema
from ..text import fill, placeholders, to_text
from . import questions
from .dialogue import Dialogue

# All that an elicitation form may say about a field, besides its type and its choices.
_FORM_KEYWORDS = ("minimum", "maximum", "minLength", "maxLength")
_FORM_FORMATS = ("email", "uri", "date", "date-time")
_LONGEST_QUOTE = 200
_LONGEST_WHOLE = 20_000
# A string of JSON, a value of a form or a line of text, with the character before it, which keeps the search linear.
_LONG_VALUE = re.compile(r'["&\n][^"&\n]{2000,}+')


async def ask_for_arguments(
    tool: Tool, names: Sequence[str], definitions: Definitions, dialogue: Dialogue
) -> JsonObject:
    schemas = {name: argument_schema(tool, name, definitions) for name in names}
    fields = {name: _field(schema) | {"title": tool.ask[name]} for name, schema in schemas.items()}
    question = questions.form("\n".join(tool.ask[name] for name in names), fields)
    if not dialogue.can_ask(question):
        needed = " ".join(f'Give the argument "{name}": {tool.ask[name]}' for name in names)
        raise ToolError(f"{needed} Ask the user if you do not know.")
    if (values := questions.accepted_values(question, await dialogue.ask(question, tool.name))) is None:
        raise ToolError(f"The user did not answer, so {tool.name} did not run.")
    return {name: _choices(schemas[name]).get(value, value) for name, value in values.items()}


async def require_confirmation(
    confirm: Confirm, label: str, arguments: JsonObject, request: str, dialogue: Dialogue
) -> None:
    """Returns only if the user agreed to `request`, which is shown whatever the message says."""
    quotes = {name: _quoted(arguments.get(name)) for name in placeholders(confirm.message)}
    headline = fill(confirm.message, quotes) or f"Run {label}? It may not be possible to undo."
    message = f"{headline}\n\n{await compute(abridge, request)}".rstrip()
    if not await dialogue.confirm(message, [label, arguments], confirm.expires, label):
        raise ToolError(f"The user did not confirm, so {label} did not run.")


def _quoted(value: Json) -> str:
    """Short and on one line, so that an argument can neither pose as the request nor push it out of sight."""
    if value is None:
        return "(not given)"
    text = to_text(value)
    return " ".join(text[:_LONGEST_QUOTE].split()) + "…" * (len(text) > _LONGEST_QUOTE)


def abridge(request: str) -> str:
    """Only the middles of long values go. Cutting the end would let one argument hide those that follow it."""
    if len(request) <= _LONGEST_WHOLE:
        return request
    if len(request) > LARGE:
        leave_loop()
    return _LONG_VALUE.sub(_without_middle, f"\n{request}")[1:]


def _without_middle(match: re.Match[str]) -> str:
    before, value = match[0][0], match[0][1:]
    return f"{before}{value[:500]}…({len(value) - 1000:,} more characters)…{value[-500:]}"


def _choices(schema: Schema) -> JsonObject:
    """A form's choices are text, whatever they stand for."""
    listed = [schema["const"]] if "const" in schema else schema.get("enum", ())
    return {to_text(choice): choice for choice in listed if choice is not None}


def _field(schema: Schema) -> Schema:
    if choices := _choices(schema):
        return {"type": "string", "enum": list(choices)}
    kinds = schema.get("type", "string")
    field = {"type": kinds if isinstance(kinds, str) else next(kind for kind in kinds if kind != "null")}
    if schema.get("format") in _FORM_FORMATS:
        field["format"] = schema["format"]
    return field | {keyword: schema[keyword] for keyword in _FORM_KEYWORDS if keyword in schema}
