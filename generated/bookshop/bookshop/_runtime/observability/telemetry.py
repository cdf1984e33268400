"""Records spans and metrics by OpenTelemetry's conventions for MCP and for HTTP clients.

Attributes hold only numbers and names that the server declares, as an argument, URL or error could hold a secret.
"""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import entry_points
from typing import Any, TypeVar

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ..catalog.gateway import GATEWAY
from ..content import ToolResult
from ..declarations import JsonObject, Operation, Server
from ..errors import RpcError, SettingError
from ..protocol.request import VERSION, RpcRequest
from ..settings import read_variable, url
from ..upstream import messages
from ..upstream.messages import Url
from . import tracing

_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}

T = TypeVar("T")

_BUCKETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)
_FLUSH_SECONDS = 3
_PROPAGATOR = TraceContextTextMapPropagator()


def install_providers(server: Server, exporters: Mapping[str, Sequence[str]], environ: Mapping[str, str]) -> None:
    """Install tracer and meter providers, unless the application has its own. Raises SettingError."""
    own = Resource.create({"service.name": server.name, "service.version": server.version})
    resource = own.merge(OTELResourceDetector().detect())
    if "TRACES" in exporters and not isinstance(trace.get_tracer_provider(), TracerProvider):
        tracers = TracerProvider(resource=resource, shutdown_on_exit=False)
        for name in exporters["TRACES"]:
            tracers.add_span_processor(BatchSpanProcessor(_exporter("TRACES", name, environ)))
        trace.set_tracer_provider(tracers)
    if "METRICS" in exporters and not isinstance(metrics.get_meter_provider(), MeterProvider):
        found = [_exporter("METRICS", name, environ) for name in exporters["METRICS"]]
        readers = [each if isinstance(each, MetricReader) else PeriodicExportingMetricReader(each) for each in found]
        metrics.set_meter_provider(MeterProvider(readers, resource, shutdown_on_exit=False))


def flush_providers() -> None:
    for provider in (trace.get_tracer_provider(), metrics.get_meter_provider()):
        if isinstance(provider, TracerProvider | MeterProvider):
            provider.force_flush()


def _exporter(signal: str, name: str, environ: Mapping[str, str]) -> Any:
    variable = f"OTEL_{signal}_EXPORTER"
    if name == "otlp":
        specific = f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL"
        variable = specific if environ.get(specific) else "OTEL_EXPORTER_OTLP_PROTOCOL"
        if (name := _OTLP.get(environ.get(variable) or "http/protobuf", "")) == "":
            raise SettingError(f"{variable} must be {' or '.join(_OTLP)}")
        # Over HTTP the SDK takes an endpoint without a scheme, and then fails at each export.
        if name == _OTLP["http/protobuf"]:
            for endpoint in (f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"):
                if read_variable(environ, endpoint, url):
                    break
    for entry in entry_points(group=f"opentelemetry_{signal.lower()}_exporter", name=name):
        return entry.load()()
    raise ModuleNotFoundError(name=f"opentelemetry-exporter-{name.replace('_', '-')}")


class Telemetry:
    """Records a span and a duration for each MCP request, and for each request to an API."""

    def __init__(self, server: Server, exporters: Mapping[str, Sequence[str]], environ: Mapping[str, str]) -> None:
        install_providers(server, exporters, environ)
        self._tracer, meter = trace.get_tracer("mcp"), metrics.get_meter("mcp")
        self._durations = {
            kind: meter.create_histogram(name, "s", explicit_bucket_boundaries_advisory=_BUCKETS)
            for kind, name in (
                (SpanKind.SERVER, "mcp.server.operation.duration"),
                (SpanKind.CLIENT, "http.client.request.duration"),
            )
        }
        # A name that a client made up would open a time series of its own.
        self._targets = {
            "tools/call": ("gen_ai.tool.name", {*GATEWAY, *(tool.name for tool in server.tools)}),
            "prompts/get": ("gen_ai.prompt.name", {prompt.name for prompt in server.prompts}),
        }

    async def handle(self, method: Callable[[RpcRequest], Awaitable[T]], request: RpcRequest) -> T:
        """Run an MCP method in a server span."""
        name, attributes = self._describe(request)
        with self._measure(SpanKind.SERVER, name, attributes):
            result = await method(request)
            if isinstance(result, ToolResult) and result.is_error:
                attributes["error.type"] = "tool_error"
            return result

    @contextmanager
    def sending(self, operation: Operation, request: messages.UpstreamRequest, base: Url) -> Iterator[JsonObject]:
        """Open a client span for a request to an API. The block sets `status` in the dict that it gets."""
        attributes = {"http.request.method": request.method, "server.address": base.host, "server.port": base.port}
        name = request.method
        outcome: JsonObject = {}
        # A handler's own path may have values written into it.
        if operation.name and not request.rooted:
            attributes["url.template"] = operation.path
            name += f" {operation.path}"
        with self._measure(SpanKind.CLIENT, name, attributes):
            yield outcome
            attributes["http.response.status_code"] = outcome["status"]
            if outcome["status"] >= 400:
                attributes["error.type"] = str(outcome["status"])

    async def flush(self) -> None:
        """Export what is buffered, giving up after a few seconds so that a collector cannot hold up the exit."""
        worker = threading.Thread(target=flush_providers, daemon=True)
        worker.start()
        await asyncio.to_thread(worker.join, _FLUSH_SECONDS)

    def _describe(self, request: RpcRequest) -> tuple[str, JsonObject]:
        transport = "pipe" if request.channel.headers is None else "tcp"
        attributes = {"mcp.method.name": request.method, "network.transport": transport}
        if request.modern:
            attributes["mcp.protocol.version"] = VERSION
        if request.method == "tools/call":
            attributes["gen_ai.operation.name"] = "execute_tool"
        key, declared = self._targets.get(request.method, ("", ()))
        if isinstance(target := request.params.get("name"), str) and target in declared:
            return f"{request.method} {target}", attributes | {key: target}
        return request.method, attributes

    @contextmanager
    def _measure(self, kind: SpanKind, name: str, attributes: JsonObject) -> Iterator[None]:
        """Run a block in a span, and record its duration with `attributes` as they are at the end."""
        # A task's call to the API has no span around it, but has the context of the request that made the task.
        nested = kind is SpanKind.CLIENT and trace.get_current_span().get_span_context().is_valid
        parent = None if nested else _PROPAGATOR.extract(tracing.current.get())
        start = time.monotonic()
        with self._tracer.start_as_current_span(
            name, parent, kind, attributes, record_exception=False, set_status_on_exception=False
        ) as span:
            _PROPAGATOR.inject(headers := dict(tracing.current.get()))
            try:
                with tracing.use_trace_context(headers):
                    yield
            except RpcError as error:
                attributes["error.type"] = attributes["rpc.response.status_code"] = str(error.code)
                raise
            except BaseException as error:
                attributes["error.type"] = type(error).__name__
                raise
            finally:
                span.set_attributes(attributes)
                if "error.type" in attributes:
                    span.set_status(StatusCode.ERROR)
                self._durations[kind].record(time.monotonic() - start, attributes)
