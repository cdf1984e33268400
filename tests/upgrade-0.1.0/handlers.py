from mcpgen.runtime.handler import Context


async def seal(ctx: Context, value: str) -> str:
    return await ctx.seal(value, seconds=100 * 365 * 86400, purpose="cart")


async def unseal(ctx: Context, handle: str) -> str:
    return str(await ctx.unseal(handle, purpose="cart"))


async def motto(ctx: Context) -> str:
    return "Read more."
