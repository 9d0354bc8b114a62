"""SGLang's `meta_info`: in responses of `/generate`, in its log of requests, or alone in its files of metrics."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct, convert

from tasktime.domain.sample import NOTHING_MORE
from tasktime.sources.rows import FAILED, Document, Item, Row, Skip, each
from tasktime.sources.values import cached_part, embedded, first_token_at, has_keys, member

NO_TIMINGS = (
    "SGLang's OpenAI-compatible responses hold no timings; start it with --enable-metrics and "
    "--export-metrics-to-file and import those files, or keep the responses of /generate"
)


class Finish(Struct):
    type: str = ""
    length: int | None = None


class MetaInfo(Struct):
    prompt_tokens: int
    id: str | None = None
    finish_reason: Finish | str | None = None
    completion_tokens: int | None = None
    """Absent for an embedding."""
    cached_tokens: int | None = None
    e2e_latency: float | None = None
    queue_time: float | None = None
    inference_time: float | None = None
    request_received_ts: float | None = None
    request_finished_ts: float | None = None
    prefill_finished_time: Any = None
    """When the scheduler made the first token."""
    prefill_finished_ts: Any = None
    """In older versions, when the scheduler first sent output. Unless the request is streamed, that is many tokens."""


def recognises(value: Any) -> bool:
    is_logged = has_keys(value, "event", "rid") and str(value["event"]).startswith("request.")
    return is_logged or _meta_info(value) is not None or _is_openai_response(value)


def read(documents: Iterable[Document | Skip]) -> Iterator[Item]:
    return each(documents, dict[str, Any], _rows)


def _meta_info(value: Any) -> Any:
    if has_keys(value, "request_parameters", "prompt_tokens") or has_keys(value, "request_received_ts", "e2e_latency"):
        return value
    found = (member(holder, "meta_info") for holder in (value, member(value, "out"), _first_choice(value)))
    return next((meta_info for meta_info in found if has_keys(meta_info, "prompt_tokens")), None)


def _first_choice(value: Any) -> Any:
    choices = member(value, "choices")
    return choices[0] if isinstance(choices, list) and choices else None


def _is_openai_response(value: Any) -> bool:
    has_version = has_keys(value, "choices") and has_keys(member(value, "metadata"), "weight_version")
    return has_version or has_keys(_first_choice(value), "matched_stop")


def _rows(line: int, document: dict[str, Any]) -> Iterator[Item]:
    if (found := _meta_info(document)) is None:
        if document.get("error") or document.get("object") == "error":
            yield Skip(line, FAILED, bad=False)
        elif "event" not in document:
            yield Skip(line, NO_TIMINGS if "choices" in document else "no meta_info in this object")
        return
    meta = convert(found, MetaInfo, strict=False)
    finish = meta.finish_reason if isinstance(meta.finish_reason, Finish) else Finish(meta.finish_reason or "")
    started, ended = meta.request_received_ts, meta.request_finished_ts
    seconds = round(ended - started, 6) if started and ended else meta.e2e_latency
    if finish.type == "abort":
        yield Skip(line, FAILED, bad=False)
    elif "finish_reason" in found and not finish.type:
        return  # part of a stream
    elif seconds is None:
        yield Skip(line, "no e2e_latency in this meta_info; start SGLang with --enable-metrics")
    else:
        fields = {
            "sample_id": meta.id,
            "model": document.get("model"),
            "duration_seconds": seconds,
            "input_tokens": meta.prompt_tokens,
            "wait_seconds": _wait_seconds(meta, seconds),
            "model_switched": False,
            "started_at": started or (ended and ended - seconds),
            "finished_at": ended or (started and started + seconds),
        }
        request = embedded(document.get("request_parameters") or document.get("obj"))
        began = meta.prefill_finished_time or (meta.prefill_finished_ts if member(request, "stream") is True else None)
        outcome = first_token_at(began, started, started + seconds) if started else NOTHING_MORE
        yield Row(line, fields | _output_fields(request, meta, finish), outcome=outcome)


def _wait_seconds(meta: MetaInfo, seconds: float) -> float | None:
    waited = seconds - meta.inference_time if meta.queue_time is None and meta.inference_time else meta.queue_time
    return waited if waited is not None and 0 <= waited < seconds else None


def _output_fields(request: Any, meta: MetaInfo, finish: Finish) -> dict[str, Any]:
    if meta.completion_tokens is None:
        return {"task_type": "embedding"}
    return {
        "cached_tokens": cached_part(meta.cached_tokens, meta.prompt_tokens),
        "completion_tokens": meta.completion_tokens,
        "max_new_tokens": member(request, "sampling_params", "max_new_tokens") or finish.length,
    }
