"""Responses of llama.cpp's server, which carry `timings`."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from tasktime.sources.rows import FAILED, Document, Item, Row, Skip, each
from tasktime.sources.values import has_keys, silences


class Timings(Struct):
    prompt_n: int
    """The tokens that were processed, so without cached ones."""
    prompt_ms: float
    """From getting a slot to the first token."""
    predicted_n: int
    predicted_ms: float
    cache_n: int | None = None


class Usage(Struct):
    prompt_tokens: int | None = None


class Choice(Struct):
    finish_reason: str | None = None


class Response(Struct):
    id: str | None = None
    object: str = ""
    model: str | None = None
    created: float | None = None
    """The end, in whole seconds."""
    usage: Usage | None = None
    tokens_evaluated: int | None = None
    """In a response of `/completion`, the whole prompt."""
    timings: Timings | None = None
    choices: list[Choice] = []
    stop: bool = True
    error: Any = None


def recognises(value: Any) -> bool:
    return has_keys(value, "timings") and has_keys(value["timings"], "predicted_ms")


def read(documents: Iterable[Document | Skip]) -> Iterator[Item]:
    return each(documents, Response, _rows)


def _rows(line: int, response: Response) -> Iterator[Item]:
    is_chunk = response.object.endswith("chunk")
    reason = response.choices[0].finish_reason if response.choices else "none to give"
    if response.error:
        yield Skip(line, FAILED, bad=False)
    elif not response.stop or (is_chunk and not (reason and response.timings)):
        return  # part of a stream; with `timings_per_token` each part has the timings so far
    elif not (timings := response.timings):
        yield Skip(line, "no timings in this response")
    else:
        seconds, cached = (timings.prompt_ms + timings.predicted_ms) / 1000, _cached_tokens(response, timings)
        fields = {
            "sample_id": response.id,
            "model": response.model,
            "duration_seconds": seconds,
            "input_tokens": timings.prompt_n + (cached or 0),
            "cached_tokens": cached,
            "completion_tokens": timings.predicted_n,
            "max_new_tokens": timings.predicted_n if reason == "length" else None,
            "model_switched": False,  # the timings never include a load
            "started_at": response.created - seconds if response.created else None,
            "finished_at": response.created,
        }
        outcome = silences(seconds, timings.prompt_ms / 1000)
        yield Row(line, fields, outcome=outcome).once_read_with(input_tokens=timings.prompt_n)


def _cached_tokens(response: Response, timings: Timings) -> int | None:
    """Versions without `cache_n` show it as the part of the prompt that was not processed."""
    if timings.cache_n is not None and timings.cache_n >= 0:
        return timings.cache_n
    whole = response.usage.prompt_tokens if response.usage else response.tokens_evaluated
    return whole - timings.prompt_n if whole is not None and whole >= timings.prompt_n else None
