"""Where the audit trail and telemetry meet a request, and a call to the API."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext
from typing import TypeVar

from msgspec import structs

from ..caller import Caller
from ..declarations import JsonObject, Operation, Server
from ..errors import SettingError
from ..protocol.request import RpcRequest
from ..settings import Settings
from ..upstream import messages
from ..upstream.sender import Upstreams
from . import audit, tracing

T = TypeVar("T")
log = logging.getLogger("mcp")

SIGNALS = ("TRACES", "METRICS")


def exporters_for(signal: str, environ: Mapping[str, str]) -> list[str]:
    """OpenTelemetry's default is OTLP to localhost, but here nothing is exported until a variable asks for it."""
    if environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return []
    endpoint = environ.get(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT") or environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    names = environ.get(f"OTEL_{signal}_EXPORTER") or ("otlp" if endpoint else "none")
    return [name for name in map(str.strip, names.lower().split(",")) if name != "none"]


def _blamed(message: str, environ: Mapping[str, str]) -> list[str]:
    """The SDK's errors speak of its own parameters, which end in the same word as their variables."""
    names = sorted(name for name in environ if name.startswith("OTEL_"))
    return [name for name in names if name.rpartition("_")[2] in message.upper()] or names


class Observer:
    """Raises SettingError."""

    def __init__(self, server: Server, settings: Settings) -> None:
        self.telemetry = None
        if exporters := {signal: names for signal in SIGNALS if (names := exporters_for(signal, settings.environ))}:
            try:
                from .telemetry import Telemetry

                self.telemetry = Telemetry(server, exporters, settings.environ)
            except ModuleNotFoundError as error:
                # Platforms set these variables for every process, so they are no reason to refuse to start.
                log.warning("OTEL_* asks for telemetry, which is off without %s (see the extra otel)", error.name)
            except (ValueError, RuntimeError) as error:
                suspects = " or ".join(_blamed(str(error), settings.environ))
                raise SettingError(f"{suspects} has a value that OpenTelemetry does not take: {error}") from None

    async def handle(self, method: Callable[[RpcRequest], Awaitable[T]], request: RpcRequest) -> T:
        with tracing.use_trace_context(tracing.read_trace_context(request.meta)):
            return await (self.telemetry.handle(method, request) if self.telemetry else method(request))

    async def close(self) -> None:
        if self.telemetry:
            await self.telemetry.flush()


class ObservedUpstreams(Upstreams):
    def __init__(self, server: Server, settings: Settings, observer: Observer) -> None:
        super().__init__(server, settings)
        self._telemetry = observer.telemetry

    async def send(self, operation: Operation, request: messages.UpstreamRequest, caller: Caller) -> messages.Reply:
        # A link or a Location is fetched with GET, also for an operation that writes.
        reads = operation.hints.read_only or request.rooted
        if reads and not self._telemetry:
            return await super().send(operation, _traced(request), caller)
        unrecorded: nullcontext[JsonObject] = nullcontext({})
        with (
            self._telemetry.sending(operation, request, self._route(operation).base)
            if self._telemetry
            else unrecorded as span,
            unrecorded if reads else audit.api_write(operation, caller) as line,
        ):
            reply = await super().send(operation, _traced(request), caller)
            span["status"] = line["status"] = reply.status
            return reply


def _traced(request: messages.UpstreamRequest) -> messages.UpstreamRequest:
    if not (headers := tracing.current.get()) or any(map(request.header, headers)):
        return request
    return structs.replace(request, headers={**request.headers, **headers})
