"""OTLP over HTTP, at the path and in the form that a stock OpenTelemetry exporter expects."""

import json
import logging
import threading
from typing import Any

from litestar import Response, post
from litestar.concurrency import sync_to_thread
from litestar.exceptions import HTTPException

from tasktime.codec.vocabulary import SAMPLE_FIELDS
from tasktime.domain.errors import InvalidInput
from tasktime.domain.sample import Sample
from tasktime.service.access import Access
from tasktime.service.replies import AnyRequest
from tasktime.service.requests import known_fields, parse_json, read_bytes, read_query, runtime_of, typed_query
from tasktime.service.runtime import Runtime
from tasktime.sources.defaults import Defaults
from tasktime.sources.formats import otlp
from tasktime.sources.rows import Row, Skip
from tasktime.sources.span_tree import SpanTree

PROTOBUF, JSON = "application/x-protobuf", "application/json"
_QUERY_FIELDS = {name: SAMPLE_FIELDS[name] for name in (*otlp.OWN_ATTRIBUTES, "source")}
_SPELLING = "the attribute tasktime.{field}"

logger = logging.getLogger(__name__)


class TraceFeed:
    """Remembers recent spans, since the spans of one trace arrive in several requests."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._tree, self._lock = runtime, SpanTree(), threading.Lock()
        self._last_complaint = ""

    def take(self, export: Any, given: dict[str, Any]) -> dict[str, Any]:
        """Store the model calls among the spans, and answer as OTLP does."""
        endpoints, task_types = self._runtime.options.endpoints, self._runtime.engine.task_types
        defaults = Defaults({"source": "otlp"} | given, endpoints, task_types, _SPELLING)
        with self._lock:
            items = list(otlp.read([(0, export)], self._tree))
        if len(items) == 1 and isinstance(items[0], Skip) and items[0].reason.startswith("Expected object"):
            raise InvalidInput("body", "must be an OTLP ExportTraceServiceRequest")
        results = [defaults.sample(item) if isinstance(item, Row) else item for item in items]
        if samples := [result for result in results if isinstance(result, Sample)]:
            self._runtime.add_samples(samples)
        rejected = [result.reason for result in results if isinstance(result, Skip) and result.bad]
        if not rejected:
            return {}
        if rejected[0] != self._last_complaint:  # most exporters do not show what they are told
            self._last_complaint = rejected[0]
            logger.warning("Spans were rejected: %s", rejected[0])
        return {"partialSuccess": {"rejectedSpans": str(len(rejected)), "errorMessage": rejected[0]}}


@post(
    "/v1/traces",
    status_code=200,
    access=Access.REPORT,
    query=_QUERY_FIELDS,
    raw_body=(PROTOBUF, JSON),
    raw_reply=(PROTOBUF, JSON),
)
async def export_traces(request: AnyRequest) -> Response[bytes]:
    """Learn from spans that carry `gen_ai.usage.*`. The parameters fill in what the spans do not say."""
    media_type = request.content_type[0]
    if media_type not in (PROTOBUF, JSON):
        raise HTTPException(f"Content-Type must be {PROTOBUF} or {JSON}", status_code=415)
    query = read_query(request.scope["query_string"])
    given = typed_query(known_fields(query, runtime_of(request).engine.task_types, _QUERY_FIELDS), _QUERY_FIELDS)
    body, feed = await read_bytes(request), request.app.state.trace_feed

    def exchange() -> bytes:
        if media_type == JSON:
            return json.dumps(feed.take(parse_json(body), given)).encode()
        from google.protobuf import json_format, message
        from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages

        try:
            export = json_format.MessageToDict(messages.ExportTraceServiceRequest.FromString(body))
        except (message.DecodeError, json_format.Error, RecursionError):
            raise InvalidInput("body", "must be an OTLP ExportTraceServiceRequest in protobuf") from None
        return json_format.ParseDict(
            feed.take(export, given), messages.ExportTraceServiceResponse()
        ).SerializeToString()

    return Response(await sync_to_thread(exchange), media_type=media_type)


ROUTES = [export_traces]
