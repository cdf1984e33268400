"""The tests that fail when a manifest no longer fits its API."""

import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from urllib.parse import urljoin

import jmespath
from msgspec import UNSET

from ..model import Example, Usage, ValueType
from ..runtime.declarations import File, Json, JsonObject, Operation, Poll, Prompt, Resource, Schema, Tool
from ..runtime.schemas.walk import descend
from .arguments import Arguments, NoArguments
from .expected_requests import Credential, Step, Test, received, step, target
from .serializer import escaped, filled, text_of

_EXPRESSION = re.compile(r"\{\+?([^{}]+)\}")

_SCALARS = {"string": "text", "integer": 1, "number": 1.5, "boolean": True}
_DEEPEST = 16


@dataclass(frozen=True)
class Subject:
    """A tool as its document has it, and what its tests need to know."""

    tool: Tool
    arguments: Arguments
    credentials: Sequence[Credential] = ()
    base_url: str | None = None
    """The API's, where a server with no settings can start."""


def mirrors(schema: Schema, arguments: JsonObject) -> JsonObject:
    """The value of each Mcp-Param header that a call needs."""
    found: JsonObject = {}
    for name, value in arguments.items():
        member = descend(schema, ("properties", name))
        if isinstance(member, dict) and isinstance(value, dict):
            found |= mirrors(member, value)
        elif isinstance(member, dict) and "x-mcp-header" in member and value is not None:
            found[member["x-mcp-header"]] = value
    return found


def passes_reply(tool: Tool) -> bool:
    """Whether any JSON object from the API makes a successful result as it stands."""
    return isinstance(tool, Operation) and not (tool.pick or tool.output or tool.task or tool.method == "HEAD")


def tool_tests(subject: Subject) -> Iterator[Test]:
    tool, arguments = subject.tool, subject.arguments
    fewest, every = arguments.fewest, arguments.every
    if isinstance(tool, Operation):
        yield Test("", _request(tool, fewest, subject))
        if every != fewest:
            yield Test("with_every_argument", _request(tool, every, subject))
        if tool.base_url and subject.base_url is not None:
            url = _normal(urljoin(f"{subject.base_url}/", tool.base_url)) + target(tool, fewest)[0]
            yield Test("has_its_own_server", (step("client.assert_addresses", tool.name, fewest, url=url),))
    if tool.confirm and (tool.confirm.message or not isinstance(tool, Operation)):
        question = _opening(tool.confirm.message, fewest) if tool.confirm.message else tool.name
        yield Test("needs_confirmation", (_asks(tool, fewest, question),))
    if refused := (*arguments.refused, *_escapes(tool, fewest)):
        steps = (
            step("client.assert_refuses", tool.name, wrong, naming=name, mirrors=mirrors(tool.input, wrong))
            for name, wrong in refused
        )
        yield Test("refuses_bad_arguments", tuple(steps))
    if headers := mirrors(tool.input, every):
        yield Test("needs_its_headers", (step("client.assert_mirrors", tool.name, every, mirrors=headers),))
    if tool.ask:
        calls = (({k: v for k, v in fewest.items() if k != name}, question) for name, question in tool.ask.items())
        yield Test("asks_for_what_is_left_out", tuple(_asks(tool, *call) for call in calls))


def example_test(tool: Tool, example: Example, number: int) -> Test:
    steps = [] if example.reply is UNSET else [step("api.answer", example.reply)]
    headers = mirrors(tool.input, example.arguments)
    if example.reply is UNSET and example.result is UNSET and isinstance(tool, Operation):
        steps += _calls(tool, example.arguments)
    else:
        call = step("client.call_agreeing", tool.name, example.arguments, mirrors=headers)
        steps.append(replace(call, gives=example.result))
    if example.request or example.body is not UNSET:
        body = {} if example.body is UNSET else {"json": example.body}
        steps.append(Step("api.assert_example", (example.request,) if example.request else (), body))
    return Test(f"example_{number}", tuple(steps))


def _calls(tool: Operation, arguments: JsonObject) -> list[Step]:
    # A job that the API refuses is not polled.
    steps = [step("api.answer", {}, status=422)] if isinstance(tool.task, Poll) else []
    function = "client.attempt" if tool.pick or tool.output or tool.task else "client.call"
    headers = mirrors(tool.input, arguments)
    return [*steps, step(function, tool.name, arguments, mirrors=headers, confirm=tool.confirm is not None)]


def _request(tool: Operation, arguments: JsonObject, subject: Subject) -> tuple[Step, ...]:
    return *_calls(tool, arguments), received(tool, arguments, subject.credentials)


def _asks(tool: Tool, arguments: JsonObject, question: str) -> Step:
    call = step("client.assert_asks", tool.name, arguments, mirrors=mirrors(tool.input, arguments))
    return replace(call, keywords={"question": question, **call.keywords})


def _opening(message: str, arguments: JsonObject) -> str:
    """A confirmation's message, as far as it quotes only values that are too plain to be shortened."""
    texts = {name: text_of(value) for name, value in arguments.items() if value is not None}
    plain = {name: text for name, text in texts.items() if re.fullmatch(r"[\w.-]{1,40}", text)}
    return filled(message, plain).partition("{")[0]


