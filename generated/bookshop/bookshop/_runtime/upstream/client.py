"""One HTTP exchange, through libcurl. Only this module and multi.py know the library."""

import asyncio
import os
import re
import ssl
from collections.abc import Mapping, Sequence
from functools import partial
from io import BytesIO
from typing import Any

import pycurl  # type: ignore[import-untyped]
from msgspec import Struct

from ..errors import SettingError
from ..settings import Settings
from .compression import ACCEPTED, codings_of, decompress
from .memory import UNCOUNTED, ReplyMemory
from .multi import Multi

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


class Response(Struct):
    status: int
    head: bytes
    body: bytes


class Fault(Exception):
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
            raise Fault("the request's method or one of its headers is not valid HTTP")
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

    def unload(self, body: bytes | None) -> Response:
        response = Response(self.handle.getinfo(pycurl.RESPONSE_CODE), b"".join(self._head), self._body.getvalue())
        self._head.clear()
        self._body, self._size, self._sent, self.task = BytesIO(), 0, False, None
        if body:
            self.handle.setopt(pycurl.POSTFIELDS, b"")
        return response

    def fault(self, code: int, detail: str) -> Fault:
        self._body.close()
        fault = self._diagnose(code, detail)
        fault.status = self.handle.getinfo(pycurl.RESPONSE_CODE)
        return fault

    def _diagnose(self, code: int, detail: str) -> Fault:
        if self._size > self._limit:
            return Fault(_TOO_LARGE.format(self._limit), sent=True)
        # libcurl builds a request's head before it sends any of it, and setopt refuses a URL that is far larger still.
        if "request too large" in detail or code == pycurl.E_BAD_FUNCTION_ARGUMENT:
            return Fault("the request's URL and headers are over the limit of 1 MB")
        if "certificate required" in detail:
            return Fault("it asks for a TLS client certificate (MCP_UPSTREAM_CERT names one)")
        if (status := self.handle.getinfo(pycurl.HTTP_CONNECTCODE)) >= 300:
            return Fault(f"the proxy refused the connection with status {status}")
        cause = _TRANSIENT.get(code) or _LASTING.get(code) or "the exchange broke off"
        if detail and code != pycurl.E_ABORTED_BY_CALLBACK:
            cause += f": {detail.rstrip('.')}"
        return Fault(cause, sent=self._sent, transient=code in _TRANSIENT)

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
        stranger: Sequence[str] | None = None,
    ) -> Response:
        """`stranger` marks a host that sees no client certificate, and holds its vetted "host:port:addresses"."""
        multi, task = self._multi or self._open(), asyncio.current_task()
        assert task
        if stranger is None and self._idle:
            transfer = self._idle.pop()
        else:
            own = self._identity if stranger is None else {pycurl.RESOLVE: [f"+{each}" for each in stranger]}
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
        if stranger is None and len(self._idle) < _IDLE_CONNECTIONS:
            self._idle.append(transfer)
        else:
            handle.close()
        try:
            if codings := codings_of(response.head):
                response.body = await self._decompress(codings, response, task, timeout)
        finally:
            self._memory.finish(task, len(response.body))
        return response

    async def _decompress(
        self, codings: list[str], response: Response, task: asyncio.Task[Any], timeout: float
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
            raise Fault(f"its reply could not be decompressed as {coding}", sent=True, status=status) from None
        except TimeoutError:
            raise Fault(_LASTING[pycurl.E_OPERATION_TIMEDOUT], sent=True, status=status) from None
        if len(plain) > limit:
            raise Fault(_TOO_LARGE.format(limit), sent=True, status=status)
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
