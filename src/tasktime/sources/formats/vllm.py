"""Responses of vLLM's OpenAI-compatible server, started with `--enable-per-request-metrics`."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct, field

from tasktime.sources.rows import FAILED, Document, Item, Row, Skip, each
from tasktime.sources.values import cached_part, has_keys, output_tokens, silences


class Details(Struct):
    reasoning_tokens: int | None = None
    cached_tokens: int | None = None


class Usage(Struct):
    prompt_tokens: int
    completion_tokens: int
    prompt_tokens_details: Details | None = None
    completion_tokens_details: Details | None = None

    @property
    def cached(self) -> int | None:
        details = self.prompt_tokens_details
        return cached_part(details.cached_tokens if details else None, self.prompt_tokens)

    @property
    def output(self) -> int | None:
        details = self.completion_tokens_details
        return output_tokens(self.completion_tokens, details.reasoning_tokens if details else None)


class Metrics(Struct):
    time_to_first_token_ms: float | None = None
    """From being scheduled, so without the time in the queue."""
    generation_time_ms: float | None = None
    queue_time_ms: float | None = None


class Response(Struct):
    id: str | None = None
    object: str = ""
    model: str | None = None
    created: float | None = None
    """The start, in whole seconds."""
    usage: Usage | None = None
    metrics: Metrics | None = None
    choices: list[Any] = field(default_factory=list)
    error: Any = None


def recognises(value: Any) -> bool:
    return has_keys(value, "usage", "metrics") or has_keys(value, "choices", "model")


def read(documents: Iterable[Document | Skip]) -> Iterator[Item]:
    return each(documents, Response, _rows)


def _rows(line: int, response: Response) -> Iterator[Item]:
    metrics, usage = response.metrics or Metrics(), response.usage
    if response.error or response.object == "error":
        yield Skip(line, FAILED, bad=False)
    elif response.object.endswith("chunk") and response.choices and not response.metrics:
        return  # a stream's usage and metrics come in its last part
    elif metrics.time_to_first_token_ms is None or metrics.generation_time_ms is None:
        yield Skip(line, "no timings in this response; vLLM gives them if started with --enable-per-request-metrics")
    elif usage is None:
        yield Skip(line, "no usage in this response; for a stream, set stream_options.include_usage")
    else:
        working = (metrics.time_to_first_token_ms + metrics.generation_time_ms) / 1000
        waiting = None if metrics.queue_time_ms is None else max(metrics.queue_time_ms, 0) / 1000
        seconds, started = working + (waiting or 0), response.created
        fields = {
            "sample_id": response.id,
            "model": response.model,
            "duration_seconds": seconds,
            "wait_seconds": waiting,
            "input_tokens": usage.prompt_tokens,
            "cached_tokens": usage.cached,
            "completion_tokens": usage.output,
            "model_switched": False,
            "started_at": started or None,
            "finished_at": started and started + seconds,
        }
        row = Row(line, fields, outcome=silences(seconds, (waiting or 0) + metrics.time_to_first_token_ms / 1000))
        yield row.once_read_with(duration_seconds=working, finished_at=started and started + working)
