"""stdio: one message a line."""

import asyncio
import queue
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

from ..protocol import jsonrpc
from ..service import Service
from .connection import Connection


async def serve(service: Service, source: BinaryIO, sink: BinaryIO) -> None:
    """Until SIGTERM or the end of `source`. Threads do the I/O, since the streams may be files or Windows pipes."""
    loop, ended, grace = asyncio.get_running_loop(), asyncio.Event(), service.settings.drain_timeout
    outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    connection = Connection(outbox.put)
    running: set[asyncio.Task[None]] = set()

    async def answer(line: bytes) -> None:
        if response := await service.respond(line, connection):
            outbox.put(response.body)

    def start(line: bytes) -> None:
        running.add(task := loop.create_task(answer(line)))
        task.add_done_callback(running.discard)

    def stop(patience: float) -> None:
        service.wind_down(patience)
        ended.set()

    def read() -> None:
        _read_lines(
            source, service.settings.max_request, lambda line: loop.call_soon_threadsafe(start, line), outbox.put
        )
        loop.call_soon_threadsafe(stop, 0)

    previous = signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(stop, grace / 2))
    service.start()
    writer = threading.Thread(target=_write_lines, args=(outbox, sink), daemon=True)
    writer.start()
    threading.Thread(target=read, daemon=True).start()
    try:
        await ended.wait()
        deadline = loop.time() + grace
        while running and loop.time() < deadline:
            await asyncio.wait(running, timeout=deadline - loop.time())
    finally:
        await service.close()
        outbox.put(None)
        writer.join(grace)
        signal.signal(signal.SIGTERM, previous)


def _read_lines(source: BinaryIO, limit: int, take: Callable[[bytes], object], write: Callable[[bytes], None]) -> None:
    while line := source.readline(limit + 1):
        if len(line) > limit:
            while line and not line.endswith(b"\n"):
                line = source.readline(limit)
            write(jsonrpc.failure(None, jsonrpc.too_large(limit)))
        elif not line.isspace():
            take(line)


def _write_lines(outbox: queue.SimpleQueue[bytes | None], sink: BinaryIO) -> None:
    with suppress(BrokenPipeError), sink:
        while (message := outbox.get()) is not None:
            sink.writelines((message, b"\n"))
            if outbox.empty():
                sink.flush()
