"""Handlers for tasks.yaml."""

import asyncio
import math

from mcpgen.runtime.handler import Context, Json, RpcError, ToolError, form


async def greet(ctx: Context, name: str) -> str:
    return f"Hello, {name}!"


async def slow_compute(ctx: Context, seconds: float, label: str = "The work") -> str:
    steps = math.ceil(seconds)
    for step in range(steps):
        await ctx.progress(step, steps, "Computing")
        await asyncio.sleep(seconds / steps)
    return f"{label} took {seconds:g} seconds."


async def failing_job(ctx: Context) -> None:
    await asyncio.sleep(1)
    raise ToolError("The job ran, and did not succeed.")


async def protocol_error_job(ctx: Context) -> None:
    raise RpcError(-32603, "The job broke down.")


async def confirm_delete(ctx: Context, filename: str) -> str:
    return f"Would delete {filename}." if await ctx.confirm(f"Delete {filename}?") else f"Kept {filename}."


async def multi_input(ctx: Context) -> Json:
    return await ctx.inputs(
        {
            "who": form("What is your name?", {"name": {"type": "string"}}),
            "sure": form("Go ahead?", {"confirm": {"type": "boolean"}}),
        }
    )


async def welcome(ctx: Context, name: str = "stranger") -> str:
    return f"Welcome, {name}!"
