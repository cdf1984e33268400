"""One HTTP exchange, through libcurl. Only this module and multi.py know the library."""

import asyncio
import os
import re
import ssl
import zlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from io import BytesIO
from typing import Any, TypeAlias

import pycurl  # type: ignore[import-untyped]
from msgspec import Struct

from ..errors import SettingError
from ..settings import Settings
from .messages import Headers

ACCEPTED = "gzip, deflate"

_BLOCK = 1 << 15
_PADDING = b"\0 \t\r\n"
_GZIP, _ZLIB, _BARE = 16 + zlib.MAX_WBITS, zlib.MAX_WBITS, -zlib.MAX_WBITS
_FORMATS: dict[str, tuple[int, ...]] = {
    "gzip": (_GZIP,),
    "x-gzip": (_GZIP,),
    # RFC 9110, 8.4.1.2: some servers leave out zlib's wrapper.
    "deflate": (_ZLIB, _BARE),
    # Never asked for, and their bytes must not pass for the content.
    **dict.fromkeys(("br", "zstd", "compress"), ()),
}

UNCOUNTED = 256 << 10
"""The first bytes of a reply, which never wait."""

Handle: TypeAlias = Any
Failure: TypeAlias = tuple[int, str]
"""libcurl's code and message."""

_IDLE_CONNECTIONS = 256
_REPLIES_IN_MEMORY = 2
_INFLATED_ON_LOOP = 2 * UNCOUNTED
_BODY_METHODS = frozenset({"POST", "PUT", "PATCH", "QUERY"})
_LINE_BREAK = re.compile(rb"[\r\n\0]")
_DROPPED = "the connection was closed or reset before the reply was complete"
_TOO_LARGE = "its reply is too large (MCP_MAX_REPLY allows {:,} bytes)"
_E_TOO_LARGE = 100  # pycurl has no name for it.
_TRANSIENT = {
    pycurl.E_COULDNT_RESOLVE_PROXY: "the proxy's name was not found in DNS",
    pycurl.E_COULDNT_RESOLVE_HOST: "its name was not found in DNS",
    pycurl.E_COULDNT_CONNECT: "the connection was refused, or there is no route",
    pycurl.E_GOT_NOTHING: _DROPPED,
    pycurl.E_SEND_ERROR: _DROPPED,
    pycurl.E_RECV_ERROR: _DROPPED,
    pycurl.E_PARTIAL_FILE: _DROPPED,
    pycurl.E_ABORTED_BY_CALLBACK: _DROPPED,
}
_LASTING = {
    pycurl.E_OPERATION_TIMEDOUT: "it timed out before the reply was complete (MCP_UPSTREAM_TIMEOUT sets the limit)",
    pycurl.E_PEER_FAILED_VERIFICATION: "its TLS certificate is not trusted (MCP_UPSTREAM_CA names a private CA)",
    pycurl.E_WRITE_ERROR: "this server has too little memory for its reply",
    pycurl.E_SSL_CONNECT_ERROR: "the TLS handshake failed",
    pycurl.E_UNSUPPORTED_PROTOCOL: "its reply is not HTTP",
    pycurl.E_FTP_WEIRD_SERVER_REPLY: "its reply is not valid HTTP",  # So named for every protocol.
    _E_TOO_LARGE: "its reply's headers are too large",
}

HttpClient: TypeAlias = Callable[
    [str, str, dict[str, str], bytes | None], Awaitable[tuple[int, Mapping[str, str], bytes]]
]
"""Takes a method, a URL, headers and a body, and returns the status, the headers and the decompressed body."""


def codings_of(headers: Headers) -> list[str]:
    """List a reply's compressions, in the order in which to undo them."""
    if "content-encoding" not in headers:
        return []
    labels = map(str.strip, headers["content-encoding"].lower().split(","))
    return [label for label in labels if label in _FORMATS][::-1]


def decompress(codings: list[str], body: bytes, limit: int) -> bytes:
    """Undo `codings`, stopping at one byte over `limit`. Raises ValueError with the coding that it could not undo."""
    for coding in codings:
        if 0 < len(body) <= limit:
            body = _inflate(coding, body, limit)
    return body


def _inflate(coding: str, data: bytes, limit: int) -> bytes:
    for form in _FORMATS[coding]:
        with suppress(zlib.error):
            return _inflate_members(form, data, limit)
    raise ValueError(coding)


