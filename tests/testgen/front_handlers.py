async def label_of(ctx, *, crate):
    return (await ctx.call("getCrate", {"crate": crate}))["label"].upper()


async def clear(ctx, **chosen):
    raise AssertionError("no test may run a handler that has no example")
