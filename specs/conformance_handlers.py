"""Handlers for conformance.yaml. The suite fixes the texts that they return and the keys of their questions."""

import asyncio
import base64
import io
import wave

from mcpgen.runtime.handler import Block, Context, Json, ToolError, audio, embedded, form, image, text

RED_PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)
ROOTS = {"method": "roots/list", "params": {}}
NAME = form("What is your name?", {"name": str})


def sampling(prompt: str) -> dict[str, Json]:
    messages = [{"role": "user", "content": text(prompt)}]
    return {"method": "sampling/createMessage", "params": {"messages": messages, "maxTokens": 100}}


async def answer(ctx: Context, key: str, question: dict[str, Json]) -> dict[str, Json]:
    return (await ctx.inputs({key: question}))[key]


async def field(ctx: Context, key: str, message: str, name: str) -> Json:
    response = await answer(ctx, key, form(message, {name: str}))
    if response["action"] != "accept":
        raise ToolError("The user did not answer.")
    return response["content"][name]


async def outcome(ctx: Context, question: dict[str, Json]) -> str:
    response = await answer(ctx, "form", question)
    return f"action={response['action']}, content={response.get('content')}"


async def simple_text(ctx: Context) -> str:
    return "This is a simple text response for testing."


async def image_content(ctx: Context) -> Block:
    return image(RED_PIXEL, "image/png")


async def audio_content(ctx: Context) -> Block:
    with wave.open(file := io.BytesIO(), "wb") as silence:
        silence.setparams((1, 2, 8000, 0, "NONE", ""))
        silence.writeframes(bytes(160))
    return audio(file.getvalue(), "audio/wav")


async def embedded_resource(ctx: Context) -> Block:
    return embedded("test://embedded-resource", "This is an embedded resource content.", "text/plain")


async def mixed_content(ctx: Context) -> list[Block]:
    resource = embedded("test://mixed-content-resource", '{"test":"data","value":123}', "application/json")
    return [text("Multiple content types test:"), image(RED_PIXEL, "image/png"), resource]


async def fail(ctx: Context) -> None:
    raise ToolError("This tool intentionally returns an error for testing")


async def echo(ctx: Context, **arguments: Json) -> Json:
    return arguments


async def report_progress(ctx: Context) -> str:
    for done in (0, 50, 100):
        await ctx.progress(done, 100)
        await asyncio.sleep(0.05)
    return "Done."


async def announce_tools(ctx: Context) -> None:
    await ctx.announce("tools")


async def announce_prompts(ctx: Context) -> None:
    await ctx.announce("prompts")


async def greet(ctx: Context) -> str:
    return f"Hello, {await field(ctx, 'user_name', 'What is your name?', 'name')}!"


async def ask_capital(ctx: Context) -> Json:
    return (await answer(ctx, "capital_question", sampling("What is the capital of France?")))["content"]["text"]


async def sample(ctx: Context, prompt: str) -> str:
    return f"LLM response: {(await answer(ctx, 'sample', sampling(prompt)))['content']['text']}"


async def list_roots(ctx: Context) -> Json:
    return await answer(ctx, "client_roots", ROOTS)


async def keep_state(ctx: Context) -> str:
    ctx.state["rounds"] = ctx.state.get("rounds", 0) + 1
    await answer(ctx, "confirm", form("Please confirm", {"ok": bool}))
    return "state-ok" if ctx.state["rounds"] > 1 else "state-lost"


async def ask_everything(ctx: Context) -> Json:
    return await ctx.inputs({"user_name": NAME, "greeting": sampling("Generate a greeting"), "client_roots": ROOTS})


async def ask_twice(ctx: Context) -> str:
    name = await field(ctx, "step1", "Step 1: What is your name?", "name")
    color = await field(ctx, "step2", "Step 2: What is your favorite color?", "color")
    return f"{name} likes {color}."


async def ask_what_is_offered(ctx: Context) -> Json:
    questions = {"user_name": NAME, "greeting": sampling("Generate a greeting")}
    return await ctx.inputs({key: question for key, question in questions.items() if ctx.can_ask(question)})


async def ask_for_account(ctx: Context, message: str) -> str:
    fields = {
        "username": {"type": "string", "description": "User's response"},
        "email": {"type": "string", "description": "User's email address"},
    }
    return f"User response: {await outcome(ctx, form(message, fields))}"


async def ask_with_defaults(ctx: Context) -> str:
    fields: dict[str, dict[str, Json]] = {
        "name": {"type": "string", "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        "verified": {"type": "boolean", "default": True},
    }
    return f"Elicitation completed: {await outcome(ctx, form('Check these values.', fields))}"


async def ask_with_choices(ctx: Context) -> str:
    plain = {"type": "string", "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{n}", "title": f"Choice {n}"} for n in (1, 2, 3)]
    fields: dict[str, dict[str, Json]] = {
        "untitledSingle": plain,
        "titledSingle": {"type": "string", "oneOf": titled},
        "legacyEnum": {"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
        "untitledMulti": {"type": "array", "items": plain},
        "titledMulti": {"type": "array", "items": {"anyOf": titled}},
    }
    return f"Elicitation completed: {await outcome(ctx, form('Choose.', fields))}"


async def static_text(ctx: Context) -> str:
    return "This is the content of the static text resource."


async def static_binary(ctx: Context) -> bytes:
    return RED_PIXEL


async def data(ctx: Context, id: str) -> Json:
    return {"id": id, "templateTest": True, "data": f"Data for ID: {id}"}


async def resource_prompt(ctx: Context, resourceUri: str) -> list[Block]:
    resource = embedded(resourceUri, "Embedded resource content for testing.", "text/plain")
    return [resource, text("Please process the embedded resource above.")]


async def image_prompt(ctx: Context) -> list[Block]:
    return [image(RED_PIXEL, "image/png"), text("Please analyze the image above.")]


async def context_prompt(ctx: Context) -> str:
    return f"Use this context: {await field(ctx, 'user_context', 'What context should the prompt use?', 'context')}"