def _inflate_members(form: int, data: bytes, limit: int) -> bytes:
    """Inflate every member of a stream, as a gzip file may have several (RFC 1952, 2.2)."""
    stream, plain = zlib.decompressobj(form), BytesIO()
    # In blocks, as each member's end copies what is left of the input.
    for start in range(0, len(data), _BLOCK):
        block = data[start : start + _BLOCK]
        while block := block.lstrip(_PADDING) if stream.eof else block:
            stream = zlib.decompressobj(form) if stream.eof else stream
            plain.write(stream.decompress(block, limit + 1 - plain.tell()))
            if plain.tell() > limit:
                return plain.getvalue()
            block = stream.unused_data
    if not stream.eof:
        raise zlib.error("the stream is cut short")
    return plain.getvalue()


class ReplyMemory:
    """Counts the bytes of each task's latest large reply, from its download until the task ends.

    Over the limit, downloads wait. The oldest goes on unless complete replies fill the limit by themselves, so partial
    ones cannot block each other for good.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._partial: dict[asyncio.Task[Any], int] = {}
        self._complete: dict[asyncio.Task[Any], int] = {}
        self._waiting: dict[asyncio.Task[Any], Callable[[], object]] = {}

    def grow(self, task: asyncio.Task[Any], size: int, resume: Callable[[], object]) -> bool:
        """Let a task's download reach `size` bytes. If it must wait, `resume` is called when it can ask again."""
        if task not in self._partial:
            if self._complete.pop(task, None) is None:
                task.add_done_callback(self._release)
            self._partial[task] = 0
        free = self._limit - sum(self._complete.values())
        if sum(self._partial.values()) < free or (free > 0 and task is next(iter(self._partial))):
            self._partial[task] = size
            return True
        self._waiting[task] = resume
        return False

    def finish(self, task: asyncio.Task[Any], size: int) -> None:
        """End a task's download, of which it keeps `size` bytes."""
        if self._partial.pop(task, None) is not None:
            self._complete[task] = size
            self._waiting.pop(task, None)
            self._wake()

    def _release(self, task: asyncio.Task[Any]) -> None:
        self._complete.pop(task, None)
        self._wake()

    def _wake(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for resume in waiting.values():
            resume()


class Multi:
    def __init__(self, idle_connections: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._outcomes: dict[Handle, asyncio.Future[Failure | None]] = {}
        self._watched: dict[int, int] = {}
        self._turn: asyncio.Handle | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_MAXCONNECTS, idle_connections)
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._watch)

    def start(self, handle: Handle) -> asyncio.Future[Failure | None]:
        self._multi.add_handle(handle)
        self._wake()
        outcome = self._outcomes[handle] = self._loop.create_future()
        return outcome

    def abort(self, handle: Handle) -> None:
        """Closes the connection of a transfer that is under way."""
        if outcome := self._outcomes.pop(handle, None):
            self._multi.remove_handle(handle)
            outcome.cancel()
            self._wake()

    def resume(self, handle: Handle) -> None:
        """Go on with a transfer that its write callback paused."""
        if handle in self._outcomes:
            # A failure here shows in the transfer's outcome too.
            with suppress(pycurl.error):
                handle.pause(pycurl.PAUSE_CONT)
            self._wake()

    def close(self) -> None:
        for handle in list(self._outcomes):
            self.abort(handle)
        self._multi.close()
        for socket in list(self._watched):
            self._watch(pycurl.POLL_REMOVE, socket)
        for pending in filter(None, (self._turn, self._timer)):
            pending.cancel()

    def _watch(self, events: int, socket: int, *_unused: object) -> None:
        """POLL_REMOVE has neither of the two bits."""
        changed = events ^ self._watched.pop(socket, 0)
        if events != pycurl.POLL_REMOVE:
            self._watched[socket] = events
        if changed & pycurl.POLL_IN:
            if events & pycurl.POLL_IN:
                self._loop.add_reader(socket, self._on_ready, socket, pycurl.CSELECT_IN)
            else:
                self._loop.remove_reader(socket)
        if changed & pycurl.POLL_OUT:
            if events & pycurl.POLL_OUT:
                self._loop.add_writer(socket, self._on_ready, socket, pycurl.CSELECT_OUT)
            else:
                self._loop.remove_writer(socket)

    def _on_ready(self, socket: int, event: int) -> None:
        self._act(socket, event)
        self._wake()

    def _wake(self) -> None:
        self._turn = self._turn or self._loop.call_soon(self._take_turn)

    def _take_turn(self) -> None:
        self._turn = None
        self._act(pycurl.SOCKET_TIMEOUT, 0)
        _, succeeded, failed = self._multi.info_read()
        for handle in succeeded:
            self._finish(handle, None)
        for handle, code, message in failed:
            self._finish(handle, (code, message))
        if self._timer:
            self._timer.cancel()
        milliseconds = self._multi.timeout()
        self._timer = self._loop.call_later(milliseconds / 1000, self._wake) if milliseconds >= 0 else None

    def _act(self, socket: int, event: int) -> None:
        try:
            self._multi.socket_action(socket, event)
        except pycurl.error:
            # Once `_watch` has failed, libcurl neither runs nor times out the transfers that it holds.
            for handle in list(self._outcomes):
                self._finish(handle, (pycurl.E_ABORTED_BY_CALLBACK, ""))

    def _finish(self, handle: Handle, failure: Failure | None) -> None:
        self._multi.remove_handle(handle)
        if not (outcome := self._outcomes.pop(handle)).done():
            outcome.set_result(failure)


