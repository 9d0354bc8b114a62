"""LiteLLM's standard logging payloads. They hold prompts and answers, which are never read."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from tasktime.codec.flat import read_time
from tasktime.sources.rows import FAILED, Document, Item, Row, Skip, each, has_keys, output_tokens

_WRAPPER = "standard_logging_object"
_GENERATING = ("completion", "responses", "messages", "generate_content")


class Payload(Struct):
    """`response_time` is not read: for a stream it is only the first token's."""

    startTime: float | str
    endTime: float | str
    id: str | None = None
    call_type: str | None = None
    status: str | None = None
    model: str | None = None
    custom_llm_provider: str | None = None
    model_id: str | None = None
    api_base: str | None = None
    cache_hit: bool | str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    model_parameters: Any = None
    metadata: Any = None
    response: Any = None
    error_information: Any = None
    error_str: str | None = None


def recognises(value: object) -> bool:
    return has_keys(value, _WRAPPER) or (
        has_keys(value, "startTime", "endTime") and any(has_keys(value, key) for key in ("call_type", "prompt_tokens"))
    )


def read(documents: Iterable[Document | Skip]) -> Iterator[Item]:
    unwrapped = (
        d if isinstance(d, Skip) or not has_keys(d[1], _WRAPPER) else (d[0], d[1][_WRAPPER]) for d in documents
    )
    return each(unwrapped, Payload, _rows)


def output_budget(parameters: object) -> Any:
    names = "max_completion_tokens", "max_tokens", "max_output_tokens", "num_predict"
    return next((found for name in names if type(found := _at(parameters, name)) is int and found > 0), None)


def _rows(line: int, payload: Payload) -> Iterator[Item]:
    failed = (payload.status or "").lower() == "failure"
    cause = _at(payload.error_information, "error_class") or (payload.error_str or "").partition(":")[0]
    timed_out = failed and ("timeout" in str(cause).lower() or _at(payload.error_information, "error_code") == "408")
    if payload.cache_hit in (True, "True", "true"):
        yield Skip(line, "answered from LiteLLM's cache", bad=False)
    elif payload.call_type and not any(kind in payload.call_type.lower() for kind in _GENERATING):
        yield Skip(line, "not a text generation call", bad=False)
    elif failed and not timed_out:
        yield Skip(line, FAILED, bad=False)
    else:
        started, ended = read_time("startTime", payload.startTime), read_time("endTime", payload.endTime)
        assert started is not None and ended is not None
        usage = _at(payload.metadata, "usage_object") or _at(payload.response, "usage")
        reasoning = msgspec.convert(_at(usage, "completion_tokens_details", "reasoning_tokens") or 0, int, strict=False)
        fields = {
            # Ollama numbers its answers from 0 to 999, so the id alone does not tell calls apart.
            "sample_id": payload.id and f"{payload.id}@{started:.3f}",
            "model": payload.model and payload.model.removeprefix(f"{payload.custom_llm_provider}/"),
            "status": "timeout" if timed_out else "success",
            "duration_seconds": round(ended - started, 6),
            "input_tokens": payload.prompt_tokens,
            "completion_tokens": output_tokens(payload.completion_tokens, reasoning),
            "max_new_tokens": output_budget(payload.model_parameters),
            "finished_at": ended,
        }
        yield Row(line, fields, endpoints=(payload.api_base, payload.model_id))


def _at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
