import subprocess
import sys

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from mcpgen.runtime.errors import SettingError
from mcpgen.runtime.observability import tracing
from support.client import Client
from support.depot import log_lines
from support.servers import clean_env, running
from support.shared import ROOT
from support.tasks import TaskClient
from support.upstream import Answer, Upstream

TRACE, SPAN = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
PARENT = f"00-{TRACE}-{SPAN}-01"
CONTEXT = {"traceparent": PARENT, "tracestate": "vendor=a1, other@sys=b"}


def test_without_telemetry_the_context_is_passed_on_as_it_came(start, upstream):
    client = start()
    client.call("getPet", {"id": 7}, meta=CONTEXT | {"baggage": "user=ann"})
    client.call("getPet", {"id": 7})
    traced, plain = (seen.headers for seen in upstream.requests)
    assert {name: traced[name] for name in CONTEXT} == CONTEXT and "baggage" not in traced
    assert "traceparent" not in plain


@pytest.mark.parametrize(
    "parent",
    [7, "", PARENT.upper(), f"{PARENT}\n", f"{PARENT}-more", f"ff{PARENT[2:]}"]
    + [PARENT.replace(part, "0" * len(part)) for part in (TRACE, SPAN)],
)
def test_a_bad_parent_is_dropped_with_its_state(parent):
    assert tracing.read_trace_context(CONTEXT | {"traceparent": parent}) == {}


@pytest.mark.parametrize("state", [7, "a=b\r\nX: y", "A=b", "a", "a=é", "a=b," * 33, "a=" + "b" * 600])
def test_a_bad_state_is_dropped_alone(state):
    assert tracing.read_trace_context({"traceparent": f"01{PARENT[2:]}-more", "tracestate": state}) == {
        "traceparent": PARENT
    }


def test_a_bad_value_stops_the_start(make_app, monkeypatch):
    with pytest.raises(SettingError, match="OTEL_EXPORTER_OTLP_PROTOCOL"):
        make_app(OTEL_TRACES_EXPORTER="otlp", OTEL_EXPORTER_OTLP_PROTOCOL="smoke")
    with pytest.raises(SettingError, match=r"^OTEL_EXPORTER_OTLP_ENDPOINT must be a URL"):
        make_app(OTEL_EXPORTER_OTLP_ENDPOINT="127.0.0.1:4318")
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "-1")
    with pytest.raises(SettingError, match=r"^OTEL_BSP_MAX_QUEUE_SIZE has a value"):
        make_app(OTEL_TRACES_EXPORTER="console", OTEL_BSP_MAX_QUEUE_SIZE="-1")


def test_without_the_sdk_the_server_warns_and_still_passes_the_context_on(start, upstream, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "mcpgen.runtime.observability.telemetry", None)
    start(OTEL_EXPORTER_OTLP_ENDPOINT=upstream.url).call("getPet", {"id": 7}, meta=CONTEXT)
    assert [seen.headers["traceparent"] for seen in upstream.requests] == [PARENT] and "extra otel" in caplog.text


def test_what_is_not_asked_for_is_not_imported(env):
    program = (
        "import sys; from mcpgen.runtime.app import create_app; from support.pets import PETS; create_app(PETS);"
        "assert not {'redis', 'opentelemetry.sdk'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], cwd=ROOT / "tests", env=clean_env(**env), check=True)


def attributes(holder):
    return {each.key: each.value.string_value or each.value.int_value for each in holder.attributes}


def test_a_collector_gets_spans_and_metrics_and_no_secret(depot, env, upstream):
    hidden = {"MCP_AUTH_KEY": "hidden-api-key", "MCP_BEARER_TOKENS": "hidden-token"}
    with Upstream() as collector:
        collector.answer = Answer(b"")
        # With an allowed origin there is middleware, and requests pass through FastAPI's own telemetry.
        more = {"MCP_ALLOWED_ORIGINS": "https://app.example", "FASTAPI_OTEL_AUTO_CONFIGURE": "true"}
        with running(depot, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url, **env, **hidden, **more) as server:
            client = Client(server.url, headers={"Authorization": "Bearer hidden-token"})
            client.call("add_item", {"id": 987654321}, meta=CONTEXT)
            client.call("crash"), client.try_call("hidden-name")
            server.child.terminate()
            server.child.wait(30)
            log, lines = server.log, log_lines(server)

    exported = {seen.target: seen.body for seen in collector.requests}
    assert not any(word in seen.body for seen in collector.requests for word in (b"hidden", b"987654321"))
    batches = [ExportTraceServiceRequest.FromString(s.body) for s in collector.requests if s.target == "/v1/traces"]
    groups = [group for batch in batches for group in batch.resource_spans]
    assert attributes(groups[0].resource)["service.name"] == "api"
    sent, call, crash, unknown = (span for group in groups for scope in group.scope_spans for span in scope.spans)
    assert (call.name, call.trace_id.hex(), call.parent_span_id.hex()) == ("tools/call add_item", TRACE, SPAN)
    assert attributes(call).items() >= {"mcp.method.name": "tools/call", "gen_ai.tool.name": "add_item"}.items()
    assert (sent.name, sent.parent_span_id) == ("POST /items/{id}", call.span_id)
    assert attributes(sent)["http.response.status_code"] == 200
    assert upstream.requests[0].headers["traceparent"] == f"00-{TRACE}-{sent.span_id.hex()}-01"
    assert upstream.requests[0].headers["tracestate"] == "vendor=a1,other@sys=b"
    assert [attributes(span)["error.type"] for span in (crash, unknown)] == ["tool_error", "-32602"]

    (group,) = ExportMetricsServiceRequest.FromString(exported["/v1/metrics"]).resource_metrics
    metrics = [metric for scope in group.scope_metrics for metric in scope.metrics]
    counts = {metric.name: sum(point.count for point in metric.histogram.data_points) for metric in metrics}
    assert counts == {"mcp.server.operation.duration": 3, "http.client.request.duration": 1}

    assert "hidden" not in log and any("the API refused ***" in line.get("exception", "") for line in lines)
    assert [line["trace_id"] for line in lines if line["message"] == "write"] == [TRACE]


def test_a_task_stays_in_its_trace_and_the_collectors_credential_out_of_the_log(depot, env, upstream):
    with Upstream() as collector:
        collector.answer = Answer(b"")
        otel = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_EXPORTER_OTLP_HEADERS": "Api-Key: hidden-key"}
        with running(depot, **env, **otel) as server:
            client = TaskClient(server.url)
            client.result(client.begin("export_orders", {"id": 8}, meta=CONTEXT))
            assert "Header format invalid" in server.log and "hidden" not in server.log
    assert upstream.requests[0].headers["traceparent"].startswith(f"00-{TRACE}-")
