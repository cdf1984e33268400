import asyncio
import socket

import pytest
import uvloop

from mcpgen.runtime.server.connections import Corked

LOOPS = pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])


async def corked_pair():
    near, far = socket.socketpair()
    transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, sock=near)
    return Corked(transport), *await asyncio.open_connection(sock=far)


@LOOPS
@pytest.mark.parametrize("writes", [[b"a"], [b"a", b"b"], [b"a", b""], [b"", b"a", b"b", b"c"], [b"a", b"b" * 999_999]])
@pytest.mark.parametrize("closes", [False, True])
def test_every_write_arrives_in_order(run, writes, closes):
    async def scenario():
        corked, reader, writer = await corked_pair()
        for data in writes:
            corked.write(data)
        if closes:
            corked.close()
        async with asyncio.timeout(10):
            assert await reader.readexactly(sum(map(len, writes))) == b"".join(writes)
            corked.close()
            assert await reader.read() == b""
        writer.close()

    run(scenario())


@LOOPS
def test_a_held_write_is_dropped_with_its_connection(run):
    async def scenario():
        errors = []
        asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
        corked, reader, writer = await corked_pair()
        corked.write(b"late")
        corked.abort()
        assert await reader.read() == b"" and not errors
        writer.close()

    run(scenario())
