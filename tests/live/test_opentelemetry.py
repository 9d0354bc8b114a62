"""The traces endpoint behind the real OpenTelemetry SDK."""

import gzip
import io
import json
import re

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from tests.sources import documents
from tests.support.environment import ROOT

pytestmark = pytest.mark.live
USAGE = {"gen_ai.request.model": "qwen", "gen_ai.usage.input_tokens": 17, "gen_ai.usage.output_tokens": 66}


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_stock_exporter_set_up_by_its_variables_feeds_the_service(serve, monkeypatch, compression):
    server = serve(token="secret")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer%20secret")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", compression)
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "tasktime.gpu_name=RTX%204090,tasktime.gpu_vram=24")
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
    tracer = provider.get_tracer("app")
    inner = USAGE | {"gen_ai.latency.time_in_model_inference": 4.5, "gen_ai.prompt": "swordfish"}
    with tracer.start_as_current_span("agent", attributes=USAGE), tracer.start_as_current_span("http"):
        tracer.start_span("llm_request", attributes=inner).end()
    provider.shutdown()
    job = {"task_type": "llm", "model": "qwen", "input_tokens": 17, "max_new_tokens": 66}
    estimate = server.post("/v2/estimates", job | {"gpu_name": "RTX 4090", "gpu_vram": 24})
    assert (estimate["seconds"], estimate["basis"]["samples"]) == (pytest.approx(4.5), 1)
    assert not any(b"swordfish" in path.read_bytes() for path in server.folder.iterdir())


def test_the_manuals_set_up_for_a_server_whose_spans_name_no_model_stores_them(serve, monkeypatch):
    server = serve()
    manual = (ROOT / "docs" / "sources.md").read_text().replace("http://127.0.0.1:8765", server.url)
    for name, value in re.findall(r"export (OTEL_\w+(?:ENDPOINT|ATTRIBUTES))=(\S+)", manual):
        monkeypatch.setenv(name, value)
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
    usage = {"gen_ai.usage.prompt_tokens": 17, "gen_ai.usage.completion_tokens": 66}
    provider.get_tracer("vllm").start_span("llm_request", attributes=usage).end()
    provider.shutdown()
    assert [(record["model"], record["samples"]) for record in server.get("/v2/records")] == [("qwen/qwen3-8b", 1)]


def test_what_the_console_exporter_prints_is_imported(tasktime):
    provider, printed = TracerProvider(), io.StringIO()
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=printed)))
    provider.get_tracer("app").start_span("chat", attributes=USAGE, start_time=10**18).end(10**18 + 45 * 10**8)
    provider.shutdown()
    assert tasktime("import", "--gpu-name", "G", "--gpu-vram", 8, stdin=printed.getvalue().encode()).status == 0
    assert ",success,4.5," in tasktime("export").out


def test_json_is_taken_too_a_retry_counts_once_and_a_missing_gpu_is_named(serve):
    server, body = serve(), gzip.compress(json.dumps(documents.OTLP).encode())
    headers = {"content-type": "application/json", "content-encoding": "gzip"}
    rejected = server.http.post("/v1/traces", content=body, headers=headers).json()["partialSuccess"]
    assert rejected["rejectedSpans"] == "1" and "tasktime.gpu_name" in rejected["errorMessage"]
    for _ in range(2):
        assert server.http.post("/v1/traces?gpu_name=G&gpu_vram=8", content=body, headers=headers).json() == {}
    assert server.learned() == 1
    assert server.http.post("/v1/traces", json=[1]).status_code == 400