class RawReply(Struct):
    """An HTTP response."""

    status: int
    headers: Headers
    body: bytes


class TransportError(Exception):
    """No whole reply came. The text is the cause, worded to follow "The call to HOST failed: "."""

    def __init__(self, cause: str, *, sent: bool = False, transient: bool = False, status: int = 0) -> None:
        super().__init__(cause)
        self.sent = sent
        self.transient = transient
        self.status = status
        """Of a reply that broke off after its headers."""


class _Form(Struct):
    """The part of a request that a handle keeps for the next."""

    method: str
    headers: dict[str, str]
    has_body: bool
    proxy: bytes


class _Transfer:
    """A libcurl handle that is configured once and carries one exchange at a time."""

    def __init__(self, options: Mapping[int, Any], limit: int, memory: ReplyMemory, multi: Multi) -> None:
        self._limit = limit
        self._memory = memory
        self._multi = multi
        self.task: asyncio.Task[Any] | None = None
        self._form: _Form | None = None
        self._head: list[bytes] = []
        self._body = BytesIO()
        self._size = 0
        self._sent = False
        self.handle = handle = pycurl.Curl()
        for option, value in options.items():
            handle.setopt(option, value)
        handle.setopt(pycurl.HEADERFUNCTION, self._head.append)
        handle.setopt(pycurl.WRITEFUNCTION, self._receive)
        handle.setopt(pycurl.PREREQFUNCTION, self._send_once)

    def load(self, form: _Form, url: str, body: bytes | None, timeout: float) -> None:
        # Most requests differ from the last in their URL and body alone.
        if form != self._form:
            self._take(form)
        if form.has_body:
            self.handle.setopt(pycurl.POSTFIELDS, body or b"")
        self.handle.setopt(pycurl.URL, url.encode())
        self.handle.setopt(pycurl.TIMEOUT_MS, max(1, int(timeout * 1000)))

    def _take(self, form: _Form) -> None:
        setopt = self.handle.setopt
        # To libcurl, "Name;" is an empty header, and "Name:" with at most blanks after it drops the header.
        lines = [
            (f"{name}: {value}" if value.strip(" \t") else f"{name};").encode() for name, value in form.headers.items()
        ]
        # libcurl writes both as they are, and some come from a spec or a handler unchecked.
        if not form.method.replace("-", "").isalpha() or _LINE_BREAK.search(b"".join(lines)):
            raise TransportError("the request's method or one of its headers is not valid HTTP")
        if form.has_body:
            setopt(pycurl.NOBODY, False)
            lines += (b"Expect:", b"Content-Type:")
        else:
            setopt(pycurl.NOBODY if form.method == "HEAD" else pycurl.HTTPGET, True)
        setopt(pycurl.CUSTOMREQUEST, form.method)
        # pycurl ignores an empty list, and the handle would send its last request's headers, credentials included.
        setopt(pycurl.HTTPHEADER, lines or [b"Accept: */*"])
        setopt(pycurl.PROXY, form.proxy)
        self._form = form

    def unload(self, body: bytes | None) -> RawReply:
        response = RawReply(
            self.handle.getinfo(pycurl.RESPONSE_CODE), Headers(b"".join(self._head)), self._body.getvalue()
        )
        self._head.clear()
        self._body, self._size, self._sent, self.task = BytesIO(), 0, False, None
        if body:
            self.handle.setopt(pycurl.POSTFIELDS, b"")
        return response

    def fault(self, code: int, detail: str) -> TransportError:
        self._body.close()
        fault = self._diagnose(code, detail)
        fault.status = self.handle.getinfo(pycurl.RESPONSE_CODE)
        return fault

    def _diagnose(self, code: int, detail: str) -> TransportError:
        if self._size > self._limit:
            return TransportError(_TOO_LARGE.format(self._limit), sent=True)
        # libcurl builds a request's head before it sends any of it, and setopt refuses a URL that is far larger still.
        if "request too large" in detail or code == pycurl.E_BAD_FUNCTION_ARGUMENT:
            return TransportError("the request's URL and headers are over the limit of 1 MB")
        if "certificate required" in detail:
            return TransportError("it asks for a TLS client certificate (MCP_UPSTREAM_CERT names one)")
        if (status := self.handle.getinfo(pycurl.HTTP_CONNECTCODE)) >= 300:
            return TransportError(f"the proxy refused the connection with status {status}")
        cause = _TRANSIENT.get(code) or _LASTING.get(code) or "the exchange broke off"
        if detail and code != pycurl.E_ABORTED_BY_CALLBACK:
            cause += f": {detail.rstrip('.')}"
        return TransportError(cause, sent=self._sent, transient=code in _TRANSIENT)

    def _receive(self, chunk: bytes) -> int:
        size = self._size + len(chunk)
        if size > UNCOUNTED and self.task:
            resume = partial(self._multi.resume, self.handle)
            if size <= self._limit and not self._memory.grow(self.task, size, resume):
                return int(pycurl.WRITEFUNC_PAUSE)
        self._size = size
        # Any answer but the chunk's length ends the transfer.
        try:
            return self._body.write(chunk) if size <= self._limit else 0
        except MemoryError:
            return 0

    def _send_once(self, *_addresses: object) -> int:
        # When a kept-alive connection dies without a reply, libcurl sends the request again, whatever its method.
        again, self._sent = self._sent, True
        return int(again)


