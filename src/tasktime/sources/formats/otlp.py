"""OpenTelemetry spans with `gen_ai.*` attributes, as OTLP JSON or as an export with `batches`."""

import base64
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct, field

from tasktime.sources.rows import FAILED, Document, Item, Row, Skip, describe, each, has_keys, output_tokens
from tasktime.sources.span_tree import SpanTree

OWN_ATTRIBUTES = "gpu_name gpu_vram worker model dtype quantize_bits".split()
"""Fields that a span or its resource may give as `tasktime.<field>`."""


class Attribute(Struct):
    key: str
    value: dict[str, Any] = {}


class Status(Struct):
    code: int | str = 0


class Span(Struct, rename="camel"):
    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str | None = None
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    attributes: list[Attribute] = []
    status: Status = field(default_factory=Status)


class Scope(Struct):
    spans: list[Span] = []


class Resource(Struct):
    attributes: list[Attribute] = []


class Batch(Struct, rename="camel"):
    resource: Resource = field(default_factory=Resource)
    scope_spans: list[Scope] = []
    instrumentation_library_spans: list[Scope] = []


class Export(Struct, rename="camel"):
    resource_spans: list[Batch] = []
    batches: list[Batch] = []


class Call(Struct):
    """The attributes that are read, with their types checked. OTLP JSON writes integers as strings."""

    input_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    max_tokens: int | None
    inference_seconds: float | None
    queue_seconds: float | None
    gpu_vram: int | None
    quantize_bits: int | None


_CALL_ATTRIBUTES = {
    "input_tokens": ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
    "output_tokens": ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
    "reasoning_tokens": ("gen_ai.usage.reasoning.output_tokens", "gen_ai.usage.reasoning_tokens"),
    "max_tokens": ("gen_ai.request.max_tokens",),
    "inference_seconds": ("gen_ai.latency.time_in_model_inference",),
    "queue_seconds": ("gen_ai.latency.time_in_queue",),
    "gpu_vram": ("tasktime.gpu_vram",),
    "quantize_bits": ("tasktime.quantize_bits",),
}


def recognises(value: object) -> bool:
    return has_keys(value, "resourceSpans") or has_keys(value, "batches")


def read(documents: Iterable[Document | Skip], tree: SpanTree | None = None) -> Iterator[Item]:
    """A live feed passes the same `tree` with each request, since one trace comes in several."""
    tree = tree or SpanTree()
    return each(documents, Export, lambda line, export: _rows(line, export, tree))


def _rows(line: int, export: Export, tree: SpanTree) -> Iterator[Item]:
    calls = []
    for batch in export.resource_spans + export.batches:
        shared = _values(batch.resource.attributes)
        for scope in batch.scope_spans + batch.instrumentation_library_spans:
            for span in scope.spans:
                trace = _hex(span.trace_id)
                key = f"{trace}-{_hex(span.span_id)}"
                tree.link(key, span.parent_span_id and f"{trace}-{_hex(span.parent_span_id)}")
                if item := _row(line, key, span, shared | _values(span.attributes)):
                    calls.append((key, item))
    tree.cover_ancestors(key for key, item in calls if isinstance(item, Row))
    for key, item in calls:
        if isinstance(item, Row) and not tree.counts(
            key, (item.fields["input_tokens"], item.fields["completion_tokens"])
        ):
            yield Skip(line, "repeats the usage of a span nested with it", bad=False)
        else:
            yield item


def _row(line: int, key: str, span: Span, values: dict[str, Any]) -> Item | None:
    found = {name: next((values[k] for k in keys if k in values), None) for name, keys in _CALL_ATTRIBUTES.items()}
    model = values.get("gen_ai.request.model") or values.get("gen_ai.response.model")
    failed = span.status.code in (2, "STATUS_CODE_ERROR")
    if (found["output_tokens"] is None and not (failed and model)) or values.get(
        "gen_ai.operation.name"
    ) == "embeddings":
        return None  # most spans are about something else
    if failed and "timeout" not in str(values.get("error.type")).lower():
        return Skip(line, FAILED, bad=False)
    try:
        call = msgspec.convert(found, Call, strict=False)
        elapsed = (span.end_time_unix_nano - span.start_time_unix_nano) / 1e9 - (call.queue_seconds or 0)
        ended = span.end_time_unix_nano / 1e9
    except (msgspec.ValidationError, OverflowError, UnicodeError) as error:
        return Skip(line, describe(error))
    fields = {name: values.get(f"tasktime.{name}") for name in OWN_ATTRIBUTES}
    fields |= {
        "sample_id": key if span.span_id else None,
        "model": fields["model"] or model,
        "gpu_vram": call.gpu_vram,
        "quantize_bits": call.quantize_bits,
        "status": "timeout" if failed else "success",
        "duration_seconds": call.inference_seconds or elapsed,
        "input_tokens": call.input_tokens,
        "completion_tokens": output_tokens(call.output_tokens, call.reasoning_tokens),
        "max_new_tokens": call.max_tokens,
        "finished_at": ended or None,
    }
    address = values.get("server.address")
    names = (
        address and f"{address}:{values.get('server.port')}",
        address,
        values.get("host.name"),
        values.get("service.name"),
    )
    return Row(line, fields, endpoints=tuple(str(name) for name in names if name))


def _values(attributes: list[Attribute]) -> dict[str, Any]:
    return {attribute.key: next(iter(attribute.value.values())) for attribute in attributes if attribute.value}


def _hex(identifier: str) -> str:
    """OTLP JSON has ids in hex. Protobuf's own JSON form, which some exports use, has them in base64."""
    if re.fullmatch("[0-9a-fA-F]*", identifier):
        return identifier.lower()
    try:
        return base64.b64decode(identifier).hex()
    except ValueError:
        return identifier
