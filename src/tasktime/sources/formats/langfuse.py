"""Langfuse's observations, from either version of its API or from an export, which spells names another way."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct, convert

from tasktime.sources.rows import FAILED, Document, Item, Row, Skip, each
from tasktime.sources.values import (
    cached_part,
    embedded,
    first_token_at,
    output_budget,
    plain,
    plainly_named,
    unix_time,
)

_TASK_TYPES = {"GENERATION": "llm", "EMBEDDING": "embedding"}
_CACHED = ("input_cached_tokens", "input_cache_read", "cache_read_input_tokens")


class Observation(Struct, rename=plain):
    type: str
    start_time: str | float
    end_time: str | float | None = None
    completion_start_time: Any = None
    id: str | None = None
    trace_id: str | None = None
    name: str | None = None
    level: str | None = None
    status_message: str | None = None
    model: str | None = None
    provided_model_name: str | None = None
    model_parameters: Any = None
    usage_details: Any = None
    usage: Any = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    input_usage: int | None = None
    output_usage: int | None = None


class Usage(Struct):
    input: int | None = None
    output: int | None = None
    unit: str | None = None
    cached: int | None = None


def recognises(value: Any) -> bool:
    return isinstance(value, dict) and recognises_columns(value)


def recognises_columns(titles: Iterable[str]) -> bool:
    names = set(map(plain, titles))
    is_own = not names.isdisjoint({"parentobservationid", "usagedetails", "providedmodelname", "modelparameters"})
    return is_own and {"type", "traceid", "starttime"} <= names


def read(documents: Iterable[Document | Skip]) -> Iterator[Item]:
    return each(documents, dict[str, Any], _rows)


def _rows(line: int, document: dict[str, Any]) -> Iterator[Item]:
    observation = convert(plainly_named(document), Observation, strict=False)
    if (task_type := _TASK_TYPES.get(observation.type.upper())) is None:
        return  # the spans and events around the calls
    failed, usage = observation.level == "ERROR", _usage(observation)
    message = (observation.status_message or "").lower()
    if failed and not ("timeout" in message or "timed out" in message):
        yield Skip(line, FAILED, bad=False)
    elif observation.end_time is None:
        yield Skip(line, "the observation has not ended", bad=False)
    elif usage.unit not in (None, "TOKENS", "SECONDS") or not (failed or usage.input or usage.output):
        yield Skip(line, "the observation has no usage in tokens", bad=False)
    else:
        started, ended = unix_time("startTime", observation.start_time), unix_time("endTime", observation.end_time)
        fields = {
            "sample_id": observation.id and f"{observation.trace_id}-{observation.id}",
            "model": observation.provided_model_name or observation.model or None,
            "status": "timeout" if failed else "success",
            "duration_seconds": round(ended - started, 6),
            "started_at": started,
            "finished_at": ended,
        }
        outcome = first_token_at(observation.completion_start_time, started, ended)
        yield Row(line, fields | _sizes(observation, task_type, usage), outcome=outcome)


def _sizes(observation: Observation, task_type: str, usage: Usage) -> dict[str, Any]:
    """Before Langfuse had a type for embeddings, they were generations with no output."""
    if usage.unit == "SECONDS":
        return {"task_type": "speech", "audio_seconds": usage.input}
    names = f"{observation.name} {observation.model} {observation.provided_model_name}".lower()
    if task_type == "embedding" or (not usage.output and "embed" in names):
        return {"task_type": "embedding", "input_tokens": usage.input or 0}
    return {
        "task_type": "llm",
        "input_tokens": usage.input,
        "cached_tokens": cached_part(usage.cached, usage.input),
        "completion_tokens": usage.output,
        "max_new_tokens": output_budget(embedded(observation.model_parameters)),
    }


def _usage(observation: Observation) -> Usage:
    """The details are separate counts that add up, unless the total shows that they are parts of the plain ones."""
    stated = convert(embedded(observation.usage) or {}, Usage, strict=False)
    found = convert(embedded(observation.usage_details) or {}, dict[str, int | None], strict=False)
    details = {name: count for name, count in found.items() if count is not None}
    if not details.keys() & {"input", "output"}:
        size = stated.input or observation.prompt_tokens or observation.input_usage or details.get("prompt_tokens")
        length = stated.output or observation.completion_tokens or observation.output_usage
        return Usage(size, length or details.get("completion_tokens", 0), stated.unit)
    size, length = details.get("input", 0), details.get("output", 0)
    if size + length != details.get("total"):
        size = sum(count for name, count in details.items() if "input" in name)
        length = sum(count for name, count in details.items() if "output" in name or name == "reasoning_tokens")
    return Usage(size, length, stated.unit, next((details[name] for name in _CACHED if name in details), None))