class Client:
    """Follows no redirect, keeps no cookie, reads no .netrc and never sends a request twice."""

    def __init__(self, settings: Settings) -> None:
        environ = settings.environ
        self._limit = settings.max_reply
        self._proxies = {scheme: _proxy_variable(environ, scheme, "all") for scheme in ("http", "https")}
        self._options = _trust(settings) | {
            pycurl.NOPROXY: _proxy_variable(environ, "no"),
            pycurl.PROTOCOLS: pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS,
            pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
            pycurl.PATH_AS_IS: True,
            pycurl.ACCEPT_ENCODING: ACCEPTED,
            pycurl.HTTP_CONTENT_DECODING: False,
            pycurl.USERAGENT: "mcpgen",
            pycurl.BUFFERSIZE: 1 << 17,
            pycurl.TCP_KEEPALIVE: True,
            pycurl.NOSIGNAL: True,
        }
        self._identity = _identity(settings)
        self._memory = ReplyMemory(_REPLIES_IN_MEMORY * self._limit)
        self._idle: list[_Transfer] = []
        self._multi: Multi | None = None

    async def fetch(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout: float,
        pinned: Sequence[str] | None = None,
    ) -> RawReply:
        """Send a request. `pinned` is "host:port:addresses" of another origin, which gets no client certificate."""
        multi, task = self._multi or self._open(), asyncio.current_task()
        assert task
        if pinned is None and self._idle:
            transfer = self._idle.pop()
        else:
            own = self._identity if pinned is None else {pycurl.RESOLVE: [f"+{each}" for each in pinned]}
            transfer = _Transfer(self._options | own, self._limit, self._memory, multi)
        handle, transfer.task = transfer.handle, task
        proxy = self._proxies["https" if url[:5].lower() == "https" else "http"]
        form = _Form(method, dict(headers), body is not None or method in _BODY_METHODS, proxy)
        try:
            transfer.load(form, url, body, timeout)
            if failure := await multi.start(handle):
                raise pycurl.error(*failure)
        except BaseException as error:
            fault = transfer.fault(*error.args) if isinstance(error, pycurl.error) else error
            multi.abort(handle)
            handle.close()
            self._memory.finish(task, 0)
            raise fault from None
        response = transfer.unload(body)
        if pinned is None and len(self._idle) < _IDLE_CONNECTIONS:
            self._idle.append(transfer)
        else:
            handle.close()
        try:
            if codings := codings_of(response.headers):
                response.body = await self._decompress(codings, response, task, timeout)
        finally:
            self._memory.finish(task, len(response.body))
        return response

    async def _decompress(
        self, codings: list[str], response: RawReply, task: asyncio.Task[Any], timeout: float
    ) -> bytes:
        """Decompress a small reply at once. A large one waits for memory, and then takes a thread."""
        body, limit, status = response.body, self._limit, response.status
        try:
            if len(body) > UNCOUNTED or len(plain := decompress(codings, body, _INFLATED_ON_LOOP)) > _INFLATED_ON_LOOP:
                async with asyncio.timeout(timeout):
                    while not self._memory.grow(task, limit, (room := asyncio.Event()).set):
                        await room.wait()
                plain = await asyncio.to_thread(decompress, codings, body, limit)
        except ValueError as coding:
            raise TransportError(f"its reply could not be decompressed as {coding}", sent=True, status=status) from None
        except TimeoutError:
            raise TransportError(_LASTING[pycurl.E_OPERATION_TIMEDOUT], sent=True, status=status) from None
        if len(plain) > limit:
            raise TransportError(_TOO_LARGE.format(limit), sent=True, status=status)
        return plain

    def _open(self) -> Multi:
        self._multi = Multi(_IDLE_CONNECTIONS)
        return self._multi

    async def close(self) -> None:
        multi, self._multi = self._multi, None
        if multi:
            multi.close()
        while self._idle:
            self._idle.pop().handle.close()