def _escapes(tool: Tool, fewest: JsonObject) -> Iterator[tuple[str, JsonObject]]:
    """A call whose last path argument would lead to another path."""
    if isinstance(tool, Operation):
        segments = tool.path.partition("?")[0].split("/")
        for each in reversed(tool.parameters):
            is_segment = each.location == "path" and each.style == "simple" and f"{{{each.name}}}" in segments
            if is_segment and not each.media_type and isinstance(fewest.get(each.key), str):
                yield each.key, fewest | {each.key: ".."}
                return


def _normal(url: str) -> str:
    """With its origin in lower case, and without a default port or a last slash."""
    origin = re.sub(r"^\w+://[^/]*", lambda match: match[0].lower(), url.partition("?")[0])
    return re.sub(r"^(https://[^/]*):443\b|^(http://[^/]*):80\b", r"\1\2", origin).rstrip("/")


def listing_test(resource: Resource) -> Test:
    return Test("is_listed", (step("client.assert_lists_resource", resource.name, resource.uri),))


def file_test(resource: Resource, file: File) -> Test:
    return Test("", (step("client.assert_serves", resource.uri, crc32=zlib.crc32(_comparable(file.data))),))


def operation_test(resource: Resource, subject: Subject) -> Test:
    operation, arguments = subject.tool, subject.arguments
    assert isinstance(operation, Operation)
    values = {name: (arguments.every | arguments.fewest).get(name) for name in _EXPRESSION.findall(resource.uri)}
    if None in values.values():
        raise NoArguments("no value was found for one of its placeholders")
    uri = _EXPRESSION.sub(lambda match: escaped(text_of(values[match[1]])), resource.uri)
    return Test("", (step("client.read", uri), received(operation, values, subject.credentials)))


def prompt_tests(prompt: Prompt) -> Iterator[Test]:
    names = [each.name for each in prompt.arguments]
    yield Test("is_listed", (step("client.assert_lists_prompt", prompt.name, names),))
    values = {each.name: each.choices[-1] if each.choices else f"<{each.name}>" for each in prompt.arguments}
    if prompt.text is not None:
        yield Test("", (replace(step("client.prompt", prompt.name, values), gives=filled(prompt.text, values)),))
    for each in prompt.arguments:
        if each.required and not each.default:
            rest = {name: value for name, value in values.items() if name != each.name}
            yield Test("needs_its_arguments", (step("client.assert_refuses_prompt", prompt.name, rest),))
            break
    if steps := [
        step("client.assert_offers", prompt.name, each.name, sorted(each.choices))
        for each in prompt.arguments
        if 0 < len(each.choices) <= 100
    ]:
        yield Test("offers_its_choices", tuple(steps))


def _comparable(data: bytes) -> bytes:
    """Without what a checkout or an editor may add to text."""
    return data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")


def drift_tests(usage: Usage | None, subject: Subject | None = None) -> Iterator[Test]:
    """A `pick` runs on a sample of the documented reply. Other mismatches need the real API to show at run time."""
    if usage is None:
        return
    untested = usage.mismatches
    if subject and (test := _pick_test(usage, subject)):
        yield test
        untested = [each for each in untested if each.key != "pick"]
    if untested:
        reason = "; ".join(dict.fromkeys(f"{each.key}: {each.message}" for each in untested))
        yield Test("fits_the_api", (step("pytest.fail", reason),))


def _pick_test(usage: Usage, subject: Subject) -> Test | None:
    tool, arguments = subject.tool, subject.arguments.fewest
    if not (isinstance(tool, Operation) and tool.pick and usage.reply.types) or tool.task or tool.output:
        return None
    reply = _sample(usage.reply, {read.value.path for (key, _), read in usage.reads.items() if key == "pick"}, 0)
    # A sound pick may select nothing from one sample, as when it filters.
    if not any(each.key == "pick" for each in usage.mismatches) and not _selects(tool.pick, reply):
        return None
    headers, confirm = mirrors(tool.input, arguments), tool.confirm is not None
    call = step("client.assert_picks", tool.name, arguments, mirrors=headers, confirm=confirm)
    return Test("picks_from_the_documented_reply", (step("api.answer", reply), call))


def _sample(value: ValueType, paths: Collection[str | None], depth: int) -> Json:
    """A small value of the type, with the fields at `paths`."""
    if depth < _DEEPEST and "object" in value.types:
        fields = {name: each() for name, each in value.fields.items()}
        if members := {name: _sample(each, paths, depth + 1) for name, each in fields.items() if each.path in paths}:
            return members
        if "array" not in value.types:
            return {name: _sample(fields[name], (), _DEEPEST) for name in list(fields)[:1]} or {"key": "text"}
    if depth < _DEEPEST and "array" in value.types:
        return [_sample(value.item(), paths, depth + 1)]
    listed = (each for each in value.enum or () if each is not None)
    usual = (each for kind, each in _SCALARS.items() if kind in value.types or not value.types)
    return next(listed, next(usual, [] if "array" in value.types else {}))


def _selects(pick: str, reply: Json) -> bool:
    try:
        return _is_filled(jmespath.search(pick, reply))
    except (ValueError, TypeError):
        return False


def _is_filled(value: Json) -> bool:
    if isinstance(value, dict | list):
        return bool(value) and all(map(_is_filled, value.values() if isinstance(value, dict) else value))
    return value is not None