class CustomClient:
    """Puts the server's limits around an application's own `HttpClient`."""

    def __init__(self, send: HttpClient, settings: Settings) -> None:
        self._send = send
        self._limit = settings.max_reply

    async def fetch(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, timeout: float
    ) -> RawReply:
        """Send a request. Raises TransportError, as if the request may have gone out."""
        try:
            async with asyncio.timeout(timeout):
                status, fields, content = await self._send(method, url, dict(headers), body)
        except TimeoutError:
            raise TransportError(_LASTING[pycurl.E_OPERATION_TIMEDOUT], sent=True) from None
        except Exception as error:
            raise TransportError(f"the client raised {type(error).__name__}", sent=True, transient=True) from None
        if len(content) > self._limit:
            raise TransportError(_TOO_LARGE.format(self._limit), sent=True, status=status)
        lines = "".join(f"\n{name}: {value}" for name, value in fields.items())
        return RawReply(status, Headers(f"{lines}\n".encode()), content)


def _proxy_variable(environ: Mapping[str, str], *prefixes: str) -> bytes:
    names = (spell(f"{prefix}_proxy") for prefix in prefixes for spell in (str.lower, str.upper))
    return os.fsencode(next(filter(None, map(environ.get, names)), ""))


def _trust(settings: Settings) -> dict[int, Any]:
    variable = "MCP_UPSTREAM_CA" if settings.upstream_ca else "SSL_CERT_FILE"
    if not (path := settings.upstream_ca or settings.environ.get(variable)):
        return {}
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except OSError as error:
        raise SettingError(f"{variable} must name a PEM file of CA certificates: {error.strerror}") from None
    return {pycurl.CAINFO: os.fsencode(path)}


def _identity(settings: Settings) -> dict[int, Any]:
    certificate, key = settings.upstream_cert, settings.upstream_key
    if not certificate and not key:
        return {}
    try:
        # The empty password keeps OpenSSL from asking for one on the terminal.
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(certificate or "", key, password="")
    except OSError as error:
        raise SettingError(
            "MCP_UPSTREAM_CERT must name a PEM file with a client certificate, whose unencrypted key is in that file"
            f" or in MCP_UPSTREAM_KEY: {error.strerror}"
        ) from None
    return {pycurl.SSLCERT: os.fsencode(certificate or ""), pycurl.SSLKEY: os.fsencode(key or certificate or "")}
